//! `tool-lsp`: definitions, references and hover text from a language server.

use std::{num::NonZeroU32, path::Path, sync::Arc, time::Duration};

use dshd_kernel::{NoConfig, Plugin};
use dshd_seams::{
    files::{absolute, fs},
    lsp::{Lsp, Query},
    sandbox::Policy,
    tools::{Call, Output, Tool, ToolError, Tools},
};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::parameters;

const MAX_FILE: usize = 8 << 20;
const MAX_PLACES: usize = 100;
const MAX_CHARS: usize = 16_000;

#[derive(Deserialize)]
struct Arguments {
    operation: Operation,
    file_path: String,
    line: NonZeroU32,
    character: NonZeroU32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Operation {
    GoToDefinition,
    FindReferences,
    GoToImplementation,
    Hover,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("tool-lsp", &["tools", "fs", "lsp"], |ctx, _: NoConfig| async move {
        let (lsp, number) = (ctx.service::<dyn Lsp>()?, json!({"type": "integer"}));
        let operation = json!({"enum": ["goToDefinition", "findReferences", "goToImplementation", "hover"]});
        let properties =
            json!({"operation": operation, "file_path": {"type": "string"}, "line": number, "character": number});
        let schema = parameters(properties, &["operation", "file_path", "line", "character"]);
        let description =
            "Ask a language server about the symbol at a position. Both count from 1; characters are UTF-16 units.";
        let tool = Tool::new("lsp", description, schema, move |call, arguments| run(lsp.clone(), call, arguments));
        ctx.service::<dyn Tools>()?.register(&ctx, tool.timeout(Duration::from_secs(60)))?;
        Ok(())
    })
}

async fn run(lsp: Arc<dyn Lsp>, call: Arc<Call>, arguments: Arguments) -> Result<Output, ToolError> {
    let (session, cwd) = (&call.session, call.session.cwd());
    let (fs, path) = (fs(session)?, absolute(session, &arguments.file_path)?);
    let text = fs.load(Policy::of(session), vec![path.clone()], MAX_FILE).await?.remove(0)?;
    if text.len() >= MAX_FILE {
        return Err(ToolError::new("a file for the language server may be at most 8 MiB"));
    }
    let method = match arguments.operation {
        Operation::GoToDefinition => "textDocument/definition",
        Operation::FindReferences => "textDocument/references",
        Operation::GoToImplementation => "textDocument/implementation",
        Operation::Hover => "textDocument/hover",
    };
    let query = Query { method, path, text, line: arguments.line.get() - 1, character: arguments.character.get() - 1 };
    let answer = lsp.query(session, query).await?;
    let found: Vec<_> = match answer.get("contents") {
        Some(contents) => {
            each(contents).filter_map(|part| part.get("value").unwrap_or(part).as_str().map(String::from)).collect()
        }
        None => each(&answer).filter_map(|location| place(location, &cwd)).collect(),
    };
    let mut text: String = found[..found.len().min(MAX_PLACES)].join("\n").chars().take(MAX_CHARS).collect();
    if found.len() > MAX_PLACES {
        text += &format!("\n({} more are left out)", found.len() - MAX_PLACES);
    }
    Ok(Output::text(if text.is_empty() { "No results".into() } else { text }))
}

/// The protocol allows one value wherever it allows a list.
fn each(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

/// A `Location` or a `LocationLink`, as `path:line:character`.
fn place(location: &Value, cwd: &Path) -> Option<String> {
    let uri = location.get("uri").or(location.get("targetUri"))?.as_str()?;
    let start = &location.get("range").or(location.get("targetSelectionRange"))?["start"];
    let path = Url::parse(uri).ok().and_then(|url| url.to_file_path().ok()).unwrap_or(uri.into());
    let shown = path.strip_prefix(cwd).unwrap_or(&path).display();
    Some(format!("{shown}:{}:{}", start["line"].as_u64()? + 1, start["character"].as_u64()? + 1))
}
