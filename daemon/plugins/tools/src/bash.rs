//! `tool-bash`: runs a command in a new shell and words the result for the model.

use std::{sync::Arc, time::Duration};

use dshd_kernel::Plugin;
use dshd_seams::{
    files::absolute,
    jobs::Jobs,
    sandbox::Escalation,
    shell::{Captured, Left, Ran, Script, Shell, Spill},
    subprocess::{Status, Streams},
    tools::{Call, Output, Tool, ToolError, Tools},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

const DESCRIPTION: &str = "Run a command with `bash -c`. Each call gets a new shell and an empty stdin: variables and \
    `cd` do not carry over. Long output keeps its end. Use the file tools, not this, to read, search and edit.";

/// How programs word the errors that the sandbox causes, in lower case.
const FILE_ERRORS: [&str; 6] =
    ["read-only file system", "permission denied", "operation not permitted", "resource busy", "eacces", "erofs"];
const NETWORK_ERRORS: [&str; 11] = [
    "network is unreachable",
    "could not resolve",
    "couldn't resolve",
    "failure in name resolution",
    "temporary failure resolving",
    "connection refused",
    "connect to server",
    "dns error",
    "eai_again",
    "enetunreach",
    "econnrefused",
];

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    enable_run_in_background: bool,
    /// A command that outlasts its timeout becomes a job. Otherwise its process group is killed.
    promote_on_timeout: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { enable_run_in_background: true, promote_on_timeout: true }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Arguments {
    #[serde(rename = "run_in_background")]
    background: Option<bool>,
    command: String,
    timeout_ms: Option<f64>,
    workdir: Option<String>,
    #[serde(flatten)]
    escalation: Escalation,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("tool-bash", &["tools", "shell"], |ctx, config: Config| async move {
        let shell = ctx.service::<dyn Shell>()?;
        let mut parameters = json!({
            "type": "object",
            "properties": {
                "description": {"type": "string", "description": "What the command does, in a few words for the user."},
                "command": {"type": "string"},
                "timeoutMs": {"type": "number", "description": "How long to wait. Raise it for a long build."},
                "workdir": {"type": "string", "description": "Where to run it. Default: the working directory."},
            },
            "required": ["description", "command"],
        });
        if config.enable_run_in_background {
            parameters["properties"]["run_in_background"] =
                json!({"type": "boolean", "description": "Start it as a job."});
        }
        let run = move |call, arguments| run(shell.clone(), config, call, arguments);
        let tool = Tool::new("bash", DESCRIPTION, Escalation::extend(parameters, true), run).returns(
            "{ exitCode: number | null, stdout: { text: string }, stderr: { text: string }, timedOut: boolean }",
        );
        ctx.service::<dyn Tools>()?.register(&ctx, tool)?;
        Ok(())
    })
}

async fn run(
    shell: Arc<dyn Shell>,
    config: Config,
    call: Arc<Call>,
    arguments: Arguments,
) -> Result<Output, ToolError> {
    let Arguments { background, command, timeout_ms, workdir, escalation } = arguments;
    if command.trim().is_empty() {
        return Err(ToolError::invalid_args("command is blank"));
    }
    if timeout_ms.is_some_and(|ms| ms <= 0.0) {
        return Err(ToolError::invalid_args("timeoutMs must be above 0"));
    }
    let cwd = absolute(&call.session, workdir.as_deref().filter(|dir| !dir.is_empty()).unwrap_or("."))?;
    let policy = escalation.policy(&call, Some(command.clone()), None).await?;
    let script = Script { session: call.session.clone(), text: command, cwd, policy };
    let timeout = timeout_ms.map(|ms| Duration::from_millis(ms.ceil() as u64));
    let jobs = call.session.ctx().get::<dyn Jobs>().filter(|_| config.enable_run_in_background);
    if background == Some(true) {
        let jobs = jobs.ok_or_else(|| ToolError::new("this session has no background jobs"))?;
        jobs.has_room(&call.session)?;
        let child = shell.start(&script, Streams::Output).await.map_err(ToolError::new)?;
        return Ok(Output::text(format!("started background job {}", jobs.adopt(&call, "bash", &script.text, child))));
    }
    // A program that calls the tool expects an exit code, so its commands never become jobs unasked.
    let ran = match jobs
        .filter(|jobs| config.promote_on_timeout && call.id == call.root_id && jobs.has_room(&call.session).is_ok())
    {
        None => shell.run(&script, timeout, &call.cancel).await.map_err(ToolError::new)?,
        Some(jobs) => match shell.run_or_leave(&script, timeout, &call.cancel).await.map_err(ToolError::new)? {
            Ok(ran) => ran,
            Err(Left { stdout, stderr, timeout, child }) => {
                let (id, ms) = (jobs.adopt(&call, "bash", &script.text, child), timeout.as_millis());
                let marker = format!("[still running after {ms}ms; moved to background job {id}]");
                return Ok(Output::text(lines(
                    &stdout,
                    &stderr,
                    [marker, "Follow it with job_output, or end it with job_kill.".into()],
                )));
            }
        },
    };
    if let Status::Lost(why) = ran.exit.status {
        return Err(ToolError::outcome_unknown(why));
    }
    let denials = denials(&script, &ran);
    let output = Output::text(render(&ran, &denials)).meta(json!({"cwd": script.cwd.to_string_lossy()}));
    Ok(Output { is_error: ran.cancelled, ..output }.value(value(&script, ran, !denials.is_empty())))
}

/// The kernel does not say which errors it caused, so they are known by their wording.
fn denials(script: &Script, ran: &Ran) -> Vec<String> {
    let Script { policy, session, .. } = script;
    if !policy.is_confined() {
        return Vec::new();
    }
    // The output of a command that succeeded is more likely a file that mentions such errors.
    let in_stdout = ran.exit.status != Status::Code(0) || script.text.contains("2>&1") || script.text.contains("|&");
    let text =
        [ran.stderr.text.as_str(), if in_stdout { &ran.stdout.text } else { "" }].join("\n").to_ascii_lowercase();
    let mentions = |errors: &[&str]| errors.iter().any(|error| text.contains(error));
    let mut notices: Vec<_> = ran.exit.undone.iter().map(|change| format!("[sandbox: {change}]")).collect();
    notices.extend((!notices.is_empty() || mentions(&FILE_ERRORS)).then(|| policy.file_notice(&**session)));
    notices.extend((!policy.network && mentions(&NETWORK_ERRORS)).then(|| policy.network_notice(&**session)));
    notices
}

fn render(ran: &Ran, denials: &[String]) -> String {
    let ending = match &ran.exit.status {
        _ if ran.cancelled => Some("[cancelled]".into()),
        _ if ran.timed_out => Some(format!("[timed out after {}ms; the command was killed]", ran.timeout.as_millis())),
        Status::Code(0) => None,
        Status::Code(code) => Some(format!("[exit code: {code}]")),
        Status::Signal { name, .. } => Some(format!("[killed by signal: {name}]")),
        Status::Lost(why) => Some(format!("[{why}]")),
    };
    lines(&ran.stdout, &ran.stderr, denials.iter().cloned().chain(ending))
}

/// Both streams, then each marker on a line of its own.
fn lines(stdout: &Captured, stderr: &Captured, markers: impl IntoIterator<Item = String>) -> String {
    let mut text = String::new();
    let mut add = |part: &str| {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text.push_str(part);
    };
    if stdout.text.is_empty() && stderr.text.is_empty() {
        add("(no output)");
    }
    for (heading, stream) in [(None, stdout), (Some("[stderr]"), stderr)] {
        if !stream.text.is_empty() {
            [heading, Some(&stream.text), truncation(stream).as_deref()].into_iter().flatten().for_each(&mut add);
        }
    }
    markers.into_iter().for_each(|marker| add(&marker));
    text
}

fn truncation(stream: &Captured) -> Option<String> {
    stream.truncated.then(|| match &stream.spill {
        Some(Spill { path, complete: true }) => format!("[output truncated; full output: {}]", path.display()),
        Some(Spill { path, complete: false }) => format!("[output truncated; its start: {}]", path.display()),
        None => "[output truncated]".into(),
    })
}

/// The result for a program that calls the tool.
fn value(script: &Script, ran: Ran, denied: bool) -> Value {
    let stream = |stream: Captured| json!({"text": stream.text, "truncated": stream.truncated});
    let (code, signal) = match ran.exit.status {
        Status::Code(code) => (Some(code), None),
        Status::Signal { name, .. } => (None, Some(name)),
        Status::Lost(_) => (None, None),
    };
    json!({
        "kind": "foreground",
        "cwd": script.cwd.to_string_lossy(),
        "exitCode": code,
        "signal": signal,
        "timedOut": ran.timed_out,
        "aborted": ran.cancelled,
        "timeoutMs": ran.timeout.as_millis() as u64,
        "stdout": stream(ran.stdout),
        "stderr": stream(ran.stderr),
        "sandbox": {"mode": script.policy.mode, "denied": denied},
    })
}
