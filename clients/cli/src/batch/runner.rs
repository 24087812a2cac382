//! One task, from wherever it stands to its result. Its session's log says where that is.

use std::{
    cell::RefCell,
    collections::HashMap,
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use dshd_client::Client;
use dshd_protocol::{
    Block, Error, ErrorKind, Event, EventData,
    events::*,
    methods::*,
    new_id,
    notifications::{Level, SessionError, SessionEvent, SessionNotice, SessionStatus, Status},
};
use tokio::{sync::oneshot, task::spawn_blocking};

use super::{
    output::{self, LOGS, Outcome, Output},
    progress::Progress,
    tasks::Task,
    workspace,
};
use crate::sessions::log;

const GO_ON: &str = "Your work on this task was interrupted. Go on from where it stopped, and do not do again what \
    is already done. End with your whole answer.";
/// How long the runtime of a run that was killed may still hold a session.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// Failures that are not the task's own, and that every other task would meet too.
const SHARED_FAILURES: [&str; 9] = [
    "AUTH",
    "MISSING_CREDENTIAL",
    "INVALID_CREDENTIAL",
    "INVALID_CONFIG",
    "QUOTA",
    "DISK_FULL",
    "STORAGE",
    BUDGET_UNKNOWN,
    DAILY_BUDGET_EXCEEDED,
];
/// Events of work that goes on between turns, so that a completed turn need not be the last.
const BACKGROUND: [&str; 4] = [SubagentCatalog::TYPE, GoalChange::TYPE, JobRegistered::TYPE, WorkflowRunStart::TYPE];

pub struct Runner<'a> {
    client: &'a Client,
    output: Arc<Output>,
    model: ModelChoice,
    progress: &'a RefCell<Progress>,
    /// By session.
    waiting: RefCell<HashMap<String, Waiter>>,
}

struct Waiter {
    message_id: String,
    is_queued: bool,
    done: oneshot::Sender<Result<(), Error>>,
}

/// A session's log as JSON lines, and what it says of the task.
#[derive(Default)]
struct Record {
    lines: String,
    workspace: PathBuf,
    has_prompt: bool,
    has_background: bool,
    /// Of the last turn, unless something has come since.
    reason: Option<EndReason>,
    answer: String,
}

impl<'a> Runner<'a> {
    pub fn new(client: &'a Client, output: Arc<Output>, model: ModelChoice, progress: &'a RefCell<Progress>) -> Self {
        Self { client, output, model, progress, waiting: RefCell::default() }
    }

    /// An error leaves the task unfinished, for a later run.
    pub async fn run(&self, task: &Task) -> Result<Outcome> {
        let session_id = self.output.session_id(task);
        let workspace = task.cwd.clone().unwrap_or_else(|| self.output.workspaces().join(task.name()));
        let so_far = self.open(task, &session_id, &workspace).await?;
        if so_far.reason != Some(EndReason::Completed) || so_far.has_background {
            if let Some(limits) = task.budget {
                self.client.call(&BudgetSet::changing(&session_id, limits)).await?;
            }
            self.prompt(&session_id, if so_far.has_prompt { GO_ON } else { &task.prompt }).await?;
        }
        let (Record { answer: text, reason, .. }, log) = self.close(&session_id).await?;
        let (status, reason) = match reason {
            Some(EndReason::Completed) => (output::Status::Completed, EndReason::Completed),
            Some(EndReason::Error { error }) if SHARED_FAILURES.contains(&error.code.as_str()) => bail!(error),
            Some(EndReason::Aborted { .. } | EndReason::Interrupted) | None => bail!("its turn was stopped"),
            Some(reason) => (output::Status::Failed, reason),
        };
        let usage = self.client.call(&UsageSession { session_id: session_id.clone() }).await?;
        let mut logs = vec![log];
        for subagent in &usage.subagents {
            logs.push(self.close(&subagent.session_id).await?.1);
        }
        let outcome = Outcome {
            id: task.id.clone(),
            status,
            text,
            reason,
            spent: usage.total,
            currency: usage.currency,
            session_id,
            workspace: workspace.strip_prefix(&self.output.folder).unwrap_or(&workspace).into(),
            logs,
            meta: task.meta.clone(),
        };
        let output = self.output.clone();
        spawn_blocking(move || output.record(&outcome).map(|()| outcome)).await?
    }

    /// Tells each waiting task when its session is done with its message, subagents and goals included.
    pub async fn listen(&self) -> Infallible {
        while let Some(incoming) = self.client.next().await {
            let mut waiting = self.waiting.borrow_mut();
            if let Some(SessionEvent { session_id, event }) = incoming.get() {
                if let Some((waiter, InboxSpliced { inserted, .. })) = waiting.get_mut(&session_id).zip(event.get()) {
                    waiter.is_queued |= inserted.iter().any(|message| message.id == waiter.message_id);
                }
            } else if let Some(SessionStatus { session_id, status: Status::Idle, outstanding: false }) = incoming.get()
            {
                if waiting.get(&session_id).is_some_and(|waiter| waiter.is_queued) {
                    waiting.remove(&session_id).map(|waiter| waiter.done.send(Ok(())));
                }
            } else if let Some(SessionError { session_id, kind, message }) = incoming.get() {
                waiting.remove(&session_id).map(|waiter| waiter.done.send(Err(kind.error(message))));
            } else if let Some(SessionNotice { level: Level::Warning, text, .. }) = incoming.get() {
                self.progress.borrow_mut().warn(text);
            }
        }
        self.waiting.take();
        std::future::pending().await
    }

