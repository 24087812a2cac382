//! The menu that completes a `/command` or an `@file`.

use dshd_protocol::methods::SessionFiles;

use super::App;
use crate::dialog::Choice;

const MAX_CHOICES: usize = 50;

#[derive(Default)]
pub struct Completion {
    pub choices: Vec<Choice>,
    pub at: usize,
    /// The workspace's files, each also in lower case. They are listed at the first `@` of a prompt.
    files: Option<Vec<(String, String)>>,
}

impl App {
    /// Fills the menu for the word at the cursor.
    pub(super) fn complete(&mut self) {
        let word = self.editor.word();
        let lower = word.to_lowercase();
        self.completion.at = 0;
        self.completion.choices = if word.starts_with('/') && self.editor.text() == word {
            self.commands().into_iter().filter(|command| command.label.starts_with(&lower)).collect()
        } else if let Some(wanted) = lower.strip_prefix('@') {
            self.list_files();
            matching(self.completion.files.as_deref().unwrap_or_default(), wanted)
        } else {
            Vec::new()
        };
    }

    /// Returns whether the command takes nothing more, so that it can run.
    pub(super) fn accept_completion(&mut self) -> bool {
        let label = std::mem::take(&mut self.completion.choices).swap_remove(self.completion.at).label;
        let (text, hint) = match label.split_once(' ') {
            Some((name, hint)) if name.starts_with('/') => (format!("{name} "), Some(hint)),
            Some(_) => (format!("@\"{label}\" "), None),
            None => (format!("@{label} "), None),
        };
        self.editor.replace_word(&text);
        hint.is_some_and(|hint| hint.is_empty() || hint.ends_with(']'))
    }

    fn list_files(&mut self) {
        if self.completion.files.is_none() {
            self.completion.files = Some(Vec::new());
            self.try_call(SessionFiles { session_id: self.session.id.clone() }, |app, files| {
                let paths = files.into_iter().flat_map(|files| files.paths);
                app.completion.files = Some(paths.map(|path| (path.to_lowercase(), path)).collect());
                app.complete();
            });
        }
    }
}

/// First the files whose name starts with `wanted`, then paths that hold it, then those that hold its letters in order.
fn matching(files: &[(String, String)], wanted: &str) -> Vec<Choice> {
    let rank = |path: &str| {
        let mut letters = path.chars();
        let is_match = wanted.chars().all(|letter| letters.any(|other| other == letter));
        let name = path.rsplit('/').next().unwrap_or(path);
        is_match.then(|| (!name.starts_with(wanted), !path.contains(wanted), path.len()))
    };
    let mut found: Vec<_> = files.iter().filter_map(|(lower, path)| Some((rank(lower)?, path))).collect();
    found.sort_unstable();
    found.into_iter().take(MAX_CHOICES).map(|(_, path)| Choice::new(path, "")).collect()
}
