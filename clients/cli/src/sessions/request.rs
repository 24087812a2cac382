//! `dsh log request`.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use dshd_client::{Client, printable};
use dshd_protocol::{
    Block,
    methods::{DigestCheck, LogRequest, SentMessage, SentRequest},
};

use crate::{complain, say, say_json};

#[derive(clap::Args)]
pub struct Args {
    pub session: String,
    /// Counted through the session, or TURN.STEP [default: the last]
    step: Option<String>,
    /// Of a step that was sent more than once [default: the last]
    #[arg(long, value_name = "NUMBER")]
    attempt: Option<u32>,
    /// Print the HTTP body alone, as this config and environment encode it
    #[arg(long)]
    wire: bool,
}

pub async fn run(client: &Client, id: &str, Args { step, attempt, wire, .. }: Args, json: bool) -> Result<ExitCode> {
    let params = LogRequest::of_step(id, step.as_deref().unwrap_or_default()).map_err(|problem| anyhow!(problem))?;
    let sent = client.call(&LogRequest { attempt, wire, ..params }).await?;
    match &sent.body {
        _ if json => say_json(&sent)?,
        Some(body) => say_json(body)?,
        None => print(&sent)?,
    }
    if sent.check == DigestCheck::Differs {
        let (logged, rebuilt) = (sent.logged_digest.unwrap_or_default(), sent.digest);
        complain(&format!("this is not what was sent: its digest is {rebuilt}, and the log has {logged}"));
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn print(sent: &SentRequest) -> Result<()> {
    let part = |heading: String, text: &str| {
        say(format!("\n=== {}\n{}", printable(&heading).replace('\n', " "), printable(text)))
    };
    let from = |plugin: &Option<String>| plugin.as_ref().map(|plugin| format!(", from {plugin}")).unwrap_or_default();
    say(printable(&sent.headline()))?;
    for section in &sent.system {
        let name = section.name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        part(format!("system{name}{}", from(&section.plugin)), &section.text)?;
    }
    for tool in &sent.tools {
        let schema = &tool.schema;
        let text = format!("{}\n{}", schema.description, schema.parameters);
        part(format!("tool {}{}", schema.name, from(&tool.plugin)), &text)?;
    }
    for SentMessage { seq, message, suppliers, replaces } in &sent.messages {
        let mut heading = format!("{} message, event {seq}, from {}", message.role, suppliers.join(", "));
        heading.extend(message.tool_call_id.as_ref().map(|id| format!(", answering {id}")));
        heading.extend((message.is_error == Some(true)).then_some(", an error"));
        heading.extend(replaces.as_ref().map(|range| format!(", in place of events {} to {}", range.start, range.end)));
        part(heading, &message.content.iter().map(block).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(())
}

fn block(block: &Block) -> String {
    match block {
        Block::Text { text } => text.clone(),
        Block::Reasoning { text } => format!("[reasoning] {text}"),
        Block::ToolCall { id, name, arguments } => format!("[call {id}] {name} {arguments}"),
        Block::Image { attachment } => {
            format!("[image {}x{}] {}", attachment.width, attachment.height, attachment.attachment_id)
        }
        Block::Other(fields) => serde_json::Value::from(fields.clone()).to_string(),
    }
}
