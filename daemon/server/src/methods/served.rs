//! The methods that daemon rows serve, and what those may do for the client.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use dshd_protocol::{Method, methods::*, notifications::Change, peer::Handlers};
use dshd_seams::{
    SessionRef, async_trait, blocking,
    caller::{Called, Caller, Start},
};

use super::{Client, Result, plugins::forward, session};
use crate::connection::{Connection, Opener};

pub fn register(handlers: &mut Handlers<Connection>) {
    handlers.on(call::<SessionTurns>).on(call::<SessionDiff>).on(call::<SessionRewind>).on(call::<SessionRewindUndo>);
    handlers.on(call::<SessionReplay>).on(call::<SessionCompare>).on(call::<SessionExport>).on(call::<SessionImport>);
}

async fn call<M: Method>(client: Client, params: M) -> Result<M::Result> {
    let (root, caller) = (client.host.root.clone(), Arc::new(Acting { opener: client.opener()?, client }));
    forward((&root, "the daemon"), params, |params| Called { caller, method: M::NAME, params }).await
}

struct Acting {
    client: Client,
    opener: Arc<Opener>,
}

#[async_trait]
impl Caller for Acting {
    fn cwd(&self) -> &Path {
        &self.opener.cwd
    }

    fn path(&self, typed: &Path) -> PathBuf {
        let in_home = self.opener.env.get("HOME").zip(typed.strip_prefix("~").ok());
        in_home.map_or_else(|| self.cwd().join(typed), |(home, rest)| Path::new(home).join(rest))
    }

    async fn open(&self, id: &str) -> Result<SessionRef> {
        let opener = Arc::new(Opener { model: Default::default(), ..(*self.opener).clone() });
        Ok(self.client.host.enter(id).await?.open(&opener).await?.session())
    }

    async fn fork(&self, id: &str, through_seq: u64) -> Result<String> {
        let params = SessionFork { session_id: id.into(), through_seq: Some(through_seq), patch: None };
        Ok(session::fork(self.client.clone(), params).await?.session_id)
    }

    async fn start(&self, start: Start) -> Result<(SessionRef, Vec<String>)> {
        let Start { header, tree, through_seq, patch_files, model } = start;
        let patch_files = [self.opener.patch_files.clone(), patch_files].concat();
        let opener = Arc::new(Opener { patch_files, model, answers_approvals: false, ..(*self.opener).clone() });
        let gate = self.client.host.enter(&header.id).await?;
        let held = match header.parent_session.clone().filter(|_| through_seq.is_some()) {
            Some(source) => {
                let store = self.client.host.store()?;
                blocking(move || crate::session::copy(&*store, &source, through_seq, |_| header)).await?;
                gate.adopt(|_| tree, opener).await?
            }
            None => gate.create(header, tree, opener).await?,
        };
        let started = (held.session(), held.mounted.warnings());
        held.commit().await.map(|()| started)
    }

    async fn close(&self, id: &str) -> Result<()> {
        session::close(self.client.clone(), SessionClose { session_id: id.into() }).await.map(drop)
    }

    async fn usage(&self, id: &str) -> Result<SessionUsage> {
        super::ledger::session(self.client.clone(), UsageSession { session_id: id.into() }).await
    }

    async fn delete(&self, id: &str) -> Result<()> {
        super::delete::delete(self.client.clone(), SessionDelete { session_id: id.into() }).await.map(drop)
    }

    fn announce(&self, id: &str) {
        self.client.host.watchers.tell(id, Change::Created);
    }

    async fn gone(&self) {
        self.client.host.stop.run_until_cancelled(self.client.peer.hung_up()).await;
    }
}
