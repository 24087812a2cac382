//! An answer under assembly, in terms that all three formats share.

use std::{borrow::Cow, collections::HashSet, fmt};

use dshd_protocol::{Block, Usage, events::Failure, new_id};
use dshd_seams::llm::Reply;
use serde::{
    Deserializer,
    de::{IgnoredAny, Visitor},
};
use serde_json::{Map, Value, json, value::RawValue};

/// Keeps the search for resent arguments linear.
const MAX_RESENT_STARTS: usize = 64;

/// A member that servers fill with anything: a string, an object, null or nothing.
pub type Loose<'a> = Option<&'a RawValue>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Reasoning,
    Call,
}

#[derive(Default)]
pub struct Answer {
    pub blocks: Vec<Block>,
    /// For each block, what must be sent back with it.
    pub kept: Vec<Map<String, Value>>,
    pub usage: Option<Usage>,
    /// Why the model stopped. Once this is known the content is whole.
    pub stop: Option<String>,
    /// The server has said that nothing follows.
    pub ended: bool,
    /// The bytes of content so far.
    pub size: usize,
    /// The first half of a character, from a server that cuts its text into UTF-16 units.
    high_surrogate: Option<u16>,
}

impl Answer {
    pub fn open(&mut self, kind: Kind) -> usize {
        self.blocks.push(match kind {
            Kind::Text => Block::text(""),
            Kind::Reasoning => Block::Reasoning { text: String::new() },
            Kind::Call => Block::ToolCall { id: String::new(), name: String::new(), arguments: String::new() },
        });
        self.kept.push(Map::new());
        self.size += 1;
        self.blocks.len() - 1
    }

    pub fn kind(&self, at: usize) -> Kind {
        match self.blocks[at] {
            Block::Reasoning { .. } => Kind::Reasoning,
            Block::ToolCall { .. } => Kind::Call,
            _ => Kind::Text,
        }
    }

    pub fn latest(&self, kind: Kind) -> Option<usize> {
        (0..self.blocks.len()).rfind(|&at| self.kind(at) == kind)
    }

    /// The last block if it is of this kind, or else a new one.
    pub fn current(&mut self, kind: Kind) -> usize {
        self.blocks.len().checked_sub(1).filter(|&at| self.kind(at) == kind).unwrap_or_else(|| self.open(kind))
    }

    /// A block's text, or a call's arguments.
    pub fn content(&mut self, at: usize) -> &mut String {
        match &mut self.blocks[at] {
            Block::Text { text } | Block::Reasoning { text } | Block::ToolCall { arguments: text, .. } => text,
            _ => unreachable!("no other kind of block is opened"),
        }
    }

    pub fn push(&mut self, at: usize, text: &str) {
        self.size += text.len();
        self.content(at).push_str(text);
    }

    /// Adds a fragment: the text of a string, or any other value as it is written.
    pub fn append(&mut self, at: usize, fragment: Loose) {
        let Some(json) = fragment.map(RawValue::get) else { return };
        let text = match json.strip_prefix('"') {
            None => json.into(),
            Some(rest) if !rest.contains('\\') => rest[..rest.len() - 1].into(),
            Some(_) => Cow::Owned(serde_json::from_str(json).unwrap_or_else(|_| self.mend(json))),
        };
        self.push(at, &text);
    }

    /// Takes the whole content of a block, which repeats its fragments, if any came.
    pub fn complete(&mut self, at: usize, whole: &str) {
        let content = self.content(at);
        if whole.len() > content.len() {
            content.clear();
            self.push(at, whole);
        }
    }

    /// Gives a call its id and name. The first that are not empty stay.
    pub fn identify(&mut self, at: usize, new_id: &str, new_name: &str) {
        if let Block::ToolCall { id, name, .. } = &mut self.blocks[at] {
            for (old, new) in [(id, new_id), (name, new_name.trim())].into_iter().filter(|(old, _)| old.is_empty()) {
                old.push_str(new);
                self.size += new.len();
            }
        }
    }

