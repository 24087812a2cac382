//! Where the files of the store are.

use std::{
    fmt::Write,
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use dshd_seams::{
    durable::sync_directory,
    store::{Result, StoreError},
};

use crate::writer::Lock;

const LOG: &str = "session.jsonl.zst";
const UPSTREAM_LOGS: [&str; 2] = ["session.v4.jsonl.zstd", "session.v4.jsonl"];
/// Hides upstream's copy of a deleted session, since we never change upstream's files.
const TOMBSTONE: &str = "deleted";
/// Given back when the disk fills up, so that the end of the turn can still be logged. No id is escaped to this.
const RESERVE: &str = "~reserve";
const RESERVE_BYTES: usize = 256 << 10;
const MAX_NAME: usize = 200;

pub struct Layout {
    pub root: PathBuf,
    pub upstream: PathBuf,
}

pub fn failure(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StoreError::Full(path.into()),
        _ => StoreError::Io(format!("{}: {error}", path.display())),
    }
}

/// An id as a directory name, the way upstream spells it. One that is too long for that is cut and hashed.
fn escape(id: &str) -> String {
    let mut name = String::new();
    for unit in id.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_alphanumeric() || (b"._-".contains(&byte) && !matches!(id, "." | "..")) => {
                name.push(byte.into());
            }
            _ => drop(write!(name, "~{unit:04X}")),
        }
    }
    if name.len() > MAX_NAME {
        name = format!("{}~~{:032x}", &name[..MAX_NAME], xxhash_rust::xxh3::xxh3_128(id.as_bytes()));
    }
    name
}

/// The id of a directory, unless its name was cut.
pub fn unescape(name: &str) -> Option<String> {
    let mut parts = name.split('~');
    let mut units: Vec<_> = parts.next()?.encode_utf16().collect();
    for part in parts {
        units.push(u16::from_str_radix(part.get(..4)?, 16).ok()?);
        units.extend(part[4..].encode_utf16());
    }
    String::from_utf16(&units).ok()
}

fn subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The log at `path`, unless a crash left it empty.
fn existing(path: PathBuf) -> Option<(PathBuf, fs::Metadata)> {
    fs::metadata(&path).ok().filter(|file| file.len() > 0).map(|file| (path, file))
}

impl Layout {
    pub fn log(&self, id: &str) -> PathBuf {
        self.root.join(escape(id)).join(LOG)
    }

    /// Our log of a session, or else upstream's.
    pub fn find(&self, id: &str) -> Result<(PathBuf, fs::Metadata)> {
        existing(self.log(id)).or_else(|| self.find_upstream(id)).ok_or_else(|| StoreError::NotFound(id.into()))
    }

    /// Every log that [`Self::find`] can give.
    pub fn all(&self) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
        let ours = subdirectories(&self.root).filter_map(|directory| existing(directory.join(LOG)));
        let theirs = subdirectories(&self.upstream).flat_map(|project| subdirectories(&project));
        let not_copied =
            |theirs: &PathBuf| existing(self.root.join(theirs.file_name().unwrap_or_default()).join(LOG)).is_none();
        ours.chain(theirs.filter(not_copied).filter_map(|directory| self.upstream_log(&directory)))
    }

    fn find_upstream(&self, id: &str) -> Option<(PathBuf, fs::Metadata)> {
        subdirectories(&self.upstream).find_map(|project| self.upstream_log(&project.join(escape(id))))
    }

    fn upstream_log(&self, directory: &Path) -> Option<(PathBuf, fs::Metadata)> {
        let log = UPSTREAM_LOGS.iter().find_map(|name| existing(directory.join(name)))?;
        (!self.root.join(directory.file_name()?).join(TOMBSTONE).exists()).then_some(log)
    }

    /// Opens a file for writing and locks it. Work starts only while there is room to log how it ended.
    pub fn lock(&self, id: &str, path: &Path, create: bool) -> Result<Lock> {
        if create {
            let directory = path.parent().expect("a log is in a directory");
            DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failure(directory))?;
        }
        let file = match File::options().read(true).write(true).create(create).mode(0o600).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(StoreError::Outdated(id.into())),
            opened => opened.map_err(failure(path))?,
        };
        let lock = Lock::take(id, file, path)?;
        let reserve = self.root.join(RESERVE);
        if !reserve.exists() {
            // Zeros might be stored as a hole, or compressed away.
            let words =
                (0..RESERVE_BYTES as u64 / 8).flat_map(|n| xxhash_rust::xxh3::xxh3_64(&n.to_le_bytes()).to_le_bytes());
            fs::write(&reserve, words.collect::<Vec<_>>()).map_err(|error| self.write_failure(path, error))?;
        }
        Ok(lock)
    }

    pub fn write_failure(&self, path: &Path, error: io::Error) -> StoreError {
        let error = failure(path)(error);
        if matches!(error, StoreError::Full(_)) {
            let _ = fs::remove_file(self.root.join(RESERVE));
        }
        error
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        let log = self.log(id);
        let directory = log.parent().expect("a log is in a directory");
        let _lock = File::open(&log).ok().map(|file| Lock::take(id, file, &log)).transpose()?;
        let remove = || {
            if directory.exists() {
                fs::remove_dir_all(directory)?;
            }
            if self.find_upstream(id).is_some() {
                DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
                File::create(directory.join(TOMBSTONE))?;
            }
            sync_directory(&self.root)
        };
        remove().map_err(failure(directory))
    }
}
