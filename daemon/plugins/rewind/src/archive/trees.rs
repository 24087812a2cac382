//! Copies trees out of one store, without their secrets and special modes.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    path::Path,
};

use dshd_protocol::methods::SkipReason;

use crate::{
    files::{self, Kind, MAX_DEPTH, Node, is_secret, tree},
    store::{Config, Id, Objects, Span},
};

pub struct Copier<'a> {
    source: &'a Objects,
    limits: &'a Config,
    sink: &'a mut dyn FnMut(&[u8]) -> io::Result<Id>,
    /// A tree may name one subtree many times, so each is copied once and counted each time.
    done: HashMap<(Id, bool), Copied>,
    pub withheld: BTreeSet<String>,
}

#[derive(Clone, Copy, Default)]
struct Copied {
    id: Id,
    entries: u64,
    bytes: u64,
    height: usize,
}

impl<'a> Copier<'a> {
    pub fn new(source: &'a Objects, limits: &'a Config, sink: &'a mut dyn FnMut(&[u8]) -> io::Result<Id>) -> Self {
        Self { source, limits, sink, done: HashMap::new(), withheld: BTreeSet::new() }
    }

    pub fn span(&mut self, span: Span) -> io::Result<Span> {
        let mut root = |id: Option<Id>| id.map(|id| Ok(self.copy(id, true, Path::new(""))?.id)).transpose();
        let (before, after): (io::Result<_>, io::Result<_>) = (root(span.before), root(span.after));
        Ok(Span { before: before?, after: after?, secrets: Vec::new(), ..span })
    }

    fn copy(&mut self, id: Id, is_tree: bool, path: &Path) -> io::Result<Copied> {
        if let Some(done) = self.done.get(&(id, is_tree)) {
            return Ok(*done);
        }
        let mut copied = Copied::default();
        let content = if is_tree {
            let mut entries = tree::load(self.source, &id)?;
            for (name, node) in entries.iter_mut().filter(|(_, node)| !node.is_skipped()) {
                if is_secret(name) {
                    self.withheld.insert(files::name(&path.join(name)));
                    *node = Node::skipped(SkipReason::Secret, node.is_directory());
                    continue;
                }
                self.check(Copied { height: path.iter().count(), ..copied })?;
                let inner = self.copy(node.id, node.is_directory(), &path.join(name))?;
                // A directory stays open to its owner, so that a scratch copy can be removed.
                let least = if node.kind == Kind::Directory { 0o700 } else { 0 };
                (node.id, node.mode) = (inner.id, node.mode & 0o777 | least);
                copied.entries += inner.entries + 1;
                copied.bytes += inner.bytes;
                copied.height = copied.height.max(inner.height + 1);
            }
            tree::encode(&entries)
        } else {
            self.source.get(&id).inspect(|content| copied.bytes = content.len() as u64)?
        };
        self.check(copied)?;
        copied.id = (self.sink)(&content)?;
        self.done.insert((id, is_tree), copied);
        Ok(copied)
    }

    fn check(&self, Copied { entries, bytes, height, .. }: Copied) -> io::Result<()> {
        let past = match self.limits {
            _ if height > MAX_DEPTH => "200 levels of directories",
            limits if entries > limits.max_files => "`maxFiles` of the row `checkpoint-store`",
            limits if bytes > limits.max_workspace_bytes => "`maxWorkspaceBytes` of the row `checkpoint-store`",
            _ => return Ok(()),
        };
        Err(io::Error::other(format!("a checkpoint goes past {past}")))
    }
}
