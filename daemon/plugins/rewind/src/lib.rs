//! Checkpoints of the workspace, and what they make possible: rewind, diff, replay, compare and export.

mod archive;
mod compare;
mod files;
mod plan;
mod recording;
mod replay;
mod rewind;
mod scratch;
mod store;
mod track;

use std::sync::Arc;

use dshd_kernel::{Plugin, plugin};

pub fn plugins() -> Vec<Arc<dyn Plugin>> {
    const STORE: &[&str] = &["checkpointStore"];
    vec![
        plugin("checkpoint-store", &["sessionPersistence"], store::apply),
        plugin("checkpoints", STORE, track::apply),
        plugin("session-rewind", STORE, rewind::apply),
        plugin("session-replay", STORE, replay::apply),
        plugin("session-compare", STORE, compare::apply),
        plugin("session-archive", STORE, archive::apply),
    ]
}
