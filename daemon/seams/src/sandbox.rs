//! What a session's commands and file tools may touch, and how a call asks for more.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use dshd_protocol::{Env, events::SandboxMode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Session, SessionRef,
    approval::{ApprovalRequest, require_with_hint},
    runtime::Runtime,
    subprocess::{Command, SpawnError},
    tools::{Call, ToolError},
};

services!("sandboxPolicy" => dyn SandboxPolicy, "sandbox" => dyn Sandbox);

/// The grant that opens the network. Once it is allowed for the session, every policy of that session has the network.
pub const NETWORK_GRANT: &str = "sandbox:network";

/// Unreadable unless a patch says otherwise.
pub const SECRETS: &str = include_str!("sandbox/secrets.txt");

/// Consumers call [`Policy::of`], which also covers the case that this service is missing.
pub trait SandboxPolicy: Send + Sync + 'static {
    /// The policy now. Its mode is the session's last `sandbox/mode` event, as [`Restrain::apply`] leaves it.
    fn policy(&self, session: &SessionRef) -> Arc<Policy>;

    /// The policy that a new session would start with.
    fn initial(&self, env: &Arc<Env>, cwd: &Path) -> Arc<Policy>;

    /// What another machine's policy comes to on this one, with this machine's home, secrets and repository.
    fn adopt(&self, env: &Arc<Env>, terms: Terms) -> Arc<Policy>;
}

pub trait Sandbox: Send + Sync + 'static {
    /// Changes the command so that it either runs within the policy or fails to start.
    fn confine(&self, command: Command, policy: Arc<Policy>) -> Result<Command, SpawnError>;
}

/// A plugin that answers holds the session to `read-only`, whatever its mode is.
pub struct Restrain(pub SessionRef);

event!(Signal "sandbox/restrain": Restrain, Answer = ());

impl Restrain {
    /// The mode that holds for a session which is set to `mode`. A listener that fails restrains it.
    pub fn apply(session: &SessionRef, mode: SandboxMode) -> SandboxMode {
        if matches!(session.ctx().bail(&Self(session.clone())), Ok(None)) { mode } else { SandboxMode::ReadOnly }
    }
}

/// Every path is absolute. Compare it with real paths only, such as that of an opened file.
///
/// Of a remote session's policy, only the [`Terms`] hold where its files are. Its secrets are this machine's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub mode: SandboxMode,
    pub network: bool,
    pub workspace: PathBuf,
    /// The commands' `$TMPDIR`. It may not exist yet.
    pub temp: Option<PathBuf>,
    /// Further directories that `workspace-write` opens.
    pub writable: Vec<PathBuf>,
    /// Unreadable, with all that is below them.
    pub secrets: Vec<PathBuf>,
    /// Read-only even inside a writable directory, because they run later outside the sandbox.
    pub protected: Vec<PathBuf>,
    /// The same, for the config files and hook directories of the workspace's repository.
    pub git_controls: Vec<PathBuf>,
    /// That repository's store, if it lies outside the workspace. Commands may write there, so that git works.
    pub git_store: Option<PathBuf>,
    /// What the config added to the lists above.
    pub lists: Arc<Lists>,
}

/// Paths as the config spells them.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lists {
    pub secrets: Vec<String>,
    pub readable: Vec<String>,
    pub protected: Vec<String>,
    pub writable: Vec<String>,
}

/// The part of a policy that does not depend on a machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub mode: SandboxMode,
    pub network: bool,
    pub workspace: PathBuf,
    pub lists: Arc<Lists>,
}

/// Why the policy refuses a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("it holds secrets")]
    Secret,
    #[error("it decides what runs later outside the sandbox")]
    Protected,
    #[error("it is outside the workspace and $TMPDIR")]
    Outside,
    #[error("the session is read-only")]
    ReadOnly,
}

