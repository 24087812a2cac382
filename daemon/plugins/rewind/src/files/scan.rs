//! Turns a directory into a tree. It goes from descriptor to descriptor and follows no link. It starts on the calling
//! thread, and takes on more only once the work proves long.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read},
    num::NonZero,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use dshd_protocol::methods::SkipReason;
use dshd_seams::CancellationToken;
use rustix::fs::{self, AtFlags, FileType, OFlags, Stat};

use super::{Kind, MAX_DEPTH, Node, ignored::Rules, is_repository, open_at, stamps::Stamps, tree};
use crate::store::{Config, Id, Objects};

const ALONE: Duration = Duration::from_millis(2);
static THREADS: LazyLock<isize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(8) as isize);

pub struct Scan<'a> {
    /// A real path, as are the `hidden` ones.
    pub root: PathBuf,
    pub hidden: Vec<PathBuf>,
    pub limits: &'a Config,
    pub objects: &'a Objects,
    pub stop: &'a CancellationToken,
}

struct Walk<'a> {
    scan: &'a Scan<'a>,
    stamps: &'a Stamps,
    /// It only measures the workspace against the limits.
    is_dry: bool,
    began: Instant,
    entries: AtomicU64,
    bytes: AtomicU64,
    working: AtomicIsize,
}

pub fn run(scan: Scan, stamps: &Path) -> io::Result<Id> {
    let (stamps, rules) = (Stamps::open(stamps)?, Rules::above(&scan.root));
    let root = OwnedFd::from(File::open(&scan.root)?);
    let pass = |is_dry| {
        let (entries, bytes, working) = (0.into(), 0.into(), 1.into());
        let walk = Walk { scan: &scan, stamps: &stamps, is_dry, began: Instant::now(), entries, bytes, working };
        let node = walk.directory(&root, ".".as_ref(), scan.root.clone(), &rules, 0)?;
        match node.is_directory() {
            true => Ok((node.id, walk.entries.into_inner())),
            false => Err(io::Error::other(format!("{} cannot be listed", scan.root.display()))),
        }
    };
    // So that a workspace which is too large is refused before any of it is copied.
    if stamps.is_empty() {
        pass(true)?;
    }
    let scanned = pass(false);
    stamps.save(scanned.as_ref().is_ok_and(|(_, entries)| stamps.is_stale(*entries)))?;
    scanned.map(|(id, _)| id)
}

