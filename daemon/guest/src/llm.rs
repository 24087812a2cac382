//! A guest's model adapters, and its own model calls.

use std::sync::Arc;

use dshd_protocol::{Block, Message, Role, Source, ToolSchema, Usage, events::*, new_id};
use dshd_seams::{
    SessionRef,
    agent::Step,
    async_trait,
    draft::Draft,
    history::History,
    llm::{self, Adapter, Llm, Model, Prepared, Purpose, Reply},
    step::{log_request, log_system_prompt},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Answer, Bridge, Error, Result,
    bridge::{Frame, Request, later, now, visible},
    session::{agent, message},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Route {
    provider: String,
    handler: String,
    /// The first is the default. Any other name is passed on too.
    #[serde(default)]
    models: Vec<String>,
    context_window: Option<u64>,
    #[serde(default)]
    takes_images: bool,
}

struct GuestAdapter(Arc<Bridge>, Route);

/// An answer that a guest is streaming.
struct Streaming(Draft, Mutex<Reply>);

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum Chunk {
    TextDelta { text: String },
    ReasoningDelta { text: String },
    ToolCall { id: Option<String>, name: String, arguments: Value },
    Usage { usage: Usage },
    Finish { reason: EndReason },
}

pub fn register(request: Request) -> Result<Answer> {
    let (route, bridge) = (request.parse::<Route>()?, request.bridge);
    let (provider, adapter) = (route.provider.clone(), Arc::new(GuestAdapter(bridge.clone(), route)));
    bridge.keep([bridge.service::<dyn Llm>()?.register(&bridge.ctx, &provider, adapter)?])
}

#[async_trait]
impl Adapter for GuestAdapter {
    fn resolve(&self, choice: &ModelChoice) -> std::result::Result<Model, Failure> {
        let Route { provider, models, context_window, takes_images, .. } = &self.1;
        let config = ModelConfig {
            provider: provider.clone(),
            model: choice.model.as_ref().or(models.first()).unwrap_or(provider).clone(),
            max_tokens: choice.max_tokens.map(Into::into),
            reasoning_effort: choice.reasoning_effort.clone(),
        };
        Ok(Model { config, context_window: context_window.unwrap_or(128_000), takes_images: *takes_images })
    }

    async fn stream(&self, request: &llm::Request, draft: &Draft) -> std::result::Result<Reply, Failure> {
        let (RequestHeader { config, tools }, history) = (&request.prepared.header, &request.history);
        let all = history.nodes().iter().map(|node| &node.message);
        let messages: Vec<_> = all.filter(|message| !matches!(message.role, Role::System | Role::Developer)).collect();
        let mut options = json!(config);
        (options["agent"], options["system"]) =
            (agent(&request.session), json!(history.system().map(|n| n.message.text())));
        (options["messages"], options["tools"]) = (json!(messages), json!(tools));

        let streaming = Arc::new(Streaming(draft.clone(), Mutex::default()));
        match self.0.call_in(Frame::default().about(streaming.clone()), &self.1.handler, vec![options]).await {
            Ok(_) => Ok(streaming.1.lock().clone()),
            Err(Error { code: Some(code), message, .. }) => Err(Failure::new(&code, message)),
            Err(error) => Err(Failure::new("PLUGIN", self.0.blame(&format!("provider `{}`", config.provider), error))),
        }
    }

    fn clues(&self) -> llm::Clues {
        llm::Clues { models: self.1.models.clone(), ..llm::Clues::default() }
    }
}

pub fn push(request: Request) -> Result<Answer> {
    let streaming = request.subject::<Streaming>().ok_or_else(|| Error::coded("ABORTED", "the model call is over"))?;
    let (chunk, Streaming(draft, reply)) = (crate::parse(&request.params["chunk"])?, &*streaming);
    draft.edit(|blocks| {
        match (chunk, blocks.last_mut()) {
            (Chunk::TextDelta { text: more }, Some(Block::Text { text }))
            | (Chunk::ReasoningDelta { text: more }, Some(Block::Reasoning { text })) => text.push_str(&more),
            (Chunk::TextDelta { text }, _) => blocks.push(Block::Text { text }),
            (Chunk::ReasoningDelta { text }, _) => blocks.push(Block::Reasoning { text }),
            (Chunk::ToolCall { id, name, arguments }, _) => {
                let is_taken = |id: &String| {
                    blocks.iter().any(|block| matches!(block, Block::ToolCall { id: other, .. } if other == id))
                };
                let id = id.filter(|id| !id.is_empty() && !is_taken(id)).unwrap_or_else(new_id);
                let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), Into::into);
                blocks.push(Block::ToolCall { id, name, arguments });
            }
            (Chunk::Usage { usage }, _) => reply.lock().usage = Some(usage),
            (Chunk::Finish { reason: EndReason::Error { error } }, _) => return Err(failed(error)),
            (Chunk::Finish { reason }, _) => reply.lock().truncated = reason == EndReason::MaxTokens,
        }
        now(())
    })
}

