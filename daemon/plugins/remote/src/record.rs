//! The log's record that a session has worked on another machine.
//!
//! Such a session never goes on here. Its history speaks of other files, and its mode and grants were given for a
//! machine that may have been disposable.

use dshd_kernel::{Error, Next};
use dshd_protocol::{
    Event, EventData,
    events::{EndReason, Failure},
};
use dshd_seams::{SessionRef, agent::PreStep, remote::Remote};
use serde::{Deserialize, Serialize};

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Placed {
    machine: String,
}

impl EventData for Placed {
    const TYPE: &'static str = "remote/placed";
}

pub fn note(session: &SessionRef, machine: &str) {
    let placed = Placed { machine: machine.into() };
    if session.latest().as_ref() != Some(&placed) {
        session.append(Event { ignorable: true, ..Event::new(&placed) });
    }
}

/// For a session that was opened with no machine. It can still be read, renamed and forked.
pub fn hold_back(session: &SessionRef) -> Result<(), Error> {
    let Some(Placed { machine }) = session.latest() else { return Ok(()) };
    let refusal = unavailable(format!(
        "this session works on {machine}, but the row `remote` now names no machine. \
         Resume it with the patch that it had, or start a new session"
    ));
    let guard = move |event: PreStep, next: Next<PreStep>| {
        let refusal = event.step.session.ctx().get::<dyn Remote>().is_none().then(|| refusal.clone());
        async move { if let Some(refusal) = refusal { Err(refusal) } else { next.run(event).await } }
    };
    session.ctx().listen().prepend(true).around(guard).map(drop)
}

pub fn unavailable(message: String) -> EndReason {
    Failure::new("REMOTE_UNAVAILABLE", message).into()
}
