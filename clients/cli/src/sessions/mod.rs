//! `dsh sessions` and `dsh log`.

pub mod log;
mod request;
mod transcript;
pub mod usage;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use dshd_client::{Client, age, past, printable};
use dshd_protocol::{ErrorKind, methods::*, notifications::Status};
use serde::Serialize;
use serde_json::json;

use crate::{complain, launcher::Launcher, say, say_json, warn};

/// What the ids that the runtime makes up begin with. A user may leave it out.
const ID_START: &str = "session-";

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, one value a line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List sessions, the latest first (the default)
    List {
        #[command(flatten)]
        workspace: Workspace,
        /// At most this many [default: all]
        #[arg(short = 'n', long, value_name = "COUNT")]
        limit: Option<usize>,
    },
    /// Print a conversation, with long tool output shortened
    Show { session: String },
    /// Find the messages that hold all these words
    Search {
        #[arg(required = true)]
        words: Vec<String>,
        /// Only in this session
        #[arg(long)]
        session: Option<String>,
        #[command(flatten)]
        workspace: Workspace,
        /// At most this many
        #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u8).range(1..=200))]
        limit: u8,
    },
    /// Print a whole session
    Export {
        session: String,
        #[arg(long, value_enum, ignore_case = true, default_value = "jsonl", conflicts_with = "json")]
        format: Format,
        /// Write it with its checkpoints to this new file, for `import` and `dsh replay`
        #[arg(long, value_name = "FILE", conflicts_with = "format")]
        archive: Option<String>,
    },
    /// Read an exported file into a new session of this directory, and print its id
    Import { file: String },
    /// Copy a session into a new one, and print its id
    Fork {
        session: String,
        /// The last event to copy [default: the end of the last finished turn]
        #[arg(long, value_name = "SEQ")]
        through: Option<u64>,
    },
    /// Give a session a title
    Rename {
        session: String,
        #[arg(required = true)]
        title: Vec<String>,
    },
    /// Remove sessions for good
    Delete {
        #[arg(required = true)]
        sessions: Vec<String>,
    },
}

#[derive(Default, clap::Args)]
struct Workspace {
    /// Only the sessions of this workspace
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    Jsonl,
    #[value(alias = "md")]
    Markdown,
}

pub async fn run(launcher: &Launcher, Args { json, command }: Args) -> Result<ExitCode> {
    let command = command.unwrap_or(Command::List { workspace: Workspace::default(), limit: None });
    launcher.with_client(async |client| execute(client, command, json).await).await.map(|()| ExitCode::SUCCESS)
}

async fn execute(client: &Client, command: Command, json: bool) -> Result<()> {
    match command {
        Command::List { workspace, limit } => list(client, workspace.path()?, limit.unwrap_or(usize::MAX), json).await,
        Command::Show { session } => transcript::show(client, &resolve(client, &session).await?, json).await,
        Command::Search { words, session, workspace, limit } => {
            let session_id = if let Some(session) = session { Some(resolve(client, &session).await?) } else { None };
            let params =
                SessionSearch { query: words.join(" "), session_id, cwd: workspace.path()?, limit: Some(limit.into()) };
            let matches = client.call(&params).await?.matches;
            if matches.is_empty() && !json {
                complain("no message holds all these words");
            }
            matches.iter().try_for_each(|found| {
                report(json, found, format!("{}  #{}  {}", found.session_id, found.seq, found.snippet))
            })
        }
        Command::Export { session, archive: Some(path), .. } => {
            let exported = client.call(&SessionExport { session_id: resolve(client, &session).await?, path }).await?;
            crate::past::show(json, &exported, past::exported(&exported))
        }
        Command::Import { file } => {
            let imported = client.call(&SessionImport { path: file }).await?;
            warn(&imported.warnings);
            report(json, &imported, &imported.session_id)
        }
        Command::Export { session, format: Format::Jsonl, .. } => {
            log::cat(client, &resolve(client, &session).await?, true).await
        }
        Command::Export { session, format: Format::Markdown, .. } => {
            transcript::markdown(client, &resolve(client, &session).await?).await
        }
        Command::Fork { session, through } => {
            let session_id = resolve(client, &session).await?;
            let fork = client.call(&SessionFork { session_id, through_seq: through, patch: None }).await?;
            warn(&fork.warnings);
            report(json, &fork, &fork.session_id)
        }
        Command::Rename { session, title } => {
            let params = SessionRename { session_id: resolve(client, &session).await?, title: title.join(" ") };
            client.call(&params).await?;
            report(json, &params, format!("renamed {}", params.session_id))
        }
        Command::Delete { sessions } => {
            // All are looked up first: deleting one could make a later prefix mean another session.
            let mut ids = std::collections::BTreeSet::new();
            for session in &sessions {
                ids.insert(resolve(client, session).await?);
            }
            for id in &ids {
                match client.call(&SessionDelete { session_id: id.clone() }).await {
                    // A subagent may have gone with its parent.
                    Err(error) if error.kind != ErrorKind::NotFound => return Err(error.into()),
                    _ => {}
                }
            }
            ids.iter().try_for_each(|id| report(json, &json!({"sessionId": id}), format!("deleted {id}")))
        }
    }
}

