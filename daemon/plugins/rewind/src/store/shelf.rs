//! One workspace's part of the store: its contents, and a journal of the spans that refer to them.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use dshd_seams::durable::{PRIVATE, replace, sync_directory};
use serde::{Deserialize, Serialize};

use super::{Id, Objects, open_private, private};

/// A stretch of time in which a session may have changed files: a turn, or a rewind.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Span {
    /// A fork's copy has the same.
    pub id: String,
    pub session: String,
    /// The session's last turn when the span began.
    pub turn: u32,
    pub began: u64,
    /// Absent while it is open, and for good if the process died.
    pub ended: Option<u64>,
    pub before: Option<Id>,
    /// When `before` was complete.
    #[serde(skip)]
    pub scanned_at: u64,
    pub after: Option<Id>,
    /// Why files may have changed without a record.
    pub problem: Option<String>,
    /// The paths that the sandbox hides.
    pub secrets: Vec<String>,
    /// The changes that the session's own calls did not make.
    pub outside: Vec<Outside>,
    /// The paths that its file tools wrote.
    pub written: BTreeSet<String>,
    pub rewind: Option<Rewind>,
    /// It tells of another machine's files, so it is never restored into the workspace.
    pub is_imported: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outside {
    pub path: String,
    pub time: u64,
    /// A subagent made it, so it still counts as the session's.
    pub is_delegated: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rewind {
    pub turn: u32,
    pub fork: Option<String>,
    /// The span that this one takes back.
    pub undoes: Option<String>,
}

/// It is locked against other threads and processes while the value lives.
pub struct Shelf {
    pub directory: PathBuf,
    _lock: File,
}

impl Span {
    pub fn new(session: &str, turn: u32) -> Self {
        Self {
            id: dshd_protocol::new_id(),
            session: session.into(),
            turn,
            began: dshd_protocol::now(),
            ..Self::default()
        }
    }

    /// Whether its file tools wrote this path.
    pub fn wrote(&self, path: &Path) -> bool {
        self.written.contains(&crate::files::name(path))
    }

    pub fn trees(&self) -> Option<(Id, Id)> {
        self.before.zip(self.after)
    }
}

impl Shelf {
    pub fn lock(directory: PathBuf) -> io::Result<Self> {
        loop {
            DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let lock = open_private(&directory.join("lock"))?;
            lock.lock()?;
            // Otherwise the shelf was removed while we waited.
            if lock.metadata()?.nlink() > 0 {
                return Ok(Self { directory, _lock: lock });
            }
        }
    }

    pub fn objects(&self) -> io::Result<Objects> {
        Objects::open(&self.directory)
    }

    pub fn stamps(&self) -> PathBuf {
        self.directory.join("stamps")
    }

    pub fn spans(&self) -> io::Result<Vec<Span>> {
        read_journal(&self.directory)
    }

    /// Adds spans, or replaces those with the same id and session. They are durable once the result has been run,
    /// which needs no lock.
    pub fn record(&self, spans: &[Span]) -> io::Result<impl FnOnce() -> io::Result<()> + use<>> {
        let mut journal = private().append(true).open(self.directory.join("journal"))?;
        let (is_new, directory) = (journal.metadata()?.len() == 0, self.directory.clone());
        journal.write_all(&encode(spans)?)?;
        Ok(move || {
            journal.sync_data()?;
            directory.ancestors().take(if is_new { 3 } else { 0 }).try_for_each(sync_directory)
        })
    }

    pub fn rewrite(&self, spans: &[Span]) -> io::Result<()> {
        replace(&self.directory.join("journal"), &encode(spans)?, PRIVATE)
    }

    /// The rename keeps whoever comes next from finding half a shelf.
    pub fn remove(self) -> io::Result<()> {
        let doomed = self.directory.with_extension(format!("{:x}", fastrand::u64(..)));
        fs::rename(&self.directory, &doomed)?;
        fs::remove_dir_all(doomed)
    }
}

/// The spans in the order in which they began.
pub fn read_journal(directory: &Path) -> io::Result<Vec<Span>> {
    let text = match fs::read(directory.join("journal")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    let (mut spans, mut places) = (Vec::<Span>::new(), HashMap::new());
    for span in text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Span>(line).ok()) {
        match *places.entry((span.id.clone(), span.session.clone())).or_insert(spans.len()) {
            at if at == spans.len() => spans.push(span),
            at => spans[at] = span,
        }
    }
    spans.sort_by_key(|span| (span.began, span.turn));
    Ok(spans)
}

/// The newline comes first, so that a line which a crash cut short spoils no other.
fn encode(spans: &[Span]) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for span in spans {
        text.push(b'\n');
        serde_json::to_writer(&mut text, span)?;
    }
    Ok(text)
}
