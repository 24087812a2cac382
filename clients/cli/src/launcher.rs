//! The flags that every command takes, and the connection that they lead to.

use std::{os::unix::process::CommandExt, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context, Result};
use dshd_client::{Client, daemon, remote::Remote};
use dshd_protocol::{
    Env, Method, PROTOCOL_VERSION, VERSION,
    events::{ModelChoice, SandboxMode},
    methods::{Capabilities, Initialize, Program, Settings},
};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Session options")]
pub struct Launcher {
    /// The profile whose plugins to run
    #[arg(long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// First make that profile anew, as a copy of this shipped one
    #[arg(long, global = true, value_name = "NAME", requires = "profile")]
    pub from_default_profile: Option<String>,
    /// A patch file to apply last; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    pub patch: Vec<PathBuf>,
    /// deepseek-official, anthropic, openai or a route from the config [default: by the key that is set]
    #[arg(long, global = true, value_name = "NAME")]
    pub provider: Option<String>,
    /// The model's name at that provider
    #[arg(long, global = true, value_name = "NAME")]
    pub model: Option<String>,
    /// How hard the model thinks: off, low, high or max
    #[arg(long, global = true, value_name = "EFFORT")]
    pub reasoning_effort: Option<String>,
    /// The model endpoint, such as a gateway or a local server
    #[arg(long, global = true, value_name = "URL")]
    pub base_url: Option<String>,
    /// read-only, workspace-write or danger-full-access
    #[arg(long, global = true, value_name = "MODE")]
    pub permission_mode: Option<SandboxMode>,
    /// Let commands use the network
    #[arg(long, global = true)]
    pub allow_network: bool,
    /// Use the daemon on another machine, through ssh; sessions start in DIR there [default: $DSH_REMOTE]
    #[arg(long, global = true, value_name = "HOST[:DIR]", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub remote: Option<String>,
}

impl Launcher {
    /// This process's environment, with the flags that a session reads from there.
    pub fn env(&self) -> Env {
        let mut env = Env::current();
        env.0.extend(self.overrides());
        env
    }

    fn overrides(&self) -> impl Iterator<Item = (String, String)> {
        let overrides = [
            ("DSH_BASE_URL", self.base_url.clone()),
            ("DSH_PERMISSION_MODE", self.permission_mode.map(|mode| mode.to_string())),
            ("DSH_NETWORK", self.allow_network.then(|| "allow".into())),
        ];
        overrides.into_iter().filter_map(|(name, value)| Some((name.into(), value?)))
    }

    pub fn model(&self) -> ModelChoice {
        let (provider, model, reasoning_effort) =
            (self.provider.clone(), self.model.clone(), self.reasoning_effort.clone());
        ModelChoice { provider, model, reasoning_effort, max_tokens: None }
    }

    /// The `initialize` that carries these flags.
    pub fn hello(&self, capabilities: Capabilities) -> Result<Initialize> {
        let cwd = std::env::current_dir().context("the current directory is gone")?;
        let text = |path: &PathBuf| path.to_str().map(String::from).with_context(|| format!("{path:?} is not Unicode"));
        let patch_files = self.patch.iter().map(text).collect::<Result<_>>()?;
        Ok(Initialize {
            protocol_version: Some(PROTOCOL_VERSION),
            client: Some(Program { name: "dsh".into(), version: Some(VERSION.into()) }),
            capabilities,
            profile: self.profile.clone(),
            defaults: Settings {
                env: Some(Arc::new(self.env())),
                extra_env: None,
                cwd: Some(text(&cwd)?),
                patch_files,
                model: self.model(),
                overlay: Vec::new(),
            },
        })
    }

    /// Makes one call, through [`Self::with_client`].
    pub async fn call<M: Method>(&self, params: M) -> Result<M::Result> {
        self.with_client(async |client| Ok(client.call(&params).await?)).await
    }

    /// Runs `work` on the shared daemon if it runs, else on a private runtime that is gone afterwards.
    pub async fn with_client<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        let hello = self.hello(Capabilities::default())?;
        let client = Client::any(&Env::current(), &self.runtime_args()).await?;
        let session = async {
            let theirs = client.call(&hello).await?.server_info.version.unwrap_or_default();
            if theirs != VERSION {
                crate::warn(&[format!(
                    "the daemon is version {theirs} and dsh is {VERSION}; `dsh daemon restart` updates it"
                )]);
            }
            work(&client).await
        };
        let result = session.await;
        client.close().await?;
        result
    }

    /// Serves the protocol on stdio, from the daemon of another machine.
    pub async fn bridge(&self, mut remote: Remote) -> Result<ExitCode> {
        remote.defaults = serde_json::from_value(serde_json::to_value(self.hello(Capabilities::default())?)?)?;
        crate::daemon::bridge(remote.connect().await?).await
    }

    /// Replaces this process with `dshd`.
    pub fn become_runtime(&self, args: &[&str]) -> Result<ExitCode> {
        let mut command = std::process::Command::new(daemon::program());
        let flags =
            [("--provider", &self.provider), ("--model", &self.model), ("--reasoning-effort", &self.reasoning_effort)];
        command.args(flags.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value.as_ref()?))));
        let error = command.args(self.runtime_args()).args(args).envs(self.overrides()).exec();
        Err(daemon::cannot_run(&daemon::program(), error).into())
    }

    /// A private runtime gets the layers on its command line, so that they reach the daemon's own rows too.
    pub fn runtime_args(&self) -> Vec<std::ffi::OsString> {
        let profile = self.profile.iter().flat_map(|name| ["--profile".into(), name.into()]);
        profile.chain(self.patch.iter().flat_map(|file| ["--patch".into(), file.into()])).collect()
    }
}
