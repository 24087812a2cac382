//! Services that a guest provides: its own, for other guests, and those built-in ones that have a JSON face.

use std::{path::Path, sync::Arc};

use dshd_kernel::Service;
use dshd_protocol::{
    Env, Message,
    events::{Answer as UserAnswer, EndReason, Failure, Question},
};
use dshd_seams::{
    agent::{AgentLoop, Step},
    approval::Questions,
    async_trait,
    credentials::{Credential, Credentials},
    tools::{Call, ToolError},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    Answer, Bridge, Error, Result,
    bridge::{Frame, Request, later, now},
    events::step,
    returned,
    tools::exec,
};

/// Its handler gets a method's name and then that method's arguments.
struct Provided {
    bridge: Arc<Bridge>,
    handler: String,
    shape: Shape,
}

#[derive(serde::Serialize, Deserialize)]
struct Shape {
    #[serde(default)]
    methods: Vec<String>,
    /// The members that are not functions, as they were when it was provided.
    #[serde(default)]
    data: Map<String, Value>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// Provided by a guest, these would be of no use to the plugins that inject them.
const RUST_ONLY: &[&str] = &[
    "approval",
    "attachments",
    "commands",
    "fs",
    "http",
    "jobs",
    "llm",
    "lsp",
    "profile",
    "runtime",
    "sandbox",
    "sandboxPolicy",
    "sessionIndex",
    "sessionPersistence",
    "sessions",
    "shell",
    "subagents",
    "subprocess",
    "systemPrompt",
    "tokenMeter",
    "tools",
    "web",
];

pub fn provide(request: Request) -> Result<Answer> {
    let (Named { name }, shape, bridge) = (request.parse()?, request.parse::<Shape>()?, &request.bridge);
    let handler = request.params["handler"].as_str().unwrap_or(&name).to_owned();
    let (service, ctx) = (Arc::new(Provided { bridge: bridge.clone(), handler, shape }), &bridge.ctx);
    let built_in = |method: &str| {
        bridge.refuse_if_confined(&format!("provide `{name}`"))?;
        let has_it = service.shape.methods.iter().any(|own| own == method);
        has_it.then(|| service.clone()).ok_or_else(|| Error::new(format!("`{name}` needs a method `{method}`")))
    };
    let provision = match &*name {
        <dyn AgentLoop>::NAME => ctx.provide::<dyn AgentLoop>(built_in("turn")?),
        <dyn Credentials>::NAME => ctx.provide::<dyn Credentials>(built_in("find")?),
        <dyn Questions>::NAME => ctx.provide::<dyn Questions>(built_in("ask")?),
        _ if RUST_ONLY.contains(&&*name) => {
            let ours = "agentLoop, credentials and userQuestions";
            return Err(Error::new(format!("only a Rust plugin can provide `{name}`; others can provide {ours}")));
        }
        _ => {
            if ctx.get_any(&name).is_some() {
                bridge.refuse_if_confined(&format!("replace the service `{name}`"))?;
            }
            ctx.provide_any(&name, service.clone(), || true)
        }
    };
    bridge.keep([provision?.effect])
}

/// Another guest's service. A confined guest would borrow the rights of any that is not confined too.
fn find(request: &Request) -> Result<Option<Arc<Provided>>> {
    let (Named { name }, ctx) = (request.parse()?, &request.bridge.ctx);
    let Some(any) = ctx.service_any(&name).ok().or_else(|| ctx.get_any(&name)) else { return Ok(None) };
    let found = any.downcast::<Provided>().ok();
    if found.as_ref().is_some_and(|found| !found.bridge.is_confined()) {
        request.bridge.refuse_if_confined(&format!("use the service `{name}`"))?;
    }
    Ok(found)
}

/// The shape of a service, which is empty for a built-in one; `null` if there is none.
pub fn get(request: Request) -> Result<Answer> {
    let (Named { name }, ctx) = (request.parse()?, &request.bridge.ctx);
    match find(&request)? {
        Some(found) => now(&found.shape),
        None => now((ctx.service_any(&name).is_ok() || ctx.get_any(&name).is_some()).then(|| json!({}))),
    }
}

pub fn call(request: Request) -> Result<Answer> {
    #[derive(Deserialize)]
    struct Params {
        name: String,
        method: String,
        #[serde(default)]
        args: Vec<Value>,
    }
    let Params { name, method, args } = request.parse()?;
    let service = find(&request)?.ok_or_else(|| Error::new(format!("no plugin provides the service `{name}`")))?;
    if !service.shape.methods.contains(&method) {
        return Err(Error::new(format!("the service `{name}` has no method `{method}`")));
    }
    Ok(later(async move { service.invoke(Frame::default(), &method, args).await }))
}

impl Provided {
    async fn invoke(&self, frame: Frame, method: &str, args: Vec<Value>) -> Result<Value> {
        self.bridge.call_in(frame, &self.handler, [method.into()].into_iter().chain(args).collect()).await
    }
}

#[async_trait]
impl AgentLoop for Provided {
    async fn turn(&self, at: Step, messages: Vec<Message>) -> EndReason {
        let (args, frame) = (vec![step(&at), json!(messages)], Frame::until(&at.cancel).about(Arc::new(at)));
        match self.invoke(frame, "turn", args).await.and_then(|reason| returned::<Option<_>>(&reason)) {
            Ok(reason) => reason.unwrap_or(EndReason::Completed),
            Err(Error { code: Some(code), message, .. }) => Failure::new(&code, message).into(),
            Err(error) => Failure::new("PLUGIN", self.bridge.blame("`agentLoop.turn`", error)).into(),
        }
    }
}

#[async_trait]
impl Credentials for Provided {
    async fn find(
        &self,
        _: &Env,
        workspace: &Path,
        names: &[&str],
    ) -> std::result::Result<Option<Credential>, Failure> {
        #[derive(Deserialize)]
        struct Found {
            name: String,
            secret: String,
        }
        let args = vec![json!({"names": names, "workspace": workspace.to_string_lossy()})];
        let found = self.invoke(Frame::default(), "find", args).await.and_then(|found| {
            // The usual message would quote the value.
            returned::<Option<Found>>(&found).map_err(|_| Error::new("it must return `{name, secret}` or nothing"))
        });
        let found = found.map_err(|error| Failure::new("PLUGIN", self.bridge.blame("`credentials.find`", error)))?;
        let source = format!("plugin `{}`", self.bridge.name());
        Ok(found.map(|Found { name, secret }| Credential { name, secret: secret.into(), source }))
    }
}

#[async_trait]
impl Questions for Provided {
    async fn ask(&self, call: &Call, questions: Vec<Question>) -> std::result::Result<Vec<UserAnswer>, ToolError> {
        let answers = self.invoke(Frame::until(&call.cancel), "ask", vec![json!(questions), exec(call)]).await;
        answers.and_then(|answers| returned(&answers)).map_err(ToolError::new)
    }
}
