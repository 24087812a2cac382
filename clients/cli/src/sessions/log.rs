//! `dsh log`.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use dshd_client::Client;
use dshd_protocol::{
    Event,
    methods::{HistoryPage, LogRepair, LogVerify, SessionHistory},
};

use super::{report, request, resolve, say_json};
use crate::{complain, launcher::Launcher, warn};

const POLL: Duration = Duration::from_millis(200);
const PAGE: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, one value a line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print every event
    Cat { session: String },
    /// Print the last events
    Tail {
        session: String,
        /// How many
        #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10)]
        lines: u64,
        /// Keep printing new ones, whichever process runs the session
        #[arg(short, long)]
        follow: bool,
    },
    /// Print what the model was sent for a step, and who supplied each part; exit with 1 if its digest differs
    Request(request::Args),
    /// Check checksums, sequence numbers and request digests; exit with 1 on a problem
    Verify { session: String },
    /// Salvage a damaged log into a new session, and print its id
    Repair { session: String },
}

pub async fn run(launcher: &Launcher, Args { json, command }: Args) -> Result<ExitCode> {
    launcher.with_client(async |client| execute(client, command, json).await).await
}

async fn execute(client: &Client, command: Command, json: bool) -> Result<ExitCode> {
    let (Command::Cat { session }
    | Command::Tail { session, .. }
    | Command::Request(request::Args { session, .. })
    | Command::Verify { session }
    | Command::Repair { session }) = &command;
    let session_id = resolve(client, session).await?;
    match command {
        Command::Cat { .. } => cat(client, &session_id, json).await?,
        Command::Tail { lines, follow, .. } => tail(client, &session_id, lines, follow, json).await?,
        Command::Request(args) => return request::run(client, &session_id, args, json).await,
        Command::Verify { .. } => {
            let found = client.call(&LogVerify { session_id }).await?;
            let verdict = if found.problems.is_empty() { "sound" } else { "damaged" };
            found.problems.iter().filter(|_| !json).for_each(|problem| complain(problem));
            report(json, &found, format!("{verdict}: {} events, {} requests", found.events, found.requests))?;
            return Ok(u8::from(!found.problems.is_empty()).into());
        }
        Command::Repair { .. } => {
            let repaired = client.call(&LogRepair { session_id }).await?;
            if !json {
                warn(&repaired.problems);
                complain(&format!("salvaged {} events; the original is unchanged", repaired.salvaged_events));
            }
            report(json, &repaired, &repaired.session_id)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// As JSON, this is the log itself: the header, then the events.
pub(super) async fn cat(client: &Client, id: &str, json: bool) -> Result<()> {
    let mut needs_header = json;
    let visit = |page: &HistoryPage| {
        if std::mem::take(&mut needs_header) {
            say_json(&page.header)?;
        }
        page.events.iter().try_for_each(|event| print(event, json))
    };
    read(client, id, -1, visit).await.map(drop)
}

/// Visits each page after `after`, and returns the last `seq`.
pub async fn read(
    client: &Client,
    id: &str,
    mut after: i64,
    mut visit: impl FnMut(&HistoryPage) -> Result<()>,
) -> Result<i64> {
    loop {
        let params =
            SessionHistory { session_id: id.into(), after_seq: Some(after), before_seq: None, limit: Some(PAGE) };
        let page = client.call(&params).await?;
        visit(&page)?;
        after = page.events.last().map_or(after, |event| event.seq as i64);
        if !page.has_more {
            return Ok(after);
        }
    }
}

/// Polls, because a subscription brings only the events of the runtime that it is on.
async fn tail(client: &Client, id: &str, lines: u64, follow: bool, json: bool) -> Result<()> {
    let last = client.call(&SessionHistory { session_id: id.into(), limit: Some(1), ..Default::default() }).await?;
    let count = last.events.last().map_or(0, |event| event.seq + 1);
    let mut after = count.saturating_sub(lines) as i64 - 1;
    loop {
        after = read(client, id, after, |page| page.events.iter().try_for_each(|event| print(event, json))).await?;
        if !follow {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
}

fn print(event: &Event, json: bool) -> Result<()> {
    if json {
        return Ok(say_json(event)?);
    }
    let Event { seq, time, kind, data, .. } = event;
    let (hours, minutes, seconds) = (time / 3_600_000 % 24, time / 60_000 % 60, time / 1000 % 60);
    report(false, event, format!("{seq:>5}  {hours:02}:{minutes:02}:{seconds:02}Z  {kind}  {data}"))
}
