//! The output folder. A task is finished exactly when its line is in the results.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, Result, bail, ensure};
use dshd_protocol::{events::EndReason, methods::Spent, new_id};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Shard, tasks::Task};

/// Holds the id of the run, and is locked while a process works in the folder.
pub const MARKER: &str = ".dsh-batch";
pub const RESULTS: &str = "results.jsonl";
pub const LOGS: &str = "logs";

/// A line of the results. Its paths are relative to the folder of that file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub id: String,
    pub status: Status,
    /// The last answer.
    pub text: String,
    pub reason: EndReason,
    /// With its subagents.
    pub spent: Spent,
    pub currency: String,
    pub session_id: String,
    pub workspace: PathBuf,
    /// Its own, then those of its subagents.
    pub logs: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Box<RawValue>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Completed,
    Failed,
}

pub struct Output {
    /// What `--output` names.
    pub root: PathBuf,
    /// That, or a shard's folder in it.
    pub folder: PathBuf,
    run: String,
    results: Mutex<File>,
    _lock: File,
}

impl Shard {
    fn folder(self) -> String {
        format!("shard-{}-of-{}", self.index, self.count)
    }

    /// Those that have a folder in `root`, each with its name.
    pub fn all_in(root: &Path) -> Result<Vec<(Self, String)>> {
        let read = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            Some((name.strip_prefix("shard-")?.replace("-of-", "/").parse().ok()?, name))
        };
        let entries = fs::read_dir(root).with_context(|| format!("cannot read {}", root.display()))?;
        Ok(entries.flatten().filter_map(read).collect())
    }
}

impl Output {
    /// Takes the folder for this process, and gives the results that it holds.
    pub fn open(
        root: &Path,
        shard: Option<Shard>,
        tasks: &[Task],
        retry_failed: bool,
    ) -> Result<(Self, HashMap<String, Outcome>)> {
        let unusable = || format!("cannot use {} for the output", root.display());
        let root = fs::create_dir_all(root).and_then(|()| root.canonicalize()).with_context(unusable)?;
        let (count, name) = (shard.map(|shard| shard.count), root.display());
        let is_split_otherwise = Shard::all_in(&root)?.iter().any(|(other, _)| Some(other.count) != count)
            || (shard.is_some() && root.join(MARKER).exists());
        ensure!(
            !is_split_otherwise,
            "{name} holds a run that was split otherwise; keep its --shard, or name another --output"
        );

        let folder = shard.map_or(root.clone(), |shard| root.join(shard.folder()));
        fs::create_dir_all(&folder).with_context(unusable)?;
        // Workspaces in it are removed and made anew, so it must not be a folder of the user's.
        let is_empty = fs::read_dir(&folder).with_context(unusable)?.flatten().all(|it| it.file_name() == "lost+found");
        ensure!(
            is_empty || folder.join(MARKER).exists(),
            "{name} holds other files; name a new or empty folder with --output"
        );
        let (lock, run) = claim(&folder)?;

        let path = folder.join(RESULTS);
        let (mut outcomes, is_whole) = read(&path)?;
        let (before, by_id) = (outcomes.len(), tasks.iter().map(|task| (&task.id, task)).collect::<HashMap<_, _>>());
        outcomes.iter().try_for_each(|outcome| by_id.get(&outcome.id).map_or(Ok(()), |task| outcome.check(task)))?;
        outcomes.retain(|it| !(retry_failed && it.status == Status::Failed && by_id.contains_key(&it.id)));
        if !is_whole || outcomes.len() < before {
            write_all(&path, &outcomes)?;
        }
        make_logs(&folder)?;
        let results = File::options().append(true).open(&path).with_context(unusable)?.into();
        let outcomes = outcomes.into_iter().map(|outcome| (outcome.id.clone(), outcome)).collect();
        Ok((Self { root, folder, run, results, _lock: lock }, outcomes))
    }

    pub fn results_path(&self) -> PathBuf {
        self.folder.join(RESULTS)
    }

    pub fn workspaces(&self) -> PathBuf {
        self.folder.join("workspaces")
    }

    /// The same at each start, which is how an interrupted task is found again.
    pub fn session_id(&self, task: &Task) -> String {
        format!("batch-{}-{}", self.run, task.fingerprint())
    }

    /// It blocks until the line is on disk.
    pub fn record(&self, outcome: &Outcome) -> Result<()> {
        let line = serde_json::to_string(outcome)? + "\n";
        let mut file = self.results.lock().expect("a write does not panic");
        let length = file.metadata()?.len();
        // Half a line must not stay ahead of the next one.
        let written = file.write_all(line.as_bytes()).inspect_err(|_| drop(file.set_len(length)));
        written
            .and_then(|()| file.sync_data())
            .with_context(|| format!("cannot write {}", self.results_path().display()))
    }
}

impl Outcome {
    /// Refuses to stand for a task that has since been given another prompt.
    pub fn check(&self, task: &Task) -> Result<()> {
        ensure!(
            self.session_id.ends_with(&task.fingerprint()),
            "the task {:?} of line {} has a result for another prompt; give it a new id, or name another --output",
            task.id,
            task.line
        );
        Ok(())
    }
}

/// Locks a folder, and gives the id of its run.
fn claim(folder: &Path) -> Result<(File, String)> {
    let path = folder.join(MARKER);
    let failed = || format!("cannot use {}", path.display());
    let mut file = File::options().read(true).append(true).create(true).open(&path).with_context(failed)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another `dsh batch` is at work in {}; wait for it, or name another --output", folder.display())
        }
        locked => locked.with_context(failed)?,
    }
    let mut run = String::new();
    if file.read_to_string(&mut run).with_context(failed)? == 0 {
        run = new_id()[..8].into();
        file.write_all(run.as_bytes()).and_then(|()| file.sync_all()).with_context(failed)?;
    }
    Ok((file, run.trim().into()))
}

/// The results in a file, and whether it is there and ends with a whole line. A torn last line is no result.
pub fn read(path: &Path) -> Result<(Vec<Outcome>, bool)> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((Vec::new(), false)),
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let (text, encoding, _) = encoding_rs::UTF_8.decode(&bytes);
    let mut outcomes = Vec::new();
    for (number, line) in (1..).zip(text.split_inclusive('\n')).filter(|(_, line)| !line.trim().is_empty()) {
        match serde_json::from_str(line) {
            Ok(outcome) => outcomes.push(outcome),
            Err(_) if !line.ends_with('\n') => {}
            Err(error) => bail!("{}:{number}: this is no result ({error}); mend or remove the line", path.display()),
        }
    }
    Ok((outcomes, encoding == encoding_rs::UTF_8 && (text.is_empty() || text.ends_with('\n'))))
}

pub fn write_all<'a>(path: &Path, outcomes: impl IntoIterator<Item = &'a Outcome>) -> Result<()> {
    let lines: Result<String> =
        outcomes.into_iter().map(|outcome| Ok(serde_json::to_string(outcome)? + "\n")).collect();
    replace(path, lines?.as_bytes(), 0o666)
}

/// Logs hold all that the model saw, so they are as private here as in the home.
pub fn make_logs(folder: &Path) -> Result<()> {
    let logs = folder.join(LOGS);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&logs)
        .with_context(|| format!("cannot make {}", logs.display()))
}

/// Puts a whole file in place, durably, or leaves the old one.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
        file.write_all(content)?;
        file.sync_data()?;
        fs::rename(&draft, path)?;
        File::open(path.with_file_name("."))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
