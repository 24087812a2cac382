//! The protocol's methods.

mod config;
mod daemon;
mod delete;
mod guests;
mod history;
mod ledger;
mod models;
mod plugins;
mod served;
mod session;

use std::sync::Arc;

use dshd_protocol::{
    Error, Method,
    methods::{DaemonStop, Empty, Initialize, Shutdown},
    peer::Handlers,
};
pub use guests::Attached;

use crate::connection::Connection;

type Client = Arc<Connection>;
type Result<T = Empty> = std::result::Result<T, Error>;

pub fn handlers() -> Handlers<Connection> {
    let mut handlers = Handlers::default();
    handlers.barrier(Initialize::NAME).barrier(Shutdown::NAME).barrier(DaemonStop::NAME);
    config::register(&mut handlers);
    daemon::register(&mut handlers);
    delete::register(&mut handlers);
    guests::register(&mut handlers);
    history::register(&mut handlers);
    ledger::register(&mut handlers);
    served::register(&mut handlers);
    models::register(&mut handlers);
    session::register(&mut handlers);
    handlers
}
