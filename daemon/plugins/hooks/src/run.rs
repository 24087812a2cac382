//! Runs the hooks of one event, and adds up what they say.

use std::{sync::Arc, time::Duration};

use dshd_kernel::Fault;
use dshd_protocol::{
    events::{HookOutcome, HookResult, RequestContext, SandboxMode},
    notifications::Level,
    ssh::quote,
};
use dshd_seams::{
    SessionRef,
    sandbox::Policy,
    shell::{Script, Shell},
    subprocess::{Reader, Status, Streams},
};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Hooks, settings::Hook, sources::Loaded};

/// Of each stream.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// Of each text that reaches the model.
const MAX_TEXT_BYTES: usize = 10_000;
/// How long a process that a hook left behind may keep its output open.
const LINGER: Duration = Duration::from_millis(100);

/// What the hooks said. Blocking beats asking, and asking beats allowing.
#[derive(Default)]
pub struct Verdict {
    pub block: Option<String>,
    pub ask: Option<String>,
    /// The turn must end, for this reason.
    pub halt: Option<String>,
    /// For the model.
    pub context: Vec<String>,
    pub updated_input: Option<Value>,
}

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Hooks {
    /// Runs the matching hooks side by side. `fields` join the input that every event has.
    pub async fn fire(&self, session: &SessionRef, event: &str, names: &[String], mut fields: Value) -> Verdict {
        let loaded = self.state(session).lock().loaded.clone();
        let mut hooks = Vec::<&Hook>::new();
        for hook in loaded.trusted().filter(|hook| hook.event == event && hook.matches(names, &fields["tool_input"])) {
            hooks.extend(hooks.iter().all(|other| other.command != hook.command).then_some(hook));
        }
        if hooks.is_empty() {
            return Verdict::default();
        }
        let policy = Policy::of(session);
        let turn = session.projection().turn;
        for (key, value) in [
            ("hook_event_name", json!(event)),
            ("session_id", json!(session.id())),
            ("turn_id", json!(turn.to_string())),
            ("transcript_path", Value::Null),
            ("cwd", json!(session.cwd().to_string_lossy())),
            ("model", json!(session.latest::<RequestContext>().map(|context| context.model).unwrap_or_default())),
            ("permission_mode", json!(if policy.is_confined() { "default" } else { "bypassPermissions" })),
        ] {
            fields[key] = value;
        }
        let input: Arc<str> = format!("{fields}\n").into();
        let (detached, hooks): (Vec<_>, Vec<_>) = hooks.into_iter().partition(|hook| hook.is_async);
        let start = |hook: &Hook| {
            let limit = hook.timeout.unwrap_or(Duration::from_millis(self.config.default_timeout_ms));
            execute(self.script(session, &loaded, &policy, hook), input.clone(), limit)
        };
        for work in detached.into_iter().map(start) {
            let _ = session.ctx().spawn(async { drop(work.await) });
        }
        let mut verdict = Verdict::default();
        for (ran, hook) in join_all(hooks.iter().map(|hook| start(hook))).await.into_iter().zip(hooks) {
            let (outcome, text) = match ran.and_then(|ran| verdict.add(session, event, ran)) {
                Ok(None) => (HookOutcome::Passed, None),
                Ok(Some(reason)) => (HookOutcome::Blocked, Some(reason)),
                Err(fault) => {
                    session.notice(
                        "hooks",
                        Level::Warning,
                        format!("the {event} hook {:?} failed: {fault}", hook.command),
                    );
                    (HookOutcome::Failed, Some(fault.to_string()))
                }
            };
            session.log(&HookResult { event: event.into(), command: hook.command.clone(), outcome, text });
        }
        verdict
    }

    fn script(&self, session: &SessionRef, loaded: &Loaded, policy: &Arc<Policy>, hook: &Hook) -> Script {
        let project = quote(&loaded.project.to_string_lossy());
        let root = self.config.plugin_root.iter().map(|root| format!(" CLAUDE_PLUGIN_ROOT={}", quote(root)));
        let text = format!("export CLAUDE_PROJECT_DIR={project}{}; {}", root.collect::<String>(), hook.command);
        let mode = if self.config.sandbox { policy.mode } else { SandboxMode::DangerFullAccess };
        Script {
            session: session.clone(),
            text,
            cwd: session.cwd(),
            policy: Policy { mode, ..Policy::clone(policy) }.into(),
        }
    }
}

