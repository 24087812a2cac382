//! Reads what a server says went wrong.

use dshd_protocol::events::Failure;
use dshd_seams::llm::CONTEXT_WINDOW_EXCEEDED;
use serde_json::Value;

/// There is no standard way to report an overflow. These are matched in lower case, with `_` read as a space.
const OVERFLOW: &[&str] = &[
    "context length",
    "context size",
    "context window",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum prompt length",
    "maximum model length",
    "maximum allowed input length",
    "range of input length",
    "input token count",
    "prompt token count",
    "exceeded model token limit",
    "reduce the length of the messages",
    "request too large",
];
const SPENT: &[&str] = &[
    "insufficient quota",
    "insufficient balance",
    "insufficient credits",
    "credit balance",
    "exceeded your current quota",
    "out of budget",
    "budget has been exceeded",
    "spending limit",
    "usage limit",
    "billing error",
    "quota exhausted",
    "quota is spent",
    "monthly",
];
/// A limit that lifts by itself, though its message may speak of quotas or of tokens.
const PASSING: &[&str] = &["per minute", "perminute", "per min", "per second", "please retry in"];

/// `status` is absent for an error inside a stream.
pub fn failure(status: Option<u16>, body: &str) -> Failure {
    let body = body.trim();
    let json: Value = serde_json::from_str(body.trim_prefix("data:")).unwrap_or_default();
    let json = json.get(0).or(json.get("response")).unwrap_or(&json);
    let error = json.get("error").filter(|error| !error.is_null()).unwrap_or(json);
    let said = [error, &error["message"], &json["message"], &error["detail"], &error["msg"]];
    let mut message = said.into_iter().find_map(Value::as_str).unwrap_or(body).to_owned();
    // A router puts the words of the provider behind it here.
    if let Some(inner) = error["metadata"]["raw"].as_str() {
        message = format!("{message}: {inner}");
    }

    // The rest of a body may quote the request, and so hold any words at all.
    let words = format!("{message} {} {}", error["type"], error["code"]).to_lowercase().replace('_', " ");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let inner_status = || u16::try_from(error["code"].as_u64()?).ok().filter(|code| (400..600).contains(code));
    let code = match status.or_else(inner_status) {
        Some(401) => "AUTH",
        Some(402) => "QUOTA",
        _ if says(PASSING) => "RATE_LIMIT",
        Some(..500) | None if says(SPENT) => "QUOTA",
        Some(429) => "RATE_LIMIT",
        _ if says(OVERFLOW) => CONTEXT_WINDOW_EXCEEDED,
        Some(413) => CONTEXT_WINDOW_EXCEEDED,
        Some(403) => "AUTH",
        Some(408) => "TIMEOUT",
        Some(409 | 500..) => "SERVER",
        Some(_) => "INVALID_REQUEST",
        None if says(&["rate limit"]) => "RATE_LIMIT",
        None if says(&["authentication error", "permission error", "invalid api key"]) => "AUTH",
        None if says(&["invalid request", "invalid prompt"]) => "INVALID_REQUEST",
        None => "SERVER",
    };
    Failure { status, ..Failure::new(code, message) }
}
