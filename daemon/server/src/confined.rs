//! `dshd --sandbox -- CMD`: runs one program on this process's own streams, as a new session's commands would run.

use std::process::ExitCode;

use anyhow::{Context, Result};
use dshd_protocol::events::SessionTree;
use dshd_seams::{
    sandbox::SandboxPolicy,
    subprocess::{Command, Status, Streams, Subprocess},
};

use crate::{host::Host, process::Signals};

pub async fn run(host: &Host, argv: Vec<String>, signals: &mut Signals) -> Result<ExitCode> {
    let (opener, mounted) = (&host.defaults, host.tree(&host.defaults, SessionTree::default()).await?);
    let policy = mounted.ctx.get::<dyn SandboxPolicy>().context("no plugin provides `sandboxPolicy`")?;
    let subprocess = mounted.ctx.get::<dyn Subprocess>().context("no plugin provides `subprocess`")?;
    let command =
        Command { streams: Streams::Inherited, ..Command::new(&mounted.ctx, argv, opener.cwd.clone(), &opener.env) };
    let command = command.under(&policy.initial(&opener.env, &opener.cwd), &mounted.ctx)?;
    let process = subprocess.spawn(None, command).await?.process;
    let exit = loop {
        tokio::select! {
            exit = process.wait() => break exit,
            signal = signals.next() => process.signal(signal),
        }
    };
    exit.undone.iter().for_each(|change| eprintln!("dshd: {}", change.escape_debug()));
    Ok(ExitCode::from(match exit.status {
        Status::Code(code) => code as u8,
        Status::Signal { number, .. } => 128 + number as u8,
        Status::Lost(why) => anyhow::bail!(why),
    }))
}
