//! An answer while it streams.

use std::sync::Arc;

use dshd_protocol::{
    Block, Usage,
    notifications::{Delta, DeltaKind},
};
use parking_lot::Mutex;

use crate::SessionRef;

/// The adapter grows the blocks; the draft works out what is new for live clients and for the log. Cheap to clone.
#[derive(Clone, Default)]
pub struct Draft {
    state: Arc<Mutex<State>>,
    audience: Option<SessionRef>,
}

#[derive(Default)]
struct State {
    blocks: Vec<Block>,
    /// For each block, how many bytes went out live, and how many to the log.
    shown: Vec<usize>,
    saved: Vec<usize>,
    usage: Option<Usage>,
}

impl Draft {
    /// A draft that the session's subscribers see grow. The default one is private.
    pub fn live(session: SessionRef) -> Self {
        Self { audience: Some(session), ..Self::default() }
    }

    /// Adds blocks or lengthens them, then publishes the growth as one delta a block. Call it once for each network
    /// read, not for each token.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Vec<Block>) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(&mut state.blocks);
        if let Some(session) = &self.audience {
            growth(&state.blocks, &mut state.shown).for_each(|delta| session.delta(delta));
        }
        result
    }

    /// The text and reasoning added since the last call.
    pub fn unsaved(&self) -> Vec<Delta> {
        let state = &mut *self.state.lock();
        growth(&state.blocks, &mut state.saved).filter(|delta| delta.kind != DeltaKind::ToolCall).collect()
    }

    /// Notes what the provider has reported so far, which is billed even if the answer fails. `estimated` says that
    /// its count of the output is not the final one.
    pub fn report(&self, usage: Option<Usage>) {
        self.state.lock().usage = usage;
    }

    pub fn reported(&self) -> Option<Usage> {
        self.state.lock().usage
    }

    /// Empties the draft, to finish it or to try again.
    pub fn take(&self) -> Vec<Block> {
        std::mem::take(&mut *self.state.lock()).blocks
    }
}

fn growth<'a>(blocks: &'a [Block], seen: &'a mut Vec<usize>) -> impl Iterator<Item = Delta> + 'a {
    seen.resize(blocks.len(), 0);
    blocks.iter().zip(seen).enumerate().filter_map(|(index, (block, seen))| {
        let (kind, text) = match block {
            Block::Text { text } => (DeltaKind::Text, text),
            Block::Reasoning { text } => (DeltaKind::Reasoning, text),
            Block::ToolCall { arguments, .. } => (DeltaKind::ToolCall, arguments),
            _ => return None,
        };
        let new = text.get(std::mem::replace(seen, text.len())..).filter(|new| !new.is_empty())?;
        Some(Delta { kind, index, text: new.into() })
    })
}
