//! A program's thread: its engine, its limits and its event loop.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use dshd_seams::CancellationToken;
use parking_lot::Mutex;
use rquickjs::{
    CatchResultExt, CaughtError, Context, Ctx, Exception, Function, Object, context::EvalOptions, convert::List,
    function::IntoArgs,
};
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Program;
use crate::{
    limits::bounded,
    timers::{Timers, Wake},
};

const LOOP: &str = concat!("{", include_str!("../text.js"), include_str!("../timers.js"), include_str!("loop.js"), "}");
const FILE: &str = "program";
const OUT_OF_MEMORY: &str = "InternalError: out of memory";
const MAX_MEMORY: usize = 256 << 20;
const MAX_STACK: usize = 4 << 20;
const MAX_OUTPUT: usize = 4 << 20;
/// Further calls wait in the program's own memory. This bounds both channels.
const MAX_CALLS_IN_FLIGHT: usize = 256;

pub enum Message {
    Call { id: u32, name: String, arguments: serde_json::Result<Value> },
    Ended(Result<Option<String>, String>),
}

pub struct Reply {
    pub id: u32,
    pub failed: bool,
    pub json: String,
}

struct Limits {
    stop: CancellationToken,
    busy: Duration,
    /// Moves on by the time spent waiting.
    deadline: Mutex<Instant>,
    output: Arc<Mutex<String>>,
}

struct Thread {
    program: Program,
    limits: Arc<Limits>,
    messages: UnboundedSender<Message>,
    replies: mpsc::Receiver<Reply>,
}

/// The thread ends once `stop` has fired and the sender is dropped.
pub fn spawn(
    program: Program,
    output: Arc<Mutex<String>>,
    stop: CancellationToken,
) -> (mpsc::Sender<Reply>, UnboundedReceiver<Message>) {
    let ((reply, replies), (messages, received)) = (mpsc::channel(), unbounded_channel());
    let deadline = Mutex::new(Instant::now() + program.busy_limit);
    let limits = Arc::new(Limits { stop, busy: program.busy_limit, deadline, output });
    let thread = Thread { program, limits, messages, replies };
    // If it cannot start, the receiver finds its channel closed.
    let _ = std::thread::Builder::new().name(FILE.into()).stack_size(2 * MAX_STACK).spawn(move || thread.run());
    (reply, received)
}

impl Limits {
    fn breach(&self) -> Option<String> {
        if self.stop.is_cancelled() {
            Some("it was cancelled".into())
        } else if Instant::now() > *self.deadline.lock() {
            Some(format!("it ran for more than {} ms", self.busy.as_millis()))
        } else if self.output.lock().len() >= MAX_OUTPUT {
            Some(too_much("printed"))
        } else {
            None
        }
    }

    /// Throws past the limit, since the engine looks for a breach only once in thousands of calls.
    fn print(&self, js: &Ctx, line: &str) -> rquickjs::Result<()> {
        let mut output = self.output.lock();
        let Some(room @ 1..) = MAX_OUTPUT.checked_sub(output.len()) else {
            return Err(Exception::throw_range(js, &too_much("printed")));
        };
        output.extend([&line[..line.ceil_char_boundary(room)], "\n"]);
        Ok(())
    }
}

fn too_much(verb: &str) -> String {
    format!("it {verb} more than {} MiB; keep to what you need", MAX_OUTPUT >> 20)
}

impl Thread {
    fn run(self) {
        let end = |result| drop(self.messages.send(Message::Ended(result)));
        let script = match dshd_typescript::function_body(&self.program.source) {
            Ok(script) => script,
            Err(error @ dshd_typescript::Error::Syntax { .. }) => {
                return end(Err(format!("SyntaxError at {FILE}:{error}")));
            }
            Err(error) => return end(Err(error.to_string())),
        };
        let Ok(context) = self.engine() else { return };
        let result = context.with(|js| {
            self.evaluate(&js, &script.code).catch(&js).unwrap_or_else(|error| match error {
                CaughtError::Exception(exception) => Err(exception.message().unwrap_or_default()),
                _ => Err(OUT_OF_MEMORY.into()),
            })
        });
        end(match (self.limits.breach(), result) {
            (Some(breach), _) => Err(breach),
            (None, Ok(Some(json))) if json.len() > MAX_OUTPUT => Err(too_much("returned")),
            (None, result) => {
                result.map_err(|error| script.restore(FILE, &error[..error.floor_char_boundary(MAX_OUTPUT)]))
            }
        });
    }

    fn engine(&self) -> rquickjs::Result<Context> {
        let limits = self.limits.clone();
        let runtime = bounded(MAX_MEMORY, MAX_STACK, move || limits.breach().is_some())?;
        runtime.set_host_promise_rejection_tracker(Some(Box::new(|js, promise, reason, is_handled| {
            let _ = invoke::<()>(&js.globals(), "onrejection", (promise, reason, is_handled)).catch(&js);
        })));
        Context::full(&runtime)
    }

    fn evaluate<'js>(&self, js: &Ctx<'js>, code: &str) -> rquickjs::Result<Result<Option<String>, String>> {
        let limits = self.limits.clone();
        let print = Function::new(js.clone(), move |js: Ctx, line: String| limits.print(&js, &line))?;
        let timers = Rc::new(RefCell::new(Timers::default()));
        let own = timers.clone();
        let schedule = Function::new(js.clone(), move |id: u64, ms: Option<f64>| own.borrow_mut().set(id, ms))?;
        let globals = (js.eval::<Function, _>(self.program.globals)?, js.json_parse(self.program.data.to_string())?);
        let events: Object = js.eval::<Function, _>(LOOP)?.call((print, schedule, globals.0, globals.1))?;
        let mut options = EvalOptions::default();
        options.filename = Some(FILE.into());
        invoke::<()>(&events, "start", (js.eval_with_options::<Function, _>(code, options)?,))?;

        let mut in_flight = 0;
        loop {
            // A job fails only at a limit.
            let is_drained = js.drain_jobs().is_ok();
            let problem = self.limits.breach().or((!is_drained).then(|| OUT_OF_MEMORY.into()));
            if let Some(problem) = if problem.is_some() { problem } else { invoke(&events, "failure", ())? } {
                return Ok(Err(problem));
            }
            while in_flight < MAX_CALLS_IN_FLIGHT
                && let Some(List((id, name, json))) =
                    invoke::<Option<List<(u32, String, String)>>>(&events, "take", ())?
            {
                let _ = self.messages.send(Message::Call { id, name, arguments: serde_json::from_str(&json) });
                in_flight += 1;
            }
            if in_flight == 0 && invoke(&events, "hasReturned", ())? {
                return invoke(&events, "result", ()).map(Ok);
            }
            if in_flight == 0 && timers.borrow().is_empty() {
                return Ok(Err("it waits for a promise that nothing will settle".into()));
            }
            let began = Instant::now();
            let wake = timers.borrow_mut().wait(&self.replies);
            *self.limits.deadline.lock() += began.elapsed();
            match wake {
                Some(Wake::Message(Reply { id, failed, json })) => {
                    in_flight -= 1;
                    invoke::<()>(&events, "settle", (id, failed, js.json_parse(json)?))?;
                }
                Some(Wake::Timer(id)) => invoke::<()>(&events, "fire", (id,))?,
                // It has been stopped, which the next round finds.
                None => {}
            }
        }
    }
}

fn invoke<'js, R: rquickjs::FromJs<'js>>(
    on: &Object<'js>,
    name: &str,
    args: impl IntoArgs<'js>,
) -> rquickjs::Result<R> {
    on.get::<_, Function>(name)?.call(args)
}
