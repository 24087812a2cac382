//! `session/prompt`, which is answered when the turn that took it ends, and `session/cancel`.

use std::{collections::HashMap, sync::Arc};

use dshd_protocol::{
    Block, Error, ErrorKind, Event,
    events::{CommandDone, EndReason, InboxSpliced, TurnEnd, UserMessage},
    methods::{CommandRun, SessionCancel, SessionPrompt},
    new_id,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use crate::session::Session;

type Ending = Result<&'static str, Error>;

#[derive(Deserialize)]
pub struct Params {
    prompt: Vec<Map<String, Value>>,
}

/// The prompts that have no answer yet, by the id of their message or command.
#[derive(Default)]
pub struct Waiting(HashMap<String, Waiter>);

struct Waiter {
    answer: oneshot::Sender<Ending>,
    is_queued: bool,
    is_taken: bool,
    is_cancelled: bool,
    /// How the last turn ended since it was queued.
    reason: Option<EndReason>,
}

pub async fn run(session: Arc<Session>, Params { prompt }: Params) -> Result<Value, Error> {
    let content_blocks: Vec<_> = prompt.into_iter().map(block).collect::<Result<_, _>>()?;
    let (session_id, line) = (session.id.clone(), Block::join(&content_blocks));
    let name = line.strip_prefix('/').and_then(|rest| rest.split_whitespace().next());
    let ending = if let Some(name) = name
        && session.commands().await.iter().any(|known| known.name == name)
    {
        // Its end must not be heard before its id is known.
        let _transcript = session.transcript.lock().await;
        let id = session.client.call(&CommandRun { session_id, line }).await?.command_id;
        session.waiting.lock().add(id)
    } else {
        let id = new_id();
        let ending = session.waiting.lock().add(id.clone());
        let sent = session
            .client
            .call(&SessionPrompt { session_id, content_blocks, message_id: Some(id.clone()), ..Default::default() })
            .await;
        sent.inspect_err(|_| drop(session.waiting.lock().0.remove(&id)))?;
        ending
    };
    Ok(json!({"stopReason": ending.await.unwrap_or(Ok("cancelled"))?}))
}

pub async fn cancel(session: Arc<Session>) -> Result<Value, Error> {
    session.waiting.lock().0.values_mut().for_each(|waiter| waiter.is_cancelled = true);
    session.client.call(&SessionCancel { session_id: session.id.clone(), keep_queued: false }).await?;
    Ok(json!({}))
}

fn block(block: Map<String, Value>) -> Result<Block, Error> {
    let block = Value::Object(block);
    let text = |value: &Value| value.as_str().map(String::from);
    let image = |data: &Value, kind: &Value| {
        serde_json::from_value(json!({"type": "image", "data": data, "mimeType": kind})).ok()
    };
    let (resource, uri) = (&block["resource"], block["resource"]["uri"].as_str().unwrap_or_default());
    let converted = match block["type"].as_str().unwrap_or_default() {
        "text" => text(&block["text"]).map(Block::text),
        "image" => image(&block["data"], &block["mimeType"]),
        "resource_link" => {
            text(&block["uri"]).map(|uri| Block::text(format!("[{}]({uri})", block["name"].as_str().unwrap_or("link"))))
        }
        "resource"
            if resource["mimeType"].as_str().is_some_and(|kind| kind.starts_with("image/"))
                && resource["blob"].is_string() =>
        {
            image(&resource["blob"], &resource["mimeType"])
        }
        "resource" => {
            let content = resource["text"].as_str().unwrap_or("(binary content, left out)");
            Some(Block::text(format!("\n<context uri={}>\n{content}\n</context>\n", Value::from(uri))))
        }
        _ => None,
    };
    converted.ok_or_else(|| {
        ErrorKind::InvalidParams
            .error(format!("a prompt takes text, images and resources, not this {} block", block["type"]))
    })
}

impl Waiting {
    fn add(&mut self, id: String) -> oneshot::Receiver<Ending> {
        let (answer, ending) = oneshot::channel();
        self.0.insert(id, Waiter { answer, is_queued: false, is_taken: false, is_cancelled: false, reason: None });
        ending
    }

    pub fn is_own(&self, event: &Event) -> bool {
        event.get().is_some_and(|UserMessage(message)| self.0.contains_key(&message.id))
    }

    pub fn observe(&mut self, event: &Event) {
        if let Some(InboxSpliced { inserted, .. }) = event.get() {
            self.0
                .iter_mut()
                .for_each(|(id, waiter)| waiter.is_queued |= inserted.iter().any(|message| message.id == *id));
        } else if let Some(waiter) = event.get().and_then(|UserMessage(message)| self.0.get_mut(&message.id)) {
            waiter.is_taken = true;
        } else if let Some(TurnEnd { reason, .. }) = event.get() {
            self.0
                .values_mut()
                .filter(|waiter| waiter.is_queued)
                .for_each(|waiter| waiter.reason = Some(reason.clone()));
            self.0.extract_if(|_, waiter| waiter.is_taken).for_each(|(_, waiter)| waiter.finish());
        } else if let Some(waiter) = event.get().and_then(|done: CommandDone| self.0.remove(&done.command_id)) {
            Waiter { reason: Some(EndReason::Completed), ..waiter }.finish();
        }
    }

    /// A prompt that is queued and has no turn by now was dropped or refused.
    pub fn idle(&mut self) {
        self.0.extract_if(|_, waiter| waiter.is_queued).for_each(|(_, waiter)| waiter.finish());
    }

    pub fn end(&mut self, error: &Error) {
        for (_, waiter) in self.0.drain() {
            let _ = waiter.answer.send(if waiter.is_cancelled { Ok("cancelled") } else { Err(error.clone()) });
        }
    }
}

impl Waiter {
    fn finish(self) {
        let _ = self.answer.send(match self.reason.filter(|_| !self.is_cancelled) {
            Some(EndReason::Completed) => Ok("end_turn"),
            Some(EndReason::MaxTokens) => Ok("max_tokens"),
            Some(EndReason::Blocked { message: None }) => Ok("refusal"),
            Some(EndReason::Blocked { message: Some(why) }) => Err(ErrorKind::Internal.error(why)),
            Some(EndReason::Error { error }) => Err(ErrorKind::Internal.error(error)),
            Some(EndReason::Aborted { .. } | EndReason::Interrupted) | None => Ok("cancelled"),
        });
    }
}
