//! A session's subscribers. Each is a cursor on the log.
//!
//! One that keeps up is written to directly and costs no task. One that falls behind stops being written to; a task
//! brings it up to date from disk as fast as it reads, and then it is live again.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use dshd_protocol::{
    Error, ErrorKind,
    notifications::{Change, Delta, SessionDelta, SessionError, SessionStatus, Status},
    peer::frame,
};
use dshd_seams::{
    blocking,
    store::{Lines, Reader, StoreError},
};
use parking_lot::Mutex;

use crate::connection::Connection;

/// Notices are not in the log, so a subscriber that is behind keeps the last so many.
const MAX_MISSED_NOTICES: usize = 1024;

pub struct Feed {
    id: String,
    /// A `session.event` frame up to the event.
    opening: String,
    state: Mutex<State>,
}

struct State {
    /// Every event before this is durable.
    next_seq: u64,
    status: Status,
    /// The answer that is streaming, for those who join in the middle.
    answer: Vec<Delta>,
    subscribers: Vec<Subscriber>,
}

struct Subscriber {
    connection: Arc<Connection>,
    /// Tells this subscription from an earlier one of the same connection.
    token: u64,
    is_live: bool,
    /// The next event to send.
    cursor: u64,
    /// How many bytes of the streaming answer it has.
    answer_len: usize,
    missed: VecDeque<Notice>,
}

/// A notification that goes out just ahead of the event `before`.
#[derive(Clone)]
pub struct Notice {
    pub before: u64,
    pub frame: Vec<u8>,
}

/// Events and notices that became durable together.
#[derive(Default)]
pub struct Batch {
    pub lines: String,
    pub notices: Vec<Notice>,
    pub status: Option<Status>,
    pub ends_answer: bool,
    /// What it does to a list of sessions.
    pub change: Option<Change>,
}

impl Feed {
    pub fn new(id: &str) -> Self {
        let opening = format!(
            r#"{{"jsonrpc":"2.0","method":"session.event","params":{{"sessionId":{},"event":"#,
            serde_json::Value::from(id)
        );
        let state = State { next_seq: 0, status: Status::Idle, answer: Vec::new(), subscribers: Vec::new() };
        Self { id: id.into(), opening, state: state.into() }
    }

    pub fn next_seq(&self) -> u64 {
        self.state.lock().next_seq
    }

    pub fn status(&self) -> Status {
        self.state.lock().status
    }

    pub fn connections(&self) -> Vec<Arc<Connection>> {
        self.state.lock().subscribers.iter().map(|subscriber| subscriber.connection.clone()).collect()
    }

    pub fn status_frame(&self, status: Status, outstanding: bool) -> Vec<u8> {
        frame(&SessionStatus { session_id: self.id.clone(), status, outstanding })
    }

    /// Follows from the event `from`, or from now. Without `from`, a subscription that exists is left as it is.
    pub fn subscribe(self: &Arc<Self>, connection: &Arc<Connection>, from: Option<u64>) -> (u64, Status) {
        static TOKENS: AtomicU64 = AtomicU64::new(0);
        let state = &mut *self.state.lock();
        state.subscribers.retain(|other| from.is_none() || other.connection.id != connection.id);
        if state.subscribers.iter().all(|other| other.connection.id != connection.id) {
            let mut subscriber = Subscriber {
                connection: connection.clone(),
                token: TOKENS.fetch_add(1, Ordering::Relaxed),
                is_live: true,
                cursor: from.unwrap_or(state.next_seq),
                answer_len: 0,
                missed: VecDeque::new(),
            };
            if subscriber.cursor < state.next_seq || !state.answer.is_empty() {
                self.fall_behind(&mut subscriber);
            }
            state.subscribers.push(subscriber);
        }
        (state.next_seq, state.status)
    }

    pub fn unsubscribe(&self, connection: &Connection) {
        self.state.lock().subscribers.retain(|subscriber| subscriber.connection.id != connection.id);
    }

    /// Takes note of events that were found on disk.
    pub fn advance(self: &Arc<Self>, next_seq: u64) {
        let state = &mut *self.state.lock();
        state.next_seq = next_seq;
        state.subscribers.iter_mut().filter(|other| other.cursor < next_seq).for_each(|other| self.fall_behind(other));
    }

    pub fn publish(self: &Arc<Self>, batch: Batch, next_seq: u64) {
        let state = &mut *self.state.lock();
        let lines = Lines { first_seq: std::mem::replace(&mut state.next_seq, next_seq), text: batch.lines };
        state.status = batch.status.unwrap_or(state.status);
        if batch.ends_answer {
            state.answer = Vec::new();
            state.subscribers.iter_mut().for_each(|subscriber| subscriber.answer_len = 0);
        }
        let mut frames = None;
        for subscriber in &mut state.subscribers {
            if self.keeps_up(subscriber) {
                let render = || self.render(lines.iter(), &mut batch.notices.iter().cloned().collect(), next_seq);
                subscriber.connection.peer.outbox().push(frames.get_or_insert_with(render));
                subscriber.cursor = next_seq;
            } else {
                subscriber.missed.extend(batch.notices.iter().cloned());
                subscriber.missed.drain(..subscriber.missed.len().saturating_sub(MAX_MISSED_NOTICES));
            }
        }
    }

