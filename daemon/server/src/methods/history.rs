//! Reading logs. Nothing here loads a session or takes its lock.

use std::{collections::VecDeque, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use dshd_protocol::{
    ErrorKind,
    methods::*,
    notifications::{Change, Status},
    peer::Handlers,
};
use dshd_seams::{attachments::Attachments, blocking, index::SessionIndex, store::Store};

use super::{Client, Result, plugins::with};
use crate::{connection::Connection, session};

const PAGE_BYTES: usize = 8 << 20;

pub fn register(handlers: &mut Handlers<Connection>) {
    handlers.on(subscribe).on(unsubscribe).on(history).on(watch).on(get).on(list).on(search);
    handlers.on(verify).on(restore).on(repair).on(attachment);
}

fn store(client: &Client) -> Result<Arc<dyn Store>> {
    client.opener().and(client.host.store())
}

fn index(client: &Client) -> Result<Arc<dyn SessionIndex>> {
    client.opener()?;
    client
        .host
        .root
        .get()
        .ok_or_else(|| ErrorKind::Unavailable.error("no plugin provides `sessionIndex`; enable its row"))
}

fn first_after(after_seq: i64) -> Result<u64> {
    u64::try_from(after_seq.saturating_add(1))
        .map_err(|_| ErrorKind::InvalidParams.error("afterSeq must be -1 or more"))
}

async fn subscribe(
    client: Client,
    SessionSubscribe { session_id: id, after_seq }: SessionSubscribe,
) -> Result<Subscribed> {
    let (store, from) = (store(&client)?, after_seq.map(first_after).transpose()?);
    let gate = client.host.enter(&id).await?;
    match gate.slot.live() {
        Some(live) if !live.is_at_rest() => {}
        live => {
            let counted = id.clone();
            let count = blocking(move || store.count(&counted)).await?;
            // Another process may have gone on with a session that rests here.
            if live.as_ref().is_some_and(|live| live.is_outdated_by(count)) {
                gate.unload(true).await;
            }
            if gate.slot.live().is_none() {
                gate.slot.feed.advance(count);
            }
        }
    }
    let count = gate.slot.feed.next_seq();
    if from.is_some_and(|from| from > count) {
        return Err(ErrorKind::InvalidParams
            .error(format!("afterSeq is past the end of session \"{id}\", which has {count} events")));
    }
    let (next_seq, status) = client.follow(&gate.slot, from);
    // A turn that has begun but is not yet durable counts too: its status is on the way.
    let outstanding = status == Status::Idle && gate.slot.live().is_some_and(|live| live.has_work());
    Ok(Subscribed { through_seq: next_seq as i64 - 1, status, outstanding })
}

async fn unsubscribe(client: Client, params: SessionUnsubscribe) -> Result {
    client.opener()?;
    client.unfollow(&params.session_id);
    Ok(Empty {})
}

async fn watch(client: Client, _: SessionWatch) -> Result {
    client.opener()?;
    client.watch();
    Ok(Empty {})
}

async fn history(client: Client, params: SessionHistory) -> Result<HistoryPage> {
    let (store, host) = (store(&client)?, client.host.clone());
    blocking(move || {
        let page = read_page(&*store, &params)?;
        // An event is in the file a moment before it is published, and a client may subscribe from any that it reads.
        host.live(&params.session_id).inspect(|live| live.wait_for_write());
        Ok(page)
    })
    .await
}

fn read_page(store: &dyn Store, params: &SessionHistory) -> Result<HistoryPage> {
    let &SessionHistory { session_id: ref id, after_seq, before_seq, limit } = params;
    let from = after_seq.map(first_after).transpose()?;
    let limit = limit.unwrap_or(500).clamp(1, 10_000) as u64;
    // Paging forward must reach the events ahead of a damaged stretch, which a count may trip over.
    let end = match from {
        Some(_) => before_seq.unwrap_or(u64::MAX),
        None => store.count(id)?.min(before_seq.unwrap_or(u64::MAX)),
    };
    let start = from.unwrap_or(end.saturating_sub(limit));
    let (header, mut reader) = store.read(id, start)?;
    let (mut events, mut bytes, mut has_more) = (VecDeque::new(), 0, from.is_none() && start > 0);
    'page: while start + (events.len() as u64) < end {
        let lines = match reader.next() {
            Ok(Some(lines)) => lines,
            Ok(None) => break,
            Err(error) if events.is_empty() || from.is_none() => return Err(error.into()),
            Err(_) => return Ok(HistoryPage { header, events: events.into(), has_more: true }),
        };
        for event in lines.events(id) {
            let event = event?;
            let is_full = from.is_some() && (events.len() as u64 == limit || bytes > PAGE_BYTES);
            if event.seq >= end || is_full {
                has_more |= event.seq < end;
                break 'page;
            }
            bytes += event.data.get().len();
            events.push_back(event);
            while from.is_none() && bytes > PAGE_BYTES && events.len() > 1 {
                bytes -= events.pop_front().map_or(0, |oldest| oldest.data.get().len());
                has_more = true;
            }
        }
    }
    Ok(HistoryPage { header, events: events.into(), has_more })
}

fn with_status(client: &Client, info: SessionInfo) -> SessionInfo {
    SessionInfo {
        status: client.host.live(&info.session_id).map_or(info.status, |live| live.slot.feed.status()),
        ..info
    }
}

async fn get(client: Client, params: SessionGet) -> Result<SessionInfo> {
    let index = index(&client)?;
    Ok(with_status(&client, blocking(move || index.get(&params.session_id)).await?))
}

async fn list(client: Client, params: SessionList) -> Result<SessionPage> {
    let index = index(&client)?;
    let page = blocking(move || index.list(&params)).await?;
    Ok(SessionPage { sessions: page.sessions.into_iter().map(|info| with_status(&client, info)).collect(), ..page })
}

async fn search(client: Client, params: SessionSearch) -> Result<SearchResults> {
    let index = index(&client)?;
    blocking(move || index.search(&params)).await
}

async fn attachment(client: Client, params: AttachmentGet) -> Result<AttachmentData> {
    let load = move |store: Arc<dyn Attachments>| {
        store.load(&params.attachment).map_err(|error| ErrorKind::NotFound.error(error))
    };
    Ok(AttachmentData { data: BASE64_STANDARD.encode(with(&client, load).await?) })
}

async fn verify(client: Client, params: LogVerify) -> Result<LogReport> {
    let store = store(&client)?;
    blocking(move || session::verify(&*store, &params.session_id)).await
}

async fn restore(client: Client, params: LogRestore) -> Result<LogRestored> {
    let (store, path) = (store(&client)?, client.opener()?.cwd.join(params.path));
    let session_id = blocking(move || session::restore(&*store, &path)).await?;
    client.host.watchers.tell(&session_id, Change::Created);
    Ok(LogRestored { session_id })
}

async fn repair(client: Client, params: LogRepair) -> Result<LogRepaired> {
    let (store, opener) = (store(&client)?, client.opener()?);
    let repaired =
        blocking(move || session::repair(&*store, &params.session_id, &opener.cwd.to_string_lossy())).await?;
    client.host.watchers.tell(&repaired.session_id, Change::Created);
    Ok(repaired)
}
