//! Methods about what models were sent, what that cost, and how much more it may.

use std::fmt;

use serde_json::value::RawValue;

use super::Spent;
use crate::{
    Message, ToolSchema,
    events::{Limits, ModelConfig, SeqRange},
    is_false,
};

words! {
    pub enum DigestCheck {
        Matches,
        /// The log does not rebuild the request that was sent.
        Differs,
        /// The log has no digest of it, as upstream's have none.
        Unrecorded,
    }

    pub enum Grouping {
        /// A session with its subagents.
        Session,
        /// The workspace.
        Project,
        Model,
        Day,
    }

    /// What changed, from the start of a request to its end.
    #[derive(PartialOrd, Ord)]
    pub enum BreakCause { Model, Tools, SystemPrompt, Effort, History }
}

wire! {
    /// What the model was sent for one step, rebuilt from the log. With no step named, the last.
    #[derive(Default)]
    pub struct LogRequest {
        pub session_id: String,
        pub turn: Option<u32>,
        /// Counts from 1: within `turn` if that is given, else through the whole session.
        pub step: Option<u32>,
        /// Counts from 1 the times that the step was sent. Absent: the last.
        pub attempt: Option<u32>,
        /// In place of those three, the `seq` of a request in `usage/session`.
        pub seq: Option<u64>,
        /// Also asks for `body`.
        #[serde(default)]
        pub wire: bool,
    }

    pub struct SentRequest {
        /// The event at which it was sent.
        pub seq: u64,
        pub time: u64,
        pub turn: u32,
        pub step: u32,
        pub attempt: u32,
        /// How often this step was sent.
        pub attempts: u32,
        pub config: ModelConfig,
        /// The system prompt is these, joined by blank lines.
        pub system: Vec<SentSection>,
        pub tools: Vec<SentTool>,
        pub messages: Vec<SentMessage>,
        /// Of what is here.
        pub digest: String,
        pub logged_digest: Option<String>,
        pub check: DigestCheck,
        pub cache_break: Option<CacheBreak>,
        /// The HTTP body, as the provider's route encodes it under the caller's config and environment.
        pub body: Option<Box<RawValue>>,
    }

    pub struct SentSection {
        /// Absent if the log does not say, and so is `plugin`.
        pub name: Option<String>,
        /// The id of its row.
        pub plugin: Option<String>,
        pub text: String,
    }

    pub struct SentTool {
        pub schema: ToolSchema,
        /// The id of its row. Absent if the log does not say.
        pub plugin: Option<String>,
    }

    pub struct SentMessage {
        /// The event that holds it.
        pub seq: u64,
        pub message: Message,
        /// `user`, `model`, or the plugins that it comes from.
        pub suppliers: Vec<String>,
        /// The events whose place it took, as a summary or a pruned result does.
        pub replaces: Option<SeqRange>,
    }

    /// The event by which a request does not begin with the whole of the one before, so that a prefix cache misses.
    /// Of several, the one whose change comes first in the request.
    pub struct CacheBreak {
        pub seq: u64,
        /// The type of that event.
        pub event: String,
        pub cause: BreakCause,
        /// For the user, such as `tools changed: added lsp`.
        pub detail: String,
    }

    /// Tokens and cost of the stored sessions, at the prices of the caller's config.
    #[derive(Default)]
    pub struct UsageReport {
        /// A row for each combination of these. With none, there is only the total.
        #[serde(default)]
        pub by: Vec<Grouping>,
        /// The first day: `2027-01-31`, `today` or `yesterday`.
        pub since: Option<String>,
        /// The last day.
        pub until: Option<String>,
        /// Only the sessions of this workspace.
        pub cwd: Option<String>,
        /// That of the days, such as `Europe/Berlin`. Absent: the config's.
        pub time_zone: Option<String>,
    }

    pub struct UsageTable {
        pub currency: String,
        pub time_zone: String,
        /// By day, then the largest first.
        pub rows: Vec<UsageRow>,
        pub total: Spent,
        /// The logs that could not be read to their end, and count only that far.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub problems: Vec<String>,
    }

    pub struct UsageRow {
        pub day: Option<String>,
        pub project: Option<String>,
        pub session_id: Option<String>,
        pub title: Option<String>,
        /// As `provider/model`.
        pub model: Option<String>,
        pub spent: Spent,
    }

    /// Tokens and cost of one session, request by request. What a fork inherited counts for its source alone.
    pub struct UsageSession {
        pub session_id: String,
    }

    pub struct SessionUsage {
        pub currency: String,
        pub own: Spent,
        /// With its subagents and theirs.
        pub total: Spent,
        pub subagents: Vec<SubagentUsage>,
        /// In the order of the log.
        pub requests: Vec<RequestUsage>,
    }

    pub struct SubagentUsage {
        pub session_id: String,
        pub own: Spent,
    }

    /// One attempt at a step, or a side request.
    pub struct RequestUsage {
        /// For a step, `log/request` takes it.
        pub seq: u64,
        pub time: u64,
        /// `step`, `compaction`, `title` or `plugin`.
        pub purpose: String,
        /// Absent for a side request, as are `step` and `attempt`.
        pub turn: Option<u32>,
        pub step: Option<u32>,
        pub attempt: Option<u32>,
        pub provider: String,
        pub model: String,
        /// Its `seconds` is how long the call took, for a step.
        pub spent: Spent,
        /// It failed, was cancelled, or has not ended.
        #[serde(default, skip_serializing_if = "is_false")]
        pub unanswered: bool,
        /// It was made before the fork, and is not part of `own`.
        #[serde(default, skip_serializing_if = "is_false")]
        pub inherited: bool,
        pub cache_break: Option<CacheBreak>,
    }

    /// The limits, and how much of them is spent.
    #[derive(Default)]
    pub struct BudgetGet {
        /// Absent: only the day's.
        pub session_id: Option<String>,
    }

    /// Sets the budget of a session with its subagents, from the next request on. What they have spent counts.
    pub struct BudgetSet {
        pub session_id: String,
        /// Absent: those of the config again.
        pub limits: Option<Limits>,
        /// Keeps the present limits that `limits` leaves out. Otherwise they are lifted.
        #[serde(default)]
        pub merge: bool,
    }

    pub struct Budgets {
        pub currency: String,
        /// Its `seconds` counts once the time in which several of the sessions ran.
        pub session: Option<Budget>,
        /// Of all sessions in this home.
        pub daily: Budget,
        /// Today, as `2027-01-31`.
        pub day: String,
        pub time_zone: String,
    }

    pub struct Budget {
        pub limits: Limits,
        pub spent: Spent,
        /// Why the next request would be refused.
        pub refusal: Option<String>,
    }
}

