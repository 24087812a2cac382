//! The SQLite index that lists and searches sessions.
//!
//! It holds three caches over the logs, each caught up when it is asked: summaries for a list, words for a search, and
//! accounts for usage.

mod accounts;
mod database;
mod log;
mod summaries;
mod text;
mod words;

use std::sync::Arc;

use database::Database;
use dshd_kernel::{NoConfig, Plugin, plugin};
use dshd_protocol::{
    Error, ErrorKind,
    methods::{SearchResults, SessionInfo, SessionList, SessionPage, SessionSearch},
    paths,
};
use dshd_seams::{
    deletion::Deleting,
    index::{Account, SessionIndex},
    runtime::Runtime,
    store::{Store, StoreError},
};

const MAX_QUERY_BYTES: usize = 4096;

pub fn plugins() -> Vec<Arc<dyn Plugin>> {
    vec![plugin("session-index", &["runtime", "sessionPersistence"], |ctx, _: NoConfig| async move {
        let database = Database(paths::state(&ctx.service::<Runtime>()?.home).join("index.sqlite"));
        let index = Arc::new(Index { database, store: ctx.service()? });
        ctx.provide::<dyn SessionIndex>(index.clone())?;
        ctx.on(move |deleting: &Deleting| {
            let (index, id) = (index.clone(), deleting.id.clone());
            deleting.afterwards(move || Ok(index.forget(&id)?));
        })?;
        Ok(())
    })]
}

struct Index {
    database: Database,
    store: Arc<dyn Store>,
}

impl SessionIndex for Index {
    fn get(&self, id: &str) -> Result<SessionInfo, Error> {
        self.store.stat(id)?;
        let found = self.database.with_or_without(|db| summaries::get(db, &*self.store, id))?;
        Ok(found.ok_or_else(|| StoreError::NotFound(id.into()))?)
    }

    fn list(&self, params: &SessionList) -> Result<SessionPage, Error> {
        let logs = summaries::newest_first(self.store.list()?);
        let rest = summaries::after(&logs, params.cursor.as_deref())?;
        self.database.with_or_without(|db| summaries::page(db, &*self.store, &logs, rest, params))
    }

    fn search(&self, params: &SessionSearch) -> Result<SearchResults, Error> {
        if params.query.len() > MAX_QUERY_BYTES || text::query(&params.query).is_empty() {
            return Err(ErrorKind::InvalidParams.error("a query is one or more words, in at most 4,096 bytes"));
        }
        let only = params.session_id.as_ref().map(|id| self.store.stat(id)).transpose()?;
        let logs = self.store.list()?;
        self.database.with(|db| {
            words::catch_up(db, &*self.store, &logs, only.as_ref())?;
            let mut matches = words::search(db, params)?;
            for same in matches.chunk_by_mut(|a, b| a.session_id == b.session_id) {
                let title = summaries::get(db, &*self.store, &same[0].session_id)?.and_then(|info| info.title);
                same.iter_mut().for_each(|found| found.title = title.clone());
            }
            Ok(SearchResults { matches })
        })
    }

    fn accounts(&self, since: u64) -> Result<Vec<Account>, Error> {
        let logs = self.store.list()?;
        self.database.with_or_without(|db| accounts::changed_since(db, &*self.store, &logs, since))
    }
}

impl Index {
    fn forget(&self, id: &str) -> Result<(), Error> {
        if !self.database.0.exists() {
            return Ok(());
        }
        self.database.with(|db| {
            db.execute_batch("BEGIN IMMEDIATE")?;
            summaries::remove(db, id)?;
            words::remove(db, id)?;
            accounts::remove(db, id)?;
            // The write-ahead log holds old pages until it is emptied.
            db.execute_batch("COMMIT; PRAGMA wal_checkpoint(TRUNCATE)")
        })
    }
}
