//! `session-archive`: a session with its checkpoints as one file, which is JSON lines in zstd like a log.

mod export;
mod import;
mod trees;

use dshd_kernel::{Ctx, Fault, NoConfig};
use dshd_protocol::{Event, EventData, events::*};
use dshd_seams::caller::serve;
use serde::{Deserialize, Serialize};

use crate::store::{Checkpoints, Span};

/// The events that travel, by the start of their types. They tell what happened, and decide nothing that runs.
const HARMLESS: &str = "agent/inbox/ approval/asked approval/decided assistant/ command/ compaction/ llm/ plan/mode \
    question/ request/ session/end-seed session/imported session/title session/withheld step/ system/message todo/ \
    tool-workflow/ tool/ turn/ user/message";

/// The lines that follow those of the log.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "data")]
enum Extra {
    /// In base64: a file, a directory's listing or an image. Others refer to it by its SHA-256.
    #[serde(rename = "export/content")]
    Content(String),
    #[serde(rename = "export/checkpoint")]
    Checkpoint(Box<Span>),
}

/// Stands where an event stood that could hold a key or grant authority, so that no `seq` moves.
#[derive(Serialize, Deserialize)]
pub struct Withheld {
    #[serde(rename = "type")]
    kind: String,
    /// Of a `sandbox/mode`. A replay uses it only to narrow its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<SandboxMode>,
}

impl EventData for Withheld {
    const TYPE: &'static str = "session/withheld";
}

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let (exporter, importer) = (ctx.service::<Checkpoints>()?, ctx.service::<Checkpoints>()?);
    serve(&ctx, move |caller, params| export::run(exporter.clone(), caller, params))?;
    serve(&ctx, move |caller, params| import::run(importer.clone(), caller, params))?;
    Ok(())
}

/// The event as it may leave or enter this machine.
fn disarm(event: Event) -> Event {
    let harmless = match event.get::<ApprovalDecided>() {
        Some(ApprovalDecided { id, outcome: Outcome::AllowedForSession }) => {
            Event::new(&ApprovalDecided { id, outcome: Outcome::AllowedOnce })
        }
        _ if HARMLESS.split(' ').any(|start| event.kind.starts_with(start)) => return event,
        // The history takes such an event for a message, whatever its type is.
        _ if event.surface_op.is_some() => return Event { kind: Withheld::TYPE.into(), ..event },
        _ => {
            let mode = event.get().map(|changed: SandboxModeChanged| changed.mode);
            Event::new(&Withheld { kind: event.kind.clone(), mode })
        }
    };
    Event { kind: harmless.kind, data: harmless.data, ..event }
}

/// The images in a message of the history.
fn images(event: &Event) -> Vec<dshd_protocol::Attachment> {
    let message = event.get().map(|UserMessage(message)| message).or_else(|| Some(event.get::<ToolResult>()?.message));
    let blocks = message.into_iter().flat_map(|message| message.content);
    blocks
        .filter_map(
            |block| if let dshd_protocol::Block::Image { attachment } = block { Some(attachment) } else { None },
        )
        .collect()
}
