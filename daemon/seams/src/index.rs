//! Listing and searching sessions.

use dshd_protocol::{
    Error,
    methods::{SearchResults, SessionInfo, SessionList, SessionPage, SessionSearch},
};
use serde::{Deserialize, Serialize};

use crate::tally::Tally;

services!("sessionIndex" => dyn SessionIndex);

/// A cache over the store, which catches up with the logs when it is asked, whichever process wrote them.
///
/// Every call blocks. Each session is reported as idle; the server knows which are running.
pub trait SessionIndex: Send + Sync + 'static {
    fn get(&self, id: &str) -> Result<SessionInfo, Error>;

    fn list(&self, params: &SessionList) -> Result<SessionPage, Error>;

    fn search(&self, params: &SessionSearch) -> Result<SearchResults, Error>;

    /// What was spent by each session whose log changed at `since` or later, in Unix milliseconds.
    fn accounts(&self, since: u64) -> Result<Vec<Account>, Error>;
}

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub id: String,
    pub created_at: u64,
    pub cwd: String,
    /// The session whose subagent this is.
    pub parent: Option<String>,
    pub title: Option<String>,
    /// Without its spans and children.
    pub tally: Tally,
    /// Why the log was not read to its end.
    pub damage: Option<String>,
}
