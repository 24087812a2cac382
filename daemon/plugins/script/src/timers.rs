//! When an engine's timers are due. timers.js keeps their callbacks.

use std::{
    collections::{BTreeSet, HashMap},
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

#[derive(Default)]
pub struct Timers {
    order: BTreeSet<(Instant, u64)>,
    due: HashMap<u64, Instant>,
}

/// What ends a wait.
pub enum Wake<T> {
    Message(T),
    Timer(u64),
}

impl Timers {
    /// `None` clears the timer.
    pub fn set(&mut self, id: u64, ms: Option<f64>) {
        if let Some(due) = self.due.remove(&id) {
            self.order.remove(&(due, id));
        }
        if let Some(ms) = ms {
            let due = Instant::now() + Duration::from_millis((ms as u32).max(1).into());
            self.due.insert(id, due);
            self.order.insert((due, id));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    /// `None` once the channel has closed. Messages go first, so that a timer which is always due cannot starve them.
    pub fn wait<T>(&mut self, messages: &Receiver<T>) -> Option<Wake<T>> {
        let first = self.order.first().copied();
        let patience = first.map_or(Duration::MAX, |(due, _)| due.saturating_duration_since(Instant::now()));
        match (messages.recv_timeout(patience), first) {
            (Ok(message), _) => Some(Wake::Message(message)),
            (Err(RecvTimeoutError::Timeout), Some((_, id))) => {
                self.set(id, None);
                Some(Wake::Timer(id))
            }
            (Err(_), _) => None,
        }
    }
}
