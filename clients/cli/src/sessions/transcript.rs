//! A session as people read it: all that was said and done, compacted parts included.

use anyhow::Result;
use dshd_client::{Client, code_block, printable};
use dshd_protocol::{
    Block, Event,
    events::{AssistantMessage, EndReason, SurfaceOp, ToolResult, TurnEnd, UserMessage},
    methods::{SessionGet, SessionInfo},
};
use serde::Serialize;

use super::{log, report, say_json};
use crate::say;

/// How much `show` prints of a passage that is not a prompt or an answer.
const BRIEF_LINES: usize = 8;
const BRIEF_CHARS: usize = 800;

#[derive(Serialize)]
struct Passage {
    seq: u64,
    kind: &'static str,
    /// The tool, or the plugin that added a notice.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    text: String,
}

pub async fn show(client: &Client, id: &str, json: bool) -> Result<()> {
    let info = client.call(&SessionGet { session_id: id.into() }).await?;
    report(json, &info, format!("{}  {}  [{}]", info.session_id, title(&info), info.cwd))?;
    each_passage(client, id, |passage| {
        if json {
            return Ok(say_json(&passage)?);
        }
        let text =
            if matches!(passage.kind, "user" | "assistant") { passage.text.clone() } else { brief(&passage.text) };
        // Indented, no text can pass for a heading.
        let body = printable(text.trim_end()).replace('\n', "\n    ");
        Ok(say(format_args!("\n#{} {}\n    {body}", passage.seq, printable(&passage.heading()).replace('\n', " ")))?)
    })
    .await
}

/// Each passage is a code block, so that a viewer renders no HTML and loads no image that a model or a tool wrote.
pub async fn markdown(client: &Client, id: &str) -> Result<()> {
    let info = client.call(&SessionGet { session_id: id.into() }).await?;
    say(format_args!("# {}\n\nSession {} in {}", inline(title(&info)), inline(id), inline(&info.cwd)))?;
    each_passage(client, id, |passage| {
        let block = code_block("", &printable(passage.text.trim_end()));
        Ok(say(format_args!("\n## {}\n\n{block}", inline(&passage.heading())))?)
    })
    .await
}

async fn each_passage(client: &Client, id: &str, visit: impl Fn(Passage) -> Result<()>) -> Result<()> {
    log::read(client, id, -1, |page| page.events.iter().flat_map(passages).try_for_each(&visit)).await.map(drop)
}

fn passages(event: &Event) -> Vec<Passage> {
    let passage = |kind, name, text| Passage { seq: event.seq, kind, name, text };
    let (kind, name, blocks) = if let Some(UserMessage(message)) = event.get() {
        let plugin = Some(message.source.kind).filter(|kind| kind != "user");
        (if plugin.is_some() { "notice" } else { "user" }, plugin, message.content)
    } else if let Some(AssistantMessage { message, .. }) = event.get() {
        ("assistant", None, message.content)
    } else if let Some(ToolResult { message, .. }) = event.get().filter(|_| event.surface_op == Some(SurfaceOp::Append))
    {
        (if message.is_error == Some(true) { "tool-error" } else { "tool-result" }, None, message.content)
    } else {
        return event.get().and_then(unusual_end).map(|text| passage("turn-end", None, text)).into_iter().collect();
    };
    let of_block = |block| match block {
        Block::Text { text } => Some(passage(kind, name.clone(), text)),
        Block::Reasoning { text } => Some(passage("reasoning", None, text)),
        Block::ToolCall { name, arguments, .. } => Some(passage("tool-call", Some(name), arguments)),
        Block::Image { attachment } => {
            Some(passage(kind, name.clone(), format!("[image {}]", attachment.attachment_id)))
        }
        Block::Other(_) => None,
    };
    blocks.into_iter().filter_map(of_block).collect()
}

fn unusual_end(TurnEnd { reason, .. }: TurnEnd) -> Option<String> {
    Some(match reason {
        EndReason::Completed => return None,
        EndReason::Error { error } => error.to_string(),
        EndReason::MaxTokens => "the answer reached the token limit".into(),
        EndReason::Aborted { .. } => "cancelled".into(),
        EndReason::Blocked { message } => message.unwrap_or_else(|| "blocked by a plugin".into()),
        EndReason::Interrupted => "the runtime ended during the turn".into(),
    })
}

impl Passage {
    fn heading(&self) -> String {
        let kind = self.kind.replace('-', " ");
        self.name.as_ref().map_or(kind.clone(), |name| format!("{kind} {name}"))
    }
}

fn title(info: &SessionInfo) -> &str {
    info.title.as_deref().unwrap_or("(untitled)")
}

fn brief(text: &str) -> String {
    let kept: String = text.split_inclusive('\n').take(BRIEF_LINES).flat_map(str::chars).take(BRIEF_CHARS).collect();
    match text.len() - kept.len() {
        0 => kept,
        left => format!("{}\n[{left} more bytes]", kept.trim_end()),
    }
}

/// One line of Markdown that shows as `text`.
fn inline(text: &str) -> String {
    let escape = |c: char| if "\\`*_[]<>&#~$!:".contains(c) { format!("\\{c}") } else { c.to_string() };
    printable(text).replace('\n', " ").chars().map(escape).collect()
}
