//! The `dsh` command. Every part of it is a client of the protocol.

mod args;
mod batch;
mod daemon;
mod headless;
mod inspect;
mod launcher;
mod past;
mod plugin;
mod sessions;
mod terminal;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use anyhow::Result;
use args::{Args, Command};
use dshd_client::{
    printable,
    remote::{self, Remote},
};
use dshd_protocol::{Env, methods::Capabilities};
use terminal::Wanted;

pub fn main() -> ExitCode {
    let error = match args::parse().and_then(run) {
        Ok(code) => return code,
        Err(error) => error,
    };
    // A reader that has seen enough, as `head` does, is no failure.
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    complain(&format!("{error:#}"));
    ExitCode::FAILURE
}

fn run(Args { terminal, launcher, dump, command }: Args) -> Result<ExitCode> {
    let wanted = terminal.wanted();
    anyhow::ensure!(wanted.is_none() || command.is_none(), "--continue and --resume go with no command");
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    if let Some(target) = &launcher.remote {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(remote::VARIABLE, target) };
    }
    if let Some(remote) = std::env::var_os(remote::VARIABLE).and_then(|_| Remote::of(&Env::current())) {
        let is_local = launcher.from_default_profile.is_some() || command.as_ref().is_some_and(Command::is_local);
        anyhow::ensure!(
            !is_local,
            "this command works on the machine that it runs on; run it in `ssh {}`",
            remote.host
        );
        if matches!(command, Some(Command::Sdk | Command::Connect)) && !dump.is_asked() {
            let runtime = runtime()?;
            let result = runtime.block_on(launcher.bridge(remote));
            runtime.shutdown_background();
            return result;
        }
    }
    if let Some((name, template)) = launcher.profile.clone().zip(launcher.from_default_profile.clone()) {
        runtime()?.block_on(plugin::create_profile(name, template))?;
    }
    if let (Some(Command::Sdk), false) = (&command, dump.is_asked()) {
        return launcher.become_runtime(&["--stdio"]);
    }
    if let (Some(Command::Sandbox { command }), false) = (&command, dump.is_asked()) {
        let args: Vec<_> = ["--sandbox", "--"].into_iter().chain(command.iter().map(String::as_str)).collect();
        return launcher.become_runtime(&args);
    }
    let runtime = runtime()?;
    let result = runtime.block_on(async {
        match command {
            _ if dump.is_asked() => inspect::dump(&launcher, &dump).await,
            Some(Command::Headless(args)) => headless::run(&launcher, args).await,
            Some(Command::Batch(args)) => batch::run(&launcher, args).await,
            Some(Command::Daemon(command)) => daemon::run(command).await,
            Some(Command::Sessions(args)) => sessions::run(&launcher, args).await,
            Some(Command::Log(args)) => sessions::log::run(&launcher, args).await,
            Some(Command::Usage(args)) => sessions::usage::run(&launcher, args).await,
            Some(Command::Budget(args)) => sessions::usage::budget(&launcher, args).await,
            Some(Command::Past(command)) => past::run(&launcher, command).await,
            Some(Command::Plugin(command)) => plugin::run(&launcher, command).await,
            Some(Command::Acp) => {
                dshd_acp::serve(
                    launcher.hello(Capabilities { approvals: true })?,
                    tokio::io::stdin(),
                    tokio::io::stdout(),
                )
                .await;
                Ok(ExitCode::SUCCESS)
            }
            Some(Command::Web(args)) => {
                dshd_browser::serve(args, launcher.hello(Capabilities::default())?).await.map(|()| ExitCode::SUCCESS)
            }
            Some(Command::Connect) => daemon::connect().await,
            Some(Command::Doctor(args)) => inspect::doctor(&launcher, args).await,
            Some(Command::Completions { shell }) => args::completions(shell),
            Some(Command::Man { directory }) => args::man(&directory),
            Some(Command::Chat { prompt }) => terminal::run(&launcher, Wanted::New(prompt)).await,
            Some(Command::Attach { session }) => {
                terminal::run(&launcher, session.map_or(Wanted::Running, Wanted::Session)).await
            }
            None if wanted.is_some() || terminal::is_available() => {
                terminal::run(&launcher, wanted.unwrap_or(Wanted::New(Vec::new()))).await
            }
            Some(Command::Sdk | Command::Sandbox { .. }) | None => args::usage(),
        }
    });
    // A read of stdin may be blocking one of its threads.
    runtime.shutdown_background();
    result
}

/// Writes a line to stdout. Unlike `println!`, it does not panic on a closed pipe.
fn say(line: impl std::fmt::Display) -> std::io::Result<()> {
    writeln!(std::io::stdout().lock(), "{line}")
}

/// JSON may hold some characters as they are that a terminal acts on. Escaped, they mean the same.
fn say_json(value: &impl serde::Serialize) -> std::io::Result<()> {
    let is_safe = |text: &str| matches!(printable(text), std::borrow::Cow::Borrowed(_));
    let line = serde_json::to_string(value)?;
    if is_safe(&line) {
        return say(line);
    }
    let escape = |c: char| if is_safe(&c.to_string()) { c.to_string() } else { format!("\\u{:04x}", u32::from(c)) };
    say(line.chars().map(escape).collect::<String>())
}

/// Writes a line to stderr, whoever wrote its text.
fn complain(text: &str) {
    let _ = writeln!(std::io::stderr().lock(), "dsh: {}", printable(text));
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
}
