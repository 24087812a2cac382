//! `tool-bash-persistent`: a `bash` tool with one shell for the whole session.

use std::{sync::Arc, time::Duration};

use dshd_kernel::Plugin;
use dshd_protocol::new_id;
use dshd_seams::{
    sandbox::Policy,
    shell::{Script, Shell},
    subprocess::Streams,
    tools::{Call, Output, Tool, ToolError, Tools},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::{
    console::{Console, Screen, ending, exceeds, marked, plain},
    parameters,
};

const MAX_CHARS: usize = 16_000;
/// Room for that many characters, and for the marker after them.
const MAX_BYTES: usize = 4 * MAX_CHARS + 64;
const CLIPPED: &str = "<response clipped><NOTE>Narrow the command, or send its output to a file.</NOTE>";
const RESET: &str = "[the shell was reset: its directory and variables are gone]";

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    timeout_ms: u64,
    /// What the model is told of the tool.
    description: String,
}

impl Default for Config {
    fn default() -> Self {
        let description = "Run a command in this session's bash. The directory and variables carry over from call to \
            call. Stdin is empty. Put `&` after anything that does not end by itself.";
        Self { timeout_ms: 300_000, description: description.into() }
    }
}

#[derive(Deserialize)]
struct Arguments {
    command: String,
}

/// A call takes the shell out, and puts it back only if it is fit for the next.
#[derive(Default)]
struct Kept(tokio::sync::Mutex<Option<(Console, Arc<Policy>)>>);

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("tool-bash-persistent", &["tools", "shell"], |ctx, config: Config| async move {
        let (shell, timeout) = (ctx.service::<dyn Shell>()?, Duration::from_millis(config.timeout_ms));
        let schema = parameters(json!({"command": {"type": "string"}}), &["command"]);
        let run = move |call, Arguments { command }| run(shell.clone(), call, command, timeout);
        ctx.service::<dyn Tools>()?.register(&ctx, Tool::new("bash", &config.description, schema, run))?;
        Ok(())
    })
}

async fn run(shell: Arc<dyn Shell>, call: Arc<Call>, command: String, timeout: Duration) -> Result<Output, ToolError> {
    let (session, policy, kept) = (call.session.clone(), Policy::of(&call.session), call.session.local::<Kept>());
    let mut kept = kept.0.lock().await;
    let is_fit = |(console, old): &(Console, Arc<Policy>)| {
        console.screen.borrow().exit.is_none() && !exceeds(old, &policy) && !exceeds(&policy, old)
    };
    let notice = if kept.as_ref().is_some_and(|kept| !is_fit(kept)) { format!("{RESET}\n") } else { String::new() };
    let (console, policy) = match kept.take().filter(is_fit) {
        Some(kept) => kept,
        None => {
            // The marker has a descriptor of its own, so that a command may redirect the shell's output.
            let script = Script { cwd: session.cwd(), session, text: "exec bash -s 2>&1 19>&1".into(), policy };
            (Console::new(shell.start(&script, Streams::Pipes).await.map_err(ToolError::new)?), script.policy)
        }
    };

    let (marker, from) = (new_id(), console.mark(MAX_BYTES));
    let (head, tail) = marker.split_at(8);
    let quoted = command.replace('\'', r"'\''");
    // In two parts, so that `set -x` cannot print it early.
    console.write(&format!("eval '{quoted}' </dev/null; builtin printf '%s%s %d\\n' {head} {tail} $? >&19\n")).await?;
    let mut code = None;
    let is_done = |screen: &Screen| {
        let recent = String::from_utf8_lossy(screen.since(from.max(screen.end().saturating_sub(64 << 10))));
        code = recent
            .split_once(&marker)
            .and_then(|(_, rest)| rest.split_once('\n'))
            .map(|(code, _)| code.trim().to_owned());
        code.is_some()
    };
    let waited = call.cancel.run_until_cancelled(tokio::time::timeout(timeout, console.until(is_done))).await;
    let exit = console.screen.borrow().exit.clone();
    let all = plain(&console.screen.borrow().head);
    let text = all.split(&marker).next().unwrap_or_default();
    let text = match text.char_indices().nth(MAX_CHARS) {
        Some((at, _)) => format!("{}\n{CLIPPED}", &text[..at]),
        // Colours and progress bars take up bytes and leave few characters.
        None if !all.contains(&marker) && console.screen.borrow().head.len() == MAX_BYTES => {
            marked(text.into(), CLIPPED)
        }
        None => text.into(),
    };
    let outcome = match (code, exit) {
        (Some(code), _) => {
            *kept = Some((console, policy));
            format!("[Command finished with exit code {code}]")
        }
        (None, Some(exit)) => format!("[shell exited: {}]\n{RESET}", ending(&exit).replace("exit code:", "code")),
        (None, None) if waited.is_some() => format!("[Command timed out or OOM]\n{RESET}"),
        (None, None) => return Err(ToolError::new(marked(text, RESET))),
    };
    Ok(Output::text(marked(notice + &text, &outcome)))
}
