//! The context through which a plugin reaches the kernel.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use futures_util::FutureExt;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use crate::{
    Effect, Error, Fault, Fiber, NoConfig, Plugin, Realm, ScopeBinder, Setup, contain, plugin, scope::Scope,
    service::Realms,
};

/// A fiber, and the place from which it sees services and events. Cheap to clone.
#[derive(Clone)]
pub struct Ctx {
    pub(crate) fiber: Fiber,
    pub(crate) place: Arc<Place>,
}

#[derive(Clone)]
pub(crate) struct Place {
    pub realms: Realms,
    pub scope: Scope,
    pub intercepts: Vec<(String, Value)>,
}

pub(crate) type Evaluate = Arc<dyn Fn(&Ctx, &Value) -> Result<Value, Fault> + Send + Sync>;

/// A plugin with the settings of one mount.
pub struct Mount {
    pub plugin: Arc<dyn Plugin>,
    /// Names the fiber in messages: a row id, or else the plugin's name.
    pub label: String,
    pub config: Value,
    /// Services to wait for besides the plugin's own.
    pub inject: Vec<String>,
    pub(crate) evaluate: Option<Evaluate>,
}

impl Mount {
    pub fn new(plugin: Arc<dyn Plugin>, config: Value) -> Self {
        Self { label: plugin.name().into(), plugin, config, inject: Vec::new(), evaluate: None }
    }

    pub fn labelled(self, label: &str) -> Self {
        Self { label: label.into(), ..self }
    }

    /// A fiber that does nothing but own what is registered on it.
    pub(crate) fn holder(label: &str) -> Self {
        let plugin = plugin("scope", &[], |_, _: NoConfig| async { Ok(()) });
        Self::new(plugin, Value::Null).labelled(label)
    }
}

pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Ctx {
    /// Starts a kernel on the current Tokio runtime.
    pub fn root() -> Self {
        let place = Place { realms: Realms::default().layered(), scope: Scope::new(None), intercepts: Vec::new() };
        Fiber::root(Arc::new(place)).ctx()
    }

    pub fn fiber(&self) -> &Fiber {
        &self.fiber
    }

    pub fn mount(&self, plugin: Arc<dyn Plugin>, config: Value) -> Result<Fiber, Error> {
        self.mount_with(Mount::new(plugin, config))
    }

    pub fn mount_with(&self, mount: Mount) -> Result<Fiber, Error> {
        Fiber::mount(self, mount)
    }

    /// A child fiber with events and registry entries of its own. What is provided inside stays inside, and is
    /// visible there at once.
    pub fn scope(&self, key: &str) -> Result<(Ctx, ScopeBinder), Error> {
        let scope = Scope::new(Some(self.place.scope.clone()));
        let inside = self.moved(|place| {
            place.scope = scope.clone();
            place.realms = place.realms.layered();
        });
        Ok((Fiber::hold(&inside, key)?.ctx(), ScopeBinder(scope)))
    }

    /// This context, but with `service` looked up in `realm` and nowhere else.
    pub fn isolate(&self, service: &str, realm: Realm) -> Ctx {
        self.moved(|place| place.realms = place.realms.isolated(service, realm))
    }

    /// This context, but carrying `config` for `service` to apply to its callers from here down.
    pub fn intercept(&self, service: &str, config: Value) -> Ctx {
        self.moved(|place| place.intercepts.push((service.into(), config)))
    }

    /// The intercepts for `service`, merged from the root down.
    pub fn intercepted(&self, service: &str) -> Map<String, Value> {
        let own = self.place.intercepts.iter().filter(|(name, _)| name == service);
        own.filter_map(|(_, config)| config.as_object().cloned()).flatten().collect()
    }

    /// Opens an effect of several steps, which may wait between them.
    pub fn begin(&self) -> Result<Setup, Error> {
        Setup::begin(&self.fiber)
    }

    /// Runs `setup` now, and what it returns when the effect is disposed.
    pub fn effect<C: FnOnce() + Send + 'static>(&self, setup: impl FnOnce() -> C) -> Result<Effect, Error> {
        let mut effect = self.begin()?;
        effect.undo(setup());
        Ok(effect.commit())
    }

    /// Runs `task` until it ends or the fiber unloads.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> Result<Effect, Error> {
        let mut setup = self.begin()?;
        let effect = setup.effect();
        let task = tokio::spawn(async move {
            if let Err(error) = contain(task.map(Ok)).await {
                tracing::error!("a task {error}");
            }
            effect.release();
        });
        setup.undo_async(async move {
            task.abort();
            let _ = task.await;
        });
        Ok(setup.commit())
    }

    /// Fires once the current load is no longer wanted, so that a slow `apply` can give up.
    pub fn stopping(&self) -> CancellationToken {
        self.fiber.0.state.lock().stopping.clone()
    }

    fn moved(&self, change: impl FnOnce(&mut Place)) -> Ctx {
        let mut place = Place::clone(&self.place);
        change(&mut place);
        Ctx { fiber: self.fiber.clone(), place: Arc::new(place) }
    }
}
