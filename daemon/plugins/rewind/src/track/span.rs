//! Opens and closes the spans of one session and its subagents.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use dshd_kernel::BoxFuture;
use dshd_protocol::{notifications::Level, now};
use dshd_seams::{CancellationToken, SessionRef, blocking, fs::Fs, sandbox::Policy};
use futures_util::{FutureExt, future::Shared};
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::JoinHandle};

use super::activity::{self, Activity, Moment, Window};
use crate::{
    files::{self, tree},
    store::{Checkpoints, Outside, Shelf, Span},
};

/// The request gets the cores first. A turn that ends sooner, without a tool, needs no checkpoint.
const HEAD_START: Duration = Duration::from_millis(50);
/// How long a first checkpoint may take before the user is told, or keep a session that only read from closing.
const PATIENCE: Duration = Duration::from_secs(2);
const REMOTE: &str = "its files are on another machine";

#[derive(Default)]
pub struct Tracker {
    pub state: Mutex<State>,
    stop: CancellationToken,
}

#[derive(Default)]
pub struct State {
    open: Option<Open>,
    /// The session's own, and its subagents'.
    pub activity: [Activity; 2],
    /// The real paths that file tools wrote.
    pub written: Vec<String>,
    /// Those that somebody else had changed in this span by the time a file tool came to them, and when.
    shared: Vec<(PathBuf, u64)>,
    closing: Vec<JoinHandle<()>>,
    /// A checkpoint that a replay would start from may still be under way.
    has_used_tools: bool,
    has_warned: bool,
}

struct Open {
    /// Gives the span with its first checkpoint, or with the reason why it has none.
    begun: Shared<BoxFuture<'static, Option<Span>>>,
    /// Sending starts the checkpoint at once, and dropping calls off one that has not started.
    verdict: Option<oneshot::Sender<()>>,
    /// A tool that may change files has run.
    is_touched: bool,
}

impl Tracker {
    pub fn open(&self, store: &Arc<Checkpoints>, session: &SessionRef) {
        let turn = session.projection().turn;
        self.state.lock().open.get_or_insert_with(|| {
            let (store, session, stop) = (store.clone(), session.clone(), self.stop.clone());
            let (verdict, needed) = oneshot::channel();
            let task = tokio::spawn(async move {
                let span = Span::new(session.id(), turn);
                tokio::time::timeout(HEAD_START, needed).await.unwrap_or(Ok(())).ok()?;
                let unrecorded = span.clone();
                let begun = begin(&store, session, span, stop).await;
                Some(begun.unwrap_or_else(|error| Span { problem: Some(error.to_string()), ..unrecorded }))
            });
            let begun = task.map(|begun| begun.ok().flatten()).boxed().shared();
            Open { begun, verdict: Some(verdict), is_touched: false }
        });
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().open.is_some()
    }

    /// A tool is about to be called, so the checkpoint is needed.
    pub fn hurry(&self) {
        let state = &mut *self.state.lock();
        if let Some(verdict) = state.open.as_mut().and_then(|open| open.verdict.take()) {
            let _ = verdict.send(());
            state.has_used_tools = true;
        }
    }

    /// Waits until files may change.
    pub async fn ready(&self, store: &Arc<Checkpoints>, session: &SessionRef) {
        while !self.state.lock().open.as_ref().is_some_and(|open| open.is_touched) {
            self.open(store, session);
            self.hurry();
            let Some(begun) = self.state.lock().open.as_ref().map(|open| open.begun.clone()) else { continue };
            if tokio::time::timeout(PATIENCE, begun.clone()).await.is_err() {
                tell(session, Level::Info, "Waiting for a checkpoint of the workspace. Later ones are quicker.".into());
            }
            let problem = begun.await.and_then(|span| span.problem).filter(|problem| problem != REMOTE);
            let mut state = self.state.lock();
            // The span may have been closed meanwhile, and another opened.
            let open = state.open.as_mut().filter(|open| open.verdict.is_none() && open.begun.peek().is_some());
            open.into_iter().for_each(|open| open.is_touched = true);
            if let Some(problem) = problem.filter(|_| !std::mem::replace(&mut state.has_warned, true)) {
                drop(state);
                tell(session, Level::Warning, format!("Changes to files cannot be rewound: {problem}."));
            }
        }
    }

    /// A tool is about to change this file, after which its times will no longer tell of an earlier hand.
    pub fn look_at(&self, path: &Path) {
        let Some((moment, real)) = path.canonicalize().ok().and_then(|real| Some((Moment::of(&real)?, real))) else {
            return;
        };
        let state = &mut *self.state.lock();
        let span = state.open.as_ref().and_then(|open| open.begun.peek()?.as_ref());
        let is_new = span.is_some_and(|span| span.before.is_some() && moment.time > span.scanned_at);
        if is_new && !state.activity.iter().any(|activity| activity.covers(moment)) {
            state.shared.push((real, moment.time));
        }
    }