/// The arguments with which a call asks for more than the session has. Flatten it into a tool's own.
#[derive(Debug, Default, Deserialize)]
pub struct Escalation {
    pub sandbox_permissions: Option<Permission>,
    pub justification: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Permission {
    Network,
    #[serde(untagged)]
    Mode(SandboxMode),
}

impl Policy {
    /// The session's policy; with no provider, `read-only` and the default secrets.
    pub fn of(session: &SessionRef) -> Arc<Self> {
        match session.ctx().get::<dyn SandboxPolicy>() {
            Some(provider) => provider.policy(session),
            None => {
                let home = session.ctx().get::<Runtime>().map(|runtime| runtime.home.clone());
                let places = Places::new(session.env(), home.as_deref(), &session.workspace());
                Arc::new(Self::read_only(&places, SECRETS.lines()))
            }
        }
    }

    pub fn read_only<'a>(places: &Places, secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            mode: SandboxMode::ReadOnly,
            network: false,
            workspace: places.workspace.clone(),
            temp: None,
            writable: Vec::new(),
            secrets: places.resolve(secrets),
            protected: Vec::new(),
            git_controls: Vec::new(),
            git_store: None,
            lists: Arc::default(),
        }
    }

    pub fn terms(&self) -> Terms {
        Terms { mode: self.mode, network: self.network, workspace: self.workspace.clone(), lists: self.lists.clone() }
    }

    pub fn is_confined(&self) -> bool {
        self.mode != SandboxMode::DangerFullAccess
    }

    /// The directories that `workspace-write` opens to commands and file tools alike.
    pub fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.workspace).chain(&self.temp).chain(&self.writable)
    }

    /// Makes no system call, so it can be asked for each file of a search.
    pub fn check_read(&self, real: &Path) -> Result<(), Denial> {
        // These hold the daemon's environment and memory, and a disk's device holds every file.
        let kernel = || real.starts_with("/proc") && real.iter().nth(2).is_some_and(is_process_or_core);
        let device = || real.starts_with("/dev") && !real.starts_with("/dev/shm") && real != Path::new("/dev/null");
        let secret = self.is_confined() && (covers(&self.secrets, real) || kernel() || device());
        if secret { Err(Denial::Secret) } else { Ok(()) }
    }

    /// For a file that does not exist yet, pass the real path of its nearest directory followed by the rest.
    pub fn check_write(&self, real: &Path) -> Result<(), Denial> {
        match self.mode {
            SandboxMode::DangerFullAccess => return Ok(()),
            SandboxMode::ReadOnly => return Err(Denial::ReadOnly),
            SandboxMode::WorkspaceWrite => (),
        }
        let inside = self.roots().find_map(|root| real.strip_prefix(root).ok()).ok_or(Denial::Outside)?;
        self.check_read(real)?;
        let in_git = inside.iter().any(|name| name.eq_ignore_ascii_case(".git")) && !real.ends_with("info/exclude");
        let protected = in_git || covers(&self.protected, real) || covers(&self.git_controls, real);
        if protected { Err(Denial::Protected) } else { Ok(()) }
    }

    /// The lines that mark a refused file access in a tool's result, and say what would allow it.
    pub fn file_notice(&self, session: &dyn Session) -> String {
        let (narrow, wide) = (SandboxMode::WorkspaceWrite, SandboxMode::DangerFullAccess);
        let needed = if self.mode < narrow { narrow } else { wide };
        self.notice(session, "file", &needed.to_string(), &format!("--permission-mode {needed} or DSH_PERMISSION_MODE"))
    }

    pub fn network_notice(&self, session: &dyn Session) -> String {
        self.notice(session, "network", "network", "--allow-network or DSH_NETWORK=allow")
    }

    fn notice(&self, session: &dyn Session, kind: &str, permission: &str, flag: &str) -> String {
        let mut notice = format!(
            "[sandbox: {kind} access denied under {} mode]\n[sandbox: escalation available — if the task needs it, \
             repeat the call with sandbox_permissions \"{permission}\" and a justification]",
            self.mode
        );
        if !session.is_attended() {
            notice += &format!("\n[sandbox: nobody is here to approve; the user can allow it with {flag}]");
        }
        notice
    }
}

fn covers(paths: &[PathBuf], real: &Path) -> bool {
    paths.iter().any(|path| real.starts_with(path))
}

fn is_process_or_core(name: &std::ffi::OsStr) -> bool {
    name == "kcore" || name.as_encoded_bytes().iter().all(u8::is_ascii_digit)
}

