//! The row's config. A slip in it must not leave a session on this machine, so an unknown key is an error.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

/// At most one of `ssh`, `docker`, `kubectl`, `command` and `e2b`. An empty config keeps sessions on this machine.
#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// A host, as `ssh` takes it.
    #[serde(deserialize_with = "given")]
    pub ssh: Option<String>,
    /// A running container.
    #[serde(deserialize_with = "given")]
    pub docker: Option<String>,
    /// A pod, or anything else that `kubectl exec` takes.
    #[serde(deserialize_with = "given")]
    pub kubectl: Option<String>,
    /// Any program, with its arguments, that runs `dshd --worker` on its own stdin and stdout.
    #[serde(deserialize_with = "given")]
    pub command: Option<Vec<String>>,
    #[serde(deserialize_with = "given")]
    pub e2b: Option<E2b>,
    /// Options for `ssh`, `docker exec` or `kubectl exec`.
    pub args: Vec<String>,
    /// The `dshd` there. Absent: the one on its PATH; E2B is sent a copy of ours.
    pub program: Option<String>,
    /// An absolute path there. Absent: the path of the session's directory here; for E2B, `/home/user/workspace`.
    pub workspace: Option<PathBuf>,
    /// Variables for commands there. No others are sent.
    pub env: BTreeMap<String, String>,
    /// Variables for the program that connects, which otherwise gets none that is named like a secret.
    pub client_env: BTreeMap<String, String>,
    /// A link that is silent for this long is taken for dead, by both ends.
    pub silence_ms: u64,
    pub connect_timeout_ms: u64,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct E2b {
    pub template: String,
    /// A sandbox of your own, which is used by all sessions and never killed.
    pub sandbox_id: Option<String>,
    /// Absent: the template's default user.
    pub user: Option<String>,
    /// A build of `dshd` to send in place of the running one.
    pub upload: Option<PathBuf>,
    /// How long a sandbox is kept after its session's last step, or after the daemon has died.
    pub idle_ms: u64,
    pub api_key_env: String,
    /// Absent: `E2B_API_URL`, or the API of `E2B_DOMAIN` or of e2b.app.
    pub api_url: Option<String>,
    /// Absent: `E2B_SANDBOX_URL`, or where the API says that the sandbox is.
    pub sandbox_url: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        let (ssh, docker, kubectl, command, e2b, args, program, workspace, env, client_env) = Default::default();
        let (silence_ms, connect_timeout_ms) = (30_000, 120_000);
        Self {
            ssh,
            docker,
            kubectl,
            command,
            e2b,
            args,
            program,
            workspace,
            env,
            client_env,
            silence_ms,
            connect_timeout_ms,
        }
    }
}

impl Default for E2b {
    fn default() -> Self {
        let (sandbox_id, user, upload, api_url, sandbox_url) = Default::default();
        let (template, api_key_env) = ("base".into(), "E2B_API_KEY".into());
        Self { template, sandbox_id, user, upload, idle_ms: 1_800_000, api_key_env, api_url, sandbox_url }
    }
}

/// Refuses a key that was left without a value.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(source: D) -> Result<Option<T>, D::Error> {
    T::deserialize(source).map(Some)
}

impl Config {
    /// The machine, in words for the user. `None` for this one.
    pub fn machine(&self) -> Result<Option<String>, String> {
        let targets =
            [("ssh", "", &self.ssh), ("docker", "container ", &self.docker), ("kubectl", "pod ", &self.kubectl)];
        let mut names = Vec::new();
        for (key, kind, target) in targets.into_iter().filter_map(|(key, kind, it)| Some((key, kind, it.as_ref()?))) {
            if target.is_empty() || target.starts_with('-') || target.contains(char::is_whitespace) {
                return Err(format!("`{key}` takes one name, not {target:?}; options go in `args`"));
            }
            names.push(format!("{kind}{target}"));
        }
        if let Some(command) = &self.command {
            names.push(format!("the machine of `{}`", command.first().ok_or("`command` must name a program")?));
        }
        names.extend(self.e2b.as_ref().map(|_| "the E2B sandbox".into()));
        if self.workspace.as_ref().is_some_and(|path| !path.is_absolute()) {
            return Err("`workspace` must be an absolute path on the other machine".into());
        }
        if self.silence_ms < 100 {
            return Err("`silenceMs` must be at least 100".into());
        }
        match names.len() {
            0 if *self == Self::default() => Ok(None),
            1 => Ok(names.pop()),
            _ => Err("give exactly one of `ssh`, `docker`, `kubectl`, `command` and `e2b`".into()),
        }
    }

    pub fn workspace(&self) -> Option<PathBuf> {
        let default = || self.e2b.as_ref().map(|_| "/home/user/workspace".into());
        self.workspace.as_ref().map(|path| path.components().collect()).or_else(default)
    }

    /// For how long an idle session keeps a machine that is made for it.
    pub fn idle_life(&self) -> Option<Duration> {
        self.e2b.as_ref().filter(|e2b| e2b.sandbox_id.is_none()).map(|e2b| Duration::from_millis(e2b.idle_ms))
    }
}
