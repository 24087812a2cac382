//! `dsh rewind`, `dsh diff`, `dsh replay` and `dsh compare`.

use std::{
    io::{IsTerminal, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result};
use dshd_client::{Client, age, past, printable};
use dshd_protocol::{events::EndReason, methods::*};
use serde::Serialize;

use crate::{complain, launcher::Launcher, say, say_json, sessions::resolve, warn};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Go back to before a turn: the files, the conversation, or both
    Rewind(Rewind),
    /// Show what a session changed in its workspace
    Diff(Diff),
    /// Run a session's recorded answers against real tools in a scratch copy; exit with 1 if it diverges
    Replay(Replay),
    /// Run one turn under two patches, each in its own copy of the workspace: --patch A [--patch B]
    Compare(Compare),
}

#[derive(clap::Args)]
pub struct Rewind {
    session: String,
    /// Go back to before this turn [default: the last]
    #[arg(long, value_name = "NUMBER")]
    turn: Option<u32>,
    /// Only the files
    #[arg(long)]
    files: bool,
    /// Only the conversation, as a fork
    #[arg(long, conflicts_with = "files")]
    conversation: bool,
    /// Do it; without this, only show what would happen
    #[arg(long)]
    apply: bool,
    /// Restore conflicts too, and pass over turns without a checkpoint
    #[arg(long)]
    force: bool,
    /// Take back the last rewind
    #[arg(long, conflicts_with_all = ["turn", "files", "conversation"])]
    undo: bool,
    /// List the turns
    #[arg(long, conflicts_with_all = ["turn", "files", "conversation", "apply", "force", "undo"])]
    list: bool,
    /// Print JSON, one value a line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Diff {
    session: String,
    /// Only this turn
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["from", "through"])]
    turn: Option<u32>,
    /// From this turn on
    #[arg(long, value_name = "NUMBER")]
    from: Option<u32>,
    /// Up to and with this turn
    #[arg(long, value_name = "NUMBER")]
    through: Option<u32>,
    /// A line for each file in place of the patch
    #[arg(long)]
    stat: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Replay {
    /// A session, or a file from `dsh sessions export --archive`
    session: String,
    /// A regular expression for parts of results that may differ, such as timings; may be repeated
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<String>,
    /// Run this tool for real too, and not from the log; may be repeated
    #[arg(long, value_name = "NAME")]
    run_tool: Vec<String>,
    /// Leave the scratch copy and the replay's session in place
    #[arg(long)]
    keep: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Compare {
    session: String,
    /// The turn to run again [default: the last or, with --prompt, a new one]
    #[arg(long, value_name = "NUMBER")]
    turn: Option<u32>,
    /// In place of that turn's prompt
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Leave both copies in place
    #[arg(long)]
    keep: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(launcher: &Launcher, command: Command) -> Result<ExitCode> {
    let succeeded = match command {
        Command::Rewind(args) => launcher.with_client(async |client| rewind(client, args).await).await.map(|()| true),
        Command::Diff(args) => launcher.with_client(async |client| diff(client, args).await).await.map(|()| true),
        Command::Replay(args) => launcher.with_client(async |client| replay(client, args).await).await,
        Command::Compare(args) => compare(launcher, args).await,
    };
    Ok(if succeeded? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn show(json: bool, value: &impl Serialize, lines: Vec<String>) -> Result<()> {
    Ok(if json { say_json(value) } else { say(printable(&lines.join("\n"))) }?)
}

async fn rewind(client: &Client, args: Rewind) -> Result<()> {
    let Rewind { turn, apply, force, json, .. } = args;
    let session_id = resolve(client, &args.session).await?;
    if args.list {
        return client.call(&SessionTurns { session_id }).await?.turns.iter().try_for_each(|turn| {
            let (effect, prompt) = (past::turn_effect(turn), past::first_line(&turn.prompt));
            show(json, turn, vec![format!("{:>4}  {:>8}  {effect:13}  {prompt}", turn.turn, age(turn.time))])
        });
    }
    let (scope, what) = match (args.files, args.conversation) {
        (true, _) => (RewindScope::Files, "the files"),
        (_, true) => (RewindScope::Conversation, "the conversation"),
        _ => (RewindScope::Both, "the files and the conversation"),
    };
    let rewound = match args.undo {
        true => client.call(&SessionRewindUndo { session_id, apply, force }).await?,
        false => client.call(&SessionRewind { session_id, turn, scope, apply, force }).await?,
    };
    let verb = match (args.undo, apply) {
        (true, true) => "Undid the rewind".into(),
        (true, false) => "This would undo the rewind".into(),
        (false, true) => format!("Rewound {what}"),
        (false, false) => format!("This would rewind {what}"),
    };
    let mut lines = vec![format!("{verb} to before turn {}: {}", rewound.turn, past::first_line(&rewound.prompt))];
    lines.extend(past::rewound(&rewound));
    lines.push(match apply {
        true => format!("Go on with `dsh attach {}`.", rewound.session_id),
        false => "Nothing was changed; add --apply to do it.".into(),
    });
    show(json, &rewound, lines)
}

async fn diff(client: &Client, args: Diff) -> Result<()> {
    let (from_turn, through_turn) = (args.turn.or(args.from), args.turn.or(args.through));
    let diff = client
        .call(&SessionDiff { session_id: resolve(client, &args.session).await?, from_turn, through_turn })
        .await?;
    if args.json {
        return Ok(say_json(&diff)?);
    }
    let mut out = std::io::stdout().lock();
    match past::patches(&diff.changes) {
        _ if diff.changes.is_empty() => complain("no file was changed"),
        _ if args.stat => writeln!(out, "{}", printable(&past::changes(&diff.changes).join("\n")))?,
        patch if out.is_terminal() => out.write_all(printable(&patch).as_bytes())?,
        // Exact, so that it applies.
        patch => out.write_all(patch.as_bytes())?,
    }
    warn(&diff.warnings);
    past::skipped("not covered", &diff.skipped).inspect(|skipped| complain(skipped));
    Ok(())
}

async fn replay(client: &Client, Replay { session, ignore, run_tool, keep, json }: Replay) -> Result<bool> {
    let is_file = session.contains('/') || Path::new(&session).is_file();
    let session_id = match is_file {
        true => client.call(&SessionImport { path: session }).await?.session_id,
        false => resolve(client, &session).await?,
    };
    let replayed =
        client.call(&SessionReplay { session_id: session_id.clone(), ignore, run_tools: run_tool, keep }).await;
    if is_file {
        client.call(&SessionDelete { session_id }).await?;
    }
    let replayed = replayed?;
    show(json, &replayed, past::replayed(&replayed)).map(|()| replayed.divergence.is_none())
}

async fn compare(launcher: &Launcher, Compare { session, turn, prompt, keep, json }: Compare) -> Result<bool> {
    let files: Vec<_> = launcher.patch.iter().map(|file| file.to_string_lossy().into_owned()).collect();
    let (mut variants, names) = past::variants(&files).context("name one or two files with --patch")?;
    variants.iter_mut().for_each(|variant| variant.model = launcher.model());
    let work = async |client: &Client| {
        let session_id = resolve(client, &session).await?;
        Ok(client.call(&SessionCompare { session_id, variants, turn, prompt, keep }).await?)
    };
    // Here the patches are the sides, and no layers of both.
    let compared = Launcher { patch: Vec::new(), ..launcher.clone() }.with_client(work).await?;
    let has_failed = compared.runs.iter().any(|run| matches!(run.reason, Some(EndReason::Error { .. })));
    show(json, &compared, past::compared(&compared, &names)).map(|()| !has_failed)
}