async fn list(client: &Client, cwd: Option<String>, mut left: usize, json: bool) -> Result<()> {
    let mut params = SessionList { cwd, ..Default::default() };
    while left > 0 {
        params.limit = Some(left.min(1000));
        let page = client.call(&params).await?;
        if page.sessions.is_empty() && params.cursor.is_none() && !json {
            complain("no sessions");
        }
        let width = page.sessions.iter().map(|info| info.session_id.chars().count().min(44)).max().unwrap_or(0);
        for info in &page.sessions {
            let state = match (&info.damage, info.status) {
                (Some(_), _) => "damaged".into(),
                (None, Status::Running) => "running".into(),
                (None, Status::Idle) => age(info.updated_at),
            };
            let title = info.title.as_deref().unwrap_or("(untitled)");
            report(json, info, format!("{:width$}  {state:>8}  {title}  [{}]", info.session_id, info.cwd))?;
        }
        left = if page.next_cursor.is_some() { left.saturating_sub(page.sessions.len()) } else { 0 };
        params.cursor = page.next_cursor;
    }
    Ok(())
}

/// The id that `given` is, or else the only one that it is the start of.
pub async fn resolve(client: &Client, given: &str) -> Result<String> {
    ensure!(!given.is_empty(), "the session id is empty; `dsh sessions` lists them");
    // Unlike `session/get`, this does not wait for the index to read a long log.
    match client.call(&SessionHistory { session_id: given.into(), limit: Some(1), ..Default::default() }).await {
        Err(error) if error.kind == ErrorKind::NotFound => {}
        // Whole ids work without an index too.
        _ => return Ok(given.into()),
    }
    let mut ids = std::collections::BTreeSet::new();
    for prefix in [given.to_owned(), format!("{ID_START}{given}")] {
        let page = client.call(&SessionList { id_prefix: Some(prefix), limit: Some(5), ..Default::default() }).await?;
        ids.extend(page.sessions.into_iter().map(|info| info.session_id));
    }
    match Vec::from_iter(ids).as_slice() {
        [] => bail!("no session id starts with \"{given}\"; `dsh sessions` lists them"),
        [id] => Ok(id.clone()),
        ids => bail!("several ids start with \"{given}\", such as {}; give more of it", ids.join(", ")),
    }
}

impl Workspace {
    /// The directory as a session started there would name it. It may be gone by now.
    fn path(&self) -> Result<Option<String>> {
        let absolute = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).context("--cwd");
        Ok(self.cwd.as_ref().map(absolute).transpose()?.map(|path| path.to_string_lossy().into()))
    }
}

/// Prints one line: `value` for a program, or `text` for a person.
fn report(json: bool, value: &impl Serialize, text: impl AsRef<str>) -> Result<()> {
    if json { Ok(say_json(value)?) } else { Ok(say(printable(text.as_ref()).replace('\n', " "))?) }
}