/// The real directories from which the paths in a policy's config start.
pub struct Places {
    pub workspace: PathBuf,
    /// `$HOME`, and the daemon's own if that differs.
    pub homes: Vec<PathBuf>,
    pub dsh_homes: Vec<PathBuf>,
    env: Arc<Env>,
}

impl Places {
    pub fn new(env: &Arc<Env>, dsh_home: Option<&Path>, workspace: &Path) -> Self {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| workspace.join(path));
        let both = |session: Option<&str>, daemon: Option<&Path>| {
            let mut paths: Vec<_> = session.map(Path::new).into_iter().chain(daemon).collect();
            paths.dedup();
            paths.into_iter().map(real).collect()
        };
        let homes = both(env.get("HOME"), std::env::home_dir().as_deref());
        Self { workspace: real(workspace), homes, dsh_homes: both(env.get("DSH_HOME"), dsh_home), env: env.clone() }
    }

    /// An entry starts at `/`, `~`, `$DSH_HOME`, another variable or else the workspace. A link stands for itself and
    /// for where it leads. Blank entries, comments and entries of unset variables give nothing.
    pub fn resolve<'a>(&self, entries: impl IntoIterator<Item = &'a str>) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for entry in entries.into_iter().filter(|entry| !entry.is_empty() && !entry.starts_with('#')) {
            let (first, rest) = entry.split_once('/').unwrap_or((entry, ""));
            let mut add = |start: &Path, rest: &str| {
                let path = if rest.is_empty() { start.to_owned() } else { start.join(rest) };
                let target = path.exists().then(|| path.canonicalize().ok()).flatten().filter(|target| *target != path);
                paths.extend(std::iter::once(path).chain(target));
            };
            match (first, first.strip_prefix('$')) {
                ("~" | "$HOME", _) => self.homes.iter().for_each(|home| add(home, rest)),
                ("$DSH_HOME", _) => self.dsh_homes.iter().for_each(|home| add(home, rest)),
                (_, Some(name)) => self.env.get(name).into_iter().for_each(|dir| add(&self.workspace.join(dir), rest)),
                _ => add(&self.workspace, entry),
            }
        }
        paths
    }
}

impl Escalation {
    /// Adds the two arguments to a tool's JSON Schema. Only a tool that runs programs offers the `network`.
    pub fn extend(mut parameters: Value, network: bool) -> Value {
        let permissions = &["network", "workspace-write", "danger-full-access"][usize::from(!network)..];
        let description = "Only after the sandbox denied this call: the least that it needs. The user is asked.";
        parameters["properties"]["sandbox_permissions"] =
            json!({"type": "string", "enum": permissions, "description": description});
        parameters["properties"]["justification"] =
            json!({"type": "string", "description": "With sandbox_permissions: why, in a sentence for the user."});
        parameters
    }

    /// The policy for this one call. The user is asked only if it is wider than the session's, and is shown `command`
    /// or `diff`.
    pub async fn policy(
        &self,
        call: &Arc<Call>,
        command: Option<String>,
        diff: Option<String>,
    ) -> Result<Arc<Policy>, ToolError> {
        let policy = Policy::of(&call.session);
        let (wider, what, flag) = match self.sandbox_permissions {
            Some(Permission::Network) if policy.is_confined() && !policy.network => {
                (Policy { network: true, ..Policy::clone(&policy) }, "network".into(), "--allow-network".into())
            }
            Some(Permission::Mode(mode)) if mode > policy.mode => {
                (Policy { mode, ..Policy::clone(&policy) }, mode.to_string(), format!("--permission-mode {mode}"))
            }
            _ => return Ok(policy),
        };
        let why = self.justification.as_deref().map(str::trim).filter(|why| !why.is_empty());
        let why = why.ok_or_else(|| ToolError::invalid_args("sandbox_permissions needs a justification"))?;
        let (reason, grant) = (format!("escalate sandbox to {what}: {why}"), format!("sandbox:{what}"));
        let request = ApprovalRequest { call: call.clone(), reason, grant, command, diff };
        require_with_hint(request, &format!("The user can allow it with {flag}.")).await?;
        Ok(Arc::new(wider))
    }
}
