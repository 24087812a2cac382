//! The Model Context Protocol client.

mod client;
mod config;
mod content;
mod http;
mod launcher;
mod resources;
mod server;

use std::sync::Arc;

use dshd_kernel::{Plugin, plugin};

pub fn plugins() -> Vec<Arc<dyn Plugin>> {
    vec![plugin("mcp-client", &["tools"], client::apply), plugin("mcp-resources", &[], resources::apply)]
}
