//! The file of tasks.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use dshd_protocol::events::{Limits, ModelChoice};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, value::RawValue};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::workspace;

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_PROMPT_BYTES: usize = 32 << 20;
const MAX_PROBLEMS: usize = 10;
const MAX_NAME: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = r#"an object, such as {"prompt": "Fix the test."}"#)]
pub struct Task {
    /// Absent: its number among the tasks.
    #[serde(default, deserialize_with = "id")]
    pub id: String,
    pub prompt: String,
    /// A folder that its workspace starts as a copy of.
    pub template: Option<PathBuf>,
    /// A folder to work in, in place of a new workspace.
    pub cwd: Option<PathBuf>,
    provider: Option<String>,
    model: Option<String>,
    reasoning_effort: Option<String>,
    pub budget: Option<Limits>,
    #[serde(default)]
    pub patch: Vec<Value>,
    /// Goes to the result as it is.
    pub meta: Option<Box<RawValue>>,
    #[serde(skip)]
    pub line: usize,
}

fn id<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    match Value::deserialize(source)? {
        Value::String(id) if !id.trim().is_empty() => Ok(id),
        Value::Number(id) if !id.is_f64() => Ok(id.to_string()),
        _ => Err(D::Error::custom("it must be a text that is not blank, or a whole number")),
    }
}

impl Task {
    pub fn model(&self) -> ModelChoice {
        let Self { provider, model, reasoning_effort, .. } = self;
        let (provider, model, reasoning_effort) = (provider.clone(), model.clone(), reasoning_effort.clone());
        ModelChoice { provider, model, reasoning_effort, max_tokens: None }
    }

    /// By its id alone, so that adding tasks to the file moves none to another shard.
    pub fn shard_of(&self, count: u64) -> u64 {
        xxh3_64(self.id.as_bytes()) % count
    }

    /// What the id of its session ends in. A task whose prompt has changed is another task.
    pub fn fingerprint(&self) -> String {
        format!("{:016x}", xxh3_64_with_seed(self.prompt.as_bytes(), xxh3_64(self.id.as_bytes())))
    }

    /// Its id as a file name. One that had to be changed for that ends in a hash, so that no two are the same.
    pub fn name(&self) -> String {
        let is_safe = |at: usize, c: char| c.is_ascii_alphanumeric() || (at > 0 && "._-".contains(c));
        let safe = |(at, c)| if is_safe(at, c) { c } else { '_' };
        let name: String = self.id.chars().take(MAX_NAME).enumerate().map(safe).collect();
        if name == self.id { name } else { format!("{name}~{:016x}", xxh3_64(self.id.as_bytes())) }
    }
}

pub fn read(path: &Path) -> Result<Vec<Task>> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} has more than 1 GiB; split it");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);

    let (mut tasks, mut lines_by_id, mut problems) = (Vec::new(), HashMap::new(), Vec::new());
    for (line, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        let task = parse(text, is_malformed).and_then(|task| {
            let id = if task.id.is_empty() { (tasks.len() + problems.len() + 1).to_string() } else { task.id };
            let first = *lines_by_id.entry(id.clone()).or_insert(line);
            ensure!(first == line, "the id {id:?} is already that of line {first}; give each task its own");
            Ok(Task { id, line, ..task })
        });
        match task {
            Ok(task) => tasks.push(task),
            Err(problem) => problems.push((line, problem)),
        }
    }
    refuse(path, problems)?;
    ensure!(!tasks.is_empty(), r#"{name} holds no task; write one a line, such as {{"prompt": "Fix the test."}}"#);
    Ok(tasks)
}

fn parse(text: &str, is_malformed: bool) -> Result<Task> {
    let is_undecoded = text.contains('\0') || (is_malformed && text.contains(char::REPLACEMENT_CHARACTER));
    ensure!(!is_undecoded, "this is not UTF-8; save the file as UTF-8");
    ensure!(!text.trim_start().starts_with('['), "write one object a line, and no array; `jq -c '.[]'` converts one");
    let object: &RawValue = serde_json::from_str(text).map_err(|error| {
        anyhow!("{}; each line must be one whole JSON object", error.to_string().replace(" line 1 column ", " column "))
    })?;
    let task: Task = serde_path_to_error::deserialize(object)
        .map_err(|error| anyhow!("{}", error.to_string().split(" at line 1 column ").next().unwrap_or_default()))?;
    ensure!(!task.prompt.trim().is_empty(), "`prompt` is blank");
    ensure!(task.prompt.len() <= MAX_PROMPT_BYTES, "`prompt` has more than 32 MiB; put the material in a file");
    ensure!(task.cwd.is_none() || task.template.is_none(), "give `cwd` or `template`, not both");
    task.budget.map(Limits::check).transpose().map_err(anyhow::Error::msg)?;
    Ok(task)
}

/// Makes the tasks' folders absolute, from that of their file, and refuses two tasks that would work in one.
pub fn locate(tasks: &mut [Task], path: &Path, output: &Path) -> Result<()> {
    let output = std::path::absolute(output)?;
    let (base, mut taken) = (path.parent().unwrap_or(path), BTreeMap::<PathBuf, usize>::new());
    let mut one = |task: &mut Task| {
        task.template = task.template.as_ref().map(|folder| workspace::template(&base.join(folder))).transpose()?;
        task.cwd = task.cwd.as_ref().map(|folder| workspace::folder(&base.join(folder))).transpose()?;
        let Some(cwd) = &task.cwd else { return Ok(()) };
        let inside = taken.range(cwd.clone()..).next().filter(|(other, _)| other.starts_with(cwd));
        if let Some(line) = cwd.ancestors().find_map(|around| taken.get(around)).or(inside.map(|(_, line)| line)) {
            bail!("its `cwd` overlaps that of line {line}; use `template` to give each task a copy");
        }
        ensure!(!output.starts_with(cwd), "its `cwd` holds the output, which it could change; name another --output");
        taken.insert(cwd.clone(), task.line);
        Ok(())
    };
    refuse(path, tasks.iter_mut().filter_map(|task| Some((task.line, one(task).err()?))).collect())
}

fn refuse(path: &Path, problems: Vec<(usize, anyhow::Error)>) -> Result<()> {
    let describe = |(line, problem): &(usize, anyhow::Error)| format!("\n{}:{line}: {problem:#}", path.display());
    let listed: String = problems.iter().take(MAX_PROBLEMS).map(describe).collect();
    let more = problems.len().saturating_sub(MAX_PROBLEMS);
    let rest = if more > 0 { format!("\nand {more} more") } else { String::new() };
    ensure!(problems.is_empty(), "no task was started:{listed}{rest}");
    Ok(())
}
