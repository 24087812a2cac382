//! `dsh daemon` and `dsh connect`.

use std::{io::Read, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use dshd_client::{Client, daemon, printable};
use dshd_protocol::{
    Env, ErrorKind, VERSION,
    methods::{DaemonInfo, DaemonStatus, DaemonStop},
    paths,
};
use tokio::io::AsyncWriteExt;

use crate::{say, warn};

/// What `systemctl status` gives for a service that is not running.
const NOT_RUNNING: u8 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start it, unless it runs
    Start,
    /// Let running turns finish for a few seconds, then stop it
    Stop,
    /// Stop it and start it again, as after an upgrade
    Restart,
    /// Say whether it runs; exit with 3 if not
    Status {
        /// Print the status as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print its diagnostics
    Logs {
        /// Keep printing what it adds
        #[arg(short, long)]
        follow: bool,
    },
}

/// The daemon gets this process's own environment: flags are about sessions, and would otherwise stick to all.
pub async fn run(command: Command) -> Result<ExitCode> {
    let env = Env::current();
    match command {
        Command::Start => start(&env).await?,
        Command::Stop => say(if stop(&env).await? { "stopped" } else { "not running" })?,
        Command::Restart => {
            stop(&env).await?;
            start(&env).await?;
        }
        Command::Status { json } => {
            let Some(client) = Client::connect(&paths::socket(&env)).await? else {
                say(if json { "null" } else { "not running" })?;
                return Ok(NOT_RUNNING.into());
            };
            let info = client.call(&DaemonStatus {}).await?;
            if json { say(serde_json::to_string(&info)?)? } else { describe(&info)? }
        }
        Command::Logs { follow } => logs(&env, follow).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn start(env: &Env) -> Result<()> {
    describe(&Client::shared(env).await?.call(&DaemonStatus {}).await?)
}

/// Says whether one was running. The daemon hangs up last, so this returns when its logs are closed.
async fn stop(env: &Env) -> Result<bool> {
    let Some(client) = Client::connect(&paths::socket(env)).await? else { return Ok(false) };
    match client.call(&DaemonStop {}).await {
        Err(error) if error.kind != ErrorKind::Disconnected => return Err(error.into()),
        _ => client.closed().await,
    }
    Ok(true)
}

fn describe(info: &DaemonInfo) -> Result<()> {
    let DaemonInfo { pid, version, connections, loaded_sessions, running_sessions, .. } = info;
    say(format_args!("dshd {version} is running as process {pid}, on {}", info.socket.as_deref().unwrap_or_default()))?;
    say(format_args!(
        "sessions: {running_sessions} running, {loaded_sessions} loaded; other clients: {}",
        connections - 1
    ))?;
    if version != VERSION {
        warn(&[format!("dsh is version {VERSION}; `dsh daemon restart` updates the daemon")]);
    }
    Ok(())
}

async fn logs(env: &Env, follow: bool) -> Result<()> {
    let path = daemon::log_path(env);
    let missing = || {
        format!(
            "no log at {}; a daemon started by hand logs to stderr, and under systemd to the journal",
            path.display()
        )
    };
    let mut file = std::fs::File::open(&path).with_context(missing)?;
    loop {
        let mut bytes = Vec::new();
        if file.read_to_end(&mut bytes)? > 0 {
            say(printable(String::from_utf8_lossy(&bytes).trim_end()))?;
        }
        if !follow {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

pub async fn connect() -> Result<ExitCode> {
    bridge(daemon::connect_or_start(&Env::current()).await?).await
}

/// Copies bytes both ways. After the end of stdin it waits for the answers that are due.
pub async fn bridge(stream: tokio::net::UnixStream) -> Result<ExitCode> {
    let (mut source, mut sink) = stream.into_split();
    tokio::spawn(async move {
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut sink).await;
        sink.shutdown().await
    });
    tokio::io::copy(&mut source, &mut tokio::io::stdout()).await?;
    Ok(ExitCode::SUCCESS)
}
