//! What a list shows of each session. Only the logs on the page are read, and only so much of each.

use std::{cmp::Reverse, collections::HashMap, path::Path};

use dshd_protocol::{
    Error, ErrorKind, Event,
    events::{ModelChoice, RequestHeaderChanged, SessionTitle},
    methods::{SessionInfo, SessionList, SessionPage},
    notifications::Status,
};
use dshd_seams::store::{Store, StoreError, Stored};
use rusqlite::{Connection, OptionalExtension, Result, params};
use serde::{Deserialize, Serialize};

use crate::{
    database::try_begin,
    log::{Log, Progress, is_lasting, stamp},
};

pub const TABLES: &str = "
    CREATE TABLE summaries (id TEXT PRIMARY KEY, stamp INTEGER, cwd TEXT NOT NULL, parent TEXT, summary TEXT NOT NULL);";

/// Of a longer log, one call reads this much and its last events. Later calls read on.
const BYTES_A_CALL: usize = 8 << 20;
const LAST_EVENTS: u64 = 200;

#[derive(Default, Serialize, Deserialize)]
struct Summary {
    progress: Progress,
    cwd: String,
    parent: Option<String>,
    origin: Option<String>,
    /// Each with the `seq` that set it, since the end of a long log is read before its middle.
    title: Option<(u64, String)>,
    model: Option<(u64, String)>,
    damage: Option<String>,
}

pub fn newest_first(mut logs: Vec<Stored>) -> Vec<Stored> {
    logs.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)));
    logs
}

fn rank(log: &Stored) -> (Reverse<u64>, &str) {
    (Reverse(log.modified), &log.id)
}

/// A cursor names a place in the order, so it outlives the session that it was made from.
pub fn after<'a>(logs: &'a [Stored], cursor: Option<&str>) -> Result<&'a [Stored], Error> {
    let Some(cursor) = cursor else { return Ok(logs) };
    let place = cursor.split_once(':').and_then(|(modified, id)| Some((Reverse(modified.parse().ok()?), id)));
    let place =
        place.ok_or_else(|| ErrorKind::InvalidParams.error("cursor must be the nextCursor of an earlier page"))?;
    Ok(&logs[logs.partition_point(|log| rank(log) <= place)..])
}

pub fn get(db: &Connection, store: &dyn Store, id: &str) -> Result<Option<SessionInfo>> {
    let mut changed = Vec::new();
    let info = current(db, store, id, &mut changed)?;
    save(db, store, &changed).map(|()| info)
}

/// The first page of `rest`, which is the end of `all`.
pub fn page(
    db: &Connection,
    store: &dyn Store,
    all: &[Stored],
    rest: &[Stored],
    params: &SessionList,
) -> Result<SessionPage> {
    let fits = |cwd: &str, parent: Option<&str>| {
        params.cwd.as_ref().is_none_or(|wanted| Path::new(wanted) == Path::new(cwd))
            && params.parent_session.as_deref().is_none_or(|wanted| Some(wanted) == parent)
    };
    // For each known session, the stamp under which it can be passed over unread.
    let mut unfit: HashMap<String, Option<i64>> = HashMap::with_capacity(all.len());
    let mut select = db.prepare("SELECT id, stamp, cwd, parent FROM summaries")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let is_fit = fits(row.get_ref(2)?.as_str()?, row.get_ref(3)?.as_str_or_null()?);
        unfit.insert(row.get(0)?, row.get::<_, Option<i64>>(1)?.filter(|_| !is_fit));
    }

    let limit = params.limit.unwrap_or(100).clamp(1, 1000);
    let (mut page, mut changed, mut last) = (SessionPage { sessions: Vec::new(), next_cursor: None }, Vec::new(), None);
    for log in rest.iter().filter(|log| log.id.starts_with(params.id_prefix.as_deref().unwrap_or_default())) {
        if unfit.get(&log.id) == Some(&Some(stamp(log.bytes, log.modified))) {
            continue;
        }
        let info = current(db, store, &log.id, &mut changed)?;
        let Some(info) = info.filter(|info| fits(&info.cwd, info.parent_session.as_deref())) else { continue };
        if page.sessions.len() == limit {
            page.next_cursor = last.map(|last: &Stored| format!("{}:{}", last.modified, last.id));
            break;
        }
        page.sessions.push(info);
        last = Some(log);
    }
    all.iter().for_each(|log| _ = unfit.remove(&log.id));
    changed.extend(unfit.into_keys().map(|gone| (gone, None)));
    save(db, store, &changed).map(|()| page)
}

