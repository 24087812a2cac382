//! Creating, loading and unloading a session.

use std::{ops::Deref, sync::Arc, time::Instant};

use dshd_protocol::{
    Error, ErrorKind, Header,
    events::{AbortReason, EndReason, ModelChoice, SessionEndSeed, SessionTree},
    notifications::Change,
};
use dshd_seams::{
    Session, SessionRef, blocking,
    llm::Llm,
    projection::Projection,
    session::{SessionClosing, SessionOpened},
    store::{StoreError, Writer},
};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::Live;
use crate::{config::Mounted, connection::Opener, family::Links, feed::Feed, host::Host};

/// All that the daemon has of one session id. It exists while the session is loaded or followed.
pub struct Slot {
    pub id: String,
    pub host: Arc<Host>,
    pub feed: Arc<Feed>,
    pub links: Links,
    /// Held to load, unload or change the session.
    gate: Arc<tokio::sync::Mutex<()>>,
    live: Mutex<Option<Arc<Live>>>,
    /// Who opened a session that has since unloaded for being idle. It comes back in the same environment.
    dormant: Mutex<Option<Arc<Opener>>>,
}

/// The right to load, unload or change a session.
#[derive(Clone)]
pub struct Gate {
    pub slot: Arc<Slot>,
    _guard: Arc<OwnedMutexGuard<()>>,
}

/// A loaded session whose log this process may write, while a request works on it.
pub struct Held {
    live: Arc<Live>,
    is_committed: bool,
    gate: Gate,
}

impl Slot {
    pub fn new(host: Arc<Host>, id: &str) -> Self {
        let feed = Arc::new(Feed::new(id));
        Self {
            id: id.into(),
            host,
            feed,
            links: Links::default(),
            gate: Arc::default(),
            live: Mutex::default(),
            dormant: Mutex::default(),
        }
    }

    pub fn live(&self) -> Option<Arc<Live>> {
        self.live.lock().clone()
    }

    pub async fn enter(self: Arc<Self>) -> Gate {
        Gate { _guard: Arc::new(self.gate.clone().lock_owned().await), slot: self }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.host.forget(&self.id);
    }
}

/// What is needed to make a session live.
struct Parts {
    log: (Header, Box<dyn Writer>),
    projection: Projection,
    mounted: Arc<Mounted>,
}

impl Gate {
    /// The session, loaded if need be; or this gate again if there is no such session.
    pub async fn find(self, opener: &Arc<Opener>) -> Result<Result<Held, Self>, Error> {
        if let Some(live) = self.slot.live() {
            live.journal.lock().requests += 1;
            let claimant = live.clone();
            match blocking(move || claimant.writer.lock().claim()).await {
                Ok(()) => return Ok(Ok(Held { live, is_committed: false, gate: self })),
                Err(error) => {
                    live.journal.lock().requests -= 1;
                    if !matches!(error, StoreError::Outdated(_)) {
                        return Err(error.into());
                    }
                    self.unload(true).await;
                }
            }
        }
        let (log, projection) = match self.read().await {
            Err(StoreError::NotFound(_)) => return Ok(Err(self)),
            read => read?,
        };
        // The model that was asked for at first is in the log by now, perhaps overruled.
        let dormant = self.slot.dormant.lock().clone();
        let opener = dormant
            .map_or(opener.clone(), |first| Arc::new(Opener { model: ModelChoice::default(), ..(*first).clone() }));
        let mounted = self.mount(&opener, &log.0, projection.latest().unwrap_or_default()).await?;
        self.start(Parts { log, projection, mounted }, opener, None).await.map(Ok)
    }

    pub async fn open(self, opener: &Arc<Opener>) -> Result<Held, Error> {
        self.find(opener).await?.map_err(|gate| StoreError::NotFound(gate.slot.id.clone()).into())
    }

    pub async fn open_or_create(self, opener: &Arc<Opener>) -> Result<Held, Error> {
        match self.find(opener).await? {
            Ok(held) => Ok(held),
            Err(gate) => {
                let header = Header::new(gate.slot.id.clone(), opener.cwd.to_string_lossy().into());
                gate.create(header, SessionTree::default(), opener.clone()).await
            }
        }
    }

    pub async fn create(self, header: Header, tree: SessionTree, opener: Arc<Opener>) -> Result<Held, Error> {
        let mounted = self.mount(&opener, &header, tree.clone()).await?;
        let store = self.slot.host.store()?;
        let log = blocking(move || store.create(&header).map(|writer| (header, writer))).await?;
        self.start(Parts { log, projection: Projection::default(), mounted }, opener, Some(tree)).await
    }

    /// Takes up a log that was just copied from another session, with that session's tree unless one is given.
    pub async fn adopt(
        self,
        tree: impl FnOnce(SessionTree) -> SessionTree,
        opener: Arc<Opener>,
    ) -> Result<Held, Error> {
        let (log, projection) = self.read().await?;
        let tree = tree(projection.latest().unwrap_or_default());
        match self.mount(&opener, &log.0, tree.clone()).await {
            Ok(mounted) => self.start(Parts { log, projection, mounted }, opener, Some(tree)).await,
            Err(error) => {
                drop(log);
                self.remove_log().await?;
                Err(error)
            }
        }
    }

