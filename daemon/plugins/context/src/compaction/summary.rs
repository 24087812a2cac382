//! Has a model summarise a span of the history, and puts the summary in its place.

use std::{ops::Range, sync::Arc};

use dshd_protocol::{
    Block, Event, Message, Role, Source,
    events::{CHECKPOINT, CompactionEnd, CompactionStart, CompactionSummary, Failure, RequestHeader, UserMessage},
    new_id,
};
use dshd_seams::{
    SessionRef,
    draft::Draft,
    history::{History, Node, estimate_message, estimate_tokens},
    llm::{Llm, Prepared, Purpose, Request},
};

use crate::prune::{excerpt, replacing, shadowed, tokens};

pub const UNUSABLE: &str = "UNUSABLE_SUMMARY";

const TASK: &str = include_str!("../../../../../bundles/prompts/summary.md");
const OPENING: &str =
    "Earlier messages were replaced by this summary, to make room. Carry on from it.\n<compacted-summary>";
const CLOSING: &str = "</compacted-summary>";
const QUOTED: &str = "The user's own last words in those messages:";
const GAP: &str = "\n[... cut for length ...]\n";
/// A checkpoint's blocks: the opening, the summary, the closing, and if there are quotes, their heading.
const QUOTES_FROM: usize = 4;

pub struct Writer<'a> {
    pub session: &'a SessionRef,
    pub llm: &'a dyn Llm,
    /// With the conversation's tools, so that the request hits the provider's cache.
    pub header: RequestHeader,
    pub window: u64,
    /// The model is the one that holds the conversation.
    pub is_own: bool,
    pub focus: &'a str,
}

/// Logs the end of a compaction, even of one that is dropped half-way.
struct Running<'a>(&'a SessionRef, CompactionEnd);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.log(&self.1);
    }
}

impl Writer<'_> {
    /// How many tokens of history fit in a request, beside the task and the summary.
    pub fn room(&self) -> u64 {
        (self.window - self.max_tokens()) / 10 * 9
    }

    fn max_tokens(&self) -> u64 {
        self.header.config.max_tokens.unwrap_or(u64::MAX).min(self.window / 4)
    }

    /// `quotes` is how many tokens of the user's own messages are kept beside the summary.
    pub async fn replace(
        &self,
        history: Arc<History>,
        span: Range<usize>,
        room: u64,
        quotes: u64,
    ) -> Result<(), Failure> {
        let (session, compaction_id) = (self.session, new_id());
        let turn = Some(session.projection()).filter(|log| log.in_turn).map(|log| log.turn);
        let started = session.log(&CompactionStart { compaction_id: compaction_id.clone(), turn });
        let end = CompactionEnd { compaction_id: compaction_id.clone(), turn, error: Some("cancelled".into()) };
        let mut running = Running(session, end);
        let outcome = async {
            session.flush().await?;
            let (hidden, draft) = (&history.nodes()[span.clone()], Draft::default());
            let reply = self.llm.stream(self.request(&history, span, room), draft.clone()).await?;
            let blocks = draft.take();
            let text = Block::join(&blocks).trim().replace(CLOSING, "");
            let source = Source::new(CHECKPOINT).with("compactionId", compaction_id.as_str());
            let content = [OPENING, &text, CLOSING].map(Block::text).into_iter().chain(quote(hidden, quotes));
            let checkpoint = Message::new(Role::User, source, content.collect());
            let faults = [
                (blocks.iter().any(|block| matches!(block, Block::ToolCall { .. })), "the model called a tool"),
                (reply.truncated, "the output limit cut it short"),
                (text.is_empty(), "it was empty"),
                (estimate_message(&checkpoint) >= tokens(hidden), "it was no shorter than the messages"),
            ];
            if let Some((_, fault)) = faults.iter().find(|(is_so, _)| *is_so) {
                return Err(Failure::new(UNUSABLE, format!("the summary was not used: {fault}")));
            }
            let (shadowed, config) = (shadowed(hidden), &self.header.config);
            let (op, seqs) = (replacing(&shadowed), shadowed.shadowed_seqs.clone());
            let (summary, provider, model) = (vec![Block::text(text)], config.provider.clone(), config.model.clone());
            let logged = session.log(&CompactionSummary {
                compaction_id,
                summary,
                shadowed,
                provider,
                model,
                usage: reply.usage,
            });
            session.append(
                Event::new(&UserMessage(checkpoint)).surface(op).citing([vec![started, logged], seqs].concat()),
            );
            Ok(())
        };
        let outcome = outcome.await;
        running.1.error = outcome.as_ref().err().map(|failure| failure.message.clone());
        outcome
    }

    fn request(&self, history: &History, span: Range<usize>, room: u64) -> Request {
        let nodes = &history.nodes()[..span.end];
        let mut history = if tokens(nodes) <= room { history.prefix(span.end) } else { clipped(nodes, room) };
        let is_checkpoint = |node: &Node| node.message.source.kind == CHECKPOINT;
        let mut task = TASK.replace("{{words}}", &(self.max_tokens() / 8).clamp(100, 2000).to_string());
        if is_checkpoint(&nodes[span.start]) {
            task += "The earlier summaries will be removed too, so carry over all that still matters in them.\n";
        } else if nodes.iter().any(is_checkpoint) {
            task += "The earlier summaries stay, so cover only what came after them.\n";
        }
        if !self.focus.is_empty() {
            task += &format!("The user asks this of the summary: {}\n", self.focus);
        }
        history.push_unlogged(Message::user(Source::new("compaction"), task));
        let mut header = self.header.clone();
        header.config.max_tokens = Some(self.max_tokens());
        let prepared = Arc::new(Prepared::new(header));
        Request {
            session: self.session.clone(),
            purpose: Purpose::Side("compaction"),
            prepared,
            history: history.into(),
        }
    }
}

