//! `checkpoints`: records the workspace before a turn's first change and after its last.

pub mod activity;
mod span;

use std::sync::Arc;

use dshd_kernel::{Ctx, Fault, Next, NoConfig};
use dshd_protocol::{EventData, events::*, notifications::Status};
use dshd_seams::{
    SessionRef,
    agent::Turn,
    fs::Observed,
    session::{Appended, SessionClosing, SessionOpened},
    tools::{Execute, PostExecute, ToolError},
};
use span::Tracker;
pub use span::survey;

use crate::{
    scratch,
    store::{Checkpoints, Rewind, Span},
};

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let shared = ctx.service::<Checkpoints>()?;
    let store = shared.clone();
    ctx.listen().prepend(true).around(move |turn: Turn, next: Next<Turn>| {
        let (store, member) = (store.clone(), Member::of(&turn.step.session));
        async move {
            let Some(member) = member else { return next.run(turn).await };
            if !member.is_child {
                member.tracker.close(&store, &member.root).await;
                member.tracker.open(&store, &member.root);
            }
            let reason = next.run(turn).await;
            member.close_if_last(&store, !member.is_child).await;
            reason
        }
    })?;
    let store = shared.clone();
    ctx.listen().prepend(true).around(move |execute: Execute, next: Next<Execute>| {
        let (store, call) = (store.clone(), execute.call.clone());
        async move {
            let Some(member) = Member::of(&call.session).filter(|_| !execute.tool.read_only) else {
                return next.run(execute).await;
            };
            if call.cancel.run_until_cancelled(member.tracker.ready(&store, &member.root)).await.is_none() {
                return ToolError::not_started().into();
            }
            if let Some(path) = call.arguments["file_path"].as_str().or(call.arguments["path"].as_str()) {
                member.tracker.look_at(&call.session.cwd().join(path));
            }
            let output = member.during(next.run(execute)).await;
            // A plugin may call a tool between turns.
            if call.session.status() == Status::Idle {
                member.close_if_last(&store, false).await;
            }
            output
        }
    })?;
    // Hooks that format what a tool wrote run here.
    ctx.listen().prepend(true).around(|post: PostExecute, next: Next<PostExecute>| async move {
        match Member::of(&post.call.session) {
            Some(member) => member.during(next.run(post)).await,
            None => next.run(post).await,
        }
    })?;
    ctx.on(|Appended(session, event)| {
        let begins = match event.kind.as_str() {
            ToolCall::TYPE => return Member::of(session).into_iter().for_each(|member| member.tracker.hurry()),
            ApprovalAsked::TYPE | QuestionAsked::TYPE => true,
            ApprovalDecided::TYPE | QuestionAnswered::TYPE => false,
            _ => return,
        };
        Member::of(session).inspect(|member| member.wait_for_user(begins));
    })?;
    ctx.on(|observed: &Observed| {
        if let Some(member) = Member::of(&observed.session) {
            let state = &mut *member.tracker.state.lock();
            state.written.extend(state.activity[usize::from(member.is_child)].is_busy().then(|| observed.real.clone()));
        }
    })?;
    let store = shared.clone();
    ctx.hook(move |opened: Arc<SessionOpened>| inherit(store.clone(), opened))?;
    ctx.hook(move |closing: Arc<SessionClosing>| {
        let store = shared.clone();
        async move {
            let tracker = closing.0.local::<Tracker>();
            tracker.close(&store, &closing.0).await;
            tracker.finish().await;
            Ok(None)
        }
    })?;
    Ok(())
}

/// Whether the session or one of its subagents may be changing files.
pub fn is_at_work(session: &SessionRef) -> bool {
    session.local::<Tracker>().is_open()
}

/// A session, or a subagent whose changes count as those of the session above it.
struct Member {
    root: SessionRef,
    tracker: Arc<Tracker>,
    is_child: bool,
}

impl Member {
    /// Absent in a scratch copy.
    fn of(session: &SessionRef) -> Option<Self> {
        let root = std::iter::successors(Some(session.clone()), |child| child.parent()).last()?;
        (!scratch::is_scratch(root.header())).then(|| Self {
            tracker: root.local(),
            is_child: root.id() != session.id(),
            root,
        })
    }

    fn wait_for_user(&self, begins: bool) {
        self.tracker.state.lock().activity[usize::from(self.is_child)].wait(begins);
    }

    /// Counts the time that `work` takes as this member's, also if it is dropped.
    async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        struct Working<'a>(&'a Member);
        impl Drop for Working<'_> {
            fn drop(&mut self) {
                self.0.tracker.state.lock().activity[usize::from(self.0.is_child)].run(false);
            }
        }
        self.tracker.state.lock().activity[usize::from(self.is_child)].run(true);
        let _working = Working(self);
        work.await
    }

    /// Closes the span, unless another member will.
    async fn close_if_last(&self, store: &Arc<Checkpoints>, root_is_done: bool) {
        let is_busy = self.tracker.state.lock().activity.iter().any(|activity| activity.is_running());
        if !is_busy && (root_is_done || self.root.status() == Status::Idle) {
            self.tracker.close(store, &self.root).await;
        }
    }
}

/// Gives a new fork the spans of the turns that it copied.
async fn inherit(store: Arc<Checkpoints>, opened: Arc<SessionOpened>) -> Result<Option<()>, Fault> {
    let (session, header) = (&opened.session, opened.session.header());
    let is_fork = opened.is_new && header.origin.as_deref() == Some("fork");
    let Some(parent) = header.parent_session.clone().filter(|_| is_fork) else { return Ok(None) };
    let (fork, last) = (header.id.clone(), session.projection().turn);
    let copied = store.with(&header.cwd, move |_, shelf| {
        let copy = |span: Span| {
            let rewind = span.rewind.clone().map(|rewind| Rewind { fork: None, ..rewind });
            Span { session: fork.clone(), rewind, ..span }
        };
        let spans = shelf.spans()?.into_iter().filter(|span| span.session == parent && span.turn <= last);
        let spans: Vec<_> = spans.map(copy).collect();
        if spans.is_empty() { Ok(()) } else { shelf.record(&spans)?() }
    });
    if let Err(error) = copied.await {
        tracing::warn!(session = header.id, "the fork has no checkpoints of its first turns: {error}");
    }
    Ok(None)
}
