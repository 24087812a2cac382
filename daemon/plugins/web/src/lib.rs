//! Searching the web and fetching pages.

mod engines;
mod fetch;
mod search;

use std::sync::Arc;

use dshd_kernel::{Plugin, plugin};
use dshd_seams::{
    approval::{ApprovalRequest, require_with_hint},
    http::{HttpError, Response},
    sandbox::Policy,
    tools::{Call, ToolError},
};
use futures_util::TryStreamExt;

pub fn plugins() -> Vec<Arc<dyn Plugin>> {
    vec![
        plugin("web", &[], search::service),
        plugin("web-search-deepseek", &["web", "http", "credentials"], engines::deepseek),
        plugin("web-search-exa", &["web", "http", "credentials"], engines::exa),
        plugin("web-fetch-http", &["http"], fetch::apply),
        plugin("tool-web", &["web", "tools"], search::tools),
    ]
}

fn failure(code: &str, message: impl ToString) -> ToolError {
    ToolError::coded("WebError", code, message)
}

/// Passes if the session's network is open, or the user allows this use of it.
async fn permit(call: &Arc<Call>, reason: String, grant: String) -> Result<(), ToolError> {
    let policy = Policy::of(&call.session);
    if policy.network || !policy.is_confined() {
        return Ok(());
    }
    let request = ApprovalRequest { call: call.clone(), reason, grant, command: None, diff: None };
    let asked = require_with_hint(request, "The user can open it with --allow-network or DSH_NETWORK=allow.").await;
    asked.map_err(|error| failure("WEB_NETWORK_DENIED", format!("the network is closed, and {error}")))
}

/// The body up to `max_bytes`, and whether there was more.
async fn read_body(response: &mut Response, max_bytes: usize) -> Result<(Vec<u8>, bool), HttpError> {
    let mut body = Vec::new();
    while let Some(piece) = response.body.try_next().await? {
        body.extend_from_slice(&piece);
        if body.len() > max_bytes {
            body.truncate(max_bytes);
            return Ok((body, true));
        }
    }
    Ok((body, false))
}

/// A stranger's text as one short line.
fn one_line(text: &str, max_chars: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.flat_map(|word| [" ", word]).flat_map(str::chars).skip(1).take(max_chars).collect()
}