/// The newest things that the user said, within `room`. A summary may bend a task; these keep it exact.
fn quote(hidden: &[Node], room: u64) -> Vec<Block> {
    let said = hidden.iter().flat_map(|node| match node.message.source.kind.as_str() {
        "user" => &node.message.content,
        CHECKPOINT => node.message.content.get(QUOTES_FROM..).unwrap_or_default(),
        _ => &[],
    });
    let (mut quotes, mut left) = (Vec::new(), room.min(tokens(hidden) / 2));
    for block in said.rev() {
        let size = estimate_message(&Message::new(Role::User, Source::new("user"), vec![block.clone()]));
        if size <= left {
            left -= size;
            quotes.push(block.clone());
        } else if let Block::Text { text } = block {
            quotes.extend(quotes.is_empty().then(|| Block::text(clip(text, left))));
            break;
        }
    }
    quotes.extend((!quotes.is_empty()).then(|| Block::text(QUOTED)));
    quotes.reverse();
    quotes
}

/// Messages that are too large even for a request of their own. The longest are cut until all fit.
fn clipped(nodes: &[Node], room: u64) -> History {
    let fits = |most: u64| nodes.iter().map(|node| node.own_tokens.min(most)).sum::<u64>() <= room;
    let most = std::iter::successors(Some(room), |most| Some(most / 8 * 7)).find(|&most| fits(most)).unwrap_or(0);
    let mut history = History::default();
    for node in nodes {
        let mut message = Message::clone(&node.message);
        if node.own_tokens > most {
            let share = most / message.content.len().max(1) as u64;
            message.source.fields.shift_remove("replayState");
            message.content.retain_mut(|block| {
                match block {
                    Block::Text { text } => *text = clip(text, share),
                    Block::ToolCall { arguments, .. } if estimate_tokens(arguments) > share => {
                        *arguments = serde_json::json!({"excerpt": clip(arguments, share / 2)}).to_string();
                    }
                    Block::ToolCall { .. } => {}
                    _ => return false,
                }
                true
            });
        }
        history.push_unlogged(message);
    }
    history
}

fn clip(text: &str, tokens: u64) -> String {
    let chars = (text.chars().count() as u64 * tokens / estimate_tokens(text).max(1)) as usize;
    excerpt(text, chars - chars / 3, chars / 3, GAP)
}
