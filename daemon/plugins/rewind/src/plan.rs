//! Works out what a run of spans did to each path, and which of that can be taken back.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    path::{Path, PathBuf},
};

use dshd_protocol::methods::Conflict;
use dshd_seams::CancellationToken;

use crate::{
    files::{self, Change, Node, tree, tree::Finder},
    recording::{Recording, Turn},
    store::{Checkpoints, Id, Objects, Shelf, Span},
    track::activity,
};

/// A workspace's spans, with its shelf locked.
pub struct Past<'a> {
    store: &'a Checkpoints,
    pub shelf: &'a Shelf,
    pub objects: Objects,
    pub root: PathBuf,
    pub spans: Vec<Span>,
}

/// What happened to one path.
pub struct Story {
    pub first: Option<Node>,
    pub last: Option<Node>,
    /// The session changed it, whoever else did.
    pub is_own: bool,
    /// How somebody else had a hand in it.
    pub doubt: Option<String>,
}

pub type Stories = BTreeMap<PathBuf, Story>;

impl<'a> Past<'a> {
    pub fn open(store: &'a Checkpoints, shelf: &'a Shelf, cwd: &str) -> io::Result<Self> {
        Ok(Self { store, shelf, objects: shelf.objects()?, root: cwd.into(), spans: shelf.spans()? })
    }

    /// The workspace as it is.
    pub fn now(&self) -> io::Result<Id> {
        let secrets: HashSet<_> = self.spans.iter().flat_map(|span| span.secrets.iter().cloned()).collect();
        let (place, stop) = ((&*self.root, &*self.shelf.stamps()), CancellationToken::new());
        self.store.snapshot(&self.objects, place, &Vec::from_iter(secrets), &stop)
    }

    /// The spans of this session that are `wanted`, each closed.
    pub fn of(&self, session: &str, wanted: impl Fn(&Span) -> bool) -> io::Result<Vec<Span>> {
        self.spans
            .iter()
            .filter(|span| span.session == session && wanted(span))
            .map(|span| self.settled(span))
            .collect()
    }

    /// Closes a span that is still open, because its turn runs or its process died, by what its log says.
    fn settled(&self, span: &Span) -> io::Result<Span> {
        if span.ended.is_some() || span.before.is_none() {
            return Ok(span.clone());
        }
        let recording = Recording::read(&*self.store.logs, &span.session).ok();
        let turn = recording.as_ref().and_then(|recording| recording.turn(Some(span.turn)).ok());
        let own = if span.rewind.is_some() { vec![(0, u64::MAX)] } else { turn.map(Turn::windows).unwrap_or_default() };
        let Some(ended) = own.iter().map(|window| window.1).max() else {
            return Ok(Span { ended: Some(span.began), after: span.before, ..span.clone() });
        };
        let is_next = |next: &&Span| next.session == span.session && next.began > span.began;
        let after = self.spans.iter().filter(is_next).find_map(|next| next.before).map_or_else(|| self.now(), Ok)?;
        let changes = tree::compare(&self.objects, span.before, Some(after))?;
        let outside = activity::outside(&self.root, &changes, span.began, &[own, Vec::new()]);
        Ok(Span { ended: Some(ended.min(dshd_protocol::now())), after: Some(after), outside, ..span.clone() })
    }

    /// What changed in a span, each with whether it happened while the session's tools ran.
    pub fn changes(&self, span: &Span) -> io::Result<Vec<(Change, bool)>> {
        let Some((before, after)) = span.trees() else { return Ok(Vec::new()) };
        let foreign: HashSet<_> = span.outside.iter().filter(|it| !it.is_delegated).map(|it| &*it.path).collect();
        let changes = tree::compare(&self.objects, Some(before), Some(after))?.into_iter();
        let judge = |change: Change| {
            let is_timely = !foreign.contains(&*change.path.to_string_lossy());
            (change, is_timely)
        };
        Ok(changes.map(judge).collect())
    }

    pub fn stories(&self, spans: &[Span]) -> io::Result<Stories> {
        let mut stories = Stories::new();
        for span in spans {
            let (claims, turn) = (self.claims_of_others(span)?, span.turn);
            for (Change { path, old, new }, is_timely) in self.changes(span)? {
                let is_dir = old.into_iter().chain(new).all(Node::is_directory);
                let is_written = span.wrote(&path);
                let claim = claims.get(&path).filter(|_| !is_dir && !is_written);
                let story = stories.entry(path).or_insert(Story { first: old, last: old, is_own: false, doubt: None });
                let doubt = match claim {
                    _ if story.last != old => Some(format!("somebody else changed it before turn {turn}")),
                    Some((other, _)) => Some(format!("session {other} was at work on it too during turn {turn}")),
                    None => {
                        (!is_timely).then(|| format!("it changed during turn {turn}, while no tool of the session ran"))
                    }
                };
                story.is_own |= is_written || (is_timely && !claim.is_some_and(|(_, is_certain)| *is_certain));
                (story.last, story.doubt) = (new, story.doubt.take().or(doubt));
            }
        }
        Ok(stories)
    }

