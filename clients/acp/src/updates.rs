//! Turns events and live output into `session/update`s.

use std::path::{Path, PathBuf};

use dshd_protocol::{
    Block, Event, EventData, Usage,
    events::*,
    notifications::{Delta, DeltaKind},
};
use serde_json::{Value, json};

const AGENT: &str = "agent_message_chunk";
const THOUGHT: &str = "agent_thought_chunk";

pub struct Transcript {
    pub next_seq: u64,
    cwd: PathBuf,
    pub context_window: Option<u64>,
    /// What the editor has of the answer that is streaming.
    streamed: Vec<Delta>,
}

impl Transcript {
    pub fn new(cwd: &str, next_seq: u64) -> Self {
        Self { next_seq, cwd: cwd.into(), context_window: None, streamed: Vec::new() }
    }

    pub fn delta(&mut self, delta: Delta) -> Option<Value> {
        let update = chunk(voice(delta.kind)?, &delta.text);
        match self.streamed.iter_mut().find(|block| block.index == delta.index) {
            Some(block) => block.text += &delta.text,
            None => self.streamed.push(delta),
        }
        Some(update)
    }

    pub fn so_far(&self) -> impl Iterator<Item = Value> {
        self.streamed.iter().filter_map(|block| Some(chunk(voice(block.kind)?, &block.text)))
    }

    pub fn event(&mut self, event: &Event) -> Vec<Value> {
        self.next_seq = event.seq + 1;
        // What compaction puts in the place of older messages is for the model alone.
        if matches!(event.surface_op, Some(SurfaceOp::Replace(_))) {
            return Vec::new();
        }
        match event.kind.as_str() {
            AssistantMessage::TYPE => event.get().map(|answer| self.answer(answer)).unwrap_or_default(),
            _ => self.single(event).into_iter().collect(),
        }
    }

    fn single(&mut self, event: &Event) -> Option<Value> {
        Some(match event.kind.as_str() {
            UserMessage::TYPE => {
                let UserMessage(message) = event.get().filter(|UserMessage(it)| it.source.kind == "user")?;
                let images = message.content.iter().filter(|block| matches!(block, Block::Image { .. }));
                chunk("user_message_chunk", &images.fold(message.text(), |text, _| text + "\n[image]"))
            }
            // ACP cannot take text back.
            AssistantAttempt::TYPE if !std::mem::take(&mut self.streamed).is_empty() => aside("The answer broke off."),
            TurnEnd::TYPE => {
                self.streamed.clear();
                return None;
            }
            ToolCall::TYPE => {
                json!({"sessionUpdate": "tool_call_update", "toolCallId": event.get::<ToolCall>()?.call_id, "status": "in_progress"})
            }
            ToolResult::TYPE => result(event.get()?),
            TodoWrite::TYPE => {
                let entry =
                    |Todo { content, status }| json!({"content": content, "priority": "medium", "status": status});
                json!({"sessionUpdate": "plan", "entries": event.get::<TodoWrite>()?.todos.into_iter().map(entry).collect::<Value>()})
            }
            SessionTitle::TYPE => {
                json!({"sessionUpdate": "session_info_update", "title": event.get::<SessionTitle>()?.title})
            }
            CommandDone::TYPE => {
                chunk(AGENT, &event.get().map(|done: CommandDone| done.text).filter(|text| !text.is_empty())?)
            }
            RequestContext::TYPE => {
                self.context_window = Some(event.get::<RequestContext>()?.context_window);
                return None;
            }
            WorkingDirectoryChange::TYPE => {
                self.cwd = event.get::<WorkingDirectoryChange>()?.cwd.into();
                return None;
            }
            _ => return None,
        })
    }

