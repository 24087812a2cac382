//! A step's model call: log what the model is to see, build the request from the log, and log the answer.

use std::{sync::Arc, time::Duration};

use dshd_protocol::{Event, Message, Source, ToolSchema, events::*};
use dshd_seams::{
    SessionRef,
    agent::{AgentRequest, PreStep, RequestFailed, Step},
    draft::Draft,
    llm::{Reply, Request},
    prompt::{Assembly, Rendered},
    step::{log_request, log_system_prompt},
};

use super::{ABORTED, Loop, calls::Planned, plugin_failure};

/// A crash loses at most this much of an answer, and the time of a sync.
const SAVE_EVERY: Duration = Duration::from_millis(400);
const RUNTIME_CONTEXT: &str = "runtime-context";

pub struct Answer {
    pub calls: Vec<Planned>,
    pub truncated: bool,
}

impl Loop {
    pub(super) async fn ask_model(&self, step: &Step, messages: Vec<Message>) -> Result<Answer, EndReason> {
        let draft = Draft::live(step.session.clone());
        let answer = step.cancel.run_until_cancelled(self.attempts(step, messages, &draft)).await;
        save(&step.session, &draft);
        answer.ok_or(ABORTED)?
    }

    async fn attempts(&self, step: &Step, mut messages: Vec<Message>, draft: &Draft) -> Result<Answer, EndReason> {
        let Step { session, turn, .. } = step;
        let mut repeats = 0;
        loop {
            let pre_step = PreStep { step: step.clone(), messages: std::mem::take(&mut messages) };
            let entering = session.ctx().waterfall(pre_step, |entered| async { Ok(entered.messages) }).await?;
            if repeats == 0 {
                session.log(&StepStart { turn: *turn, step: step.step });
            }
            let request = self.prepare(step, entering).await?;
            let prepared = request.prepared.clone();
            session.flush().await?;

            let llm = self.llm.now();
            let reply = tokio::select! {
                biased;
                reply = llm.stream(request, draft.clone()) => reply,
                reason = keep_saving(session, draft) => return Err(reason),
            };
            let blocks = draft.take();
            let failure = match reply {
                Ok(reply) => return Ok(log_answer(step, prepared.answer(blocks), reply)),
                Err(failure) => failure,
            };
            session.log(&AssistantAttempt { turn: *turn, step: step.step });
            let failed = RequestFailed { step: step.clone(), failure: failure.clone(), repeats };
            session.ctx().serial(failed).await.map_err(plugin_failure)?.ok_or(failure)?;
            repeats += 1;
        }
    }

    /// Logs whatever has changed since the last request, then reads the request back from the log.
    async fn prepare(&self, step: &Step, messages: Vec<Message>) -> Result<Request, Failure> {
        let session = &step.session;
        let wish = AgentRequest { step: step.clone(), choice: session.latest().unwrap_or_default() };
        let choice = session.ctx().waterfall(wish, |request| async { request.choice }).await;
        let model = self.llm.now().resolve(session, choice).await?;
        let Assembly { sections, contexts, tools, .. } = self.prompt.now().assemble(session, &model.config.model).await;

        let is_new_prompt = log_system_prompt(session, join(&sections));
        for message in messages.into_iter().chain(runtime_context(session, &contexts)) {
            session.append(Event::new(&UserMessage(message)).surface(SurfaceOp::Append));
        }
        let has_same_tools = session.projection().request.as_ref().is_some_and(|last| last.header.tools == tools);
        if is_new_prompt || !has_same_tools {
            self.log_parts(session, &sections, &tools);
        }
        Ok(log_request(session, model, tools))
    }

    fn log_parts(&self, session: &SessionRef, sections: &[Rendered], schemas: &[Arc<ToolSchema>]) {
        let origin = |Rendered { name, text, plugin }: &Rendered| SectionOrigin {
            name: name.clone(),
            plugin: plugin.clone(),
            bytes: text.len(),
        };
        let mut parts = RequestParts { sections: sections.iter().map(origin).collect(), ..RequestParts::default() };
        let tools = self.tools.now();
        for tool in schemas.iter().filter_map(|schema| tools.get(session.ctx(), &schema.name)) {
            parts.tools.entry(tool.plugin.clone()).or_default().push(tool.schema.name.clone());
        }
        if session.latest().as_ref() != Some(&parts) {
            session.log(&parts);
        }
    }
}

fn join(parts: &[Rendered]) -> String {
    parts.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join("\n\n")
}

/// A new snapshot, if the history holds none or another. It is appended, so that the cached prefix stays.
fn runtime_context(session: &SessionRef, contexts: &[Rendered]) -> Option<Message> {
    let text = format!("<runtime-context>\n{}\n</runtime-context>", join(contexts));
    let last = session.projection().history.latest_from(RUNTIME_CONTEXT).map(|node| node.message.text());
    (!contexts.is_empty() && last.as_ref() != Some(&text)).then(|| {
        let sections = serde_json::to_value(contexts).expect("texts are plain JSON");
        Message::user(Source::new(RUNTIME_CONTEXT).with("form", "snapshot").with("sections", sections), text)
    })
}

fn log_answer(step: &Step, mut message: Message, Reply { truncated, usage, replay_state }: Reply) -> Answer {
    message.source.fields.extend(replay_state.map(|state| ("replayState".into(), state)));
    let calls = message.content.iter().filter_map(Planned::from_block).collect();
    let answer = AssistantMessage { turn: step.turn, step: step.step, message, usage, interrupted: false };
    step.session.append(Event::new(&answer).surface(SurfaceOp::Append));
    Answer { calls, truncated }
}

/// Ends only if the log cannot be written.
async fn keep_saving(session: &SessionRef, draft: &Draft) -> EndReason {
    loop {
        tokio::time::sleep(SAVE_EVERY).await;
        save(session, draft);
        if let Err(error) = session.flush().await {
            return error.into();
        }
    }
}

fn save(session: &SessionRef, draft: &Draft) {
    let deltas = draft.unsaved();
    if !deltas.is_empty() {
        session.append(Event { ignorable: true, ..Event::new(&AssistantPartial { deltas }) });
    }
}
