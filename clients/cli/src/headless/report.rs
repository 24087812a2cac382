//! What `dsh headless` prints: upstream's JSON lines, or the answer with progress on stderr.

use std::io::{self, IsTerminal, Write};

use dshd_client::printable;
use dshd_protocol::{Block, Event, EventData, Usage, events::*};
use serde_json::{Value, json};

use crate::{complain, say, say_json};

const PROGRESS_WIDTH: usize = 100;

pub struct Report {
    json: bool,
    /// Somebody is watching stderr.
    watched: bool,
    answer: String,
    usage: Option<Usage>,
    has_started: bool,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { json, watched: io::stderr().is_terminal(), answer: String::new(), usage: None, has_started: false }
    }

    pub fn session(&mut self, id: &str, cwd: &str) -> io::Result<()> {
        self.has_started = true;
        self.progress(&format!("session {id}"));
        self.line(|| json!({"type": "session", "sessionId": id, "cwd": cwd}))
    }

    pub fn event(&mut self, event: &Event) -> anyhow::Result<()> {
        fn read<T: EventData>(event: &Event) -> serde_json::Result<T> {
            serde_json::from_str(event.data.get())
        }
        match event.kind.as_str() {
            TurnStart::TYPE | StepStart::TYPE | StepEnd::TYPE | TurnEnd::TYPE => self.status(event)?,
            AssistantMessage::TYPE => self.assistant(read(event)?)?,
            ToolCall::TYPE => {
                let ToolCall { call_id, name, arguments, .. } = read(event)?;
                let input = serde_json::from_str::<Value>(&arguments).unwrap_or_else(|_| json!({}));
                let subject =
                    ["command", "file_path", "pattern", "description"].iter().find_map(|key| input[key].as_str());
                self.progress(&format!("> {name} {}", subject.unwrap_or_default()));
                self.line(|| json!({"type": "tool_call", "callId": call_id, "tool": name, "input": input}))?;
            }
            ToolResult::TYPE if event.surface_op == Some(SurfaceOp::Append) => self.result(read(event)?)?,
            LlmRetry::TYPE => {
                let LlmRetry { failure, delay_ms, .. } = read(event)?;
                complain(&format!("{failure}; trying again in {:.1} s", delay_ms / 1000.0));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn finish(&self, reason: Option<&EndReason>) -> io::Result<()> {
        match reason {
            Some(EndReason::Completed) => {}
            Some(EndReason::Error { error }) => complain(&error.to_string()),
            Some(EndReason::MaxTokens) => complain("MAX_TOKENS: the answer reached the output limit"),
            Some(EndReason::Blocked { message }) => {
                complain(&format!("BLOCKED: {}", message.as_deref().unwrap_or("a plugin refused the step")))
            }
            Some(EndReason::Aborted { .. } | EndReason::Interrupted) | None => {
                complain("ABORTED: the turn was cancelled")
            }
        }
        match () {
            () if self.json => self.line(|| json!({"type": "final", "text": self.answer})),
            () if self.answer.is_empty() && reason != Some(&EndReason::Completed) => Ok(()),
            () if io::stdout().is_terminal() => say(printable(&self.answer)),
            () => say(&self.answer),
        }
    }

    /// The run could not start, or lost its runtime.
    pub fn failure(&self, message: &str) {
        let _ = self.line(|| json!({"type": "error", "message": message}));
        if self.has_started {
            let _ = self.line(|| json!({"type": "final", "text": self.answer}));
        }
    }

    fn status(&mut self, event: &Event) -> anyhow::Result<()> {
        if event.is::<TurnStart>() {
            self.answer.clear();
        }
        let mut status =
            json!({"type": "status", "phase": event.kind.replace('/', "_")}).as_object().cloned().unwrap_or_default();
        status.extend(serde_json::from_str::<serde_json::Map<_, _>>(event.data.get())?);
        if let Some(usage) = self.usage.take() {
            status.insert("usage".into(), json!(usage));
        }
        Ok(self.line(|| status.into())?)
    }

    fn assistant(&mut self, AssistantMessage { message, usage, .. }: AssistantMessage) -> io::Result<()> {
        let goes_on = message.content.iter().any(|block| matches!(block, Block::ToolCall { .. }));
        for block in &message.content {
            match block {
                Block::Reasoning { text } if self.json => self.line(|| json!({"type": "thinking", "text": text}))?,
                Block::Reasoning { text } if !text.is_empty() => complain(&format!("reasoning:\n{text}")),
                Block::Text { text } if self.json => self.line(|| json!({"type": "text", "text": text}))?,
                Block::Text { text } if goes_on => self.progress(text),
                _ => {}
            }
        }
        (self.answer, self.usage) = (message.text(), usage);
        Ok(())
    }

    fn result(&self, ToolResult { message, .. }: ToolResult) -> io::Result<()> {
        let (text, failed) = (message.text(), message.is_error == Some(true));
        // These lines name the flag that would allow what was denied.
        let denials: Vec<_> = text.lines().filter_map(|line| line.find("[sandbox: ").map(|at| &line[at..])).collect();
        denials.iter().take(4).for_each(|denial| complain(denial));
        if failed && denials.is_empty() {
            self.progress(&format!("  {text}"));
        }
        let status = if failed { "error" } else { "completed" };
        self.line(|| json!({"type": "tool_result", "callId": message.tool_call_id, "status": status, "result": text}))
    }

    fn line(&self, line: impl FnOnce() -> Value) -> io::Result<()> {
        if self.json { say_json(&line()) } else { Ok(()) }
    }

    fn progress(&self, text: &str) {
        if self.watched {
            let first = text.lines().next().unwrap_or_default();
            let shown: String = first.chars().take(PROGRESS_WIDTH).collect();
            let more = if shown.len() < text.trim_end().len() { " …" } else { "" };
            let _ = writeln!(io::stderr().lock(), "{}{more}", printable(&shown));
        }
    }
}
