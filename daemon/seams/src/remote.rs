//! Sessions whose files and commands are on another machine.
//!
//! Such a session has this service in its own scope, beside an `fs` and a `subprocess` that lead there. The tree's own
//! `fs` and `subprocess` remain this machine's, for what belongs to the user and not to the workspace.

use std::{path::PathBuf, sync::Arc};

use crate::fs::Fs;

services!("remote" => dyn Remote);

pub trait Remote: Send + Sync + 'static {
    /// The machine, in words for the user.
    fn name(&self) -> &str;

    /// The session's workspace there.
    fn workspace(&self) -> PathBuf;

    /// The home directory there, once the machine has been reached.
    fn home(&self) -> Option<String>;

    /// This machine's files, among which are the user's own instructions, skills and settings.
    fn own_files(&self) -> Option<Arc<dyn Fs>>;
}
