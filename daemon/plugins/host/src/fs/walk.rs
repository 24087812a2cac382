//! Walks a tree for a search. It goes from descriptor to descriptor and follows no link, so each path is a real one
//! and the policy can judge it. It starts on the calling thread and takes on more only once the work proves long.

use std::{
    ffi::{OsStr, OsString},
    mem::MaybeUninit,
    num::NonZero,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use dshd_seams::{
    CancellationToken,
    fs::{Code, Found, Result, Search},
    sandbox::Policy,
};
use globset::{GlobBuilder, GlobSet};
use parking_lot::{Condvar, Mutex};
use rustix::fs::{self, AtFlags, FileType, OFlags, RawDir};

use super::{
    Access, Place,
    ignored::{Names, Rules},
    place::{open_at, refuse_proc},
    text,
};

const ALONE: Duration = Duration::from_millis(2);
const MAX_THREADS: usize = 12;
const FILES_PER_JOB: usize = 64;
/// Each level holds a descriptor.
const MAX_DEPTH: usize = 200;

pub struct Walk<'a> {
    pub access: &'a Access<'a>,
    policy: Policy,
    stop: &'a CancellationToken,
    deadline: Instant,
    root: PathBuf,
    /// What results are named after, in place of `root`.
    shown_root: PathBuf,
    filter: Option<Filter>,
    names: Names,
    queue: Mutex<Queue>,
    changed: Condvar,
    unreadable: AtomicUsize,
    timed_out: AtomicBool,
}

/// A regular file or a link that the search wants. The policy lets its path be read.
pub struct Candidate<'a> {
    pub dir: &'a OwnedFd,
    pub name: &'a OsStr,
    pub real: &'a Path,
    pub is_link: bool,
}

struct Filter {
    glob: GlobSet,
    /// A pattern with a slash is for the path below the root, and one without for the name alone.
    is_anchored: bool,
    is_negated: bool,
    max_depth: usize,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Job>,
    running: usize,
}

struct Dir {
    fd: OwnedFd,
    real: PathBuf,
    depth: usize,
    rules: Rules,
}

enum Job {
    /// A directory to list, with the rules that it inherits.
    List(Arc<Dir>, OsString, Rules),
    Visit(Arc<Dir>, Vec<(OsString, FileType)>),
}

impl<'a> Walk<'a> {
    /// A walk over the files at the search's path that match `glob`.
    pub fn new(access: &'a Access, search: &Search, glob: Option<&str>, stop: &'a CancellationToken) -> Result<Self> {
        let mut place = Place::find(access, &search.path)?;
        if place.kind().is_none() {
            return Err(Code::SearchFailed.error(place.absent()));
        }
        let (start, filter) = glob.map(Filter::parse).transpose()?.unzip();
        let mut spelled = search.path.clone();
        if let Some(start) = start.filter(|start| !start.is_empty() && place.name == ".") {
            spelled.push(start);
            place = Place::find(access, spelled.components().as_path())?;
        }
        let parts = glob.iter().flat_map(|glob| glob.split(['/', '{', ',', '}']));
        let mut names = Names(parts.map(OsString::from).collect());
        let mut job = None;
        if place.name == "." {
            let rules = Rules::above(access, &place.real, &mut names);
            let dir = Dir { fd: place.dir, real: place.real.clone(), depth: 0, rules: Rules::default() };
            job = Some(Job::List(dir.into(), place.name, rules));
        } else if spelled == search.path {
            place.open(access, OFlags::RDONLY)?;
            let real = place.real.parent().expect("a file is in a directory").into();
            names.0.push(place.name.clone());
            let dir = Dir { fd: place.dir, real, depth: 0, rules: Rules::default() };
            job = Some(Job::Visit(dir.into(), vec![(place.name, FileType::RegularFile)]));
        }
        Ok(Self {
            access,
            policy: access.narrowed(&place.real),
            stop,
            deadline: Instant::now() + search.time,
            root: place.real,
            shown_root: spelled.strip_prefix(&search.cwd).unwrap_or(&spelled).components().collect(),
            filter,
            names,
            queue: Mutex::new(Queue { jobs: Vec::from_iter(job), running: 0 }),
            changed: Condvar::new(),
            unreadable: AtomicUsize::new(0),
            timed_out: AtomicBool::new(false),
        })
    }