impl BudgetSet {
    pub fn changing(session_id: &str, limits: Limits) -> Self {
        Self { session_id: session_id.into(), limits: Some(limits), merge: true }
    }

    /// `text` is as a user types it: `off`, `default`, or the limits to change.
    pub fn of_words(session_id: &str, text: &str) -> Result<Self, String> {
        let limits = match text.trim().to_ascii_lowercase().as_str() {
            "off" => Some(Limits::default()),
            "default" => None,
            _ => return text.parse().map(|limits| Self::changing(session_id, limits)),
        };
        Ok(Self { session_id: session_id.into(), limits, merge: false })
    }
}

impl LogRequest {
    /// `step` is as a user types it: `7`, `2.3` for a step of a turn, or nothing or `last`.
    pub fn of_step(session_id: &str, step: &str) -> Result<Self, String> {
        let unreadable =
            |_| format!("{step:?} is no step; write 7 for the session's seventh, or 2.3 for turn 2, step 3");
        let number = |text: &str| text.parse().map(Some).map_err(unreadable);
        let (turn, step) = match step.split_once('.') {
            Some((turn, step)) => (number(turn)?, number(step)?),
            None if step.is_empty() || step.eq_ignore_ascii_case("last") => (None, None),
            None => (None, number(step)?),
        };
        Ok(Self { session_id: session_id.into(), turn, step, ..Self::default() })
    }
}

impl SentRequest {
    /// For people: which request this is, where it went, and whether it is sure.
    pub fn headline(&self) -> String {
        let Self { seq, turn, step, attempt, attempts, config, digest, .. } = self;
        let mut text = format!("Turn {turn}, step {step}, attempt {attempt} of {attempts}, event {seq}");
        text += &format!("\nModel {}/{}", config.provider, config.model);
        text.extend(config.reasoning_effort.as_ref().map(|effort| format!(", effort {effort}")));
        text.extend(config.max_tokens.map(|most| format!(", at most {most} output tokens")));
        let verdict = match self.check {
            DigestCheck::Matches => "matches the log's",
            DigestCheck::Differs => "DIFFERS from the log's",
            DigestCheck::Unrecorded => "is unchecked: the log has none",
        };
        text += &format!("\nDigest {digest} {verdict}");
        text.extend(self.cache_break.as_ref().map(|found| format!("\nCache broken: {found}")));
        text
    }
}

impl fmt::Display for CacheBreak {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (event {}, {})", self.detail, self.seq, self.event)
    }
}

impl fmt::Display for Budgets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let today = format!("Today ({}, {})", self.day, self.time_zone);
        let budgets = self.session.iter().map(|budget| ("Session", budget)).chain([(&*today, &self.daily)]);
        let lines = budgets.flat_map(|(name, Budget { limits, spent, refusal })| {
            let none = if limits.is_empty() { "; no limit" } else { "" };
            let line = format!("{name}: {}{none}", spent.against(limits, &self.currency));
            [line].into_iter().chain(refusal.iter().map(|refusal| format!("  {refusal}")))
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}
