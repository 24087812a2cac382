//! `remote`: moves a session's files and commands to another machine.
//!
//! That machine runs `dshd --worker`, which hosts the same providers as this one does. Nothing here reads a file or
//! starts a command itself.

mod config;
mod doctor;
mod e2b;
mod files;
mod link;
mod machine;
mod placement;
mod processes;
mod program;
mod record;
mod wire;
mod worker;

use std::sync::Arc;

use dshd_kernel::Plugin;
pub use worker::serve_if_asked;

pub fn plugins() -> Vec<Arc<dyn Plugin>> {
    vec![placement::plugin()]
}
