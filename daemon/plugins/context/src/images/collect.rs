//! Removes the images that only a deleted session showed.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use dshd_kernel::Fault;
use dshd_seams::{
    deletion::Deleting,
    store::{Store, StoreError},
};

use super::store::{PREFIX, file_name};

/// Longer than any image takes from being saved to being in a log.
const ON_ITS_WAY: Duration = Duration::from_secs(600);

pub fn prepare(directory: &Path, logs: Arc<dyn Store>, deleting: &Deleting) -> Result<(), StoreError> {
    if !directory.exists() {
        return Ok(());
    }
    let mut files = BTreeSet::new();
    mentions(&*logs, &deleting.id, &mut |name| _ = files.insert(directory.join(name)))?;
    files.retain(|file| file.exists());
    let last_write = SystemTime::UNIX_EPOCH + Duration::from_nanos(logs.stat(&deleting.id)?.modified);
    let directory = directory.to_owned();
    if !files.is_empty() {
        deleting.afterwards(move || sweep(&directory, &*logs, files, last_write));
    }
    Ok(())
}

fn sweep(
    directory: &Path,
    logs: &dyn Store,
    mut files: BTreeSet<PathBuf>,
    last_write: SystemTime,
) -> Result<(), Fault> {
    let since = last_write.max(SystemTime::now() - ON_ITS_WAY);
    for log in logs.list()? {
        if files.is_empty() {
            break;
        }
        mentions(logs, &log.id, &mut |name| _ = files.remove(&directory.join(name)))?;
    }
    // Another session has just saved one of these again, and its log may not say so yet.
    files.retain(|file| file.metadata().and_then(|it| it.modified()).is_ok_and(|saved| saved <= since));
    let mut failures = files.iter().filter_map(|file| fs::remove_file(file).err());
    failures.find(|error| error.kind() != io::ErrorKind::NotFound).map_or(Ok(()), |error| Err(error.into()))
}

/// Reads across damage, since a repair would too.
fn mentions(logs: &dyn Store, id: &str, found: &mut dyn FnMut(&str)) -> Result<(), StoreError> {
    let mut scan = |line: &str| {
        let ids = line.match_indices(PREFIX).filter_map(|(at, _)| line.get(at..at + PREFIX.len() + 64));
        ids.filter_map(file_name).for_each(&mut *found);
    };
    match logs.salvage(id, &mut scan) {
        Ok(_) | Err(StoreError::NotFound(_)) => Ok(()),
        Err(error) => Err(error),
    }
}
