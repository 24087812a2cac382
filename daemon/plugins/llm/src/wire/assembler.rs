//! Turns the bytes of a response into an answer.
//!
//! It reads server-sent events more leniently than their standard does, as gateways need: an event counts as soon as its
//! JSON is whole, with or without the blank line after it, and a body that is one JSON document counts as one event.

use dshd_protocol::{Block, Usage, events::Failure};
use dshd_seams::llm::Reply;
use serde::de::IgnoredAny;

use super::{Api, answer::Answer, chat, failure, messages, responses};

/// The code of a failure whose message is a body that no model API would send.
pub const NOT_A_STREAM: &str = "NOT_A_STREAM";

const MAX_EVENT_BYTES: usize = 32 << 20;
const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_BLOCKS: usize = 4096;

pub trait Decoder: Send {
    /// Takes in one event. `name` is that of its `event:` line, if it had one.
    fn event(&mut self, name: &str, json: &str, answer: &mut Answer) -> Result<(), Problem>;
}

pub enum Problem {
    Unreadable(serde_json::Error),
    /// The event is the server's report of an error.
    Reported,
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error)
    }
}

pub struct Assembler {
    decoder: Box<dyn Decoder>,
    answer: Answer,
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    after_cr: bool,
    name: String,
    /// The lines of an event whose JSON takes several.
    data: String,
    /// The lines that are no part of an event stream.
    stray: String,
    has_events: bool,
}

impl Assembler {
    pub fn new(api: Api) -> Self {
        let decoder: Box<dyn Decoder> = match api {
            Api::Messages => Box::<messages::Stream>::default(),
            Api::Chat => Box::<chat::Stream>::default(),
            Api::Responses => Box::<responses::Stream>::default(),
        };
        let (answer, line, name, data, stray) = Default::default();
        Self { decoder, answer, line, after_cr: false, name, data, stray, has_events: false }
    }

    /// Grows with the content, and not with keep-alives.
    pub fn size(&self) -> usize {
        self.answer.size + usize::from(self.is_whole())
    }

    /// The model has stopped, though its usage may still follow.
    pub fn is_whole(&self) -> bool {
        self.answer.stop.is_some() || self.answer.ended
    }

    /// What has been reported so far. Until the answer is whole, its count of the output may fall short.
    pub fn usage(&self) -> Option<Usage> {
        self.answer.reported().map(|usage| Usage { estimated: !self.is_whole(), ..usage })
    }

    pub fn has_ended(&self) -> bool {
        self.answer.ended
    }

    pub fn feed(&mut self, bytes: &[u8], blocks: &mut Vec<Block>) -> Result<(), Failure> {
        self.on(blocks, |this| this.split(bytes))
    }

    /// Ends the answer where the body did.
    pub fn finish(&mut self, blocks: &mut Vec<Block>) -> Result<Reply, Failure> {
        self.on(blocks, Self::conclude)
    }

    /// The blocks are the draft's, and are only borrowed for the work.
    fn on<T>(&mut self, blocks: &mut Vec<Block>, work: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(blocks, &mut self.answer.blocks);
        let result = work(self);
        std::mem::swap(blocks, &mut self.answer.blocks);
        result
    }

