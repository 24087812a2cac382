//! Which files of a repository make git run something. This never runs git: the repository is not trusted.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::paths::real;

/// No config file or hook script comes near this size.
const MAX_BYTES: u64 = 1 << 20;
/// As in git.
const MAX_INCLUDE_DEPTH: u8 = 10;

/// Settings that everyday commands such as `git init`, `clone` and `switch` write, and that cannot run a program.
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks"]),
    (
        "core",
        &["precomposeunicode", "autocrlf", "eol", "safecrlf", "quotepath", "sparsecheckout", "sparsecheckoutcone"],
    ),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig", "relativeworktrees"]),
    ("user", &["name", "email"]),
    ("branch", &["remote", "merge", "rebase", "vscode-merge-base"]),
    ("remote", &["url", "fetch", "tagopt", "mirror", "promisor", "partialclonefilter"]),
    ("submodule", &["url", "active"]),
    ("commit", &["gpgsign"]),
    ("tag", &["gpgsign"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
    ("index", &["sparse"]),
    ("gc", &["auto"]),
    ("lfs", &["repositoryformatversion"]),
];

pub struct Repo {
    pub worktree: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Control {
    Config,
    Hooks,
}

/// A line of a config file that is not blank, with the header that it stands under.
#[derive(PartialEq)]
pub struct Line<'a> {
    header: &'a str,
    pub text: &'a str,
}

impl Repo {
    /// The repository whose `.git` is in this directory.
    pub fn at(worktree: &Path) -> Option<Self> {
        let dot_git = worktree.join(".git");
        let is_dir = dot_git.metadata().ok()?.is_dir();
        let git_dir = if is_dir { real(&dot_git) } else { follow(&dot_git, "gitdir:")? };
        Some(Self::stored_in(git_dir, worktree))
    }

    /// The nearest repository at or above this directory.
    pub fn around(dir: &Path) -> Option<Self> {
        dir.ancestors().find_map(Self::at)
    }

    pub fn stored_in(git_dir: PathBuf, worktree: &Path) -> Self {
        let common_dir = follow(&git_dir.join("commondir"), "").unwrap_or_else(|| git_dir.clone());
        Self { worktree: worktree.to_owned(), git_dir, common_dir }
    }

    /// Whether the repository names this worktree as its own. Anyone who can write a `.git` file can point it anywhere,
    /// so this comes before trusting where it leads.
    pub fn is_genuine(&self) -> bool {
        let dot_git = self.worktree.join(".git");
        if self.git_dir != self.common_dir {
            return self.git_dir.parent() == Some(&self.common_dir.join("worktrees"))
                && follow(&self.git_dir.join("gitdir"), "") == Some(dot_git);
        }
        let names_us = |line: &Line| {
            line.value_of("core", "worktree").is_some_and(|to| real(&self.git_dir.join(to)) == self.worktree)
        };
        self.git_dir == dot_git || lines(&read_text(&self.git_dir.join("config"))).iter().any(names_us)
    }

    /// The files that say where the repository is.
    pub fn pointers(&self) -> impl Iterator<Item = PathBuf> {
        [self.worktree.join(".git"), self.git_dir.join("commondir")].into_iter().filter(|pointer| pointer.is_file())
    }

    /// Visits the config files and hook directories, present or not. A config file is read only after its visit.
    pub fn controls(&self, visit: &mut dyn FnMut(PathBuf, Control)) {
        self.config(self.common_dir.join("config"), MAX_INCLUDE_DEPTH, visit);
        self.config(self.git_dir.join("config.worktree"), MAX_INCLUDE_DEPTH, visit);
        visit(self.common_dir.join("hooks"), Control::Hooks);
    }

    /// The stores of linked worktrees and submodules, at any depth.
    pub fn dependents(&self) -> Vec<Self> {
        let mut pending: Vec<_> = ["worktrees", "modules"].map(|name| self.common_dir.join(name)).into();
        let mut found = Vec::new();
        while let Some(dir) = pending.pop() {
            for entry in dir.read_dir().into_iter().flatten().flatten() {
                let path = entry.path();
                if path.join("HEAD").exists() {
                    let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
                    pending.extend(["worktrees", "modules"].iter().filter(|_| is_dir).map(|name| path.join(name)));
                    found.push(Self::stored_in(real(&path), &path));
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(path);
                }
            }
        }
        found
    }

    fn config(&self, file: PathBuf, depth: u8, visit: &mut dyn FnMut(PathBuf, Control)) {
        visit(file.clone(), Control::Config);
        let mut includes = 0;
        for line in lines(&read_text(&file)) {
            if let Some(hooks) = line.value_of("core", "hookspath").map(|dir| real(&self.worktree.join(dir))) {
                if !self.worktree.starts_with(&hooks) {
                    visit(hooks, Control::Hooks);
                }
            } else if let Some(included) = line.value_of("include", "path").or(line.value_of("includeif", "path")) {
                // Each further include gets less depth, which bounds the work on files that include each other.
                includes += 1;
                if let Some(depth) = depth.checked_sub(includes.min(MAX_INCLUDE_DEPTH.into()) as u8) {
                    self.config(real(&file.with_file_name(included)), depth, visit);
                }
            }
        }
    }
}

pub fn lines(config: &str) -> Vec<Line<'_>> {
    let mut header = "";
    let texts = config.trim_start_matches('\u{feff}').lines().filter(|text| !text.trim().is_empty());
    let lines = texts.map(|text| {
        if text.trim_start().starts_with('[') {
            header = text.trim();
        }
        Line { header, text }
    });
    lines.collect()
}

