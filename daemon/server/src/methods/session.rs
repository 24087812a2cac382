//! Driving a session.

use std::sync::Arc;

use dshd_protocol::{
    ErrorKind, Event, EventData, Header, Message, Method, Role, Source, events::*, methods::*, new_id, peer::Handlers,
};
use dshd_seams::{Session, SessionRef, agent::Input, blocking, session::Invoke};

use super::{Client, Result, plugins::forward};
use crate::{
    connection::{Connection, Opener},
    session::{self, Held, validate},
};

/// For each of a session's two inbox queues.
const MAX_QUEUED: usize = 1024;
const MAX_TITLE_BYTES: usize = 1024;

pub fn register(handlers: &mut Handlers<Connection>) {
    handlers.on(create).on(resume).on(fork).on(close).on(prompt).on(cancel).on(configure).on(rename);
    handlers.on(approvals).on(approve).on(answer);
    handlers.on(|client, params: CommandList| in_any_session(client, params.session_id.clone(), params));
    handlers.on(|client, params: CommandRun| in_any_session(client, params.session_id.clone(), params));
    handlers.on(|client, params: SessionFiles| in_any_session(client, params.session_id.clone(), params));
    handlers.on(|client, params: SessionPlan| in_any_session(client, params.session_id.clone(), params));
    handlers.on(|client, params: WorkingDirectoryGet| in_any_session(client, params.session_id.clone(), params));
    handlers.on(|client, params: WorkingDirectorySet| in_any_session(client, params.session_id.clone(), params));
}

async fn open(client: &Client, id: &str) -> Result<Held> {
    let opener = client.opener()?;
    client.host.enter(id).await?.open(&opener).await
}

pub async fn open_or_create(client: &Client, id: &str) -> Result<Held> {
    let opener = client.opener()?;
    let held = client.host.enter(id).await?.open_or_create(&opener).await?;
    client.follow(&held.slot, None);
    Ok(held)
}

async fn opened(client: &Client, held: Held) -> Result<SessionOpened> {
    client.follow(&held.slot, None);
    let opened = SessionOpened { session_id: held.header.id.clone(), warnings: held.mounted.warnings() };
    held.commit().await.map(|()| opened)
}

async fn invoke<M: Method>(session: SessionRef, params: M) -> Result<M::Result> {
    let ctx = session.ctx().clone();
    forward((&ctx, "this session"), params, |params| Invoke { session, method: M::NAME, params }).await
}

async fn in_any_session<M: Method>(client: Client, id: String, params: M) -> Result<M::Result> {
    let held = open_or_create(&client, &id).await?;
    let result = invoke(held.session(), params).await;
    held.commit().await.and(result)
}

pub async fn in_stored_session<M: Method>(client: Client, id: String, params: M) -> Result<M::Result> {
    let held = open(&client, &id).await?;
    let result = invoke(held.session(), params).await;
    held.commit().await.and(result)
}

async fn create(client: Client, params: SessionCreate) -> Result<SessionOpened> {
    let opener = Arc::new(client.opener()?.with(params.settings));
    let id = params.session_id.unwrap_or_else(|| format!("session-{}", new_id()));
    let header = Header::new(id, opener.cwd.to_string_lossy().into());
    let held = client.host.enter(&header.id).await?.create(header, params.tree, opener).await?;
    opened(&client, held).await
}

async fn resume(client: Client, params: SessionResume) -> Result<Resumed> {
    let held = open(&client, &params.session_id).await?;
    let (slot, warnings) = (held.slot.clone(), held.mounted.warnings());
    held.commit().await?;
    client.follow(&slot, None);
    Ok(Resumed { warnings })
}

pub async fn fork(client: Client, params: SessionFork) -> Result<SessionOpened> {
    let SessionFork { session_id: source, through_seq, patch } = params;
    // A fork goes on with the model of its source, whatever this client's default is.
    let opener = Arc::new(Opener { model: ModelChoice::default(), ..(*client.opener()?).clone() });
    let (store, id) = (client.host.store()?, format!("session-{}", new_id()));
    let gate = client.host.enter(&id).await?;
    let header =
        |of: Header| Header { parent_session: Some(of.id), origin: Some("fork".into()), ..Header::new(id, of.cwd) };
    blocking(move || session::copy(&*store, &source, through_seq, header)).await?;
    let held = gate.adopt(|tree| SessionTree { patch: patch.unwrap_or(tree.patch), ..tree }, opener).await?;
    opened(&client, held).await
}

pub async fn close(client: Client, params: SessionClose) -> Result {
    client.opener()?;
    let gate = client.host.enter(&params.session_id).await?;
    if gate.slot.live().is_none() {
        stored(&client, &params.session_id).await?;
    }
    gate.unload(false).await;
    client.unfollow(&params.session_id);
    Ok(Empty {})
}

