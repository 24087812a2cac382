//! `sandbox-policy`: what a session may touch, from the config, its environment and its log.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dshd_kernel::{Ctx, Plugin};
use dshd_protocol::Env;
use dshd_protocol::events::{SandboxMode, SandboxModeChanged};
use dshd_seams::SessionRef;
use dshd_seams::prompt::{Part, SystemPrompt};
use dshd_seams::remote::Remote;
use dshd_seams::runtime::{Profile, Runtime};
use dshd_seams::sandbox::{Lists, NETWORK_GRANT, Places, Policy, Restrain, SECRETS, SandboxPolicy, Terms};
use dshd_seams::session::SessionOpened;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::git::Repo;
use crate::process::temp;

const PROTECTED: &str = include_str!("protected.txt");
/// A burst of calls shares one look at which listed paths are links.
const RECENT: Duration = Duration::from_millis(250);

/// A path starts at `/`, `~`, `$DSH_HOME`, another variable or else the workspace.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// The mode of new sessions, unless `DSH_PERMISSION_MODE` gives one. Absent: `read-only`.
    mode: Option<SandboxMode>,
    /// Absent: the session's directory.
    workspace_root: Option<PathBuf>,
    /// `DSH_NETWORK` overrides it.
    network: Network,
    /// More paths to make unreadable.
    secrets: Vec<String>,
    /// Built-in secrets to leave readable, such as `~/.npmrc`.
    readable: Vec<String>,
    /// More paths to keep read-only inside the workspace.
    protected: Vec<String>,
    /// More directories that `workspace-write` opens.
    writable: Vec<String>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Network {
    #[default]
    Deny,
    Allow,
}

struct Provider {
    config: Config,
    lists: Arc<Lists>,
    ctx: Ctx,
    recent: Mutex<Option<Recent>>,
}

/// The lists as they were last resolved, which takes over a hundred system calls.
struct Recent {
    at: Instant,
    env: Arc<Env>,
    root: PathBuf,
    policy: Policy,
    homes: Vec<PathBuf>,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("sandbox-policy", &[], |ctx, config: Config| async move {
        let [secrets, readable, protected, writable] =
            [&config.secrets, &config.readable, &config.protected, &config.writable].map(Vec::clone);
        let lists = Arc::new(Lists { secrets, readable, protected, writable });
        let provider = Arc::new(Provider { config, lists, ctx: ctx.clone(), recent: Mutex::default() });
        ctx.provide::<dyn SandboxPolicy>(provider.clone())?;
        let opener = provider.clone();
        ctx.hook(move |opened: Arc<SessionOpened>| {
            if opened.session.latest::<SandboxModeChanged>().is_none() {
                opened.session.log(&SandboxModeChanged { mode: opener.first_mode(opened.session.env()) });
            }
            async { Ok(None) }
        })?;
        let context =
            dshd_kernel::plugin("sandbox-context", &["systemPrompt"], move |ctx, _: dshd_kernel::NoConfig| {
                let provider = provider.clone();
                let part = Part::new("sandbox", 20, move |session| Some(provider.describe(session)));
                async move { Ok(ctx.service::<dyn SystemPrompt>()?.context(&ctx, part).map(drop)?) }
            });
        ctx.mount(context, serde_json::Value::Null)?;
        Ok(())
    })
}

impl SandboxPolicy for Provider {
    fn policy(&self, session: &SessionRef) -> Arc<Policy> {
        let (mode, network) = self.standing(session);
        let policy = Policy { mode, network, ..self.paths(session.env(), &self.root(&session.origin()), &self.lists) };
        Arc::new(match session.ctx().get::<dyn Remote>() {
            Some(remote) => Policy { workspace: self.root(&remote.workspace()), temp: None, ..policy },
            None => policy,
        })
    }

    fn initial(&self, env: &Arc<Env>, cwd: &Path) -> Arc<Policy> {
        let (mode, network) = (self.first_mode(env), self.has_network(env));
        self.adopt(env, Terms { mode, network, workspace: self.root(cwd), lists: self.lists.clone() })
    }

    fn adopt(&self, env: &Arc<Env>, Terms { mode, network, workspace, lists }: Terms) -> Arc<Policy> {
        Arc::new(Policy { mode, network, ..self.paths(env, &workspace, &lists) })
    }
}