    /// Reports what cannot be logged, ahead of the events that still wait.
    pub fn fail(self: &Arc<Self>, error: Error, status: Status) {
        let frame = [self.error_frame(error), self.status_frame(status, false)].concat();
        let before = self.next_seq();
        self.publish(
            Batch { notices: vec![Notice { before, frame }], status: Some(status), ..Batch::default() },
            before,
        );
    }

    pub fn delta(self: &Arc<Self>, delta: Delta) {
        let state = &mut *self.state.lock();
        let mut line = None;
        for subscriber in &mut state.subscribers {
            if self.keeps_up(subscriber) {
                subscriber.connection.peer.outbox().push(line.get_or_insert_with(|| self.delta_frame(delta.clone())));
                subscriber.answer_len += delta.text.len();
            }
        }
        match state.answer.last_mut() {
            Some(last) if last.index == delta.index => last.text.push_str(&delta.text),
            _ => state.answer.push(delta),
        }
    }

    fn keeps_up(self: &Arc<Self>, subscriber: &mut Subscriber) -> bool {
        if subscriber.is_live && !subscriber.connection.peer.outbox().has_room() {
            self.fall_behind(subscriber);
        }
        subscriber.is_live
    }

    fn fall_behind(self: &Arc<Self>, subscriber: &mut Subscriber) {
        if !std::mem::replace(&mut subscriber.is_live, false) {
            return;
        }
        let (feed, connection, token) = (self.clone(), subscriber.connection.clone(), subscriber.token);
        tokio::spawn(async move {
            if let Err(error) = feed.catch_up(&connection, token).await {
                feed.state.lock().subscribers.retain(|subscriber| subscriber.token != token);
                connection.peer.outbox().push(&feed.error_frame(error));
            }
        });
    }

    async fn catch_up(&self, connection: &Connection, token: u64) -> Result<(), Error> {
        let mut reader: Option<Box<dyn Reader>> = None;
        let nothing = Lines { first_seq: 0, text: String::new() };
        loop {
            // One at a time, or every subscription of a stalled client would add its batch when the client stirs.
            let _turn = connection.catching_up.lock().await;
            connection.peer.outbox().room().await;
            let Some(cursor) = self.send_behind(token, &nothing) else { return Ok(()) };
            let (store, id) = (connection.host.store()?, self.id.clone());
            let read = blocking(move || {
                let mut reader = reader.map_or_else(|| store.read(&id, cursor).map(|(_, reader)| reader), Ok)?;
                let lines =
                    reader.next()?.ok_or_else(|| StoreError::damaged(&id, format!("event {cursor} is missing")))?;
                Ok::<_, StoreError>((Some(reader), lines))
            });
            let lines;
            (reader, lines) = read.await?;
            if connection.peer.is_closed() {
                return Err(ErrorKind::Disconnected.error("the client left"));
            }
            // In the same turn, so that no subscription waits for the next with a batch in hand.
            if self.send_behind(token, &lines).is_none() {
                return Ok(());
            }
        }
    }

    /// Sends what is due of `lines`. Returns the next event to read, or `None` if the subscriber is live or gone.
    fn send_behind(&self, token: u64, lines: &Lines) -> Option<u64> {
        let state = &mut *self.state.lock();
        let subscriber = state.subscribers.iter_mut().find(|subscriber| subscriber.token == token)?;
        let due: Vec<_> = lines.iter().filter(|(seq, _)| (subscriber.cursor..state.next_seq).contains(seq)).collect();
        subscriber.cursor += due.len() as u64;
        let outbox = subscriber.connection.peer.outbox();
        outbox.push(&self.render(due.into_iter(), &mut subscriber.missed, subscriber.cursor));
        if subscriber.cursor < state.next_seq {
            return Some(subscriber.cursor);
        }
        let mut start = 0;
        for delta in &state.answer {
            let unseen = delta.text.get(subscriber.answer_len.saturating_sub(start)..).filter(|text| !text.is_empty());
            if let Some(text) = unseen {
                outbox.push(&self.delta_frame(Delta { text: text.into(), ..*delta }));
            }
            start += delta.text.len();
        }
        (subscriber.answer_len, subscriber.is_live) = (start, true);
        None
    }

    /// The frames of these events, with the notices up to `next_seq` in their places.
    fn render<'a>(
        &self,
        events: impl Iterator<Item = (u64, &'a str)>,
        notices: &mut VecDeque<Notice>,
        next_seq: u64,
    ) -> Vec<u8> {
        let mut frames = Vec::new();
        for (seq, event) in events.map(|(seq, event)| (seq, Some(event))).chain([(next_seq, None)]) {
            while let Some(notice) = notices.pop_front_if(|notice| notice.before <= seq) {
                frames.extend(notice.frame);
            }
            if let Some(event) = event {
                [&self.opening, event, "}}\n"].iter().for_each(|part| frames.extend_from_slice(part.as_bytes()));
            }
        }
        frames
    }

    fn delta_frame(&self, delta: Delta) -> Vec<u8> {
        frame(&SessionDelta { session_id: self.id.clone(), delta })
    }

    fn error_frame(&self, Error { kind, message }: Error) -> Vec<u8> {
        frame(&SessionError { session_id: self.id.clone(), kind, message })
    }
}
