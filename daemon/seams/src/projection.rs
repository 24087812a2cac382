//! What a log adds up to. This is the one definition of how events are read.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use dshd_protocol::{
    Block, Event, EventData, Message, Usage,
    events::*,
    notifications::{Delta, DeltaKind},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    history::{History, Node},
    llm::Prepared,
    store::StoreError,
    tally::Tally,
};

#[derive(Debug, Default)]
pub struct Projection {
    pub next_seq: u64,
    pub history: Arc<History>,
    /// The model and tools of requests, from the last `request/header`.
    pub request: Option<Arc<Prepared>>,
    /// The last turn and step that started.
    pub turn: u32,
    pub step: u32,
    pub in_turn: bool,
    pub in_step: bool,
    pub next_turn: Vec<Message>,
    pub next_step: Vec<Message>,
    /// Messages that left the inbox in this turn and are not yet in the history.
    pub claimed: Vec<Message>,
    /// The calls of the last answer that have no result, with the `seq` of their `tool/call` if they started.
    pub open_calls: Vec<(String, Option<u64>)>,
    /// Approvals and questions that wait, by id.
    pub asked: Vec<(String, Event)>,
    /// The `grant` of each approval that was allowed for the session.
    pub grants: Vec<String>,
    /// The saved part of an answer that has not ended.
    pub partial: Vec<Delta>,
    /// The last reported usage, with the estimated tokens of the history at that point.
    pub usage: Option<(Usage, u64)>,
    pub tally: Tally,
    latest: HashMap<String, Box<RawValue>>,
    message_ids: HashSet<u64>,
}

/// The members that all model-visible events but `user/message` have.
#[derive(Deserialize)]
struct Surface {
    message: Message,
    usage: Option<Usage>,
    #[serde(default)]
    interrupted: bool,
}

#[derive(Deserialize)]
struct Identified {
    #[serde(alias = "callId")]
    id: String,
}

impl Projection {
    pub fn latest<E: EventData>(&self) -> Option<E> {
        serde_json::from_str(self.latest_raw(E::TYPE)?.get()).ok()
    }

    pub fn latest_raw(&self, kind: &str) -> Option<&RawValue> {
        self.latest.get(kind).map(|data| &**data)
    }

    pub fn queue(&self, queue: Queue) -> &[Message] {
        if queue == Queue::NextTurn { &self.next_turn } else { &self.next_step }
    }

    /// Whether a message with this id ever entered the inbox.
    pub fn has_received(&self, message_id: &str) -> bool {
        self.message_ids.contains(&xxh3_64(message_id.as_bytes()))
    }

    /// The digest of the request that would be built now.
    pub fn request_digest(&self) -> Option<String> {
        Some(self.request.as_ref()?.digest(&self.history))
    }

    /// Takes in the next event. Unknown types are kept as the latest of their kind and change nothing else.
    pub fn apply(&mut self, event: &Event) -> Result<(), serde_json::Error> {
        fn read<'a, T: Deserialize<'a>>(event: &'a Event) -> Result<T, serde_json::Error> {
            serde_json::from_str(event.data.get())
        }
        self.next_seq = event.seq + 1;
        self.tally.take(event);
        if let Some(op) = event.surface_op {
            let surface = match event.is::<UserMessage>() {
                true => Surface { message: read(event)?, usage: None, interrupted: false },
                false => read(event)?,
            };
            self.surface(event, op, surface);
            return Ok(());
        }
        match event.kind.as_str() {
            TurnStart::TYPE => (self.turn, self.step, self.in_turn) = (read::<TurnStart>(event)?.turn, 0, true),
            StepStart::TYPE => (self.step, self.in_step) = (read::<StepStart>(event)?.step, true),
            StepEnd::TYPE => self.in_step = false,
            InboxSpliced::TYPE => self.splice(read(event)?),
            AssistantPartial::TYPE => self.partial.extend(read::<AssistantPartial>(event)?.deltas),
            AssistantAttempt::TYPE => self.partial.clear(),
            RequestDigest::TYPE => self.claimed.clear(),
            RequestHeaderChanged::TYPE => self.request = Some(Prepared::logged(event.data.get())?),
            ToolCall::TYPE => {
                let Identified { id } = read(event)?;
                if let Some(call) = self.open_calls.iter_mut().find(|(call, seq)| *call == id && seq.is_none()) {
                    call.1 = Some(event.seq);
                }
            }
            ApprovalAsked::TYPE => self.asked.push((read::<ApprovalAsked>(event)?.id, event.clone())),
            QuestionAsked::TYPE => self.asked.push((read::<QuestionAsked>(event)?.id, event.clone())),
            ApprovalDecided::TYPE | QuestionAnswered::TYPE => self.settle(&read::<Identified>(event)?.id, event),
            kind => {
                if kind == TurnEnd::TYPE {
                    (self.in_turn, self.in_step) = (false, false);
                    (self.partial, self.claimed) = (Vec::new(), Vec::new());
                }
                self.latest.insert(event.kind.clone(), event.data.clone());
            }
        }
        Ok(())
    }

    /// [`Self::apply`] for an event from the stored log of session `id`.
    pub fn replay(&mut self, id: &str, event: &Event) -> Result<(), StoreError> {
        self.apply(event).map_err(|error| StoreError::malformed(id, event, error))
    }