    /// Returns once the files have been read, if they need to be. The rest is done in the background.
    pub async fn close(&self, store: &Arc<Checkpoints>, session: &SessionRef) {
        let has_scanned = {
            let (scanned, has_scanned) = oneshot::channel();
            let state = &mut *self.state.lock();
            let Some(Open { begun, verdict, is_touched }) = state.open.take() else { return };
            let (windows, written) =
                (state.activity.each_mut().map(Activity::take), std::mem::take(&mut state.written));
            let (store, cwd, is_used) = (store.clone(), session.header().cwd.clone(), verdict.is_none());
            let shared = std::mem::take(&mut state.shared);
            let work = is_touched.then_some(Work { windows, written, shared, scanned });
            state.closing.retain(|task| !task.is_finished());
            state.closing.push(tokio::spawn(async move {
                let Some(span) = begun.await.filter(|span| is_used || span.before.is_some()) else { return };
                if let Err(error) = end(store, cwd, span, work).await {
                    tracing::warn!("cannot finish a checkpoint: {error}");
                }
            }));
            has_scanned
        };
        let _ = has_scanned.await;
    }

    /// Waits for the work in the background.
    pub async fn finish(&self) {
        let (tasks, has_used_tools) = {
            let state = &mut *self.state.lock();
            (std::mem::take(&mut state.closing), state.has_used_tools)
        };
        let mut all = std::pin::pin!(futures_util::future::join_all(tasks));
        if !has_used_tools || tokio::time::timeout(PATIENCE, &mut all).await.is_err() {
            self.stop.cancel();
            all.await;
        }
    }
}

fn tell(session: &SessionRef, level: Level, text: String) {
    session.notice("checkpoints", level, text);
    let session = session.clone();
    tokio::spawn(async move { session.flush().await });
}

/// Refuses a workspace that is not fit for checkpoints. Gives the paths in it that the sandbox hides. It blocks.
pub fn survey(session: &SessionRef) -> io::Result<Vec<String>> {
    if session.ctx().get::<dyn Fs>().is_some_and(|fs| fs.is_remote()) {
        return Err(io::Error::other(REMOTE));
    }
    let (root, policy) = (session.workspace().canonicalize()?, Policy::of(session));
    let homes = session.env().get("HOME").map(PathBuf::from).into_iter().chain(std::env::home_dir());
    if homes.filter_map(|home| home.canonicalize().ok()).any(|home| home.starts_with(&root)) {
        return Err(io::Error::other("the workspace holds the home directory, and not just a project"));
    } else if policy.secrets.iter().any(|secret| root.starts_with(secret)) {
        return Err(io::Error::other("the workspace is among the sandbox's secrets"));
    }
    Ok(policy.secrets.iter().filter_map(|secret| secret.strip_prefix(&root).ok()).map(files::name).collect())
}

async fn begin(
    store: &Arc<Checkpoints>,
    session: SessionRef,
    mut span: Span,
    stop: CancellationToken,
) -> io::Result<Span> {
    let (cwd, root) = (session.header().cwd.clone(), session.workspace());
    let take = move |store: &Checkpoints, shelf: &Shelf| {
        span.secrets = survey(&session)?;
        let mut objects = shelf.objects()?;
        let tree = store.snapshot(&objects, (&root, &shelf.stamps()), &span.secrets, &stop);
        // Also after a failure, so that the next try goes on from here.
        objects.commit()?;
        (span.before, span.scanned_at) = (Some(tree?), now());
        Ok((shelf.record(std::slice::from_ref(&span))?, span))
    };
    let (sync, span) = store.with(&cwd, take).await?;
    blocking(sync).await.map(|()| span)
}

/// What the tools of a span did.
struct Work {
    windows: [Vec<Window>; 2],
    written: Vec<String>,
    shared: Vec<(PathBuf, u64)>,
    /// Dropped once the files have been read.
    scanned: oneshot::Sender<()>,
}

/// The record is not synced: if it is lost, the span is settled from the log.
async fn end(store: Arc<Checkpoints>, cwd: String, mut span: Span, work: Option<Work>) -> io::Result<()> {
    let root = cwd.clone();
    let close = move |store: &Checkpoints, shelf: &Shelf| {
        (span.ended, span.after) = (Some(now()), span.before);
        match work {
            // Nothing changed, so nothing is missing.
            None => span.problem = None,
            Some(_) if span.before.is_none() => {}
            Some(work) => {
                if let Err(error) = take_last(store, shelf, root.as_ref(), &mut span, work) {
                    (span.after, span.problem) = (None, Some(error.to_string()));
                }
            }
        }
        shelf.record(&[span]).map(drop)
    };
    store.with(&cwd, close).await?;
    blocking(move || store.collect_if_due()).await
}

fn take_last(store: &Checkpoints, shelf: &Shelf, root: &Path, span: &mut Span, work: Work) -> io::Result<()> {
    let (mut objects, real) = (shelf.objects()?, root.canonicalize()?);
    span.after = Some(store.snapshot(&objects, (root, &shelf.stamps()), &span.secrets, &CancellationToken::new())?);
    let changes = tree::compare(&objects, span.before, span.after)?;
    span.outside = activity::outside(&real, &changes, span.began, &work.windows);
    drop(work.scanned);
    for (path, time) in work.shared {
        span.outside.extend(path.strip_prefix(&real).map(|path| Outside {
            path: files::name(path),
            time,
            is_delegated: false,
        }));
    }
    let written: BTreeSet<_> =
        work.written.iter().filter_map(|path| Path::new(path).strip_prefix(&real).ok()).collect();
    span.written = changes.iter().filter(|it| written.contains(&*it.path)).map(|it| files::name(&it.path)).collect();
    objects.commit()
}
