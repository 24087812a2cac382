//! The three wire formats: how a history becomes a request, and a stream an answer. Nothing here does I/O.

mod answer;
mod assembler;
mod chat;
mod failure;
mod messages;
mod responses;
#[cfg(test)]
mod tests;
mod transcript;

pub use assembler::{Assembler, NOT_A_STREAM};
pub use failure::failure;
use schemars::JsonSchema;
use serde::Deserialize;
pub use transcript::{Body, Transcript, encode};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Api {
    #[serde(rename = "anthropic-messages")]
    Messages,
    #[serde(rename = "openai-completions")]
    Chat,
    #[serde(rename = "openai-responses")]
    Responses,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Messages, Self::Chat, Self::Responses];

    pub fn path(self) -> &'static str {
        match self {
            Self::Messages => "/messages",
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
        }
    }
}

/// All that shapes a request besides its header and history.
#[derive(Clone, PartialEq)]
pub struct Dialect {
    pub api: Api,
    pub compat: Compat,
    /// The reasoning effort as this server spells it, or `off`.
    pub effort: Option<String>,
    pub takes_images: bool,
}

impl Dialect {
    fn wants_all_reasoning(&self) -> bool {
        self.compat.requires_reasoning_content_on_assistant_messages == Some(true)
    }
}

macro_rules! compat {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// Where a server departs from its API. What is absent is guessed from the route and the model.
        #[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct Compat {
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        impl Compat {
            pub fn or(self, base: Self) -> Self {
                Self { $($field: self.$field.or(base.$field),)* }
            }
        }
    };
}

compat! {
    /// Chat Completions: the system prompt has the role `developer`.
    supports_developer_role: bool,
    supports_reasoning_effort: bool,
    /// Chat Completions: `stream_options` is understood.
    supports_usage_in_streaming: bool,
    /// Responses: `max_output_tokens` is understood.
    supports_max_output_tokens: bool,
    /// Chat Completions: `max_tokens` or `max_completion_tokens`.
    max_tokens_field: String,
    requires_tool_result_name: bool,
    requires_assistant_after_tool_result: bool,
    /// Earlier reasoning is always sent back, whichever model wrote it.
    requires_reasoning_content_on_assistant_messages: bool,
    thinking_format: ThinkingFormat,
    /// Messages: an effort is sent as such, and not as a budget of tokens.
    force_adaptive_thinking: bool,
    cache_control_format: CacheFormat,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ThinkingFormat {
    Openai,
    Deepseek,
    Openrouter,
    Together,
    Zai,
    Qwen,
    QwenChatTemplate,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CacheFormat {
    Anthropic,
    None,
}
