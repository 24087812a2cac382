//! The agent loop, and the points at which plugins take part in it.

use async_trait::async_trait;
use dshd_protocol::{
    Message, Source,
    events::{EndReason, Failure, ModelChoice, Queue},
};

use crate::{CancellationToken, SessionRef};

services!("agentLoop" => dyn AgentLoop);

/// Runs turns. For each, the session logs `turn/start`, takes the opening messages from its inbox, and calls this.
#[async_trait]
pub trait AgentLoop: Send + Sync + 'static {
    /// Works until there is a reason to end. The session then closes whatever is still open and logs `turn/end`.
    /// After `cancel` it must return promptly; its reason is then ignored.
    async fn turn(&self, step: Step, messages: Vec<Message>) -> EndReason;
}

/// Where a turn stands.
#[derive(Clone)]
pub struct Step {
    pub session: SessionRef,
    pub turn: u32,
    pub step: u32,
    pub cancel: CancellationToken,
}

/// Around the loop's whole turn, however it ends. `turn/end` is logged when the last listener has returned.
pub struct Turn {
    pub step: Step,
    pub messages: Vec<Message>,
}

/// Before each request, with the messages that are about to enter the history. A listener may add to them, change the
/// history, or end the turn. It runs again, with no messages, before a step is repeated.
pub struct PreStep {
    pub step: Step,
    pub messages: Vec<Message>,
}

/// Picks the model for a step.
pub struct AgentRequest {
    pub step: Step,
    pub choice: ModelChoice,
}

/// A model call failed for good. A listener that has removed the cause answers, and the step is repeated.
pub struct RequestFailed {
    pub step: Step,
    pub failure: Failure,
    /// How often this step has been repeated already.
    pub repeats: u32,
}

/// The model has no more to do. A listener keeps the turn going by sending to the `next-step` queue.
pub struct TurnStopping(pub Step);

/// A prompt has come from a client and is about to enter the inbox. An error refuses it.
pub struct Input {
    pub session: SessionRef,
    pub message: Message,
}

event!(Waterfall "agent/turn": Turn, Output = EndReason);
event!(Waterfall "agent/pre-step": PreStep, Output = Result<Vec<Message>, EndReason>);
event!(Waterfall "agent/request": AgentRequest, Output = ModelChoice);
event!(Hook "agent/request-failed": RequestFailed, Answer = ());
event!(Hook "agent/turn-stopping": TurnStopping, Answer = ());
event!(Waterfall "agent/input": Input, Output = Result<Message, dshd_protocol::Error>);

/// Sends what the user typed after a command as a prompt of theirs, which [`Input`] may change or refuse.
pub async fn prompt(session: &SessionRef, text: &str) -> Result<(), dshd_protocol::Error> {
    let input = Input { session: session.clone(), message: Message::user(Source::new("user"), text) };
    let message = session.ctx().waterfall(input, |input| async { Ok(input.message) }).await?;
    session.send(message, Queue::NextTurn, true);
    Ok(())
}
