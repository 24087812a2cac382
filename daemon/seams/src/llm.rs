//! Model calls.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use async_trait::async_trait;
use bytes::Bytes;
use dshd_kernel::{Ctx, Effect};
use dshd_protocol::{
    Block, Env, Message, Role, Source, Usage,
    events::{Failure, ModelChoice, ModelConfig, RequestHeader, RequestHeaderChanged},
    methods::Check,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{SessionRef, draft::Draft, history::History, runtime::Diagnose};

services!("llm" => dyn Llm, "tokenMeter" => dyn TokenMeter);

/// The failure code on which a history should be compacted, and not sent again as it is.
pub const CONTEXT_WINDOW_EXCEEDED: &str = "CONTEXT_WINDOW_EXCEEDED";

/// Routes requests to adapters by provider name.
#[async_trait]
pub trait Llm: Send + Sync + 'static {
    fn register(&self, ctx: &Ctx, provider: &str, adapter: Arc<dyn Adapter>) -> Result<Effect, dshd_kernel::Error>;

    fn adapter(&self, ctx: &Ctx, provider: &str) -> Result<Arc<dyn Adapter>, Failure>;

    /// Each provider with its adapter, by name.
    fn adapters(&self, ctx: &Ctx) -> Vec<(String, Arc<dyn Adapter>)>;

    /// Refuses a provider, model or effort that cannot work in this scope. Reads no key and makes no request.
    fn validate(&self, ctx: &Ctx, choice: &ModelChoice) -> Result<(), Failure>;

    /// Fills the gaps of `choice` from the profile and the session's environment. Runs at every step.
    async fn resolve(&self, session: &SessionRef, choice: ModelChoice) -> Result<Model, Failure>;

    /// Runs the [`LlmStream`] waterfall; at its centre [`LlmAttempt`], [`LlmDispatch`] and the adapter. Drop it to cancel.
    async fn stream(&self, request: Request, draft: Draft) -> Result<Reply, Failure>;
}

#[async_trait]
pub trait Adapter: Send + Sync + 'static {
    /// The model for a choice that names this adapter's provider.
    fn resolve(&self, choice: &ModelChoice) -> Result<Model, Failure>;

    /// Makes one attempt. On success each tool call in `draft` has a name and an id of its own.
    async fn stream(&self, request: &Request, draft: &Draft) -> Result<Reply, Failure>;

    /// The JSON that `stream` sends for this request. It blocks, and needs no key.
    fn body(&self, _ctx: &Ctx, _env: &Env, _prepared: &Prepared, _history: &History) -> Result<Vec<u8>, Failure> {
        Err(Failure::new("INVALID_REQUEST", "its provider does not say what it sends"))
    }

    /// It calls no model and reports no tokens, so it needs no price.
    fn is_free(&self) -> bool {
        false
    }

    fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy::default()
    }

    /// What shows that a user who names no provider means this one.
    fn clues(&self) -> Clues {
        Clues::default()
    }

    /// The models to offer a user.
    fn models(&self) -> Vec<String> {
        self.clues().models
    }

    /// The reasoning efforts that a model takes.
    fn efforts(&self, _model: &str) -> Vec<String> {
        Vec::new()
    }

    /// Probes what requests will need, without spending tokens.
    async fn diagnose(&self, _diagnose: &Diagnose) -> Vec<Check> {
        Vec::new()
    }
}

#[derive(Debug, Default)]
pub struct Clues {
    /// The models that the user configured for this provider.
    pub models: Vec<String>,
    /// How the names of the vendor's own models begin.
    pub model_prefix: Option<&'static str>,
    pub key_variable: Option<String>,
    pub url_variable: Option<&'static str>,
}

/// Which failed calls are made again, and when.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RetryPolicy {
    pub mode: RetryMode,
    pub max_retries: u32,
    pub retryable_codes: Vec<String>,
    pub backoff: Backoff,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RetryMode {
    Normal,
    /// Every failure but an overflow or a spent budget, for as long as it takes.
    Always,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Backoff {
    pub initial_delay_ms: f64,
    pub max_delay_ms: f64,
    pub jitter_ratio: f64,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        let codes =
            ["EMPTY_RESPONSE", "MALFORMED_RESPONSE", "RATE_LIMIT", "SERVER", "STREAM_CLOSED", "TIMEOUT", "TRANSPORT"];
        let retryable_codes = codes.map(String::from).into();
        Self { mode: RetryMode::Normal, max_retries: 5, retryable_codes, backoff: Backoff::default() }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self { initial_delay_ms: 500.0, max_delay_ms: 10_000.0, jitter_ratio: 0.1 }
    }
}

