//! A script's thread: QuickJS, the few native functions that prelude.js builds on, and the event loop.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::{HashMap, HashSet},
    hash::BuildHasher,
    rc::Rc,
    sync::{Arc, atomic::Ordering, mpsc::Receiver},
    time::{Duration, Instant},
};

use dshd_guest::{Answer, Bridge, Error, Result};
use rquickjs::{Context, Ctx, Function, Module, Object};
use serde_json::{Value, json};

use super::{
    Modules,
    engine::{Input, Shared},
    modules::Linker,
};
use crate::{
    limits::bounded,
    timers::{Timers, Wake},
};

pub const STACK: usize = 8 << 20;
/// How long a script that was interrupted may take to work off its queued jobs.
const LAST_CHANCE: Duration = Duration::from_secs(2);
const GLOBALS: &str = concat!(include_str!("../text.js"), include_str!("../timers.js"), include_str!("globals.js"));
const PRELUDE: &str = include_str!("prelude.js");

struct State {
    shared: Arc<Shared>,
    modules: Arc<Modules>,
    bridge: OnceCell<Arc<Bridge>>,
    /// When the script began to compute without a pause.
    busy_since: Cell<Instant>,
    /// The callbacks that the script has and has not answered.
    begun: RefCell<HashSet<u64>>,
    timers: RefCell<Timers>,
    /// Rejected promises that nothing has handled so far, by their hash.
    rejected: RefCell<HashMap<u64, Error>>,
    last_request: Cell<u64>,
}

pub fn run(shared: &Arc<Shared>, inputs: Receiver<Input>, modules: Arc<Modules>, memory: usize) -> Result<()> {
    let (bridge, begun, timers, rejected, last_request) = Default::default();
    let (shared, busy_since) = (shared.clone(), Cell::new(Instant::now()));
    let state = Rc::new(State { shared, modules, bridge, busy_since, begun, timers, rejected, last_request });

    let own = state.clone();
    let runtime = bounded(memory, STACK / 2, move || own.shared.stopping.is_cancelled() || own.is_overdue())?;
    runtime.set_loader(Linker(state.modules.clone()), Linker(state.modules.clone()));
    let own = state.clone();
    runtime.set_host_promise_rejection_tracker(Some(Box::new(move |_, promise, reason, is_handled| {
        let (error, key) = (own.describe(reason), own.rejected.borrow().hasher().hash_one(promise));
        let mut rejected = own.rejected.borrow_mut();
        drop(if is_handled { rejected.remove(&key) } else { rejected.insert(key, error) });
    })));

    Context::full(&runtime)?.with(|js| {
        let receive = boot(&js, &state).map_err(|_| state.describe(js.catch()))?;
        while let Some(message) = state.next(&inputs) {
            state.busy_since.set(Instant::now());
            if receive.call::<_, ()>((message,)).is_err() {
                state.interrupted(js.catch());
            }
            // A job that fails leaves the others in the queue.
            while let Err(failed) = js.drain_jobs() {
                if state.shared.stopping.is_cancelled() {
                    return Ok(());
                }
                state.interrupted(failed.into_value(&js)?);
                if state.busy_since.get().elapsed() > state.allowance() + LAST_CHANCE {
                    return Err(Error::new("the script would not pause, so it was stopped; edit it to reload it"));
                }
            }
            state.rejected.take().into_values().for_each(|error| state.log("warn", &format!("uncaught: {error}")));
        }
        Ok(())
    })
}

/// Evaluates the prelude, and gives its `receive`.
fn boot<'js>(js: &Ctx<'js>, state: &Rc<State>) -> rquickjs::Result<Function<'js>> {
    let native = Object::new(js.clone())?;
    let own = state.clone();
    native.set(
        "request",
        Function::new(js.clone(), move |method: String, params: String, blocks: bool| {
            own.request(&method, &params, blocks)
        }),
    )?;
    let own = state.clone();
    native.set("answer", Function::new(js.clone(), move |id: u64, json: String| own.answer(id, &json)))?;
    let own = state.clone();
    native
        .set("fail", Function::new(js.clone(), move |id: Option<u64>, thrown: rquickjs::Value| own.fail(id, thrown)))?;
    let own = state.clone();
    native
        .set("timer", Function::new(js.clone(), move |id: u64, ms: Option<f64>| own.timers.borrow_mut().set(id, ms)))?;
    let own = state.clone();
    native.set("log", Function::new(js.clone(), move |level: String, text: String| own.log(&level, &text)))?;

    let evaluate = |name: &str, source: &str| {
        let (module, done) = Module::declare(js.clone(), name, source)?.eval()?;
        done.finish::<()>()?;
        module.get::<_, Function>("default")
    };
    let globals: Object = evaluate("dshd:globals", GLOBALS)?.call((native.clone(),))?;
    evaluate("dshd:prelude", PRELUDE)?.call((native, globals))
}

