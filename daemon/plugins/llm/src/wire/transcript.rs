//! A request body that grows with the history. Each message is encoded once, and is made valid for any model on the way:
//! every call gets a usable id and exactly one result, straight after it.

use std::{borrow::Cow, collections::HashSet, sync::Arc};

use base64::prelude::*;
use bytes::Bytes;
use dshd_protocol::{Block, Message, Role, events::RequestHeader};
use dshd_seams::{
    attachments::Attachments,
    blocking,
    history::History,
    llm::{Prepared, Purpose, Request},
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Api, Dialect, chat, messages, responses};

/// Bytes are frozen and shared in pieces of about this size. A request copies only what is newer than the last piece.
const PIECE: usize = 32 << 10;
/// The strictest limit among the vendors, which is that of OpenAI's Chat Completions.
const MAX_ID: usize = 40;

/// One API's way of writing a request from start to end, without ever going back.
pub trait Format: Sync {
    fn begin(&self, out: &mut Writer, header: &RequestHeader, system: &str);
    fn user(&self, out: &mut Writer, texts: &[Cow<str>], images: &[Image]);
    fn assistant(&self, out: &mut Writer, parts: &[Part]);
    fn result(&self, out: &mut Writer, call: &Call, texts: &[Cow<str>], is_error: bool);
    fn end(&self, out: &mut Writer);
}

pub struct Image<'a> {
    pub media_type: &'a str,
    pub base64: String,
}

/// Where the bytes of images come from, if the model takes any.
pub type Images = Option<Arc<dyn Attachments>>;

/// A block of an answer. `kept` is its replay state, and is null unless the model now addressed wrote it.
pub enum Part<'a> {
    Text { text: &'a str, kept: &'a Value },
    Reasoning { text: &'a str, kept: &'a Value },
    Call { call: Call, arguments: &'a str, kept: &'a Value },
}

#[derive(Clone)]
pub struct Call {
    logged_id: String,
    pub id: String,
    pub name: String,
}

#[derive(Clone)]
pub struct Writer {
    pub bytes: Vec<u8>,
    pub dialect: Dialect,
    /// The role of the last message written.
    pub role: Option<Role>,
    /// Chat Completions: the model has sent `reasoning_content`, and so expects it on every later answer.
    pub reasons: bool,
    /// Chat Completions: the open user message is a list of parts, and not a string.
    pub in_parts: bool,
}

/// The end of a transcript, which is all that closing it changes.
#[derive(Clone)]
struct Tail {
    format: &'static dyn Format,
    out: Writer,
    unanswered: Vec<Call>,
    images: Images,
    /// User messages that came between calls and their results, and the images of those results.
    held: Vec<Arc<Message>>,
}

pub struct Transcript {
    /// The hash of the header, and the digest of the system prompt.
    head: (u64, Option<u64>),
    /// How many messages are written, and their digest.
    written: (usize, u64),
    pieces: Vec<Bytes>,
    tail: Tail,
    call_ids: HashSet<u64>,
    /// Covers the tools and the system prompt.
    seed: u64,
}

pub struct Body {
    pub pieces: Vec<Bytes>,
    /// Anthropic refuses signed reasoning once anything before it has changed, as by a compaction or a new tool. An
    /// answer is logged with this digest of what came before it, and its reasoning goes back only while that holds.
    pub prefix: Option<String>,
}

#[derive(Default)]
struct Cache(Mutex<Option<Transcript>>);

pub async fn encode(request: &Request, dialect: Dialect) -> Body {
    // A side request would evict the conversation for a body that is sent once.
    let cache =
        if let Purpose::Step { .. } = request.purpose { request.session.local() } else { Arc::<Cache>::default() };
    let (prepared, history) = (request.prepared.clone(), request.history.clone());
    let images = dialect.takes_images.then(|| request.session.ctx().get()).flatten();
    let body = move || Transcript::body(&mut cache.0.lock(), &prepared, &history, dialect, images);
    if request.history.images().is_empty() { body() } else { blocking(body).await }
}