    /// The saved text and reasoning of the answer that has not ended.
    pub fn partial_blocks(&self) -> Vec<Block> {
        let mut blocks = std::collections::BTreeMap::<_, (DeltaKind, String)>::new();
        for delta in &self.partial {
            blocks.entry(delta.index).or_insert((delta.kind, String::new())).1.push_str(&delta.text);
        }
        let block = |(kind, text)| match kind {
            DeltaKind::Text => Some(Block::Text { text }),
            DeltaKind::Reasoning => Some(Block::Reasoning { text }),
            DeltaKind::ToolCall => None,
        };
        blocks.into_values().filter_map(block).collect()
    }

    fn surface(&mut self, event: &Event, op: SurfaceOp, Surface { mut message, usage, interrupted }: Surface) {
        if interrupted {
            // A signature does not cover reasoning that was cut short.
            message.source.fields.shift_remove("replayState");
        }
        if op == SurfaceOp::Append && event.is::<AssistantMessage>() {
            let calls = message.content.iter().filter_map(|block| match block {
                Block::ToolCall { id, .. } => Some((id.clone(), None)),
                _ => None,
            });
            (self.open_calls, self.partial) = (calls.collect(), Vec::new());
        }
        if let Some(at) = self.open_calls.iter().position(|(id, _)| Some(id) == message.tool_call_id.as_ref()) {
            self.open_calls.remove(at);
        }
        self.claimed.retain(|claimed| claimed.id != message.id);
        let (history, node) = (Arc::make_mut(&mut self.history), Node::new(event.seq, message, event.data.get()));
        match op {
            SurfaceOp::Append => history.push(node),
            SurfaceOp::Replace(range) => history.replace(range, node),
        }
        self.usage = usage.map(|usage| (usage, history.tokens())).or(self.usage);
    }

    fn splice(&mut self, splice: InboxSpliced) {
        self.message_ids.extend(splice.inserted.iter().map(|message| xxh3_64(message.id.as_bytes())));
        let queue = if splice.target == Queue::NextTurn { &mut self.next_turn } else { &mut self.next_step };
        let start = splice.start.min(queue.len());
        let end = start.saturating_add(splice.removed_count.unwrap_or(0)).min(queue.len());
        let removed = queue.splice(start..end, splice.inserted);
        self.claimed.extend(removed.filter(|_| self.in_turn && !splice.discarded));
    }

    fn settle(&mut self, id: &str, answer: &Event) {
        let Some(at) = self.asked.iter().position(|(asked, _)| asked == id) else { return };
        let (_, asked) = self.asked.remove(at);
        if answer.get::<ApprovalDecided>().is_some_and(|decided| decided.outcome == Outcome::AllowedForSession) {
            self.grants.extend(asked.get::<ApprovalAsked>().and_then(|asked| asked.grant));
        }
    }

    /// The events that end an open turn, whether it was aborted, failed or died with its process. Afterwards no
    /// prompt is lost, nothing waits for an answer, and every call has exactly one result.
    pub fn closing_events(&self, reason: EndReason) -> Vec<Event> {
        let (turn, step) = (self.turn, self.step);
        let mut events: Vec<_> = self.asked.iter().map(|(id, asked)| withdrawal(id, asked)).collect();
        if !self.in_turn {
            return events;
        }
        let content = self.partial_blocks();
        if let Some(request) = self.request.as_ref().filter(|_| !content.is_empty()) {
            let message = request.answer(content);
            let data = AssistantMessage { turn, step, message, usage: None, interrupted: true };
            events.push(Event::new(&data).surface(SurfaceOp::Append));
        }
        for (id, started) in &self.open_calls {
            let (name, code, text) = match (started, &reason) {
                (Some(_), EndReason::Aborted { .. }) => ("AbortError", "ABORTED", STOPPED),
                (None, EndReason::Aborted { .. }) => ("AbortError", "ABORTED_BEFORE_DISPATCH", NOT_STARTED),
                (Some(_), _) => ("ToolOutcomeUnknownError", "TOOL_OUTCOME_UNKNOWN", STOPPED),
                (None, _) => ("ToolNotStartedError", "TOOL_NOT_STARTED", NOT_STARTED),
            };
            let message = Message::tool_result(id, vec![Block::text(text)], true);
            let error = Some(ErrorCode { name: name.into(), code: code.into() });
            let event = Event::new(&ToolResult { turn, step, message, error, meta: None }).surface(SurfaceOp::Append);
            events.push(Event { source_event_seqs: started.map(|seq| vec![seq]), ..event });
        }
        if !matches!(reason, EndReason::Completed | EndReason::Blocked { .. }) {
            let claimed = self.claimed.iter().cloned().map(UserMessage);
            events.extend(claimed.map(|message| Event::new(&message).surface(SurfaceOp::Append)));
        }
        events.extend(self.in_step.then(|| Event::new(&StepEnd { turn, step })));
        events.push(Event::new(&TurnEnd { turn, reason }));
        events
    }
}

/// What the model is told of a call that did not get to its end.
pub const STOPPED: &str = "Error: this call was interrupted while it ran, so its outcome is unknown. \
    Check what it did before you repeat it.";
const NOT_STARTED: &str = "Error: the turn was interrupted before this call started. It did nothing.";

fn withdrawal(id: &str, asked: &Event) -> Event {
    match asked.is::<ApprovalAsked>() {
        true => Event::new(&ApprovalDecided { id: id.into(), outcome: Outcome::Cancelled }),
        false => Event::new(&QuestionAnswered { id: id.into(), answers: None }),
    }
}
