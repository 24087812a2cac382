//! Starts turns from the inbox, and closes them however they end.

use std::{sync::Arc, time::Instant};

use dshd_kernel::contain;
use dshd_protocol::{
    Message,
    events::{AbortReason, EndReason, Failure, Queue, TurnStart},
    notifications::Status,
};
use dshd_seams::{
    CancellationToken,
    agent::{self, AgentLoop, Step},
    session::{Interrupted, StatusChanged},
};

use super::{
    Live,
    journal::{Journal, Turn},
};

type Opening = (Step, Vec<Message>);

impl Live {
    pub(super) fn deliver(&self, message: Message, queue: Queue, wake: bool) {
        let opening = self.edit(|journal| {
            if journal.closed {
                return None;
            }
            journal.enqueue(message, queue);
            journal.woken |= wake;
            if !wake || journal.turn.is_some() || self.slot.host.is_stopping() {
                return None;
            }
            journal.set_status(&self.slot.feed, Status::Running);
            Some(self.open_turn(journal))
        });
        if let Some(opening) = opening {
            self.ctx.emit(&StatusChanged(self.this(), Status::Running));
            tokio::spawn(self.this().run_turns(opening));
        }
    }

    /// Aborts the running turn and, unless `keep_queued`, drops the prompts that wait.
    pub fn interrupt(&self, keep_queued: bool) {
        self.edit(|journal| {
            if !keep_queued {
                journal.discard(|queue, message| queue == Queue::NextTurn || message.source.kind == "user");
                journal.woken = false;
            }
            if let Some(turn) = &mut journal.turn {
                turn.stop(EndReason::Aborted { reason: AbortReason::User }, false);
            }
        });
        self.ctx.emit(&Interrupted(self.this()));
    }

    fn open_turn(&self, journal: &mut Journal) -> Opening {
        let (turn, cancel) = (journal.projection.turn + 1, CancellationToken::new());
        (journal.turn, journal.woken) = (Some(Turn { cancel: cancel.clone(), stopped: None, is_last: false }), false);
        journal.log(&TurnStart { turn });
        let messages = [journal.take(Queue::NextStep, usize::MAX), journal.take(Queue::NextTurn, 1)].concat();
        (Step { session: self.this(), turn, step: 0, cancel }, messages)
    }

    async fn run_turns(self: Arc<Self>, first: Opening) {
        let mut next = Some(first);
        while let Some((step, messages)) = next {
            let reason = self.run_turn(step, messages).await;
            next = self.edit(|journal| self.end_turn(journal, reason));
        }
        *self.last_used.lock() = Instant::now();
        self.ctx.emit(&StatusChanged(self.clone(), Status::Idle));
        self.went_idle.notify_waiters();
        self.slot.host.went_quiet.notify_one();
    }

    async fn run_turn(&self, step: Step, messages: Vec<Message>) -> EndReason {
        let Some(agent) = self.ctx.get::<dyn AgentLoop>() else {
            return Failure::new("NO_AGENT_LOOP", "no plugin provides `agentLoop`; enable the `agent-loop` row").into();
        };
        let run = |turn: agent::Turn| async move { agent.turn(turn.step, turn.messages).await };
        let reason = contain(async { Ok(self.ctx.waterfall(agent::Turn { step, messages }, run).await) }).await;
        reason.unwrap_or_else(|fault| Failure::new("INTERNAL", format!("the turn {fault}")).into())
    }

    /// Logs the end of the turn, then opens the next or goes idle. One lock covers both, so no prompt falls between.
    fn end_turn(&self, journal: &mut Journal, reason: EndReason) -> Option<Opening> {
        let turn = journal.turn.take().expect("a turn is running");
        journal.close_turn(turn.stopped.unwrap_or(reason));
        let log = &journal.projection;
        let has_work = !log.next_turn.is_empty() || (journal.woken && !log.next_step.is_empty());
        if has_work && !turn.is_last && !self.slot.host.is_stopping() {
            return Some(self.open_turn(journal));
        }
        journal.set_status(&self.slot.feed, Status::Idle);
        None
    }
}
