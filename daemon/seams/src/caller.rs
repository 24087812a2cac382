//! Protocol methods that a daemon row serves. They load no session, and act for the client that called.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use dshd_kernel::{Ctx, Effect};
use dshd_protocol::{
    Error, Header, Method,
    events::{ModelChoice, SessionTree},
    methods::SessionUsage,
};
use serde_json::{Value, value::RawValue};

use crate::SessionRef;

/// A client. Sessions that are opened through it get its environment and layers.
#[async_trait]
pub trait Caller: Send + Sync + 'static {
    fn cwd(&self) -> &Path;

    /// A path that the user may have typed where no shell expands `~`.
    fn path(&self, typed: &Path) -> PathBuf;

    /// A stored session, loaded if need be. It fails if another process is writing to it.
    async fn open(&self, id: &str) -> Result<SessionRef, Error>;

    /// What `session/fork` does. Gives the fork's id.
    async fn fork(&self, id: &str, through_seq: u64) -> Result<String, Error>;

    /// A session that the client does not follow or attend, with the warnings of its tree.
    async fn start(&self, start: Start) -> Result<(SessionRef, Vec<String>), Error>;

    /// What `session/close` does.
    async fn close(&self, id: &str) -> Result<(), Error>;

    /// What `usage/session` says.
    async fn usage(&self, id: &str) -> Result<SessionUsage, Error>;

    /// What `session/delete` does.
    async fn delete(&self, id: &str) -> Result<(), Error>;

    /// Tells the clients that watch of a log that was written straight to the store.
    fn announce(&self, id: &str);

    /// Waits until the client has gone or the daemon stops.
    async fn gone(&self);
}

pub struct Start {
    pub header: Header,
    pub tree: SessionTree,
    /// Begins with the events of `header.parent_session` through this one.
    pub through_seq: Option<u64>,
    pub patch_files: Vec<PathBuf>,
    pub model: ModelChoice,
}

/// The answer is the method's result.
pub struct Called {
    pub caller: Arc<dyn Caller>,
    pub method: &'static str,
    pub params: Box<RawValue>,
}

event!(Hook "runtime/invoke": Called, Answer = Result<Value, Error>);

/// Serves the method `M`. `ctx` must be that of a daemon row.
pub fn serve<M: Method, A>(
    ctx: &Ctx,
    handler: impl Fn(Arc<dyn Caller>, M) -> A + Send + Sync + 'static,
) -> Result<Effect, dshd_kernel::Error>
where
    A: Future<Output = Result<M::Result, Error>> + Send + 'static,
{
    ctx.hook(move |called: Arc<Called>| {
        crate::session::answer(called.method, &called.params, |params| handler(called.caller.clone(), params))
    })
}
