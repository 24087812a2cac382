//! How routes are configured, and what is built in about the three vendors.

use std::collections::BTreeMap;

use dshd_seams::{http::Url, llm::RetryPolicy};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::wire::{Api, Compat};

pub struct Vendor {
    pub provider: &'static str,
    pub key_variable: &'static str,
    pub url_variable: &'static str,
    pub url: &'static str,
    pub model: &'static str,
    pub other_models: &'static [&'static str],
    pub model_prefix: &'static str,
    /// How the names of its models that take images begin.
    pub image_models: &'static [&'static str],
    pub context_window: u64,
    pub max_tokens: Option<u64>,
}

impl Vendor {
    /// Whether `url` leads to the vendor's own server.
    pub fn is_at(&self, url: &Url) -> bool {
        Url::parse(self.url).is_ok_and(|own| own.origin() == url.origin())
    }
}

pub const DEEPSEEK: Vendor = Vendor {
    provider: "deepseek-official",
    key_variable: "DEEPSEEK_API_KEY",
    url_variable: "DEEPSEEK_BASE_URL",
    url: "https://api.deepseek.com/anthropic",
    model: "deepseek-flash",
    other_models: &["deepseek-v4-pro"],
    model_prefix: "deepseek-",
    image_models: &["deepseek-flash"],
    context_window: 1_000_000,
    max_tokens: Some(256_000),
};

pub const ANTHROPIC: Vendor = Vendor {
    provider: "anthropic",
    key_variable: "ANTHROPIC_API_KEY",
    url_variable: "ANTHROPIC_BASE_URL",
    url: "https://api.anthropic.com",
    model: "claude-opus-5-5",
    other_models: &[],
    model_prefix: "claude-",
    image_models: &["claude-"],
    context_window: 200_000,
    max_tokens: Some(32_000),
};

pub const OPENAI: Vendor = Vendor {
    provider: "openai",
    key_variable: "OPENAI_API_KEY",
    url_variable: "OPENAI_BASE_URL",
    url: "https://api.openai.com/v1",
    model: "gpt-6.2-sol",
    other_models: &[],
    model_prefix: "gpt-",
    image_models: &["gpt-4o", "gpt-4.1", "gpt-5", "gpt-6"],
    context_window: 262_144,
    max_tokens: None,
};

/// In the order in which their keys are preferred.
pub const VENDORS: [&Vendor; 3] = [&DEEPSEEK, &ANTHROPIC, &OPENAI];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewaysConfig {
    /// Routes by provider name. `anthropic` and `openai` exist without being listed.
    pub providers: BTreeMap<String, RouteConfig>,
    /// Leaves those two out, so that this row can stand beside another.
    pub listed_only: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteConfig {
    pub api: Option<Api>,
    #[serde(rename = "baseURL")]
    pub base_url: Option<String>,
    /// The name of the key. Absent: the server needs none.
    pub api_key_env: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The first is the default. With none listed, any name is passed on.
    pub models: Vec<ModelEntry>,
    pub default_context_window: Option<u64>,
    pub default_max_tokens: Option<u64>,
    /// The default reasoning effort.
    pub reasoning: Option<String>,
    pub compat: Compat,
    /// How long the server may send nothing at all.
    pub stream_idle_timeout_ms: Option<u64>,
    /// How long the server may send nothing but keep-alives.
    pub stream_progress_timeout_ms: Option<u64>,
    pub retry_policy: RetryPolicy,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelEntry {
    pub id: String,
    /// A label for people.
    #[serde(rename = "name")]
    _name: Option<String>,
    pub context_window: Option<u64>,
    pub max_tokens: Option<u64>,
    /// `text`, and `image` if the model takes images.
    #[serde(default, alias = "inputModalities")]
    pub input: Vec<String>,
    pub reasoning_efforts: Option<Efforts>,
    /// Overrides the route's, key by key.
    #[serde(default)]
    pub compat: Compat,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Efforts {
    /// `false`: the model does not reason.
    Any(bool),
    /// The efforts that the model has, each with its spelling on the wire.
    Only(BTreeMap<String, Option<String>>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeepSeekConfig {
    #[serde(rename = "baseURL")]
    base_url: Option<String>,
    api_key_env: Option<String>,
    thinking: Option<Thinking>,
    reasoning_effort: Option<String>,
    max_tokens: Option<u64>,
    default_context_window: Option<u64>,
    models: Vec<ModelEntry>,
    stream_idle_timeout_ms: Option<u64>,
    stream_progress_timeout_ms: Option<u64>,
    retry_policy: RetryPolicy,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Thinking {
    Enabled,
    Disabled,
}

impl From<DeepSeekConfig> for RouteConfig {
    fn from(config: DeepSeekConfig) -> Self {
        let effort = if config.thinking == Some(Thinking::Disabled) { "off" } else { "high" };
        Self {
            base_url: config.base_url,
            api_key_env: config.api_key_env,
            models: config.models,
            default_context_window: config.default_context_window,
            default_max_tokens: config.max_tokens,
            reasoning: config.reasoning_effort.or(Some(effort.into())),
            stream_idle_timeout_ms: config.stream_idle_timeout_ms,
            stream_progress_timeout_ms: config.stream_progress_timeout_ms,
            retry_policy: config.retry_policy,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_host_whose_name_begins_a_vendors_is_not_the_vendor() {
        let is_openai = |url: &str| super::OPENAI.is_at(&url.parse().unwrap());
        assert!(is_openai("https://API.openai.com:443/v2"));
        assert!(!is_openai("https://api/v1"));
    }
}
