//! A loaded session: the [`Session`] seam over a journal, a writer and a feed.

use std::{
    any::Any,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use dshd_kernel::Ctx;
use dshd_protocol::{
    Env, Event, Header, Message,
    events::{AbortReason, EndReason, Queue},
    notifications::{Delta, Status},
};
use dshd_seams::{
    Session, async_trait, blocking,
    projection::Projection,
    session::{Appended, Locals},
    store::{StoreError, Writer},
};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use super::{Slot, journal::Journal};
use crate::{config::Mounted, connection::Opener};

pub struct Live {
    pub header: Header,
    pub ctx: Ctx,
    pub opener: Arc<Opener>,
    pub slot: Arc<Slot>,
    pub mounted: Arc<Mounted>,
    pub last_used: Mutex<Instant>,
    pub(super) journal: Mutex<Journal>,
    /// Held for a whole write and sync. Whoever waits here meanwhile is served by one further sync.
    pub(super) writer: Mutex<Box<dyn Writer>>,
    pub(super) went_idle: Notify,
    /// Its clones keep the session loaded.
    pub(super) pin: Arc<()>,
    synced: AtomicU64,
    locals: Locals,
    this: Weak<Live>,
}

impl Live {
    pub(super) fn new(
        (header, writer): (Header, Box<dyn Writer>),
        projection: Projection,
        (mounted, ctx): (Arc<Mounted>, Ctx),
        slot: Arc<Slot>,
        opener: Arc<Opener>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            header,
            ctx,
            opener,
            slot,
            mounted,
            last_used: Instant::now().into(),
            journal: Journal { projection, changes: 1, requests: 1, ..Journal::default() }.into(),
            writer: writer.into(),
            went_idle: Notify::new(),
            pin: Arc::default(),
            synced: AtomicU64::new(0),
            locals: Locals::default(),
            this: this.clone(),
        })
    }

    pub(super) fn this(&self) -> Arc<Self> {
        self.this.upgrade().expect("a session is only reached through its Arc")
    }

    /// Changes the journal, tells the plugins, and sees to a flush if nobody else is going to make one.
    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut Journal) -> T) -> T {
        let mut journal = self.journal.lock();
        let before = journal.changes;
        let result = change(&mut journal);
        let is_unattended = journal.changes != before && journal.turn.is_none() && journal.requests == 0;
        let events = std::mem::take(&mut journal.unannounced);
        drop(journal);
        events.into_iter().for_each(|event| self.ctx.emit(&Appended(self.this(), event)));
        if is_unattended {
            let this = self.this();
            tokio::task::spawn_blocking(move || this.sync());
        }
        result
    }

    /// Whether it has no work, so that it can give up its lock or unload.
    pub fn is_at_rest(&self) -> bool {
        self.rests(&self.journal.lock())
    }

    /// Whether a log of `count` events has some that this process did not write.
    pub fn is_outdated_by(&self, count: u64) -> bool {
        count > self.journal.lock().projection.next_seq
    }

    pub fn has_work(&self) -> bool {
        let journal = self.journal.lock();
        journal.turn.is_some() || journal.outstanding > 0
    }

    pub fn is_synced(&self) -> bool {
        self.synced.load(Ordering::Acquire) == self.journal.lock().changes
    }

    /// Blocks until the events that are being written, if any, have been published.
    pub fn wait_for_write(&self) {
        drop(self.writer.lock());
    }

    fn rests(&self, journal: &Journal) -> bool {
        journal.closed || (journal.turn.is_none() && journal.requests == 0 && Arc::strong_count(&self.pin) == 1)
    }

    async fn wait_until(&self, is_so: impl Fn(&Journal) -> bool) {
        loop {
            let went_idle = self.went_idle.notified();
            if is_so(&self.journal.lock()) {
                // A failure has been reported to the subscribers.
                return drop(self.flush().await);
            }
            went_idle.await;
        }
    }

    /// Writes, syncs and only then publishes.
    fn sync(&self) -> Result<(), StoreError> {
        let mut writer = self.writer.lock();
        let mut journal = self.journal.lock();
        let (changes, next_seq, rest) = (journal.changes, journal.projection.next_seq, self.rests(&journal));
        if changes == self.synced.load(Ordering::Acquire) {
            return Ok(());
        }
        let batch = std::mem::take(&mut journal.unsynced);
        drop(journal);

        let mut outcome = writer.append(&batch.lines, next_seq, rest);
        if let Err(error) = outcome.clone() {
            tracing::warn!(session = self.header.id, "cannot write the log: {error}");
            let stopped = self.journal.lock().turn.as_mut().map(|turn| turn.stop(error.clone().into(), true));
            // On a full disk the store has just given back its reserve, so a second try often saves the events.
            if writer.append(&batch.lines, next_seq, rest).is_err() {
                let mut journal = self.journal.lock();
                journal.restore(batch);
                if journal.turn.is_none() {
                    self.slot.feed.fail(error.into(), Status::Idle);
                }
                return outcome;
            }
            outcome = stopped.map_or(Ok(()), |()| outcome);
        }
        let change = batch.change;
        self.slot.feed.publish(batch, next_seq);
        self.synced.store(changes, Ordering::Release);
        change.inspect(|&change| self.slot.host.watchers.tell(&self.header.id, change));
        outcome
    }
}

