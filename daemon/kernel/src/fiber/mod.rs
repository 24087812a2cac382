//! Fibers: one mount of a plugin, and its lifecycle.
//!
//! Callers only move a fiber's target and wake it. The fiber then takes one step at a time until it is there.

mod transition;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    Ctx, Effect, Error, Fault, Mount, Plugin, Signal, catch,
    ctx::{Evaluate, Place, next_id},
    driver::Driver,
    service::Provided,
};

#[derive(Clone)]
pub struct Fiber(pub(crate) Arc<Inner>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FiberState {
    Pending,
    Loading,
    Active,
    Unloading,
    Failed,
    Disposed,
}

/// A fiber is owned by its parent and has not begun to load.
pub struct FiberMounted(pub Fiber);

/// A fiber has undone all its effects.
pub struct FiberUnloaded(pub Fiber);

/// An active fiber is about to restart with this config. An answer vetoes that, with a reason.
pub struct FiberUpdating(pub Fiber, pub Value);

impl Signal for FiberMounted {
    const NAME: &'static str = "internal/plugin";
    type Answer = ();
}

impl Signal for FiberUnloaded {
    const NAME: &'static str = "internal/unloaded";
    type Answer = ();
}

impl Signal for FiberUpdating {
    const NAME: &'static str = "internal/update";
    type Answer = String;
}

pub(crate) struct Inner {
    id: u64,
    label: String,
    plugin: Arc<dyn Plugin>,
    evaluate: Option<Evaluate>,
    parent: Option<Fiber>,
    pub driver: Driver,
    pub state: Mutex<State>,
    changed: Notify,
}

pub(crate) struct State {
    pub status: FiberState,
    place: Arc<Place>,
    /// Takes effect once unloaded, so that providers in the old place still wait for this fiber.
    next_place: Option<Arc<Place>>,
    config: Value,
    inject: Vec<String>,
    /// Raised to ask for a fresh load.
    revision: u64,
    disposing: bool,
    busy: bool,
    /// What the current or failed load was made from: the revision, then the id of each injected service.
    epoch: Vec<u64>,
    error: Option<String>,
    unknown_keys: Vec<String>,
    pub services: Vec<Arc<Provided>>,
    pub provides: Vec<Arc<Provided>>,
    pub effects: BTreeMap<u64, Effect>,
    pub stopping: CancellationToken,
    children: BTreeMap<u64, Fiber>,
    /// The parent's effect that owns this fiber.
    owner: Option<Effect>,
}

impl Fiber {
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn label(&self) -> &str {
        &self.0.label
    }

    pub fn plugin(&self) -> &Arc<dyn Plugin> {
        &self.0.plugin
    }

    pub fn ctx(&self) -> Ctx {
        Ctx { fiber: self.clone(), place: self.0.state.lock().place.clone() }
    }

    pub fn state(&self) -> FiberState {
        self.0.state.lock().status
    }

    pub fn error(&self) -> Option<String> {
        self.0.state.lock().error.clone()
    }

    /// The config keys that the plugin ignored at its last load.
    pub fn unknown_keys(&self) -> Vec<String> {
        self.0.state.lock().unknown_keys.clone()
    }

    pub fn injects(&self) -> Vec<String> {
        self.0.state.lock().inject.clone()
    }

    pub fn provides(&self) -> Vec<String> {
        self.0.state.lock().provides.iter().map(|provided| provided.name.clone()).collect()
    }

    /// The injected services that are not visible.
    pub fn missing(&self) -> Vec<String> {
        let state = self.0.state.lock();
        state.inject.iter().filter(|name| state.place.realms.find(name, Some(self.id())).is_none()).cloned().collect()
    }

    pub fn parent(&self) -> Option<&Fiber> {
        self.0.parent.as_ref()
    }

    pub fn children(&self) -> Vec<Fiber> {
        self.0.state.lock().children.values().cloned().collect()
    }

    pub fn effect_count(&self) -> usize {
        self.0.state.lock().effects.len()
    }

    /// Waits until no transition runs, and gives the fiber's error, if any. A pending fiber has none.
    pub async fn ready(&self) -> Result<(), Error> {
        self.wait(|state| !state.busy).await;
        self.error().map_or(Ok(()), |error| Err(Error::Failed(error)))
    }

    /// Waits until neither this fiber nor any below it is in transition.
    pub async fn settled(&self) {
        let fibers = [self.clone()];
        self.0.driver.run(async move { Self::settle(&fibers).await }).await;
    }

    /// Must run on the driver, where no transition can slip past the search.
    pub(crate) async fn settle(fibers: &[Fiber]) {
        while let Some(busy) = fibers.iter().find_map(Fiber::find_busy) {
            busy.wait(|state| !state.busy).await;
        }
    }

    pub fn restart(&self) {
        self.retarget(|state| state.revision += 1);
    }

    /// Restarts with `config`. An active fiber keeps running as it is if the config is bad or a listener objects.
    pub fn update(&self, config: Value) -> Result<(), Error> {
        if self.state() == FiberState::Active {
            let check = || -> Result<(), Fault> {
                self.prepare(&config)?;
                self.ctx().bail(&FiberUpdating(self.clone(), config.clone()))?.map_or(Ok(()), |veto| Err(veto.into()))
            };
            catch(check).map_err(|fault| Error::Failed(fault.to_string()))?;
        }
        self.retarget(|state| {
            state.config = config;
            state.revision += 1;
        });
        Ok(())
    }

    /// Waits for one more service.
    pub fn inject(&self, service: &str) {
        self.retarget(|state| {
            state.place.realms.watch(service, self, !state.disposing);
            state.inject.push(service.into());
        });
    }

    /// Starts the disposal at once; the future ends when it is complete. `apply` must not await its own.
    pub fn dispose(&self) -> impl Future<Output = ()> + use<> {
        self.retarget(|state| state.disposing = true);
        let fiber = self.clone();
        async move { fiber.wait(|state| state.status == FiberState::Disposed && !state.busy).await }
    }

    /// Reloads this same fiber in the realms of `ctx`.
    pub(crate) fn rebind(&self, ctx: &Ctx) {
        self.retarget(|state| {
            state.next_place = Some(ctx.place.clone());
            state.revision += 1;
        });
    }

    pub(crate) fn root(place: Arc<Place>) -> Self {
        let root = Self::holder("root", None, place, Driver::start());
        root.0.state.lock().busy = false;
        root
    }

    pub(crate) fn mount(parent: &Ctx, mount: Mount) -> Result<Self, Error> {
        let driver = parent.fiber.0.driver.clone();
        Self::attach(parent, Self::new(mount, Some(parent.fiber.clone()), parent.place.clone(), driver))
    }

    pub(crate) fn hold(parent: &Ctx, label: &str) -> Result<Self, Error> {
        let driver = parent.fiber.0.driver.clone();
        Self::attach(parent, Self::holder(label, Some(parent.fiber.clone()), parent.place.clone(), driver))
    }

    /// It has nothing to load, so it is born active.
    fn holder(label: &str, parent: Option<Fiber>, place: Arc<Place>, driver: Driver) -> Self {
        let holder = Self::new(Mount::holder(label), parent, place, driver);
        let mut state = holder.0.state.lock();
        (state.status, state.epoch) = (FiberState::Active, vec![0]);
        drop(state);
        holder
    }

    fn attach(parent: &Ctx, fiber: Self) -> Result<Self, Error> {
        let mut setup = parent.begin()?;
        let child = fiber.clone();
        setup.undo_async(async move { child.dispose().await });
        parent.fiber.0.state.lock().children.insert(fiber.id(), fiber.clone());
        {
            let mut state = fiber.0.state.lock();
            fiber.watch(&state, true);
            state.owner = Some(setup.commit());
        }
        parent.emit(&FiberMounted(fiber.clone()));
        fiber.0.driver.spawn(fiber.clone().drive());
        Ok(fiber)
    }

    /// A fiber is born busy, so that nothing starts it before it has been announced.
    fn new(mount: Mount, parent: Option<Fiber>, place: Arc<Place>, driver: Driver) -> Self {
        let Mount { plugin, label, config, inject, evaluate } = mount;
        let state = Mutex::new(State {
            status: FiberState::Pending,
            place,
            next_place: None,
            config,
            inject: [plugin.inject(), inject].concat(),
            revision: 0,
            disposing: false,
            busy: true,
            epoch: Vec::new(),
            error: None,
            unknown_keys: Vec::new(),
            services: Vec::new(),
            provides: Vec::new(),
            effects: BTreeMap::new(),
            stopping: CancellationToken::new(),
            children: BTreeMap::new(),
            owner: None,
        });
        Self(Arc::new(Inner { id: next_id(), label, plugin, evaluate, parent, driver, state, changed: Notify::new() }))
    }

    /// This fiber, then each ancestor up to the root.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &Fiber> {
        std::iter::successors(Some(self), |fiber| fiber.0.parent.as_ref())
    }

    pub(crate) fn wake(&self) {
        self.retarget(|_| ());
    }

    pub(crate) async fn wait(&self, done: impl Fn(&State) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if done(&self.0.state.lock()) {
                return;
            }
            changed.await;
        }
    }

    fn watch(&self, state: &State, on: bool) {
        state.inject.iter().for_each(|name| state.place.realms.watch(name, self, on));
    }

    fn find_busy(&self) -> Option<Fiber> {
        let busy = self.0.state.lock().busy;
        if busy { Some(self.clone()) } else { self.children().iter().find_map(Fiber::find_busy) }
    }
}
