//! What the tests are written with.

mod client;
mod contract;
mod e2b;
mod model;
mod sshd;
mod terminal;
mod wires;
mod world;

pub use client::*;
pub use e2b::*;
pub use model::*;
pub use serde_json::{Value, json};
pub use sshd::*;
pub use terminal::*;
pub use world::*;

/// How long a test waits for anything. It is only ever reached by a failure.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(90);

/// Waits for something that sends no event, such as a file or a process.
#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !is_so() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// A path below target/counterparts, where `tests/counterparts` installs real programs to test against.
#[track_caller]
pub fn counterpart(path: &str) -> std::path::PathBuf {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("target/counterparts").join(path);
    assert!(path.exists(), "{} is missing; run tests/counterparts", path.display());
    path
}
