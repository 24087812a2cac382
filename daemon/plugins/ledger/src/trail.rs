//! A log's model requests in order: when each was sent, what it used, and what broke the cache before it.

use std::sync::Arc;

use dshd_protocol::{
    Event, EventData, Role, ToolSchema,
    events::*,
    methods::{BreakCause, CacheBreak, SentSection},
};
use dshd_seams::{
    history::Node,
    llm::Prepared,
    projection::Projection,
    store::{Result, Store, StoreError},
    tally::{Charge, Count, STEP, Tally, model_name},
};

use crate::family;

pub struct Trail {
    pub calls: Vec<Call>,
    pub tally: Tally,
    /// Why the log was not read to its end.
    pub damage: Option<StoreError>,
    log: Projection,
    last: Option<Sent>,
    header_seq: u64,
    /// Since the last request, the rewrite that begins the earliest in the history, with that position.
    rewrite: Option<(usize, CacheBreak)>,
}

#[derive(Clone)]
pub struct Call {
    pub seq: u64,
    pub time: u64,
    pub purpose: String,
    pub model: String,
    pub count: Count,
    pub is_answered: bool,
    pub is_inherited: bool,
    pub cache_break: Option<CacheBreak>,
    /// Absent for a side request.
    pub attempt: Option<Attempt>,
}

#[derive(Clone)]
pub struct Attempt {
    pub turn: u32,
    pub step: u32,
    pub number: u32,
    /// The events before this one rebuild it.
    pub built_at: u64,
    pub digest: Option<String>,
}

/// What the last request began with.
struct Sent {
    seq: u64,
    prepared: Arc<Prepared>,
    system_seq: Option<u64>,
    sections: Vec<SentSection>,
}

impl Trail {
    pub fn read(store: &dyn Store, id: &str) -> Result<Self> {
        let begin = |header: &_| {
            let (calls, damage, log, last, header_seq, rewrite) = Default::default();
            Self { tally: Tally::of(header), calls, damage, log, last, header_seq, rewrite }
        };
        let (trail, damage) = family::read(store, id, begin, |trail, event| {
            trail.take(event);
            trail.log.replay(id, event).map(|()| true)
        })?;
        Ok(Self { damage, ..trail })
    }

    /// Comes before the event is applied.
    fn take(&mut self, event: &Event) {
        let is_answer = event.is::<AssistantMessage>() && event.surface_op == Some(SurfaceOp::Append);
        match event.kind.as_str() {
            RequestDigest::TYPE => self.send(event),
            // Upstream logs no digest.
            AssistantMessage::TYPE if is_answer && self.open().is_none() => self.send(event),
            LlmRetryStarted::TYPE => self.resend(event),
            RequestHeaderChanged::TYPE => self.header_seq = event.seq,
            TurnEnd::TYPE => self.drop_refused(event),
            SessionEndSeed::TYPE if event.get().is_some_and(|end: SessionEndSeed| end.inherited) => {
                self.calls.iter_mut().for_each(|call| call.is_inherited = true)
            }
            _ => {}
        }
        if let Some(SurfaceOp::Replace(range)) = event.surface_op {
            self.note_rewrite(event, range);
        }
        let Some(Charge { purpose, model, count }) = self.tally.take(event) else { return };
        match self.open().filter(|_| purpose == STEP) {
            Some(at) => {
                let call = &mut self.calls[at];
                call.count += count;
                (call.count.millis, call.is_answered) = (event.time.saturating_sub(call.time), count.steps > 0);
            }
            None => {
                let is_answered = event.get().is_none_or(|usage: LlmUsage| !usage.failed);
                self.calls.push(Call { purpose, count, is_answered, ..self.call(event, model) });
            }
        }
    }

    fn call(&self, event: &Event, model: String) -> Call {
        let (seq, time, is_inherited) = (event.seq, event.time, self.tally.is_inherited(event));
        let (count, is_answered, cache_break, attempt) = Default::default();
        Call { seq, time, purpose: STEP.into(), model, count, is_answered, is_inherited, cache_break, attempt }
    }

    /// The position of the last attempt at the step that is running.
    fn latest(&self) -> Option<(usize, &Attempt)> {
        let (at, last) =
            self.calls.iter().enumerate().rev().find_map(|(at, call)| Some((at, call.attempt.as_ref()?)))?;
        ((last.turn, last.step) == (self.log.turn, self.log.step)).then_some((at, last))
    }

    fn open(&self) -> Option<usize> {
        self.latest().map(|(at, _)| at).filter(|&at| !self.calls[at].is_answered)
    }

    fn send(&mut self, event: &Event) {
        let Some(prepared) = self.log.request.clone() else { return };
        let attempt = Attempt {
            turn: self.log.turn,
            step: self.log.step,
            number: self.latest().map_or(1, |(_, last)| last.number + 1),
            built_at: event.seq,
            digest: event.get().map(|it: RequestDigest| it.digest),
        };
        let (system_seq, rewrite) = (self.log.history.system().map(|node| node.seq), self.rewrite.take());
        let last = self.last.take();
        let fresh = last.as_ref().is_none_or(|last| last.system_seq != system_seq).then(|| sections(&self.log));
        let cache_break = last.as_ref().and_then(|last| {
            let prompt = fresh.as_ref().and_then(|now| prompt_break(&last.sections, now, system_seq?));
            let header = header_break(&last.prepared, &prepared, self.header_seq);
            [header, prompt, rewrite.map(|(_, found)| found)].into_iter().flatten().min_by_key(|found| found.cause)
        });
        let config = &prepared.header.config;
        let call = self.call(event, model_name(&config.provider, &config.model));
        self.calls.push(Call { cache_break, attempt: Some(attempt), ..call });
        let sections = fresh.or(last.map(|last| last.sections)).unwrap_or_default();
        self.last = Some(Sent { seq: event.seq, prepared, system_seq, sections });
    }

