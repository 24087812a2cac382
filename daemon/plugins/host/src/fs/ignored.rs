//! Which files a search leaves out: those that ignore files exclude, unless the search names them.

use std::{
    ffi::{OsStr, OsString},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
};

use dshd_seams::gitignore;
use ignore::gitignore::Gitignore;
use rustix::fs::OFlags;

use super::{Access, Place, text};

const STORES: [&str; 4] = [".git", ".hg", ".svn", ".jj"];
/// Each entry of a directory that brings rules, with the file that holds them. The later ones win.
pub const SOURCES: [(&str, &str); 4] =
    [(".git", ".git/info/exclude"), (".gitignore", ".gitignore"), (".ignore", ".ignore"), (".rgignore", ".rgignore")];

/// The rules in force in a directory.
#[derive(Clone, Default)]
pub struct Rules {
    /// The outermost first.
    layers: Vec<Arc<Gitignore>>,
    /// The search has named an ignored directory, so all below it is wanted.
    waived: bool,
}

/// The parts of a search's path and pattern.
pub struct Names(pub Vec<OsString>);

impl Rules {
    /// The rules that `root` inherits from the directories above it, up to its repository's top or the workspace.
    pub fn above(access: &Access, root: &Path, names: &mut Names) -> Self {
        let top = root.ancestors().find(|dir| dir.join(".git").exists());
        let top = top.or(root.ancestors().find(|dir| *dir == access.policy.workspace)).unwrap_or(root);
        let (mut rules, mut dir) = (Self::default(), top.to_owned());
        let below = root.strip_prefix(top).expect("it is an ancestor");
        names.0.extend(below.iter().map(OsStr::to_owned));
        for name in below {
            rules.enter(access, &dir, |entry| dir.join(entry).exists());
            dir.push(name);
            if rules.judge(&dir, name, true, names) != Verdict::Wanted {
                // A workspace that an outer repository ignores still has rules of its own.
                rules = Self { layers: Vec::new(), waived: !access.policy.workspace.starts_with(&dir) };
            }
        }
        rules
    }

    /// Adds the rules of a directory. `has` tells what entries it has.
    pub fn enter(&mut self, access: &Access, dir: &Path, has: impl Fn(&str) -> bool) {
        let sources: Vec<_> = SOURCES.iter().filter(|(entry, _)| !self.waived && has(entry)).collect();
        if sources.iter().any(|(entry, _)| *entry == ".git") {
            self.layers.clear();
        }
        let texts: Vec<_> = sources.iter().filter_map(|(_, file)| load(access, &dir.join(file))).collect();
        self.layers.extend(gitignore::compile(dir, texts.join(&b'\n')));
    }

    /// The rules to go on with in a subdirectory, unless it is left out.
    pub fn descend(&self, path: &Path, name: &OsStr, names: &Names) -> Option<Self> {
        match self.judge(path, name, true, names) {
            Verdict::Wanted => Some(self.clone()),
            Verdict::Named => Some(Self { layers: Vec::new(), waived: true }),
            Verdict::Ignored => None,
        }
    }

    pub fn wants_file(&self, path: &Path, name: &OsStr, names: &Names) -> bool {
        self.judge(path, name, false, names) != Verdict::Ignored
    }

    fn judge(&self, path: &Path, name: &OsStr, is_dir: bool, names: &Names) -> Verdict {
        let is_named = |name: &OsStr| names.0.iter().any(|named| named == name);
        let unless = |is_named| if is_named { Verdict::Named } else { Verdict::Ignored };
        if STORES.iter().any(|store| name == *store) {
            return unless(is_named(name));
        }
        let layers = self.layers.iter().rev().filter(|_| !self.waived);
        let mut matches = layers.filter_map(|layer| Some((layer, *layer.matched(path, is_dir).inner()?)));
        let Some((layer, rule)) = matches.next().filter(|(_, rule)| !rule.is_whitelist()) else {
            return Verdict::Wanted;
        };
        // What the rule is about: `*.log` in `*.log`, `out` in `/out/*`, and its own directory in `*`.
        let subject = rule.original().rsplit('/').find(|part| !part.bytes().all(|byte| byte == b'*'));
        let subject = subject.map(|part| OsStr::from_bytes(part.as_bytes())).or(layer.path().file_name());
        unless(is_named(name) || subject.is_some_and(is_named))
    }
}

#[derive(PartialEq)]
enum Verdict {
    Wanted,
    Ignored,
    /// Ignored, but asked for by name.
    Named,
}

/// An ignore file comes with a repository, so it is opened with the same care as any other.
fn load(access: &Access, path: &Path) -> Option<Vec<u8>> {
    let (file, _) = Place::find(access, path).ok()?.open(access, OFlags::RDONLY).ok()?;
    let mut bytes = Vec::new();
    text::decoded(file).take(gitignore::MAX_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}
