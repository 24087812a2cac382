//! What the server itself provides to every tree.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use dshd_kernel::{Ctx, Fault, Plugin, loader::Origin};
use dshd_protocol::{Env, events::ModelChoice, methods::Check};
use parking_lot::Mutex;
use serde_json::Value;

services!("runtime" => Runtime, "profile" => Profile);

/// The process.
pub struct Runtime {
    /// `$DSH_HOME`, absolute.
    pub home: PathBuf,
    /// Where this process listens, if it is the shared daemon.
    pub socket: Option<PathBuf>,
    /// The path that it was started from. Once an upgrade has replaced that file, the system no longer tells it.
    pub program: PathBuf,
    pub env: Arc<Env>,
}

/// What a tree was mounted from.
pub struct Profile {
    pub name: String,
    /// The patch files among its layers. They decide what runs, so commands must not write to them.
    pub files: Vec<PathBuf>,
}

/// `dsh doctor` asks each plugin to probe what it stands for, as a new session with these settings would find it.
pub struct Diagnose {
    pub env: Arc<Env>,
    pub cwd: PathBuf,
    pub model: ModelChoice,
    pub checks: Mutex<Vec<Check>>,
}

event!(Hook "runtime/diagnose": Diagnose, Answer = ());

/// The script engine. The loader needs it before any row is mounted, so it is handed to the server, not a row.
#[async_trait]
pub trait Scripts: Send + Sync + 'static {
    /// The value of a `!!js` expression.
    fn evaluate(&self, source: &str, scene: &Scene, ctx: &Ctx, origin: &Origin) -> Result<Value, Fault>;

    /// The plugin in a file, or in a folder with an index file. It sees `scene`, so its tree serves that scene alone.
    async fn import(&self, path: &Path, scene: &Scene) -> Result<Arc<dyn Plugin>, Fault>;

    /// Changes when one of [`Self::files`] does, and not by an import itself. It reads them all.
    fn revision(&self, path: &Path) -> u64;

    /// The files that importing `path` has read or missed so far.
    fn files(&self, path: &Path) -> Vec<PathBuf>;
}

/// What `process` is to a tree's scripts.
#[derive(Clone)]
pub struct Scene {
    pub env: Arc<Env>,
    pub cwd: PathBuf,
    pub home: PathBuf,
}
