//! `jobs-local`: keeps a session's background jobs, and wakes it when one ends unattended.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use dshd_kernel::{NoConfig, Plugin};
use dshd_protocol::{
    Message, Source,
    events::{JobRegistered, JobSettled, JobStatus, Queue},
    new_id,
};
use dshd_seams::{
    SessionRef, async_trait,
    jobs::{Job, Jobs},
    session::SessionClosing,
    subprocess::{Child, Status},
    tools::{Call, ToolError},
};
use parking_lot::Mutex;

use crate::console::{Console, ending};

const MAX_RUNNING: usize = 10;
/// Past this many, the oldest job that has ended is forgotten.
const MAX_KEPT: usize = 50;
const MAX_OUTPUT: usize = 32_000;

#[derive(Default)]
struct Table(Mutex<Vec<Arc<Running>>>);

struct Running {
    about: JobRegistered,
    console: Console,
    /// How far its output has been collected.
    position: AtomicUsize,
    /// How many calls are waiting for its end, and so will report it.
    watchers: AtomicUsize,
    is_killed: AtomicBool,
    is_reported: AtomicBool,
}

struct Local;

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("jobs-local", &[], |ctx, _: NoConfig| async move {
        ctx.hook(|closing: Arc<SessionClosing>| {
            Local.list(&closing.0).iter().for_each(|job| job.kill());
            async { Ok(None) }
        })?;
        ctx.provide::<dyn Jobs>(Arc::new(Local))?;
        Ok(())
    })
}

impl Jobs for Local {
    fn has_room(&self, session: &SessionRef) -> Result<(), ToolError> {
        let running = self.list(session).iter().filter(|job| job.status().0 == JobStatus::Running).count();
        let full = || {
            ToolError::new(format!("{MAX_RUNNING} jobs are running already; wait for one, or end one with job_kill"))
        };
        (running < MAX_RUNNING).ok_or_else(full)
    }

    fn adopt(&self, call: &Call, kind: &str, label: &str, child: Child) -> String {
        let job_id = format!("{kind}-{}", &new_id()[24..]);
        let label = label.lines().next().unwrap_or_default().chars().take(200).collect();
        let about = JobRegistered { job_id: job_id.clone(), kind: kind.into(), label, call_id: Some(call.id.clone()) };
        call.session.log(&about);
        let (position, watchers, is_killed, is_reported) = Default::default();
        let job = Arc::new(Running { about, console: Console::new(child), position, watchers, is_killed, is_reported });
        let table = call.session.local::<Table>();
        let mut jobs = table.0.lock();
        if let Some(at) =
            jobs.iter().position(|job| job.status().0 != JobStatus::Running).filter(|_| jobs.len() >= MAX_KEPT)
        {
            jobs.remove(at);
        }
        jobs.push(job.clone());
        tokio::spawn(job.settle(call.session.clone()));
        job_id
    }

    fn list(&self, session: &SessionRef) -> Vec<Arc<dyn Job>> {
        session.local::<Table>().0.lock().iter().map(|job| job.clone() as _).collect()
    }
}

impl Running {
    async fn settle(self: Arc<Self>, session: SessionRef) {
        let _loaded = session.keep_loaded();
        self.console.until(|_| false).await;
        let (JobRegistered { job_id, label, .. }, (status, detail)) = (&self.about, self.status());
        session.log(&JobSettled { job_id: job_id.clone(), status, detail: detail.clone() });
        if self.watchers.load(SeqCst) == 0 && !self.is_reported.load(SeqCst) && !self.is_killed.load(SeqCst) {
            let summary =
                format!("Background job {job_id} ({label}) has ended: {status}, {}.", detail.unwrap_or_default());
            let text = format!("{summary} job_output has its output.");
            let source = Source::new("tool-jobs").with("form", "notice").with("summary", summary);
            session.send(Message::user(source, text), Queue::NextStep, true);
        }
    }
}

#[async_trait]
impl Job for Running {
    fn about(&self) -> &JobRegistered {
        &self.about
    }

    fn status(&self) -> (JobStatus, Option<String>) {
        let exit = self.console.screen.borrow().exit.clone();
        let status = match exit.as_ref().map(|exit| &exit.status) {
            None => JobStatus::Running,
            Some(_) if self.is_killed.load(SeqCst) => JobStatus::Killed,
            Some(Status::Code(_)) => JobStatus::Completed,
            Some(Status::Signal { .. } | Status::Lost(_)) => JobStatus::Failed,
        };
        (status, exit.as_ref().map(ending))
    }

    async fn wait(&self) {
        struct Watching<'a>(&'a AtomicUsize);
        impl Drop for Watching<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.watchers.fetch_add(1, SeqCst);
        let _watching = Watching(&self.watchers);
        self.console.until(|_| false).await;
        self.is_reported.store(true, SeqCst);
    }

    fn collect(&self) -> String {
        let screen = self.console.screen.borrow();
        self.is_reported.fetch_or(screen.exit.is_some(), SeqCst);
        screen.text(self.position.swap(screen.end(), SeqCst), MAX_OUTPUT)
    }

    fn kill(&self) {
        if self.status().0 == JobStatus::Running {
            self.is_killed.store(true, SeqCst);
            self.console.process.stop();
        }
    }
}
