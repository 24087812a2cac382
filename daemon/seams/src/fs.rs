//! Files, on this machine or another.
//!
//! Each operation is a whole job with a serialisable request and a bounded result, so a file tool costs one round
//! trip. Paths are absolute. In text that is not UTF-8, and in odd file names, `\xNN` stands for a byte.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{SessionRef, sandbox::Policy, tools::ToolError};

services!("fs" => dyn Fs);

/// A provider judges the file that it has opened by the policy, however the path was spelled. Dropping a future stops
/// a read or a search; a change is made whole or not at all.
#[async_trait]
pub trait Fs: Send + Sync + 'static {
    /// Whether the files are on another machine, so that their paths mean nothing here. Ask the provider that the
    /// session sees, which [`crate::files::fs`] gives.
    fn is_remote(&self) -> bool {
        false
    }

    async fn read(&self, policy: Arc<Policy>, request: Read) -> Result<Window>;

    async fn change(&self, policy: Arc<Policy>, request: Change) -> Result<Changed>;

    /// The files that match [`Search::pattern`], newest first.
    async fn glob(&self, policy: Arc<Policy>, request: Search) -> Result<Found<String>>;

    /// The lines that match [`Search::pattern`], by path.
    async fn grep(&self, policy: Arc<Policy>, request: Search) -> Result<Found<FileMatches>>;

    /// What is at each path, if anything that the policy lets be seen.
    async fn stat(&self, policy: Arc<Policy>, paths: Vec<PathBuf>) -> Result<Vec<Option<Entry>>>;

    /// The names in each directory, sorted; none for what is no directory or may not be seen.
    async fn list(&self, policy: Arc<Policy>, paths: Vec<PathBuf>) -> Result<Vec<Vec<String>>>;

    /// The text of each file with LF line endings, cut somewhere after `max_bytes`.
    async fn load(&self, policy: Arc<Policy>, paths: Vec<PathBuf>, max_bytes: usize) -> Result<Vec<Result<String>>>;

    /// The bytes of a file, which is refused if it has more than `max_bytes`.
    async fn bytes(&self, policy: Arc<Policy>, path: PathBuf, max_bytes: usize) -> Result<Vec<u8>>;

    /// Saves a text in a new file that commands and file tools can read in every mode, and gives its path.
    async fn stash(&self, policy: Arc<Policy>, text: String) -> Result<String>;
}

impl dyn Fs {
    /// The real path of `cwd`, and its project's root: the nearest directory with one of `markers`, or else the workspace.
    pub async fn project(
        &self,
        policy: &Arc<Policy>,
        cwd: &Path,
        markers: &[impl AsRef<Path>],
    ) -> Result<(PathBuf, PathBuf)> {
        let probes = |cwd: &Path| -> Vec<_> {
            cwd.ancestors().flat_map(|dir| markers.iter().map(|marker| dir.join(marker))).collect()
        };
        // Most often the path is real already, and one round trip does.
        let mut found = self.stat(policy.clone(), [probes(cwd), vec![cwd.into()]].concat()).await?;
        let real: PathBuf = found.pop().flatten().map_or(cwd.into(), |entry| entry.real.into());
        if real != cwd {
            found = self.stat(policy.clone(), probes(&real)).await?;
        }
        let (cwd, marked) = (real, found.iter().position(Option::is_some));
        let fallback = if cwd.starts_with(&policy.workspace) { &policy.workspace } else { &cwd };
        let root = marked.and_then(|at| cwd.ancestors().nth(at / markers.len())).unwrap_or(fallback).into();
        Ok((cwd, root))
    }
}

pub type Result<T> = std::result::Result<T, FsError>;

