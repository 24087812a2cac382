//! `tools`: the registry, and the pipeline that every call passes.

use std::sync::Arc;

use dshd_kernel::{Ctx, Effect, Error, Plugin, Registry, contain};
use dshd_seams::{
    SessionRef,
    approval::{ApprovalRequest, require},
    async_trait,
    session::SessionOpened,
    tools::{Call, Decision, Execute, Finished, Mode, Output, PostExecute, PreExecute, Tool, ToolError, Tools},
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// Absent: `DSH_TOOLS_MODE`, or else `native`.
    mode: Option<ModeName>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ModeName {
    Native,
    Ptc,
    Code,
}

struct Pipeline {
    registry: Registry<Arc<Tool>>,
    mode: Option<ModeName>,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("tools", &[], |ctx, Config { mode }| async move {
        let pipeline = Arc::new(Pipeline { registry: Registry::default(), mode });
        ctx.provide::<dyn Tools>(pipeline.clone())?;
        ctx.hook(move |opened: Arc<SessionOpened>| {
            let checked =
                pipeline.mode_name(&opened.session).map_err(|error| format!("DSH_TOOLS_MODE: {error}").into());
            std::future::ready(checked.map(|_| None))
        })?;
        Ok(())
    })
}

#[async_trait]
impl Tools for Pipeline {
    fn register(&self, ctx: &Ctx, mut tool: Tool) -> Result<Effect, Error> {
        if tool.plugin.is_empty() {
            tool.plugin = ctx.fiber().label().into();
        }
        self.registry.add(ctx, &tool.schema.name.clone(), Arc::new(tool))
    }

    fn get(&self, ctx: &Ctx, name: &str) -> Option<Arc<Tool>> {
        self.registry.get(ctx, name)
    }

    fn list(&self, ctx: &Ctx) -> Vec<Arc<Tool>> {
        self.registry.list(ctx)
    }

    fn mode(&self, session: &SessionRef) -> Mode {
        if matches!(self.mode_name(session), Ok(ModeName::Ptc | ModeName::Code)) { Mode::Code } else { Mode::Native }
    }

    async fn execute(&self, call: Arc<Call>) -> Output {
        let output = contain(async { Ok(self.run(call.clone()).await.unwrap_or_else(Output::from)) }).await;
        let output = output
            .unwrap_or_else(|fault| ToolError::coded("ToolError", "INTERNAL", format!("the tool {fault}")).into());
        let finished = Finished { call, output };
        finished.call.session.ctx().emit(&finished);
        finished.output
    }
}

impl Pipeline {
    fn mode_name(&self, session: &SessionRef) -> serde_json::Result<ModeName> {
        match (self.mode, session.env().get("DSH_TOOLS_MODE")) {
            (None, Some(word)) => serde_json::from_value(word.trim().to_ascii_lowercase().into()),
            (mode, _) => Ok(mode.unwrap_or(ModeName::Native)),
        }
    }

    async fn run(&self, call: Arc<Call>) -> Result<Output, ToolError> {
        let ctx = call.session.ctx().clone();
        let tool = self.get(&ctx, &call.name).ok_or_else(|| {
            let known: Vec<_> = self.list(&ctx).iter().map(|tool| tool.schema.name.clone()).collect();
            let message = format!("there is no tool {:?}; the tools are: {}", call.name, known.join(", "));
            ToolError::coded("ToolNotFoundError", "UNKNOWN_TOOL", message)
        })?;
        match ctx.waterfall(PreExecute(call.clone()), |_| async { Decision::Allow }).await {
            Decision::Allow => {}
            Decision::Deny(reason) => return Err(ToolError::coded("ToolDeniedError", "DENIED", reason)),
            Decision::Ask(reason) => {
                let command = call.arguments["command"].as_str().map(String::from);
                let grant = format!("{}: {reason}", call.name);
                require(ApprovalRequest { call: call.clone(), reason, grant, command, diff: None }).await?;
            }
        }
        // Checked last, since a cancel can come during any of the waits before.
        let start = |Execute { call, tool }| async move {
            if call.cancel.is_cancelled() { ToolError::not_started().into() } else { (tool.run)(call).await }
        };
        let output = ctx.waterfall(Execute { call: call.clone(), tool }, start).await;
        Ok(ctx.waterfall(PostExecute { call, output }, |post| async { post.output }).await)
    }
}
