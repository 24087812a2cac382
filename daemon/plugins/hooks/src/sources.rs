//! Which files hold hooks, and whether the user trusts them.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use dshd_kernel::Fault;
use dshd_protocol::events::SandboxMode;
use dshd_seams::{
    SessionRef,
    files::own_files,
    fs::{Code, Fs},
    sandbox::Policy,
};
use serde_json::Value;

use crate::{
    Dialect, Hooks,
    settings::{self, Hook},
};

const MAX_FILE_BYTES: usize = 1 << 20;

/// The hooks of one row, as a turn found them.
#[derive(Default)]
pub struct Loaded {
    pub project: PathBuf,
    pub files: Vec<File>,
}

pub struct File {
    pub path: PathBuf,
    pub hooks: Vec<Hook>,
    pub problems: Vec<String>,
    /// Unless it is trusted: the record that would say so.
    pub needs_trust: Option<PathBuf>,
}

impl Hooks {
    pub async fn load(&self, session: &SessionRef) -> Result<Loaded, Fault> {
        let fs = session.ctx().get::<dyn Fs>().ok_or("no plugin provides `fs`")?;
        // These files are read for the user, and the model sees nothing of them.
        let policy = Arc::new(Policy { mode: SandboxMode::DangerFullAccess, ..Policy::clone(&Policy::of(session)) });
        let project = match &self.config.project_dir {
            Some(dir) => policy.workspace.join(dir),
            None => fs.project(&policy, &policy.workspace, &[".git"]).await?.1,
        };
        let (own, in_project) = self.paths(session, &project);
        let mut found = Vec::new();
        for (fs, paths) in [(own_files(session).unwrap_or(fs.clone()), own), (fs, in_project)] {
            let entries = fs.stat(policy.clone(), paths.clone()).await?;
            let texts = fs.load(policy.clone(), paths.clone(), MAX_FILE_BYTES).await?;
            found.extend(paths.into_iter().zip(entries).zip(texts));
        }
        let is_trusted_project = self.config.trusted_projects.iter().any(|trusted| project.starts_with(trusted));

        let mut files = Vec::new();
        for ((path, entry), text) in found {
            let table = match text {
                Err(error) if error.code == Code::NotFound && self.config.config_path.is_none() => continue,
                text => text.map_err(Fault::from).and_then(|text| table(&path, &text)),
            };
            let parsed = table.as_ref().map_or_else(|error| vec![Err(error.to_string())], settings::parse);
            let (mut hooks, mut problems) = (Vec::new(), Vec::new());
            parsed.into_iter().for_each(|hook| hook.map_or_else(|it| problems.push(it), |it| hooks.push(it)));
            // What lies in the project came with the repository, or may have been written by the agent.
            let places = [Some(path.clone()), entry.map(|entry| entry.real.into())].into_iter().flatten();
            let is_inside = places.into_iter().any(|it| it.starts_with(&project) || it.starts_with(&policy.workspace));
            let is_foreign = is_inside && !is_trusted_project && !hooks.is_empty();
            let record = table.ok().filter(|_| is_foreign).map(|table| self.record(&path, &table));
            files.push(File { path, hooks, problems, needs_trust: record.filter(|record| !record.exists()) });
        }
        Ok(Loaded { project, files })
    }

    /// The user's own files, and the project's, which may be on another machine.
    fn paths(&self, session: &SessionRef, project: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
        if let Some(path) = &self.config.config_path {
            let in_home = path.strip_prefix("~").ok().zip(session.env().get("HOME"));
            let path = in_home.map_or_else(|| project.join(path), |(rest, home)| Path::new(home).join(rest));
            return [path].into_iter().partition(|path| !path.starts_with(project));
        }
        let (variable, folder, names) = match self.dialect {
            Dialect::ClaudeCode => ("CLAUDE_CONFIG_DIR", ".claude", ["settings.json", "settings.local.json"]),
            Dialect::Codex => ("CODEX_HOME", ".codex", ["hooks.json", "config.toml"]),
        };
        let env = session.env();
        let user = env.get(variable).map(PathBuf::from).or(env.get("HOME").map(|home| Path::new(home).join(folder)));
        let files = |folder: PathBuf| names.map(|name| folder.join(name)).to_vec();
        let is_apart = |user: &PathBuf| *user != project.join(folder) || own_files(session).is_some();
        (user.filter(is_apart).map(files).unwrap_or_default(), files(project.join(folder)))
    }

    /// Trust is in these very hooks at this very place, so an edit needs it anew.
    fn record(&self, path: &Path, table: &Value) -> PathBuf {
        let digest = ring::digest::digest(&ring::digest::SHA256, format!("{path:?}{table}").as_bytes());
        self.trust_store.join(digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    }
}

fn table(path: &Path, text: &str) -> Result<Value, Fault> {
    let settings: Value = match path.extension() {
        _ if text.len() > MAX_FILE_BYTES => return Err("the file is larger than 1 MiB".into()),
        _ if text.trim().is_empty() => Value::Null,
        Some(extension) if extension == "toml" => toml::from_str(text)?,
        _ => serde_json::from_str(text)?,
    };
    let is_off = settings["disableAllHooks"] == true || settings["features"]["hooks"] == false;
    Ok(if is_off { Value::Null } else { settings["hooks"].clone() })
}

impl Loaded {
    pub fn trusted(&self) -> impl Iterator<Item = &Hook> {
        self.files.iter().filter(|file| file.needs_trust.is_none()).flat_map(|file| &file.hooks)
    }

    pub fn warnings(&self) -> Vec<String> {
        let of = |file: &File| {
            let untrusted = "its hooks do not run until you trust them: read them with `/hooks`, then run \
                             `/hooks trust`, or list the project in `trustedProjects`";
            let problems = file.problems.iter().map(String::as_str).chain(file.needs_trust.as_ref().map(|_| untrusted));
            problems.map(|problem| format!("{}: {problem}", file.path.display())).collect::<Vec<_>>()
        };
        self.files.iter().flat_map(of).collect()
    }
}
