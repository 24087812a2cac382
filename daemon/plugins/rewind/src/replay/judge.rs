//! Says whether a replay did what was recorded.

use std::{collections::BTreeSet, io};

use dshd_protocol::{Error, ErrorKind};
use dshd_seams::relocate;
use regex_automata::meta::Regex;

use crate::{
    files::{Change, Node, patch},
    recording::Call,
    store::Objects,
};

/// The names that the runtime makes up: the commands' `$TMPDIR`, and the files that hold long results.
const MADE_UP: &str = r#"[^\s'"`]*/dshd-[0-9a-f]{10}/[0-9a-f]{12}(/[a-z]+-[0-9A-Za-z]+\.(txt|log))?"#;
const MAX_DETAIL_BYTES: usize = 64 << 10;

pub struct Judge {
    ignored: Regex,
    /// The recorded workspaces and the copy, the longest first since one may lie in another.
    places: Vec<String>,
}

impl Judge {
    pub fn new(ignore: &[String], places: BTreeSet<String>) -> Result<Self, Error> {
        let patterns: Vec<_> = [MADE_UP].into_iter().chain(ignore.iter().map(String::as_str)).collect();
        let ignored = Regex::new_many(&patterns).map_err(|error| {
            let cause = error.syntax_error().map_or_else(|| error.to_string(), ToString::to_string);
            ErrorKind::InvalidParams.error(format!("a pattern to ignore is no regular expression: {cause}"))
        })?;
        let mut places = Vec::from_iter(places);
        places.sort_by_key(|place| std::cmp::Reverse(place.len()));
        Ok(Self { ignored, places })
    }

    /// How a result differs from the recorded one.
    pub fn result(&self, call: &Call, text: &str, is_error: bool) -> Option<String> {
        let show = |text: &str, is_error: bool| {
            let text = self.level(text);
            let mut lines: Vec<_> = text.lines().collect();
            // It lists the newest file first, and those of a copy are all new.
            if call.name == "glob" {
                lines.sort_unstable();
            }
            format!("{}{}\n", if is_error { "[failed]\n" } else { "" }, lines.join("\n"))
        };
        let recorded = call.result.as_ref()?;
        let (old, new) = (show(&recorded.text, recorded.is_error), show(text, is_error));
        (old != new).then(|| cut(format!("--- recorded\n+++ replayed\n{}", patch::hunks(&old, &new))))
    }

    /// How the files differ, given the changes from the recorded to the replayed ones. Of a mode only the owner's
    /// `x` counts, since the rest depends on the umask.
    pub fn files(&self, objects: &Objects, changes: Vec<Change>) -> io::Result<Option<String>> {
        let essence = |node: Option<Node>| -> io::Result<_> {
            let Some(node) = node else { return Ok(None) };
            let content = if node.is_directory() { Vec::new() } else { objects.get(&node.id)? };
            let content = String::from_utf8(content).map_or_else(|it| it.into_bytes(), |text| self.level(&text).into());
            Ok(Some((node.kind, node.mode & 0o100, content)))
        };
        let mut real = Vec::new();
        for change in changes {
            real.extend((essence(change.old)? != essence(change.new)?).then_some(change));
        }
        let describe =
            |it: dshd_protocol::methods::FileChange| it.patch.unwrap_or(format!("{}: {}\n", it.change, it.path));
        let detail: String = patch::describe(objects, &real)?.into_iter().map(describe).collect();
        Ok((!real.is_empty()).then(|| cut(detail)))
    }

    /// The text without what differs by design.
    fn level(&self, text: &str) -> String {
        let text =
            self.places.iter().fold(text.to_owned(), |text, place| relocate::in_text(&text, place, "$WORKSPACE"));
        let (mut level, mut copied) = (String::new(), 0);
        for found in self.ignored.find_iter(&text).filter(|found| !found.is_empty()) {
            level.extend([&text[copied..found.start()], "…"]);
            copied = found.end();
        }
        level + &text[copied..]
    }
}

fn cut(mut detail: String) -> String {
    if detail.len() > MAX_DETAIL_BYTES {
        detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
        detail += "\n[more is not shown]\n";
    }
    detail
}
