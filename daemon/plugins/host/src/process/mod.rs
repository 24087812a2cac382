//! `subprocess-local`: runs programs on this machine, through the launcher and its keepers.

mod attend;
mod capture;
mod keeper;
mod launcher;
mod pool;
mod reaper;
pub(crate) mod temp;
mod terminal;
mod wire;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use dshd_kernel::{NoConfig, Plugin};
use dshd_seams::session::SessionClosing;
use dshd_seams::shell::{Left, Ran};
use dshd_seams::subprocess::{
    Child, Command, Exit, Limits, Process, Reader, SpawnError, Status, Streams, Subprocess, Writer,
};
use dshd_seams::{CancellationToken, SessionRef, async_trait};
use nix::sys::signal::Signal;
use tokio::net::unix::pipe;

pub use self::launcher::launcher_main;
pub(crate) use self::pool::probe;
use self::pool::{Exemption, Owner, Tenant};
pub(crate) use self::reaper::children;
use self::terminal::Terminal;
use self::wire::{Program, Refusal};
use crate::confine::Plan;

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("subprocess-local", &[], |ctx, _: NoConfig| async move {
        let provider = pool::next_id();
        ctx.effect(|| move || pool::release_all(provider))?;
        ctx.hook(move |closing: Arc<SessionClosing>| {
            pool::release(&Owner { provider, session: Some(closing.0.id().into()) });
            async { Ok(None) }
        })?;
        ctx.provide::<dyn Subprocess>(Arc::new(Local { provider }))?;
        Ok(())
    })
}

struct Local {
    provider: u64,
}

struct Running {
    process: pool::Process,
    terminal: Option<Terminal>,
    _exemption: Option<Exemption>,
}

#[async_trait]
impl Subprocess for Local {
    async fn spawn(&self, session: Option<&SessionRef>, command: Command) -> Result<Child, SpawnError> {
        let Command { argv, cwd, env, streams, confinement, presence } = command;
        if let Some(temp) = confinement.as_ref().and_then(|confinement| confinement.policy.temp.as_ref()) {
            temp::create(temp)?;
        }
        let (mut stdin, mut stdout, mut stderr, mut terminal) = (None, None, None, None);
        let fds = match streams {
            Streams::Output => vec![output(&mut stdout)?, output(&mut stderr)?],
            Streams::Pipes => vec![output(&mut stdout)?, output(&mut stderr)?, input(&mut stdin)?],
            Streams::Inherited => copies([io::stdout().as_fd(), io::stderr().as_fd(), io::stdin().as_fd()])?,
            Streams::Terminal { rows, columns } => {
                let (ours, theirs) = Terminal::open(rows, columns)?;
                (stdin, stdout) = (Some(Box::new(ours.clone()) as Writer), Some(Box::new(ours.clone()) as Reader));
                terminal = Some(ours);
                copies([theirs.as_fd(); 3])?
            }
        };
        let owner = Owner { provider: self.provider, session: session.map(|session| session.id().into()) };
        // Not for a server or a terminal, which lives too long for that.
        let exempt = confinement.is_none() && streams == Streams::Output;
        let _exemption = if exempt { Some(Exemption::begin(&owner).await) } else { None };
        let tenant = Tenant { owner, _presence: session.map(|session| session.keep_loaded()).or(presence) };
        let program = Program { argv, cwd, env: env.into_iter().collect(), terminal: terminal.is_some() };
        match pool::spawn(tenant, confinement.as_ref().map(Plan::new), program, fds).await {
            Ok(process) => {
                Ok(Child { stdin, stdout, stderr, process: Box::new(Running { process, terminal, _exemption }) })
            }
            Err(Refusal::Sandbox(cause)) => Err(SpawnError::Sandbox(cause)),
            Err(Refusal::Program(cause)) => Err(SpawnError::Program(cause)),
        }
    }

    async fn run(
        &self,
        session: Option<&SessionRef>,
        command: Command,
        limits: Limits,
        cancel: &CancellationToken,
    ) -> Result<Result<Ran, Left>, SpawnError> {
        Ok(attend::attend(self.spawn(session, command).await?, limits, cancel).await)
    }
}

#[async_trait]
impl Process for Running {
    fn signal(&self, signal: i32) {
        match self.terminal.as_ref().and_then(Terminal::foreground) {
            Some(group) => drop(nix::sys::signal::killpg(group, Signal::try_from(signal).ok())),
            None => self.process.signal(signal),
        }
    }

    fn stop(&self) {
        self.process.stop();
    }

    fn resize(&self, rows: u16, columns: u16) -> io::Result<()> {
        self.terminal.as_ref().map_or(Ok(()), |terminal| terminal.resize(rows, columns))
    }

    async fn wait(&self) -> Exit {
        let wire::Ending { status, undone } = self.process.wait().await;
        let status = if libc::WIFEXITED(status) {
            Status::Code(libc::WEXITSTATUS(status))
        } else {
            let number = libc::WTERMSIG(status);
            Status::Signal { number, name: Signal::try_from(number).map_or(number.to_string(), |s| s.to_string()) }
        };
        Exit { status, undone }
    }
}

/// Makes a pipe, keeps our end and returns the program's, which blocks as programs expect.
fn output(ours: &mut Option<Reader>) -> io::Result<OwnedFd> {
    let (reader, writer) = io::pipe()?;
    *ours = Some(Box::new(pipe::Receiver::from_owned_fd(reader.into())?));
    Ok(writer.into())
}

fn input(ours: &mut Option<Writer>) -> io::Result<OwnedFd> {
    let (reader, writer) = io::pipe()?;
    *ours = Some(Box::new(pipe::Sender::from_owned_fd(writer.into())?));
    Ok(reader.into())
}

fn copies(fds: [std::os::fd::BorrowedFd; 3]) -> io::Result<Vec<OwnedFd>> {
    fds.iter().map(|fd| fd.try_clone_to_owned()).collect()
}
