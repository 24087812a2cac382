//! Routes: providers that are reached over HTTP.

mod config;
mod endpoint;
mod exchange;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use config::{ANTHROPIC, DEEPSEEK, DeepSeekConfig, Efforts, GatewaysConfig, ModelEntry, RouteConfig, Vendor};
pub use config::{OPENAI, VENDORS};
use dshd_kernel::{Ctx, Fault};
use dshd_protocol::{
    Env,
    events::{Failure, ModelChoice, ModelConfig},
    methods::{Check, Health},
};
use dshd_seams::{
    credentials::Credentials,
    draft::Draft,
    history::History,
    http::Http,
    llm::{Adapter, Clues, Llm, Model, Prepared, Reply, Request, RetryPolicy},
    runtime::Diagnose,
    subprocess::Withhold,
};
use endpoint::Endpoint;
use exchange::Patience;

use crate::wire::{self, Compat, Dialect, ThinkingFormat};

/// The variable that moves whichever route a session uses.
pub const BASE_URL: &str = "DSH_BASE_URL";

pub async fn deepseek(ctx: Ctx, config: DeepSeekConfig) -> Result<(), Fault> {
    register(&ctx, DEEPSEEK.provider.into(), config.into())
}

pub async fn gateways(ctx: Ctx, GatewaysConfig { mut providers, listed_only }: GatewaysConfig) -> Result<(), Fault> {
    for vendor in [&ANTHROPIC, &OPENAI].into_iter().filter(|_| !listed_only) {
        providers.entry(vendor.provider.into()).or_default();
    }
    providers.into_iter().try_for_each(|(name, config)| register(&ctx, name, config))
}

fn register(ctx: &Ctx, name: String, config: RouteConfig) -> Result<(), Fault> {
    let vendor = VENDORS.into_iter().find(|vendor| vendor.provider == name);
    if vendor.is_none() && config.base_url.is_none() {
        return Err(format!("provider \"{name}\" needs a `baseURL`").into());
    }
    let route = Route { name: name.clone(), vendor, config, http: ctx.service()?, credentials: ctx.service()? };
    if let Some(variable) = route.config.api_key_env.clone() {
        ctx.on(move |withhold: &Withhold| withhold.0.lock().push(variable.clone()))?;
    }
    ctx.service::<dyn Llm>()?.register(ctx, &name, Arc::new(route))?;
    Ok(())
}

struct Route {
    name: String,
    vendor: Option<&'static Vendor>,
    config: RouteConfig,
    http: Arc<dyn Http>,
    credentials: Arc<dyn Credentials>,
}

#[async_trait]
impl Adapter for Route {
    fn resolve(&self, choice: &ModelChoice) -> Result<Model, Failure> {
        let Self { name, vendor, config, .. } = self;
        let default = config.models.first().map(|entry| entry.id.as_str()).or(vendor.map(|vendor| vendor.model));
        let model = choice.model.as_deref().or(default).ok_or_else(|| {
            Failure::new("UNKNOWN_MODEL", format!("provider \"{name}\" lists no models; name one with --model"))
        })?;
        let entry = self.entry(model);
        if entry.is_none() && vendor.is_none() && !config.models.is_empty() {
            let known = self.clues().models.join(", ");
            let message = format!("provider \"{name}\" has no configured model \"{model}\"; choose from: {known}");
            return Err(Failure::new("UNKNOWN_MODEL", message));
        }
        let efforts = self.efforts_of(entry);
        if let Some(effort) = choice.reasoning_effort.as_deref().filter(|effort| !efforts.contains(effort)) {
            let known = if efforts.is_empty() { "it takes none".into() } else { format!("use {}", efforts.join(", ")) };
            let message = format!("model \"{model}\" does not support reasoning effort \"{effort}\"; {known}");
            return Err(Failure::new("UNSUPPORTED_REASONING_EFFORT", message));
        }
        let default_effort = || config.reasoning.clone().filter(|effort| efforts.contains(&effort.as_str()));
        let context_window = entry.and_then(|entry| entry.context_window).or(config.default_context_window);
        let context_window = context_window.unwrap_or(vendor.map_or(262_144, |vendor| vendor.context_window));
        // Servers count the output limit against the window, so a default must leave room for the prompt.
        let usual = vendor.map_or(Some(32_768), |vendor| vendor.max_tokens).map(|usual| usual.min(context_window / 3));
        let configured = entry.and_then(|entry| entry.max_tokens).or(config.default_max_tokens);
        Ok(Model {
            config: ModelConfig {
                provider: name.clone(),
                model: model.into(),
                max_tokens: choice.max_tokens.map(u64::from).or(configured).or(usual),
                reasoning_effort: choice.reasoning_effort.clone().or_else(default_effort),
            },
            context_window,
            takes_images: self.takes_images(model),
        })
    }

    async fn stream(&self, request: &Request, draft: &Draft) -> Result<Reply, Failure> {
        let env = request.session.env();
        let endpoint = Endpoint::new(self, env, &request.session.origin()).await?;
        let wire::Body { pieces, prefix } =
            wire::encode(request, self.dialect(&endpoint, &request.prepared.header.config)).await;
        let patience = Patience {
            idle: Duration::from_millis(self.config.stream_idle_timeout_ms.unwrap_or(300_000)),
            progress: Duration::from_millis(self.config.stream_progress_timeout_ms.unwrap_or(1_800_000)),
        };
        let reply = exchange::ask(&*self.http, env, &endpoint, pieces, patience, draft).await;
        let mut reply = reply.map_err(|failure| endpoint.explain(failure))?;
        if let Some((state, prefix)) = reply.replay_state.as_mut().zip(prefix) {
            state["prefix"] = prefix.into();
        }
        Ok(reply)
    }

