//! A session with its subagents and theirs, found through the logs that name them.

use std::{collections::HashSet, sync::Arc};

use dshd_protocol::{Event, Header};
use dshd_seams::{
    store::{Result, Store, StoreError},
    tally::Tally,
};

use crate::tariff::Sums;

/// The head comes first.
pub struct Family(pub Vec<(String, Arc<Tally>)>);

impl Family {
    /// `find` gives `None` for a session that was deleted.
    pub fn gather(
        id: &str,
        head: Arc<Tally>,
        mut find: impl FnMut(&str) -> Result<Option<Arc<Tally>>>,
    ) -> Result<Self> {
        let (mut members, mut seen, mut at) = (vec![(id.to_owned(), head)], HashSet::from([id.to_owned()]), 0);
        while let Some(tally) = members.get(at).map(|(_, tally)| tally.clone()) {
            for child in tally.children.iter().filter(|&child| seen.insert(child.clone())) {
                members.extend(find(child)?.map(|tally| (child.clone(), tally)));
            }
            at += 1;
        }
        Ok(Self(members))
    }

    pub fn sums(&self) -> Sums {
        self.0.iter().flat_map(|(_, tally)| &tally.entries).collect()
    }

    /// The seconds in which any of them was at work.
    pub fn elapsed(&self) -> f64 {
        let now = dshd_protocol::now();
        let mut spans = Vec::new();
        for (_, tally) in &self.0 {
            spans.extend(tally.spans.iter().copied().chain(tally.working_since.map(|since| (since, now))));
        }
        spans.sort_unstable();
        let (mut millis, mut counted_to) = (0, 0);
        for (start, end) in spans {
            millis += end.saturating_sub(start.max(counted_to));
            counted_to = end.max(counted_to);
        }
        millis as f64 / 1000.0
    }
}

/// Hands each event of a log to `visit`, until that says to stop. `begin` makes its state from the header.
pub fn read<T>(
    store: &dyn Store,
    id: &str,
    begin: impl FnOnce(&Header) -> T,
    mut visit: impl FnMut(&mut T, &Event) -> Result<bool>,
) -> Result<(T, Option<StoreError>)> {
    let (header, mut reader) = store.read(id, 0)?;
    let mut state = begin(&header);
    let mut all = || {
        while let Some(lines) = reader.next()? {
            for event in lines.events(id) {
                if !visit(&mut state, &event?)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    };
    match all() {
        Ok(()) => Ok((state, None)),
        Err(damage @ StoreError::Damaged { .. }) => Ok((state, Some(damage))),
        Err(error) => Err(error),
    }
}

/// What a stored session spent, as far as its log can be read.
pub fn stored(store: &dyn Store, id: &str) -> Result<Option<(Header, Tally)>> {
    let take = |(_, tally): &mut (Header, Tally), event: &Event| {
        tally.take(event);
        Ok(true)
    };
    match read(store, id, |header| (header.clone(), Tally::of(header)), take) {
        Ok(((header, mut tally), _)) => {
            // A turn that is open here has died, or is another process's.
            tally.working_since = None;
            Ok(Some((header, tally)))
        }
        Err(StoreError::NotFound(_) | StoreError::Damaged { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}
