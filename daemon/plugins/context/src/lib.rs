//! What the model sees: compaction, file references and images.

mod compaction;
mod images;
mod prune;
mod references;
mod search;

use std::sync::Arc;

use dshd_kernel::{Plugin, plugin};

pub fn plugins() -> Vec<Arc<dyn Plugin>> {
    vec![
        plugin("compaction-basic", &["llm", "tokenMeter"], compaction::apply),
        plugin("command-compact", &["commands", "compaction"], compaction::command),
        plugin("compaction-tool-result-pruner", &[], prune::apply),
        plugin("tool-history-search", &["tools"], search::apply),
        plugin("file-reference-local", &["tools"], references::apply),
        plugin("attachment-local", &["runtime", "sessionPersistence"], images::store::apply),
        plugin("prompt-images", &["attachments", "llm"], images::prompts),
        plugin("tool-read-image", &["attachments", "llm", "tools"], images::tool),
        plugin("compaction-image-offload", &[], images::offload::apply),
    ]
}
