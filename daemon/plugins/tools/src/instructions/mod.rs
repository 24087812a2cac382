//! `agent-instructions`: keeps the history in step with the user's and the project's `AGENTS.md` files.
//!
//! The history itself says what the model has been told, so a restart adds nothing and a compaction loses nothing.

mod told;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use dshd_kernel::{Next, Plugin};
use dshd_protocol::{Message, events::SandboxMode};
use dshd_seams::{
    SessionRef,
    agent::{PreStep, Step},
    fs::{Code, FsError, Observed},
    runtime::Runtime,
    sandbox::Policy,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use self::told::{Digests, File, Told};
use crate::files::{fs, own_files};

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// For all files together. 0 turns instructions off.
    max_bytes: usize,
    /// The nearest directory with one of these is the project's root.
    project_root_markers: Vec<String>,
    instruction_file_candidates: Vec<String>,
    /// These come after the others of their directory.
    local_instruction_file_candidates: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_bytes: 65536,
            project_root_markers: vec![".git".into()],
            instruction_file_candidates: vec!["AGENTS.md".into(), "CLAUDE.md".into()],
            local_instruction_file_candidates: vec!["AGENTS.local.md".into(), "CLAUDE.local.md".into()],
        }
    }
}

#[derive(Default)]
struct State {
    told: Told,
    /// The turn and working directory of the last look at the files, unless something has outdated it.
    looked: Option<(u32, PathBuf)>,
    /// What that look found.
    found: Digests,
    /// The directories that have been looked at, or are to be, in this turn.
    touched: BTreeSet<PathBuf>,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("agent-instructions", &["fs"], |ctx, config: Config| async move {
        if config.max_bytes == 0 {
            return Ok(());
        }
        let config = Arc::new(config);
        let names: Vec<_> = config.names().cloned().collect();
        ctx.on(move |Observed { session, real, .. }| {
            let (local, real) = (session.local::<Mutex<State>>(), Path::new(real));
            let mut state = local.lock();
            let is_new = real.parent().is_some_and(|dir| state.touched.insert(dir.into()));
            if is_new || names.iter().any(|name| real.ends_with(name)) {
                state.looked = None;
            }
        })?;
        // Outermost, so that it sees the history as a compaction in the same step leaves it.
        ctx.listen().prepend(true).around(move |event: PreStep, next: Next<PreStep>| {
            let (config, step) = (config.clone(), event.step.clone());
            async move {
                let mut messages = next.run(event).await?;
                match update(&config, &step).await {
                    Ok(Some(message)) => {
                        let prompt = messages.iter().rposition(|message| message.source.kind == "user");
                        messages.insert(prompt.map_or(0, |at| at + 1), message);
                    }
                    Ok(None) => {}
                    Err(error) => tracing::warn!("cannot look for instruction files: {error}"),
                }
                Ok(messages)
            }
        })?;
        Ok(())
    })
}

impl Config {
    fn names(&self) -> impl Iterator<Item = &String> {
        self.instruction_file_candidates.iter().chain(&self.local_instruction_file_candidates)
    }
}

/// The message that brings the model up to date, if it is not.
async fn update(config: &Config, step: &Step) -> Result<Option<Message>, FsError> {
    let (session, local) = (&step.session, step.session.local::<Mutex<State>>());
    let now = (step.turn, session.cwd());
    let dirs = {
        let state = &mut *local.lock();
        state.told.catch_up(&session.projection().history);
        if state.looked.as_ref() == Some(&now) && state.found == state.told.digests {
            return Ok(None);
        }
        if state.looked.as_ref().is_some_and(|(turn, _)| *turn != step.turn) {
            state.touched.clear();
        }
        let known = state.found.keys().chain(state.told.digests.keys()).filter_map(|file| file.parent());
        known.map(Path::to_owned).chain(state.touched.iter().cloned()).collect()
    };
    let (root, files) = look(config, session, &now.1, dirs).await?;
    let (message, found) = local.lock().told.announce(&root, files, config.max_bytes);
    let mut state = local.lock();
    state.touched.insert(now.1.clone());
    (state.looked, state.found) = (Some(now), found);
    Ok(message)
}

/// The project's root, and the files that apply to `cwd` and to those of `dirs` that are in the project, broad to narrow.
async fn look(
    config: &Config,
    session: &SessionRef,
    cwd: &Path,
    dirs: BTreeSet<PathBuf>,
) -> Result<(PathBuf, Vec<File>), FsError> {
    // Whatever the session may do, a link in a repository must not put a secret in the prompt.
    let policy = Arc::new(Policy { mode: SandboxMode::ReadOnly, ..Policy::clone(&Policy::of(session)) });
    let fs = fs(session)?;
    let (cwd, root) = fs.project(&policy, cwd, &config.project_root_markers).await?;

    let chains = dirs.iter().chain([&cwd]).flat_map(|dir| dir.ancestors().take_while(|dir| dir.starts_with(&root)));
    let in_project =
        chains.collect::<BTreeSet<_>>().into_iter().flat_map(|dir| config.names().map(|name| dir.join(name)));
    let own = session.ctx().get::<Runtime>().map(|runtime| runtime.home.join("AGENTS.md"));
    let mut paths: Vec<_> =
        own.clone().into_iter().chain(in_project.filter(|path| Some(path) != own.as_ref())).collect();

    let mut texts = Vec::new();
    if let Some(here) = own_files(session).filter(|_| own.is_some()) {
        let own = vec![paths.remove(0)];
        texts.extend(here.load(policy.clone(), own.clone(), config.max_bytes).await?.into_iter().zip(own));
    }
    texts.extend(fs.load(policy, paths.clone(), config.max_bytes).await?.into_iter().zip(paths));

    let mut files = Vec::<File>::new();
    for (text, path) in texts {
        let text = match text {
            Ok(text) => text.trim().to_owned(),
            Err(error) if matches!(error.code, Code::NotFound | Code::NotRegularFile) => continue,
            Err(error) => format!("(Not loaded: {error}.)"),
        };
        if !text.is_empty() && !files.iter().any(|file| file.path.parent() == path.parent() && file.text == text) {
            files.push(File { path, text });
        }
    }
    Ok((root, files))
}
