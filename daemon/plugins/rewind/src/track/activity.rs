//! Tells a session's changes from those that others made meanwhile, by when its tools ran.

use std::{os::unix::fs::MetadataExt, path::Path};

use dshd_protocol::now;

use crate::{
    files::{self, Change},
    store::Outside,
};

/// A file's clock lags by up to a tick of the kernel, and some file systems keep only even seconds.
const LAG_MS: u64 = 10;
const COARSE_LAG_MS: u64 = 2000;

/// From when to when, in milliseconds.
pub type Window = (u64, u64);

/// When a file last changed in any way.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: u64,
    lag: u64,
}

impl Moment {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        let time = metadata.ctime() as u64 * 1000 + metadata.ctime_nsec() as u64 / 1_000_000;
        Some(Self { time, lag: if metadata.ctime_nsec() == 0 { COARSE_LAG_MS } else { LAG_MS } })
    }

    fn is_within(self, windows: &[Window]) -> bool {
        windows.iter().any(|&(from, to)| self.time + self.lag >= from && self.time <= to)
    }
}

/// The times at which at least one tool was at work.
#[derive(Default)]
pub struct Activity {
    running: u32,
    /// The calls that wait for the user, who may well edit a file meanwhile.
    waiting: u32,
    since: u64,
    windows: Vec<Window>,
}

impl Activity {
    pub fn run(&mut self, begins: bool) {
        self.count(|it| &mut it.running, begins);
    }

    pub fn wait(&mut self, begins: bool) {
        self.count(|it| &mut it.waiting, begins);
    }

    pub fn is_running(&self) -> bool {
        self.running > 0
    }

    pub fn is_busy(&self) -> bool {
        self.running > self.waiting
    }

    fn count(&mut self, counter: fn(&mut Self) -> &mut u32, up: bool) {
        let was_busy = self.is_busy();
        *counter(self) = counter(self).saturating_add_signed(if up { 1 } else { -1 });
        match (was_busy, self.is_busy()) {
            (false, true) => self.since = now(),
            (true, false) => self.windows.push((self.since, now())),
            _ => {}
        }
    }

    pub fn covers(&self, change: Moment) -> bool {
        self.is_busy() || change.is_within(&self.windows)
    }

    /// The windows since the last call.
    pub fn take(&mut self) -> Vec<Window> {
        let going_on = self.is_busy().then_some((self.since, u64::MAX));
        std::mem::take(&mut self.windows).into_iter().chain(going_on).collect()
    }
}

/// The changes that happened outside the session's `own` windows.
///
/// What was deleted or moved has no time of its own, and goes by that of its directory. Since any later change there
/// moves that too, it is never taken for somebody else's.
pub fn outside(root: &Path, changes: &[Change], began: u64, [own, delegated]: &[Vec<Window>; 2]) -> Vec<Outside> {
    let judge = |change: &Change| {
        let recent = |path| Moment::of(&root.join(path)).filter(|moment| moment.is_within(&[(began, u64::MAX)]));
        let (steps, moment) =
            change.path.ancestors().enumerate().find_map(|(steps, path)| Some((steps, recent(path)?)))?;
        let is_dated = steps == 0 && change.new.is_some_and(|node| !node.is_directory());
        let is_delegated = moment.is_within(delegated);
        let is_outside = is_delegated || (is_dated && !moment.is_within(own));
        is_outside.then(|| Outside { path: files::name(&change.path), time: moment.time, is_delegated })
    };
    changes.iter().filter(|change| change.is_known()).filter_map(judge).collect()
}
