//! One run of a workflow script.

use std::{sync::Arc, time::Duration};

use dshd_protocol::events::*;
use dshd_seams::{
    CancellationToken, SessionRef,
    subagents::{Started, Task},
    tools::{Output, ToolError},
    unless_cancelled,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{Args, Engine};
use crate::program::{self, Ended, Program};

const LABEL_CHARS: usize = 60;
const FAILURES_SHOWN: usize = 5;

pub struct Run {
    engine: Arc<Engine>,
    session: SessionRef,
    id: String,
    stop: CancellationToken,
    places: Semaphore,
    failures: Mutex<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Agent {
    prompt: String,
    schema: Option<Value>,
    label: Option<String>,
    phase: Option<String>,
    provider: Option<String>,
    model: Option<String>,
}

impl Run {
    pub fn new(engine: Arc<Engine>, session: SessionRef, id: String, stop: CancellationToken) -> Self {
        Self { places: Semaphore::new(engine.concurrency()), engine, session, id, stop, failures: Mutex::default() }
    }

    pub async fn perform(self, Args { script, meta, args, .. }: Args, max_chars: usize) -> Output {
        self.session.log(&WorkflowRunStart { run_id: self.id.clone(), name: meta.name.clone() });
        let busy_limit = Duration::from_millis(self.engine.config.sync_timeout_ms.into());
        let globals = include_str!("globals.js");
        let program = Program { source: script, globals, data: args, busy_limit, time_limit: Duration::MAX };
        let (mut count, ended) = (0, self.stop.child_token());
        let Ended { output, result } = program::run(&self.session, program, &ended, |_, options| {
            count += 1;
            self.agent(count, options, &ended)
        })
        .await;
        let stop_reason = match result {
            Ok(_) => "completed",
            Err(_) if self.stop.is_cancelled() => "cancelled",
            Err(_) => "error",
        };
        self.session.log(&WorkflowRunEnd { run_id: self.id.clone(), stop_reason: stop_reason.into() });

        let (name, notes) = (&meta.name, self.notes(&output));
        match result {
            Ok(json) => {
                let (json, plural) = (json.unwrap_or("null".into()), if count == 1 { "" } else { "s" });
                let text =
                    format!("workflow {name:?} completed ({count} agent{plural}).\nReturn value:\n{json}{notes}");
                Output::text(cut(text, max_chars)).value(serde_json::from_str(&json).unwrap_or_default())
            }
            Err(problem) => {
                let message = cut(format!("workflow {name:?} failed: {problem}{notes}"), max_chars);
                ToolError::coded("WorkflowError", "WORKFLOW_FAILED", message).into()
            }
        }
    }

    /// A child that fails gives null. An error here ends the script.
    async fn agent(&self, seq: u32, options: Value, ended: &CancellationToken) -> Result<Value, ToolError> {
        let (config, run_id) = (&self.engine.config, self.id.clone());
        let Agent { prompt, schema, label, phase, provider, model } =
            Agent::deserialize(options).map_err(|error| ToolError::new(format!("agent(): {error}")))?;
        if seq > config.max_total_agents {
            return Err(ToolError::new(format!("a workflow may start at most {} agents", config.max_total_agents)));
        }
        let _place = unless_cancelled(ended, self.places.acquire()).await.ok_or_else(ToolError::not_started)?;

        let label = label.as_ref().unwrap_or(&prompt).trim().lines().next().unwrap_or_default();
        let label: String = label.chars().take(LABEL_CHARS).collect();
        let model = ModelChoice { provider, model, ..ModelChoice::default() };
        let task = Task { schema, model, ..Task::new(&config.provider, SubagentMode::OneShot, label.clone(), prompt) };
        let Started { id: child_id, answer } = self.engine.subagents.start(&self.session, task, ended).await?;
        self.session.log(&WorkflowAgentStart { run_id: run_id.clone(), seq, label: label.clone(), phase, child_id });
        let (outcome, value) = match ended.run_until_cancelled(answer).await {
            Some(Ok(value)) => ("completed", value),
            Some(Err(why)) => {
                self.failures.lock().push(format!("\n- {label}: {why}"));
                ("failed", Value::Null)
            }
            None => ("cancelled", Value::Null),
        };
        self.session.log(&WorkflowAgentEnd { run_id, seq, outcome: outcome.into() });
        Ok(value)
    }

    /// What explains a null in the result.
    fn notes(&self, printed: &str) -> String {
        let (failures, mut notes) = (self.failures.lock(), String::new());
        if !failures.is_empty() {
            notes += &format!("\nFailed agents ({}):", failures.len());
            notes.extend(failures.iter().take(FAILURES_SHOWN).map(String::as_str));
        }
        if !printed.is_empty() {
            notes.extend(["\nLog:\n", printed.trim_end()]);
        }
        notes
    }
}

fn cut(mut text: String, max_chars: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(max_chars) {
        text.replace_range(end.., &format!("\n[cut after {max_chars} characters]"));
    }
    text
}