pub fn remove(db: &Connection, id: &str) -> Result<()> {
    db.prepare_cached("DELETE FROM summaries WHERE id = ?")?.execute([id]).map(drop)
}

/// A summary to store, or `None` to remove the one that is there.
type Change = (String, Option<Summary>);

fn current(db: &Connection, store: &dyn Store, id: &str, changed: &mut Vec<Change>) -> Result<Option<SessionInfo>> {
    let mut select = db.prepare_cached("SELECT summary FROM summaries WHERE id = ?")?;
    let known = select.query_row([id], |row| row.get::<_, String>(0)).optional()?;
    let mut summary: Summary = known.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    let Ok(log) = store.stat(id) else { return Ok(None) };
    if summary.progress.is_of(&log) && summary.progress.is_done {
        return Ok(Some(summary.info(log)));
    }
    summary.damage = match summary.read_on(store, &log) {
        Ok(()) => None,
        Err(StoreError::NotFound(_)) => return Ok(None),
        Err(error) => {
            // Whatever mends the log, it is then read from the start.
            let (bytes, modified, is_done) = (log.bytes, log.modified, is_lasting(&error));
            summary.progress = Progress { bytes, modified, is_done, next_seq: 0, ..summary.progress };
            Some(error.to_string())
        }
    };
    let info = summary.info(log);
    changed.push((id.into(), Some(summary)));
    Ok(Some(info))
}

fn save(db: &Connection, store: &dyn Store, changed: &[Change]) -> Result<()> {
    if changed.is_empty() || !try_begin(db)? {
        return Ok(());
    }
    let mut insert = db.prepare_cached("REPLACE INTO summaries VALUES (?, ?, ?, ?, ?)")?;
    for (id, summary) in changed {
        // A session that was deleted meanwhile must not get its title back.
        match summary.as_ref().filter(|_| store.stat(id).is_ok()) {
            Some(summary) => {
                let json = serde_json::to_string(summary).expect("a summary is plain JSON");
                insert.execute(params![id, summary.progress.finished(), summary.cwd, summary.parent, json])?;
            }
            None => remove(db, id)?,
        }
    }
    db.execute_batch("COMMIT")
}

impl Summary {
    fn read_on(&mut self, store: &dyn Store, stored: &Stored) -> Result<(), StoreError> {
        let (mut log, has_changed) = (Log::resume(store, stored, self.progress)?, !self.progress.is_of(stored));
        if log.progress.next_seq == 0 {
            let header = log.header.clone();
            let (cwd, parent, origin) = (header.cwd, header.parent_session, header.origin);
            *self = Self { progress: log.progress, cwd, parent, origin, ..Self::default() };
        }
        self.take_from(&mut log, BYTES_A_CALL)?;
        self.progress = log.progress;
        if has_changed && !log.progress.is_done {
            let near_end = store.count(&stored.id)?.saturating_sub(LAST_EVENTS);
            self.take_from(&mut Log::at(store, stored, near_end)?, usize::MAX)?;
        }
        Ok(())
    }

    fn take_from(&mut self, log: &mut Log, max_bytes: usize) -> Result<(), StoreError> {
        let mut bytes = 0;
        while bytes < max_bytes && !log.progress.is_done {
            let (events, error) = log.read();
            bytes += events.iter().map(|event| event.data.get().len() + size_of::<Event>()).sum::<usize>();
            events.iter().for_each(|event| self.take(event));
            error.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    fn take(&mut self, event: &Event) {
        let requested = event.get::<RequestHeaderChanged>().map(|changed| changed.header.config.model);
        let model = requested.or_else(|| event.get::<ModelChoice>()?.model);
        let title = event.get::<SessionTitle>().map(|titled| titled.title);
        for (latest, value) in [(&mut self.model, model), (&mut self.title, title)] {
            *latest = latest.take().max(value.map(|value| (event.seq, value)));
        }
    }

    fn info(&self, log: Stored) -> SessionInfo {
        SessionInfo {
            session_id: log.id,
            cwd: self.cwd.clone(),
            title: self.title.clone().map(|(_, title)| title),
            created_at: self.progress.created_at,
            updated_at: log.modified / 1_000_000,
            status: Status::Idle,
            parent_session: self.parent.clone(),
            origin: self.origin.clone(),
            model: self.model.clone().map(|(_, model)| model),
            damage: self.damage.clone(),
        }
    }
}