async fn stored(client: &Client, id: &str) -> Result<()> {
    let (store, id) = (client.host.store()?, id.to_owned());
    Ok(blocking(move || store.stat(&id).map(drop)).await?)
}

async fn prompt(client: Client, params: SessionPrompt) -> Result<Prompted> {
    client.host.ensure_serving()?;
    client.host.catch_up(&params.session_id).await;
    let held = open_or_create(&client, &params.session_id).await?;
    let mut message = Message::new(Role::User, Source::new("user"), params.content_blocks);
    message.id = params.message_id.unwrap_or(message.id);
    let message_id = message.id.clone();
    let queue = if params.delivery == Delivery::Steer { Queue::NextStep } else { Queue::NextTurn };
    if !held.projection().has_received(&message_id) {
        if held.projection().queue(queue).len() >= MAX_QUEUED {
            return Err(ErrorKind::Overloaded
                .error(format!("{MAX_QUEUED} prompts are waiting in this session; try again later")));
        }
        let input = Input { session: held.session(), message };
        held.send(held.ctx.waterfall(input, |input| async { supported(input.message) }).await?, queue, true);
    }
    held.commit().await.map(|()| Prompted { message_id })
}

/// Once logged, a block that no model takes would fail every later request.
fn supported(message: Message) -> Result<Message> {
    use dshd_protocol::Block::{Image, Text};
    let Some(at) = message.content.iter().position(|block| !matches!(block, Text { .. } | Image { .. })) else {
        return Ok(message);
    };
    let problem = format!(r#"contentBlocks[{at}] is not supported; a text block is {{"type":"text","text":"..."}}"#);
    Err(ErrorKind::InvalidParams.error(problem))
}

async fn cancel(client: Client, params: SessionCancel) -> Result {
    client.opener()?;
    match client.host.live(&params.session_id) {
        Some(live) => live.interrupt(params.keep_queued),
        None => stored(&client, &params.session_id).await?,
    }
    Ok(Empty {})
}

async fn configure(client: Client, params: SessionConfigure) -> Result {
    let held = open(&client, &params.session_id).await?;
    validate(&held.ctx, &params.model.clone().or(held.session().latest().unwrap_or_default()))?;
    if params.permission.is_some() {
        invoke(held.session(), params.clone()).await?;
    }
    held.choose_model(params.model);
    held.commit().await.map(|()| Empty {})
}

async fn rename(client: Client, params: SessionRename) -> Result {
    let title = params.title.trim().to_owned();
    if title.is_empty() || title.len() > MAX_TITLE_BYTES {
        return Err(ErrorKind::InvalidParams.error("a title has 1 to 1,024 bytes"));
    }
    let held = open(&client, &params.session_id).await?;
    held.session().log(&SessionTitle { title, message_seqs: Vec::new(), source: Source::new("user") });
    held.commit().await.map(|()| Empty {})
}

async fn approvals(client: Client, _: ApprovalList) -> Result<Inbox> {
    client.opener()?;
    let mut pending = Vec::new();
    for live in client.host.all_live() {
        let durable = live.slot.feed.next_seq();
        let asked: Vec<_> = live.projection().asked.iter().map(|(_, event)| event.clone()).collect();
        let asked = asked.into_iter().filter(|event| event.seq < durable);
        pending.extend(asked.map(|event| Pending { session_id: live.header.id.clone(), event }));
    }
    pending.sort_by_key(|pending| (pending.event.time, pending.event.seq));
    Ok(Inbox { pending })
}

async fn approve(client: Client, params: ApprovalRespond) -> Result {
    let ApprovalRespond { session_id, approval_id: id, outcome } = params;
    if !outcome.allows() && outcome != Outcome::Rejected {
        return Err(ErrorKind::InvalidParams.error("outcome must be allowed-once, allowed-for-session or rejected"));
    }
    respond(&client, &session_id, (ApprovalAsked::TYPE, &id), Event::new(&ApprovalDecided { id: id.clone(), outcome }))
        .await
}

async fn answer(client: Client, params: QuestionRespond) -> Result {
    let QuestionRespond { session_id, question_id: id, answers } = params;
    respond(&client, &session_id, (QuestionAsked::TYPE, &id), Event::new(&QuestionAnswered { id: id.clone(), answers }))
        .await
}

async fn respond(client: &Client, session_id: &str, (kind, id): (&str, &str), answer: Event) -> Result {
    let held = open(client, session_id).await?;
    let is_open = held.projection().asked.iter().any(|(asked, event)| asked == id && event.kind == kind);
    let is_first = is_open && held.settle(id, answer);
    held.commit().await?;
    let late =
        || ErrorKind::AlreadyDecided.error(format!("\"{id}\" is not waiting: it was already decided, or never asked"));
    is_first.then_some(Empty {}).ok_or_else(late)
}
