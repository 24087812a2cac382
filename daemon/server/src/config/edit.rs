//! Edits the text of a patch, so that the user's comments and layout stay. Each edit is checked by reading it back.

use std::{collections::BTreeSet, path::Path};

use dshd_kernel::loader::{Composition, Layer, Row};
use dshd_protocol::{Error, ErrorKind};
use serde_json::{Value, json};

use super::bad;

/// A patch file's text, on top of the layers before it.
pub struct Patch<'a> {
    pub path: &'a Path,
    pub text: &'a str,
    pub below: &'a Composition,
}

impl Patch<'_> {
    /// The text with an entry that inserts `row`.
    pub fn with_row(&self, row: &Value) -> Result<String, Error> {
        let (text, entry) = (self.text, json!({"insert": [row]}));
        let wanted = self.rows(text)?.with(&Layer::from_json("the new row", "/", std::slice::from_ref(&entry)));
        let wanted = wanted.map_err(|error| ErrorKind::AlreadyExists.error(error.message))?;

        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let pad = " ".repeat(text.lines().find(|line| line.trim_start().starts_with("- ")).map_or(0, indent));
        let fields = row.as_object().into_iter().flatten().map(|(key, value)| format!("{key}: {value}"));
        let block = format!("{pad}- insert:{newline}{pad}    - {{{}}}{newline}", fields.collect::<Vec<_>>().join(", "));
        let append = |text: &str| {
            let gap = if text.is_empty() || text.ends_with('\n') { "" } else { newline };
            format!("{text}{gap}{block}")
        };
        // The array is in block style, or empty, or in brackets.
        let emptied = text
            .match_indices("[]")
            .map(|(at, _)| append(&[&text[..at], text[at + 2..].trim_prefix(newline)].concat()));
        let bracketed = text
            .rmatch_indices(']')
            .take(8)
            .flat_map(|(at, _)| [", ", ""].map(|comma| format!("{}{comma}{entry}{}", &text[..at], &text[at..])));
        self.first_that_gives(&wanted.rows, [append(text)].into_iter().chain(emptied.take(8)).chain(bracketed))
    }

    /// The text without the row `id` and the entries that change it.
    pub fn without_row(&self, id: &str) -> Result<String, Error> {
        let (mut rows, name) = (self.rows(self.text)?.rows, self.path.display().to_string());
        let at = rows.iter().position(|row| row.id == id && *row.origins[0].layer == name).ok_or_else(|| {
            let advice = "`dsh plugin list` shows where each row comes from, and `disabled: true` switches one off";
            ErrorKind::NotFound.error(format!("{name} adds no row `{id}`; {advice}"))
        })?;
        let lines: Vec<_> = self.text.split_inclusive('\n').collect();
        let starts = rows.remove(at).origins.into_iter().map(|origin| (origin.line as usize).saturating_sub(1));
        let mut cut: BTreeSet<_> = starts.flat_map(|start| item(&lines, start)).collect();
        let holder = cut.first().and_then(|&first| (0..first).rfind(|&at| is_content(lines[at])));
        let is_emptied =
            |&at: &usize| lines[at].trim() == "- insert:" && item(&lines, at).skip(1).all(|at| cut.contains(&at));
        cut.extend(holder.filter(is_emptied));
        let kept = lines.iter().enumerate().filter(|(at, _)| !cut.contains(at)).map(|(_, line)| *line);
        self.first_that_gives(&rows, [kept.collect()].into_iter())
    }

    fn rows(&self, text: &str) -> Result<Composition, Error> {
        let layer = Layer::parse(&self.path.display().to_string(), "/", text);
        layer.and_then(|layer| self.below.with(&layer)).map_err(|error| bad(format!("{error}; nothing was changed")))
    }

    fn first_that_gives(&self, wanted: &[Row], mut texts: impl Iterator<Item = String>) -> Result<String, Error> {
        // A row with no id gets a new one at each reading, so ids are not compared.
        let essence = |rows: &[Row]| -> Vec<_> {
            rows.iter().map(|row| Row { id: String::new(), parent: None, origins: Vec::new(), ..row.clone() }).collect()
        };
        texts.find(|text| self.rows(text).is_ok_and(|read| essence(&read.rows) == essence(wanted))).ok_or_else(|| {
            bad(format!("{}: this layout cannot be edited safely; make the change by hand", self.path.display()))
        })
    }
}

/// The lines of the list item that begins at `start`, less its blank lines and comments.
fn item<'a>(lines: &'a [&str], start: usize) -> impl Iterator<Item = usize> + 'a {
    let content = (start..lines.len()).filter(|&at| is_content(lines[at]));
    content.take_while(move |&at| at == start || indent(lines[at]) > indent(lines[start]))
}

fn is_content(line: &str) -> bool {
    !(line.trim().is_empty() || line.trim_start().starts_with('#'))
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}
