//! Starts an outside program within its parent's sandbox, and ends it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use dshd_kernel::Fault;
use dshd_protocol::{
    events::{EndReason, SandboxMode},
    peer::{Handlers, Incoming, Peer},
};
use dshd_seams::{
    remote::Remote,
    sandbox::{Places, Policy},
    subprocess::{Command, Reader, Streams, Subprocess, Writer},
};
use serde_json::Value;
use tokio::io::AsyncReadExt;

use super::{Program, Turn};

/// How long a program may take to end by itself once its input has closed.
const EXIT_GRACE: Duration = Duration::from_secs(1);
const STDERR_TAIL: usize = 2048;

/// What a program needs that a command does not get.
#[derive(Default)]
pub struct Needs<'a> {
    /// Variables with these prefixes pass, though they are named like secrets.
    pub variables: &'a [&'a str],
    /// Where it keeps its login and state.
    pub home: Option<&'a str>,
    /// The entries there that decide what it runs later, outside our sandbox.
    pub controls: &'a [&'a str],
}

/// The configured program, or `default`, not yet confined.
pub fn command(turn: &Turn, default: Option<&str>, arguments: &[&str]) -> Result<Command, Fault> {
    let program = turn.config.command.as_deref().or(default).ok_or("its row needs a `command` in its config")?;
    let argv = [program].into_iter().chain(arguments.iter().copied()).map(String::from).chain(turn.config.args.clone());
    let mut command = Command::new(turn.session.ctx(), argv.collect(), turn.session.cwd(), turn.session.env());
    command.env.extend(turn.config.env.clone());
    Ok(Command { streams: Streams::Pipes, ..command })
}

/// The parent's policy, but with the network, which the program needs for its model, and with its own directories.
pub fn confine(turn: &Turn, mut command: Command, needs: Needs) -> Result<Command, Fault> {
    let (session, mut policy) = (&turn.session, Policy::clone(&turn.policy));
    for (name, value) in &session.env().0 {
        if needs.variables.iter().any(|prefix| name.starts_with(prefix)) {
            command.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
    if !policy.is_confined() {
        return Ok(command);
    }
    if policy.mode == SandboxMode::ReadOnly {
        // Its own directories must be writable even so, and that mode opens none.
        let workspace = policy.temp.clone().ok_or("it cannot be confined without the row `sandbox-policy`")?;
        let mode = SandboxMode::WorkspaceWrite;
        policy = Policy { mode, workspace, writable: Vec::new(), git_controls: Vec::new(), git_store: None, ..policy };
    }
    let places = Places::new(&Arc::new(dshd_protocol::Env(command.env.clone())), None, &session.workspace());
    let existing = |paths: Vec<PathBuf>| paths.into_iter().filter_map(|path| path.canonicalize().ok());
    let home = existing(places.resolve(needs.home)).next();
    policy.protected.extend(home.iter().flat_map(|home| needs.controls.iter().map(|name| home.join(name))));
    for directory in existing(places.resolve(turn.config.state_dirs.iter().map(String::as_str))).chain(home) {
        policy.secrets.retain(|secret| !secret.starts_with(&directory));
        policy.writable.push(directory);
    }
    Ok(command.under(&Policy { network: true, ..policy }.into(), session.ctx())?)
}

/// Dropping this stops the program.
pub async fn run<P: Program>(turn: Arc<Turn>) -> Result<EndReason, Fault> {
    // Here it would work on the wrong files, and there it would need our keys.
    if let Some(remote) = turn.session.ctx().get::<dyn Remote>() {
        return Err(format!("an outside agent cannot work on {}; use a built-in subagent", remote.name()).into());
    }
    let (session, command) = (turn.session.clone(), P::command(&turn)?);
    session.flush().await?;
    let subprocess = session.ctx().get::<dyn Subprocess>().ok_or("no plugin provides `subprocess`")?;
    let child = subprocess.spawn(Some(&session), command).await?;
    let ((stdout, stdin), stderr) = child.stdout.zip(child.stdin).zip(child.stderr).ok_or("it has no pipes")?;

    let mut tail = Vec::new();
    let ending = {
        let mut complaints = std::pin::pin!(futures_util::future::maybe_done(keep_tail(stderr, &mut tail)));
        let mut talk = std::pin::pin!(P::converse(turn, stdout, stdin));
        let ending = tokio::select! {
            ending = &mut talk => ending,
            () = &mut complaints => talk.await,
        };
        let _ = tokio::time::timeout(EXIT_GRACE, async { tokio::join!(child.process.wait(), complaints) }).await;
        ending
    };
    ending.map_err(|fault| match String::from_utf8_lossy(&tail).trim() {
        "" => fault,
        said => format!("{fault}; on stderr it said: {said}").into(),
    })
}

async fn keep_tail(mut stderr: Reader, tail: &mut Vec<u8>) {
    while matches!(stderr.read_buf(tail).await, Ok(1..)) {
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL));
    }
}

pub const ENDED_EARLY: &str = "it ended before it had answered";

/// Speaks JSON-RPC with the program for as long as `talk` runs.
pub async fn over_rpc<A: Future<Output = Result<EndReason, Fault>>>(
    turn: &Arc<Turn>,
    (stdout, stdin): (Reader, Writer),
    mut handlers: Handlers<Turn>,
    talk: impl FnOnce(Peer) -> A,
) -> Result<EndReason, Fault> {
    let peer = Peer::default();
    let mut talk = std::pin::pin!(talk(peer.clone()));
    tokio::select! {
        ending = &mut talk => ending,
        // What it sent before it hung up is still to be read.
        () = peer.run(stdout, stdin, handlers.keep_notifications(), turn.clone()) => talk.await,
    }
}

/// The method and params of the program's next notification.
pub async fn next(peer: &Peer) -> Result<(String, Value), Fault> {
    let Incoming { method, params } = peer.next().await.ok_or(ENDED_EARLY)?;
    Ok((method, serde_json::from_str(params.get())?))
}