    pub fn keep(&mut self, at: usize, name: &str, value: Value) {
        self.size += value.to_string().len();
        self.kept[at].insert(name.into(), value);
    }

    /// Takes a report of usage under any API's names. A later report replaces the counts that it has.
    pub fn count(&mut self, report: &Value) {
        let first = |paths: &[&str]| paths.iter().find_map(|path| report.pointer(path)?.as_u64().filter(|&n| n > 0));
        let old = self.usage.unwrap_or_default();
        // Messages counts cached tokens beside the input. The other two count them within it.
        let beside = (first(&["/cache_read_input_tokens"]), first(&["/cache_creation_input_tokens"]));
        let within = first(&[
            "/prompt_tokens_details/cached_tokens",
            "/input_tokens_details/cached_tokens",
            "/prompt_cache_hit_tokens",
        ]);
        let written = first(&["/prompt_tokens_details/cache_write_tokens", "/input_tokens_details/cache_write_tokens"]);
        let less = |all: u64, parts: [Option<u64>; 2]| parts.into_iter().flatten().fold(all, u64::saturating_sub);
        let input = match first(&["/prompt_tokens"]) {
            Some(all) => Some(less(all, [within.or(beside.0), written.or(beside.1)])),
            None => first(&["/input_tokens"]).map(|input| less(input, [within, written])),
        };
        let mut usage = Usage {
            input_tokens: input.unwrap_or(old.input_tokens),
            output_tokens: first(&["/output_tokens", "/completion_tokens"]).unwrap_or(old.output_tokens),
            cache_read_tokens: within.or(beside.0).or(old.cache_read_tokens),
            cache_write_tokens: written.or(beside.1).or(old.cache_write_tokens),
            ..old
        };
        let cached = [usage.cache_read_tokens, usage.cache_write_tokens].into_iter().flatten();
        usage.total_tokens = cached.chain([usage.input_tokens, usage.output_tokens]).fold(0, u64::saturating_add);
        self.usage = Some(usage);
    }

    /// Judges an answer that has all arrived.
    pub fn finish(&mut self) -> Result<Reply, Failure> {
        let stop = self.stop.as_deref().unwrap_or_default().to_ascii_lowercase();
        let stopped = |code, why| Err(Failure::new(code, format!("the provider {why} (its stop reason is {stop:?})")));
        let mut truncated = match stop.as_str() {
            "length" | "max_tokens" | "max_output_tokens" | "model_length" | "model_context_window_exceeded" => true,
            "content_filter" | "refusal" | "safety" | "sensitive" => return stopped("REFUSED", "withheld the answer"),
            "error" | "abort" | "network_error" | "insufficient_system_resource" | "malformed_function_call" => {
                return stopped("SERVER", "gave up on the answer");
            }
            _ => false,
        };
        for block in &mut self.blocks {
            if let Block::ToolCall { arguments, .. } = block
                && let Some(meant) = resent(arguments)
            {
                *arguments = meant.into();
            }
        }
        if let Some(Block::ToolCall { name, arguments, .. }) = self.blocks.last() {
            let ends_early = serde_json::from_str::<IgnoredAny>(arguments).is_err_and(|error| error.is_eof());
            truncated |= ends_early && !arguments.trim().is_empty();
            if truncated && name.is_empty() && arguments.is_empty() {
                self.blocks.pop();
            }
        }
        self.drop_empty_blocks();
        if self.blocks.is_empty() && !truncated {
            return Err(Failure::new("EMPTY_RESPONSE", "the model's answer was empty"));
        }
        let mut ids = HashSet::new();
        for block in &mut self.blocks {
            let Block::ToolCall { id, name, .. } = block else { continue };
            if name.is_empty() {
                return Err(Failure::new("MALFORMED_RESPONSE", "the model called a tool without naming it"));
            }
            if id.is_empty() || !ids.insert(id.clone()) {
                *id = format!("call_{}", new_id().replace('-', ""));
            }
        }
        let replay_state = self.kept.iter().any(|kept| !kept.is_empty()).then(|| json!({ "blocks": self.kept }));
        Ok(Reply { truncated, usage: self.reported(), replay_state })
    }

