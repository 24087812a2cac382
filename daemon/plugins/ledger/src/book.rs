//! What all processes of a home spent in one day, in a file that outlives the sessions.
//!
//! A line says how much one session had spent on one model in one quarter of an hour. Counts only grow and the largest
//! wins, so any process may append any line at any time, and none needs a lock.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
    time::Duration,
};

use dshd_seams::tally::{Count, Entry};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::tariff::Sums;

/// The file of an earlier day is removed once nothing has been added to it for this long.
const KEEP: Duration = Duration::from_secs(3 * 24 * 3600);

pub struct Book {
    pub path: PathBuf,
    /// When the day began, in Unix milliseconds.
    pub start: u64,
    pub sums: Sums,
    counts: HashMap<(u64, u64, String), Count>,
    /// How much of the file has been read.
    offset: u64,
    /// Lines that the file is still to get.
    unwritten: Vec<u8>,
}

/// Tells a session from a deleted one of the same id, and gives away neither.
pub fn key(id: &str, created_at: u64) -> u64 {
    xxh3_64_with_seed(id.as_bytes(), created_at)
}

impl Book {
    pub fn new(path: PathBuf, start: u64) -> Self {
        Self { path, start, sums: Sums::default(), counts: HashMap::new(), offset: 0, unwritten: Vec::new() }
    }

    /// Takes in a session's entries. What is new in them goes to the file with the next `write`.
    pub fn enter(&mut self, session: u64, entries: &[Entry]) {
        let today = &entries[entries.partition_point(|entry| entry.time < self.start)..];
        for entry in today {
            if self.merge(session, entry) {
                // The line break ahead keeps it apart from a line that a crash cut short.
                self.unwritten.push(b'\n');
                serde_json::to_writer(&mut self.unwritten, &(session, entry)).expect("an entry is plain JSON");
            }
        }
    }

    pub fn write(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.open()?.write_all(&[&self.unwritten[..], b"\n"].concat())?;
            self.unwritten = Vec::new();
        }
        Ok(())
    }

    /// Takes in what other processes have added.
    pub fn read(&mut self) -> io::Result<()> {
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => BufReader::new(file?),
        };
        if file.get_ref().metadata()?.len() < self.offset {
            self.offset = 0;
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.offset += line.len() as u64;
            if let Ok((session, entry)) = serde_json::from_slice(&line) {
                self.merge(session, &entry);
            }
            line.clear();
        }
        Ok(())
    }

    fn merge(&mut self, session: u64, entry: &Entry) -> bool {
        let known = self.counts.entry((session, entry.time, entry.model.clone())).or_default();
        let more = entry.count.zip(*known, u64::saturating_sub);
        *known += more;
        self.sums.add(&entry.model, more);
        more != Count::default()
    }

    fn open(&self) -> io::Result<File> {
        let directory = self.path.parent().expect("a book is in a directory");
        if !self.path.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            let is_old = |file: &fs::DirEntry| {
                file.metadata()
                    .and_then(|it| it.modified())
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEEP))
            };
            // Another process may be removing them too.
            fs::read_dir(directory)?.flatten().filter(is_old).for_each(|file| drop(fs::remove_file(file.path())));
        }
        File::options().append(true).create(true).mode(0o600).open(&self.path)
    }
}
