//! What git would ignore.

use std::{fs::File, io::Read, os::fd::AsFd, path::Path, sync::Arc};

use dshd_seams::gitignore;
use ignore::gitignore::Gitignore;
use rustix::fs::OFlags;

use super::{locate, open_at};

/// Each entry of a directory that brings rules, with the file that holds them. The later one wins.
const SOURCES: [(&str, &str); 2] = [(".git", ".git/info/exclude"), (".gitignore", ".gitignore")];

/// The rules in force in a directory, the outermost first.
#[derive(Clone, Default)]
pub struct Rules(Vec<Arc<Gitignore>>);

impl Rules {
    /// The rules that `root` inherits from its repository, unless that ignores it as a whole.
    pub fn above(root: &Path) -> Self {
        let top = root.ancestors().find(|directory| directory.join(".git").exists()).unwrap_or(root);
        let (mut rules, mut path) = (Self::default(), top.to_owned());
        for name in root.strip_prefix(top).expect("it is an ancestor") {
            if let Ok(directory) = File::open(&path) {
                rules = rules.within(&directory, &path, |entry| path.join(entry).exists());
            }
            path.push(name);
            if rules.ignores(&path, true) {
                return Self::default();
            }
        }
        rules
    }

    /// With the rules of a directory added. `has` tells what entries it has.
    pub fn within(&self, directory: impl AsFd, path: &Path, has: impl Fn(&str) -> bool) -> Self {
        let (mut rules, mut text) = (if has(".git") { Self::default() } else { self.clone() }, Vec::new());
        for (_, source) in SOURCES.iter().filter(|(entry, _)| has(entry)) {
            let file = locate(&directory, source.as_ref()).and_then(|(at, name)| open_at(at, name, OFlags::RDONLY));
            let mut bytes = Vec::new();
            let _ = file.and_then(|file| File::from(file).take(gitignore::MAX_BYTES).read_to_end(&mut bytes));
            text.push(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned());
        }
        rules.0.extend(gitignore::compile(path, text.join("\n").into()));
        rules
    }

    pub fn ignores(&self, path: &Path, is_directory: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|layer| layer.matched(path, is_directory));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