    /// No request is empty, so a server that counts no input counts nothing.
    pub fn reported(&self) -> Option<Usage> {
        self.usage.filter(|usage| usage.total_tokens > usage.output_tokens)
    }

    /// Only from the end, since live clients know the blocks by their positions.
    fn drop_empty_blocks(&mut self) {
        self.kept.truncate(self.blocks.len());
        while let Some(Block::Text { text } | Block::Reasoning { text }) = self.blocks.last()
            && text.is_empty()
            && self.kept.last().is_some_and(Map::is_empty)
        {
            self.blocks.pop();
            self.kept.pop();
        }
    }

    /// Decodes a JSON string that holds half of a surrogate pair, which the JSON reader hands over as WTF-8.
    fn mend(&mut self, json: &str) -> String {
        let bytes = serde_json::Deserializer::from_str(json).deserialize_bytes(AnyBytes).unwrap_or_default();
        let mut units = Vec::from_iter(self.high_surrogate.take());
        for character in bytes.chunk_by(|_, next| next & 0xC0 == 0x80) {
            match *character {
                [0xED, high, low] => units.push(0xD000 | u16::from(high & 0x3F) << 6 | u16::from(low & 0x3F)),
                _ => units.extend(String::from_utf8_lossy(character).encode_utf16()),
            }
        }
        self.high_surrogate = units.pop_if(|unit| (0xD800..0xDC00).contains(unit));
        String::from_utf16_lossy(&units)
    }
}

/// Some gateways send a call's arguments twice, or around an empty placeholder, or whole so far in every fragment. The
/// result is then no JSON, but ends in the one object that was meant, and all before it are starts of that object.
/// JSON that is merely cut short is left as it is.
fn resent(arguments: &str) -> Option<&str> {
    serde_json::from_str::<IgnoredAny>(arguments).err().filter(|error| !error.is_eof())?;
    let objects = arguments.trim().trim_start_matches("{}");
    let objects = objects.strip_suffix("}{}").map_or(objects, |start| &objects[..start.len() + 1]);
    if objects.is_empty() {
        return Some("{}");
    }
    let is_meant = |&at: &usize| {
        let (mut before, meant) = (&objects.as_bytes()[..at], &objects[at..]);
        while let shared @ 1.. = before.iter().zip(meant.bytes()).take_while(|(a, b)| **a == *b).count() {
            before = &before[shared..];
        }
        before.is_empty() && serde_json::from_str::<IgnoredAny>(meant).is_ok()
    };
    let first = &objects[(objects.len() - objects.trim_start_matches('{').len()).saturating_sub(1)..];
    let opening = &first[..first.floor_char_boundary(2)];
    let starts = objects.rmatch_indices(opening).take(MAX_RESENT_STARTS).map(|(at, _)| at);
    starts.chain([0]).find(is_meant).map(|at| &objects[at..]).filter(|meant| meant.starts_with('{'))
}

/// The member, if it is a string.
pub fn text(member: Loose<'_>) -> Cow<'_, str> {
    let json = member.map_or("", RawValue::get);
    match json.strip_prefix('"') {
        Some(rest) if !rest.contains('\\') => rest[..rest.len() - 1].into(),
        Some(_) => serde_json::from_str::<String>(json).unwrap_or_default().into(),
        None => "".into(),
    }
}

/// The member, unless it holds nothing.
pub fn filled(member: Loose) -> Loose {
    member.filter(|value| !matches!(value.get(), "\"\"" | "{}" | "[]" | "false"))
}

pub fn value(member: Loose) -> Value {
    member.and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default()
}

struct AnyBytes;

impl Visitor<'_> for AnyBytes {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.into())
    }
}
