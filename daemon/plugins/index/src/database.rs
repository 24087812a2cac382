//! The file: opened for one call at a time, shared between processes, and made anew when it is of no use.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use dshd_protocol::{Error, ErrorKind};
use rusqlite::{Connection, ErrorCode, OpenFlags, Result};

use crate::{accounts, summaries, words};

/// Raise it whenever the tables or what goes into them change.
const VERSION: u32 = 2;
/// How long a writer waits for another, which may be indexing every log for the first time.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Database(pub PathBuf);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is of another version")]
    Version,
}

impl Database {
    pub fn with<T>(&self, work: impl Fn(&Connection) -> Result<T>) -> Result<T, Error> {
        self.with_sound_file(work).map_err(|failure| {
            ErrorKind::Storage.error(format!("cannot use the session index {}: {failure}", self.0.display()))
        })
    }

    /// Does without the file if need be: on a full disk, a user has to list sessions to delete some.
    pub fn with_or_without<T>(&self, work: impl Fn(&Connection) -> Result<T>) -> Result<T, Error> {
        self.with(&work).or_else(|error| {
            tracing::warn!("{error}");
            Connection::open_in_memory().and_then(|db| create_tables(&db).and_then(|()| work(&db))).or(Err(error))
        })
    }

    /// Every connection shares a lock, so that the file is never replaced under one.
    fn with_sound_file<T>(&self, work: impl Fn(&Connection) -> Result<T>) -> Result<T, Failure> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.0.parent().expect("the index is in a directory"))?;
        let lock = create_private(&self.0.with_extension("lock"))?;
        let (began, mut is_new) = (Instant::now(), false);
        loop {
            lock.lock_shared()?;
            match self.open().and_then(|db| Ok(work(&db)?)) {
                Err(failure) if failure.needs_new_file() && !is_new && began.elapsed() < PATIENCE => lock.unlock()?,
                result => return result,
            }
            is_new = lock.try_lock().is_ok();
            if is_new { self.replace()? } else { std::thread::sleep(Duration::from_millis(5)) }
        }
    }

    fn open(&self) -> Result<Connection, Failure> {
        let db =
            Connection::open_with_flags(&self.0, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        db.busy_timeout(PATIENCE)?;
        db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")?;
        let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version == VERSION { Ok(db) } else { Err(Failure::Version) }
    }

    fn replace(&self) -> Result<(), Failure> {
        for extension in ["sqlite-wal", "sqlite-shm", "sqlite-journal", "sqlite"] {
            // One that stays makes the next open fail, with the cause.
            let _ = fs::remove_file(self.0.with_extension(extension));
        }
        // SQLite gives its side files the mode of this one.
        create_private(&self.0)?;
        Ok(create_tables(&Connection::open(&self.0)?)?)
    }
}

impl Failure {
    /// `Unknown` is a missing table, and an error with no code is a value of the wrong type.
    fn needs_new_file(&self) -> bool {
        use ErrorCode::*;
        match self {
            Self::Sqlite(error) => {
                matches!(
                    error.sqlite_error_code(),
                    None | Some(CannotOpen | NotADatabase | DatabaseCorrupt | ConstraintViolation | Unknown)
                )
            }
            Self::Io(_) => false,
            Self::Version => true,
        }
    }
}

/// Begins to write, unless somebody is indexing words: a reader must not wait, and the next can work it out again.
pub fn try_begin(db: &Connection) -> Result<bool> {
    db.busy_timeout(Duration::ZERO)?;
    let begun = db.execute_batch("BEGIN IMMEDIATE");
    db.busy_timeout(PATIENCE)?;
    match begun {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(false),
        begun => begun.map(|()| true),
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

fn create_tables(db: &Connection) -> Result<()> {
    let tables = [accounts::TABLES, summaries::TABLES, words::TABLES].concat();
    db.execute_batch(&format!("PRAGMA journal_mode = WAL; BEGIN; {tables} PRAGMA user_version = {VERSION}; COMMIT"))
}
