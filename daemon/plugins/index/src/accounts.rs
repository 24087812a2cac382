//! What each session spent. A log is read once, and afterwards only from where it was left.

use std::collections::HashSet;

use dshd_protocol::events::SessionTitle;
use dshd_seams::{
    index::Account,
    store::{Store, StoreError, Stored},
    tally::Tally,
};
use rusqlite::{Connection, OptionalExtension, Result};
use serde::{Deserialize, Serialize};

use crate::{
    database::try_begin,
    log::{Log, Progress, is_lasting},
};

pub const TABLES: &str = "CREATE TABLE accounts (id TEXT PRIMARY KEY, account TEXT NOT NULL) WITHOUT ROWID;";

#[derive(Default, Serialize, Deserialize)]
struct Cached {
    progress: Progress,
    account: Account,
}

/// Those of the logs that changed at `since` or later, in Unix milliseconds.
pub fn changed_since(db: &Connection, store: &dyn Store, logs: &[Stored], since: u64) -> Result<Vec<Account>> {
    let (mut accounts, mut changed) = (Vec::new(), Vec::new());
    // One transaction, or each row would take its own lock.
    db.execute_batch("BEGIN")?;
    let mut select = db.prepare("SELECT account FROM accounts WHERE id = ?")?;
    for log in logs.iter().filter(|log| log.modified / 1_000_000 >= since) {
        let known = select.query_row([&log.id], |row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?).ok()));
        let mut cached: Cached = known.optional()?.flatten().unwrap_or_default();
        if !(cached.progress.is_of(log) && cached.progress.is_done) {
            match cached.read_on(store, log) {
                Ok(()) => {}
                Err(StoreError::NotFound(_)) => continue,
                Err(error) => cached.stop_at(log, &error),
            }
            changed.push((&log.id, serde_json::to_string(&cached).expect("an account is plain JSON")));
        }
        accounts.push(cached.account);
    }
    let gone = if since == 0 { gone(db, logs)? } else { Vec::new() };
    db.execute_batch("COMMIT")?;

    if !(changed.is_empty() && gone.is_empty()) && try_begin(db)? {
        let mut insert = db.prepare("REPLACE INTO accounts VALUES (?, ?)")?;
        // A session that was deleted meanwhile must not get its title back.
        for (id, json) in changed.iter().filter(|(id, _)| store.stat(id).is_ok()) {
            insert.execute([id, json])?;
        }
        gone.iter().try_for_each(|id| remove(db, id))?;
        db.execute_batch("COMMIT")?;
    }
    Ok(accounts)
}

pub fn remove(db: &Connection, id: &str) -> Result<()> {
    db.prepare_cached("DELETE FROM accounts WHERE id = ?")?.execute([id]).map(drop)
}

fn gone(db: &Connection, logs: &[Stored]) -> Result<Vec<String>> {
    let present: HashSet<_> = logs.iter().map(|log| &log.id).collect();
    let mut select = db.prepare("SELECT id FROM accounts")?;
    let ids = select.query_map([], |row| row.get(0))?;
    ids.filter(|id| !id.as_ref().is_ok_and(|id| present.contains(id))).collect()
}

impl Cached {
    fn read_on(&mut self, store: &dyn Store, stored: &Stored) -> Result<(), StoreError> {
        let mut log = Log::resume(store, stored, self.progress)?;
        if log.progress.next_seq == 0 {
            let header = &log.header;
            self.account = Account {
                id: stored.id.clone(),
                created_at: header.created_at,
                cwd: header.cwd.clone(),
                parent: header.delegator().map(String::from),
                tally: Tally::of(header),
                ..Account::default()
            };
        }
        while !log.progress.is_done {
            let (events, error) = log.read();
            for event in &events {
                self.account.tally.take(event);
                self.account.title = event.get().map(|it: SessionTitle| it.title).or(self.account.title.take());
            }
            error.map_or(Ok(()), Err)?;
        }
        (self.account.tally.spans, self.account.tally.children) = Default::default();
        self.progress = log.progress;
        Ok(())
    }

    /// Whatever mends the log, it is then read from the start.
    fn stop_at(&mut self, log: &Stored, error: &StoreError) {
        let (bytes, modified, is_done) = (log.bytes, log.modified, is_lasting(error));
        self.progress = Progress { bytes, modified, is_done, next_seq: 0, ..self.progress };
        (self.account.id, self.account.damage) = (log.id.clone(), Some(error.to_string()));
    }
}
