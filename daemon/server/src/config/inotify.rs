//! How edits are noticed on Linux.

#![cfg(target_os = "linux")]

use std::{
    collections::BTreeSet,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Weak,
    time::Duration,
};

use futures_util::FutureExt;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::unix::AsyncFd;

use crate::host::Host;

/// A busy directory causes no more than one look in this time.
const PAUSE: Duration = Duration::from_millis(80);

impl Host {
    pub(super) async fn follow_edits(&self) -> io::Result<()> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // SAFETY: an `OwnedFd` keeps its descriptor open until it is dropped.
        let events = unsafe { AsyncFd::register(events) }?;
        let flags = WatchFlags::CLOSE_WRITE | WatchFlags::MOVE | WatchFlags::CREATE | WatchFlags::DELETE;
        let mut watches = BTreeSet::new();
        loop {
            // Watch before looking, so that no edit falls between the two.
            let files = self.trees.all().into_iter().filter_map(|tree| tree.upgrade()).flat_map(|tree| tree.watched());
            let directories: BTreeSet<_> = files.flat_map(|file| directories(&file)).collect();
            let wanted = directories.iter().filter_map(|path| inotify::add_watch(&events, path, flags).ok()).collect();
            for watch in std::mem::replace(&mut watches, wanted).difference(&watches) {
                let _ = inotify::remove_watch(&events, *watch);
            }
            for tree in self.trees.all().iter().filter_map(Weak::upgrade) {
                self.refresh(&tree).await;
            }
            tokio::select! {
                read = next_events(&events) => read?,
                () = self.trees.changed.notified() => {}
            }
            tokio::time::sleep(PAUSE).await;
            next_events(&events).now_or_never().transpose()?;
        }
    }
}

/// Where a change of `file` shows. Editors replace a file, so it is its directory that is watched, or the nearest
/// one that exists. A link is watched at both ends.
fn directories(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let nearest = |path: PathBuf| path.ancestors().find(|path| path.is_dir()).map(Path::to_owned);
    [Some(file.to_owned()), file.canonicalize().ok()].into_iter().flatten().filter_map(nearest)
}

/// Waits for events, and drops all that have come: the files themselves say what changed.
async fn next_events(events: &AsyncFd<OwnedFd>) -> io::Result<()> {
    let mut ready = events.readable().await?;
    while let Ok(read) = ready.try_io(|fd| Ok(rustix::io::read(fd, &mut [0; 4096])?)) {
        read?;
    }
    Ok(())
}
