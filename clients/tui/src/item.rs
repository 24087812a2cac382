//! The entries of a transcript, and how each looks.

use dshd_protocol::{Block, events::Answer};
use ratatui::{style::Style, text::Line};
use serde_json::Value;

use crate::render::{markdown::Stream, *};

const FOLDED_OUTPUT: usize = 4;
const FOLDED_DIFF: usize = 24;
const FOLDED_PROMPT: usize = 16;
/// The arguments that say best what a call is about.
const SUBJECTS: [&str; 8] = ["command", "pattern", "file_path", "path", "url", "query", "description", "name"];

#[derive(Clone, Copy, PartialEq)]
pub struct Look {
    pub width: usize,
    pub is_unfolded: bool,
}

pub enum Content {
    Prompt(String),
    Answer(String),
    Thought { text: String, is_live: bool },
    Tool(Tool),
    Notice(String, Style),
}

pub struct Tool {
    pub id: String,
    pub name: String,
    pub arguments: Value,
    pub result: Option<Outcome>,
}

pub struct Outcome {
    text: String,
    is_error: bool,
    diff: String,
}

/// Rendered when first seen, and again only if it or the look changes.
pub struct Item {
    content: Content,
    look: Option<Look>,
    is_stale: bool,
    shown: Stream,
}

impl From<Content> for Item {
    fn from(content: Content) -> Self {
        Self { content, look: None, is_stale: true, shown: Stream::default() }
    }
}

impl Item {
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The text of an answer may only be added to.
    pub fn edit(&mut self) -> &mut Content {
        self.is_stale = true;
        &mut self.content
    }

    pub fn rows(&mut self, look: Look) -> &Rows {
        if self.look.replace(look) != Some(look) {
            (self.shown, self.is_stale) = (Stream::default(), true);
        }
        if std::mem::take(&mut self.is_stale) {
            match &self.content {
                Content::Answer(text) => self.shown.update(text, look.width.saturating_sub(self.indent())),
                Content::Prompt(text) => {
                    let rows = hang(span("› ", ACCENT.bold()), &[span(text, BOLD)], look.width);
                    self.shown.rows = fold(rows, FOLDED_PROMPT, look);
                }
                Content::Thought { text, is_live } => self.shown.rows = thought(text.trim(), *is_live, look),
                Content::Tool(tool) => self.shown.rows = tool.rows(look),
                Content::Notice(text, style) => {
                    self.shown.rows = hang(span("  ", PLAIN), &[span(text, *style)], look.width);
                }
            }
        }
        &self.shown.rows
    }

    /// How far in its rows are drawn.
    pub fn indent(&self) -> usize {
        if matches!(self.content, Content::Answer(_)) { 2 } else { 0 }
    }
}

fn thought(text: &str, is_live: bool, look: Look) -> Rows {
    let style = DIM.italic();
    if look.is_unfolded {
        return hang(span("∴ ", DIM), &[span(text, style)], look.width);
    }
    let (label, line) = if is_live { ("Thinking", text.lines().next_back()) } else { ("Thought", text.lines().next()) };
    vec![fit(&[span(format!("∴ {label}: "), DIM), span(line.unwrap_or_default(), style)], look.width)]
}

fn fold(mut rows: Rows, limit: usize, look: Look) -> Rows {
    if !look.is_unfolded && rows.len() > limit + 1 {
        let hidden = rows.len() - limit;
        rows.truncate(limit);
        rows.push(more(hidden));
    }
    rows
}

fn more(hidden: usize) -> Line<'static> {
    span(format!("    … {} (ctrl+o)", count(hidden, "more line")), DIM).into()
}

