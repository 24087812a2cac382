//! Running programs where the session's files are.

use std::{any::Any, collections::BTreeMap, io, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use dshd_kernel::Ctx;
use dshd_protocol::Env;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    CancellationToken, SessionRef,
    remote::Remote,
    sandbox::{Policy, Sandbox},
    shell::{Left, Ran},
};

services!("subprocess" => dyn Subprocess);

/// A program gets a process group of its own and no descriptor besides its three streams. Neither it nor any
/// descendant outlives its session or the daemon, however they end. While one lives, the session stays loaded.
#[async_trait]
pub trait Subprocess: Send + Sync + 'static {
    /// Without a session, the program belongs to the provider and ends when that unloads.
    async fn spawn(&self, session: Option<&SessionRef>, command: Command) -> Result<Child, SpawnError>;

    /// Returns when the program ends, even if it left processes behind. Its output is cut where it runs, so however
    /// much there is, this costs one round trip. The timeout stops the whole process group, and so does `cancel`.
    async fn run(
        &self,
        session: Option<&SessionRef>,
        command: Command,
        limits: Limits,
        cancel: &CancellationToken,
    ) -> Result<Result<Ran, Left>, SpawnError>;
}

/// The provider nearest to the session, which runs programs where its files are.
pub fn subprocess(session: &SessionRef) -> Result<Arc<dyn Subprocess>, SpawnError> {
    session.ctx().get().ok_or_else(|| SpawnError::Program("no plugin provides `subprocess`".into()))
}

#[derive(Serialize, Deserialize)]
pub struct Limits {
    pub timeout: Duration,
    /// At the timeout the program runs on, and is handed back with its output so far.
    pub may_leave: bool,
    /// How much of the end of each stream is kept.
    pub max_output_bytes: usize,
    /// [`Policy::temp`], for the start of a longer stream.
    pub spill_dir: Option<PathBuf>,
}

pub struct Command {
    /// A first word without a slash is looked up on the `PATH` in `env`.
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// The whole environment; on another machine, what is added to that machine's.
    pub env: BTreeMap<String, String>,
    pub streams: Streams,
    /// Set by the `sandbox` service. A provider that cannot enforce it refuses the command.
    pub confinement: Option<Confinement>,
    /// For a program without a session: dropped when no process of it lives, or a later command's takes its place.
    pub presence: Option<Box<dyn Any + Send + Sync>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Streams {
    /// Stdin is empty; stdout and stderr are pipes.
    Output,
    /// All three are pipes.
    Pipes,
    /// All three are one new terminal, whose output comes as stdout.
    Terminal { rows: u16, columns: u16 },
    /// Those of this process, for a runtime that serves no protocol on them.
    Inherited,
}

pub struct Confinement {
    pub policy: Arc<Policy>,
    /// Whether to use namespaces where the kernel allows them.
    pub namespaces: bool,
    /// The newest version of Landlock to use.
    pub max_landlock_abi: Option<u8>,
}

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// A stream may stay open after the program has ended, if it left a descendant behind.
pub struct Child {
    pub stdin: Option<Writer>,
    pub stdout: Option<Reader>,
    pub stderr: Option<Reader>,
    pub process: Box<dyn Process>,
}

/// Dropping it before the program has ended is a `stop`.
#[async_trait]
pub trait Process: Send + Sync {
    /// Sends a signal to the process group; in a terminal, to the one in the foreground.
    fn signal(&self, signal: i32);

    /// Sends SIGTERM to the process group and, a moment later, SIGKILL to what is left of it.
    fn stop(&self);

    /// Does nothing unless the program has a terminal.
    fn resize(&self, rows: u16, columns: u16) -> io::Result<()>;

    /// May be called any number of times, and cancelled.
    async fn wait(&self) -> Exit;
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub status: Status,
    /// The changes to protected files that the sandbox took back, each as a clause.
    pub undone: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Code(i32),
    Signal {
        number: i32,
        name: String,
    },
    /// The machine that ran it was lost. The text says that the outcome is unknown, and why.
    Lost(String),
}

#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
pub enum SpawnError {
    #[error(
        "the command was not run, because it cannot be confined: {0}. `dsh doctor` shows what this machine offers; \
         `--permission-mode danger-full-access` runs commands with no sandbox"
    )]
    Sandbox(String),
    #[error("{0}")]
    Program(String),
}

/// Asks for the variables that hold keys but are not named like it.
#[derive(Default)]
pub struct Withhold(pub parking_lot::Mutex<Vec<String>>);

event!(Signal "subprocess/withhold": Withhold, Answer = ());

impl Command {
    /// An unconfined command with an empty stdin. It gets `env`, less our own settings and what is named like a secret.
    /// For a session whose commands run on another machine, it gets none of it.
    pub fn new(ctx: &Ctx, argv: Vec<String>, cwd: PathBuf, env: &Env) -> Self {
        let withhold = Withhold::default();
        ctx.emit(&withhold);
        let named = withhold.0.into_inner();
        let stays_here = ctx.get::<dyn Remote>().is_none();
        let kept = env.0.iter().filter(|(name, _)| stays_here && !is_withheld(name) && !named.contains(name));
        let env = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        Self { argv, cwd, env, streams: Streams::Output, confinement: None, presence: None }
    }

    /// Puts the command under the policy, with the `sandbox` service that `ctx` sees.
    pub fn under(mut self, policy: &Arc<Policy>, ctx: &Ctx) -> Result<Self, SpawnError> {
        // A command that was let out of the sandbox still finds what the others left in $TMPDIR.
        if let Some(temp) = policy.temp.as_ref().filter(|temp| policy.is_confined() || temp.exists()) {
            self.env.insert("TMPDIR".into(), temp.to_string_lossy().into());
        }
        if !policy.is_confined() {
            return Ok(self);
        }
        let missing = || SpawnError::Sandbox("no `sandbox` service is active; enable the row `sandbox`".into());
        ctx.get::<dyn Sandbox>().ok_or_else(missing)?.confine(self, policy.clone())
    }
}

fn is_withheld(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let secret = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE"].iter().any(|word| name.contains(word));
    // Git fails if GIT_CONFIG_COUNT promises keys that are missing.
    name.starts_with("DSH_") || (secret && !name.starts_with("GIT_CONFIG_KEY_"))
}

impl From<io::Error> for SpawnError {
    fn from(error: io::Error) -> Self {
        Self::Program(error.to_string())
    }
}