    /// Gives each thread a visitor, and each candidate to one of them.
    pub fn run<V: FnMut(Candidate)>(&self, visitor: impl Fn() -> V + Sync) {
        let (began, mut first) = (Instant::now(), visitor());
        self.work(&mut first, || began.elapsed() < ALONE);
        if self.queue.lock().jobs.is_empty() {
            return;
        }
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS) {
                // If the system has no thread to give, the others do the work.
                let _ = thread::Builder::new().spawn_scoped(scope, || self.work(&mut visitor(), || true));
            }
            self.work(&mut first, || true);
        });
    }

    pub fn is_over(&self) -> bool {
        let is_late = Instant::now() > self.deadline;
        if is_late {
            self.timed_out.store(true, Relaxed);
        }
        is_late || self.stop.is_cancelled()
    }

    pub fn note_unreadable(&self) {
        self.unreadable.fetch_add(1, Relaxed);
    }

    /// The name of a result.
    pub fn show(&self, real: &Path) -> String {
        match self.below_root(real) {
            below if below.is_empty() => text::name(&self.shown_root),
            below => text::name(&self.shown_root.join(below)),
        }
    }

    pub fn found<T>(&self, items: Vec<T>, total: usize) -> Found<T> {
        Found { items, total, unreadable: self.unreadable.load(Relaxed), timed_out: self.timed_out.load(Relaxed) }
    }

    fn below_root<'p>(&self, real: &'p Path) -> &'p Path {
        let below = real.as_os_str().as_bytes().get(self.root.as_os_str().len()..).unwrap_or_default();
        OsStr::from_bytes(below.trim_prefix(b"/")).as_ref()
    }

    fn work(&self, visit: &mut dyn FnMut(Candidate), go_on: impl Fn() -> bool) {
        while go_on()
            && let Some((job, mut turn)) = self.next()
        {
            match job {
                _ if self.is_over() => {}
                Job::List(parent, name, rules) => {
                    if self.list(&parent, &name, rules, &mut turn.new_jobs).is_none() {
                        self.note_unreadable();
                    }
                }
                Job::Visit(dir, files) => self.visit(&dir, &files, visit),
            }
        }
    }

    fn next(&self) -> Option<(Job, Turn<'_>)> {
        let mut queue = self.queue.lock();
        self.changed.wait_while(&mut queue, |queue| queue.jobs.is_empty() && queue.running > 0);
        let job = queue.jobs.pop()?;
        queue.running += 1;
        Some((job, Turn { queue: &self.queue, changed: &self.changed, new_jobs: Vec::new() }))
    }

    fn list(&self, parent: &Dir, name: &OsStr, mut rules: Rules, jobs: &mut Vec<Job>) -> Option<()> {
        let real = if name == "." { parent.real.clone() } else { parent.real.join(name) };
        self.policy.check_read(&real).ok().filter(|()| parent.depth < MAX_DEPTH)?;
        let fd = open_at(&parent.fd, name, OFlags::DIRECTORY).ok()?;
        refuse_proc(&fd, &real).and(self.access.may_open(&real, &fs::fstat(&fd).ok()?)).ok()?;
        let (mut buffer, mut entries) = ([MaybeUninit::uninit(); 32 << 10], Vec::new());
        let mut listing = RawDir::new(&fd, &mut buffer);
        while let Some(entry) = listing.next().transpose().ok()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                FileType::Unknown => fs::statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
                kind => kind,
            };
            entries.extend((name != "." && name != "..").then(|| (name.to_owned(), kind)));
        }
        rules.enter(self.access, &real, |wanted| entries.iter().any(|(name, _)| name == wanted));

        let dir = Arc::new(Dir { fd, real, depth: parent.depth + 1, rules });
        let goes_deeper = self.filter.as_ref().is_none_or(|filter| dir.depth < filter.max_depth);
        for (name, _) in entries.extract_if(.., |(_, kind)| kind.is_dir()).filter(|_| goes_deeper) {
            let rules = dir.rules.descend(&dir.real.join(&name), &name, &self.names);
            jobs.extend(rules.map(|rules| Job::List(dir.clone(), name, rules)));
        }
        let mut files = entries.into_iter().filter(|(_, kind)| kind.is_file() || kind.is_symlink()).peekable();
        while files.peek().is_some() {
            jobs.push(Job::Visit(dir.clone(), files.by_ref().take(FILES_PER_JOB).collect()));
        }
        Some(())
    }

    fn visit(&self, dir: &Dir, files: &[(OsString, FileType)], visit: &mut dyn FnMut(Candidate)) {
        let mut real = PathBuf::new();
        for (name, kind) in files {
            real.clone_from(&dir.real);
            real.push(name);
            let passes = self.filter.as_ref().is_none_or(|filter| {
                let subject = if filter.is_anchored && dir.depth > 0 { self.below_root(&real) } else { name.as_ref() };
                filter.glob.is_match(subject) != filter.is_negated
            });
            if passes && dir.rules.wants_file(&real, name, &self.names) {
                match self.policy.check_read(&real) {
                    Ok(()) => visit(Candidate { dir: &dir.fd, name, real: &real, is_link: kind.is_symlink() }),
                    Err(_) => self.note_unreadable(),
                }
            }
        }
    }
}

/// A job in progress. Ending it on drop keeps a panic from leaving the other threads waiting.
struct Turn<'a> {
    queue: &'a Mutex<Queue>,
    changed: &'a Condvar,
    new_jobs: Vec<Job>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut queue = self.queue.lock();
        queue.running -= 1;
        queue.jobs.append(&mut self.new_jobs);
        self.changed.notify_all();
    }
}

impl Filter {
    /// The directory that the pattern spells out at its start, and a filter for the files below that.
    fn parse(pattern: &str) -> Result<(&str, Self)> {
        let (is_negated, glob) = pattern.strip_prefix('!').map_or((false, pattern), |rest| (true, rest));
        let literal = if is_negated { "" } else { glob.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default() };
        let (start, rest) = glob.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
        let rest = if rest.is_empty() && !start.is_empty() { "**" } else { rest };
        let is_anchored = glob.contains('/');
        let is_bounded = is_anchored && !is_negated && !rest.contains("**");
        let max_depth = if is_bounded { rest.matches('/').count() + 1 } else { usize::MAX };
        let glob = GlobBuilder::new(rest).literal_separator(true).empty_alternates(true).build();
        let glob = glob.and_then(|glob| GlobSet::new([glob])).map_err(|error| Code::InvalidPattern.error(error))?;
        Ok((start, Self { glob, is_anchored, is_negated, max_depth }))
    }
}
