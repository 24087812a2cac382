//! `subagent`: starts children, and carries messages between them and their parents.

use std::sync::Arc;

use dshd_kernel::{Ctx, Effect, Error, Fault, Plugin, Registry};
use dshd_protocol::{Block, Message, Role, Source, events::*};
use dshd_seams::{
    CancellationToken, SessionRef, async_trait,
    prompt::{Part, SystemPrompt},
    session::{Child, Interrupted, SessionClosing, SessionOpened, Sessions},
    subagents::{Listed, Provider, Started, Subagents, Task},
    tools::{Call, ToolError},
};
use futures_util::{FutureExt, future::join_all};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{authority, catalog, structured::Structured, watch::Children};

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// 1: children cannot have children. 0: no delegation at all.
    max_depth: u32,
    /// How many background children of one session may be at work.
    max_active_subagents: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_depth: 1, max_active_subagents: 8 }
    }
}

struct Service {
    config: Config,
    sessions: Arc<dyn Sessions>,
    providers: Registry<Provider>,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("subagent", &["sessions"], |ctx, config| async move {
        let service = Arc::new(Service { config, sessions: ctx.service()?, providers: Registry::default() });
        ctx.provide::<dyn Subagents>(service.clone())?;
        ctx.hook(move |opened: Arc<SessionOpened>| {
            let descriptor = opened.session.latest().filter(|_| !opened.is_new);
            std::future::ready(descriptor.map_or(Ok(()), |it| service.equip(&opened.session, it)).map(|()| None))
        })?;
        ctx.on(|Interrupted(session)| drop(session.local::<Children>().stop_all()))?;
        ctx.hook(|closing: Arc<SessionClosing>| join_all(closing.0.local::<Children>().stop_all()).map(|_| Ok(None)))?;
        Ok(())
    })
}

fn refusal(code: &str, message: impl ToString) -> ToolError {
    ToolError::coded("SubagentError", code, message)
}

impl Service {
    fn provider(&self, session: &SessionRef, name: &str) -> Result<Provider, ToolError> {
        let missing = || refusal("NO_PROVIDER", format!("there is no subagent provider {name:?}; enable its row"));
        self.providers.get(session.ctx(), name).ok_or_else(missing)
    }

    fn ensure_room(&self, parent: &SessionRef) -> Result<(), ToolError> {
        let most = self.config.max_active_subagents;
        if parent.local::<Children>().in_background() >= most {
            let message = format!("{most} subagents are at work, which is the limit; wait until one reports");
            return Err(refusal("TOO_MANY_SUBAGENTS", message));
        }
        Ok(())
    }

    /// Makes a loaded session the child that its log says it is.
    fn equip(&self, child: &SessionRef, descriptor: SubagentDescriptor) -> Result<(), Fault> {
        let ctx = child.ctx();
        if let Some(agent) = self.provider(child, &descriptor.provider)?.agent {
            ctx.provide(agent)?;
        }
        if let Some((persona, prompt)) = descriptor.persona.zip(ctx.get::<dyn SystemPrompt>()) {
            let part = Part::fixed("subagent-persona", i32::MAX, persona);
            prompt.section(ctx, Part { plugin: "subagent".into(), ..part })?;
        }
        Ok(authority::bind(ctx, descriptor.tool_filter)?)
    }

    /// The task with what the child must know of its place. The system prompt stays the parent's, for the cache.
    fn briefing(&self, parent: &SessionRef, task: &Task, is_ours: bool) -> Message {
        let mut note = String::from("\n\nYou are a subagent, and this task is from your parent agent. ");
        match &task.schema {
            Some(schema) => note += &Structured::instruction(schema, is_ours),
            None => note += "It gets your last message and nothing else, so put the whole result there.",
        }
        if is_ours && task.mode == SubagentMode::Continuable {
            note += &format!(" For what cannot wait, use send_message with agent_id {:?}.", parent.id());
        }
        if is_ours && parent.header().delegation_depth + 1 >= self.config.max_depth {
            note += " You cannot start subagents or workflows.";
        }
        Message::new(Role::User, Source::new("user"), vec![Block::text(&task.prompt), Block::text(note)])
    }
}

#[async_trait]
impl Subagents for Service {
    fn register(&self, ctx: &Ctx, name: &str, provider: Provider) -> Result<Effect, Error> {
        self.providers.add(ctx, name, provider)
    }

