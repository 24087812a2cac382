//! One client.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use dshd_protocol::{
    Env, Error, ErrorKind,
    events::{ModelChoice, SessionTree},
    methods::Settings,
    notifications::Status,
    peer::{Handlers, Peer},
};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{config::Recipe, family::follow_children, host::Host, methods::Attached, session::Slot};

pub struct Connection {
    pub id: u64,
    pub host: Arc<Host>,
    pub peer: Peer,
    /// Set by `initialize`.
    pub opener: Mutex<Option<Arc<Opener>>>,
    pub catching_up: tokio::sync::Mutex<()>,
    /// The plugins that this client is, by their ids.
    pub plugins: Mutex<HashMap<String, Attached>>,
    /// `None` once the client has gone.
    followed: Mutex<Option<HashMap<String, Arc<Slot>>>>,
}

/// What a session takes from the client that opens it. None of this is stored.
#[derive(Clone)]
pub struct Opener {
    pub env: Arc<Env>,
    pub cwd: PathBuf,
    pub profile: String,
    pub patch_files: Vec<PathBuf>,
    pub overlay: Vec<serde_json::Value>,
    pub model: ModelChoice,
    pub answers_approvals: bool,
}

impl Opener {
    pub fn with(&self, settings: Settings) -> Self {
        let cwd = settings.cwd.map_or_else(|| self.cwd.clone(), |cwd| self.cwd.join(cwd).components().collect());
        let mut patch_files = self.patch_files.clone();
        patch_files.extend(
            settings.patch_files.iter().map(|file| cwd.join(file)).filter(|file| !self.patch_files.contains(file)),
        );
        let mut env = settings.env.unwrap_or_else(|| self.env.clone());
        if let Some(extra) = settings.extra_env.filter(|extra| !extra.0.is_empty()) {
            Arc::make_mut(&mut env).0.extend(extra.0);
        }
        Self {
            env,
            patch_files,
            overlay: [self.overlay.clone(), settings.overlay].concat(),
            model: settings.model.or(self.model.clone()),
            cwd,
            ..self.clone()
        }
    }

    pub fn recipe(&self, tree: SessionTree) -> Recipe {
        let profile = tree.profile.unwrap_or_else(|| self.profile.clone());
        Recipe {
            profile,
            patch_files: self.patch_files.clone(),
            patch: [self.overlay.clone(), tree.patch].concat(),
            cwd: self.cwd.clone(),
        }
    }
}

impl Connection {
    pub async fn serve(
        host: Arc<Host>,
        handlers: Arc<Handlers<Self>>,
        source: impl AsyncRead + Unpin,
        sink: impl AsyncWrite + Unpin,
    ) {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let connection = Arc::new(Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            host: host.clone(),
            peer: Peer::default(),
            opener: Mutex::default(),
            catching_up: Default::default(),
            plugins: Mutex::default(),
            followed: Mutex::new(Some(HashMap::new())),
        });
        host.connections.lock().insert(connection.id, connection.peer.clone());
        tracing::debug!(connection.id, "connected");
        connection.peer.run(source, sink, &handlers, connection.clone()).await;
        connection.detach(true);
        host.connections.lock().remove(&connection.id);
        tracing::debug!(connection.id, "disconnected");
    }

    pub fn opener(&self) -> Result<Arc<Opener>, Error> {
        self.opener
            .lock()
            .clone()
            .ok_or_else(|| ErrorKind::NotInitialized.error("not initialized: call `initialize` first"))
    }

    /// Subscribes, and returns the log's next `seq` and the session's status at that moment.
    pub fn follow(self: &Arc<Self>, slot: &Arc<Slot>, from: Option<u64>) -> (u64, Status) {
        let mut guard = self.followed.lock();
        let Some(followed) = &mut *guard else { return (slot.feed.next_seq(), slot.feed.status()) };
        let is_new = followed.insert(slot.id.clone(), slot.clone()).is_none();
        let position = slot.feed.subscribe(self, from);
        drop(guard);
        if is_new || from.is_some() {
            follow_children(self, slot, from.is_some());
        }
        position
    }

    pub fn unfollow(&self, id: &str) {
        let slot = self.followed.lock().as_mut().and_then(|followed| followed.remove(id));
        slot.inspect(|slot| slot.feed.unsubscribe(self));
    }

    pub fn watch(&self) {
        if self.followed.lock().is_some() {
            self.host.watchers.add(self.id, self.peer.clone());
        }
    }

    /// Ends every subscription and client plugin. The sessions go on.
    pub fn detach(&self, for_good: bool) {
        let followed = std::mem::replace(&mut *self.followed.lock(), (!for_good).then(HashMap::new));
        followed.into_iter().flat_map(HashMap::into_values).for_each(|slot| slot.feed.unsubscribe(self));
        self.host.watchers.remove(self.id);
        self.plugins.lock().values().for_each(|plugin| drop(plugin.fiber.dispose()));
    }
}