impl Verdict {
    /// Takes in one hook's answer, and gives its reason if it blocks.
    fn add(
        &mut self,
        session: &SessionRef,
        event: &str,
        Ran { code, stdout, stderr }: Ran,
    ) -> Result<Option<String>, Fault> {
        let answer = serde_json::from_str(&stdout).ok().filter(Value::is_object);
        if answer.is_none() && ![0, 2].contains(&code) {
            return Err(format!("exit code {code}: {}", cut(&stderr)).into());
        }
        if answer.is_none() && code == 0 && ["SessionStart", "SubagentStart", "UserPromptSubmit"].contains(&event) {
            self.context.extend(text(&stdout.into()));
        }
        let answer: Value = answer.unwrap_or_default();
        let own = &answer["hookSpecificOutput"];
        let reasons =
            [&own["permissionDecisionReason"], &own["decision"]["message"], &answer["reason"], &answer["stopReason"]];
        let reason = reasons.into_iter().find_map(text).or(text(&stderr.into())).unwrap_or("no reason given".into());
        self.context.extend(text(&own["additionalContext"]));
        self.updated_input =
            own.get("updatedInput").filter(|input| input.is_object()).cloned().or(self.updated_input.take());
        text(&answer["systemMessage"]).into_iter().for_each(|text| session.notice("hooks", Level::Warning, text));
        if own["permissionDecision"] == "ask" {
            self.ask = Some(reason.clone());
        }
        if answer["continue"] == false {
            self.halt = text(&answer["stopReason"]).or(Some(reason.clone()));
        }
        let denies = own["permissionDecision"] == "deny" || own["decision"]["behavior"] == "deny";
        if code == 2 || denies || answer["decision"] == "block" {
            self.block = Some(self.block.take().map_or(reason.clone(), |earlier| format!("{earlier}\n{reason}")));
            return Ok(Some(reason));
        }
        Ok(None)
    }
}

fn text(value: &Value) -> Option<String> {
    Some(cut(value.as_str()?).to_owned()).filter(|text| !text.is_empty())
}

fn cut(text: &str) -> &str {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].trim()
}

/// Dropping this stops the hook.
async fn execute(script: Script, input: Arc<str>, limit: Duration) -> Result<Ran, Fault> {
    let shell = script.session.ctx().get::<dyn Shell>().ok_or("no plugin provides `shell`")?;
    let child = shell.start(&script, Streams::Pipes).await?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let feed = async {
        // A hook need not read its input.
        if let Some(mut stdin) = child.stdin {
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let ended = async {
        tokio::select! {
            _ = async { tokio::join!(feed, drain(child.stdout, &mut stdout), drain(child.stderr, &mut stderr)) } => {}
            () = async { drop(child.process.wait().await); tokio::time::sleep(LINGER).await } => {}
        }
        child.process.wait().await.status
    };
    let code = match tokio::time::timeout(limit, ended).await.map_err(|_| format!("it ran for over {limit:?}"))? {
        Status::Code(code) => code,
        Status::Signal { name, .. } => return Err(format!("it was killed by {name}").into()),
        Status::Lost(why) => return Err(why.into()),
    };
    Ok(Ran { code, stdout: String::from_utf8_lossy_owned(stdout), stderr: String::from_utf8_lossy_owned(stderr) })
}

async fn drain(stream: Option<Reader>, into: &mut Vec<u8>) {
    let Some(mut stream) = stream else { return };
    let mut head = (&mut stream).take(MAX_OUTPUT_BYTES);
    while let Ok(1..) = head.read_buf(into).await {}
    let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
}
