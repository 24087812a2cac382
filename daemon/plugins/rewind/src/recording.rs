//! A stored log, read as turns and calls.

use std::sync::Arc;

use dshd_protocol::{Block, Error, ErrorKind, Event, EventData, Header, events::*};
use dshd_seams::{blocking, store::Store};

use crate::{archive::Withheld, track::activity::Window};

const UNKNOWN_OUTCOME: &str = "TOOL_OUTCOME_UNKNOWN";
/// When a process died during a call, only the changes of its first moment are known to be the call's.
const LAST_BREATH_MS: u64 = 1000;

pub struct Recording {
    pub header: Header,
    pub tree: SessionTree,
    pub turns: Vec<Turn>,
    /// The last event that is outside a turn, or ends one.
    pub settled_seq: Option<u64>,
    mode: Option<SandboxMode>,
    is_planning: bool,
}

#[derive(Default)]
pub struct Turn {
    pub number: u32,
    pub seq: u64,
    pub time: u64,
    pub prompt: Vec<Block>,
    pub answers: usize,
    pub calls: Vec<Call>,
    pub has_ended: bool,
    /// The workspace that it ran in, if it was imported.
    pub imported_from: Option<String>,
    is_from_user: bool,
}

#[derive(Clone, Default)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
    pub started: Option<u64>,
    pub mode: Option<SandboxMode>,
    /// The user, or nobody being there, said no.
    pub was_refused: bool,
    pub result: Option<CallResult>,
}

#[derive(Clone)]
pub struct CallResult {
    pub seq: u64,
    pub time: u64,
    pub text: String,
    pub is_error: bool,
    pub code: Option<String>,
}

impl Recording {
    pub async fn load(logs: &Arc<dyn Store>, id: &str) -> Result<Self, Error> {
        let (logs, id) = (logs.clone(), id.to_owned());
        blocking(move || Self::read(&*logs, &id)).await
    }

    pub fn read(logs: &dyn Store, id: &str) -> Result<Self, Error> {
        let (header, mut reader) = logs.read(id, 0)?;
        let (tree, turns) = Default::default();
        let mut recording = Self { header, tree, turns, settled_seq: None, mode: None, is_planning: false };
        while let Some(lines) = reader.next()? {
            for event in lines.events(id) {
                recording.add(event?);
            }
        }
        Ok(recording)
    }

    /// That turn or, with none named, the last.
    pub fn turn(&self, number: Option<u32>) -> Result<&Turn, Error> {
        let (id, mut turns) = (&self.header.id, self.turns.iter());
        turns.rfind(|turn| number.is_none_or(|number| turn.number == number)).ok_or_else(|| {
            ErrorKind::InvalidParams.error(match (number, self.turns.last()) {
                (Some(number), Some(last)) => {
                    format!("session \"{id}\" has no turn {number}; its last is {}", last.number)
                }
                _ => format!("session \"{id}\" has no turns yet"),
            })
        })
    }

    /// Refuses a subagent, which has no checkpoints of its own.
    pub fn of_a_root(self) -> Result<Self, Error> {
        match self.header.delegator() {
            Some(parent) => Err(ErrorKind::InvalidParams
                .error(format!("this is a subagent, whose changes count as its parent's; name \"{parent}\""))),
            None => Ok(self),
        }
    }