    fn body(&self, ctx: &Ctx, env: &Env, prepared: &Prepared, history: &History) -> Result<Vec<u8>, Failure> {
        let dialect = self.dialect(&Endpoint::keyless(self, env)?.0, &prepared.header.config);
        let images = dialect.takes_images.then(|| ctx.get()).flatten();
        Ok(wire::Transcript::body(&mut None, prepared, history, dialect, images).pieces.concat())
    }

    fn retry_policy(&self) -> RetryPolicy {
        self.config.retry_policy.clone()
    }

    fn models(&self) -> Vec<String> {
        match self.vendor.filter(|_| self.config.models.is_empty()) {
            Some(vendor) => [vendor.model].iter().chain(vendor.other_models).map(|&model| model.into()).collect(),
            None => self.clues().models,
        }
    }

    fn efforts(&self, model: &str) -> Vec<String> {
        self.efforts_of(self.entry(model)).into_iter().map(String::from).collect()
    }

    fn clues(&self) -> Clues {
        Clues {
            models: self.config.models.iter().map(|entry| entry.id.clone()).collect(),
            model_prefix: self.vendor.map(|vendor| vendor.model_prefix),
            key_variable: self.key_variable().map(String::from),
            url_variable: self.vendor.map(|vendor| vendor.url_variable),
        }
    }

    async fn diagnose(&self, Diagnose { env, cwd, .. }: &Diagnose) -> Vec<Check> {
        let check = |name: &str, outcome: Result<String, Failure>| match outcome {
            Ok(detail) => Check { name: name.into(), health: Health::Ok, detail },
            Err(failure) => Check { name: name.into(), health: Health::Failed, detail: failure.message },
        };
        let endpoint = match Endpoint::new(self, env, cwd).await {
            Ok(endpoint) => endpoint,
            Err(failure) if failure.code.ends_with("_CREDENTIAL") => return vec![check("key", Err(failure))],
            Err(failure) => return vec![check("endpoint", Err(failure))],
        };
        let key =
            endpoint.key.as_ref().map_or("none is sent".into(), |key| format!("{} from {}", key.name, key.source));
        let probe = exchange::probe(&*self.http, env, &endpoint).await;
        let probe = probe.map(|()| format!("{endpoint} answers")).map_err(|failure| endpoint.explain(failure));
        vec![check("key", Ok(key)), check("endpoint", probe)]
    }
}

impl Route {
    fn is(&self, vendor: &Vendor) -> bool {
        self.name == vendor.provider
    }

    fn key_variable(&self) -> Option<&str> {
        self.config.api_key_env.as_deref().or(self.vendor.map(|vendor| vendor.key_variable))
    }

    fn entry(&self, model: &str) -> Option<&ModelEntry> {
        self.config.models.iter().find(|entry| entry.id == model)
    }

    fn takes_images(&self, model: &str) -> bool {
        match self.entry(model).filter(|entry| !entry.input.is_empty()) {
            Some(entry) => entry.input.iter().any(|kind| kind == "image"),
            None => self.vendor.is_some_and(|vendor| vendor.image_models.iter().any(|start| model.starts_with(start))),
        }
    }

    fn efforts_of<'a>(&self, entry: Option<&'a ModelEntry>) -> Vec<&'a str> {
        match entry.and_then(|entry| entry.reasoning_efforts.as_ref()) {
            Some(Efforts::Any(false)) => Vec::new(),
            Some(Efforts::Only(efforts)) => efforts.keys().map(String::as_str).collect(),
            _ if self.is(&DEEPSEEK) => vec!["off", "low", "high", "max"],
            _ => vec!["off", "minimal", "low", "medium", "high", "xhigh", "max"],
        }
    }

    fn dialect(&self, endpoint: &Endpoint, config: &ModelConfig) -> Dialect {
        let entry = self.entry(&config.model);
        let mut guessed = Compat::default();
        if self.is(&DEEPSEEK) || endpoint.url.host_str() == Some("api.deepseek.com") {
            guessed.thinking_format = Some(ThinkingFormat::Deepseek);
            guessed.requires_reasoning_content_on_assistant_messages = Some(true);
        }
        if self.is(&ANTHROPIC) || config.model.contains("claude") {
            guessed.cache_control_format = Some(wire::CacheFormat::Anthropic);
        }
        if self.is(&ANTHROPIC) {
            guessed.force_adaptive_thinking = Some(true);
        }
        if endpoint.is_openai() {
            guessed.max_tokens_field = Some("max_completion_tokens".into());
        }
        let compat = entry.map(|entry| entry.compat.clone()).unwrap_or_default();
        let spelling = |effort: &String| match entry?.reasoning_efforts.as_ref()? {
            Efforts::Only(efforts) => efforts.get(effort)?.clone(),
            Efforts::Any(_) => None,
        };
        let effort = config.reasoning_effort.as_ref().map(|effort| spelling(effort).unwrap_or_else(|| effort.clone()));
        Dialect {
            api: endpoint.api,
            compat: compat.or(self.config.compat.clone()).or(guessed),
            effort,
            takes_images: self.takes_images(&config.model),
        }
    }
}
