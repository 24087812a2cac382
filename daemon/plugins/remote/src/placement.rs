//! Puts each session on its machine, where it stays until it unloads.
//!
//! The providers belong to the session's scope and not to the row. So an edit of the row cannot bring a command that
//! was approved for another machine to run on this one.

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use dshd_kernel::{Ctx, Fault, Next, Plugin};
use dshd_protocol::{Env, Message, Source, notifications::Level};
use dshd_seams::{
    SessionRef,
    agent::{PreStep, Step},
    fs::Fs,
    remote::Remote,
    runtime::Diagnose,
    sandbox::Policy,
    session::SessionOpened,
    subprocess::Subprocess,
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{config::Config, doctor, files::Files, machine::Machine, processes::Processes, record, wire::Order};

const REPLACED: &str = "This is a new, empty sandbox. The earlier one has ended, and its files with it.";

struct Row {
    ctx: Ctx,
    config: Arc<Config>,
    name: Option<String>,
    /// Sessions with the same environment share a link, since they would make it in the same way.
    shared: Mutex<Vec<(Arc<Env>, Weak<Tenancy>)>>,
}

/// Held by each session on a machine. The last to let go closes it.
struct Tenancy(Arc<Machine>);

struct Place {
    machine: Arc<Machine>,
    tenancy: Weak<Tenancy>,
    workspace: PathBuf,
    /// Has this machine's services.
    here: Ctx,
    idle_life: Option<Duration>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The machine that the model has worked on; empty for one from before the session was loaded.
    incarnation: Option<String>,
    _loaded: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct Slot(Mutex<Option<Arc<Place>>>);

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("remote", &[], |ctx, config: Config| async move {
        let row = Arc::new(Row {
            ctx: ctx.clone(),
            name: config.machine()?,
            config: config.into(),
            shared: Mutex::default(),
        });
        let opener = row.clone();
        // Also with no machine, for the sessions that an earlier config has placed, and their subagents.
        ctx.listen().prepend(true).hook(move |opened: Arc<SessionOpened>| {
            let row = opener.clone();
            async move { row.place(&opened.session).await.map(|()| None) }
        })?;
        let Some(name) = row.name.clone() else { return Ok(()) };
        let stepper = row.clone();
        ctx.listen().prepend(true).around(move |mut event: PreStep, next: Next<PreStep>| {
            let row = stepper.clone();
            async move {
                let prepared =
                    event.step.cancel.run_until_cancelled(row.prepare(&event.step)).await.unwrap_or(Ok(None));
                event.messages.extend(prepared.map_err(|fault| record::unavailable(fault.to_string()))?);
                next.run(event).await
            }
        })?;
        ctx.hook(move |diagnose: Arc<Diagnose>| {
            let (row, name) = (row.clone(), name.clone());
            async move {
                doctor::examine(&row.ctx, name, &row.config, &diagnose).await;
                Ok(None)
            }
        })?;
        Ok(())
    })
}

fn place_of(session: &SessionRef) -> Option<Arc<Place>> {
    session.ctx().get::<dyn Remote>()?;
    session.local::<Slot>().0.lock().clone()
}

impl Row {
    /// It does not connect: a session can be read, renamed or forked while its machine is down.
    async fn place(&self, session: &SessionRef) -> Result<(), Fault> {
        let ctx = session.ctx();
        let inherited = session.parent().and_then(|parent| place_of(&parent));
        let (tenancy, workspace, idle_life) =
            match (inherited.as_ref().and_then(|it| Some((it, it.tenancy.upgrade()?))), &self.name) {
                (Some((place, tenancy)), _) => (tenancy, place.workspace.clone(), place.idle_life),
                (None, Some(name)) => (
                    self.tenancy(session, name),
                    self.config.workspace().unwrap_or_else(|| session.origin()),
                    self.config.idle_life(),
                ),
                (None, None) => return Ok(record::hold_back(session)?),
            };
        let has_past = inherited.is_none() && session.latest::<record::Placed>().is_some();
        let state = Mutex::new(State { incarnation: has_past.then(String::new), ..State::default() });
        let (machine, here) = (tenancy.0.clone(), self.ctx.clone());
        let place = Arc::new(Place {
            machine: machine.clone(),
            tenancy: Arc::downgrade(&tenancy),
            workspace,
            here,
            idle_life,
            state,
        });

        let (mut leave, id) = (ctx.begin()?, session.id().to_owned());
        leave.undo_async(async move {
            tenancy.0.connected().inspect(|connection| connection.order(0, &Order::Leave(id)));
            if let Some(Tenancy(machine)) = Arc::into_inner(tenancy) {
                machine.close().await;
            }
        });
        leave.commit();
        ctx.provide::<dyn Fs>(Arc::new(Files(machine.clone())))?;
        ctx.provide::<dyn Subprocess>(Arc::new(Processes(machine)))?;
        ctx.provide::<dyn Remote>(place.clone())?;
        *session.local::<Slot>().0.lock() = Some(place);
        Ok(())
    }

    fn tenancy(&self, session: &SessionRef, name: &str) -> Arc<Tenancy> {
        let mut shared = self.shared.lock();
        shared.retain(|(_, tenancy)| tenancy.strong_count() > 0);
        let alike = shared.iter().filter(|(env, _)| env == session.env()).find_map(|(_, tenancy)| tenancy.upgrade());
        alike.unwrap_or_else(|| {
            let machine =
                Machine::new(&self.ctx, name.into(), self.config.clone(), session.env().clone(), session.origin());
            let tenancy = Arc::new(Tenancy(machine.into()));
            // A machine that is made for a session is that session's alone.
            shared.extend(self.config.idle_life().is_none().then(|| (session.env().clone(), Arc::downgrade(&tenancy))));
            tenancy
        })
    }

    /// A turn does not begin without its machine, so that no model is paid to find that out.
    async fn prepare(&self, step: &Step) -> Result<Option<Message>, Fault> {
        let session = &step.session;
        if place_of(session).is_none() {
            self.place(session).await?;
        }
        let place = place_of(session).ok_or("the session has closed")?;
        if let Some(life) = place.idle_life {
            let loaded = session.keep_loaded();
            place.state.lock()._loaded = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(life).await;
                drop(loaded);
            })));
        }
        if step.step == 1 {
            place.machine.find_workspace(&Policy::of(session).terms()).await?;
        }
        record::note(session, &place.machine.name);
        let Some(now) = place.machine.transport.incarnation() else { return Ok(None) };
        let is_replaced = place.state.lock().incarnation.replace(now.clone()).is_some_and(|before| before != now);
        Ok(is_replaced.then(|| {
            session.notice("remote", Level::Warning, REPLACED.into());
            Message::user(Source::new("remote").with("form", "notice").with("summary", REPLACED), REPLACED)
        }))
    }
}

impl Remote for Place {
    fn name(&self) -> &str {
        &self.machine.name
    }

    fn workspace(&self) -> PathBuf {
        self.workspace.clone()
    }

    fn home(&self) -> Option<String> {
        self.machine.home.lock().clone()
    }

    fn own_files(&self) -> Option<Arc<dyn Fs>> {
        self.here.get()
    }
}
