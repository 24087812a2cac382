//! Deleting a session, which each plugin that keeps something of it has a part in.

use dshd_kernel::Fault;
use dshd_protocol::Header;
use parking_lot::Mutex;

use crate::tally::Tally;

type Sweep = Box<dyn FnOnce() -> Result<(), Fault> + Send>;

/// A log is about to be removed. Listeners may block, and can still read it. None can stop the removal, since a full
/// disk must not keep a user from deleting.
pub struct Deleting {
    pub id: String,
    /// Absent if it cannot be read.
    pub header: Option<Header>,
    /// Of the events that can be read.
    pub tally: Tally,
    sweeps: Mutex<Vec<Sweep>>,
}

event!(Signal "session/deleting": Deleting, Answer = ());

impl Deleting {
    pub fn new(id: String, header: Option<Header>, tally: Tally) -> Self {
        Self { id, header, tally, sweeps: Mutex::default() }
    }

    /// Has `sweep` run once the log is gone.
    pub fn afterwards(&self, sweep: impl FnOnce() -> Result<(), Fault> + Send + 'static) {
        self.sweeps.lock().push(Box::new(sweep));
    }

    /// Runs them all, and gives their failures.
    pub fn sweep(self) -> Vec<String> {
        self.sweeps.into_inner().into_iter().filter_map(|sweep| Some(sweep().err()?.to_string())).collect()
    }
}
