//! From a profile and patches to a mounted tree, and from there to a changed one.

mod edit;
mod inotify;
mod mounted;
mod profile;
mod schema;
pub mod store;
mod trees;
mod watch;

use dshd_protocol::{Error, ErrorKind};
pub use mounted::Mounted;
pub use profile::Recipe;
pub use trees::Trees;

pub fn bad(message: impl ToString) -> Error {
    ErrorKind::BadConfig.error(message)
}