impl Walk<'_> {
    fn directory(
        &self,
        parent: &OwnedFd,
        name: &OsStr,
        path: PathBuf,
        rules: &Rules,
        depth: usize,
    ) -> io::Result<Node> {
        self.go_on()?;
        let opened = open_at(parent, name, OFlags::DIRECTORY).and_then(|fd| Ok((list(&fd)?, fs::fstat(&fd)?, fd)));
        let Some((names, stat, fd)) = opened.ok().filter(|_| depth < MAX_DEPTH) else {
            return Ok(Node::skipped(SkipReason::Unreadable, true));
        };
        let has = |wanted: &str| names.binary_search_by(|name| name.as_os_str().cmp(wanted.as_ref())).is_ok();
        let rules = rules.within(&fd, &path, has);
        let hidden: Vec<_> = self.scan.hidden.iter().filter(|hidden| hidden.parent() == Some(&path)).collect();
        let (mut entries, mut directories) = (Vec::with_capacity(names.len()), Vec::new());
        let mut files = Vec::with_capacity(names.len());
        let mut full = PathBuf::new();
        for name in names {
            full.clone_from(&path);
            full.push(&name);
            let stat = match fs::statat(&fd, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => stat,
                Err(rustix::io::Errno::NOENT) => continue,
                Err(_) => {
                    entries.push((name, Node::skipped(SkipReason::Unreadable, false)));
                    continue;
                }
            };
            let kind = FileType::from_raw_mode(stat.st_mode);
            let skipped = |reason| Node::skipped(reason, kind.is_dir());
            let node = match kind {
                _ if is_repository(&name) => skipped(SkipReason::Repository),
                _ if hidden.contains(&&full) => skipped(SkipReason::Secret),
                _ if rules.ignores(&full, kind.is_dir()) => skipped(SkipReason::Ignored),
                FileType::Directory => {
                    self.count(0)?;
                    directories.push(entries.len());
                    skipped(SkipReason::Unreadable)
                }
                FileType::RegularFile | FileType::Symlink => {
                    files.push((entries.len(), stat));
                    skipped(SkipReason::Unreadable)
                }
                _ => skipped(SkipReason::Special),
            };
            entries.push((name, node));
        }
        // Each lookup misses the processor's cache. In loops of their own, the misses overlap.
        let mut known: Vec<_> = files.iter().map(|(_, stat)| self.stamps.get(stat)).collect();
        known.iter_mut().for_each(|id| *id = id.filter(|id| self.scan.objects.has(id)));
        for ((at, stat), known) in files.into_iter().zip(known) {
            entries[at].1 = self.file(&fd, &entries[at].0, &stat, known)?;
        }
        let below = |at: usize| self.directory(&fd, &entries[at].0, path.join(&entries[at].0), &rules, depth + 1);
        for (at, node) in self.share(&directories, &below)? {
            entries[at].1 = node;
        }
        let id = if self.is_dry { Id::default() } else { self.scan.objects.put(&tree::encode(&entries))? };
        Ok(Node { kind: Kind::Directory, mode: permissions(&stat), inode: 0, id })
    }

    /// Does the jobs in order, but hands the later half of those left to a new thread whenever a core is free.
    fn share(
        &self,
        mut jobs: &[usize],
        work: &(dyn Fn(usize) -> io::Result<Node> + Sync),
    ) -> io::Result<Vec<(usize, Node)>> {
        thread::scope(|scope| {
            let (mut done, mut helpers) = (Vec::new(), Vec::new());
            while let [job, rest @ ..] = jobs {
                jobs = rest;
                if !rest.is_empty() && self.began.elapsed() > ALONE && self.working.load(Relaxed) < *THREADS {
                    let (kept, given) = rest.split_at(rest.len() / 2);
                    let help = move || (self.share(given, work), self.working.fetch_sub(1, Relaxed)).0;
                    // If the system has no thread to give, this one does the work.
                    if let Ok(helper) = thread::Builder::new().spawn_scoped(scope, help) {
                        self.working.fetch_add(1, Relaxed);
                        helpers.push(helper);
                        jobs = kept;
                    }
                }
                done.push((*job, work(*job)?));
            }
            for helper in helpers {
                self.working.fetch_sub(1, Relaxed);
                done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
                self.working.fetch_add(1, Relaxed);
            }
            Ok(done)
        })
    }

    fn file(&self, directory: &OwnedFd, name: &OsStr, stat: &Stat, known: Option<Id>) -> io::Result<Node> {
        let is_link = FileType::from_raw_mode(stat.st_mode).is_symlink();
        let (Scan { objects, limits, .. }, size) = (self.scan, stat.st_size as u64);
        if size > limits.max_file_bytes {
            return Ok(Node::skipped(SkipReason::TooLarge, false));
        }
        self.count(size)?;
        let id = match known {
            Some(id) => id,
            None if self.is_dry => Id::default(),
            None => match self.go_on().map(|()| read(directory, name, is_link, size, limits.max_file_bytes))? {
                Ok(content) if content.len() as u64 > limits.max_file_bytes => {
                    return Ok(Node::skipped(SkipReason::TooLarge, false));
                }
                Ok(content) => objects.put(&content).inspect(|id| self.stamps.learn(stat, *id))?,
                Err(_) => return Ok(Node::skipped(SkipReason::Unreadable, false)),
            },
        };
        let inode = if stat.st_nlink > 1 { stat.st_ino } else { 0 };
        Ok(match is_link {
            true => Node { kind: Kind::Link, mode: 0, inode: 0, id },
            false => Node { kind: Kind::File, mode: permissions(stat), inode, id },
        })
    }

    fn go_on(&self) -> io::Result<()> {
        if self.scan.stop.is_cancelled() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }

    fn count(&self, size: u64) -> io::Result<()> {
        let Config { max_files, max_workspace_bytes, .. } = *self.scan.limits;
        let (limit, key) = if self.entries.fetch_add(1, Relaxed) >= max_files {
            (format!("{max_files} files"), "maxFiles")
        } else if self.bytes.fetch_add(size, Relaxed) + size > max_workspace_bytes {
            (format!("{max_workspace_bytes} bytes"), "maxWorkspaceBytes")
        } else {
            return Ok(());
        };
        Err(io::Error::other(format!(
            "the workspace has more than {limit}; list what is generated in .gitignore, or raise `{key}` of the row \
             `checkpoint-store`"
        )))
    }
}

/// The names in a directory, sorted.
pub fn list(directory: &OwnedFd) -> io::Result<Vec<OsString>> {
    let (mut buffer, mut names) = (Vec::with_capacity(16 << 10), Vec::new());
    let mut listing = fs::RawDir::new(directory, buffer.spare_capacity_mut());
    while let Some(entry) = listing.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        names.extend((name != "." && name != "..").then(|| name.to_owned()));
    }
    names.sort_unstable();
    Ok(names)
}

fn read(directory: &OwnedFd, name: &OsStr, is_link: bool, size: u64, most: u64) -> io::Result<Vec<u8>> {
    if is_link {
        return Ok(fs::readlinkat(directory, name, Vec::new())?.into_bytes());
    }
    let mut content = Vec::with_capacity(size as usize + 1);
    File::from(open_at(directory, name, OFlags::RDONLY)?).take(most + 1).read_to_end(&mut content)?;
    Ok(content)
}

fn permissions(stat: &Stat) -> u16 {
    (stat.st_mode & 0o7777) as u16
}
