//! `dsh headless`: one task, and its answer on stdout.

mod report;

use std::{io::IsTerminal, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use dshd_client::{Client, remote};
use dshd_protocol::{
    Block, Env,
    events::{EndReason, InboxSpliced, Limits, Queue, TurnEnd, UserMessage},
    methods::*,
    new_id,
    notifications::{Level, SessionError, SessionEvent, SessionNotice, SessionStatus, Status},
};
use report::Report;
use tokio::signal::unix::{SignalKind, signal};

use crate::{launcher::Launcher, warn};

/// How long a cancelled turn may take to log its end.
const CANCEL_LIMIT: Duration = Duration::from_secs(3);
const MAX_TASK_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON line for each thing that happens
    #[arg(long)]
    json: bool,
    /// Go on with this session
    #[arg(long, value_name = "ID")]
    session_id: Option<String>,
    /// Limits for the session with its subagents, such as cost=1.50,steps=40,tokens=2M,time=10m
    #[arg(long, value_name = "LIMITS")]
    budget: Option<Limits>,
    /// What to do; with `-` or nothing, it is read from stdin
    task: Vec<String>,
}

pub async fn run(launcher: &Launcher, args: Args) -> Result<ExitCode> {
    let mut report = Report::new(args.json);
    let outcome = async {
        let task = read_task(&args.task)?;
        launcher.with_client(async |client| perform(client, launcher, args, task, &mut report).await).await
    };
    outcome.await.inspect_err(|error| report.failure(&format!("{error:#}")))
}

fn read_task(words: &[String]) -> Result<String> {
    use std::io::Read;
    let mut task = words.join(" ");
    if task == "-" || (words.is_empty() && !std::io::stdin().is_terminal()) {
        let mut bytes = Vec::new();
        std::io::stdin().take(MAX_TASK_BYTES + 1).read_to_end(&mut bytes).context("cannot read the task from stdin")?;
        ensure!(
            bytes.len() as u64 <= MAX_TASK_BYTES,
            "a task may be at most 32 MiB; put the material in a file and name it"
        );
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!malformed, "the task on stdin is not Unicode text; save it as UTF-8");
        task = text.into_owned();
    }
    ensure!(!task.trim().is_empty(), "no task; try: dsh headless \"make the failing test pass\"");
    Ok(task)
}

async fn perform(
    client: &Client,
    launcher: &Launcher,
    Args { session_id: resume, budget, .. }: Args,
    task: String,
    report: &mut Report,
) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (session_id, cwd) = open(client, launcher, resume).await?;
    if let Some(limits) = budget {
        client.call(&BudgetSet::changing(&session_id, limits)).await?;
    }
    report.session(&session_id, &cwd)?;

    let message_id = new_id();
    let content_blocks = vec![Block::text(task)];
    let prompt = SessionPrompt {
        session_id: session_id.clone(),
        content_blocks,
        message_id: Some(message_id.clone()),
        ..Default::default()
    };
    let (code, reason) = {
        let mut turn = std::pin::pin!(async {
            client.call(&prompt).await?;
            follow(client, &session_id, &message_id, report).await
        });
        let signalled = tokio::select! {
            reason = &mut turn => Err(reason?),
            _ = interrupt.recv() => Ok(130),
            _ = terminate.recv() => Ok(143),
        };
        match signalled {
            Err(reason) => (u8::from(reason != Some(EndReason::Completed)), reason),
            Ok(code) => {
                let cancel = async {
                    client.call(&SessionCancel { session_id: session_id.clone(), keep_queued: false }).await?;
                    turn.await
                };
                (code, tokio::time::timeout(CANCEL_LIMIT, cancel).await.ok().and_then(Result::ok).flatten())
            }
        }
    };
    report.finish(reason.as_ref())?;
    Ok(code.into())
}

/// The session's id and working directory.
async fn open(client: &Client, launcher: &Launcher, resume: Option<String>) -> Result<(String, String)> {
    let Some(session_id) = resume else {
        let opened = client.call(&SessionCreate::default()).await?;
        warn(&opened.warnings);
        if Env::current().get(remote::VARIABLE).is_some() {
            return located(client, opened.session_id).await;
        }
        return Ok((opened.session_id, std::env::current_dir()?.display().to_string()));
    };
    warn(&client.call(&SessionResume { session_id: session_id.clone() }).await?.warnings);
    let permission = launcher.permission_mode.map(|mode| mode.to_string());
    client.call(&SessionConfigure { session_id: session_id.clone(), model: launcher.model(), permission }).await?;
    located(client, session_id).await
}

async fn located(client: &Client, session_id: String) -> Result<(String, String)> {
    let last = SessionHistory { session_id: session_id.clone(), limit: Some(1), ..Default::default() };
    Ok((session_id, client.call(&last).await?.header.cwd))
}

/// Reports events until the session is done with our message, subagents and goals included, or turns to somebody
/// else's. `None`: the message was dropped before it had a turn.
async fn follow(client: &Client, session: &str, message_id: &str, report: &mut Report) -> Result<Option<EndReason>> {
    let (mut is_queued, mut is_taken, mut is_followed, mut reason) = (false, false, false, None);
    while let Some(incoming) = client.next().await {
        if let Some(SessionEvent { event, .. }) =
            incoming.get().filter(|about: &SessionEvent| about.session_id == session)
        {
            if let Some(InboxSpliced { target, inserted, .. }) = event.get() {
                is_followed |=
                    is_queued && target == Queue::NextTurn && inserted.iter().any(|new| new.source.kind == "user");
                is_queued |= inserted.iter().any(|new| new.id == message_id);
            }
            is_taken |= event.get().is_some_and(|UserMessage(message)| message.id == message_id);
            if is_queued {
                report.event(&event)?;
                reason = event.get().map(|end: TurnEnd| end.reason).or(reason);
            }
            if is_taken && is_followed && event.is::<TurnEnd>() {
                return Ok(reason);
            }
        } else if let Some(SessionNotice { level: Level::Warning, text, .. }) = incoming.get() {
            crate::warn(&[text]);
        } else if let Some(SessionError { message, .. }) =
            incoming.get().filter(|about: &SessionError| about.session_id == session)
        {
            bail!(message);
        } else if incoming.get().is_some_and(|it: SessionStatus| {
            is_queued && it.session_id == session && it.status == Status::Idle && !it.outstanding
        }) {
            return Ok(reason);
        }
    }
    bail!("the runtime ended before the task did; go on with: dsh headless --session-id {session} \"Continue.\"")
}