    fn add(&mut self, event: Event) {
        match event.kind.as_str() {
            SessionTree::TYPE => self.tree = event.get().unwrap_or_default(),
            SandboxModeChanged::TYPE => self.mode = event.get().map(|changed: SandboxModeChanged| changed.mode),
            Withheld::TYPE => self.mode = event.get().and_then(|withheld: Withheld| withheld.mode).or(self.mode),
            PlanMode::TYPE => self.is_planning = event.get().is_some_and(|plan: PlanMode| plan.active),
            SessionImported::TYPE => {
                let turns = self.turns.iter_mut().filter(|turn| turn.imported_from.is_none());
                turns.for_each(|turn| turn.imported_from = event.get().map(|imported: SessionImported| imported.cwd));
            }
            TurnStart::TYPE => {
                let number = event.get().map_or(0, |start: TurnStart| start.turn);
                self.turns.push(Turn { number, seq: event.seq, time: event.time, ..Turn::default() });
            }
            _ => {
                let mode = if self.is_planning { Some(SandboxMode::ReadOnly) } else { self.mode };
                self.turns.last_mut().filter(|turn| !turn.has_ended).and_then(|turn| turn.add(&event, mode));
            }
        }
        if self.turns.last().is_none_or(|turn| turn.has_ended) {
            self.settled_seq = Some(event.seq);
        }
    }
}

impl Turn {
    pub fn text(&self) -> String {
        Block::join(&self.prompt)
    }

    pub fn ran_tools(&self) -> bool {
        self.calls.iter().any(|call| call.started.is_some())
    }

    /// When its calls ran.
    pub fn windows(&self) -> Vec<Window> {
        let window = |call: &Call| {
            let result = call.result.as_ref().filter(|result| result.code.as_deref() != Some(UNKNOWN_OUTCOME));
            call.started.map(|started| (started, result.map_or(started + LAST_BREATH_MS, |result| result.time)))
        };
        self.calls.iter().filter_map(window).collect()
    }

    fn add(&mut self, event: &Event, mode: Option<SandboxMode>) -> Option<()> {
        let is_appended = event.surface_op == Some(SurfaceOp::Append);
        match event.kind.as_str() {
            TurnEnd::TYPE => self.has_ended = true,
            UserMessage::TYPE if is_appended && self.answers == 0 && !self.is_from_user => {
                let UserMessage(message) = event.get()?;
                self.is_from_user = message.source.kind == "user";
                if self.is_from_user || self.prompt.is_empty() {
                    self.prompt = message.content;
                }
            }
            AssistantMessage::TYPE => {
                self.answers += 1;
                for block in event.get::<AssistantMessage>()?.message.content {
                    if let Block::ToolCall { id, name, arguments } = block {
                        self.calls.push(Call { id, name, arguments, ..Call::default() });
                    }
                }
            }
            ToolCall::TYPE => {
                let call = self.open_call(&event.get::<ToolCall>()?.call_id)?;
                (call.started, call.mode) = (Some(event.time), mode);
            }
            ApprovalDecided::TYPE if !event.get::<ApprovalDecided>()?.outcome.allows() => {
                self.calls.iter_mut().find(|call| call.result.is_none())?.was_refused = true;
            }
            ToolResult::TYPE if is_appended => {
                let ToolResult { message, error, .. } = event.get()?;
                let (text, is_error, code) = (message.text(), message.is_error == Some(true), error.map(|it| it.code));
                let result = CallResult { seq: event.seq, time: event.time, text, is_error, code };
                self.open_call(&message.tool_call_id?)?.result = Some(result);
            }
            _ => {}
        }
        Some(())
    }

    fn open_call(&mut self, id: &str) -> Option<&mut Call> {
        // Calls end in order, so the open ones are the last.
        let first = self.calls.partition_point(|call| call.result.is_some());
        self.calls[first..].iter_mut().find(|call| call.id == id)
    }
}

impl Call {
    pub fn was_cut_off(&self) -> bool {
        self.result.is_none() || matches!(self.code(), Some("ABORTED" | UNKNOWN_OUTCOME))
    }

    pub fn ran_to_its_end(&self) -> bool {
        let was_stopped = matches!(self.code(), Some("DENIED" | "ABORTED_BEFORE_DISPATCH"));
        self.started.is_some() && !self.was_refused && !was_stopped && !self.was_cut_off()
    }

    fn code(&self) -> Option<&str> {
        self.result.as_ref()?.code.as_deref()
    }
}