impl Provider {
    fn first_mode(&self, env: &Env) -> SandboxMode {
        let chosen = env.get("DSH_PERMISSION_MODE").map(|word| {
            word.trim().to_ascii_lowercase().parse().unwrap_or_else(|error| {
                tracing::warn!("DSH_PERMISSION_MODE: {error}; the session is read-only");
                SandboxMode::ReadOnly
            })
        });
        chosen.or(self.config.mode).unwrap_or(SandboxMode::ReadOnly)
    }

    fn has_network(&self, env: &Env) -> bool {
        env.get("DSH_NETWORK")
            .map_or(self.config.network == Network::Allow, |word| word.trim().eq_ignore_ascii_case("allow"))
    }

    /// The mode, and whether the network is open.
    fn standing(&self, session: &SessionRef) -> (SandboxMode, bool) {
        let mode =
            session.latest::<SandboxModeChanged>().map_or_else(|| self.first_mode(session.env()), |last| last.mode);
        let granted = session.projection().grants.iter().any(|grant| grant == NETWORK_GRANT);
        (Restrain::apply(session, mode), granted || self.has_network(session.env()))
    }

    fn root(&self, cwd: &Path) -> PathBuf {
        self.config.workspace_root.as_ref().map_or_else(|| cwd.to_owned(), |root| cwd.join(root))
    }

    fn paths(&self, env: &Arc<Env>, root: &Path, lists: &Arc<Lists>) -> Policy {
        let fits = |recent: &Recent| {
            let is_alike = recent.root == root && Arc::ptr_eq(&recent.env, env) && recent.policy.lists == *lists;
            is_alike && recent.at.elapsed() < RECENT
        };
        let recent = self.recent.lock().take().filter(fits).unwrap_or_else(|| self.resolve(env, root, lists));
        let mut policy = recent.policy.clone();
        if let Some(repo) = Repo::around(&policy.workspace) {
            repo.controls(&mut |path, _| policy.git_controls.push(path));
            // A repository of dotfiles above the workspace is not this project's.
            let holds_home = recent.homes.iter().any(|home| home.starts_with(&repo.worktree));
            let needed = !repo.common_dir.starts_with(&policy.workspace) && !holds_home && repo.is_genuine();
            policy.git_store = needed.then_some(repo.common_dir);
        }

        *self.recent.lock() = Some(recent);
        policy
    }

    fn resolve(&self, env: &Arc<Env>, root: &Path, lists: &Arc<Lists>) -> Recent {
        fn entries(list: &[String]) -> impl Iterator<Item = &str> {
            list.iter().map(String::as_str)
        }
        let (runtime, profile) = (self.ctx.get::<Runtime>(), self.ctx.get::<Profile>());
        let places = Places::new(env, runtime.as_ref().map(|runtime| runtime.home.as_path()), root);
        let mut policy = Policy { lists: lists.clone(), ..Policy::read_only(&places, SECRETS.lines()) };
        let readable = places.resolve(entries(&lists.readable));
        policy.secrets.retain(|secret| !readable.contains(secret));
        policy.secrets.extend(places.resolve(entries(&lists.secrets)));

        policy.temp = Some(temp::of(&policy.workspace));
        policy.writable = places.resolve(entries(&lists.writable));
        policy.writable.retain(|dir| dir.is_dir() && dir.canonicalize().is_ok_and(|real| real == *dir));

        let own =
            profile.iter().flat_map(|profile| &profile.files).chain(runtime.iter().flat_map(|runtime| &runtime.socket));
        let own = own.filter_map(|path| path.to_str());
        let mut protected = places.resolve(PROTECTED.lines().chain(entries(&lists.protected)).chain(own));
        protected.retain(|path| {
            !policy.workspace.starts_with(path)
                && policy.roots().any(|root| path.starts_with(root) || root.starts_with(path))
        });
        policy.protected = protected;

        Recent { at: Instant::now(), env: env.clone(), root: root.to_owned(), policy, homes: places.homes }
    }

    fn describe(&self, session: &SessionRef) -> String {
        let (mode, network) = self.standing(session);
        let files = match mode {
            SandboxMode::DangerFullAccess => return "Sandbox: none.".into(),
            SandboxMode::ReadOnly => "no file can be written".into(),
            SandboxMode::WorkspaceWrite => format!(
                "you can write in {} and in $TMPDIR (not /tmp itself), but not git hooks or git config",
                self.root(&session.workspace()).display()
            ),
        };
        let network = if network { "open" } else { "closed, except loopback among your own commands" };
        format!("Sandbox: {mode}; {files}. The network is {network}.")
    }
}
