//! `plan-mode`: until the user approves a plan, the session can look but not change. `command-plan` switches it.

use std::sync::Arc;

use dshd_kernel::{Ctx, Fault, Next, NoConfig, Service};
use dshd_protocol::{
    events::{PlanMode, Question, QuestionOption},
    methods::{Empty, SessionPlan},
};
use dshd_seams::{
    SessionRef,
    agent::prompt,
    approval::Questions,
    commands::{Command, Commands, Invocation},
    prompt::{Part, SystemPrompt},
    sandbox::Restrain,
    session::{SessionOpened, serve},
    tools::{Call, Decision, Output, PreExecute, Tool, ToolError, Tools},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

const EXIT: &str = "exit_plan_mode";
const APPROVE: &str = "Approve";
const SECTION: &str = "Plan mode is on: nothing can be changed, whatever is asked. Study the task, then present a complete \
    plan with exit_plan_mode. Only the user's approval there ends this mode.";
/// These change nothing outside the session, or act only through the sandbox and through other tools.
const HARMLESS: &[&str] = &[
    EXIT,
    "ask_user_question",
    "bash",
    "get_goal",
    "interrupt_agent",
    "job_kill",
    "job_list",
    "job_output",
    "list_agents",
    "lsp",
    "run_code",
    "skill",
    "todo_write",
    "working_directory",
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// What the model is told while the mode is on.
    section: Option<String>,
    /// Further tools that may run, such as those of an MCP server that only read.
    allowed_tools: Vec<String>,
}

/// Shows that the mode is enforced, so that nothing offers it otherwise.
struct Enforced;

impl Service for Enforced {
    const NAME: &'static str = "planMode";
}

#[derive(Deserialize)]
struct Arguments {
    plan: String,
}

pub async fn apply(ctx: Ctx, Config { section, allowed_tools }: Config) -> Result<(), Fault> {
    let (tools, section) = (ctx.service::<dyn Tools>()?, section.unwrap_or(SECTION.into()));
    let context = Part::new("plan-mode", 30, move |session| is_on(session).then(|| section.clone()));
    ctx.service::<dyn SystemPrompt>()?.context(&ctx, context)?;
    let parameters = json!({"type": "object", "properties": {"plan": {"type": "string"}}, "required": ["plan"]});
    let description = "Only in plan mode: present your plan for approval, in Markdown that starts with a # heading.";
    tools.register(&ctx, Tool::new(EXIT, description, parameters, exit))?;

    ctx.listen().on(|Restrain(session): &Restrain| Ok(binds(session).then_some(())))?;
    // Outermost, so that no rule which allows a call gets to answer first.
    ctx.listen().prepend(true).around(move |event: PreExecute, next: Next<PreExecute>| {
        let refusal = binds(&event.0.session).then(|| refusal(&event.0, &*tools, &allowed_tools)).flatten();
        async move {
            match refusal {
                Some(why) => Decision::Deny(format!("plan mode is on, so {why}; put the change in your plan")),
                None => next.run(event).await,
            }
        }
    })?;
    // A subagent follows its parent's mode, not the copy of it that a fork begins with.
    ctx.hook(|opened: Arc<SessionOpened>| async move {
        if opened.is_new && opened.session.header().delegation_depth > 0 {
            switch(&opened.session, false);
        }
        Ok(None)
    })?;
    serve(&ctx, |session, params: SessionPlan| {
        switch(&session, params.active);
        async { Ok(Empty {}) }
    })?;
    ctx.provide(Arc::new(Enforced))?;
    Ok(())
}

pub async fn command(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let run = |Invocation { session, args, .. }| async move {
        let is_off = args.eq_ignore_ascii_case("off");
        switch(&session, !is_off);
        if !(is_off || args.is_empty() || args.eq_ignore_ascii_case("on")) {
            prompt(&session, &args).await?;
        }
        Ok(if is_off { "Plan mode is off." } else { "Plan mode is on. Leave it with /plan off." }.into())
    };
    let command = Command::new("plan", "Plan first, and change nothing until approved", run).hint("[off|task]");
    ctx.service::<dyn Commands>()?.register(&ctx, command)?;
    Ok(())
}

pub fn is_on(session: &SessionRef) -> bool {
    session.latest().is_some_and(|PlanMode { active }| active)
}

/// The mode also holds for the subagents of a session.
fn binds(session: &SessionRef) -> bool {
    std::iter::successors(Some(session.clone()), |it| it.parent()).any(|session| is_on(&session))
}

fn switch(session: &SessionRef, active: bool) {
    if is_on(session) != active {
        session.log(&PlanMode { active });
    }
}

fn refusal(call: &Call, tools: &dyn Tools, allowed: &[String]) -> Option<String> {
    let is_listed = HARMLESS.contains(&&*call.name) || allowed.contains(&call.name);
    if !is_listed && !tools.get(call.session.ctx(), &call.name).is_some_and(|tool| tool.read_only) {
        return Some(format!("{} cannot run", call.name));
    }
    let asks_more = !matches!(call.arguments["sandbox_permissions"].as_str(), None | Some("network" | "read-only"));
    asks_more.then(|| "the sandbox stays read-only and takes no sandbox_permissions".into())
}

async fn exit(call: Arc<Call>, Arguments { plan }: Arguments) -> Result<Output, ToolError> {
    let (session, plan) = (&call.session, plan.trim());
    if !is_on(session) {
        return Err(ToolError::new("plan mode is not on, so there is nothing to approve"));
    }
    if !plan.starts_with('#') {
        return Err(ToolError::invalid_args("`plan` must start with a # heading"));
    }
    let asker = session.ctx().get::<dyn Questions>().filter(|_| session.is_attended()).ok_or_else(|| {
        let message = "nobody is here to approve, so plan mode stays on; give the plan as your answer";
        ToolError::coded("UserQuestionError", "NO_PROVIDER", message)
    })?;
    let options = [APPROVE, "Keep planning"].map(|label| QuestionOption { label: label.into(), description: None });
    let question = format!("{plan}\n\nCarry out this plan?");
    let question = Question {
        id: "plan-review".into(),
        question,
        header: Some("Plan".into()),
        options: options.into(),
        multi_select: false,
    };
    let answer = asker.ask(&call, vec![question]).await?.into_iter().next();
    let is_approved = answer.as_ref().is_some_and(|answer| answer.selected == [APPROVE]);
    let note = answer.and_then(|answer| answer.custom).map(|note| format!(" They add: {note}")).unwrap_or_default();
    if !is_approved {
        return Err(ToolError::new(format!("the user wants more planning, so plan mode stays on.{note}")));
    }
    switch(session, false);
    Ok(Output::text(format!("The user approved the plan, and plan mode is off. Carry it out.{note}")))
}
