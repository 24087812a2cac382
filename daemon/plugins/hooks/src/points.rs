//! The points of the loop at which hooks run, and what their verdicts do there.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use dshd_kernel::{Ctx, Fault, Next, Waterfall};
use dshd_protocol::{
    Block, Message, Role, Source,
    events::{EndReason, Outcome, Queue},
    notifications::Level,
};
use dshd_seams::{
    SessionRef,
    agent::{PreStep, Step, TurnStopping},
    approval::ApprovalRequest,
    files::{absolute, directory},
    tools::{Call, Decision, Execute, Output, PostExecute, PreExecute},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Dialect, Hooks, run::Verdict, sources::Loaded};

/// A Stop hook that never agrees would keep a turn going for ever.
const MAX_CONTINUATIONS: u32 = 8;

/// One row's state in one session.
#[derive(Default)]
pub struct State {
    pub loaded: Arc<Loaded>,
    /// What `/hooks` last showed.
    pub listed: Option<Arc<Loaded>>,
    has_started: bool,
    turn: Turn,
}

#[derive(Default)]
struct Turn {
    number: u32,
    continuations: u32,
    halt: Option<String>,
    /// What hooks have said for the model since the last step.
    context: Vec<String>,
    /// The arguments that hooks gave to calls, by call id.
    inputs: HashMap<String, Value>,
}

#[derive(Default)]
struct States(Mutex<HashMap<u64, Arc<Mutex<State>>>>);

pub fn listen(ctx: &Ctx, hooks: &Arc<Hooks>) -> Result<(), Fault> {
    around(ctx, hooks, Hooks::before_step)?;
    around(ctx, hooks, Hooks::before_call)?;
    around(ctx, hooks, Hooks::before_approval)?;
    around(ctx, hooks, Hooks::call)?;
    around(ctx, hooks, Hooks::after_call)?;
    let hooks = hooks.clone();
    ctx.hook(move |stopping: Arc<TurnStopping>| hooks.clone().before_stop(stopping.0.clone()))?;
    Ok(())
}

fn around<E: Waterfall, A>(
    ctx: &Ctx,
    hooks: &Arc<Hooks>,
    listener: fn(Arc<Hooks>, E, Next<E>) -> A,
) -> Result<(), Fault>
where
    A: Future<Output = E::Output> + Send + 'static,
{
    let hooks = hooks.clone();
    Ok(ctx.around(move |event, next| listener(hooks.clone(), event, next)).map(drop)?)
}

impl Hooks {
    pub fn state(&self, session: &SessionRef) -> Arc<Mutex<State>> {
        session.local::<States>().0.lock().entry(self.row).or_default().clone()
    }

    async fn before_step(self: Arc<Self>, mut event: PreStep, next: Next<PreStep>) -> Result<Vec<Message>, EndReason> {
        let Step { session, turn, .. } = &event.step;
        let state = self.state(session);
        if state.lock().turn.number != *turn {
            self.begin_turn(session, *turn).await;
        }
        for prompt in event.messages.iter().filter(|message| message.source.kind == "user" && !is_subagent(session)) {
            let verdict = self.ask(session, "UserPromptSubmit", &[], json!({"prompt": prompt.text()})).await;
            verdict.block.map_or(Ok(()), |reason| Err(EndReason::Blocked { message: Some(reason) }))?;
        }
        {
            let turn = &mut state.lock().turn;
            turn.halt.take().map_or(Ok(()), |reason| Err(EndReason::Blocked { message: Some(reason) }))?;
            event.messages.extend(turn.context.drain(..).map(note));
        }
        next.run(event).await
    }

    /// Reads the files anew. SessionStart waits for the first turn, so that opening a session runs nothing.
    async fn begin_turn(&self, session: &SessionRef, number: u32) {
        let warn = |text| session.notice("hooks", Level::Warning, text);
        let loaded =
            Arc::new(self.load(session).await.map_err(|fault| warn(format!("no hooks: {fault}"))).unwrap_or_default());
        let state = self.state(session);
        let told = std::mem::replace(&mut state.lock().loaded, loaded.clone()).warnings();
        loaded.warnings().into_iter().filter(|warning| !told.contains(warning)).for_each(warn);
        let context = std::mem::take(&mut state.lock().turn.context);
        state.lock().turn = Turn { number, context, ..Turn::default() };
        if std::mem::replace(&mut state.lock().has_started, true) {
            return;
        }
        if is_subagent(session) {
            self.ask(session, "SubagentStart", &[], agent(session, json!({}))).await;
        } else {
            let source = if number == 1 { "startup" } else { "resume" };
            self.ask(session, "SessionStart", &[source.into()], json!({"source": source})).await;
        }
    }

    async fn before_call(self: Arc<Self>, event: PreExecute, next: Next<PreExecute>) -> Decision {
        let call = event.0.clone();
        let verdict = self.ask_about(&call, "PreToolUse", json!({})).await;
        if let Some(reason) = verdict.block.or(verdict.halt) {
            return Decision::Deny(format!("a hook refused this call: {reason}"));
        }
        let event = match verdict.updated_input {
            Some(arguments) => {
                self.state(&call.session).lock().turn.inputs.insert(call.id.clone(), arguments.clone());
                PreExecute(with_arguments(&call, arguments))
            }
            None => event,
        };
        // A hook that allows a call overrules no other policy.
        match (next.run(event).await, verdict.ask) {
            (Decision::Allow, Some(reason)) => Decision::Ask(reason),
            (decision, _) => decision,
        }
    }

