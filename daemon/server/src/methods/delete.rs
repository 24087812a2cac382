//! Deleting a session with its subagents, whose logs hold parts of its conversation.

use std::collections::BTreeSet;

use dshd_kernel::Ctx;
use dshd_protocol::{
    ErrorKind, Header,
    events::SessionTree,
    methods::{Empty, SessionDelete},
    notifications::Change,
    peer::Handlers,
};
use dshd_seams::{blocking, deletion::Deleting, store::Store, tally::Tally};

use super::{Client, Result};
use crate::connection::Connection;

pub fn register(handlers: &mut Handlers<Connection>) {
    handlers.on(delete);
}

pub async fn delete(client: Client, SessionDelete { session_id: id }: SessionDelete) -> Result {
    // A broken config must not keep a user from deleting.
    let mounted = client.host.tree(&*client.opener()?, SessionTree::default()).await.ok();
    let ctx = mounted.as_ref().map_or(&client.host.root, |mounted| &mounted.ctx);
    let mut problems = Vec::new();
    // A parent goes first, so that it starts no more.
    let mut children = remove(&client, ctx, &id, &mut problems).await?;
    while let Some(child) = children.pop() {
        match remove(&client, ctx, &child, &mut problems).await {
            Ok(more) => children.extend(more),
            Err(error) => problems.push(error.message),
        }
    }
    if problems.is_empty() {
        return Ok(Empty {});
    }
    Err(ErrorKind::Storage.error(format!("the log of \"{id}\" is deleted, but not all else: {}", problems.join("; "))))
}

/// Gives the session's subagents.
async fn remove(client: &Client, ctx: &Ctx, id: &str, problems: &mut Vec<String>) -> Result<Vec<String>> {
    let gate = client.host.enter(id).await?;
    gate.unload(false).await;
    let (store, ctx, doomed) = (client.host.store()?, ctx.clone(), id.to_owned());
    let (children, failures) = blocking(move || {
        store.stat(&doomed)?;
        let (header, tally) = survey(&*store, &doomed).unzip();
        let deleting = Deleting::new(doomed, header, tally.unwrap_or_default());
        let children = subagents(&*store, &deleting);
        ctx.emit(&deleting);
        store.delete(&deleting.id).map(|()| (children, deleting.sweep()))
    })
    .await?;
    problems.extend(failures);
    gate.slot.feed.connections().iter().for_each(|follower| follower.unfollow(id));
    client.host.watchers.tell(id, Change::Deleted);
    Ok(children)
}

/// A log, as far as it can be read.
fn survey(store: &dyn Store, id: &str) -> Option<(Header, Tally)> {
    let (header, mut reader) = store.read(id, 0).ok()?;
    let mut tally = Tally::of(&header);
    while let Ok(Some(lines)) = reader.next() {
        lines.events(id).flatten().for_each(|event| drop(tally.take(&event)));
    }
    Some((header, tally))
}

fn subagents(store: &dyn Store, Deleting { id, tally, .. }: &Deleting) -> Vec<String> {
    // An imported log may name any session.
    let is_own = |child: &&String| store.read(child, 0).is_ok_and(|(child, _)| child.delegator() == Some(id));
    BTreeSet::from_iter(&tally.children).into_iter().filter(is_own).cloned().collect()
}