impl Outcome {
    pub fn new(content: &[Block], is_error: bool, meta: Option<Value>) -> Self {
        let meta = meta.unwrap_or_default();
        let hunks = meta["diffs"].as_array().into_iter().flatten().map(|hunk| {
            let [old, new] = ["oldText", "newText"].map(|side| hunk[side].as_str().unwrap_or_default());
            let [old, new] = [old, new].map(|text| text.lines().collect::<Vec<_>>());
            let deadline = std::time::Instant::now() + std::time::Duration::from_millis(20);
            let steps = similar::capture_diff_slices_deadline(similar::Algorithm::Myers, &old, &new, Some(deadline));
            let changes = steps.iter().flat_map(|step| step.iter_changes(&old, &new));
            changes.map(|change| format!("{} {}\n", change.tag(), change.value())).collect::<String>()
        });
        Self { text: Block::join(content), is_error, diff: hunks.collect::<Vec<_>>().join("  ⋮\n") }
    }
}

/// What the user chose or typed, if this is the result of asking them.
fn answers(result: &str) -> Option<String> {
    let result: Value = serde_json::from_str(result).ok()?;
    let answers: Vec<Answer> = serde_json::from_value(result.get("answers")?.clone()).ok()?;
    let words = |answer: Answer| answer.selected.into_iter().chain(answer.custom).collect::<Vec<_>>().join(", ");
    Some(answers.into_iter().map(words).collect::<Vec<_>>().join("\n"))
}

impl Tool {
    fn rows(&self, look: Look) -> Rows {
        let marker = match &self.result {
            None => span("○ ", WARN),
            Some(Outcome { is_error: true, .. }) => span("✗ ", BAD),
            Some(_) => span("● ", GOOD),
        };
        let mut title = vec![span(format!("{} ", self.name), BOLD)];
        match SUBJECTS.iter().find_map(|key| Some((*key, self.arguments.get(key)?.as_str()?))) {
            Some(("command", command)) => title.extend(code::highlight(command, "sh")),
            Some((_, subject)) => title.push(span(subject, PLAIN)),
            None if look.is_unfolded => title.push(span(self.arguments.to_string(), DIM)),
            None => title.extend(self.arguments["questions"][0]["question"].as_str().map(|text| span(text, PLAIN))),
        }
        let mut rows = fold(hang(marker, &title, look.width), FOLDED_OUTPUT, look);
        let Some(Outcome { text, is_error, diff }) = &self.result else { return rows };
        // A file that is new has no hunks.
        let created = self.arguments["content"].as_str().filter(|_| self.name == "write" && !is_error);
        let created = || created.unwrap_or_default().lines().map(|line| format!("+ {line}\n")).collect();
        let diff: String = if diff.is_empty() { created() } else { diff.clone() };
        let (corner, style) = (span("  └ ", DIM), if *is_error { BAD } else { DIM });
        let answers = if self.name == "ask_user_question" { answers(text) } else { None };
        let text = answers.as_ref().unwrap_or(text);
        let (text, lines) = (text.trim_end(), text.trim_end().lines().count());
        if !diff.is_empty() {
            let shown = if look.is_unfolded { usize::MAX } else { FOLDED_DIFF };
            rows.extend(code::diff(diff.lines().take(shown), "    ", look.width));
            rows.extend(diff.lines().count().checked_sub(shown).filter(|hidden| *hidden > 0).map(more));
        } else if look.is_unfolded || (*is_error && lines <= FOLDED_OUTPUT) {
            rows.extend(fold(hang(corner, &[span(text, style)], look.width), FOLDED_OUTPUT, look));
        } else if *is_error || !["read", "todo_write"].contains(&self.name.as_str()) {
            // The end of a long output holds its verdict, such as an exit code.
            let head = if lines > FOLDED_OUTPUT + 1 { FOLDED_OUTPUT / 2 } else { lines };
            let row = |(at, line): (usize, &str)| {
                fit(&[if at == 0 { corner.clone() } else { span("    ", PLAIN) }, span(line, style)], look.width)
            };
            rows.extend(text.lines().enumerate().take(head).map(row));
            if head < lines {
                rows.push(more(lines - FOLDED_OUTPUT));
                rows.extend(text.lines().enumerate().skip(lines - head).map(row));
            }
        }
        rows
    }
}
