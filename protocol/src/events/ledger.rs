//! The events that say what requests were made of and what they used, and the limits on that.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use super::Failure;
use crate::{Usage, is_false};

/// The code of the failure that ends a turn whose session's budget is spent.
pub const BUDGET_EXCEEDED: &str = "BUDGET_EXCEEDED";
/// The same for the budget of the day.
pub const DAILY_BUDGET_EXCEEDED: &str = "DAILY_BUDGET_EXCEEDED";
/// The code of the failure that ends a turn whose budget cannot be checked, as when a model has no price.
pub const BUDGET_UNKNOWN: &str = "BUDGET_UNKNOWN";

wire! {
    /// Which plugins supply the system prompt and the tools, from here on.
    #[derive(Default, PartialEq)]
    pub struct RequestParts {
        /// In order. A blank line joins them.
        pub sections: Vec<SectionOrigin>,
        /// The names of the tools, by plugin.
        pub tools: BTreeMap<String, Vec<String>>,
    }

    #[derive(PartialEq)]
    pub struct SectionOrigin {
        pub name: String,
        pub plugin: String,
        /// Its length in UTF-8.
        pub bytes: usize,
    }

    /// What a model call used whose answer is no `assistant/message`: a side request, or one that failed part-way.
    pub struct LlmUsage {
        /// `step`, `compaction`, `title` or `plugin`.
        pub purpose: String,
        pub provider: String,
        pub model: String,
        pub usage: Usage,
        #[serde(default, skip_serializing_if = "is_false")]
        pub failed: bool,
    }

    /// The budget of this session with its subagents.
    pub struct BudgetChanged {
        /// Absent: those of the config.
        pub limits: Option<Limits>,
    }

    /// What is absent has no limit.
    #[derive(Copy, Default, PartialEq)]
    #[serde(deny_unknown_fields)]
    pub struct Limits {
        /// Input, cached and output tokens together.
        pub tokens: Option<u64>,
        /// Money, in the currency of the prices.
        pub cost: Option<f64>,
        /// Answers of the model in turns.
        pub steps: Option<u64>,
        /// Time at work, without waits for the user.
        pub seconds: Option<f64>,
    }
}

impl Failure {
    pub fn is_of_budget(&self) -> bool {
        [BUDGET_EXCEEDED, DAILY_BUDGET_EXCEEDED, BUDGET_UNKNOWN].contains(&self.code.as_str())
    }
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These limits, with their gaps filled from `base`.
    pub fn or(self, base: Self) -> Self {
        Self {
            tokens: self.tokens.or(base.tokens),
            cost: self.cost.or(base.cost),
            steps: self.steps.or(base.steps),
            seconds: self.seconds.or(base.seconds),
        }
    }

    pub fn check(self) -> Result<Self, String> {
        let is_sound = [self.cost, self.seconds].into_iter().flatten().all(|most| most.is_finite() && most >= 0.0);
        is_sound.then_some(self).ok_or_else(|| "a limit is a number, 0 or more".into())
    }
}

/// Reads what a user types, such as `tokens=2M cost=1.50 steps=40 time=10m`. Commas may part the limits too.
impl FromStr for Limits {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = |value: &str| {
            let scaled = |(suffix, scale): (char, f64)| {
                let count = value.strip_suffix(suffix)?.parse::<f64>().ok()? * scale;
                (count.is_finite() && count >= 0.0).then_some(count.round() as u64)
            };
            value.parse().ok().or_else(|| [('k', 1e3), ('m', 1e6)].into_iter().find_map(scaled))
        };
        let mut limits = Self::default();
        for word in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()) {
            let lower = word.to_ascii_lowercase();
            let read = match lower.split_once('=').unwrap_or_default() {
                ("tokens", value) => count(value).map(|most| limits.tokens = Some(most)),
                ("steps", value) => count(value).map(|most| limits.steps = Some(most)),
                ("cost", value) => value.parse().ok().map(|most| limits.cost = Some(most)),
                ("seconds", value) => value.parse().ok().map(|most| limits.seconds = Some(most)),
                ("time", value) => {
                    humantime::parse_duration(value).ok().map(|most| limits.seconds = Some(most.as_secs_f64()))
                }
                _ => None,
            };
            read.ok_or_else(|| format!("{word:?} is no limit; write them as tokens=2M cost=1.50 steps=40 time=10m"))?;
        }
        limits.check()
    }
}

/// A time as people read it, such as `2m 5s`.
pub struct Seconds(pub f64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            ..10.0 => f.pad(&format!("{:.1}s", self.0)),
            seconds => f.pad(&humantime::format_duration(Duration::from_secs(seconds as u64)).to_string()),
        }
    }
}
