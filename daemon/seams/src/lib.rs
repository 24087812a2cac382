//! Definitions of the services and events that plugins share. Providers and consumers live in the plugin crates.

/// Names services.
macro_rules! services {
    ($($name:literal => $service:ty),* $(,)?) => {
        $(impl dshd_kernel::Service for $service {
            const NAME: &'static str = $name;
        })*
    };
}

/// Names an event and says how it is dispatched.
macro_rules! event {
    ($kind:ident $name:literal: $event:ty, $associated:ident = $type:ty) => {
        impl dshd_kernel::$kind for $event {
            const NAME: &'static str = $name;
            type $associated = $type;
        }
    };
}

pub mod agent;
pub mod approval;
pub mod attachments;
pub mod caller;
pub mod commands;
pub mod credentials;
pub mod deletion;
pub mod draft;
pub mod durable;
pub mod files;
pub mod fs;
pub mod gitignore;
pub mod history;
pub mod http;
pub mod index;
pub mod jobs;
pub mod ledger;
pub mod llm;
pub mod lsp;
pub mod projection;
pub mod prompt;
pub mod relocate;
pub mod remote;
pub mod runtime;
pub mod sandbox;
pub mod session;
pub mod shell;
pub mod skills;
pub mod step;
pub mod store;
pub mod subagents;
pub mod subprocess;
pub mod tally;
pub mod tools;
pub mod web;

pub use async_trait::async_trait;
pub use session::{Session, SessionRef};
pub use tokio_util::sync::CancellationToken;

/// Waits for leave to start something. If that and the cancel have both come, the cancel wins, whereas
/// `run_until_cancelled` prefers the result: a place in a queue often comes free because of the cancel.
pub async fn unless_cancelled<T>(cancel: &CancellationToken, wait: impl Future<Output = T>) -> Option<T> {
    cancel.run_until_cancelled(wait).await.filter(|_| !cancel.is_cancelled())
}

/// Runs blocking work off the runtime's threads. A panic in it resumes in the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