impl State {
    /// The next message or timer. `None`: it is time to stop.
    fn next(&self, inputs: &Receiver<Input>) -> Option<String> {
        loop {
            match self.timers.borrow_mut().wait(inputs)? {
                Wake::Message(Input::Attach(bridge)) => drop(self.bridge.set(bridge)),
                Wake::Message(Input::Message(text, begins)) => {
                    self.shared.backlog.fetch_sub(text.len(), Ordering::Relaxed);
                    self.begun.borrow_mut().extend(begins);
                    return Some(text);
                }
                Wake::Message(Input::Stop) => return None,
                Wake::Timer(id) => return Some(json!({"timer": id}).to_string()),
            }
        }
    }

    fn allowance(&self) -> Duration {
        Duration::from_millis(self.shared.busy_ms.load(Ordering::Relaxed))
    }

    fn is_overdue(&self) -> bool {
        self.busy_since.get().elapsed() > self.allowance()
    }

    fn interrupted(&self, thrown: rquickjs::Value) {
        if self.shared.stopping.is_cancelled() {
            return;
        }
        let mut error = self.describe(thrown);
        if self.is_overdue() {
            error.message = format!("the script was interrupted after {:?} without a pause", self.allowance());
        }
        self.log("error", &error.to_string());
        let begun = self.begun.take();
        self.shared.fail(|id| begun.contains(&id), &Error { is_bug: true, ..error });
    }

    /// With `blocks`, the script stands still until the answer is there.
    fn request(&self, method: &str, params: &str, blocks: bool) -> String {
        let ask = || {
            let bridge = self.bridge.get().ok_or_else(|| Error::new("nothing can be reached before `apply` runs"))?;
            bridge.request(method, serde_json::from_str(params)?)
        };
        let outcome = |result| match result {
            Ok::<Value, Error>(value) => json!({"value": value}),
            Err(error) => json!({"error": error}),
        };
        let reply = match ask() {
            Ok(Answer::Now(value)) => outcome(Ok(value)),
            Err(error) => outcome(Err(error)),
            Ok(Answer::Later(work)) if blocks => {
                let result = tokio::runtime::Handle::current().block_on(self.shared.stopping.run_until_cancelled(work));
                outcome(result.unwrap_or(Ok(Value::Null)))
            }
            Ok(Answer::Later(work)) => {
                let (shared, id) = (self.shared.clone(), self.last_request.get() + 1);
                self.last_request.set(id);
                tokio::spawn(async move {
                    if let Some(result) = shared.stopping.run_until_cancelled(work).await {
                        shared.post(json!({"settle": id, "outcome": outcome(result)}));
                    }
                });
                json!({"later": id})
            }
        };
        reply.to_string()
    }

    fn answer(&self, call_id: u64, json: &str) {
        self.begun.borrow_mut().remove(&call_id);
        self.shared.answer(call_id, serde_json::from_str(json).map_err(Error::from));
    }

    /// The failure of a callback, or of a timer or listener that nobody waits for.
    fn fail(&self, call_id: Option<u64>, thrown: rquickjs::Value) {
        let error = self.describe(thrown);
        match call_id.filter(|id| self.begun.borrow_mut().remove(id)) {
            Some(call_id) => self.shared.answer(call_id, Err(error)),
            None => self.log("warn", &format!("uncaught: {error}")),
        }
    }

    fn describe(&self, thrown: rquickjs::Value) -> Error {
        let js = thrown.ctx().clone();
        let text = |value: rquickjs::Result<Option<rquickjs::Coerced<String>>>| {
            // A getter may throw, and so may turning a value into text.
            value.map_err(|_| js.catch()).ok().flatten().map(|text| text.0)
        };
        let member = |name| text(thrown.as_object()?.get(name));
        let message = member("message").or_else(|| text(thrown.get()));
        // QuickJS throws `null` when it has no memory left for an error.
        let message = message.unwrap_or_else(|| "out of memory, or `null` was thrown".into());
        const BUGS: [&str; 5] = ["TypeError", "ReferenceError", "RangeError", "SyntaxError", "InternalError"];
        let bug = member("name").filter(|name| BUGS.contains(&&**name));
        Error {
            message: bug.as_ref().map_or_else(|| message.clone(), |name| format!("{name}: {message}")),
            code: member("code"),
            at: member("stack").and_then(|stack| self.modules.locate(&stack)),
            is_bug: bug.is_some(),
        }
    }

    fn log(&self, level: &str, text: &str) {
        let plugin = self.bridge.get().map_or(self.modules.entry(), |bridge| bridge.name());
        let text = text[..text.floor_char_boundary(16 << 10)].replace(|c: char| c.is_control() && c != '\n', " ");
        match level {
            "error" => tracing::error!("plugin `{plugin}`: {text}"),
            "warn" => tracing::warn!("plugin `{plugin}`: {text}"),
            "debug" => tracing::debug!("plugin `{plugin}`: {text}"),
            _ => tracing::info!("plugin `{plugin}`: {text}"),
        }
    }
}