    fn answer(&mut self, AssistantMessage { message, usage, .. }: AssistantMessage) -> Vec<Value> {
        let mut streamed = std::mem::take(&mut self.streamed);
        // By content and not by position, since an answer's empty blocks are left out of its message.
        let mut unseen = |kind, text: &str| {
            let shown = streamed.iter().position(|block| block.kind == kind && text.starts_with(&block.text));
            let rest = &text[shown.map_or(0, |at| streamed.remove(at).text.len())..];
            (!rest.is_empty()).then(|| voice(kind).map(|voice| chunk(voice, rest)))?
        };
        let blocks = message.content.iter().filter_map(|block| match block {
            Block::Text { text } => unseen(DeltaKind::Text, text),
            Block::Reasoning { text } => unseen(DeltaKind::Reasoning, text),
            Block::ToolCall { id, name, arguments } => {
                let mut call = describe(id, name, serde_json::from_str(arguments).unwrap_or_default(), &self.cwd);
                call["sessionUpdate"] = "tool_call".into();
                Some(call)
            }
            _ => None,
        });
        let meter = |(usage, size): (Usage, u64)| json!({"sessionUpdate": "usage_update", "used": usage.total_tokens, "size": size});
        blocks.chain(usage.zip(self.context_window).map(meter)).collect()
    }
}

fn voice(kind: DeltaKind) -> Option<&'static str> {
    match kind {
        DeltaKind::Text => Some(AGENT),
        DeltaKind::Reasoning => Some(THOUGHT),
        DeltaKind::ToolCall => None,
    }
}

fn chunk(kind: &str, text: &str) -> Value {
    json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}})
}

/// A word from the runtime, set apart from the model's.
pub fn aside(text: &str) -> Value {
    chunk(AGENT, &format!("\n\n> dshd: {}\n\n", text.replace('\n', "\n> ")))
}

pub fn paragraph(text: &str) -> Value {
    json!({"type": "content", "content": {"type": "text", "text": text}})
}

/// Editors render a paragraph as Markdown.
pub fn verbatim(language: &str, text: &str) -> Value {
    paragraph(&dshd_client::code_block(language, text))
}

/// A call as an editor lists it.
pub fn describe(id: &str, name: &str, input: Value, cwd: &Path) -> Value {
    let (kind, verb) = match name {
        "read" | "read_image" => ("read", "Read"),
        "write" => ("edit", "Write"),
        "edit" | "str_replace_editor" => ("edit", "Edit"),
        "glob" => ("search", "Find"),
        "grep" => ("search", "Search for"),
        "bash" => ("execute", ""),
        "run_code" | "workflow" | "terminal_send" => ("execute", name),
        "web_fetch" | "web_search" => ("fetch", "Fetch"),
        "todo_write" => ("think", "Update the plan"),
        "exit_plan_mode" => ("switch_mode", "Propose the plan"),
        _ => ("other", name),
    };
    let keys = ["file_path", "pattern", "url", if name == "bash" { "command" } else { "path" }, "description"];
    let subject = keys.iter().find_map(|key| input[key].as_str()).or(input["queries"][0].as_str()).unwrap_or_default();
    let title = format!("{verb} {}", subject.lines().next().unwrap_or_default());
    let title = Some(title.trim()).filter(|title| !title.is_empty()).unwrap_or(name);
    let file = input["file_path"].as_str().or(input["path"].as_str());
    let locations: Vec<_> =
        file.map(|file| json!({"path": cwd.join(file), "line": input["offset"].as_u64()})).into_iter().collect();
    json!({"toolCallId": id, "title": title, "kind": kind, "status": "pending", "locations": locations, "rawInput": input})
}

fn result(ToolResult { message, meta, .. }: ToolResult) -> Value {
    let meta = meta.unwrap_or_default();
    let diff = |diff: &Value| {
        let old = diff["oldText"].as_str().filter(|_| meta["operation"] != "create");
        Some(
            json!({"type": "diff", "path": diff["path"].as_str()?, "oldText": old, "newText": diff["newText"].as_str()?}),
        )
    };
    let mut content: Vec<_> = meta["diffs"].as_array().into_iter().flatten().filter_map(diff).collect();
    if content.is_empty() {
        content.push(verbatim("", &message.text()));
    }
    let status = if message.is_error == Some(true) { "failed" } else { "completed" };
    json!({"sessionUpdate": "tool_call_update", "toolCallId": message.tool_call_id, "status": status, "content": content})
}
