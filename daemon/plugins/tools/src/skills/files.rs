//! `skill-filesystem`: finds skills in the project's and the user's folders.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use dshd_kernel::{Next, Plugin};
use dshd_protocol::{events::SandboxMode, notifications::Level};
use dshd_seams::{
    SessionRef,
    fs::{Fs, FsError},
    runtime::Runtime,
    sandbox::Policy,
    skills::{Gather, Skill},
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::files::{absolute, fs, own_files};

const MAX_SKILL_BYTES: usize = 256 << 10;
/// In one folder.
const MAX_SKILLS: usize = 1000;
const MAX_NAME_BYTES: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// Searched after the project's folders and before the user's. A relative one starts from the working directory.
    custom_skill_dirs: Vec<String>,
    /// The project's `.dsh/skills` and `.agents/skills`, `$DSH_HOME/skills` and `~/.agents/skills`.
    include_default_roots: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { custom_skill_dirs: Vec::new(), include_default_roots: true }
    }
}

/// The problems that the user has been told of.
#[derive(Default)]
struct Told(Mutex<Vec<String>>);

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("skill-filesystem", &["fs"], |ctx, config: Config| async move {
        let config = Arc::new(config);
        ctx.around(move |mut gather: Gather, next: Next<Gather>| {
            let config = config.clone();
            async move {
                let (session, mut problems) = (&gather.session, Vec::new());
                let found = find(&config, session).await.unwrap_or_else(|error| vec![Err(error.message)]);
                gather.skills.extend(found.into_iter().filter_map(|skill| skill.map_err(|it| problems.push(it)).ok()));
                let told = std::mem::replace(&mut *session.local::<Told>().0.lock(), problems.clone());
                for problem in problems.iter().filter(|problem| !told.contains(problem)) {
                    session.notice("skills", Level::Warning, format!("a skill was left out: {problem}"));
                }
                next.run(gather).await
            }
        })?;
        Ok(())
    })
}

async fn find(config: &Config, session: &SessionRef) -> Result<Vec<Result<Skill, String>>, FsError> {
    // Whatever the session may do, a link in a repository must not put a secret in the prompt.
    let policy = Arc::new(Policy { mode: SandboxMode::ReadOnly, ..Policy::clone(&Policy::of(session)) });
    let fs = fs(session)?;
    let mut roots: Vec<_> = config.custom_skill_dirs.iter().filter_map(|dir| absolute(session, dir).ok()).collect();
    let mut own = Vec::new();
    if config.include_default_roots {
        let (_, project) = fs.project(&policy, &session.cwd(), &[".git"]).await?;
        roots.splice(0..0, [".dsh/skills", ".agents/skills"].map(|dir| project.join(dir)));
        own.extend(session.ctx().get::<Runtime>().map(|runtime| runtime.home.join("skills")));
        own.extend(session.env().get("HOME").map(|home| Path::new(home).join(".agents/skills")));
    }
    let Some(here) = own_files(session) else { return scan(&*fs, policy, [roots, own].concat()).await };
    // The model cannot reach the files beside the user's own skills.
    let own = scan(&*here, policy.clone(), own).await?.into_iter().map(|skill| Ok(Skill { directory: None, ..skill? }));
    Ok(scan(&*fs, policy, roots).await?.into_iter().chain(own).collect())
}

async fn scan(fs: &dyn Fs, policy: Arc<Policy>, roots: Vec<PathBuf>) -> Result<Vec<Result<Skill, String>>, FsError> {
    let (mut entries, mut found) = (Vec::new(), Vec::new());
    for (names, root) in fs.list(policy.clone(), roots.clone()).await?.into_iter().zip(roots) {
        found.extend(
            (names.len() > MAX_SKILLS).then(|| Err(format!("{} has over {MAX_SKILLS} entries", root.display()))),
        );
        entries.extend(names.iter().take(MAX_SKILLS).filter(|name| !name.starts_with('.')).map(|name| root.join(name)));
    }
    if entries.is_empty() {
        return Ok(found);
    }
    let inside = fs.list(policy.clone(), entries.clone()).await?;
    let files = entries.into_iter().zip(inside).filter_map(|(entry, names)| {
        let main = names.iter().find(|name| name.eq_ignore_ascii_case("SKILL.md")).map(|name| entry.join(name));
        main.or(entry.extension().is_some_and(|it| it.eq_ignore_ascii_case("md")).then_some(entry))
    });
    let files: Vec<PathBuf> = files.collect();
    for (text, file) in fs.load(policy, files.clone(), MAX_SKILL_BYTES).await?.into_iter().zip(files) {
        let named = |problem| format!("{}: {problem}", file.display());
        found.extend(
            text.map_err(|error| error.message).and_then(|text| parse(&file, &text).map_err(named)).transpose(),
        );
    }
    Ok(found)
}

/// `None` for a loose file that is no skill, such as a README.
fn parse(file: &Path, text: &str) -> Result<Option<Skill>, String> {
    let (directory, stem) = (file.parent().unwrap_or(file), file.file_stem().unwrap_or_default());
    let is_main = stem.eq_ignore_ascii_case("SKILL");
    let mut lines = text.trim_start().lines();
    if lines.next().is_none_or(|line| line.trim_end() != "---") {
        return if is_main { Err("it must start with a `description` between `---` lines".into()) } else { Ok(None) };
    }
    if text.len() > MAX_SKILL_BYTES {
        return Err("it is larger than 256 KiB; move the details to files beside it".into());
    }
    let front: Vec<_> = lines.by_ref().take_while(|line| line.trim_end() != "---").map(quote_prose).collect();
    let fields: Option<BTreeMap<String, Value>> = serde_saphyr::from_str(&format!("\n{}", front.join("\n")))
        .map_err(|error| format!("its front matter is not YAML: {}", error.without_snippet()))?;
    let field = |key: &str| {
        let (_, value) =
            fields.iter().flatten().find(|(name, value)| name.eq_ignore_ascii_case(key) && !value.is_null())?;
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        Some(text.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty())
    };
    let implied = if is_main { directory.file_name().unwrap_or_default() } else { stem };
    let name = field("name").unwrap_or_else(|| implied.to_string_lossy().into()).to_lowercase().replace(' ', "-");
    if name.len() > MAX_NAME_BYTES || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
        return Err(format!("its `name` must be at most {MAX_NAME_BYTES} letters, digits and hyphens"));
    }
    let is = |key, word: &str| field(key).is_some_and(|value| value.eq_ignore_ascii_case(word));
    Ok(Some(Skill {
        name,
        description: field("description").ok_or("its front matter has no `description`")?,
        body: lines.collect::<Vec<_>>().join("\n").trim().into(),
        directory: Some(directory.into()),
        for_model: !is("disable-model-invocation", "true"),
        for_user: !is("user-invocable", "false"),
    }))
}

/// Many skills have a line such as `description: Use when: ...`, which other agents take and YAML does not.
fn quote_prose(line: &str) -> String {
    // Text that was pasted from a page has no-break spaces.
    let line = line.replace('\u{a0}', " ");
    match line.split_once(": ").filter(|(key, _)| !key.starts_with([' ', '#', '-'])) {
        Some((key, value)) if value.contains(": ") && value.starts_with(char::is_alphanumeric) => {
            format!("{key}: {}", Value::from(value))
        }
        _ => line,
    }
}
