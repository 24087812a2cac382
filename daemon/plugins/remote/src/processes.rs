//! The `subprocess` of a remote session.

use std::{io, sync::Arc, time::Duration};

use dshd_protocol::events::SandboxMode;
use dshd_seams::{
    CancellationToken, SessionRef, async_trait,
    sandbox::{Policy, Terms},
    shell::{Left, Ran},
    subprocess::{Child, Command, Exit, Limits, Process, SpawnError, Status, Streams, Subprocess, Writer},
    unless_cancelled,
};
use tokio::sync::watch;

use crate::{
    machine::{Connection, Machine, Trouble},
    wire::{Call, Order, Start, Started, stream},
};

/// How long a cancelled command is waited for, in case the link is dead.
const CANCEL_LIMIT: Duration = Duration::from_secs(2);

pub struct Processes(pub Arc<Machine>);

struct Running {
    connection: Arc<Connection>,
    id: u64,
    exit: watch::Receiver<Option<Exit>>,
}

#[async_trait]
impl Subprocess for Processes {
    async fn spawn(&self, session: Option<&SessionRef>, command: Command) -> Result<Child, SpawnError> {
        match self.start(session, command, None, &CancellationToken::new()).await? {
            Err(Left { child, .. }) => Ok(child),
            Ok(Ran { exit: Exit { status: Status::Lost(why), .. }, .. }) => Err(SpawnError::Program(why)),
            Ok(_) => Err(SpawnError::Program("the worker kept the program's streams".into())),
        }
    }

    async fn run(
        &self,
        session: Option<&SessionRef>,
        command: Command,
        limits: Limits,
        cancel: &CancellationToken,
    ) -> Result<Result<Ran, Left>, SpawnError> {
        self.start(session, command, Some(limits), cancel).await
    }
}

impl Processes {
    async fn start(
        &self,
        session: Option<&SessionRef>,
        command: Command,
        limits: Option<Limits>,
        cancel: &CancellationToken,
    ) -> Result<Result<Ran, Left>, SpawnError> {
        let refused = |trouble: Trouble| SpawnError::Program(trouble.to_string());
        let session = session.filter(|_| command.streams != Streams::Inherited);
        let session =
            session.ok_or_else(|| SpawnError::Program("a remote program needs a session and pipes".into()))?;
        let timeout = limits.as_ref().map(|limits| limits.timeout).unwrap_or_default();
        let call = Call::Start(describe(session, command, limits));
        let connection = unless_cancelled(cancel, self.0.connection()).await;
        let connection =
            connection.ok_or(SpawnError::Program("it was cancelled before it began".into()))?.map_err(refused)?;

        let (id, (ending, exit), presence) = (connection.next_id(), watch::channel(None), session.keep_loaded());
        let [stdout, stderr] = [1, 2].map(|descriptor| connection.link.expect(stream(id, descriptor)));
        {
            let mut waiting = connection.waiting.lock();
            waiting.exits.insert(id, ending);
            waiting.presences.insert(id, presence);
        }
        let process = Running { connection: connection.clone(), id, exit };
        let give_up = async {
            cancel.cancelled().await;
            process.stop();
            tokio::time::sleep(CANCEL_LIMIT).await;
        };
        let reply: Result<Result<Started, SpawnError>, _> = tokio::select! {
            reply = connection.call(id, &call) => reply,
            () = give_up => Err(Trouble::Unknown(connection.unknown())),
        };
        if !matches!(reply, Ok(Ok(Started::Running { .. }))) {
            connection.waiting.lock().exits.remove(&id);
        }
        match reply {
            Ok(Ok(Started::Ran(ran))) => Ok(Ok(ran)),
            Ok(Ok(Started::Running { open, so_far })) => {
                let stdin = open[0].then(|| {
                    let (ours, theirs) = tokio::io::duplex(64 << 10);
                    connection.link.export(stream(id, 0), Box::new(theirs));
                    Box::new(ours) as Writer
                });
                let (stdout, stderr) = (open[1].then(|| stdout.open()), open[2].then(|| stderr.open()));
                let (child, [stdout, stderr]) = (Child { stdin, stdout, stderr, process: Box::new(process) }, so_far);
                Ok(Err(Left { stdout, stderr, timeout, child }))
            }
            Ok(Err(error)) => Err(error),
            Err(Trouble::Unknown(why)) => {
                let (stdout, stderr) = Default::default();
                Ok(Ok(Ran { stdout, stderr, exit: lost(why), timeout, timed_out: false, cancelled: false }))
            }
            Err(unsent) => {
                let _presence = connection.waiting.lock().presences.remove(&id);
                Err(refused(unsent))
            }
        }
    }
}

fn describe(session: &SessionRef, command: Command, limits: Option<Limits>) -> Start {
    let Command { argv, cwd, env, streams, confinement, .. } = command;
    let (terms, namespaces, max_landlock_abi) = match confinement {
        Some(confinement) => (confinement.policy.terms(), confinement.namespaces, confinement.max_landlock_abi),
        None => (Terms { mode: SandboxMode::DangerFullAccess, ..Policy::of(session).terms() }, false, None),
    };
    Start { session: session.id().into(), argv, cwd, env, streams, terms, namespaces, max_landlock_abi, limits }
}

fn lost(why: String) -> Exit {
    Exit { status: Status::Lost(why), undone: Vec::new() }
}

#[async_trait]
impl Process for Running {
    fn signal(&self, signal: i32) {
        self.order(&Order::Signal(signal));
    }

    fn stop(&self) {
        self.order(&Order::Stop);
    }

    fn resize(&self, rows: u16, columns: u16) -> io::Result<()> {
        self.order(&Order::Resize(rows, columns));
        Ok(())
    }

    async fn wait(&self) -> Exit {
        let exit = self.exit.clone().wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
        exit.unwrap_or_else(|| lost(self.connection.unknown()))
    }
}

impl Running {
    fn order(&self, order: &Order) {
        if self.connection.waiting.lock().exits.contains_key(&self.id) {
            self.connection.order(self.id, order);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
        self.connection.waiting.lock().exits.remove(&self.id);
    }
}