    /// Aborts the turn, lets plugins finish, and drops all that is in memory. Subscribers stay.
    pub async fn unload(&self, comes_back: bool) {
        *self.slot.dormant.lock() = self.slot.live().filter(|_| comes_back).map(|live| live.opener.clone());
        let Some(live) = self.slot.live() else { return };
        live.journal.lock().requests += 1;
        live.cancel(AbortReason::Disposed);
        live.idle().await;
        for fault in live.ctx.parallel(SessionClosing(live.clone())).await.err().into_iter().flatten() {
            tracing::error!(session = self.slot.id, "a plugin failed to close: {fault}");
        }
        // A plugin may have woken it meanwhile.
        while !live.edit(|journal| journal.close()) {
            live.cancel(AbortReason::Disposed);
            live.idle().await;
        }
        live.went_idle.notify_waiters();
        live.idle().await;
        live.ctx.fiber().dispose().await;
        live.locals().clear();
        *self.slot.live.lock() = None;
        tracing::debug!(session = self.slot.id, "unloaded");
    }

    pub async fn remove_log(&self) -> Result<(), Error> {
        let (store, id) = (self.slot.host.store()?, self.slot.id.clone());
        Ok(blocking(move || store.delete(&id)).await?)
    }

    async fn read(&self) -> Result<((Header, Box<dyn Writer>), Projection), StoreError> {
        let store = self.slot.host.store().map_err(|error| StoreError::Io(error.message))?;
        let id = self.slot.id.clone();
        blocking(move || {
            let mut projection = Projection::default();
            let log = store
                .open(&id, &mut |lines| lines.events(&id).try_for_each(|event| projection.replay(&id, &event?)))?;
            Ok((log, projection))
        })
        .await
    }

    async fn mount(&self, opener: &Opener, header: &Header, tree: SessionTree) -> Result<Arc<Mounted>, Error> {
        self.slot.host.ensure_serving()?;
        let mounted = self.slot.host.tree(&Opener { cwd: header.cwd.as_str().into(), ..opener.clone() }, tree).await?;
        validate(&mounted.ctx, &opener.model)?;
        Ok(mounted)
    }

    /// `tree` is given for a session that is new.
    async fn start(self, parts: Parts, opener: Arc<Opener>, tree: Option<SessionTree>) -> Result<Held, Error> {
        let Parts { log, projection, mounted } = parts;
        let scope = mounted.ctx.scope(&format!("session {}", self.slot.id));
        let (ctx, _) = scope.map_err(|error| ErrorKind::ShuttingDown.error(error))?;
        self.slot.feed.advance(projection.next_seq);
        let live = Live::new(log, projection, (mounted, ctx), self.slot.clone(), opener);
        *self.slot.live.lock() = Some(live.clone());
        let is_new = tree.is_some();
        let held = Held { live: live.clone(), is_committed: false, gate: self };
        live.edit(|journal| {
            journal.unsynced.change = is_new.then_some(Change::Created);
            let found = journal.changes;
            journal.close_turn(EndReason::Interrupted);
            let inherited = is_new && live.header.is_seeded;
            if inherited {
                journal.discard(|_, _| true);
            }
            if inherited || journal.changes != found {
                journal.log(&SessionEndSeed { inherited });
            }
            if let Some(tree) =
                tree.filter(|tree| journal.projection.latest::<SessionTree>().unwrap_or_default() != *tree)
            {
                journal.log::<SessionTree>(&tree);
            }
        });
        held.choose_model(live.opener.model.clone());
        if let Err(fault) = live.ctx.serial(SessionOpened { session: live.clone(), is_new }).await {
            held.gate.unload(false).await;
            if is_new {
                held.gate.remove_log().await?;
            }
            return Err(ErrorKind::BadConfig.error(format!("a plugin refused the session: {fault}")));
        }
        live.slot.host.loaded.notify_one();
        tracing::debug!(session = live.header.id, "loaded");
        Ok(held)
    }
}

/// Refuses a model that the tree cannot serve.
pub fn validate(ctx: &dshd_kernel::Ctx, choice: &ModelChoice) -> Result<(), Error> {
    let llm = ctx.get::<dyn Llm>().filter(|_| *choice != ModelChoice::default());
    llm.map_or(Ok(()), |llm| llm.validate(ctx, choice))
        .map_err(|failure| ErrorKind::InvalidParams.error(failure.message))
}

impl Held {
    pub fn session(&self) -> SessionRef {
        self.live.clone()
    }

    pub fn choose_model(&self, choice: ModelChoice) {
        let session = self.session();
        let current: ModelChoice = session.latest().unwrap_or_default();
        let chosen = choice.or(current.clone());
        if chosen != current {
            session.log(&chosen);
        }
    }

    /// Makes the request's changes durable.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.is_committed = true;
        self.live.journal.lock().end_request();
        Ok(self.live.flush().await?)
    }
}

impl Deref for Held {
    type Target = Arc<Live>;

    fn deref(&self) -> &Arc<Live> {
        &self.live
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        *self.live.last_used.lock() = Instant::now();
        if !self.is_committed {
            self.live.edit(|journal| journal.end_request());
        }
    }
}
