//! `bash-sandbox`: runs scripts with bash, through the `sandbox` and `subprocess` services.

use std::sync::Arc;
use std::time::Duration;

use dshd_kernel::Plugin;
use dshd_seams::remote::Remote;
use dshd_seams::runtime::{Profile, Runtime};
use dshd_seams::shell::{Left, Ran, Script, Shell};
use dshd_seams::subprocess::{Child, Command, Limits, SpawnError, Streams, subprocess};
use dshd_seams::{CancellationToken, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

/// Linux takes no single argument of 128 KiB or more.
const MAX_ARGUMENT: usize = 100_000;
/// All arguments and the environment together usually get 2 MiB.
const MAX_SCRIPT: usize = 1_500_000;

/// Nothing may wait for a person or draw for one.
const UNATTENDED: [(&str, &str); 7] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DSH_SHELL", "1"),
];

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// For a call that names no timeout.
    timeout_ms: u64,
    max_timeout_ms: u64,
    /// How much of the end of each stream is kept.
    max_output_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { timeout_ms: 120_000, max_timeout_ms: 600_000, max_output_bytes: 64_000 }
    }
}

struct Bash {
    config: Config,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("bash-sandbox", &["subprocess"], |ctx, config: Config| async move {
        ctx.provide::<dyn Shell>(Arc::new(Bash { config }))?;
        Ok(())
    })
}

#[async_trait]
impl Shell for Bash {
    async fn start(&self, script: &Script, streams: Streams) -> Result<Child, SpawnError> {
        subprocess(&script.session)?.spawn(Some(&script.session), command(script, streams)?).await
    }

    async fn run(
        &self,
        script: &Script,
        timeout: Option<Duration>,
        cancel: &CancellationToken,
    ) -> Result<Ran, SpawnError> {
        Ok(self.attend(script, timeout, cancel, false).await?.unwrap_or_else(|_| unreachable!("it was not to be left")))
    }

    async fn run_or_leave(
        &self,
        script: &Script,
        timeout: Option<Duration>,
        cancel: &CancellationToken,
    ) -> Result<Result<Ran, Left>, SpawnError> {
        self.attend(script, timeout, cancel, true).await
    }
}

impl Bash {
    async fn attend(
        &self,
        script: &Script,
        timeout: Option<Duration>,
        cancel: &CancellationToken,
        may_leave: bool,
    ) -> Result<Result<Ran, Left>, SpawnError> {
        let Config { timeout_ms, max_timeout_ms, max_output_bytes } = self.config;
        let timeout = timeout.unwrap_or(Duration::from_millis(timeout_ms)).min(Duration::from_millis(max_timeout_ms));
        let limits = Limits { timeout, may_leave, max_output_bytes, spill_dir: script.policy.temp.clone() };
        subprocess(&script.session)?.run(Some(&script.session), command(script, Streams::Output)?, limits, cancel).await
    }
}

fn command(script: &Script, streams: Streams) -> Result<Command, SpawnError> {
    let Script { session, policy, .. } = script;
    let mut command =
        Command { streams, ..Command::new(session.ctx(), argv(&script.text)?, script.cwd.clone(), session.env()) };
    let mut set = |name: &str, value: &str| command.env.insert(name.into(), value.into());
    UNATTENDED.iter().for_each(|(name, value)| drop(set(name, value)));
    set("DSH_SESSION_ID", session.id());
    if let (Some(runtime), Some(profile)) = (session.ctx().get::<Runtime>(), session.ctx().get::<Profile>())
        && session.ctx().get::<dyn Remote>().is_none()
    {
        set("DSH_HOME", &runtime.home.to_string_lossy());
        set("DSH_PROFILE", &profile.name);
        set("DSH_PROFILE_DIR", &runtime.home.join("profiles").join(&profile.name).to_string_lossy());
    }
    command.under(policy, session.ctx())
}

fn argv(mut script: &str) -> Result<Vec<String>, SpawnError> {
    if script.contains('\0') {
        return Err(SpawnError::Program("the command holds a NUL character; write it as \\0 with printf".into()));
    }
    if script.len() > MAX_SCRIPT {
        let message =
            format!("the command has {} bytes, over the limit of {MAX_SCRIPT}; put it in a file", script.len());
        return Err(SpawnError::Program(message));
    }
    // In an environment that comes from sshd, bash would otherwise read ~/.bashrc.
    let mut argv = vec!["bash".to_owned(), "--norc".into(), "-c".into()];
    if script.len() > MAX_ARGUMENT {
        argv.extend([r#"IFS=; eval "IFS=$' \t\n'; set --; $*""#.into(), "bash".into()]);
    } else {
        argv.push("--".into());
    }
    loop {
        let (piece, rest) = script.split_at(script.floor_char_boundary(MAX_ARGUMENT));
        argv.push(piece.into());
        script = rest;
        if script.is_empty() {
            return Ok(argv);
        }
    }
}