/// See [`Session::keep_loaded`].
struct Pin(Option<Arc<()>>, Weak<Live>);

impl Drop for Pin {
    fn drop(&mut self) {
        self.0 = None;
        if let Some(live) = self.1.upgrade() {
            *live.last_used.lock() = Instant::now();
            live.edit(|journal| journal.changes += u64::from(!journal.closed));
        }
    }
}

/// See [`Session::outstanding_work`].
struct Outstanding(Pin);

impl Drop for Outstanding {
    fn drop(&mut self) {
        let Some(live) = self.0.1.upgrade() else { return };
        live.edit(|journal| {
            journal.outstanding -= 1;
            if journal.outstanding == 0 && journal.turn.is_none() && !journal.closed {
                journal.set_status(&live.slot.feed, Status::Idle);
            }
        });
        live.went_idle.notify_waiters();
    }
}

#[async_trait]
impl Session for Live {
    fn header(&self) -> &Header {
        &self.header
    }

    fn ctx(&self) -> &Ctx {
        &self.ctx
    }

    fn env(&self) -> &Arc<Env> {
        &self.opener.env
    }

    fn projection(&self) -> MappedMutexGuard<'_, Projection> {
        MutexGuard::map(self.journal.lock(), |journal| &mut journal.projection)
    }

    fn append(&self, event: Event) -> u64 {
        self.edit(|journal| if journal.closed { journal.projection.next_seq } else { journal.append(event) })
    }

    async fn flush(&self) -> Result<(), StoreError> {
        if self.is_synced() {
            return Ok(());
        }
        let this = self.this();
        blocking(move || this.sync()).await
    }

    fn delta(&self, delta: Delta) {
        self.slot.feed.delta(delta);
    }

    fn notify(&self, frame: Vec<u8>) {
        self.edit(|journal| journal.notify(frame));
    }

    fn send(&self, message: Message, queue: Queue, wake: bool) {
        self.deliver(message, queue, wake);
    }

    fn take_next_step(&self) -> Vec<Message> {
        self.edit(|journal| {
            journal.woken = false;
            journal.take(Queue::NextStep, usize::MAX)
        })
    }

    fn status(&self) -> Status {
        if self.journal.lock().turn.is_some() { Status::Running } else { Status::Idle }
    }

    async fn idle(&self) {
        self.wait_until(|journal| journal.turn.is_none()).await;
    }

    fn cancel(&self, reason: AbortReason) {
        if let Some(turn) = &mut self.journal.lock().turn {
            turn.stop(EndReason::Aborted { reason }, reason == AbortReason::Disposed);
        }
    }

    fn is_attended(&self) -> bool {
        let answers = |opener: &Opener| opener.answers_approvals;
        answers(&self.opener)
            || self
                .slot
                .feed
                .connections()
                .iter()
                .any(|connection| connection.opener().is_ok_and(|opener| answers(&opener)))
    }

    fn ask(&self, id: &str, event: Event) -> oneshot::Receiver<Event> {
        let (sender, receiver) = oneshot::channel();
        self.edit(|journal| {
            journal.append(event);
            journal.waiting.push((id.into(), sender));
        });
        receiver
    }

    fn settle(&self, id: &str, event: Event) -> bool {
        self.edit(|journal| {
            let Some(at) = journal.waiting.iter().position(|(asked, _)| asked == id) else { return false };
            let seq = journal.append(event.clone());
            let _ = journal.waiting.remove(at).1.send(Event { seq, ..event });
            true
        })
    }

    fn keep_loaded(&self) -> Box<dyn Any + Send + Sync> {
        Box::new(Pin(Some(self.pin.clone()), self.this.clone()))
    }

    fn outstanding_work(&self) -> Box<dyn Any + Send + Sync> {
        self.journal.lock().outstanding += 1;
        Box::new(Outstanding(Pin(Some(self.pin.clone()), self.this.clone())))
    }

    async fn settled(&self) {
        self.wait_until(|journal| journal.closed || (journal.turn.is_none() && journal.outstanding == 0)).await;
    }

    fn locals(&self) -> &Locals {
        &self.locals
    }
}
