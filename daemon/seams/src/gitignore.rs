//! Ignore files, as searches and checkpoints both read them.

use std::{collections::VecDeque, path::Path, sync::Arc};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;

/// The rest of a longer file is not read.
pub const MAX_BYTES: u64 = 1 << 20;
const MAX_KEPT_BYTES: usize = 16 << 10;
const MAX_KEPT: usize = 16;

/// The rules of a directory, if it has any. Compiling a usual `.gitignore` takes longer than walking a small tree, so
/// the last few are kept.
pub fn compile(dir: &Path, source: Vec<u8>) -> Option<Arc<Gitignore>> {
    static RECENT: Mutex<VecDeque<(Vec<u8>, Arc<Gitignore>)>> = Mutex::new(VecDeque::new());
    if source.is_empty() {
        return None;
    } else if let Some((_, rules)) = RECENT.lock().iter().find(|(seen, rules)| *seen == source && rules.path() == dir) {
        return Some(rules.clone());
    }
    let mut builder = GitignoreBuilder::new(dir);
    // Like git, this passes over a line that is no pattern.
    String::from_utf8_lossy(&source).lines().for_each(|line| drop(builder.add_line(None, line)));
    let rules = Arc::new(builder.build().ok().filter(|rules| !rules.is_empty())?);
    if source.len() <= MAX_KEPT_BYTES {
        let mut recent = RECENT.lock();
        recent.push_front((source, rules.clone()));
        recent.truncate(MAX_KEPT);
    }
    Some(rules)
}
