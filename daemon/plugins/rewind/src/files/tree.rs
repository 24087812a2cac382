//! A directory as a content: its entries, sorted by name, each with the id of what it holds.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use dshd_protocol::methods::SkipReason::{self, *};

use super::is_repository;
use crate::store::{Id, Objects, field};

/// An entry is the position of its kind here, its mode, inode and id, and its name with a zero after it.
const KINDS: [Kind; 9] = [
    Kind::File,
    Kind::Link,
    Kind::Directory,
    Kind::Skipped(Ignored),
    Kind::Skipped(TooLarge),
    Kind::Skipped(Secret),
    Kind::Skipped(Unreadable),
    Kind::Skipped(Special),
    Kind::Skipped(Repository),
];
const FIXED: usize = 1 + 2 + 8 + 32;

pub type Tree = Vec<(OsString, Node)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Link,
    Directory,
    /// It was there, but its content is not known. Without this, a file that is no longer ignored would seem new.
    Skipped(SkipReason),
}

#[derive(Debug, Clone, Copy)]
pub struct Node {
    pub kind: Kind,
    /// Of what was skipped: 1 for a directory.
    pub mode: u16,
    /// Of a file with several names, or else 0.
    pub inode: u64,
    pub id: Id,
}

#[derive(Clone)]
pub struct Change {
    pub path: PathBuf,
    pub old: Option<Node>,
    pub new: Option<Node>,
}

impl Node {
    pub fn skipped(reason: SkipReason, is_directory: bool) -> Self {
        Self { kind: Kind::Skipped(reason), mode: is_directory.into(), inode: 0, id: Id::default() }
    }

    pub fn is_directory(self) -> bool {
        self.kind == Kind::Directory
    }

    pub fn is_skipped(self) -> bool {
        matches!(self.kind, Kind::Skipped(_))
    }
}

/// Equal, and with the same other names.
pub fn is_identical(one: Option<Node>, other: Option<Node>) -> bool {
    one == other && one.map(|node| node.inode) == other.map(|node| node.inode)
}

/// A directory is compared without what it holds, and a file without its inode.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.mode) == (other.kind, other.mode) && (self.is_directory() || self.id == other.id)
    }
}

impl Change {
    pub fn is_known(&self) -> bool {
        !self.old.is_some_and(Node::is_skipped) && !self.new.is_some_and(Node::is_skipped)
    }
}

pub fn encode(tree: &Tree) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(tree.len() * 64);
    for (name, node) in tree {
        let kind = KINDS.iter().position(|kind| *kind == node.kind).expect("all kinds are listed") as u8;
        for part in
            [&[kind][..], &node.mode.to_le_bytes(), &node.inode.to_le_bytes(), &node.id.0, name.as_bytes(), &[0]]
        {
            bytes.extend_from_slice(part);
        }
    }
    bytes
}

/// A tree may have been imported, so this refuses any that could lead out of its directory or into a repository's.
pub fn load(objects: &Objects, id: &Id) -> io::Result<Tree> {
    let (bytes, mut tree) = (objects.get(id)?, Tree::new());
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let entry = take_entry(&mut rest).filter(|(name, _)| tree.last().is_none_or(|(last, _)| last < name));
        tree.push(entry.ok_or_else(|| io::Error::other("a checkpoint lists a name that no directory may hold"))?);
    }
    Ok(tree)
}

fn take_entry(bytes: &mut &[u8]) -> Option<(OsString, Node)> {
    let (fixed, rest) = bytes.split_at_checked(FIXED)?;
    let (name, rest) = rest.split_at(rest.iter().position(|&byte| byte == 0)?);
    *bytes = &rest[1..];
    let (mode, inode) = (u16::from_le_bytes(field(fixed, 1)), u64::from_le_bytes(field(fixed, 3)));
    let node = Node { kind: *KINDS.get(usize::from(fixed[0]))?, mode, inode, id: Id(field(fixed, 11)) };
    let is_plain = !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/');
    let name = OsStr::from_bytes(name);
    (is_plain && (node.is_skipped() || !is_repository(name))).then(|| (name.into(), node))
}

/// What differs, each directory ahead of what it holds. Nothing is said of what lies below a skipped one.
pub fn compare(objects: &Objects, old: Option<Id>, new: Option<Id>) -> io::Result<Vec<Change>> {
    fn descend(objects: &Objects, at: &Path, ids: [Option<Id>; 2], changes: &mut Vec<Change>) -> io::Result<()> {
        let mut pairs = BTreeMap::<_, [Option<Node>; 2]>::new();
        for (side, id) in ids.iter().enumerate().filter(|_| ids[0] != ids[1]) {
            for (name, node) in id.map(|id| load(objects, &id)).transpose()?.unwrap_or_default() {
                pairs.entry(name).or_default()[side] = Some(node);
            }
        }
        for (name, [old, new]) in pairs {
            let below = [old, new].map(|node| node.filter(|node| node.is_directory()).map(|node| node.id));
            let differs = !is_identical(old, new);
            if differs || below[0] != below[1] {
                let change = Change { path: at.join(name), old, new };
                changes.extend(differs.then(|| change.clone()));
                if change.is_known() {
                    descend(objects, &change.path, below, changes)?;
                }
            }
        }
        Ok(())
    }
    let mut changes = Vec::new();
    descend(objects, Path::new(""), [old, new], &mut changes).map(|()| changes)
}

/// The entries that are `wanted`, at any depth.
pub fn select(objects: &Objects, root: Id, wanted: fn(Node) -> bool) -> io::Result<Vec<(PathBuf, Node)>> {
    let (mut found, mut due) = (Vec::new(), vec![(PathBuf::new(), root)]);
    while let Some((at, id)) = due.pop() {
        for (name, node) in load(objects, &id)? {
            due.extend(node.is_directory().then(|| (at.join(&name), node.id)));
            found.extend(wanted(node).then(|| (at.join(name), node)));
        }
    }
    Ok(found)
}

/// Looks up paths in one tree.
pub struct Finder<'a> {
    objects: &'a Objects,
    root: Id,
    loaded: HashMap<Id, Tree>,
}

impl<'a> Finder<'a> {
    pub fn new(objects: &'a Objects, root: Id) -> Self {
        Self { objects, root, loaded: HashMap::new() }
    }

    /// What lies below a skipped directory counts as skipped.
    pub fn find(&mut self, path: &Path) -> io::Result<Option<Node>> {
        let mut node = Node { kind: Kind::Directory, mode: 0, inode: 0, id: self.root };
        for name in path {
            if !node.is_directory() {
                return Ok(Some(node).filter(|node| node.is_skipped()));
            }
            let tree = self.entries(node.id)?;
            let Ok(at) = tree.binary_search_by(|(entry, _)| entry.as_os_str().cmp(name)) else { return Ok(None) };
            node = tree[at].1;
        }
        Ok(Some(node))
    }

    pub fn entries(&mut self, id: Id) -> io::Result<&Tree> {
        Ok(match self.loaded.entry(id) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(place) => place.insert(load(self.objects, &id)?),
        })
    }
}
