//! One mounted tree, and how it follows its files.

use std::{
    hash::{Hash, Hasher},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use dshd_kernel::{
    Ctx, Effect, Next, Provision,
    loader::{Catalog, Composition, Problem, Row, Tree},
};
use dshd_protocol::{Error, ErrorKind};
use dshd_seams::{
    CancellationToken,
    agent::PreStep,
    runtime::{Profile, Scene},
    tools::{Decision, PreExecute},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::Xxh3Default;

use super::{Recipe, bad, trees::Library};

/// In the middle of a save a patch is empty or missing, which is valid and would lift its restrictions. So an edit
/// counts once the files have stayed the same for this long, or at the last of so many looks.
const QUIET: Duration = Duration::from_millis(80);
const MAX_LOOKS: u8 = 10;

/// Without these rows nothing can run, or it would on the wrong machine or past its limits. Any other that fails to
/// start is only a warning, as it is upstream.
const REQUIRED: [&str; 6] = ["agent-loop", "tools", "session-persistence-jsonl", "remote", "budget", "daily-budget"];
const OUTGROWN: &str = "sessions with different environments share these plugins, and the edit reads the environment; \
    it applies to this session from the next prompt that finds it at rest";

/// What a recipe came to when its files were read.
pub struct Plan {
    pub recipe: Recipe,
    pub fingerprint: u64,
    pub files: Vec<PathBuf>,
    pub rows: Composition,
    /// The entries that had no effect.
    pub skipped: Vec<String>,
}

/// A tree, which unmounts with its last session.
pub struct Mounted {
    pub ctx: Ctx,
    library: Arc<Library>,
    profile: Provision,
    tree: OnceCell<Tree>,
    state: Mutex<State>,
    /// Sessions with other environments or workspaces than the first one's have used it.
    is_mixed: AtomicBool,
    /// Held from looking at the files until the tree has followed them.
    changing: tokio::sync::Mutex<()>,
}

struct State {
    running: Arc<Plan>,
    /// The last rows that could be composed. Their scripts are watched even if the tree refused them.
    wanted: Arc<Plan>,
    /// The stamp of the files at the last look, so that each edit is tried once.
    seen: u64,
    /// Why the tree is not what its files say.
    refusal: Option<String>,
    /// No further session may join.
    is_private: bool,
}

impl Plan {
    /// An expression or a script may read the environment and the workspace.
    fn depends_on_scene(&self) -> bool {
        self.rows.rows.iter().any(Row::has_expression) || self.scripts().next().is_some()
    }

    fn scripts(&self) -> impl Iterator<Item = PathBuf> {
        self.rows.rows.iter().filter_map(Row::path)
    }

    /// The layers, the scripts that they name, and what those have imported so far.
    fn all_files(&self, library: &Library) -> Vec<PathBuf> {
        let imported = self.scripts().flat_map(|script| library.builtins.scripts.files(&script));
        self.files.iter().cloned().chain(self.scripts()).chain(imported).collect()
    }

    fn profile(&self, library: &Library) -> Arc<Profile> {
        Arc::new(Profile { name: self.recipe.profile.clone(), files: self.all_files(library) })
    }
}

impl Mounted {
    /// Nothing runs until [`Self::start`].
    pub(super) fn new(root: &Ctx, library: Library, plan: Plan) -> Result<Self, Error> {
        let stopping = |error| ErrorKind::ShuttingDown.error(error);
        let (ctx, _) = root.scope(&format!("profile {}", plan.recipe.profile)).map_err(stopping)?;
        let profile = ctx.provide(plan.profile(&library)).map_err(stopping)?;
        let (seen, plan) = (stamp(&library, Ok(plan.fingerprint), &plan), Arc::new(plan));
        let state = State { running: plan.clone(), wanted: plan, seen, refusal: None, is_private: false }.into();
        let (library, tree) = (Arc::new(library), OnceCell::new());
        Ok(Self { ctx, library, profile, tree, state, is_mixed: false.into(), changing: Default::default() })
    }

    pub(super) async fn start(&self) -> Result<(), Error> {
        let mount = || async {
            let plan = self.state.lock().running.clone();
            let tree = boot(&self.ctx, self.library.clone(), plan.rows.clone()).await?;
            self.profile.set(plan.profile(&self.library));
            plan.skipped.iter().cloned().chain(troubles(&tree)).for_each(|warning| tracing::warn!("{warning}"));
            Ok(tree)
        };
        self.tree.get_or_try_init(mount).await.map(drop)
    }

    /// Whether a session with these layers can use this tree. If so, the session counts as one of its users.
    pub(super) fn admits(&self, fingerprint: u64, scene: &Scene) -> bool {
        let (state, own) = (self.state.lock(), &self.library.scene);
        if state.is_private || state.running.fingerprint != fingerprint {
            return false;
        }
        let is_foreign = (&own.env, &own.cwd) != (&scene.env, &scene.cwd);
        let admits = !(is_foreign && state.wanted.depends_on_scene() | state.running.depends_on_scene());
        self.is_mixed.fetch_or(admits && is_foreign, Ordering::Relaxed);
        admits
    }

    /// Closes the tree to further sessions, unless it has several already or was made for another's environment.
    pub(super) fn make_private(self: &Arc<Self>) -> bool {
        let mut state = self.state.lock();
        state.is_private |= Arc::strong_count(self) == 1 && !self.is_mixed.load(Ordering::Relaxed);
        state.is_private
    }

    /// Its files now ask for what its sessions cannot share, so each must move to a tree of its own.
    pub(super) fn is_outgrown(&self) -> bool {
        self.is_mixed.load(Ordering::Relaxed) && self.state.lock().wanted.depends_on_scene()
    }

    pub fn tree(&self) -> &Tree {
        self.tree.get().expect("only a mounted tree is handed out")
    }

    pub fn warnings(&self) -> Vec<String> {
        let state = self.state.lock();
        let own: Vec<_> = state.refusal.iter().chain(&state.running.skipped).cloned().collect();
        drop(state);
        own.into_iter().chain(troubles(self.tree())).collect()
    }

    /// The files whose change may change this tree.
    pub(super) fn watched(&self) -> Vec<PathBuf> {
        let wanted = self.state.lock().wanted.clone();
        [wanted.all_files(&self.library), vec![wanted.recipe.manifest(&self.library.scene.home)]].concat()
    }

    /// Follows the files, unless they are as they were at the last look. After an error the tree is as it was.
    pub(super) async fn refresh(&self, daemon: &Composition) -> Option<Result<(), Error>> {
        self.tree.get()?;
        let _changing = self.changing.lock().await;
        let (recipe, mut wanted, seen) = {
            let state = self.state.lock();
            (state.running.recipe.clone(), state.wanted.clone(), state.seen)
        };
        let home = &self.library.scene.home;
        let look = || recipe.sources(home).map(|sources| sources.fingerprint()).map_err(|error| error.message);
        let mut rounds = 1..MAX_LOOKS;
        let (fingerprint, plan) = loop {
            let fingerprint = look();
            if stamp(&self.library, fingerprint.clone(), &wanted) == seen {
                return None;
            }
            let plan = recipe.plan(home, daemon);
            tokio::time::sleep(QUIET).await;
            if look() == fingerprint || rounds.next().is_none() {
                break (fingerprint, plan);
            }
        };
        let plan = plan.map(Arc::new).inspect(|plan| wanted = plan.clone());
        let seen = stamp(&self.library, fingerprint, &wanted);
        self.state.lock().wanted = wanted;
        if plan.is_ok() && self.is_outgrown() {
            let mut state = self.state.lock();
            (state.seen, state.refusal) = (seen, Some(OUTGROWN.into()));
            return Some(Err(bad(OUTGROWN)));
        }
        let result = async { self.apply(plan?).await }.await;
        let result = result.map_err(|error| bad(format!("{error}\nThe plugins run on as they were before this edit.")));
        let mut state = self.state.lock();
        (state.seen, state.refusal) = (seen, result.as_ref().err().map(Error::to_string));
        Some(result)
    }

    /// Gives a private tree another session patch.
    pub(super) async fn repatch(&self, patch: Vec<Value>, daemon: &Composition) -> Result<(), Error> {
        let _changing = self.changing.lock().await;
        let recipe = Recipe { patch, ..self.state.lock().running.recipe.clone() };
        let plan = Arc::new(recipe.plan(&self.library.scene.home, daemon)?);
        let seen = stamp(&self.library, Ok(plan.fingerprint), &plan);
        self.apply(plan.clone()).await?;
        let mut state = self.state.lock();
        (state.wanted, state.seen, state.refusal) = (plan, seen, None);
        Ok(())
    }

    async fn apply(&self, plan: Arc<Plan>) -> Result<(), Error> {
        let done = CancellationToken::new();
        let holds = hold_turns(&self.ctx, done.clone()).map_err(|error| ErrorKind::ShuttingDown.error(error))?;
        let (tree, rows) = (self.tree().clone(), plan.rows.clone());
        // It runs to its end even if the caller is dropped: a hold that outlived `done` would restart calls for ever.
        let update = tokio::spawn(async move {
            let _done = done.drop_guard();
            let updated = tree.update(rows, is_required).await;
            for hold in holds {
                hold.dispose().await;
            }
            updated
        });
        update.await.map_err(|error| ErrorKind::Internal.error(error))?.map_err(bad)?;
        self.profile.set(plan.profile(&self.library));
        self.state.lock().running = plan;
        Ok(())
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        drop(self.ctx.fiber().dispose());
    }
}

/// Has steps and tool calls wait until `done`, so that none slips past a policy that is reloading.
fn hold_turns(ctx: &Ctx, done: CancellationToken) -> Result<[Effect; 2], dshd_kernel::Error> {
    let reloaded = done.clone();
    let steps = ctx.listen().prepend(true).around(move |step: PreStep, next: Next<PreStep>| {
        let reloaded = reloaded.clone();
        async move {
            reloaded.cancelled().await;
            next.run(step).await
        }
    })?;
    let calls = ctx.listen().prepend(true).around(move |call: PreExecute, _: Next<PreExecute>| {
        let (done, session) = (done.clone(), call.0.session.clone());
        async move {
            done.cancelled().await;
            // From the start, to reach the listeners that are new.
            session.ctx().waterfall(call, |_| async { Decision::Allow }).await
        }
    })?;
    Ok([steps, calls])
}

/// Changes when a layer does, or a script that `plan` names.
fn stamp(library: &Library, fingerprint: Result<u64, String>, plan: &Plan) -> u64 {
    let mut hasher = Xxh3Default::new();
    fingerprint.hash(&mut hasher);
    plan.rows.rows.iter().for_each(|row| library.revision(row).hash(&mut hasher));
    hasher.finish()
}

fn is_required(problem: &Problem) -> bool {
    REQUIRED.contains(&problem.id.as_str())
}

pub(super) async fn boot(ctx: &Ctx, library: Arc<Library>, rows: Composition) -> Result<Tree, Error> {
    ctx.fiber().settled().await;
    Tree::boot(ctx, library, rows, is_required).await.map_err(bad)
}

/// The rows that did not start, and the config keys that had no effect.
pub(super) fn troubles(tree: &Tree) -> impl Iterator<Item = String> + use<> {
    let unknown = tree.rows().into_iter().flat_map(|(row, fiber)| {
        let keys = fiber.into_iter().flat_map(|fiber| fiber.unknown_keys());
        keys.map(move |key| format!("{}: row `{}` has no config key `{key}`; it is ignored", row.origin(), row.id))
    });
    tree.problems().into_iter().map(|problem| problem.to_string()).chain(unknown)
}
