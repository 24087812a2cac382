//! OpenAI Responses, used without state on the server: every request holds the whole conversation.

use std::borrow::Cow;

use dshd_protocol::{Block, events::RequestHeader};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    answer::{Answer, Kind, Loose, filled, text, value},
    assembler::{Decoder, Problem},
    transcript::{Call, Format, Image, Part, Writer},
};

/// The API refuses a lower limit.
const MIN_OUTPUT_TOKENS: u64 = 16;

pub struct Responses;

impl Format for Responses {
    fn begin(&self, out: &mut Writer, header: &RequestHeader, system: &str) {
        out.raw(r#"{"stream":true,"store":false,"include":["reasoning.encrypted_content"]"#);
        out.field("model", &header.config.model);
        if let Some(limit) =
            header.config.max_tokens.filter(|_| out.dialect.compat.supports_max_output_tokens != Some(false))
        {
            out.field("max_output_tokens", &limit.max(MIN_OUTPUT_TOKENS));
        }
        match out.dialect.effort.clone().as_deref() {
            None => &mut *out,
            Some("off" | "none") => out.field("reasoning", &json!({"effort": "none"})),
            Some(effort) => out.field("reasoning", &json!({"effort": effort, "summary": "auto"})),
        };
        if !system.is_empty() {
            out.field("instructions", system);
        }
        // Strict schemas, the default here, would make every optional parameter a required one.
        out.list("tools", &header.tools, |out, tool| {
            out.item(r#"{"type":"function","strict":false"#).field("name", &tool.name);
            out.field("description", &tool.description).field("parameters", &tool.parameters).raw("}");
        });
        out.raw(r#","input":["#);
    }

    fn user(&self, out: &mut Writer, texts: &[Cow<str>], images: &[Image]) {
        out.item(r#"{"type":"message","role":"user","content":["#);
        for image in images {
            out.item(r#"{"type":"input_image","detail":"auto""#).field("image_url", &image.url()).raw("}");
        }
        for text in texts {
            out.item(r#"{"type":"input_text""#).field("text", text).raw("}");
        }
        out.raw("]}");
    }

    fn assistant(&self, out: &mut Writer, parts: &[Part]) {
        // Reasoning is refused without the item that followed it.
        let end = parts.iter().rposition(|part| !matches!(part, Part::Reasoning { .. })).map_or(0, |last| last + 1);
        for part in &parts[..end] {
            match part {
                Part::Text { text, kept } => {
                    out.item(r#"{"type":"message","role":"assistant","content":[{"type":"output_text""#);
                    out.field("text", text).raw("}]");
                    if let Some(phase) = kept.get("phase") {
                        out.field("phase", phase);
                    }
                    out.raw("}");
                }
                Part::Reasoning { text, kept } => reasoning(out, text, kept),
                Part::Call { call, arguments, .. } => {
                    out.item(r#"{"type":"function_call""#).field("call_id", &call.id).field("name", &call.name);
                    out.field("arguments", arguments).raw("}");
                }
            }
        }
    }

    fn result(&self, out: &mut Writer, call: &Call, texts: &[Cow<str>], _: bool) {
        out.item(r#"{"type":"function_call_output""#).field("call_id", &call.id);
        out.field("output", &texts.join("\n")).raw("}");
    }

    fn end(&self, out: &mut Writer) {
        out.raw("]}");
    }
}

/// OpenAI hands out reasoning encrypted, with a summary to read. Servers of open models hand out the text itself.
fn reasoning(out: &mut Writer, text: &str, kept: &Value) {
    let wants_all = out.dialect.wants_all_reasoning();
    let parts = |kind| if text.is_empty() { json!([]) } else { json!([{"type": kind, "text": text}]) };
    let plain = (wants_all || kept["plain"] == true) && !text.is_empty();
    let encrypted = kept.get("encrypted");
    if !plain && encrypted.is_none() {
        return;
    }
    out.item(r#"{"type":"reasoning""#);
    if plain {
        out.raw(r#","summary":[]"#).field("content", &parts("reasoning_text"));
    } else {
        out.field("summary", &parts("summary_text"));
    }
    if let Some(encrypted) = encrypted {
        out.field("encrypted_content", encrypted);
    }
    out.raw("}");
}

#[derive(Default)]
pub struct Stream {
    items: Vec<Item>,
}

/// An output item, with whichever of its names the server has used.
struct Item {
    index: Option<u64>,
    id: String,
    at: usize,
    done: bool,
}

impl Item {
    fn call_id<'a>(&self, answer: &'a Answer) -> &'a str {
        if let Block::ToolCall { id, .. } = &answer.blocks[self.at] { id } else { "" }
    }

    fn is_open_call(&self, call_id: &str, answer: &Answer) -> bool {
        !self.done && !call_id.is_empty() && self.call_id(answer) == call_id
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", borrow)]
    kind: Loose<'a>,
    output_index: Option<u64>,
    item_id: Loose<'a>,
    delta: Loose<'a>,
    arguments: Loose<'a>,
    item: Loose<'a>,
    response: Loose<'a>,
    object: Loose<'a>,
    error: Loose<'a>,
}

impl Decoder for Stream {
    fn event(&mut self, name: &str, json: &str, answer: &mut Answer) -> Result<(), Problem> {
        let event: Event = serde_json::from_str(json)?;
        let name = if event.kind.is_some() { text(event.kind) } else { name.into() };
        let mut block = |kind| {
            let found = self.find(kind, event.output_index, &text(event.item_id), answer);
            let item = found.unwrap_or_else(|| self.add(kind, event.output_index, &text(event.item_id), answer));
            self.items[item].at
        };
        match name.trim_prefix("response.") {
            "error" | "failed" => {
                answer.count(&value(event.response)["usage"]);
                return Err(Problem::Reported);
            }
            _ if filled(event.error).is_some() => return Err(Problem::Reported),
            "output_text.delta" | "refusal.delta" => {
                let at = block(Kind::Text);
                answer.append(at, event.delta);
            }
            "function_call_arguments.delta" => {
                let at = block(Kind::Call);
                answer.append(at, event.delta);
            }
            "function_call_arguments.done" => {
                let at = block(Kind::Call);
                answer.complete(at, &text(event.arguments));
            }
            kind @ ("reasoning_summary_text.delta" | "reasoning_text.delta") => {
                let at = block(Kind::Reasoning);
                answer.append(at, event.delta);
                if kind == "reasoning_text.delta" && answer.kept[at].is_empty() {
                    answer.keep(at, "plain", true.into());
                }
            }
            "reasoning_summary_part.added" => {
                let at = block(Kind::Reasoning);
                if !answer.content(at).is_empty() {
                    answer.push(at, "\n\n");
                }
            }
            "output_item.added" => self.item(event.output_index, &value(event.item), false, answer),
            "output_item.done" => self.item(event.output_index, &value(event.item), true, answer),
            "completed" | "incomplete" | "done" => self.end(&value(event.response), answer),
            // The server ignored `stream`.
            "" if text(event.object) == "response" => self.end(&serde_json::from_str(json)?, answer),
            _ => {}
        }
        Ok(())
    }
}

impl Stream {
    /// Servers leave out the index, or change the id from event to event, so the last resort is the open item.
    fn find(&self, kind: Kind, index: Option<u64>, id: &str, answer: &Answer) -> Option<usize> {
        let last = |test: &dyn Fn(&Item) -> bool| {
            self.items.iter().rposition(|item| answer.kind(item.at) == kind && test(item))
        };
        last(&|item| !id.is_empty() && item.id == id)
            .or_else(|| last(&|item| index.is_some() && item.index == index && !item.done))
            .or_else(|| last(&|item| !item.done && (index.is_none() || item.index.is_none())))
    }

    fn add(&mut self, kind: Kind, index: Option<u64>, id: &str, answer: &mut Answer) -> usize {
        answer.size += id.len();
        self.items.push(Item { index, id: id.into(), at: answer.open(kind), done: false });
        self.items.len() - 1
    }

    fn item(&mut self, index: Option<u64>, item: &Value, done: bool, answer: &mut Answer) {
        let member = |name| item[name].as_str().unwrap_or_default();
        let joined = |name, gap| {
            let parts = item[name].as_array().into_iter().flatten();
            parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect::<Vec<_>>().join(gap)
        };
        let (kind, whole) = match (member("type"), joined("content", "")) {
            ("message", text) => (Kind::Text, text),
            ("reasoning", text) if text.is_empty() => (Kind::Reasoning, joined("summary", "\n\n")),
            ("reasoning", text) => (Kind::Reasoning, text),
            ("function_call", _) if item["arguments"].is_object() => (Kind::Call, item["arguments"].to_string()),
            ("function_call", _) => (Kind::Call, member("arguments").into()),
            _ => return,
        };
        let (call_id, id) = (member("call_id"), item["id"].as_str().unwrap_or(member("call_id")));
        let same_call = || self.items.iter().rposition(|item| item.is_open_call(call_id, answer));
        let agrees = |&found: &usize| call_id.is_empty() || ["", call_id].contains(&self.items[found].call_id(answer));
        let found = done.then(|| same_call().or_else(|| self.find(kind, index, id, answer).filter(agrees))).flatten();
        let found = found.unwrap_or_else(|| self.add(kind, index, id, answer));
        self.items[found].done = done;
        let at = self.items[found].at;
        answer.identify(at, call_id, member("name"));
        if !done {
            return;
        }
        answer.complete(at, &whole);
        if !member("phase").is_empty() {
            answer.keep(at, "phase", member("phase").into());
        }
        if kind == Kind::Reasoning && !member("encrypted_content").is_empty() {
            answer.keep(at, "encrypted", member("encrypted_content").into());
        }
        if kind == Kind::Reasoning && !joined("content", "").is_empty() {
            answer.keep(at, "plain", true.into());
        }
    }

    /// The last event repeats the output. It is needed for the items that were not streamed to their end.
    fn end(&mut self, response: &Value, answer: &mut Answer) {
        let mut finished: Vec<_> =
            self.items.iter().filter(|item| item.done).map(|item| answer.kind(item.at)).collect();
        for (item, index) in response["output"].as_array().into_iter().flatten().zip(0..) {
            let kind = match item["type"].as_str() {
                Some("message") => Kind::Text,
                Some("reasoning") => Kind::Reasoning,
                Some("function_call") => Kind::Call,
                _ => continue,
            };
            let call_id = item["call_id"].as_str().unwrap_or_default();
            let is_open = self.items.iter().any(|item| item.is_open_call(call_id, answer));
            match finished.iter().position(|other| *other == kind && !is_open) {
                Some(at) => drop(finished.swap_remove(at)),
                None => self.item(Some(index), item, true, answer),
            }
        }
        answer.count(&response["usage"]);
        let status = if response["status"] == "incomplete" { "max_output_tokens" } else { "stop" };
        answer.stop = Some(response["incomplete_details"]["reason"].as_str().unwrap_or(status).into());
        answer.ended = true;
    }
}
