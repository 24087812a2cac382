//! Finding and starting the shared daemon.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use dshd_protocol::{Env, Error, ErrorKind, paths};
use tokio::{net::UnixStream, process::Command};

use crate::remote::Remote;

/// Longer than a stopping daemon can keep its successor waiting.
const START_LIMIT: Duration = Duration::from_secs(35);
/// A longer log is set aside when a daemon starts.
const LOG_LIMIT: u64 = 8 << 20;

/// The `dshd` beside this program, or else the one on the PATH.
pub fn program() -> PathBuf {
    let beside = std::env::current_exe().map(|program| program.with_file_name("dshd"));
    beside.ok().filter(|program| program.exists()).unwrap_or_else(|| "dshd".into())
}

/// Where a daemon that a client started writes its diagnostics.
pub fn log_path(env: &Env) -> PathBuf {
    paths::state(&paths::home(env)).join("daemon.log")
}

pub fn cannot_run(program: &Path, error: io::Error) -> Error {
    unavailable(format!("cannot run {}: {error}; install dshd beside dsh", program.display()))
}

fn unavailable(message: impl ToString) -> Error {
    ErrorKind::Unavailable.error(message)
}

/// `None` if nothing listens there.
pub async fn connect(socket: &Path) -> Result<Option<UnixStream>, Error> {
    use io::ErrorKind::*;
    match UnixStream::connect(socket).await {
        // The environment that a client sends holds its keys.
        Ok(stream) if stream.peer_cred().is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw()) => {
            Ok(Some(stream))
        }
        Ok(_) => Err(unavailable(format!(
            "{} belongs to another user; set DSH_SOCKET to a path of your own",
            socket.display()
        ))),
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset) => Ok(None),
        Err(error) => Err(unavailable(format!("cannot connect to {}: {error}", socket.display()))),
    }
}

/// Any number of clients may do this at once: the daemons that they start settle among themselves which one stays.
pub async fn connect_or_start(env: &Env) -> Result<UnixStream, Error> {
    if let Some(remote) = Remote::of(env) {
        return remote.connect().await;
    }
    let (socket, log) = (paths::socket(env), log_path(env));
    if let Some(stream) = connect(&socket).await? {
        return Ok(stream);
    }
    let output = open_log(&log).map_err(|error| unavailable(format!("{}: {error}", log.display())))?;
    let mut command = Command::new(program());
    command.arg("--socket").arg(std::path::absolute(&socket).map_err(unavailable)?);
    command.env_clear().envs(&env.0).env("DSH_HOME", paths::home(env)).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(output);
    // SAFETY: `setsid` is async-signal-safe. Without a terminal, the daemon outlives the one it was started from.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    let mut daemon = command.spawn().map_err(|error| cannot_run(&program(), error))?;

    let began = Instant::now();
    loop {
        let has_ended = daemon.try_wait().map_err(unavailable)?.is_some();
        if let Some(stream) = connect(&socket).await? {
            return Ok(stream);
        }
        if has_ended || began.elapsed() > START_LIMIT {
            let text = fs::read_to_string(&log).unwrap_or_default();
            let last_words = text.rfind("dshd: ").map_or("", |at| text[at..].trim_end());
            return Err(unavailable(format!("the daemon did not start; see {}\n{last_words}", log.display())));
        }
        tokio::time::sleep((began.elapsed() / 8).min(Duration::from_millis(50))).await;
    }
}

fn open_log(log: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(log.parent().unwrap_or(log))?;
    if fs::metadata(log).is_ok_and(|file| file.len() > LOG_LIMIT) {
        let _ = fs::rename(log, log.with_added_extension("old"));
    }
    File::options().append(true).create(true).mode(0o600).open(log)
}
