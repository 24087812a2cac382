//! Remembers the content of each file by what `stat` says of it, so that an unchanged file is not read again.
//! It is only a cache: a record counts only if the store has that content.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use parking_lot::Mutex;
use rustix::fs::Stat;

use crate::store::{Hashed, Id, field, open_private};

const RECORD: usize = 16 + 32;
/// A file's clock moves in steps, so one that changed this recently could change again and keep its times.
const FINE_STEP_MS: u64 = 20;
const COARSE_STEP_MS: u64 = 2000;

pub struct Stamps {
    file: File,
    records: usize,
    known: Hashed<u128, Id>,
    learnt: Mutex<Vec<u8>>,
    opened_at: u64,
}

impl Stamps {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (mut file, mut bytes) = (open_private(path)?, Vec::new());
        file.read_to_end(&mut bytes)?;
        let records = bytes.as_chunks::<RECORD>().0;
        let known = records.iter().map(|it| (u128::from_le_bytes(field(it, 0)), Id(field(it, 16)))).collect();
        Ok(Self { file, records: records.len(), known, learnt: Mutex::default(), opened_at: dshd_protocol::now() })
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// Whether most records are of files that are gone, given how many there are now.
    pub fn is_stale(&self, files: u64) -> bool {
        self.records as u64 > 4 * files + 10_000
    }

    pub fn get(&self, stat: &Stat) -> Option<Id> {
        self.known.get(&key(stat)).copied()
    }

    pub fn learn(&self, stat: &Stat, id: Id) {
        let step = if stat.st_ctime_nsec == 0 { COARSE_STEP_MS } else { FINE_STEP_MS };
        if changed_at(stat).saturating_add(step) < self.opened_at {
            self.learnt.lock().extend(key(stat).to_le_bytes().iter().chain(&id.0));
        }
    }

    /// Adds what was learnt to the records or, with `afresh`, drops them.
    pub fn save(&self, afresh: bool) -> io::Result<()> {
        match afresh {
            true => self.file.set_len(0),
            false => self.file.write_all_at(&self.learnt.lock(), (self.records * RECORD) as u64),
        }
    }
}

/// In milliseconds. Unlike the time of modification, no program can set it back.
#[allow(clippy::unnecessary_cast, reason = "the fields' types depend on the architecture")]
fn changed_at(stat: &Stat) -> u64 {
    (stat.st_ctime as u64).saturating_mul(1000).saturating_add(stat.st_ctime_nsec as u64 / 1_000_000)
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types depend on the architecture")]
fn key(stat: &Stat) -> u128 {
    let times = [stat.st_mtime as u64, stat.st_mtime_nsec as u64, stat.st_ctime as u64, stat.st_ctime_nsec as u64];
    let file = [stat.st_dev as u64, stat.st_ino as u64, stat.st_size as u64, 0];
    xxhash_rust::xxh3::xxh3_128([times, file].map(|four| four.map(u64::to_le_bytes)).as_flattened().as_flattened())
}
