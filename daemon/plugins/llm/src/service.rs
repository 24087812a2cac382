//! The `llm` service: routes requests to adapters by provider name.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use dshd_kernel::{Ctx, Effect, Fault, NoConfig, Registry};
use dshd_protocol::{
    Env,
    events::{Failure, ModelChoice},
    methods::{Check, Health},
};
use dshd_seams::{
    SessionRef,
    draft::Draft,
    llm::{Adapter, Llm, LlmAttempt, LlmDispatch, LlmStream, Model, Reply, Request},
    runtime::Diagnose,
};
use parking_lot::Mutex;

use crate::default_model::DefaultModel;

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let router = Router::default();
    ctx.provide::<dyn Llm>(Arc::new(router.clone()))?;
    let scope = ctx.clone();
    ctx.hook(move |diagnose: Arc<Diagnose>| {
        let (router, ctx) = (router.clone(), scope.clone());
        async move {
            let checks = router.diagnose(&ctx, &diagnose).await.unwrap_or_else(|failure| {
                vec![Check { name: "model".into(), health: Health::Failed, detail: failure.message }]
            });
            diagnose.checks.lock().extend(checks);
            Ok(None)
        }
    })?;
    Ok(())
}

pub type Provider = (String, Arc<dyn Adapter>);

#[derive(Clone, Default)]
struct Router(Arc<Registry<Provider>>);

/// The provider that was picked for a session and a model name, so that a step does not search for keys again.
#[derive(Default)]
struct Picked(Mutex<Option<(Option<String>, String)>>);

#[async_trait]
impl Llm for Router {
    fn register(&self, ctx: &Ctx, provider: &str, adapter: Arc<dyn Adapter>) -> Result<Effect, dshd_kernel::Error> {
        self.0.add(ctx, provider, (provider.into(), adapter))
    }

    fn adapter(&self, ctx: &Ctx, provider: &str) -> Result<Arc<dyn Adapter>, Failure> {
        self.0.get(ctx, provider).map(|(_, adapter)| adapter).ok_or_else(|| {
            let known: Vec<_> = self.0.list(ctx).into_iter().map(|(name, _)| name).collect();
            let known = known.join(", ");
            Failure::new(
                "NO_ADAPTER",
                format!("no adapter registered for provider \"{provider}\"; choose from: {known}"),
            )
        })
    }

    fn adapters(&self, ctx: &Ctx) -> Vec<Provider> {
        self.0.list(ctx)
    }

    fn validate(&self, ctx: &Ctx, choice: &ModelChoice) -> Result<(), Failure> {
        let choice = with_defaults(ctx, choice.clone())?;
        match &choice.provider {
            Some(provider) => self.adapter(ctx, provider)?.resolve(&choice).map(drop),
            None => Ok(()),
        }
    }

    async fn resolve(&self, session: &SessionRef, choice: ModelChoice) -> Result<Model, Failure> {
        let last = || Some(session.projection().request.as_ref()?.header.config.provider.clone());
        self.choose(session.ctx(), session.env(), &session.origin(), choice, &session.local(), last).await
    }

    async fn stream(&self, request: Request, draft: Draft) -> Result<Reply, Failure> {
        let (router, ctx) = (self.clone(), request.session.ctx().clone());
        let dispatch = |LlmAttempt { request, draft }| async move {
            let ctx = request.session.ctx();
            let refusal = ctx.bail(&LlmDispatch(request.clone())).map_err(|fault| Failure::new("PLUGIN", fault))?;
            match refusal {
                Some(failure) => Err(failure),
                None => router.adapter(ctx, &request.prepared.header.config.provider)?.stream(&request, &draft).await,
            }
        };
        let attempt = |LlmStream { request, draft }| {
            request.session.ctx().clone().waterfall(LlmAttempt { request, draft }, dispatch)
        };
        ctx.waterfall(LlmStream { request, draft }, attempt).await
    }
}

impl Router {
    async fn choose(
        &self,
        ctx: &Ctx,
        env: &Env,
        workspace: &Path,
        choice: ModelChoice,
        picked: &Picked,
        last: impl FnOnce() -> Option<String>,
    ) -> Result<Model, Failure> {
        let mut choice = with_defaults(ctx, choice)?;
        let earlier = || picked.0.lock().clone().filter(|(model, _)| *model == choice.model).map(|(_, name)| name);
        let provider = match choice.provider.clone().or_else(earlier) {
            Some(provider) => provider,
            None => {
                let unnamed = || Failure::new("NO_ADAPTER", "name a provider, or enable the row `agent-default-model`");
                let default = ctx.get::<DefaultModel>().ok_or_else(unnamed)?;
                let provider = default.pick(self.0.list(ctx), env, workspace, choice.model.as_deref(), last()).await?;
                *picked.0.lock() = Some((choice.model.clone(), provider.clone()));
                provider
            }
        };
        let adapter = self.adapter(ctx, &provider)?;
        choice.provider = Some(provider);
        adapter.resolve(&choice)
    }

    async fn diagnose(&self, ctx: &Ctx, diagnose: &Diagnose) -> Result<Vec<Check>, Failure> {
        let Diagnose { env, cwd, model, .. } = diagnose;
        let config = self.choose(ctx, env, cwd, model.clone(), &Picked::default(), || None).await?.config;
        let detail = format!("{} from {}", config.model, config.provider);
        let mut checks = vec![Check { name: "model".into(), health: Health::Ok, detail }];
        checks.extend(self.adapter(ctx, &config.provider)?.diagnose(diagnose).await);
        Ok(checks)
    }
}

fn with_defaults(ctx: &Ctx, choice: ModelChoice) -> Result<ModelChoice, Failure> {
    let choice = choice.or(ctx.get::<DefaultModel>().map(|default| default.choice.clone()).unwrap_or_default());
    if choice.model.as_deref() == Some("") {
        return Err(Failure::new("UNKNOWN_MODEL", "invalid exact model metadata: the model's name is empty"));
    }
    if choice.reasoning_effort.as_deref() == Some("") {
        return Err(Failure::new("UNSUPPORTED_REASONING_EFFORT", "reasoningEffort must be a non-empty string"));
    }
    Ok(choice)
}
