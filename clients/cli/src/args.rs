//! The command line. Upstream's form, `dsh [--profile] NAME [app args]`, is brought into ours, `dsh COMMAND`.

use std::{
    ffi::OsString,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use dshd_protocol::{Env, paths};

use crate::{batch, daemon, headless, inspect, launcher::Launcher, plugin, sessions, terminal};

/// The commands that are profiles too, each with the bundle by which a user's own profile asks for it.
const APPS: [(&str, &str); 4] = [
    ("acp", "@deepseek-ai/dsh-acp-app"),
    ("headless", "@deepseek-ai/dsh-headless"),
    ("sdk", "@deepseek-ai/dsh-sdk-app"),
    ("web", "@deepseek-ai/dsh-web-app"),
];

/// A coding agent: it reads, edits and runs commands in a sandbox, and logs every step.
#[derive(Parser)]
#[command(name = "dsh", version)]
pub struct Args {
    #[command(flatten)]
    pub terminal: terminal::Flags,
    #[command(flatten)]
    pub launcher: Launcher,
    #[command(flatten)]
    pub dump: inspect::Dump,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a session in the terminal (the default)
    Chat {
        /// The first prompt
        prompt: Vec<String>,
    },
    /// Open a session in the terminal, beside its other clients
    Attach {
        /// Its id, or the start of it [default: the one that is running, or the latest of this directory]
        session: Option<String>,
    },
    /// Run one task and print the answer
    Headless(headless::Args),
    /// Run a file of tasks side by side, each in its own workspace
    Batch(batch::Args),
    /// Serve the protocol on stdio, as upstream's SDK expects
    Sdk,
    /// Serve an editor over the Agent Client Protocol
    Acp,
    /// Serve the web client, and open it in a browser
    Web(dshd_browser::Args),
    /// List, read, search, export, import, fork, rename or delete sessions
    Sessions(sessions::Args),
    /// Print, follow, verify or repair the log of a session, or print one of its requests
    Log(sessions::log::Args),
    /// Show tokens and cost by session, project, model or day
    Usage(sessions::usage::Args),
    /// Show the budgets, or set a session's
    Budget(sessions::usage::BudgetArgs),
    #[command(flatten)]
    Past(crate::past::Command),
    /// Start, stop or look at the shared daemon
    #[command(subcommand)]
    Daemon(daemon::Command),
    /// Bridge stdio to the shared daemon, starting it if needed
    Connect,
    /// List, add, remove or start writing plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Check the config, the sandbox, the key and the endpoint
    Doctor(inspect::DoctorArgs),
    /// Run a program under the sandbox policy, as the agent's commands run
    Sandbox {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Print the completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a directory
    Man { directory: PathBuf },
}

impl Command {
    /// Whether it needs more of the daemon's machine than the protocol gives.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Plugin(command) => !matches!(command, plugin::Command::List { .. }),
            command => matches!(command, Self::Batch(_) | Self::Daemon(_) | Self::Sandbox { .. }),
        }
    }
}

pub fn parse() -> Result<Args> {
    match Args::try_parse_from(with_command(std::env::args_os().collect())) {
        Ok(args) => Ok(args),
        Err(error) if !error.use_stderr() => error.exit(),
        // Upstream exits with 1, where clap would with 2.
        Err(error) => anyhow::bail!("{}", error.to_string().trim_start_matches("error: ").trim_end()),
    }
}

pub fn usage() -> Result<ExitCode> {
    eprint!("{}", Args::command().render_help());
    Ok(ExitCode::FAILURE)
}

pub fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "dsh", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(directory: &Path) -> Result<ExitCode> {
    let written =
        std::fs::create_dir_all(directory).and_then(|()| clap_mangen::generate_to(Args::command(), directory));
    written.map(|()| ExitCode::SUCCESS).with_context(|| format!("cannot write to {}", directory.display()))
}

/// Names the command where only a profile is named, and the profile where an app is.
fn with_command(mut args: Vec<OsString>) -> Vec<OsString> {
    let cli = Args::command();
    let takes_value = |word: &str| {
        cli.get_arguments().any(|flag| flag.get_action().takes_values() && flag.get_long() == word.strip_prefix("--"))
    };
    let word = |at: usize| args.get(at).map(|word| word.to_string_lossy().into_owned());
    let (mut at, mut profile) = (1, None);
    // A profile that is about to be made has no folder to say which app it is.
    let template = (1..args.len()).find_map(|at| match word(at)?.strip_prefix("--from-default-profile")? {
        "" => word(at + 1),
        rest => rest.strip_prefix('=').map(String::from),
    });
    let app_of = |profile: &str| app_of(template.as_deref().unwrap_or(profile));
    while let Some(flag) = word(at).filter(|word| word.starts_with('-') && word != "-" && word != "--") {
        let named = if flag == "--profile" { word(at + 1) } else { flag.strip_prefix("--profile=").map(String::from) };
        profile = named.or(profile);
        at += if takes_value(&flag) { 2 } else { 1 };
    }
    let first = word(at).unwrap_or_default();
    let is_app = |name: &str| APPS.iter().any(|(app, _)| *app == name);
    let is_command = cli.find_subcommand(&first).is_some() || first == "help";
    let is_profile =
        || !first.is_empty() && (template.is_some() || first.starts_with("sdk-") || profile_directory(&first).is_dir());
    let command = match profile {
        Some(profile) if is_app(&profile) || !is_command => app_of(&profile).into(),
        Some(_) => args.remove(at),
        None if is_app(&first) => {
            let is_named =
                args.iter().any(|word| word.to_str().is_some_and(|word| word.split('=').next() == Some("--profile")));
            let command = args.remove(at);
            args.splice(1..1, (!is_named).then(|| format!("--profile={first}").into()));
            command
        }
        None if !is_command && is_profile() => {
            args[at] = format!("--profile={first}").into();
            app_of(&first).into()
        }
        None => return args,
    };
    args.insert(1, command);
    args
}

fn profile_directory(name: &str) -> PathBuf {
    paths::home(&Env::current()).join("profiles").join(name)
}

/// A profile that asks for no app is served on stdio, since that is how the SDK launches one.
fn app_of(profile: &str) -> &'static str {
    let named = APPS.iter().find(|(app, _)| *app == profile).or_else(|| {
        let manifest = std::fs::read_to_string(profile_directory(profile).join("package.json")).ok()?;
        APPS.iter().find(|(_, bundle)| manifest.contains(&format!("\"{bundle}\"")))
    });
    named.map_or("sdk", |(app, _)| app)
}
