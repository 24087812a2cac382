//! `code-mode`: the tool `run_code`, with which the model calls the other tools from a program.

mod sdk;

use std::{sync::Arc, time::Duration};

use dshd_kernel::{Next, Plugin};
use dshd_protocol::{
    Block,
    events::{Dispatch, DispatchStart},
};
use dshd_seams::{
    CancellationToken,
    prompt::{Assembly, Rendered},
    tools::{Call, Mode, Output, Tool, ToolError, Tools},
    unless_cancelled,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::program::{self, Ended, Program};

const NAME: &str = "run_code";
const DESCRIPTION: &str = "Run TypeScript that calls the tools declared in the system prompt. You get only what it \
    prints and returns, so do several steps in one program and keep to what you need.";
const MAX_PARALLEL_READS: u32 = 10;
const MAX_IMAGES: usize = 20;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// For a call that gives none.
    timeout_ms: u64,
    max_timeout_ms: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self { timeout_ms: 120_000, max_timeout_ms: 600_000 }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Args {
    code: String,
    timeout_ms: Option<f64>,
}

/// One program's calls.
struct Dispatcher {
    tools: Arc<dyn Tools>,
    outer: Arc<Call>,
    stop: CancellationToken,
    /// Calls start in the program's order. One that only reads takes a permit, and any other takes them all.
    turns: Semaphore,
    /// What inner calls give that a program cannot pass on: images, and the end of the turn.
    passed_on: Mutex<Output>,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("code-mode", &["tools"], |ctx, config: Config| async move {
        let tools = ctx.service::<dyn Tools>()?;
        let properties = json!({
            "code": {"type": "string", "description": "The body of an async function."},
            "description": {"type": "string", "description": "A few words for the user."},
            "timeoutMs": {"type": "number", "description": format!("By default {}.", config.timeout_ms)},
        });
        let parameters = json!({"type": "object", "properties": properties, "required": ["code", "description"]});
        let inner = tools.clone();
        let tool = Tool::new(NAME, DESCRIPTION, parameters, move |call, args| run(inner.clone(), config, call, args));
        tools.register(&ctx, tool)?;
        // Outermost, so that it declares the tools that the other listeners leave.
        ctx.listen().prepend(true).around(move |assembly: Assembly, next: Next<Assembly>| {
            let tools = tools.clone();
            async move { present(&*tools, next.run(assembly).await) }
        })?;
        Ok(())
    })
}

fn present(tools: &dyn Tools, mut assembly: Assembly) -> Assembly {
    if tools.mode(&assembly.session) == Mode::Native {
        assembly.tools.retain(|tool| tool.name != NAME);
    } else {
        let others = assembly.tools.extract_if(.., |tool| tool.name != NAME).collect();
        let plugin = tools.get(assembly.session.ctx(), NAME).map(|own| own.plugin.clone()).unwrap_or_default();
        let text = sdk::section(tools, &assembly.session, others);
        assembly.sections.push(Rendered { name: "code-mode".into(), text, plugin });
    }
    assembly
}

async fn run(tools: Arc<dyn Tools>, config: Config, call: Arc<Call>, args: Args) -> Result<Output, ToolError> {
    let session = call.session.clone();
    if tools.mode(&session) == Mode::Native || call.id != call.root_id {
        return Err(ToolError::coded("ToolNotFoundError", "UNKNOWN_TOOL", "run_code is not available here"));
    } else if args.timeout_ms.is_some_and(|limit| limit < 1.0) {
        return Err(ToolError::invalid_args("timeoutMs must be 1 or more"));
    }
    let limit =
        Duration::from_millis(args.timeout_ms.map_or(config.timeout_ms, |it| it as u64).min(config.max_timeout_ms));
    let names = tools.list(session.ctx()).iter().map(|tool| tool.schema.name.clone()).filter(|it| it != NAME).collect();
    let globals = include_str!("globals.js");
    let program = Program { source: args.code, globals, data: names, busy_limit: limit, time_limit: limit };

    let (stop, turns) = (call.cancel.child_token(), Semaphore::new(MAX_PARALLEL_READS as usize));
    let (dispatcher, mut count) = (Dispatcher { tools, outer: call, stop, turns, passed_on: Mutex::default() }, 0);
    let Ended { output, result } = program::run(&session, program, &dispatcher.stop, |name, arguments| {
        count += 1;
        dispatcher.call(count, name, arguments)
    })
    .await;

    let Output { content: images, ends_turn, .. } = dispatcher.passed_on.into_inner();
    let mut answer = match result {
        Ok(None) if output.is_empty() => Output::text("(run_code completed with no output)"),
        Ok(None) => Output::text(output.trim_end()),
        Ok(Some(json)) => Output::text(output + &serde_json::from_str::<String>(&json).unwrap_or(json)),
        Err(problem) => {
            let printed = if output.is_empty() { "" } else { "\nIt had printed:\n" };
            let message = format!("the program failed: {problem}{printed}{}", output.trim_end());
            ToolError::coded("CodeRunFailedError", "CODE_RUN_FAILED", message).into()
        }
    };
    answer.content.extend(images);
    Ok(Output { ends_turn, ..answer })
}

impl Dispatcher {
    async fn call(&self, number: u32, name: String, arguments: Value) -> Result<Value, ToolError> {
        let Call { session, id: parent, root_id, .. } = &*self.outer;
        if !arguments.is_object() {
            return Err(ToolError::invalid_args(format!("{name} takes one object")));
        }
        let read_only = self.tools.get(session.ctx(), &name).is_some_and(|tool| tool.read_only);
        let turn = self.turns.acquire_many(if read_only { 1 } else { MAX_PARALLEL_READS });
        let _turn = unless_cancelled(&self.stop, turn).await.ok_or_else(ToolError::not_started)?;

        let id = format!("{parent}:ptc:{number}");
        let start = DispatchStart {
            root_call_id: root_id.clone(),
            parent_call_id: parent.clone(),
            sub_call_id: id.clone(),
            name: name.clone(),
            arguments: arguments.clone(),
        };
        session.log(&start);
        // A read that a crash keeps out of the log has changed nothing, so it need not wait for the disk.
        if !read_only {
            session.flush().await.map_err(ToolError::new)?;
        }
        let call =
            Call { session: session.clone(), id, root_id: root_id.clone(), name, arguments, cancel: self.stop.clone() };
        let Output { content, is_error, error, meta, value, ends_turn } = self.tools.execute(call.into()).await;
        let ended =
            Dispatch { call: start, is_error, content, error, meta: meta.as_ref().filter(|_| !read_only).cloned() };
        session.log(&ended);

        let mut passed_on = self.passed_on.lock();
        let room = MAX_IMAGES - passed_on.content.len();
        passed_on
            .content
            .extend(ended.content.iter().filter(|it| matches!(it, Block::Image { .. })).take(room).cloned());
        passed_on.ends_turn |= ends_turn;
        if is_error {
            let text = Block::join(&ended.content);
            return Err(ToolError { message: text.trim_prefix("Error: ").into(), code: ended.error });
        }
        Ok(value.or(meta).unwrap_or_else(|| Block::join(&ended.content).into()))
    }
}