impl<'a> Line<'a> {
    /// Whether git can only read this line of `config` as a header, or as a setting that runs nothing and keeps the
    /// work tree under `root`. Anything unusual is not harmless.
    pub fn is_harmless(&self, config: &Path, root: &Path) -> bool {
        let named = |(section, keys): &(&str, &[&str])| keys.iter().any(|key| self.value_of(section, key).is_some());
        let is_inside = |dir: &str| {
            let dir = real(&config.with_file_name(dir));
            dir.is_dir()
                && dir.starts_with(root)
                && !dir.iter().any(|name| name == ".git")
                && !dir.join(".git").is_dir()
        };
        let is_setting = || HARMLESS.iter().any(named) || self.value_of("core", "worktree").is_some_and(is_inside);
        // In a URL, two colons name a helper program.
        self.is_plain() && !self.text.contains("::") && (self.text.trim() == self.header || is_setting())
    }

    fn is_plain(&self) -> bool {
        let ends_header = self.header.find(']').is_some_and(|at| at + 1 == self.header.len());
        ends_header && ![self.header, self.text].iter().any(|part| part.contains(['\\', '\r', '\0']))
    }

    fn value_of(&self, section: &str, key: &str) -> Option<&'a str> {
        let own_section = self.header.strip_prefix('[')?.split([' ', '\t', '.', ']']).next()?;
        let entry = if self.text.trim() == self.header { self.text.split_once(']')?.1 } else { self.text };
        let (own_key, value) = entry.split_once('=')?;
        let value = value.trim();
        let value =
            value.strip_prefix('"').map_or(value.split(['#', ';']).next(), |quoted| quoted.split('"').next())?;
        (own_section.eq_ignore_ascii_case(section) && own_key.trim().eq_ignore_ascii_case(key)).then(|| value.trim())
    }
}

/// The content of a regular file of modest size. A FIFO in its place does not block.
pub fn read_small(path: &Path) -> Option<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let meta = file.metadata().ok().filter(|meta| meta.is_file() && meta.len() <= MAX_BYTES)?;
    let mut bytes = Vec::with_capacity(meta.len() as usize);
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy_owned(read_small(path).unwrap_or_default())
}

/// Where a file that holds one path leads.
fn follow(pointer: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read_text(pointer);
    let target = text.strip_prefix(prefix).map(str::trim).filter(|target| !target.is_empty())?;
    pointer.parent()?.join(target).canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        "[core]\n", "[CORE]", "[user]\n", " [user]", "[remote \"a]\"]\n", "[remote \"a\"]\n", "[core.x]\n", "name = a\n",
        "bare = a", "url = a", "pager = a\n", "\tPager=a", "name", " ", "\\", "\"", "#", ";", "=", "\r", "\n", "\n",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn git_reads_only_harmless_settings_from_harmless_lines(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..16)) {
            let (text, file) = (pieces.concat(), tempfile::NamedTempFile::new()?);
            let kept = lines(&text).into_iter().filter(|line| line.is_harmless(file.path(), Path::new("/nowhere")));
            std::fs::write(&file, kept.flat_map(|line| [line.text, "\n"]).collect::<String>())?;
            let git = std::process::Command::new("git").args(["config", "--list", "--name-only", "--file"]).arg(file.path()).output()?;
            for name in String::from_utf8(git.stdout)?.lines() {
                let (section, key) = (name.split('.').next(), name.rsplit('.').next().unwrap());
                prop_assert!(HARMLESS.iter().any(|(known, keys)| section == Some(known) && keys.contains(&key)), "{name}");
            }
        }
    }
}
