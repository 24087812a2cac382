//! `checkpoint-store`: a shelf for each workspace under `$DSH_HOME/dshd/checkpoints`, which processes share.

mod collect;
mod objects;
mod shelf;

use std::{
    collections::HashMap,
    fs::{File, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use dshd_kernel::{Ctx, Fault, Service};
use dshd_protocol::{Error, ErrorKind, paths};
use dshd_seams::{CancellationToken, blocking, deletion::Deleting, runtime::Runtime, store::Store};
pub use objects::{Hashed, Id, MAX_OBJECT_BYTES, Objects, field};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
pub use shelf::{Outside, Rewind, Shelf, Span};

use crate::files::scan::{self, Scan};

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// A larger file is skipped. At most 256 MiB.
    pub max_file_bytes: u64,
    /// A workspace with more files and directories than this gets no checkpoints. Ignored ones do not count.
    pub max_files: u64,
    /// Nor does one whose files add up to more than this.
    pub max_workspace_bytes: u64,
    /// Past this, the oldest checkpoints go.
    pub max_store_bytes: u64,
    /// Older checkpoints go.
    pub keep_days: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_file_bytes: 16 << 20,
            max_files: 500_000,
            max_workspace_bytes: 4 << 30,
            max_store_bytes: 8 << 30,
            keep_days: 30,
        }
    }
}

pub struct Checkpoints {
    pub config: Config,
    pub logs: Arc<dyn Store>,
    pub root: PathBuf,
    /// Sessions wait for a shelf here, so that a crowd of them does not take a thread each.
    queues: Mutex<HashMap<PathBuf, Weak<tokio::sync::Mutex<()>>>>,
}

impl Service for Checkpoints {
    const NAME: &'static str = "checkpointStore";
}

pub async fn apply(ctx: Ctx, mut config: Config) -> Result<(), Fault> {
    config.max_file_bytes = config.max_file_bytes.min(MAX_OBJECT_BYTES as u64);
    let root = paths::state(&ctx.service::<Runtime>()?.home).join("checkpoints");
    let store = Arc::new(Checkpoints { config, logs: ctx.service()?, root, queues: Mutex::default() });
    ctx.provide(store.clone())?;
    ctx.on(move |deleting: &Deleting| {
        let (store, id) = (store.clone(), deleting.id.clone());
        let shelf = deleting.header.as_ref().map(|header| store.shelf_of(&header.cwd));
        deleting.afterwards(move || Ok(store.forget(&id, shelf)?));
    })?;
    Ok(())
}

impl Checkpoints {
    /// Runs `work` on a thread that may block, with the shelf of the workspace `cwd`.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        cwd: &str,
        work: impl FnOnce(&Self, &Shelf) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let directory = self.shelf_of(cwd);
        let (store, turn) = (self.clone(), self.queue(&directory).lock_owned().await);
        blocking(move || {
            let _turn = turn;
            work(&store, &Shelf::lock(directory)?)
        })
        .await
    }

    /// Puts the files below `root` into `objects`, uncommitted. `stamps` is where to remember which were read.
    pub fn snapshot(
        &self,
        objects: &Objects,
        (root, stamps): (&Path, &Path),
        secrets: &[String],
        stop: &CancellationToken,
    ) -> io::Result<Id> {
        let root = root.canonicalize().map_err(|error| io::Error::other(format!("{}: {error}", root.display())))?;
        let hidden = secrets.iter().map(|secret| root.join(secret)).chain(self.root.canonicalize()).collect();
        let size = objects.bytes();
        let tree = scan::run(Scan { root, hidden, limits: &self.config, objects, stop }, stamps);
        self.grew(size, objects.bytes());
        tree
    }

    fn shelf_of(&self, cwd: &str) -> PathBuf {
        self.root.join(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(cwd.as_bytes())))
    }

    fn queue(&self, directory: &Path) -> Arc<tokio::sync::Mutex<()>> {
        let mut queues = self.queues.lock();
        queues.get(directory).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(directory.into(), Arc::downgrade(&queue));
            queue
        })
    }
}

/// For the client. An error that already is one of the protocol stays as it is.
pub fn refusal(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| ErrorKind::Storage.error(error))
}

fn private() -> OpenOptions {
    let mut options = File::options();
    options.create(true).mode(0o600);
    options
}

pub fn open_private(path: &Path) -> io::Result<File> {
    private().read(true).write(true).open(path)
}
