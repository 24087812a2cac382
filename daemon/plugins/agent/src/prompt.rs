//! `system-prompt`: gathers the prompt's sections, the runtime context and the tool list.

use std::sync::Arc;

use dshd_kernel::{Ctx, Effect, Error, Plugin, Registry};
use dshd_seams::{
    SessionRef, async_trait,
    prompt::{Assembly, Part, Rendered, SystemPrompt},
    tools::Tools,
};
use schemars::JsonSchema;
use serde::Deserialize;

const IDENTITY: &str = include_str!("../../../../bundles/prompts/agent.md");

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct Config {
    /// Goes ahead of the plugins' sections. `{{model}}` stands for the model's name.
    persona_prefix: String,
    /// Goes after them.
    persona_suffix: String,
    /// Starts with the built-in instructions for a coding agent.
    include_harness_identity: bool,
    include_runtime_context: bool,
    /// Tools to list first, in this order. The rest follow by name.
    tool_order: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            persona_prefix: String::new(),
            persona_suffix: String::new(),
            include_harness_identity: true,
            include_runtime_context: true,
            tool_order: Vec::new(),
        }
    }
}

struct Prompt {
    config: Config,
    row: String,
    tools: Arc<dyn Tools>,
    sections: Registry<Part>,
    contexts: Registry<Part>,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("system-prompt", &["tools"], |ctx, config| async move {
        let (sections, contexts) = Default::default();
        let prompt = Prompt { config, row: ctx.fiber().label().into(), tools: ctx.service()?, sections, contexts };
        ctx.provide::<dyn SystemPrompt>(Arc::new(prompt))?;
        Ok(())
    })
}

fn render(registry: &Registry<Part>, session: &SessionRef) -> impl Iterator<Item = Rendered> {
    let mut parts = registry.list(session.ctx());
    parts.sort_by_key(|part| part.order);
    parts
        .into_iter()
        .filter_map(|part| Some(Rendered { text: (part.text)(session)?, name: part.name, plugin: part.plugin }))
}

fn add(registry: &Registry<Part>, ctx: &Ctx, mut part: Part) -> Result<Effect, Error> {
    if part.plugin.is_empty() {
        part.plugin = ctx.fiber().label().into();
    }
    registry.add(ctx, &part.name.clone(), part)
}

#[async_trait]
impl SystemPrompt for Prompt {
    fn section(&self, ctx: &Ctx, part: Part) -> Result<Effect, Error> {
        add(&self.sections, ctx, part)
    }

    fn context(&self, ctx: &Ctx, part: Part) -> Result<Effect, Error> {
        add(&self.contexts, ctx, part)
    }

    async fn assemble(&self, session: &SessionRef, model: &str) -> Assembly {
        let config = &self.config;
        let own = |name: &str, text: &str| Rendered {
            name: name.into(),
            text: text.trim().replace("{{model}}", model),
            plugin: self.row.clone(),
        };
        let identity = if config.include_harness_identity { IDENTITY } else { "" };
        let mut sections = vec![own("identity", identity), own("persona-prefix", &config.persona_prefix)];
        sections.extend(render(&self.sections, session).chain([own("persona-suffix", &config.persona_suffix)]));
        sections.retain(|section| !section.text.is_empty());

        let contexts =
            if config.include_runtime_context { render(&self.contexts, session).collect() } else { Vec::new() };
        let mut tools: Vec<_> = self.tools.list(session.ctx()).iter().map(|tool| tool.schema.clone()).collect();
        tools.sort_by_key(|tool| config.tool_order.iter().position(|name| *name == tool.name).unwrap_or(usize::MAX));
        let assembly = Assembly { session: session.clone(), sections, contexts, tools };
        session.ctx().waterfall(assembly, |assembly| async { assembly }).await
    }
}
