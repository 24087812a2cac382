//! A loaded session, and the service that makes and finds sessions.

use std::{
    any::{Any, TypeId},
    path::PathBuf,
    sync::Arc,
};

use async_trait::async_trait;
use dshd_kernel::Ctx;
use dshd_protocol::{
    Env, Error, Event, EventData, Header, Message,
    events::{AbortReason, ModelChoice, Queue, WorkingDirectoryChange},
    notifications::{Delta, Level, SessionNotice, Status},
};
use parking_lot::{MappedMutexGuard, Mutex};
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use crate::{projection::Projection, remote::Remote, store::StoreError};

services!("sessions" => dyn Sessions);

pub type SessionRef = Arc<dyn Session>;

/// A session is its log. Appending is instant; clients see an event only once it is durable.
#[async_trait]
pub trait Session: Send + Sync + 'static {
    fn header(&self) -> &Header;

    /// The session's own scope. Dispatch events and list registries here; what is registered here ends on unload.
    fn ctx(&self) -> &Ctx;

    /// The environment of the client that opened the session.
    fn env(&self) -> &Arc<Env>;

    /// What the log adds up to, unsynced events included. It locks the session: hold it briefly, and append after.
    fn projection(&self) -> MappedMutexGuard<'_, Projection>;

    /// Appends an event and returns its `seq`. While a turn runs, it becomes durable with the loop's next flush, so
    /// flush before a long wait that clients should see it in. Otherwise it is flushed straight away.
    fn append(&self, event: Event) -> u64;

    /// Waits until all that was appended is durable and published. After an error the events still wait.
    async fn flush(&self) -> Result<(), StoreError>;

    /// Publishes live output.
    fn delta(&self, delta: Delta);

    /// Queues a notification for the subscribers, behind the events so far.
    fn notify(&self, frame: Vec<u8>);

    /// Puts a message in the inbox. With `wake`, an idle session starts a turn for it.
    fn send(&self, message: Message, queue: Queue, wake: bool);

    /// Empties the `next-step` queue into the running turn.
    fn take_next_step(&self) -> Vec<Message>;

    fn status(&self) -> Status;

    /// Waits until the session is idle and its log is synced.
    async fn idle(&self);

    /// Aborts the running turn, if any.
    fn cancel(&self, reason: AbortReason);

    /// Whether anybody could answer an approval or a question, now or by attaching later.
    fn is_attended(&self) -> bool;

    /// Logs an `approval/asked` or `question/asked` with this id. The receiver gets the event that settles it.
    fn ask(&self, id: &str, event: Event) -> oneshot::Receiver<Event>;

    /// Logs `event` as the answer to `id`, unless another came first.
    fn settle(&self, id: &str, event: Event) -> bool;

    /// Keeps an idle session loaded for as long as the value lives, for work that runs between turns.
    fn keep_loaded(&self) -> Box<dyn Any + Send + Sync>;

    /// Like `keep_loaded`, and also tells clients that the session is not done when it goes idle, so that they can
    /// wait. Send the message that wakes the session before dropping the value, and drop it on [`Interrupted`].
    fn outstanding_work(&self) -> Box<dyn Any + Send + Sync>;

    /// Waits until the session is idle with no outstanding work, and its log is synced.
    async fn settled(&self);

    fn locals(&self) -> &Locals;
}

impl dyn Session {
    pub fn id(&self) -> &str {
        &self.header().id
    }

    /// The session whose subagent this is. A plain fork has none.
    pub fn parent_id(&self) -> Option<&str> {
        self.header().delegator()
    }

    /// That session, which stays loaded while a subagent works for it.
    pub fn parent(&self) -> Option<SessionRef> {
        self.ctx().get::<dyn Sessions>()?.loaded(self.parent_id()?)
    }

    /// The root that the sandbox opens for writing, on the machine where the session's files are.
    pub fn workspace(&self) -> PathBuf {
        self.ctx().get::<dyn Remote>().map_or_else(|| self.origin(), |remote| remote.workspace())
    }

    /// The directory of this machine in which the session was started. It is the workspace, unless that is remote.
    pub fn origin(&self) -> PathBuf {
        self.header().cwd.as_str().into()
    }

    /// Where relative paths start.
    pub fn cwd(&self) -> PathBuf {
        self.latest::<WorkingDirectoryChange>().map_or_else(|| self.workspace(), |change| change.cwd.into())
    }

    /// Appends an event that the model does not see.
    pub fn log<E: EventData>(&self, data: &E) -> u64 {
        self.append(Event::new(data))
    }

    /// Tells the attached clients something for the user.
    pub fn notice(&self, source: &str, level: Level, text: String) {
        let notice = SessionNotice { session_id: self.id().into(), source: source.into(), level, text };
        self.notify(dshd_protocol::peer::frame(&notice));
    }