    /// A hook may refuse in the user's place, but only the user opens the sandbox.
    async fn before_approval(self: Arc<Self>, request: ApprovalRequest, next: Next<ApprovalRequest>) -> Outcome {
        let verdict = self.ask_about(&request.call, "PermissionRequest", json!({})).await;
        if verdict.block.is_some() { Outcome::Rejected } else { next.run(request).await }
    }

    async fn call(self: Arc<Self>, mut event: Execute, next: Next<Execute>) -> Output {
        let arguments = self.state(&event.call.session).lock().turn.inputs.remove(&event.call.id);
        event.call = arguments.map_or(event.call.clone(), |arguments| with_arguments(&event.call, arguments));
        next.run(event).await
    }

    async fn after_call(self: Arc<Self>, mut event: PostExecute, next: Next<PostExecute>) -> Output {
        let text = Block::join(&event.output.content);
        let (point, fields) = match (event.output.is_error, self.dialect) {
            (true, Dialect::ClaudeCode) => ("PostToolUseFailure", json!({"error": text})),
            _ => ("PostToolUse", json!({"tool_response": text})),
        };
        let verdict = self.ask_about(&event.call, point, fields).await;
        event.output.content.extend(verdict.block.map(|reason| Block::text(format!("\n\nA hook objects: {reason}"))));
        next.run(event).await
    }

    async fn before_stop(self: Arc<Self>, Step { session, .. }: Step) -> Result<Option<()>, Fault> {
        let (state, history) = (self.state(&session), session.projection().history.clone());
        let answer =
            history.nodes().iter().rfind(|node| node.message.role == Role::Assistant).map(|node| node.message.text());
        let count = state.lock().turn.continuations;
        let fields = json!({"stop_hook_active": count > 0, "last_assistant_message": answer});
        let (point, fields) =
            if is_subagent(&session) { ("SubagentStop", agent(&session, fields)) } else { ("Stop", fields) };
        let verdict = self.ask(&session, point, &[], fields).await;
        match verdict.block.filter(|_| verdict.halt.is_none()) {
            Some(reason) if count < MAX_CONTINUATIONS => {
                state.lock().turn.continuations += 1;
                session.send(note(format!("Do not stop yet: {reason}")), Queue::NextStep, false);
            }
            Some(_) => {
                let text = format!("a {point} hook has kept this turn going {count} times, so the turn ends now");
                session.notice("hooks", Level::Warning, text);
            }
            None => {}
        }
        Ok(None)
    }

    /// Fires an event, and keeps for the next step what is for the model or for the turn.
    async fn ask(&self, session: &SessionRef, event: &str, names: &[String], fields: Value) -> Verdict {
        let mut verdict = self.fire(session, event, names, fields).await;
        let state = self.state(session);
        let turn = &mut state.lock().turn;
        turn.context.append(&mut verdict.context);
        turn.halt = turn.halt.take().or(verdict.halt.clone());
        verdict
    }

    async fn ask_about(&self, call: &Call, event: &str, mut fields: Value) -> Verdict {
        let names = tool_names(&call.name, self.dialect);
        (fields["tool_name"], fields["tool_use_id"]) = (json!(names[0]), json!(call.id));
        fields["tool_input"] = call.arguments.clone();
        if let Some(path) = call.arguments["file_path"].as_str()
            && let Some(path) = plain(&call.session, path).await
        {
            fields["tool_input"]["file_path"] = path.to_string_lossy().into();
        }
        let cancelled = || Verdict { block: Some("the turn was cancelled".into()), ..Verdict::default() };
        call.cancel.run_until_cancelled(self.ask(&call.session, event, &names, fields)).await.unwrap_or_else(cancelled)
    }
}

/// Hooks are written for absolute paths without `..`, which after a link only the file system can follow.
async fn plain(session: &SessionRef, path: &str) -> Option<PathBuf> {
    let path = absolute(session, path).ok()?;
    let Some(climb) = path.ancestors().find(|above| above.ends_with("..")) else { return Some(path) };
    let real = directory(session, climb.to_str()?).await.map_or_else(|_| climb.into(), PathBuf::from);
    Some(real.join(path.strip_prefix(climb).ok()?))
}

/// What a matcher may call a tool, beginning with the name that the hook is given: `web_fetch` is `WebFetch`.
fn tool_names(tool: &str, dialect: Dialect) -> Vec<String> {
    let capitalize =
        |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>();
    let theirs = match tool {
        "subagent" | "subagent_fork" => "Agent".into(),
        _ if tool.starts_with("mcp__") => tool.into(),
        _ => tool.split('_').map(capitalize).collect(),
    };
    let alias = match (tool, dialect) {
        ("write" | "edit", Dialect::Codex) => Some("apply_patch"),
        ("subagent" | "subagent_fork", _) => Some("Task"),
        _ => None,
    };
    [theirs, tool.into()].into_iter().chain(alias.map(String::from)).collect()
}

fn with_arguments(call: &Call, arguments: Value) -> Arc<Call> {
    Arc::new(Call { arguments, ..call.clone() })
}

fn is_subagent(session: &SessionRef) -> bool {
    session.header().delegation_depth > 0
}

fn agent(session: &SessionRef, mut fields: Value) -> Value {
    (fields["agent_id"], fields["agent_type"]) = (json!(session.id()), json!("general-purpose"));
    fields
}

fn note(text: String) -> Message {
    let text = format!("<hook-output>\n{}\n</hook-output>", text.replace("</hook-output", "<\\/hook-output"));
    Message::user(Source::new("hook").with("form", "notice"), text)
}