    /// The paths that other sessions changed at the same time, each with the session and whether a file tool wrote it.
    fn claims_of_others(&self, span: &Span) -> io::Result<HashMap<PathBuf, (String, bool)>> {
        let overlaps = |other: &Span| {
            let is_other = other.id != span.id && other.session != span.session && !other.is_imported;
            is_other && other.began < span.ended.unwrap_or(0) && other.ended.is_none_or(|ended| ended > span.began)
        };
        let mut claims = HashMap::new();
        // A rewind has the shelf to itself, and says exactly what it did.
        for other in self.spans.iter().filter(|other| span.rewind.is_none() && !span.is_imported && overlaps(other)) {
            let other = self.settled(other)?;
            for (change, _) in self.changes(&other)?.into_iter().filter(|(_, is_own)| *is_own && overlaps(&other)) {
                let is_certain = other.rewind.is_some() || other.written.contains(&files::name(&change.path));
                claims.insert(change.path, (other.session.clone(), is_certain));
            }
        }
        Ok(claims)
    }

    /// The changes that lead from the tree `now` to where the stories began, and the paths to leave alone.
    pub fn way_back(&self, stories: &Stories, now: Id, force: bool) -> io::Result<(Vec<Change>, Vec<Conflict>)> {
        let (mut present, mut steps, mut conflicts) =
            (Finder::new(&self.objects, now), BTreeMap::new(), BTreeMap::new());
        for (path, story) in stories.iter().filter(|(_, story)| !tree::is_identical(story.first, story.last)) {
            let step = Change { path: path.clone(), old: present.find(path)?, new: story.first };
            let parent = path.parent().unwrap_or(Path::new(""));
            let parent = match steps.get(parent) {
                Some(Change { new, .. }) => *new,
                None => present.find(parent)?,
            };
            let doubt = story.doubt.clone().or_else(|| (step.old != story.last).then(|| "it has changed since".into()));
            let reason = match doubt.filter(|_| !force) {
                _ if tree::is_identical(step.old, step.new) || step.new.is_some_and(Node::is_skipped) => continue,
                Some(_) if step.old == step.new => continue,
                _ if step.old.is_some_and(Node::is_skipped) && step.new.is_none() && story.last == step.old => continue,
                _ if !step.is_known() => "checkpoints skip it now, so its present content would be lost".into(),
                Some(doubt) => doubt,
                None if step.new.is_some() && !parent.is_some_and(Node::is_directory) => "its directory is gone".into(),
                None => {
                    steps.insert(path.clone(), step);
                    continue;
                }
            };
            conflicts.insert(path.clone(), reason);
        }
        // A directory can go only if all in it does.
        let leaving = steps.values().filter(|step| !step.new.is_some_and(Node::is_directory));
        let leaving: Vec<_> =
            leaving.filter_map(|step| Some((step.path.clone(), step.old.filter(|it| it.is_directory())?))).collect();
        let mut explained = HashSet::new();
        for (path, node) in leaving.into_iter().rev() {
            let inside = present.entries(node.id)?.iter().map(|(name, _)| path.join(name));
            let staying: Vec<_> = inside.filter(|inner| !steps.contains_key(inner)).collect();
            if !staying.is_empty() {
                let is_replaced = steps.remove(&path).is_some_and(|step| step.new.is_some());
                if is_replaced
                    || !staying.iter().any(|inner| conflicts.contains_key(inner) || explained.contains(inner))
                {
                    conflicts.insert(path.clone(), "it holds files that are ignored or not the session's".into());
                }
                explained.insert(path);
            }
        }
        let conflicts = conflicts.into_iter().map(|(path, reason)| Conflict { path: files::name(&path), reason });
        Ok((steps.into_values().collect(), conflicts.collect()))
    }
}

/// Why the changes of a turn are not known, given its session's spans.
pub fn gap(turn: &Turn, spans: &[Span]) -> Option<String> {
    let mut own = spans.iter().filter(|span| span.turn == turn.number && span.rewind.is_none()).peekable();
    if own.peek().is_none() && turn.ran_tools() {
        return Some("it has expired, or checkpoints were off".into());
    }
    own.find_map(|span| span.problem.clone())
}

pub fn describe_gap(turn: &Turn, reason: &str) -> String {
    format!("turn {} has no checkpoint: {reason}", turn.number)
}