#[derive(Deserialize)]
struct Generate {
    #[serde(flatten)]
    choice: ModelChoice,
    system: Option<String>,
    /// Absent: the session's history, as the next step of its turn.
    messages: Option<Vec<Value>>,
}

pub fn generate(request: Request) -> Result<Answer> {
    let (Generate { choice, system, messages }, session) = (request.parse()?, request.session()?);
    let tools: Option<Vec<Arc<ToolSchema>>> = crate::parse(&request.params["tools"])?;
    let read = |all: Vec<Value>| all.iter().map(|one| message(&request.bridge.ctx, one)).collect::<Result<Vec<_>>>();
    let messages = messages.map(read).transpose()?;
    if messages.is_none() && request.subject::<Step>().is_none() {
        return Err(Error::new("give `messages`; only an agent loop can send the session's own history"));
    }
    let (llm, cancel) = (visible::<dyn Llm>(session.ctx())?, request.cancel());
    let work = async move {
        let choice = choice.or(session.latest().unwrap_or_default());
        let (model, tools) = (llm.resolve(&session, choice).await.map_err(failed)?, tools.unwrap_or_default());
        let (request, draft) = match messages {
            Some(messages) => {
                let header = RequestHeader { config: model.config, tools };
                (side_request(&session, header, system, messages), Draft::default())
            }
            None => {
                system.into_iter().for_each(|text| _ = log_system_prompt(&session, text));
                (log_request(&session, model, tools), Draft::live(session.clone()))
            }
        };
        session.flush().await?;
        let prepared = request.prepared.clone();
        let reply = llm.stream(request, draft.clone()).await.map_err(failed)?;
        let mut message = prepared.answer(draft.take());
        message.source.fields.extend(reply.replay_state.map(|state| ("replayState".into(), state)));
        Ok(json!({"text": message.text(), "message": message, "usage": reply.usage, "truncated": reply.truncated}))
    };
    let cancelled = || Err(Error::coded("ABORTED", "the model call was cancelled"));
    Ok(later(async move { cancel.run_until_cancelled(work).await.unwrap_or_else(cancelled) }))
}

fn side_request(
    session: &SessionRef,
    header: RequestHeader,
    system: Option<String>,
    messages: Vec<Message>,
) -> llm::Request {
    let system = system.map(|text| Message::new(Role::System, Source::new("system-prompt"), vec![Block::text(text)]));
    let mut history = History::default();
    system.into_iter().chain(messages).for_each(|message| history.push_unlogged(message));
    let (prepared, history) = (Arc::new(Prepared::new(header)), Arc::new(history));
    llm::Request { session: session.clone(), purpose: Purpose::Side("plugin"), prepared, history }
}

fn failed(failure: Failure) -> Error {
    Error::coded(&failure.code, failure.message)
}
