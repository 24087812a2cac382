//! Where logs are kept. Every call blocks, so make it through [`crate::blocking`].

use std::path::PathBuf;

use dshd_protocol::{
    Error, ErrorKind, Event, Header,
    events::{EndReason, Failure},
};

services!("sessionPersistence" => dyn Store);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("session \"{0}\" not found")]
    NotFound(String),
    #[error("session \"{0}\" already exists")]
    Exists(String),
    #[error("session \"{0}\" is already owned by an active write handle in another process; wait for its turn to end")]
    Locked(String),
    /// Another process has added to the log since this writer last did.
    #[error("session \"{0}\" was continued by another process; resume it to go on")]
    Outdated(String),
    #[error("session \"{id}\": stored log is corrupt: {problem}; `dsh log repair` salvages it into a new session")]
    Damaged { id: String, problem: String },
    #[error("session \"{id}\" uses log format v{version}, which is newer than this release; upgrade dshd")]
    TooNew { id: String, version: u32 },
    #[error("the disk that holds {0} is full; free some space, then prompt again")]
    Full(PathBuf),
    #[error("{0}")]
    Io(String),
}

pub type Result<T> = std::result::Result<T, StoreError>;

pub trait Store: Send + Sync + 'static {
    /// A new log. It exists for others once its first append has returned.
    fn create(&self, header: &Header) -> Result<Box<dyn Writer>>;

    /// Takes the lock, heals a torn tail, and hands every event to `visit`.
    fn open(&self, id: &str, visit: &mut dyn FnMut(Lines) -> Result<()>) -> Result<(Header, Box<dyn Writer>)>;

    /// Reads from `seq` on. It takes no lock and changes nothing.
    fn read(&self, id: &str, seq: u64) -> Result<(Header, Box<dyn Reader>)>;

    /// How many durable events the log has. Its cost does not grow with the log.
    fn count(&self, id: &str) -> Result<u64>;

    /// Hands over every line that can still be decoded, across damage, and describes each damage.
    fn salvage(&self, id: &str, visit: &mut dyn FnMut(&str)) -> Result<Vec<String>>;

    /// Every session, without opening any log that it can avoid opening.
    fn list(&self) -> Result<Vec<Stored>>;

    fn stat(&self, id: &str) -> Result<Stored>;

    fn delete(&self, id: &str) -> Result<()>;

    /// The directories that hold logs, which commands must not read.
    fn directories(&self) -> Vec<PathBuf>;
}

pub trait Writer: Send {
    /// Makes these lines durable, or none of them. They are the events up to `next_seq`.
    ///
    /// With `rest` the writer then gives up its lock, descriptor and buffers, until the next claim or append.
    fn append(&mut self, lines: &str, next_seq: u64, rest: bool) -> Result<()>;

    /// Takes the lock again after a rest.
    fn claim(&mut self) -> Result<()>;
}

pub trait Reader: Send {
    /// The next durable events, a bounded number of them, or `None` at the end. Later calls see later appends.
    fn next(&mut self) -> Result<Option<Lines>>;
}

/// Consecutive events, exactly as they were written, each ending in a newline.
#[derive(Debug)]
pub struct Lines {
    pub first_seq: u64,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    pub id: String,
    /// With `modified`, this changes whenever the log does.
    pub bytes: u64,
    /// Nanoseconds since the Unix epoch.
    pub modified: u64,
}

impl Lines {
    /// Each line with its `seq`.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        (self.first_seq..).zip(self.text.split_terminator('\n'))
    }

    /// Each event, parsed. `id` names the session in errors.
    pub fn events<'a>(&'a self, id: &'a str) -> impl Iterator<Item = Result<Event>> + 'a {
        self.iter().map(move |(seq, line)| match serde_json::from_str::<Event>(line) {
            Ok(event) if event.seq == seq => Ok(event),
            Ok(event) => Err(StoreError::damaged(id, format!("seq {} stands where {seq} should", event.seq))),
            Err(error) => Err(StoreError::damaged(id, format!("event {seq} cannot be read: {error}"))),
        })
    }
}

impl StoreError {
    pub fn damaged(id: &str, problem: impl ToString) -> Self {
        Self::Damaged { id: id.into(), problem: problem.to_string() }
    }

    /// An event whose data does not fit its type.
    pub fn malformed(id: &str, event: &Event, error: serde_json::Error) -> Self {
        Self::damaged(id, format!("event {} ({}) is malformed: {error}", event.seq, event.kind))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::NotFound(_) => ErrorKind::NotFound,
            StoreError::Exists(_) => ErrorKind::AlreadyExists,
            StoreError::Locked(_) | StoreError::Outdated(_) => ErrorKind::Locked,
            StoreError::Damaged { .. } => ErrorKind::LogDamaged,
            StoreError::TooNew { .. } => ErrorKind::VersionMismatch,
            StoreError::Full(_) | StoreError::Io(_) => ErrorKind::Storage,
        };
        kind.error(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::new(if matches!(error, StoreError::Full(_)) { "DISK_FULL" } else { "STORAGE" }, error)
    }
}

impl From<StoreError> for EndReason {
    fn from(error: StoreError) -> Self {
        Failure::from(error).into()
    }
}