    async fn start(&self, parent: &SessionRef, task: Task, cancel: &CancellationToken) -> Result<Started, ToolError> {
        let (provider, most) = (self.provider(parent, &task.provider)?, self.config.max_depth);
        if task.prompt.trim().is_empty() {
            return Err(ToolError::invalid_args("the prompt is blank"));
        } else if parent.header().delegation_depth >= most {
            return Err(refusal("DEPTH_EXCEEDED", format!("delegation is limited to depth {most}; do this yourself")));
        } else if task.mode == SubagentMode::Continuable {
            self.ensure_room(parent)?;
        }
        let structured = task.schema.as_ref().map(Structured::new).transpose()?;
        let message = self.briefing(parent, &task, provider.agent.is_none());

        let Task { provider: name, mode, label, cwd, model, persona, tool_filter, .. } = task;
        let descriptor = SubagentDescriptor { mode, provider: name, label: label.clone(), persona, tool_filter };
        let cwd = cwd.unwrap_or_else(|| parent.cwd().display().to_string());
        let prepare = |child: &SessionRef| {
            child.log(&descriptor);
            child.log(&SessionTitle { title: label.clone(), message_seqs: vec![], source: Source::new("provider") });
            if child.cwd().as_os_str() != cwd.as_str() {
                child.log(&WorkingDirectoryChange { cwd });
            }
            authority::inherit(parent, child);
        };
        let child = Child { model, seeded: provider.seeded, prepare: Box::new(prepare) };
        let child = self.sessions.spawn(parent, child).await.map_err(ToolError::new)?;
        self.equip(&child, descriptor).map_err(ToolError::new)?;
        if let Some(structured) = &structured {
            structured.offer(child.ctx()).map_err(ToolError::new)?;
        }
        match mode {
            SubagentMode::Continuable => parent.log(&SubagentCatalog { child_id: child.id().into(), label }),
            SubagentMode::OneShot => parent.log(&SubagentCall { child_id: child.id().into() }),
        };

        let run = Children::put_to_work(&self.sessions, parent, &child, message, cancel)?;
        let guard = (mode == SubagentMode::OneShot).then(|| run.stop.drop_guard());
        let answer = async move {
            let text = run.ended.await.unwrap_or_else(|_| Err("it was lost".into()));
            guard.map(|guard| guard.disarm());
            match structured {
                Some(structured) => structured.answer(&text?),
                None => text.map(Into::into),
            }
        };
        Ok(Started { id: child.id().into(), answer: answer.boxed() })
    }

    async fn send(&self, call: &Call, to: &str, text: &str) -> Result<(), ToolError> {
        let (sender, sessions) = (&call.session, &self.sessions);
        let source = Source::new("agent-message").with("senderSessionId", sender.id());
        if sender.parent_id() == Some(to) {
            let message = Message::user(source, format!("Message from subagent {}:\n{text}", sender.id()));
            sessions.open(sender, to).await.map_err(ToolError::new)?.send(message, Queue::NextStep, true);
            return Ok(());
        }
        if !sender.local::<Children>().has(to) {
            if !catalog::children(sender, sender.id()).await?.iter().any(|child| child.child_id == to) {
                return Err(refusal("NOT_RESUMABLE", format!("{to:?} is not your parent or a subagent of yours")));
            }
            self.ensure_room(sender)?;
        }
        let child = sessions.open(sender, to).await.map_err(ToolError::new)?;
        authority::inherit(sender, &child);
        let message = Message::user(source, format!("Message from your parent agent:\n{text}"));
        Children::put_to_work(sessions, sender, &child, message, &call.cancel).map(drop)
    }

    fn interrupt(&self, parent: &SessionRef, child: &str) -> bool {
        parent.local::<Children>().stop(child)
    }

    async fn list(&self, parent: &SessionRef, descendants: bool) -> Result<Vec<Listed>, ToolError> {
        let (mut listed, mut due) = (Vec::new(), Vec::new());
        let (mut owner, mut depth) = (parent.id().to_owned(), 0);
        loop {
            if depth == 0 || descendants {
                let working = self.sessions.loaded(&owner).map(|owner| owner.local::<Children>());
                due.extend(catalog::children(parent, &owner).await?.into_iter().rev().map(|child| {
                    let is_running = working.as_ref().is_some_and(|working| working.has(&child.child_id));
                    Listed { id: child.child_id, label: child.label, is_running, depth }
                }));
            }
            let Some(next) = due.pop() else { return Ok(listed) };
            (owner, depth) = (next.id.clone(), next.depth + 1);
            listed.push(next);
        }
    }
}
