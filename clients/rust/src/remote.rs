//! The shared daemon of another machine, reached through ssh.
//!
//! Every connection to it goes through the bridge here, so no client can send it this machine's environment.

use std::{io, path::Path, process::Stdio, time::Duration};

use dshd_protocol::{Env, Error, ErrorKind, ssh};
use nix::sys::signal::{SigHandler, Signal, signal};
use serde_json::{Map, Value};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::UnixStream,
    process::Command,
};

/// Holds `HOST` or `HOST:DIRECTORY`. It is how `--remote` reaches every client.
pub const VARIABLE: &str = "DSH_REMOTE";

/// The variables that stand for flags. No others are sent.
const FLAGS: [&str; 3] = ["DSH_BASE_URL", "DSH_PERMISSION_MODE", "DSH_NETWORK"];
const MARK: &str = "dsh-remote-directory ";
const POST_MORTEM: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Remote {
    pub host: String,
    directory: String,
    env: Env,
    /// Params of `initialize` for a client that leaves them out.
    pub defaults: Map<String, Value>,
    /// Whether ssh may ask for a password or about a host key.
    may_ask: bool,
}

impl Remote {
    /// The machine that `env` names, if any.
    pub fn of(env: &Env) -> Option<Self> {
        let (host, directory) = split(env.get(VARIABLE)?);
        Some(Self { host, directory: directory.into(), env: env.clone(), defaults: Map::new(), may_ask: true })
    }

    pub fn unattended(self) -> Self {
        Self { may_ask: false, ..self }
    }

    /// Starts the daemon there if need be. The connection lasts as long as the stream.
    pub async fn connect(self) -> Result<UnixStream, Error> {
        let failed = |why: &dyn std::fmt::Display| {
            ErrorKind::Unavailable.error(format!("cannot reach the daemon on {}: {why}", self.host))
        };
        let mut ssh = self.command().spawn().map_err(|error| failed(&error))?;
        let ((stdout, stdin), stderr) = ssh.stdout.take().zip(ssh.stdin.take()).zip(ssh.stderr.take()).expect("piped");
        let (mut stdout, last_words) = (BufReader::new(stdout), tokio::spawn(ssh::last_words(stderr)));
        let Ok(Some(there)) = ssh::greeting(&mut stdout, MARK).await else {
            drop(stdin);
            let said = tokio::time::timeout(POST_MORTEM, last_words).await.ok().and_then(Result::ok);
            return Err(failed(&said.filter(|said| !said.is_empty()).unwrap_or("ssh ended without a word".into())));
        };
        let (ours, theirs) = UnixStream::pair().map_err(|error| failed(&error))?;
        let (requests, mut answers) = ours.into_split();
        let mut defaults = self.defaults;
        defaults.entry("cwd").or_insert(there.as_str().into());
        let bridge = Bridge { here: std::env::current_dir().unwrap_or_default().into(), there, defaults };
        tokio::spawn(async move {
            let _ssh = ssh;
            let forward = tokio::spawn(async move { bridge.forward(requests, stdin).await });
            let _ = tokio::io::copy_buf(&mut stdout, &mut answers).await;
            forward.abort();
        });
        Ok(theirs)
    }

    fn command(&self) -> Command {
        let directory = ssh::quote_path(if self.directory.is_empty() { "." } else { &self.directory });
        let missing = "dsh is not installed there; install it, in /usr/local/bin or ~/.local/bin";
        let script = format!(
            "{}; unset {VARIABLE}; command -v dsh >/dev/null || {{ echo {} >&2; exit 127; }}; \
             cd && cd -- {directory} && dsh daemon start >/dev/null && printf '{MARK}%s\\n' \"$(pwd -P)\" && exec dsh connect",
            ssh::EXTEND_PATH,
            ssh::quote(missing),
        );
        // Like git's GIT_SSH_COMMAND, it is the start of a shell command.
        let program = format!(r#"exec {} "$@""#, self.env.get("DSH_SSH_COMMAND").unwrap_or("ssh"));
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &program, "sh", "-oServerAliveInterval=10"]);
        command.args((!self.may_ask).then_some("-oBatchMode=yes")).args(ssh::arguments(&self.host, &script));
        command.env_clear().envs(&self.env.0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: `signal` is async-signal-safe. To ask for a password, ssh must stay in the terminal's process group,
        // where Ctrl-C would end it before the client has cancelled its turn.
        unsafe { command.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigIgn).map(drop)?)) };
        command
    }
}

/// As for scp, the host ends at the first colon outside brackets. An `ssh://` URL may have a port, and then a path.
fn split(target: &str) -> (String, &str) {
    if let Some(rest) = target.strip_prefix("ssh://") {
        let (host, directory) = target.split_at(target.len() - rest.len() + rest.find('/').unwrap_or(rest.len()));
        return (host.into(), directory.strip_prefix('/').filter(|rest| rest.starts_with('~')).unwrap_or(directory));
    }
    let first = target.find(':').unwrap_or(target.len());
    let from = target.find(']').filter(|_| target[..first].contains('[')).unwrap_or(0);
    let end = target[from..].find(':').map_or(target.len(), |at| from + at);
    (target[..end].replace(['[', ']'], ""), target.get(end + 1..).unwrap_or_default())
}

struct Bridge {
    here: Box<Path>,
    there: String,
    defaults: Map<String, Value>,
}

impl Bridge {
    async fn forward(&self, source: impl AsyncRead + Unpin, mut sink: impl AsyncWrite + Unpin) -> io::Result<()> {
        let (mut source, mut line) = (BufReader::new(source), Vec::new());
        while source.read_until(b'\n', &mut line).await? > 0 {
            // What is no JSON may hold an environment all the same, so the daemon gets only cause to complain.
            let sent = match serde_json::from_slice(&line) {
                Ok(mut frame) => {
                    crate::fill_hello(&mut frame, &self.defaults);
                    self.translate(&mut frame);
                    format!("{frame}\n")
                }
                Err(_) if line.trim_ascii().is_empty() => String::new(),
                Err(_) => "?\n".into(),
            };
            sink.write_all(sent.as_bytes()).await?;
            line.clear();
        }
        Ok(())
    }

    /// This directory stands for the one there, and the daemon's own environment for ours.
    fn translate(&self, frame: &mut Value) {
        if let Some(batch) = frame.as_array_mut() {
            return batch.iter_mut().for_each(|frame| self.translate(frame));
        }
        let Some(params) = frame.get_mut("params").and_then(Value::as_object_mut) else { return };
        if let Some(cwd) = params.get_mut("cwd").filter(|cwd| cwd.as_str().is_some_and(|cwd| self.is_here(cwd))) {
            *cwd = self.there.as_str().into();
        }
        if let Some(Value::Object(mut flags)) = params.remove("env") {
            flags.retain(|name, _| FLAGS.contains(&name.as_str()));
            params.entry("extraEnv").or_insert(flags.into());
        }
    }

    fn is_here(&self, path: &str) -> bool {
        Path::new(path).canonicalize().is_ok_and(|real| *real == *self.here)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_target_is_split_as_scp_does_it() {
        for (target, host, directory) in [
            ("box", "box", ""),
            ("me@box:src/a:[b]", "me@box", "src/a:[b]"),
            ("me@[::1]:/srv", "me@::1", "/srv"),
            ("ssh://box:2222", "ssh://box:2222", ""),
            ("ssh://box:2222/srv", "ssh://box:2222", "/srv"),
            ("ssh://box/~/src", "ssh://box", "~/src"),
        ] {
            assert_eq!(super::split(target), (host.into(), directory));
        }
    }
}