impl Transcript {
    pub fn body(
        cache: &mut Option<Self>,
        prepared: &Prepared,
        history: &History,
        dialect: Dialect,
        images: Images,
    ) -> Body {
        let (nodes, system) = (history.nodes(), history.system());
        let head = (prepared.hash, system.map(|node| node.digest));
        let still_holds = |cached: &Self| {
            let (count, digest) = cached.written;
            let same_start =
                nodes.get(..count).is_some_and(|start| start.last().map_or(0, |node| node.digest) == digest);
            same_start && cached.head == head && cached.tail.out.dialect == dialect
        };
        let mut this = cache.take().filter(still_holds).unwrap_or_else(|| {
            let mut tail = Tail::new(dialect, images);
            let system = system.map(|node| node.message.text()).unwrap_or_default();
            tail.format.begin(&mut tail.out, &prepared.header, &system);
            let tools =
                prepared.header.tools.iter().flat_map(|tool| [&tool.name, &tool.description, tool.parameters.get()]);
            let seed = tools.chain([&*system]).fold(0, |seed, text| xxh3_64_with_seed(text.as_bytes(), seed));
            let pieces = vec![prepared.share(tail.out.take_settled())];
            Self { head, written: (0, 0), pieces, tail, call_ids: HashSet::new(), seed }
        });
        for node in &nodes[this.written.0..] {
            this.add(&node.message, &prepared.header);
            if this.tail.out.bytes.len() > PIECE {
                this.pieces.push(this.tail.out.take_settled().into_boxed_slice().into());
            }
            this.written = (this.written.0 + 1, node.digest);
        }

        let mut tail = this.tail.clone();
        tail.settle();
        tail.format.end(&mut tail.out);
        let prefix =
            (tail.out.dialect.api == Api::Messages && !tail.out.dialect.wants_all_reasoning()).then(|| this.prefix());
        let body = Body { pieces: this.pieces.iter().cloned().chain([tail.out.bytes.into()]).collect(), prefix };
        *cache = Some(this);
        body
    }

    fn prefix(&self) -> String {
        format!("{:016x}", xxh3_64_with_seed(&self.written.1.to_le_bytes(), self.seed))
    }

    fn add(&mut self, message: &Arc<Message>, header: &RequestHeader) {
        let tail = &mut self.tail;
        let answered = tail.unanswered.iter().position(|call| Some(&call.logged_id) == message.tool_call_id.as_ref());
        match (message.role, answered) {
            (Role::System | Role::Developer, _) => {}
            (Role::Assistant, _) => self.answer(message, header),
            (Role::Tool, Some(at)) => {
                let call = tail.unanswered.remove(at);
                tail.format.result(&mut tail.out, &call, &texts(message), message.is_error == Some(true));
                // Most servers take no image inside a result, and all take one straight after the results.
                let images = message.content.iter().filter(|block| matches!(block, Block::Image { .. }));
                let content: Vec<_> = images.cloned().collect();
                if !content.is_empty() {
                    tail.held.push(Message::new(Role::User, message.source.clone(), content).into());
                }
            }
            // A result whose call is gone can only be sent as plain text.
            (Role::User | Role::Tool, _) => tail.held.push(message.clone()),
        }
        if self.tail.unanswered.is_empty() {
            self.tail.settle();
        }
    }

    fn answer(&mut self, message: &Message, header: &RequestHeader) {
        self.tail.settle();
        let source = |name| message.source.fields.get(name).unwrap_or(&Value::Null);
        let own = *source("provider") == header.config.provider && *source("model") == header.config.model;
        let holds = source("replayState")["prefix"].as_str().is_none_or(|prefix| prefix == self.prefix());
        let state = if own && holds { &source("replayState")["blocks"] } else { &Value::Null };
        let mut parts = Vec::new();
        for (index, block) in message.content.iter().enumerate() {
            let kept = &state[index];
            match block {
                Block::Text { text } if !text.trim().is_empty() => parts.push(Part::Text { text, kept }),
                Block::Reasoning { text } => parts.push(Part::Reasoning { text, kept }),
                Block::ToolCall { id, name, arguments } => {
                    let call = Call { logged_id: id.clone(), id: self.call_id(id, own), name: tool_name(name) };
                    self.tail.unanswered.push(call.clone());
                    parts.push(Part::Call {
                        call,
                        arguments: if is_object(arguments) { arguments } else { "{}" },
                        kept,
                    });
                }
                _ => {}
            }
        }
        // DeepSeek refuses calls without reasoning, unless it made them itself.
        let unexplained =
            !self.tail.unanswered.is_empty() && !parts.iter().any(|part| matches!(part, Part::Reasoning { .. }));
        if unexplained && *source("provider") != header.config.provider {
            parts.insert(0, Part::Reasoning { text: "", kept: &Value::Null });
        }
        self.tail.format.assistant(&mut self.tail.out, &parts);
    }

