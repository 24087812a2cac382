//! What an agent loop logs ahead of a step's request, so that the request is what the log says.

use std::sync::Arc;

use dshd_protocol::{Block, Event, Message, Role, Source, ToolSchema, events::*};

use crate::{
    SessionRef,
    llm::{Model, Purpose, Request},
};

/// Makes `text` the system prompt, in the place of the one before it. Says whether that is a change.
pub fn log_system_prompt(session: &SessionRef, text: String) -> bool {
    let log = session.projection();
    let (turn, step, last) = (log.turn, log.step, log.history.system().cloned());
    drop(log);
    if last.as_ref().map(|node| node.message.text()).unwrap_or_default() == text {
        return false;
    }
    let op =
        last.map_or(SurfaceOp::Append, |node| SurfaceOp::Replace(Replace { start_seq: node.seq, end_seq: node.seq }));
    let message = Message::new(Role::System, Source::new("system-prompt"), vec![Block::text(text)]);
    session.append(Event::new(&SystemMessage { turn, step, message }).surface(op));
    true
}

/// Logs the model and the tools if they have changed, then reads the request back from the log and logs its digest.
pub fn log_request(session: &SessionRef, model: Model, tools: Vec<Arc<ToolSchema>>) -> Request {
    let Model { config, context_window, .. } = model;
    let context = RequestContext { provider: config.provider.clone(), model: config.model.clone(), context_window };
    let (header, last) = (RequestHeader { config, tools }, session.projection().request.clone());
    if last.as_ref().is_none_or(|last| last.header != header) {
        session.log(&RequestHeaderChanged { header, reason: if last.is_some() { "change" } else { "initial" }.into() });
    }
    if session.latest().as_ref() != Some(&context) {
        session.log(&context);
    }

    let log = session.projection();
    let (prepared, history) = (log.request.clone().expect("a header was just logged"), log.history.clone());
    let purpose = Purpose::Step { turn: log.turn, step: log.step };
    drop(log);
    session.log(&RequestDigest { digest: prepared.digest(&history) });
    Request { session: session.clone(), purpose, prepared, history }
}
