//! Puts approvals and questions to the editor, and takes them back when another client answers first.

use std::{path::Path, sync::Arc};

use dshd_protocol::{
    Event,
    events::{Answer, ApprovalAsked, ApprovalDecided, Outcome, QuestionAnswered, QuestionAsked},
    methods::{ApprovalRespond, QuestionRespond},
};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{
    session::Session,
    updates::{describe, paragraph, verbatim},
};

/// A request that the editor is showing.
struct Dialog {
    session: Arc<Session>,
    /// The session that asks: this one, or a subagent's.
    asker: String,
    withdrawn: oneshot::Receiver<()>,
}

pub fn observe(session: &Arc<Session>, asker: &str, event: &Event) {
    let mut shown = session.shown.lock();
    let mut open = |id: &str| {
        let (keep, withdrawn) = oneshot::channel();
        (!shown.contains_key(id)).then(|| {
            shown.insert(id.into(), keep);
            Dialog { session: session.clone(), asker: asker.into(), withdrawn }
        })
    };
    if let Some(asked) = event.get::<ApprovalAsked>() {
        open(&asked.id).map(|dialog| tokio::spawn(dialog.approve(asked)));
    } else if let Some(asked) = event.get::<QuestionAsked>() {
        open(&asked.id).map(|dialog| tokio::spawn(dialog.answer(asked)));
    } else if let Some(id) =
        event.get().map(|it: ApprovalDecided| it.id).or(event.get().map(|it: QuestionAnswered| it.id))
    {
        shown.remove(&id);
    }
}

impl Dialog {
    async fn approve(mut self, asked: ApprovalAsked) -> Option<()> {
        let mut call = describe(
            &asked.call_id,
            &asked.tool_name,
            asked.arguments.unwrap_or_default(),
            Path::new(self.session.cwd()),
        );
        let details =
            [asked.command.map(|command| verbatim("sh", &command)), asked.diff.map(|diff| verbatim("diff", &diff))];
        call["content"] = details.into_iter().flatten().chain([verbatim("", &asked.reason)]).collect();
        let options = json!([
            {"optionId": "allow-once", "name": "Allow once", "kind": "allow_once"},
            {"optionId": "allow-for-session", "name": "Allow for this session", "kind": "allow_always"},
            {"optionId": "reject-once", "name": "Reject", "kind": "reject_once"},
        ]);
        let outcome = match self.choose(call, options).await?.as_str() {
            Some("allow-once") => Outcome::AllowedOnce,
            Some("allow-for-session") => Outcome::AllowedForSession,
            _ => Outcome::Rejected,
        };
        // If this fails, another client has just answered.
        self.session
            .client
            .call(&ApprovalRespond { session_id: self.asker, approval_id: asked.id, outcome })
            .await
            .ok()
            .map(drop)
    }

    /// A choice among options fits a permission request. A question without options is declined, which has the model
    /// ask it in its answer.
    async fn answer(mut self, QuestionAsked { id, call_id, questions }: QuestionAsked) -> Option<()> {
        let mut answers = questions.iter().all(|question| !question.options.is_empty()).then(Vec::new);
        for question in questions {
            let Some(so_far) = &mut answers else { break };
            let title = question.header.as_deref().unwrap_or("Question");
            let call = json!({"toolCallId": call_id, "title": title, "content": [paragraph(&question.question)]});
            let options =
                question.options.iter().map(|it| json!({"optionId": it.label, "name": it.label, "kind": "allow_once"}));
            match self.choose(call, options.collect()).await? {
                Value::String(label) => so_far.push(Answer { id: question.id, selected: vec![label], custom: None }),
                _ => answers = None,
            }
        }
        self.session
            .client
            .call(&QuestionRespond { session_id: self.asker, question_id: id, answers })
            .await
            .ok()
            .map(drop)
    }

    /// The id of the chosen option, or null. `None`: it was withdrawn, or the editor has gone.
    async fn choose(&mut self, call: Value, options: Value) -> Option<Value> {
        let editor = &self.session.editor;
        let params = json!({"sessionId": self.session.id, "toolCall": call, "options": options});
        let (id, reply) = editor.numbered_request::<_, Value>("session/request_permission", params);
        tokio::select! {
            reply = reply => match reply {
                Err(error) if error.kind == dshd_protocol::ErrorKind::Disconnected => None,
                reply => Some(reply.unwrap_or_default()["outcome"]["optionId"].clone()),
            },
            _ = &mut self.withdrawn => {
                editor.notify("$/cancel_request", json!({"requestId": id}));
                None
            }
        }
    }
}
