//! Tools, and the pipeline that every call passes.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use dshd_kernel::{BoxFuture, Ctx, Effect, Error};
use dshd_protocol::{Block, ToolSchema, events::ErrorCode};
use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{CancellationToken, SessionRef};

services!("tools" => dyn Tools);

#[async_trait]
pub trait Tools: Send + Sync + 'static {
    fn register(&self, ctx: &Ctx, tool: Tool) -> Result<Effect, Error>;

    fn get(&self, ctx: &Ctx, name: &str) -> Option<Arc<Tool>>;

    /// Sorted by name.
    fn list(&self, ctx: &Ctx) -> Vec<Arc<Tool>>;

    fn mode(&self, session: &SessionRef) -> Mode;

    /// Runs [`PreExecute`], [`Execute`] and [`PostExecute`]. Every failure, a panic too, becomes a result.
    /// The tool of a cancelled call does not start.
    async fn execute(&self, call: Arc<Call>) -> Output;
}

/// How the model is offered its tools.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Each as a function of the model's API.
    Native,
    /// As functions for a program that it writes.
    Code,
}

pub struct Tool {
    pub schema: Arc<ToolSchema>,
    /// It changes nothing, so neighbouring calls of such tools run at the same time.
    pub read_only: bool,
    /// For the timeout guard to enforce. `None`: the tool minds its own time.
    pub timeout: Option<Duration>,
    /// The TypeScript type of what a program gets from it: see [`Output::value`].
    pub returns: Option<String>,
    /// Who supplies it. Empty: the row that registers it.
    pub plugin: String,
    pub run: Box<dyn Fn(Arc<Call>) -> BoxFuture<'static, Output> + Send + Sync>,
}

#[derive(Clone)]
pub struct Call {
    pub session: SessionRef,
    pub id: String,
    /// The model's own call, if this one was made from inside it; else `id`.
    pub root_id: String,
    pub name: String,
    /// Always an object.
    pub arguments: Value,
    /// After this fires, the call has a moment to return what it has. Then its future is dropped.
    pub cancel: CancellationToken,
}

/// What a call gave. A failure is an output too, since the model reads it.
#[derive(Debug, Clone, Default)]
pub struct Output {
    pub content: Vec<Block>,
    pub is_error: bool,
    pub error: Option<ErrorCode>,
    /// Logged for user interfaces; the model never sees it.
    pub meta: Option<Value>,
    /// What a program that calls the tool gets. Not logged. Absent: `meta`, or else the text.
    pub value: Option<Value>,
    /// The turn is complete after this step, without another request.
    pub ends_turn: bool,
}

/// A failure, which the model reads as `Error: <message>`.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct ToolError {
    pub message: String,
    pub code: Option<ErrorCode>,
}

impl Tool {
    /// A tool whose arguments must deserialize as `A`. `parameters` is their JSON Schema.
    pub fn new<A, F>(
        name: &str,
        description: &str,
        parameters: Value,
        run: impl Fn(Arc<Call>, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        F: Future<Output = Result<Output, ToolError>> + Send + 'static,
    {
        let parameters = serde_json::value::to_raw_value(&parameters).expect("a value is JSON");
        let run = move |call: Arc<Call>| {
            let work = serde_path_to_error::deserialize(&call.arguments).map(|arguments| run(call.clone(), arguments));
            async move { work.map_err(ToolError::invalid_args)?.await }
                .map(|result| result.unwrap_or_else(Output::from))
                .boxed()
        };
        let schema = Arc::new(ToolSchema { name: name.into(), description: description.into(), parameters });
        Self { schema, read_only: false, timeout: None, returns: None, plugin: String::new(), run: Box::new(run) }
    }

    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    pub fn returns(self, typescript: &str) -> Self {
        Self { returns: Some(typescript.into()), ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

impl Output {
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: vec![Block::text(text)], ..Self::default() }
    }

    pub fn meta(self, meta: Value) -> Self {
        Self { meta: Some(meta), ..self }
    }

    pub fn value(self, value: Value) -> Self {
        Self { value: Some(value), ..self }
    }
}

impl ToolError {
    /// The call may or may not have taken effect.
    pub fn outcome_unknown(message: String) -> Self {
        Self::coded("ToolOutcomeUnknownError", "TOOL_OUTCOME_UNKNOWN", message)
    }

    pub fn not_started() -> Self {
        Self::coded("AbortError", "ABORTED_BEFORE_DISPATCH", "the call was cancelled before it started")
    }

    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), code: None }
    }

    /// With a name such as `FsError` and a stable code such as `FS_NOT_FOUND`, for the log.
    pub fn coded(name: &str, code: &str, message: impl ToString) -> Self {
        Self { code: Some(ErrorCode { name: name.into(), code: code.into() }), ..Self::new(message) }
    }

    pub fn invalid_args(problem: impl std::fmt::Display) -> Self {
        Self::coded("ToolArgsError", "INVALID_ARGS", format!("invalid arguments: {problem}"))
    }
}

impl From<ToolError> for Output {
    fn from(error: ToolError) -> Self {
        Self { is_error: true, error: error.code, ..Self::text(format!("Error: {}", error.message)) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Allow,
    Deny(String),
    /// Runs only if the user approves, for this reason.
    Ask(String),
}

/// Decides whether a call runs.
pub struct PreExecute(pub Arc<Call>);

/// Around the tool itself. A listener may pass on another call, such as one with a deadline.
pub struct Execute {
    pub call: Arc<Call>,
    pub tool: Arc<Tool>,
}

/// May change what the model gets.
pub struct PostExecute {
    pub call: Arc<Call>,
    pub output: Output,
}

/// A call has its final output, whether it ran or not.
pub struct Finished {
    pub call: Arc<Call>,
    pub output: Output,
}

event!(Waterfall "tools/pre-execute": PreExecute, Output = Decision);
event!(Waterfall "tools/execute": Execute, Output = Output);
event!(Waterfall "tools/post-execute": PostExecute, Output = Output);
event!(Signal "tools/result": Finished, Answer = ());