    async fn open(&self, task: &Task, session_id: &str, workspace: &Path) -> Result<Record> {
        let (began, model) = (Instant::now(), task.model().or(self.model.clone()));
        let (warnings, is_new) = loop {
            let opened = match self.client.call(&SessionResume { session_id: session_id.into() }).await {
                Err(error) if error.kind == ErrorKind::NotFound => {
                    self.prepare(task, workspace).await?;
                    let cwd = Some(workspace.to_string_lossy().into());
                    let settings = Settings { cwd, model: model.clone(), ..Settings::default() };
                    let tree = SessionTree { profile: None, patch: task.patch.clone() };
                    let created =
                        self.client.call(&SessionCreate { session_id: Some(session_id.into()), tree, settings }).await;
                    created.map(|created| (created.warnings, true))
                }
                resumed => resumed.map(|resumed| (resumed.warnings, false)),
            };
            let is_held = |error: &Error| matches!(error.kind, ErrorKind::Locked | ErrorKind::AlreadyExists);
            match opened {
                Err(error) if is_held(&error) && began.elapsed() < LOCK_PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                opened => break opened?,
            }
        };
        warnings.into_iter().for_each(|warning| self.progress.borrow_mut().warn(warning));
        if is_new {
            return Ok(Record::default());
        }
        // A prompt that never got its turn would run ahead of the one that takes its place.
        self.client.call(&SessionCancel { session_id: session_id.into(), keep_queued: false }).await?;
        self.client.call(&SessionConfigure { session_id: session_id.into(), model, permission: None }).await?;
        let record = self.read(session_id).await?;
        ensure!(
            record.workspace == workspace && workspace.is_dir(),
            "it began in {}, which has moved or gone; put that back, or start it anew after `dsh sessions delete {session_id}`",
            record.workspace.display()
        );
        Ok(record)
    }

    async fn prepare(&self, task: &Task, workspace: &Path) -> Result<()> {
        if task.cwd.is_some() {
            return Ok(());
        }
        let (workspace, template, output) = (workspace.to_owned(), task.template.clone(), self.output.clone());
        spawn_blocking(move || workspace::prepare(&workspace, template.as_deref(), &output.root)).await?
    }

    async fn prompt(&self, session_id: &str, text: &str) -> Result<()> {
        let (message_id, (done, ended)) = (new_id(), oneshot::channel());
        let waiter = Waiter { message_id: message_id.clone(), is_queued: false, done };
        self.waiting.borrow_mut().insert(session_id.into(), waiter);
        let (session_id, content_blocks, message_id) = (session_id.into(), vec![Block::text(text)], Some(message_id));
        self.client.call(&SessionPrompt { session_id, content_blocks, message_id, ..Default::default() }).await?;
        Ok(ended.await.unwrap_or_else(|_| Err(ErrorKind::Disconnected.error("the runtime ended")))?)
    }

    /// Unloads a session, and writes its log to the output.
    async fn close(&self, session_id: &str) -> Result<(Record, PathBuf)> {
        self.client.call(&SessionClose { session_id: session_id.into() }).await?;
        let mut record = self.read(session_id).await?;
        let name = Path::new(LOGS).join(format!("{}.jsonl", session_id.replace('/', "_")));
        let (path, lines) = (self.output.folder.join(&name), std::mem::take(&mut record.lines));
        spawn_blocking(move || output::replace(&path, lines.as_bytes(), 0o600)).await??;
        Ok((record, name))
    }

    async fn read(&self, session_id: &str) -> Result<Record> {
        let mut record = Record::default();
        let visit = |page: &HistoryPage| {
            if record.lines.is_empty() {
                record.lines = serde_json::to_string(&page.header)? + "\n";
                record.workspace = page.header.cwd.as_str().into();
            }
            page.events.iter().try_for_each(|event| record.take(event))
        };
        log::read(self.client, session_id, -1, visit).await?;
        Ok(record)
    }
}

impl Record {
    fn take(&mut self, event: &Event) -> Result<()> {
        self.lines += &(serde_json::to_string(event)? + "\n");
        self.has_prompt |= event.get().is_some_and(|UserMessage(message)| message.source.kind == "user");
        self.has_background |= BACKGROUND.contains(&event.kind.as_str());
        if let Some(AssistantMessage { message, .. }) = event.get() {
            self.answer = message.text();
        } else if event.is::<TurnStart>() || event.is::<TurnEnd>() {
            self.reason = event.get().map(|end: TurnEnd| end.reason);
        }
        Ok(())
    }
}