/// How full a session's context is.
pub trait TokenMeter: Send + Sync + 'static {
    /// The tokens of the next request: what the provider last reported, plus an estimate of the change since.
    fn measure(&self, session: &SessionRef) -> u64;
}

#[derive(Debug, Clone)]
pub struct Model {
    pub config: ModelConfig,
    pub context_window: u64,
    pub takes_images: bool,
}

#[derive(Clone)]
pub struct Request {
    pub session: SessionRef,
    pub purpose: Purpose,
    pub prepared: Arc<Prepared>,
    pub history: Arc<History>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A step of a turn. It must match the log.
    Step { turn: u32, step: u32 },
    /// A summary, a title or the like.
    Side(&'static str),
}

/// A request's model and tools, hashed once.
#[derive(Debug)]
pub struct Prepared {
    pub header: RequestHeader,
    /// Equal for equal headers, so an adapter can cache its encoding of one.
    pub hash: u64,
    opening: Mutex<Bytes>,
}

/// How a model call ended. Its blocks are in the draft.
#[derive(Debug, Clone, Default)]
pub struct Reply {
    /// The output limit cut the answer short.
    pub truncated: bool,
    pub usage: Option<Usage>,
    /// What the adapter needs to send this answer back, such as signatures. Logged as `source.replayState`.
    pub replay_state: Option<Value>,
}

impl Prepared {
    pub fn new(header: RequestHeader) -> Self {
        Self {
            hash: xxh3_64(&serde_json::to_vec(&header).expect("a header is plain JSON")),
            header,
            opening: Mutex::default(),
        }
    }

    /// From the data of a `request/header`. Most sessions have the same, and it is most of what a short one holds, so
    /// they share it.
    pub(crate) fn logged(data: &str) -> Result<Arc<Self>, serde_json::Error> {
        static IN_USE: Mutex<BTreeMap<String, Weak<Prepared>>> = Mutex::new(BTreeMap::new());
        if let Some(shared) = IN_USE.lock().get(data).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        let prepared = Arc::new(Self::new(serde_json::from_str::<RequestHeaderChanged>(data)?.header));
        let mut in_use = IN_USE.lock();
        in_use.retain(|_, shared| shared.strong_count() > 0);
        in_use.insert(data.into(), Arc::downgrade(&prepared));
        Ok(prepared)
    }

    /// The bytes with which a request begins, in one copy for all that begin alike.
    pub fn share(&self, opening: Vec<u8>) -> Bytes {
        let mut last = self.opening.lock();
        if *last != opening {
            *last = opening.into_boxed_slice().into();
        }
        last.clone()
    }

    /// Covers everything that the model is sent.
    pub fn digest(&self, history: &History) -> String {
        format!("{:016x}", xxh3_64_with_seed(&self.hash.to_le_bytes(), history.digest()))
    }

    /// A message from this request's model.
    pub fn answer(&self, content: Vec<Block>) -> Message {
        let ModelConfig { provider, model, .. } = &self.header.config;
        let source = Source::new("model").with("provider", provider.as_str()).with("model", model.as_str());
        Message::new(Role::Assistant, source, content)
    }
}

/// Around one model call with its retries. Whoever tries again first logs `assistant/attempt` and empties the draft.
pub struct LlmStream {
    pub request: Request,
    pub draft: Draft,
}

/// Around each single try of a model call, inside any retries.
pub struct LlmAttempt {
    pub request: Request,
    pub draft: Draft,
}

/// A request is about to reach its adapter. An answer refuses it.
pub struct LlmDispatch(pub Request);

event!(Waterfall "llm/stream": LlmStream, Output = Result<Reply, Failure>);
event!(Waterfall "llm/attempt": LlmAttempt, Output = Result<Reply, Failure>);
event!(Signal "llm/dispatch": LlmDispatch, Answer = Failure);