    /// A retry sends what was built for the attempt before it.
    fn resend(&mut self, event: &Event) {
        let Some((at, last)) = self.latest() else { return };
        let attempt = Some(Attempt { number: last.number + 1, ..last.clone() });
        self.calls.push(Call { attempt, ..self.call(event, self.calls[at].model.clone()) });
    }

    /// A request that a budget refused was built, but never sent.
    fn drop_refused(&mut self, end: &Event) {
        if let Some(TurnEnd { reason: EndReason::Error { error }, .. }) = end.get()
            && error.is_of_budget()
            && let Some(at) = self.open()
        {
            // The next request that is sent is the one that misses the cache.
            self.rewrite = self.calls.remove(at).cache_break.map(|found| (0, found));
        }
    }

    fn note_rewrite(&mut self, event: &Event, Replace { start_seq, end_seq }: Replace) {
        let nodes = self.log.history.nodes();
        let Some(at) = nodes.iter().position(|node| node.seq == start_seq) else { return };
        let was_sent = self.last.as_ref().is_some_and(|last| start_seq < last.seq) && is_conversation(&nodes[at]);
        if was_sent && self.rewrite.as_ref().is_none_or(|(earliest, _)| at < *earliest) {
            let detail = match event.get() {
                Some(UserMessage(new)) if new.source.kind == CHECKPOINT => {
                    format!("a summary replaced the messages of events {start_seq} to {end_seq}")
                }
                _ => format!("the message of event {start_seq} was rewritten"),
            };
            let found = CacheBreak { seq: event.seq, event: event.kind.clone(), cause: BreakCause::History, detail };
            self.rewrite = Some((at, found));
        }
    }
}

pub fn is_conversation(node: &Node) -> bool {
    !matches!(node.message.role, Role::System | Role::Developer)
}

/// The system prompt, in its parts if the log names parts that fit it.
pub fn sections(log: &Projection) -> Vec<SentSection> {
    let Some(text) = log.history.system().map(|node| node.message.text()) else { return Vec::new() };
    let (mut rest, mut found) = (text.as_str(), Vec::new());
    for SectionOrigin { name, plugin, bytes } in log.latest::<RequestParts>().unwrap_or_default().sections {
        let gap = if found.is_empty() { "" } else { "\n\n" };
        let Some((own, after)) = rest.strip_prefix(gap).and_then(|rest| rest.split_at_checked(bytes)) else { break };
        found.push(SentSection {
            name: Some(name),
            plugin: Some(plugin).filter(|it| !it.is_empty()),
            text: own.into(),
        });
        rest = after;
    }
    if rest.is_empty() { found } else { vec![SentSection { name: None, plugin: None, text }] }
}

fn header_break(old: &Prepared, new: &Prepared, seq: u64) -> Option<CacheBreak> {
    let (old, new) = (old.hash != new.hash).then_some((&old.header, &new.header))?;
    let [from, to] = [old, new].map(|header| model_name(&header.config.provider, &header.config.model));
    let (cause, detail) = if from != to {
        (BreakCause::Model, format!("the model changed from {from} to {to}"))
    } else if old.tools != new.tools {
        let name = |tool: &Arc<ToolSchema>| tool.name.clone();
        (BreakCause::Tools, format!("the tools changed: {}", difference(&old.tools, &new.tools, name, |a, b| a == b)))
    } else if old.config.reasoning_effort != new.config.reasoning_effort {
        let [from, to] = [old, new].map(|header| header.config.reasoning_effort.as_deref().unwrap_or("the default"));
        (BreakCause::Effort, format!("the reasoning effort changed from {from} to {to}"))
    } else {
        return None;
    };
    Some(CacheBreak { seq, event: RequestHeaderChanged::TYPE.into(), cause, detail })
}

fn prompt_break(old: &[SentSection], new: &[SentSection], seq: u64) -> Option<CacheBreak> {
    let name = |section: &SentSection| match (&section.name, &section.plugin) {
        (Some(name), Some(plugin)) => format!("{name} from {plugin}"),
        (name, _) => name.clone().unwrap_or_else(|| "its text".into()),
    };
    let is_same = old.iter().map(|section| &section.text).eq(new.iter().map(|section| &section.text));
    (!is_same).then(|| {
        let detail = format!("the system prompt changed: {}", difference(old, new, name, |a, b| a.text == b.text));
        CacheBreak { seq, event: SystemMessage::TYPE.into(), cause: BreakCause::SystemPrompt, detail }
    })
}

/// Names what was added, removed or altered.
fn difference<T>(old: &[T], new: &[T], name: impl Fn(&T) -> String, is_same: impl Fn(&T, &T) -> bool) -> String {
    let mut changes = Vec::new();
    for item in new {
        match old.iter().find(|before| name(before) == name(item)) {
            None => changes.push(format!("added {}", name(item))),
            Some(before) if !is_same(before, item) => changes.push(format!("altered {}", name(item))),
            Some(_) => {}
        }
    }
    let gone = old.iter().map(&name).filter(|gone| new.iter().all(|item| name(item) != *gone));
    changes.extend(gone.map(|gone| format!("removed {gone}")));
    if changes.is_empty() { "another order".into() } else { changes.join(", ") }
}
