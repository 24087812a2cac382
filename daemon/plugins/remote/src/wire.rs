//! What the daemon and its worker say to each other, as JSON. Both are the same version, so nothing is negotiated.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use dshd_seams::{
    fs::{Change, Read, Search},
    sandbox::Terms,
    shell::{Captured, Ran},
    subprocess::{Exit, Limits, Streams},
};
use serde::{Deserialize, Serialize};

pub const FLAG: &str = "--worker";
/// The worker's first line is this and its version. Frames follow.
pub const GREETING: &str = "dshd-worker ";

/// The reply is a `Result<T, String>`, whose error is the worker's own failure.
#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Comes first. `T` is the home directory, if there is one.
    Hello { env: BTreeMap<String, String>, silence: Duration },
    /// `T` is what that method of `fs` gives, with bytes as Base64.
    Files(Terms, FileCall),
    /// `T` is a `Result<Started, SpawnError>`.
    Start(Start),
    /// `T` is a list of checks.
    Diagnose(Terms),
}

#[derive(Serialize, Deserialize)]
pub enum FileCall {
    Read(Read),
    Change(Change),
    Glob(Search),
    Grep(Search),
    Stat(Vec<PathBuf>),
    List(Vec<PathBuf>),
    Load(Vec<PathBuf>, usize),
    Bytes(PathBuf, usize),
    Stash(String),
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub session: String,
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    pub streams: Streams,
    pub terms: Terms,
    pub namespaces: bool,
    pub max_landlock_abi: Option<u8>,
    /// Given for `run`, and not for `spawn`.
    pub limits: Option<Limits>,
}

#[derive(Serialize, Deserialize)]
pub enum Started {
    Ran(Ran),
    Running {
        /// Which of stdin, stdout and stderr are open, as the streams that [`stream`] names.
        open: [bool; 3],
        /// Stdout and stderr up to the timeout of a `run`.
        so_far: [Captured; 2],
    },
}

/// A note to the worker.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Ends the call or its program.
    Stop,
    Signal(i32),
    Resize(u16, u16),
    /// Ends all that this session left running.
    Leave(String),
}

/// A note from the worker, about a program.
#[derive(Serialize, Deserialize)]
pub enum News {
    Exited(Exit),
    /// Its session need no longer stay loaded for it.
    Vacant,
}

pub fn stream(call: u64, descriptor: u64) -> u64 {
    call << 2 | descriptor
}
