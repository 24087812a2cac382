//! Notices edits of patches and scripts, and tells the sessions what came of them.

use std::{sync::Arc, time::Duration};

use dshd_protocol::notifications::Level;
use dshd_seams::SessionRef;

use super::Mounted;
use crate::host::Host;

/// Closing an inotify descriptor takes milliseconds, which a short run should not pay.
const START_AFTER: Duration = Duration::from_secs(1);

impl Host {
    /// Brings a tree up to date with its files.
    pub async fn refresh(&self, mounted: &Arc<Mounted>) {
        let Some(result) = mounted.refresh(&self.trees.daemon_rows).await else { return };
        self.trees.changed.notify_one();
        let warnings = mounted.warnings();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        for live in self.all_live().into_iter().filter(|live| Arc::ptr_eq(&live.mounted, mounted)) {
            let session: SessionRef = live;
            warnings.iter().for_each(|warning| session.notice("config", Level::Warning, warning.clone()));
            if result.is_ok() {
                session.notice("config", Level::Info, "The plugins were reloaded.".into());
            }
            // A running turn would publish them only with its next step.
            tokio::spawn(async move { session.flush().await });
        }
    }

    /// Comes before a prompt, which must not overtake an edit that the watcher is still waiting out.
    pub async fn catch_up(&self, session: &str) {
        let Some(live) = self.live(session) else { return };
        self.refresh(&live.mounted).await;
        if live.mounted.is_outgrown() {
            let gate = live.slot.clone().enter().await;
            if gate.slot.live().is_some_and(|live| live.is_at_rest()) {
                gate.unload(true).await;
            }
        }
    }

    pub async fn watch_config(self: Arc<Self>) {
        tokio::time::sleep(START_AFTER).await;
        if let Some(Err(error)) = self.stop.run_until_cancelled(self.follow_edits()).await {
            tracing::warn!("cannot watch the config ({error}); an edit will apply with the next prompt");
        }
    }

    #[cfg(not(target_os = "linux"))]
    async fn follow_edits(&self) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