macro_rules! plain {
    ($($item:item)*) => { $(#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)] $item)* };
}

plain! {
    /// One content of one file.
    #[derive(Copy)]
    pub struct Version {
        /// Stands for the real path.
        pub file: u64,
        pub content: u64,
    }

    pub struct Read {
        pub path: PathBuf,
        /// The first line, counted from 1.
        pub offset: usize,
        pub max_lines: usize,
        pub max_bytes: usize,
        pub max_line_chars: usize,
    }

    pub struct Window {
        pub real: String,
        pub version: Version,
        pub lines: Vec<Line>,
        /// Absent if the file is too large to count.
        pub total_lines: Option<usize>,
        /// The window ends because of `max_bytes`.
        pub capped: bool,
        /// Some of the lines are not UTF-8.
        pub escaped: bool,
    }

    pub struct Line {
        pub number: usize,
        pub text: String,
        pub cut: bool,
    }

    pub struct Change {
        pub path: PathBuf,
        pub action: Action,
        /// If given, a file that exists must be at one of these versions.
        pub expected: Option<Vec<Version>>,
        /// Only works out what would change, for which it is enough that the file may be read.
        pub preview: bool,
        /// The path is a real one that the user has approved, so it must not lead elsewhere.
        pub pinned: bool,
    }

    /// Both keep the encoding, line endings, links, owner and mode of a file that exists.
    pub enum Action {
        Write { content: String },
        Edit { old: String, new: String, all: bool },
    }

    pub struct Changed {
        pub real: String,
        /// Absent if the file is new.
        pub before: Option<Version>,
        pub after: Version,
        pub replacements: usize,
        /// The first of the changed places, with a few lines around each.
        pub hunks: Vec<Hunk>,
        /// Of a preview: the change as a unified diff.
        pub diff: Option<String>,
    }

    pub struct Hunk {
        pub old: String,
        pub new: String,
    }

    pub struct Search {
        /// A directory or a file.
        pub path: PathBuf,
        /// Results below this directory are named relative to it.
        pub cwd: PathBuf,
        pub pattern: String,
        /// For `grep`: a glob that files must match.
        pub include: Option<String>,
        /// For `grep`: how much of a line is shown.
        pub max_line_bytes: usize,
        /// After this long, the result is what has been found so far.
        pub time: Duration,
    }

    pub struct Found<T> {
        /// The first few megabytes of the results.
        pub items: Vec<T>,
        /// How many files or lines matched in all.
        pub total: usize,
        /// How many files and directories could not be searched.
        pub unreadable: usize,
        pub timed_out: bool,
    }

    pub struct FileMatches {
        pub path: String,
        pub lines: Vec<Line>,
    }

    pub struct Entry {
        pub real: String,
        pub is_dir: bool,
    }

    #[derive(thiserror::Error)]
    #[error("{message}")]
    pub struct FsError {
        pub code: Code,
        pub message: String,
    }

    #[derive(Copy)]
    pub enum Code {
        NotFound,
        NotText,
        NotRegularFile,
        TooLarge,
        NotObserved,
        StaleVersion,
        AmbiguousEdit,
        EditNotFound,
        SandboxDenied,
        PermissionDenied,
        Io,
        InvalidPattern,
        SearchFailed,
        /// The machine with the files was lost during the operation.
        OutcomeUnknown,
    }
}

impl Code {
    pub fn error(self, message: impl ToString) -> FsError {
        FsError { code: self, message: message.to_string() }
    }
}

impl From<FsError> for ToolError {
    fn from(error: FsError) -> Self {
        let code = match error.code {
            Code::NotFound => "FS_NOT_FOUND",
            Code::NotText => "FS_NOT_TEXT",
            Code::NotRegularFile => "FS_NOT_REGULAR_FILE",
            Code::TooLarge => "FS_TOO_LARGE",
            Code::NotObserved => "FS_NOT_OBSERVED",
            Code::StaleVersion => "FS_STALE_VERSION",
            Code::AmbiguousEdit => "FS_AMBIGUOUS_EDIT",
            Code::EditNotFound => "FS_EDIT_NOT_FOUND",
            Code::SandboxDenied => "FS_SANDBOX_DENIED",
            Code::PermissionDenied => "FS_PERMISSION_DENIED",
            Code::Io => "FS_IO_ERROR",
            Code::InvalidPattern => "SEARCH_INVALID_PATTERN",
            Code::SearchFailed => "SEARCH_FAILED",
            Code::OutcomeUnknown => return Self::outcome_unknown(error.message),
        };
        Self::coded(if code.starts_with("FS_") { "FsError" } else { "SearchError" }, code, error.message)
    }
}

/// A file tool has read or changed a file.
pub struct Observed {
    pub session: SessionRef,
    pub real: String,
    pub version: Version,
}

/// A file tool is about to change a file. The answer becomes [`Change::expected`].
pub struct Intent(pub SessionRef);

event!(Signal "fs/observed": Observed, Answer = ());
event!(Signal "fs/intent": Intent, Answer = Vec<Version>);