    fn split(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let piece = &bytes[std::mem::replace(&mut start, end + 1)..end];
            let after_cr = std::mem::replace(&mut self.after_cr, bytes[end] == b'\r');
            if !self.line.is_empty() {
                let mut line = std::mem::take(&mut self.line);
                line.extend_from_slice(piece);
                self.take_line(&line)?;
            } else if !(piece.is_empty() && after_cr && bytes[end] == b'\n') {
                self.take_line(piece)?;
            }
        }
        self.line.extend_from_slice(&bytes[start..]);
        if self.line.len() + self.data.len() + self.stray.len() > MAX_EVENT_BYTES {
            return Err(Failure::new("INVALID_RESPONSE", "the server sent an event of more than 32 MiB"));
        }
        Ok(())
    }

    fn take_line(&mut self, line: &[u8]) -> Result<(), Failure> {
        if self.answer.ended {
            return Ok(());
        }
        let line = encoding_rs::UTF_8.decode_with_bom_removal(line).0;
        if let Some(data) = line.strip_prefix("data:") {
            return self.take_data(data.trim_ascii());
        }
        match line.split_once(':').unwrap_or((&line, "")) {
            ("", _) if line.is_empty() => self.end_event()?,
            ("" | "id" | "retry", _) => {}
            ("event", name) => {
                self.end_event()?;
                self.name.push_str(name.trim_ascii());
            }
            ("error", report) => return Err(failure(None, report)),
            _ => self.stray.extend([&line, "\n"]),
        }
        Ok(())
    }

    fn take_data(&mut self, data: &str) -> Result<(), Failure> {
        if self.name == "error" {
            self.data.push_str(data);
        } else if data == "[DONE]" {
            self.end_event()?;
            self.answer.ended = true;
        } else if !self.data.is_empty() {
            self.data.extend(["\n", data]);
        } else if data.starts_with('{') {
            match self.decode(data) {
                Err(Problem::Unreadable(error)) if error.is_eof() => self.data.push_str(data),
                outcome => self.judge(outcome, data)?,
            }
        }
        Ok(())
    }

    fn end_event(&mut self) -> Result<(), Failure> {
        if !self.data.is_empty() {
            let data = std::mem::take(&mut self.data);
            let outcome = if self.name == "error" { Err(Problem::Reported) } else { self.decode(&data) };
            self.judge(outcome, &data)?;
        }
        self.name.clear();
        Ok(())
    }

    fn decode(&mut self, json: &str) -> Result<(), Problem> {
        self.has_events = true;
        self.decoder.event(&self.name, json, &mut self.answer)
    }

    fn judge(&self, outcome: Result<(), Problem>, json: &str) -> Result<(), Failure> {
        match outcome {
            Err(Problem::Reported) => Err(failure(None, json)),
            // To skip it could lose part of a file that the model is writing.
            Err(Problem::Unreadable(error)) if !self.is_whole() => Err(Failure::new(
                "MALFORMED_RESPONSE",
                format!("an event of the answer cannot be read ({error}): {json}"),
            )),
            _ if self.answer.size > MAX_ANSWER_BYTES || self.answer.blocks.len() > MAX_BLOCKS => {
                Err(Failure::new("INVALID_RESPONSE", "the answer has more than 64 MiB or 4,096 blocks"))
            }
            _ => Ok(()),
        }
    }

    fn conclude(&mut self) -> Result<Reply, Failure> {
        let last = std::mem::take(&mut self.line);
        // A stream that was cut within its first field name is still a stream.
        if ![&b"data:"[..], b"event:"].iter().any(|field| field.starts_with(&last)) {
            self.take_line(&last)?;
        }
        let closed = || Failure::new("STREAM_CLOSED", "the stream ended before the answer did");
        self.end_event().map_err(|failure| if failure.code == "MALFORMED_RESPONSE" { closed() } else { failure })?;

        let (is_stream, stray) = (self.has_events, std::mem::take(&mut self.stray));
        let stray = stray.trim();
        if !self.is_whole() && stray.starts_with('{') {
            match serde_json::from_str::<IgnoredAny>(stray) {
                Ok(_) => self.decode(stray).or_else(|problem| self.judge(Err(problem), stray))?,
                Err(error) if error.is_eof() => return Err(closed()),
                Err(_) => {}
            }
            self.judge(Ok(()), stray)?;
        }
        match (self.is_whole(), is_stream) {
            (true, _) => self.answer.finish(),
            (false, true) => Err(closed()),
            (false, false) if stray.is_empty() => Err(Failure::new("EMPTY_RESPONSE", "the server sent an empty body")),
            (false, false) => Err(Failure::new(NOT_A_STREAM, stray)),
        }
    }
}
