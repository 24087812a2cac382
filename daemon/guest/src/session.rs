//! A session, as a guest reads and adds to it.

use dshd_kernel::Ctx;
use dshd_protocol::{
    Block, Event, EventData, Message, Role, Source,
    events::{AssistantMessage, Queue, SurfaceOp, SystemMessage, ToolResult, TurnEnd, TurnStart, UserMessage},
    new_id,
};
use dshd_seams::{SessionRef, projection::Projection};
use serde::Deserialize;
use serde_json::{Value, json, value::to_raw_value};

use crate::{
    Answer, Error, Result,
    bridge::{Request, later, now},
    parse,
};

const MAX_QUEUED: usize = 1024;

/// A session in the arguments of a callback.
pub fn agent(session: &SessionRef) -> Value {
    json!({"id": session.id(), "workspace": session.workspace()})
}

/// A string, or blocks that each model takes: anything else would fail every later request of the session.
pub fn blocks(value: &Value) -> Result<Vec<Block>> {
    let blocks: Vec<_> = value.as_str().map_or_else(|| parse(value), |text| Ok(vec![Block::text(text)]))?;
    match blocks.iter().position(|block| !matches!(block, Block::Text { .. } | Block::Image { .. })) {
        Some(at) => Err(Error::new(format!("content[{at}] is not a block such as {{type: 'text', text: '...'}}"))),
        None => Ok(blocks),
    }
}

/// A whole message; or a string, or an object with `content`, for a user message from the plugin.
pub fn message(ctx: &Ctx, value: &Value) -> Result<Message> {
    let mut whole = json!({"role": Role::User, "source": source(ctx), "id": new_id()});
    match value.as_object() {
        Some(fields) => fields.iter().for_each(|(name, field)| whole[name] = field.clone()),
        None => whole["content"] = value.clone(),
    }
    if whole["role"] == "user" || whole["content"].is_string() {
        whole["content"] = json!(blocks(&whole["content"])?);
    }
    parse(&whole)
}

fn source(ctx: &Ctx) -> Source {
    Source::new("plugin").with("plugin", ctx.fiber().label())
}

pub fn get(request: Request) -> Result<Answer> {
    let session = request.session()?;
    now(json!({"header": session.header(), "cwd": session.cwd(), "status": session.status()}))
}

pub fn messages(request: Request) -> Result<Answer> {
    let history = request.session()?.projection().history.clone();
    now(history.nodes().iter().map(|node| &node.message).collect::<Vec<_>>())
}

#[derive(Deserialize)]
struct Typed {
    r#type: String,
    #[serde(default)]
    data: Value,
}

pub fn latest(request: Request) -> Result<Answer> {
    let (Typed { r#type, .. }, session) = (request.parse()?, request.session()?);
    let data = session.projection().latest_raw(&r#type).map(ToOwned::to_owned);
    now(data)
}

pub fn append(request: Request) -> Result<Answer> {
    let (Typed { r#type: kind, mut data }, bridge) = (request.parse()?, &request.bridge);
    if bridge.is_confined() && !kind.starts_with(&format!("{}/", bridge.name())) {
        return Err(Error::new(format!("the types of this plugin's events must start with `{}/`", bridge.name())));
    }
    if !kind.contains('/') || [TurnStart::TYPE, TurnEnd::TYPE].contains(&&*kind) {
        return Err(Error::new(format!("a plugin cannot log `{kind}`; name the event like `{}/saved`", bridge.name())));
    }
    let visible = match &*kind {
        UserMessage::TYPE => Some(&mut data),
        SystemMessage::TYPE | AssistantMessage::TYPE | ToolResult::TYPE => data.get_mut("message"),
        _ => None,
    };
    let surface_op = visible.is_some().then_some(SurfaceOp::Append);
    if let Some(visible) = visible {
        *visible = json!(message(&bridge.ctx, visible)?);
    }
    // An event that cannot be read back would keep the session from loading.
    let malformed = |error| Error::new(format!("the data of `{kind}` is malformed: {error}"));
    let event = Event { surface_op, ..Event::custom(&kind, to_raw_value(&data)?) };
    event.check().and_then(|()| Projection::default().apply(&event)).map_err(malformed)?;
    now(request.session()?.append(event))
}

pub fn flush(request: Request) -> Result<Answer> {
    let session = request.session()?;
    Ok(later(async move { Ok(session.flush().await?) }))
}

pub fn send(request: Request) -> Result<Answer> {
    #[derive(Deserialize)]
    struct Params {
        message: Value,
        queue: Queue,
        wake: bool,
    }
    let (params, session, ctx) = (request.parse::<Params>()?, request.session()?, &request.bridge.ctx);
    let mut message = message(ctx, &params.message)?;
    if message.role != Role::User {
        return Err(Error::new("only a message of role `user` can be sent to an agent"));
    }
    if request.bridge.is_confined() {
        message.source = source(ctx);
    }
    if session.projection().queue(params.queue).len() >= MAX_QUEUED {
        return Err(Error::new(format!("{MAX_QUEUED} messages are already waiting in this session")));
    }
    session.send(message, params.queue, params.wake);
    now(())
}

pub fn take_next_step(request: Request) -> Result<Answer> {
    now(request.session()?.take_next_step())
}