    /// The data of the last such event, which is how most state survives a restart.
    pub fn latest<E: EventData>(&self) -> Option<E> {
        self.projection().latest()
    }

    /// A plugin's own state for this session, dropped when it unloads.
    pub fn local<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.locals().get()
    }
}

/// One value of each type.
#[derive(Default)]
pub struct Locals(Mutex<Vec<(TypeId, Arc<dyn Any + Send + Sync>)>>);

impl Locals {
    pub fn get<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut all = self.0.lock();
        let at = all.iter().position(|(kind, _)| *kind == TypeId::of::<T>()).unwrap_or_else(|| {
            all.push((TypeId::of::<T>(), Arc::new(T::default())));
            all.len() - 1
        });
        all[at].1.clone().downcast().expect("a value is filed under its own type")
    }

    pub fn clear(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        drop(all);
    }
}

/// A session to be started by another.
pub struct Child<'a> {
    /// Overrides parts of the parent's model.
    pub model: ModelChoice,
    /// Begins with the parent's finished turns.
    pub seeded: bool,
    /// Logs what must be durable together with the session itself.
    pub prepare: Box<dyn FnOnce(&SessionRef) + Send + 'a>,
}

#[async_trait]
pub trait Sessions: Send + Sync + 'static {
    /// A new session with the parent's workspace, tree and environment.
    async fn spawn(&self, parent: &SessionRef, child: Child<'_>) -> Result<SessionRef, Error>;

    /// Announces the child to the parent's subscribers and has them follow it, also those who come while the value lives.
    fn link(&self, parent: &SessionRef, child: &SessionRef) -> Result<Box<dyn Any + Send + Sync>, Error>;

    /// A stored session; if it must be loaded, then in the environment of `caller`.
    async fn open(&self, caller: &SessionRef, id: &str) -> Result<SessionRef, Error>;

    fn loaded(&self, id: &str) -> Option<SessionRef>;

    /// What `session/cancel` does.
    fn interrupt(&self, id: &str);

    /// Unloads a session now. Its log stays.
    async fn close(&self, id: &str);
}

/// A session has been created or loaded, and takes prompts after this. A failure refuses the session.
pub struct SessionOpened {
    pub session: SessionRef,
    /// Its log has no earlier life: it is new, or a fresh fork.
    pub is_new: bool,
}

/// A session is about to unload. Listeners may still append.
pub struct SessionClosing(pub SessionRef);

/// An event was appended. It is not yet durable.
pub struct Appended(pub SessionRef, pub Event);

/// A session began to run or went idle.
pub struct StatusChanged(pub SessionRef, pub Status);

/// The session was cancelled by a client or its parent, whether or not a turn was running.
pub struct Interrupted(pub SessionRef);

/// A protocol method about this session that a plugin serves. The answer is its result.
pub struct Invoke {
    pub session: SessionRef,
    pub method: &'static str,
    pub params: Box<RawValue>,
}

event!(Hook "agent/created": SessionOpened, Answer = ());
event!(Hook "agent/disposed": SessionClosing, Answer = ());
event!(Signal "session/event": Appended, Answer = ());
event!(Signal "agent/status": StatusChanged, Answer = ());
event!(Signal "agent/interrupted": Interrupted, Answer = ());
event!(Hook "session/invoke": Invoke, Answer = Result<serde_json::Value, Error>);

/// Serves the method `M` for the sessions that `ctx` hears.
pub fn serve<M: dshd_protocol::Method, A>(
    ctx: &Ctx,
    handler: impl Fn(SessionRef, M) -> A + Send + Sync + 'static,
) -> Result<dshd_kernel::Effect, dshd_kernel::Error>
where
    A: Future<Output = Result<M::Result, Error>> + Send + 'static,
{
    ctx.hook(move |invoke: Arc<Invoke>| {
        answer(invoke.method, &invoke.params, |params| handler(invoke.session.clone(), params))
    })
}

type Answer = Result<Option<Result<serde_json::Value, Error>>, dshd_kernel::Fault>;

/// What `handler` says, if `method` is `M`.
pub(crate) fn answer<M: dshd_protocol::Method, A>(
    method: &str,
    params: &RawValue,
    handler: impl FnOnce(M) -> A,
) -> dshd_kernel::BoxFuture<'static, Answer>
where
    A: Future<Output = Result<M::Result, Error>> + Send + 'static,
{
    let work = (method == M::NAME).then(|| serde_json::from_str(params.get()).map(handler));
    Box::pin(async move {
        let Some(work) = work else { return Ok(None) };
        Ok(Some(match work?.await {
            Ok(result) => Ok(serde_json::to_value(result)?),
            Err(error) => Err(error),
        }))
    })
}
