//! `dsh batch --merge`: the shards' results in one file, in the order of the tasks, and their logs in one folder.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use dshd_client::Client;
use dshd_protocol::{ErrorKind, methods::LogRestore};

use super::{
    Shard,
    output::{self, LOGS, MARKER, Outcome, RESULTS},
    progress::Progress,
    tasks::Task,
};
use crate::{complain, launcher::Launcher};

const MAX_NAMED: usize = 10;

/// The shards are only read, so this may be repeated, and done while they run.
pub async fn run(launcher: &Launcher, root: &Path, tasks: &[Task], import: bool) -> Result<Progress> {
    let shards = Shard::all_in(root)?;
    ensure!(!shards.is_empty(), "{} holds no folder such as shard-0-of-4; copy the shards' into it", root.display());
    ensure!(!root.join(MARKER).exists(), "{} holds a run of its own; gather the shards elsewhere", root.display());
    let mut found = HashMap::<String, (&str, Outcome)>::new();
    for (_, folder) in &shards {
        for outcome in output::read(&root.join(folder).join(RESULTS))?.0 {
            if let Some((other, first)) = found.insert(outcome.id.clone(), (folder, outcome)) {
                bail!("the task {:?} has a result in {other} and another in {folder}; remove one", first.id);
            }
        }
    }

    output::make_logs(root)?;
    let (mut progress, mut merged, mut missing) =
        (Progress::new(tasks.len(), root.join(RESULTS)), Vec::new(), Vec::new());
    for task in tasks {
        let Some((folder, mut outcome)) = found.remove(&task.id) else {
            missing.push(task);
            continue;
        };
        outcome.check(task)?;
        outcome.logs = outcome.logs.iter().map(|log| gather(root, folder, log)).collect::<Result<_>>()?;
        outcome.workspace = Path::new(folder).join(&outcome.workspace);
        progress.count(&outcome);
        merged.push(outcome);
    }
    output::write_all(&root.join(RESULTS), &merged)?;

    let count = shards[0].0.count;
    for task in missing.iter().take(MAX_NAMED) {
        complain(&format!("task {} has no result; it belongs to shard {}/{count}", task.id, task.shard_of(count)));
    }
    if !found.is_empty() {
        complain(&format!("warning: {} results are of no task in the file, and are left out", found.len()));
    }
    if import {
        let logs = merged.iter().flat_map(|outcome| &outcome.logs).map(|log| root.join(log));
        launcher.with_client(async |client| store(client, logs).await).await?;
    }
    Ok(progress)
}

/// Puts a shard's log among all, and gives its path from `root`.
fn gather(root: &Path, folder: &str, log: &Path) -> Result<PathBuf> {
    let name = Path::new(LOGS).join(log.file_name().unwrap_or_default());
    let (source, target) = (root.join(folder).join(&name), root.join(&name));
    // One from an earlier merge may be a link to the source, which a copy would empty.
    let _ = fs::remove_file(&target);
    let gathered = fs::hard_link(&source, &target).or_else(|_| fs::copy(&source, &target).map(drop));
    gathered.map(|()| name).with_context(|| format!("cannot copy {}", source.display()))
}

async fn store(client: &Client, logs: impl Iterator<Item = PathBuf>) -> Result<()> {
    for log in logs {
        match client.call(&LogRestore { path: log.to_string_lossy().into() }).await {
            Err(error) if error.kind == ErrorKind::AlreadyExists => {}
            stored => drop(stored?),
        }
    }
    Ok(())
}
