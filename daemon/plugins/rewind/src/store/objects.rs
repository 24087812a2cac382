//! Contents by their SHA-256: a pack of zstd frames, and an index of where each lies. Both only grow, and the index
//! names a content only once the pack holds it durably.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    hash::{BuildHasherDefault, Hash, Hasher},
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use dshd_seams::durable::{PRIVATE, replace, sync_directory};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::open_private;

/// No content is larger, whatever the config says.
pub const MAX_OBJECT_BYTES: usize = 256 << 20;
/// The index begins with the number of its pack, so that one rename replaces both.
const HEAD: usize = 8;
const RECORD: usize = 32 + 8 + 4;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Id(pub [u8; 32]);

impl Hash for Id {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0);
    }
}

/// For keys that are hashes already. A checkpoint looks up two for each file.
pub type Hashed<K, V> = HashMap<K, V, BuildHasherDefault<Prefix>>;

#[derive(Default)]
pub struct Prefix(u64);

impl Hasher for Prefix {
    fn write(&mut self, hash: &[u8]) {
        self.0 = u64::from_le_bytes(field(hash, 0));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

type Places = Hashed<Id, (u64, u32)>;

pub struct Objects {
    directory: PathBuf,
    generation: u64,
    pack: File,
    index: File,
    indexed: Places,
    /// What was put since the last commit, and where the pack ends.
    fresh: Mutex<(Places, u64)>,
}

impl Objects {
    /// The caller holds the directory's lock.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let (mut index, mut bytes) = (open_private(&directory.join("index"))?, Vec::new());
        index.read_to_end(&mut bytes)?;
        let (head, records) = bytes.split_first_chunk().unwrap_or((&[0; HEAD], &[]));
        let generation = u64::from_le_bytes(*head);
        let pack = open_private(&directory.join(format!("pack-{generation}")))?;
        let end = pack.metadata()?.len();
        let records = records.as_chunks::<RECORD>().0;
        let mut indexed = Places::with_capacity_and_hasher(records.len(), Default::default());
        indexed.extend(records.iter().map(decode).filter(|(_, (at, size))| at.saturating_add(*size as u64) <= end));
        Ok(Self {
            directory: directory.into(),
            generation,
            pack,
            index,
            indexed,
            fresh: (Places::default(), end).into(),
        })
    }

    pub fn has(&self, id: &Id) -> bool {
        self.place(id).is_some()
    }

    pub fn bytes(&self) -> u64 {
        self.fresh.lock().1
    }

    pub fn put(&self, content: &[u8]) -> io::Result<Id> {
        let id = Id::of(content);
        if !self.has(&id) {
            self.append(id, &zstd::bulk::compress(content, 1)?)?;
        }
        Ok(id)
    }

    pub fn get(&self, id: &Id) -> io::Result<Vec<u8>> {
        let frame = self.frame(id)?;
        let size = zstd::zstd_safe::get_frame_content_size(&frame).ok().flatten().unwrap_or(0);
        let content = zstd::bulk::decompress(&frame, MAX_OBJECT_BYTES.min(size as usize));
        content.ok().filter(|content| Id::of(content) == *id).ok_or_else(|| self.fault(id, "is damaged"))
    }

    /// Makes all that was put durable.
    pub fn commit(&mut self) -> io::Result<()> {
        let fresh = &mut self.fresh.get_mut().0;
        if fresh.is_empty() {
            return Ok(());
        }
        self.pack.sync_data()?;
        // A record that a crash cut short is written over.
        let records = self.index.metadata()?.len().saturating_sub(HEAD as u64) / RECORD as u64;
        self.index.write_all_at(&encode(fresh), HEAD as u64 + records * RECORD as u64)?;
        self.index.sync_data()?;
        self.indexed.extend(fresh.drain());
        Ok(())
    }

    /// Rewrites the pack with only these contents.
    pub fn retain(self, live: &HashSet<Id>) -> io::Result<()> {
        let generation = self.generation + 1;
        let name = format!("pack-{generation}");
        let mut kept: Vec<_> = live.iter().filter_map(|id| Some((self.place(id)?, id))).collect();
        kept.sort_unstable_by_key(|(place, _)| *place);
        let mut pack = io::BufWriter::new(tempfile::NamedTempFile::new_in(&self.directory)?);
        let (mut places, mut end) = (Places::default(), 0);
        for ((_, size), id) in kept {
            pack.write_all(&self.frame(id)?)?;
            places.insert(*id, (end, size));
            end += u64::from(size);
        }
        pack.into_inner()?.persist(self.directory.join(&name))?.sync_all()?;
        replace(&self.directory.join("index"), &[&generation.to_le_bytes()[..], &encode(&places)].concat(), PRIVATE)?;
        // Earlier packs, and what a crash left of an earlier try.
        for entry in fs::read_dir(&self.directory)? {
            let other = entry?.file_name().to_string_lossy().into_owned();
            if other != name && (other.starts_with("pack-") || other.starts_with(".tmp")) {
                fs::remove_file(self.directory.join(other))?;
            }
        }
        sync_directory(&self.directory)
    }

    fn place(&self, id: &Id) -> Option<(u64, u32)> {
        self.indexed.get(id).copied().or_else(|| self.fresh.lock().0.get(id).copied())
    }

    fn frame(&self, id: &Id) -> io::Result<Vec<u8>> {
        let (at, size) = self.place(id).ok_or_else(|| self.fault(id, "is missing"))?;
        let mut frame = vec![0; size as usize];
        self.pack.read_exact_at(&mut frame, at).map(|()| frame)
    }

    fn append(&self, id: Id, frame: &[u8]) -> io::Result<()> {
        let (places, end) = &mut *self.fresh.lock();
        self.pack.write_all_at(frame, *end)?;
        places.insert(id, (*end, frame.len() as u32));
        *end += frame.len() as u64;
        Ok(())
    }

    fn fault(&self, id: &Id, problem: &str) -> io::Error {
        io::Error::other(format!("content {:.12} {problem} in {}", String::from(*id), self.directory.display()))
    }
}

fn encode(places: &Places) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(places.len() * RECORD);
    for (id, (at, size)) in places {
        [&id.0[..], &at.to_le_bytes(), &size.to_le_bytes()].iter().for_each(|part| bytes.extend_from_slice(part));
    }
    bytes
}

fn decode(record: &[u8; RECORD]) -> (Id, (u64, u32)) {
    (Id(field(record, 0)), (u64::from_le_bytes(field(record, 32)), u32::from_le_bytes(field(record, 40))))
}

/// `N` bytes of a record of fixed size.
pub fn field<const N: usize>(record: &[u8], at: usize) -> [u8; N] {
    record[at..at + N].try_into().expect("the range has that length")
}

impl Id {
    pub fn of(content: &[u8]) -> Self {
        Self(field(ring::digest::digest(&ring::digest::SHA256, content).as_ref(), 0))
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        let half = |at| u128::from_be_bytes(field(&id.0, at));
        format!("{:032x}{:032x}", half(0), half(16))
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        let half = |text| u128::from_str_radix(text, 16).ok().map(u128::to_be_bytes);
        let halves = hex.split_at_checked(32).filter(|_| hex.len() == 64).and_then(|(a, b)| Some([half(a)?, half(b)?]));
        halves.map(|halves| Self(field(halves.as_flattened(), 0))).ok_or("an id has 64 hex digits")
    }
}
