//! `dsh`, `dsh chat` and `dsh attach`: which session the terminal client opens.

use std::{
    io::{IsTerminal, stdin, stdout},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use dshd_client::{Client, printable};
use dshd_protocol::{Env, methods::*, notifications::Status};
use dshd_tui::{Left, Start};

use crate::{launcher::Launcher, say, sessions::resolve};

#[derive(clap::Args)]
pub struct Flags {
    /// Go on with the latest session of this directory
    #[arg(short = 'c', long = "continue", conflicts_with = "resume")]
    latest: bool,
    /// Go on with this session, or pick one
    #[arg(short, long, value_name = "ID")]
    resume: Option<Option<String>>,
}

pub enum Wanted {
    New(Vec<String>),
    Latest,
    /// The latest that is running, here or else anywhere; failing that, the latest here.
    Running,
    Pick,
    Session(String),
}

impl Flags {
    pub fn wanted(self) -> Option<Wanted> {
        let named = self.resume.map(|id| id.map_or(Wanted::Pick, Wanted::Session));
        named.or(self.latest.then_some(Wanted::Latest))
    }
}

pub fn is_available() -> bool {
    stdin().is_terminal() && stdout().is_terminal() && Env::current().get("TERM") != Some("dumb")
}

pub async fn run(launcher: &Launcher, wanted: Wanted) -> Result<ExitCode> {
    ensure!(is_available(), "this needs a terminal; in a script, use `dsh headless`");
    let hello = launcher.hello(Capabilities { approvals: true })?;
    // The daemon outlives this command, so it must not inherit its flags.
    let client = Client::shared(&Env::current()).await?;
    client.call(&hello).await?;
    let cwd = hello.defaults.cwd.clone();
    let (model, permission) = (launcher.model(), launcher.permission_mode.map(|mode| mode.to_string()));
    let start = match wanted {
        Wanted::New(words) => Start::New { prompt: Some(words.join(" ")).filter(|text| !text.trim().is_empty()) },
        Wanted::Pick => Start::Pick { model: model.clone(), permission: permission.clone() },
        Wanted::Session(given) => Start::Session(resolve(&client, &given).await?),
        Wanted::Latest => Start::Session(latest(&client, cwd).await?),
        Wanted::Running => {
            let mut all = list(&client, cwd.clone()).await?.chain(list(&client, None).await?);
            let running = all.find(|it| it.status == Status::Running);
            Start::Session(if let Some(info) = running { info.session_id } else { latest(&client, cwd).await? })
        }
    };
    if let Start::Session(id) = &start
        && (permission.is_some() || model != Default::default())
    {
        client.call(&SessionConfigure { session_id: id.clone(), model, permission }).await?;
    }
    if let Some(Left { session_id, is_running }) = dshd_tui::run(client, hello, start).await? {
        let state = if is_running { "The turn goes on. Return to it" } else { "Go on with this session" };
        let remote = launcher.remote.as_ref().map(|target| format!(" --remote {target}")).unwrap_or_default();
        say(format!("{state} with: dsh{remote} attach {}", printable(&session_id)))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(client: &Client, cwd: Option<String>) -> Result<impl Iterator<Item = SessionInfo> + use<>> {
    let page = client.call(&SessionList { cwd, limit: Some(1000), ..Default::default() }).await?;
    Ok(page.sessions.into_iter().filter(|info| info.origin.as_deref() != Some("subagent")))
}

async fn latest(client: &Client, cwd: Option<String>) -> Result<String> {
    let latest = list(client, cwd).await?.next().map(|info| info.session_id);
    latest.context("this directory has no session; `dsh` starts one, and `dsh --resume` lists all")
}
