//! What models were sent, what that cost, and the limits on it. All of it is read from the logs.

mod book;
mod budget;
mod commands;
mod daily;
mod family;
mod inspect;
mod request_limit;
mod tariff;
mod trail;
mod usage;
mod verdict;

use std::sync::Arc;

use dshd_kernel::{Plugin, plugin};

pub fn plugins() -> Vec<Arc<dyn Plugin>> {
    vec![
        plugin("request-inspector", &["sessionPersistence"], inspect::apply),
        plugin("usage", &["sessionPersistence"], usage::apply),
        plugin("budget", &["sessionPersistence", "sessions"], budget::apply),
        plugin("daily-budget", &["runtime"], daily::apply),
        plugin("request-limit", &[], request_limit::apply),
        plugin("command-usage", &["commands"], commands::apply),
    ]
}
