//! Running shell scripts under a sandbox policy.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{
    CancellationToken, SessionRef,
    sandbox::Policy,
    subprocess::{Child, Exit, SpawnError, Streams},
};

services!("shell" => dyn Shell);

/// Each script gets a new shell. One that cannot be confined as its policy says is refused.
#[async_trait]
pub trait Shell: Send + Sync + 'static {
    /// Starts the script and leaves its streams to the caller.
    async fn start(&self, script: &Script, streams: Streams) -> Result<Child, SpawnError>;

    /// Runs the script with an empty stdin, and returns when the shell ends, even if it left processes behind. The
    /// timeout, which the provider defaults and caps, stops the whole process group, and so does `cancel`.
    async fn run(
        &self,
        script: &Script,
        timeout: Option<Duration>,
        cancel: &CancellationToken,
    ) -> Result<Ran, SpawnError>;

    /// The same, but at the timeout the script runs on, and is handed back with its output so far.
    async fn run_or_leave(
        &self,
        script: &Script,
        timeout: Option<Duration>,
        cancel: &CancellationToken,
    ) -> Result<Result<Ran, Left>, SpawnError>;
}

pub struct Left {
    pub stdout: Captured,
    pub stderr: Captured,
    pub timeout: Duration,
    pub child: Child,
}

pub struct Script {
    pub session: SessionRef,
    pub text: String,
    pub cwd: PathBuf,
    pub policy: Arc<Policy>,
}

#[derive(Serialize, Deserialize)]
pub struct Ran {
    pub stdout: Captured,
    pub stderr: Captured,
    pub exit: Exit,
    /// The timeout that applied.
    pub timeout: Duration,
    pub timed_out: bool,
    pub cancelled: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Captured {
    /// All of the stream, or its end.
    pub text: String,
    pub truncated: bool,
    /// If truncated, a file with the stream from its start, which the session may read.
    pub spill: Option<Spill>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Spill {
    pub path: PathBuf,
    /// False if the file reached its cap, or the disk was full.
    pub complete: bool,
}
