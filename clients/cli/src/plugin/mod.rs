//! `dsh plugin`, and `--from-default-profile`.

mod source;

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use dshd_client::printable;
use dshd_protocol::methods::{NewRow, PluginInfo, PluginInstall, PluginList, PluginUninstall, ProfileCreate};
use serde_json::Value;

use crate::{complain, launcher::Launcher, say, say_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each row of the plugin tree, with its state and where it comes from
    List {
        /// The running tree of this session, in place of a new one's
        #[arg(long, value_name = "ID")]
        session: Option<String>,
        /// Print the rows as JSON
        #[arg(long)]
        json: bool,
    },
    /// Add a plugin to every profile, or to the one that --profile names
    Add {
        /// A script, a folder, or a git URL with an optional #BRANCH
        source: String,
        /// The id of its row [default: its file's or folder's name]
        #[arg(long)]
        id: Option<String>,
        /// Its config
        #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
        config: Option<Value>,
    },
    /// Remove a plugin that was added
    Remove { id: String },
    /// Make a folder with a small plugin to start from
    New { folder: PathBuf },
}

pub async fn run(launcher: &Launcher, command: Command) -> Result<ExitCode> {
    match command {
        Command::List { session, json } => {
            let listed = launcher.call(PluginList { session_id: session }).await?;
            if json { say_json(&listed)? } else { table(&listed.plugins)? }
        }
        Command::Add { source, id, config } => add(launcher, &source, id, config).await?,
        Command::Remove { id } => remove(launcher, id).await?,
        Command::New { folder } => scaffold(folder)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn create_profile(name: String, template: String) -> Result<()> {
    // The profile itself may be missing or broken, so this runs without it.
    let created = Launcher::default().call(ProfileCreate { name, template }).await?;
    created.previous.inspect(|folder| complain(&format!("the earlier profile was moved to {folder}")));
    Ok(())
}

fn table(plugins: &[PluginInfo]) -> Result<()> {
    let width = plugins.iter().map(|plugin| plugin.id.len()).max().unwrap_or(0);
    for PluginInfo { id, state, layers, waiting_for, error, .. } in plugins {
        let waiting = (!waiting_for.is_empty()).then(|| format!("waits for {}", waiting_for.join(", ")));
        let trouble = error.clone().or(waiting).map(|trouble| format!(": {trouble}")).unwrap_or_default();
        say(printable(&format!("{id:width$}  {:9}{}{trouble}", state.to_string(), layers.join(", "))))?;
    }
    Ok(())
}

async fn add(launcher: &Launcher, from: &str, id: Option<String>, config: Option<Value>) -> Result<()> {
    let id = id.map_or_else(|| source::name_of(from), Ok)?;
    ensure!(is_id(&id), "{id:?} cannot be an id; pass --id with letters, digits, `.`, `-` and `_`");
    let checkout = source::is_git_url(from).then(|| source::checkout(&id));
    checkout.iter().try_for_each(|into| source::clone(from, into))?;
    let install = async {
        let entry = source::entry(&checkout.clone().map_or_else(|| source::real(from), Ok)?)?;
        let name = entry.to_str().with_context(|| format!("{entry:?} is not Unicode"))?.into();
        launcher
            .call(PluginInstall { profile: launcher.profile.clone(), row: NewRow { id: id.clone(), name, config } })
            .await
    };
    let saved = install.await.inspect_err(|_| drop(checkout.as_ref().map(fs::remove_dir_all)))?;
    Ok(say(printable(&format!("Added {id} to {}", saved.file)))?)
}

async fn remove(launcher: &Launcher, id: String) -> Result<()> {
    let saved = launcher.call(PluginUninstall { profile: launcher.profile.clone(), id: id.clone() }).await?;
    say(printable(&format!("Removed {id} from {}", saved.file)))?;
    let checkout = source::checkout(&id);
    if is_id(&id) && source::is_pristine(&checkout) {
        fs::remove_dir_all(&checkout).with_context(|| format!("cannot delete {}", checkout.display()))?;
    } else if is_id(&id) && checkout.exists() {
        say(printable(&format!("Kept {}, which may hold your own work", checkout.display())))?;
    }
    Ok(())
}

fn scaffold(folder: PathBuf) -> Result<()> {
    let (name, shown) = (folder.file_name().unwrap_or_default().to_string_lossy(), folder.display());
    ensure!(is_id(&name), "a plugin's name has only letters, digits, `.`, `-` and `_`");
    let text = include_str!("template.js").replace("'TOOL'", &format!("'{}_greet'", name.replace(['-', '.'], "_")));
    fs::create_dir(&folder).with_context(|| format!("cannot make {shown}"))?;
    fs::write(folder.join("index.js"), text.replace("'NAME'", &format!("'{name}'")))?;
    Ok(say(printable(&format!("Wrote {shown}/index.js; `dsh plugin add {shown}` adds it")))?)
}

fn is_id(id: &str) -> bool {
    !id.is_empty() && !id.starts_with('.') && id.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
