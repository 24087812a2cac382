//! Makes changes in a directory. No link is followed on the way to a path, and a file is replaced by one rename.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};

use super::{Change, Kind, Node, locate, open_at};
use crate::store::{Id, Objects};

pub struct Restore<'a> {
    objects: &'a Objects,
    root: File,
    /// For the user's own files: when they were last looked at. One that was written since is left alone, and what is
    /// restored is synced.
    seen_at: Option<u64>,
    /// A name of each file that has several.
    names: HashMap<(u64, Id, u16), PathBuf>,
}

impl<'a> Restore<'a> {
    pub fn new(objects: &'a Objects, root: &Path, seen_at: Option<u64>) -> io::Result<Self> {
        Ok(Self { objects, root: File::open(root)?, seen_at, names: HashMap::new() })
    }

    /// Says that this file is in place, so that its other names become hard links to it.
    pub fn keep(&mut self, path: PathBuf, node: Node) {
        self.names.insert((node.inode, node.id, node.mode), path);
    }

    /// Each directory must come ahead of what it holds. Gives the paths that failed.
    pub fn apply(mut self, changes: &[Change]) -> Vec<(PathBuf, io::Error)> {
        let is_directory = |node: Option<Node>| node.is_some_and(Node::is_directory);
        let (mut failures, mut failed) = (Vec::new(), HashSet::new());
        let mut attempt = |path: &PathBuf, work: &mut dyn FnMut() -> io::Result<()>| {
            if let Some(Err(error)) = (!failed.contains(path)).then(work) {
                failed.insert(path.clone());
                failures.push((path.clone(), error));
            }
        };
        for Change { path, old, new } in changes.iter().rev() {
            if old.is_some() && (new.is_none() || is_directory(*old) != is_directory(*new)) {
                attempt(path, &mut || self.remove(path, is_directory(*old)));
            }
        }
        for Change { path, old, new } in changes {
            if let Some(node) = new.filter(|_| !(is_directory(*old) && is_directory(*new))) {
                attempt(path, &mut || self.put(path, node));
                if node.inode != 0 && !self.names.contains_key(&(node.inode, node.id, node.mode)) {
                    attempt(path, &mut || {
                        self.keep(path.clone(), node);
                        Ok(())
                    });
                }
            }
        }
        for Change { path, new, .. } in changes.iter().rev() {
            if let Some(node) = new.filter(|node| node.is_directory()) {
                attempt(path, &mut || {
                    let (parent, name) = locate(&self.root, path)?;
                    Ok(fs::fchmod(open_at(parent, name, OFlags::DIRECTORY)?, Mode::from_raw_mode(node.mode.into()))?)
                });
            }
        }
        failures
    }

    fn remove(&self, path: &Path, is_directory: bool) -> io::Result<()> {
        self.in_parent(path, |parent, name| {
            if !is_directory {
                self.unchanged(parent, name)?;
            }
            Ok(fs::unlinkat(parent, name, if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() })?)
        })
    }

    fn put(&self, path: &Path, node: Node) -> io::Result<()> {
        self.in_parent(path, |parent, name| {
            if node.is_directory() {
                return Ok(fs::mkdirat(parent, name, Mode::from_raw_mode(0o700))?);
            }
            let staged = format!(".dshd-{:016x}.tmp", fastrand::u64(..));
            let replaced = self.stage(parent, name, staged.as_ref(), node).and_then(|()| {
                self.unchanged(parent, name)?;
                Ok(fs::renameat(parent, &staged, parent, name)?)
            });
            // It is also still there if both names were links to one file.
            let _ = fs::unlinkat(parent, &staged, AtFlags::empty());
            replaced
        })
    }

    fn stage(&self, parent: &OwnedFd, name: &OsStr, staged: &OsStr, node: Node) -> io::Result<()> {
        let twin = self.names.get(&(node.inode, node.id, node.mode)).and_then(|twin| locate(&self.root, twin).ok());
        if twin.is_some_and(|(directory, twin)| fs::linkat(directory, twin, parent, staged, AtFlags::empty()).is_ok()) {
            return Ok(());
        }
        let content = self.objects.get(&node.id)?;
        if node.kind == Kind::Link {
            return Ok(fs::symlinkat(OsStr::from_bytes(&content), parent, staged)?);
        }
        let mut file = File::from(open_at(parent, staged, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
        file.write_all(&content)?;
        let mut mode = u32::from(node.mode);
        match fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(old) if std::os::unix::fs::fchown(&file, Some(old.st_uid), Some(old.st_gid)).is_ok() => {}
            // Its owner is not known, so it must not run as this user.
            _ => mode &= !0o6000,
        }
        fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        self.seen_at.map_or(Ok(()), |_| file.sync_all())
    }

    fn unchanged(&self, parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
        #[allow(clippy::unnecessary_cast, reason = "the fields' types depend on the architecture")]
        let written_at = |stat: Stat| (stat.st_mtime as u64).wrapping_mul(1000) + stat.st_mtime_nsec as u64 / 1_000_000;
        match self.seen_at.zip(fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok().map(written_at)) {
            Some((seen, written)) if written > seen && written <= dshd_protocol::now() => {
                Err(io::Error::other("it was written during the rewind"))
            }
            _ => Ok(()),
        }
    }

    /// A read-only directory is opened up for as long as `work` takes.
    fn in_parent(&self, path: &Path, work: impl FnOnce(&OwnedFd, &OsStr) -> io::Result<()>) -> io::Result<()> {
        let (parent, name) = locate(&self.root, path)?;
        let mode = Mode::from_raw_mode(fs::fstat(&parent)?.st_mode);
        let is_opened = !mode.contains(Mode::WUSR) && fs::fchmod(&parent, mode | Mode::WUSR).is_ok();
        let result = work(&parent, name);
        if is_opened {
            fs::fchmod(&parent, mode)?;
        }
        result
    }
}
