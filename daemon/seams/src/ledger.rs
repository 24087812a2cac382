//! What models were sent and what that cost, read from the logs. Every call blocks, and none loads a session.

use dshd_protocol::{
    Env, Error,
    methods::{Budgets, LogRequest, SentRequest, SessionUsage, UsageReport, UsageTable},
};

services!("requestInspector" => dyn Inspector, "usage" => dyn Accountant, "dailyBudget" => dyn DailyBudget);

pub trait Inspector: Send + Sync + 'static {
    /// `env` is the caller's, which decides how a route encodes.
    fn request(&self, params: &LogRequest, env: &Env) -> Result<SentRequest, Error>;
}

pub trait Accountant: Send + Sync + 'static {
    fn report(&self, params: &UsageReport) -> Result<UsageTable, Error>;

    fn session(&self, id: &str) -> Result<SessionUsage, Error>;
}

pub trait DailyBudget: Send + Sync + 'static {
    /// Today's, with no session's.
    fn status(&self) -> Result<Budgets, Error>;
}
