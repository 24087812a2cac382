//! Keeps the store within its bounds.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{Checkpoints, Id, Objects, Shelf, Span, open_private, shelf::read_journal};
use crate::files::{Kind, tree};

const DAY_MS: u64 = 86_400_000;
/// A pack that has grown by this part of the limit starts a collection.
const STEPS: u64 = 16;

impl Checkpoints {
    /// Frees all that only this session needed. If its shelf is not known, all are searched.
    pub fn forget(&self, session: &str, shelf: Option<PathBuf>) -> io::Result<()> {
        for directory in shelf.map_or_else(|| self.shelves(), |shelf| Ok(vec![shelf]))? {
            if read_journal(&directory)?.iter().any(|span| span.session == session) {
                prune(directory, |spans| spans.retain(|span| span.session != session))?;
            }
        }
        Ok(())
    }

    /// Notes that a pack grew between these sizes.
    pub fn grew(&self, from: u64, to: u64) {
        let step = (self.config.max_store_bytes / STEPS).max(1);
        if from / step != to / step {
            let _ = open_private(&self.marker()).and_then(|marker| marker.set_modified(SystemTime::UNIX_EPOCH));
        }
    }

    /// Collects once a day, and after growth.
    pub fn collect_if_due(&self) -> io::Result<()> {
        let marker = open_private(&self.marker())?;
        let age = marker.metadata()?.modified()?.elapsed().unwrap_or_default();
        if (age.as_millis() as u64) < DAY_MS || marker.try_lock().is_err() {
            return Ok(());
        }
        marker.set_modified(SystemTime::now())?;
        self.collect()
    }

    fn collect(&self) -> io::Result<()> {
        let oldest = dshd_protocol::now().saturating_sub(self.config.keep_days.saturating_mul(DAY_MS));
        // A session without a log here may have one under another `root`.
        let is_wanted = |span: &Span| span.began >= oldest;
        let mut shelves = Vec::new();
        for directory in self.shelves()? {
            let spans = read_journal(&directory)?;
            let last_used = spans.iter().map(|span| span.began).max();
            let is_abandoned = || {
                let age = directory.metadata().and_then(|it| it.modified()).map(|time| time.elapsed());
                age.is_ok_and(|age| age.is_ok_and(|age| age.as_millis() as u64 > DAY_MS))
            };
            if !spans.iter().all(is_wanted) || (spans.is_empty() && is_abandoned()) {
                prune(directory.clone(), |spans| spans.retain(is_wanted))?;
            }
            shelves.push((last_used, directory));
        }
        // The workspace that was used longest ago loses the older half of its spans, until all fits.
        shelves.sort();
        let mut total: u64 = shelves.iter().map(|(_, directory)| size(directory)).sum();
        for (at, (_, directory)) in shelves.iter().enumerate() {
            let (least, mut left) = (usize::from(at + 1 == shelves.len()), usize::MAX);
            while total > self.config.max_store_bytes && left > least {
                total = total.saturating_sub(size(directory));
                left = prune(directory.clone(), |spans| {
                    spans.drain(..spans.len().saturating_sub(least.max(spans.len() / 2)));
                })?;
                total += size(directory);
            }
        }
        Ok(())
    }

    fn marker(&self) -> PathBuf {
        self.root.join("collected")
    }

    fn shelves(&self) -> io::Result<Vec<PathBuf>> {
        match fs::read_dir(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => Ok(entries?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect()),
        }
    }
}

/// Lets `choose` drop spans, and then drops the contents that none refers to. Gives how many spans are left.
fn prune(directory: PathBuf, choose: impl FnOnce(&mut Vec<Span>)) -> io::Result<usize> {
    let shelf = Shelf::lock(directory)?;
    let mut spans = shelf.spans()?;
    choose(&mut spans);
    if spans.is_empty() {
        return shelf.remove().map(|()| 0);
    }
    shelf.rewrite(&spans)?;
    let (objects, mut trees, mut live) = (shelf.objects()?, HashSet::new(), HashSet::new());
    for root in spans.iter().flat_map(|span| [span.before, span.after]).flatten() {
        mark(&objects, root, &mut trees, &mut live);
    }
    live.extend(trees);
    objects.retain(&live).map(|()| spans.len())
}

/// A tree that cannot be read keeps nothing alive, and does not stop the collection.
fn mark(objects: &Objects, id: Id, trees: &mut HashSet<Id>, files: &mut HashSet<Id>) {
    for (_, node) in trees.insert(id).then(|| tree::load(objects, &id).ok()).flatten().unwrap_or_default() {
        match node.kind {
            Kind::Directory => mark(objects, node.id, trees, files),
            _ => drop(files.insert(node.id)),
        }
    }
}

fn size(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
}