    /// A model gets its own ids back as they were, unless it used one twice. Others must suit every vendor.
    fn call_id(&mut self, id: &str, own: bool) -> String {
        let portable = id.len() <= MAX_ID && id.chars().all(is_plain);
        if self.call_ids.insert(xxh3_64(id.as_bytes())) && !id.is_empty() && (own || portable) {
            return id.into();
        }
        let hash = xxh3_64_with_seed(id.as_bytes(), self.call_ids.len() as u64);
        self.call_ids.insert(hash);
        format!("call_{hash:016x}")
    }
}

impl Tail {
    fn new(dialect: Dialect, images: Images) -> Self {
        let format: &dyn Format = match dialect.api {
            Api::Messages => &messages::Messages,
            Api::Chat => &chat::Chat,
            Api::Responses => &responses::Responses,
        };
        let out = Writer { bytes: Vec::new(), dialect, role: None, reasons: false, in_parts: false };
        Self { format, out, images, unanswered: Vec::new(), held: Vec::new() }
    }

    fn settle(&mut self) {
        for call in self.unanswered.drain(..) {
            self.format.result(&mut self.out, &call, &["No result was recorded.".into()], true);
        }
        for message in self.held.drain(..) {
            let (mut texts, mut images) = (texts(&message), Vec::new());
            for block in &message.content {
                let Block::Image { attachment: image } = block else { continue };
                match self.images.as_ref().and_then(|store| store.load(image).ok()) {
                    Some(bytes) => {
                        images.push(Image { media_type: &image.media_type, base64: BASE64_STANDARD.encode(bytes) })
                    }
                    None => texts.push(
                        format!("[image not shown: {}, {}x{}]", image.media_type, image.width, image.height).into(),
                    ),
                }
            }
            if texts.is_empty() && images.is_empty() {
                texts.push("(empty message)".into());
            }
            self.format.user(&mut self.out, &texts, &images);
        }
    }
}

impl Writer {
    /// The last byte stays behind, since a format may look at it or put a cache marker before it.
    fn take_settled(&mut self) -> Vec<u8> {
        let last = self.bytes.split_off(self.bytes.len() - 1);
        std::mem::replace(&mut self.bytes, last)
    }

    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.bytes.extend_from_slice(json.as_bytes());
        self
    }

    pub fn json(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.bytes, value).expect("a request is plain JSON");
        self
    }

    /// Continues an object.
    pub fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        self.raw(",").json(name).raw(":").json(value)
    }

    /// Starts an element of an array.
    pub fn item(&mut self, json: &str) -> &mut Self {
        let first = self.bytes.last() == Some(&b'[');
        self.raw(if first { "" } else { "," }).raw(json)
    }

    /// Continues an object with an array, unless it would be empty.
    pub fn list<T>(&mut self, name: &str, items: &[T], write: impl Fn(&mut Self, &T)) {
        if !items.is_empty() {
            self.raw(",").json(name).raw(":[");
            items.iter().for_each(|item| write(self, item));
            self.raw("]");
        }
    }
}

impl Image<'_> {
    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

fn texts(message: &Message) -> Vec<Cow<'_, str>> {
    let texts = message.content.iter().filter_map(|block| match block {
        Block::Text { text } if !text.trim().is_empty() => Some(text.into()),
        _ => None,
    });
    texts.collect()
}

/// The grammar is not enough: servers also refuse half of a surrogate pair, a number out of range and deep nesting.
fn is_object(json: &str) -> bool {
    serde_json::from_str::<Value>(json).is_ok_and(|value| value.is_object())
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// A name that a model made up must not get every later request refused.
fn tool_name(name: &str) -> String {
    let name: String = name.chars().take(64).map(|c| if is_plain(c) { c } else { '_' }).collect();
    if name.is_empty() { "_".into() } else { name }
}
