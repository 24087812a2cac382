//! The events that describe a session as a whole.

use serde_json::Value;

use crate::{Source, is_false};

wire! {
    /// The plugin tree that the session asked for, kept so that it comes back on resume.
    #[derive(Default, PartialEq)]
    pub struct SessionTree {
        /// Absent: the runtime's own.
        pub profile: Option<String>,
        /// Patch entries, applied after every other layer.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub patch: Vec<Value>,
    }

    /// The model that a client asks for. What is absent is left to the profile and the environment.
    #[derive(Default, PartialEq)]
    pub struct ModelChoice {
        pub provider: Option<String>,
        pub model: Option<String>,
        pub reasoning_effort: Option<String>,
        pub max_tokens: Option<std::num::NonZeroU64>,
    }

    /// The model that a request goes to.
    #[derive(PartialEq)]
    pub struct ModelConfig {
        pub provider: String,
        pub model: String,
        pub max_tokens: Option<u64>,
        pub reasoning_effort: Option<String>,
    }

    pub struct SessionTitle {
        pub title: String,
        #[serde(default)]
        pub message_seqs: Vec<u64>,
        /// Of kind `fallback`, `provider` or `user`.
        pub source: Source,
    }

    /// Follows the events that a fork copied, or that a resume found and repaired.
    pub struct SessionEndSeed {
        #[serde(default, skip_serializing_if = "is_false")]
        pub inherited: bool,
    }

    /// The events before this one came from an exported file.
    pub struct SessionImported {
        /// The workspace that they were recorded in.
        pub cwd: String,
    }

    pub struct WorkingDirectoryChange {
        pub cwd: String,
    }
}

impl ModelChoice {
    /// This choice, with its gaps filled from `base`. Naming another provider drops the rest of `base`.
    pub fn or(self, base: Self) -> Self {
        if self.provider.is_some() && base.provider.is_some() && self.provider != base.provider {
            return self;
        }
        Self {
            provider: self.provider.or(base.provider),
            model: self.model.or(base.model),
            reasoning_effort: self.reasoning_effort.or(base.reasoning_effort),
            max_tokens: self.max_tokens.or(base.max_tokens),
        }
    }
}
