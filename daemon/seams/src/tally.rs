//! What a log says that its session spent. This is the one definition of how calls, steps and time are counted.

use std::ops::AddAssign;

use dshd_protocol::{Event, EventData, Header, Usage, events::*};
use serde::{Deserialize, Serialize};

/// Every time zone begins its days on a quarter of an hour.
const QUARTER_MS: u64 = 900_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    /// In the order of time.
    pub entries: Vec<Entry>,
    /// When it was at work, in Unix milliseconds.
    pub spans: Vec<(u64, u64)>,
    /// Since when it is at work, beyond `spans`.
    pub working_since: Option<u64>,
    /// The subagents that it started. One may be named twice.
    pub children: Vec<String>,
    /// Its own budget, which a fork inherits.
    pub limits: Option<Limits>,
    /// That of its steps, as `provider/model`.
    model: String,
    in_turn: bool,
    /// An `llm/usage` has told what the running compaction used.
    is_summary_counted: bool,
    /// Earlier events were copied from another session.
    own_from: u64,
}

/// What went to one model in one quarter of an hour.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// When the quarter began, in Unix milliseconds.
    pub time: u64,
    /// As `provider/model`.
    pub model: String,
    pub count: Count,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub requests: u64,
    pub steps: u64,
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    pub millis: u64,
    /// How many of the requests have estimated tokens.
    pub estimated: u64,
}

/// What one event adds.
pub struct Charge {
    pub purpose: String,
    pub model: String,
    pub count: Count,
}

/// The purpose of a turn's own requests.
pub const STEP: &str = "step";
const COMPACTION: &str = "compaction";

/// The members that are read here, of whichever event.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    usage: Option<Usage>,
    #[serde(default)]
    interrupted: bool,
    child_id: Option<String>,
    header: Option<Configured>,
}

#[derive(Deserialize)]
struct Configured {
    config: ModelConfig,
}

pub fn model_name(provider: &str, model: &str) -> String {
    format!("{provider}/{model}")
}

impl Tally {
    /// For a log that is not loaded. It may be a copy that has no `session/end-seed` to end what it inherited.
    pub fn of(header: &Header) -> Self {
        let is_copy = header.is_seeded || header.origin.as_deref() == Some("repair");
        Self { own_from: if is_copy { header.created_at } else { 0 }, ..Self::default() }
    }

    pub fn is_inherited(&self, event: &Event) -> bool {
        event.time < self.own_from
    }

    /// Takes in the next event. The charge is given even if it is inherited, and so not counted.
    pub fn take(&mut self, event: &Event) -> Option<Charge> {
        let charge = self.read(event);
        if self.is_inherited(event) {
            self.disown();
        } else if let Some(Charge { model, count, .. }) = &charge {
            add(&mut self.entries, event.time, model, *count);
        }
        charge
    }

    fn read(&mut self, event: &Event) -> Option<Charge> {
        let fields = || serde_json::from_str::<Fields>(event.data.get()).ok();
        let charge = |purpose: &str, model, count| Some(Charge { purpose: purpose.into(), model, count });
        match event.kind.as_str() {
            AssistantMessage::TYPE if event.surface_op == Some(SurfaceOp::Append) => {
                let Fields { usage, interrupted, .. } = fields()?;
                let count = usage.map(Count::from);
                if interrupted {
                    return charge(STEP, self.model.clone(), count?);
                }
                self.tick(event.time);
                return charge(STEP, self.model.clone(), Count { requests: 1, steps: 1, ..count.unwrap_or_default() });
            }
            LlmUsage::TYPE => {
                let LlmUsage { purpose, provider, model, usage, .. } = event.get()?;
                self.is_summary_counted |= purpose == COMPACTION;
                return charge(&purpose, model_name(&provider, &model), usage.into());
            }
            // Upstream's logs tell it only here.
            CompactionSummary::TYPE if !self.is_summary_counted => {
                let CompactionSummary { provider, model, usage, .. } = event.get()?;
                return charge(COMPACTION, model_name(&provider, &model), usage?.into());
            }
            CompactionStart::TYPE => self.is_summary_counted = false,
            RequestHeaderChanged::TYPE => {
                let config = fields()?.header?.config;
                self.model = model_name(&config.provider, &config.model);
            }
            TurnStart::TYPE => (self.in_turn, self.working_since) = (true, Some(event.time)),
            RequestDigest::TYPE | ToolCall::TYPE | AssistantPartial::TYPE => self.tick(event.time),
            ApprovalAsked::TYPE | QuestionAsked::TYPE => {
                self.tick(event.time);
                self.working_since = None;
            }
            ApprovalDecided::TYPE | QuestionAnswered::TYPE if self.in_turn => {
                self.working_since.get_or_insert(event.time);
            }
            TurnEnd::TYPE => {
                // A turn that died is closed when the session is resumed, which may be days later.
                if event.get().is_none_or(|end: TurnEnd| end.reason != EndReason::Interrupted) {
                    self.tick(event.time);
                }
                (self.in_turn, self.working_since) = (false, None);
            }
            SubagentCatalog::TYPE | SubagentCall::TYPE | WorkflowAgentStart::TYPE => {
                self.children.extend(fields()?.child_id)
            }
            BudgetChanged::TYPE => self.limits = event.get::<BudgetChanged>()?.limits,
            SessionEndSeed::TYPE if event.get::<SessionEndSeed>()?.inherited => self.disown(),
            _ => {}
        }
        None
    }

    /// Counts the time at work up to now.
    fn tick(&mut self, now: u64) {
        let Some(since) = self.working_since.filter(|&since| since < now) else { return };
        self.working_since = Some(now);
        match self.spans.last_mut() {
            Some((_, end)) if *end == since => *end = now,
            _ => self.spans.push((since, now)),
        }
        if !self.model.is_empty() {
            add(&mut self.entries, now, &self.model, Count { millis: now - since, ..Count::default() });
        }
    }

    fn disown(&mut self) {
        (self.entries, self.spans, self.children) = Default::default();
    }
}

fn add(entries: &mut Vec<Entry>, time: u64, model: &str, count: Count) {
    // A clock that is set back must not give one quarter two entries.
    let time = (time - time % QUARTER_MS).max(entries.last().map_or(0, |last| last.time));
    match entries.iter_mut().rev().take_while(|entry| entry.time == time).find(|entry| entry.model == model) {
        Some(entry) => entry.count += count,
        None => entries.push(Entry { time, model: model.into(), count }),
    }
}

impl Count {
    pub fn tokens(&self) -> u64 {
        [self.input, self.cache_read, self.cache_write, self.output].into_iter().fold(0, u64::saturating_add)
    }

    /// Combines two counts, member by member.
    pub fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: combine(self.requests, other.requests),
            steps: combine(self.steps, other.steps),
            input: combine(self.input, other.input),
            cache_read: combine(self.cache_read, other.cache_read),
            cache_write: combine(self.cache_write, other.cache_write),
            output: combine(self.output, other.output),
            millis: combine(self.millis, other.millis),
            estimated: combine(self.estimated, other.estimated),
        }
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_add);
    }
}

impl From<Usage> for Count {
    fn from(usage: Usage) -> Self {
        Self {
            requests: 1,
            input: usage.input_tokens,
            cache_read: usage.cache_read_tokens.unwrap_or(0),
            cache_write: usage.cache_write_tokens.unwrap_or(0),
            output: usage.output_tokens,
            estimated: usage.estimated.into(),
            ..Self::default()
        }
    }
}
