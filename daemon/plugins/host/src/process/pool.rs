//! The daemon's side of the keepers.
//!
//! A session holds a keeper for as long as any of its processes lives there. A vacant keeper is spare, and goes to the
//! next session with the same plan, so an idle session holds none and most commands set nothing up.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot, watch};

use super::launcher;
use super::wire::{self, Ending, Event, Program, Refusal, Request};
use crate::confine::{Failure, Plan, Report};

const MAX_SPARE: usize = 4;
const SPARE_LIFE: Duration = Duration::from_secs(120);

static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);
/// Keepers start one at a time: in a burst, most of those who wait find one that has fallen vacant meanwhile.
static STARTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub provider: u64,
    pub session: Option<String>,
}

/// Who holds a keeper.
pub struct Tenant {
    pub owner: Owner,
    /// Keeps the session loaded. It is never dropped under a lock, since that may call back into the session.
    pub _presence: Option<Box<dyn Any + Send + Sync>>,
}

#[derive(Default)]
struct Pool {
    held: HashMap<Owner, Vec<Keeper>>,
    /// The one that fell vacant last is at the back.
    spare: VecDeque<Keeper>,
}

/// Dropping it ends the keeper process, and all that runs there.
struct Keeper {
    plan: Option<Plan>,
    report: Option<Report>,
    link: Arc<Link>,
    _alive: oneshot::Sender<()>,
}

struct Link {
    /// Holds a few requests for each running command at most.
    outbox: mpsc::UnboundedSender<(Vec<u8>, Vec<OwnedFd>)>,
    state: Mutex<LinkState>,
}

#[derive(Default)]
struct LinkState {
    tenant: Option<Tenant>,
    last_id: u64,
    starts: HashMap<u64, oneshot::Sender<Result<(), Refusal>>>,
    endings: HashMap<u64, watch::Sender<Option<Ending>>>,
}

/// A running command. Dropping it stops its process group, unless the command has ended.
pub struct Process {
    id: u64,
    link: Arc<Link>,
    ending: watch::Receiver<Option<Ending>>,
}

pub fn next_id() -> u64 {
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

/// Starts a program in the tenant's keeper for `plan`; no plan means no confinement.
pub async fn spawn(
    tenant: Tenant,
    plan: Option<Plan>,
    program: Program,
    fds: Vec<OwnedFd>,
) -> Result<Process, Refusal> {
    let (id, owner, mut tenant) = (next_id(), &tenant.owner.clone(), Some(tenant));
    let frame = wire::frame(&Request::Spawn(id, program)).map_err(|error| Refusal::Program(error.to_string()))?;
    let ((start, started), (end, ending)) = (oneshot::channel(), watch::channel(None));
    let (mut turn, mut fresh) = (None, None);
    let process = loop {
        {
            let mut pool = POOL.lock();
            if let Some(link) = pool.lease(owner, &plan, fresh.take()) {
                let mut state = link.state.lock();
                std::mem::swap(&mut state.tenant, &mut tenant);
                state.last_id = id;
                state.starts.insert(id, start);
                state.endings.insert(id, end);
                if link.outbox.send((frame, fds)).is_err() {
                    state.starts.clear();
                    state.endings.clear();
                }
                break Process { id, link: link.clone(), ending };
            }
        }
        if turn.is_none() {
            turn = Some(STARTING.lock().await);
        } else {
            let refusal = if plan.is_some() { Refusal::Sandbox } else { Refusal::Program };
            fresh = Some(Keeper::start(&plan).await.map_err(refusal)?);
        }
    };
    drop(turn);
    // A keeper that was killed before it answered may have started the program, which then counts as killed with it.
    started.await.unwrap_or(Ok(()))?;
    Ok(process)
}

/// A command outside the sandbox may change protected files, and the keeper of a background process would take that
/// for its own commands' doing. So the owner's keepers look at them before it starts, and accept them when it has ended.
pub struct Exemption(Vec<Arc<Link>>);

impl Exemption {
    pub async fn begin(owner: &Owner) -> Self {
        let confining = |held: &Vec<Keeper>| {
            held.iter().filter(|keeper| keeper.plan.is_some()).map(|keeper| keeper.link.clone()).collect()
        };
        let links: Vec<_> = POOL.lock().held.get(owner).map(confining).unwrap_or_default();
        for link in &links {
            let (id, (answer, answered)) = (next_id(), oneshot::channel());
            link.state.lock().starts.insert(id, answer);
            if link.send(&Request::Review(id)) {
                let _ = answered.await;
            }
        }
        Self(links)
    }
}

impl Drop for Exemption {
    fn drop(&mut self) {
        for link in &self.0 {
            link.send(&Request::Accept);
        }
    }
}

/// Ends all of `owner`'s processes.
pub fn release(owner: &Owner) {
    POOL.lock().held.remove(owner);
}

pub fn release_all(provider: u64) {
    POOL.lock().held.retain(|owner, _| owner.provider != provider);
}

pub fn clear() {
    *POOL.lock() = Pool::default();
}

/// Sets a sandbox up, to learn what this machine gives.
pub async fn probe(plan: Plan) -> Result<Report, String> {
    let report = Keeper::start(&Some(plan)).await?.report.ok_or("no sandbox was set up")?;
    report.refusal.clone().map_or(Ok(report), Err)
}

impl Process {
    pub fn signal(&self, signal: i32) {
        self.send(&Request::Signal(self.id, signal));
    }

    pub fn stop(&self) {
        self.send(&Request::Stop(self.id));
    }

    pub async fn wait(&self) -> Ending {
        let ending = self.ending.clone().wait_for(Option::is_some).await.ok().and_then(|ending| ending.clone());
        // A keeper takes its commands with it.
        ending.unwrap_or(Ending { status: libc::SIGKILL, undone: Vec::new() })
    }

    fn send(&self, request: &Request) {
        if self.ending.borrow().is_none() {
            self.link.send(request);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Link {
    /// Says whether the keeper is still there.
    fn send(&self, request: &Request) -> bool {
        wire::frame(request).is_ok_and(|frame| self.outbox.send((frame, Vec::new())).is_ok())
    }
}

impl Pool {
    fn lease(&mut self, owner: &Owner, plan: &Option<Plan>, fresh: Option<Keeper>) -> Option<Arc<Link>> {
        if let Some(held) = self.held.get(owner).and_then(|held| held.iter().find(|keeper| keeper.plan == *plan)) {
            return Some(held.link.clone());
        }
        let mut spare =
            std::iter::from_fn(|| self.spare.remove(self.spare.iter().rposition(|keeper| keeper.plan == *plan)?));
        let keeper = fresh.or_else(|| spare.find(|keeper| keeper.report.as_ref().is_none_or(Report::is_current)))?;
        let link = keeper.link.clone();
        self.held.entry(owner.clone()).or_default().push(keeper);
        Some(link)
    }

    fn take_held(&mut self, link: &Arc<Link>) -> Option<Keeper> {
        let state = link.state.lock();
        let owner = &state.tenant.as_ref()?.owner;
        let held = self.held.get_mut(owner)?;
        let keeper = held.swap_remove(held.iter().position(|keeper| Arc::ptr_eq(&keeper.link, link))?);
        if held.is_empty() {
            self.held.remove(owner);
        }
        Some(keeper)
    }

    fn vacate(&mut self, link: &Arc<Link>, through: u64) -> Option<Tenant> {
        if link.state.lock().last_id != through {
            return None;
        }
        let keeper = self.take_held(link)?;
        self.spare.push_back(keeper);
        self.spare.drain(..self.spare.len().saturating_sub(MAX_SPARE));
        link.state.lock().tenant.take()
    }

    fn drop_spare(&mut self, link: &Arc<Link>) {
        self.spare.retain(|keeper| !Arc::ptr_eq(&keeper.link, link));
    }
}

type Events = tokio::io::Lines<BufReader<OwnedReadHalf>>;

impl Keeper {
    async fn start(plan: &Option<Plan>) -> Result<Self, String> {
        let mut lacking = None;
        let connected = match (connect(plan.as_ref()).await, plan) {
            (Err(Failure::Namespaces(reason)), Some(plan)) if plan.namespaces => {
                tracing::debug!(reason, "confining without namespaces");
                lacking = Some(reason);
                connect(Some(&Plan { namespaces: false, ..plan.clone() })).await
            }
            (connected, _) => connected,
        };
        let (events, writer, mut report) = connected.map_err(|(Failure::Namespaces(why) | Failure::Other(why))| why)?;
        if let (Some(report), Some(_)) = (&mut report, &lacking) {
            report.no_namespaces = lacking;
        }
        let ((outbox, requests), (_alive, dropped)) = (mpsc::unbounded_channel(), oneshot::channel());
        let link = Arc::new(Link { outbox, state: Mutex::default() });
        let keeper = Self { plan: plan.clone(), report, link: link.clone(), _alive };
        tokio::spawn(async move {
            tokio::select! {
                _ = dropped => (),
                _ = write(writer, requests) => (),
                _ = listen(&link, events) => (),
            }
            let mut pool = POOL.lock();
            pool.take_held(&link);
            pool.drop_spare(&link);
            let state = std::mem::take(&mut *link.state.lock());
            drop((pool, state));
        });
        Ok(keeper)
    }
}

async fn connect(plan: Option<&Plan>) -> Result<(Events, OwnedWriteHalf, Option<Report>), Failure> {
    let socket = launcher::request_keeper(plan)?;
    socket.set_nonblocking(true)?;
    let (reader, writer) = UnixStream::from_std(socket)?.into_split();
    let mut events = BufReader::with_capacity(512, reader).lines();
    match next(&mut events).await {
        Some(Event::Ready(report)) => Ok((events, writer, report?)),
        _ => Err(Failure::Other("the process that starts commands ended at once".into())),
    }
}

async fn next(events: &mut Events) -> Option<Event> {
    serde_json::from_str(&events.next_line().await.ok()??).ok()
}

async fn write(mut to: OwnedWriteHalf, mut queue: mpsc::UnboundedReceiver<(Vec<u8>, Vec<OwnedFd>)>) -> io::Result<()> {
    while let Some((frame, fds)) = queue.recv().await {
        let socket = to.as_ref();
        let sent = socket.async_io(Interest::WRITABLE, || wire::send_head(socket, &frame, &fds)).await?;
        to.write_all(&frame[sent..]).await?;
    }
    Ok(())
}

async fn listen(link: &Arc<Link>, mut events: Events) -> Option<()> {
    loop {
        let Ok(event) = tokio::time::timeout(SPARE_LIFE, next(&mut events)).await else {
            POOL.lock().drop_spare(link);
            continue;
        };
        match event? {
            Event::Ready(_) => return None,
            Event::Started(id, outcome) => {
                let mut state = link.state.lock();
                if outcome.is_err() {
                    state.endings.remove(&id);
                }
                let _ = state.starts.remove(&id)?.send(outcome);
            }
            Event::Exited(id, ending) => drop(link.state.lock().endings.remove(&id)?.send(Some(ending))),
            Event::Vacant { through, undone } => {
                undone
                    .iter()
                    .for_each(|change| tracing::warn!("a background process changed a protected file: {change}"));
                let tenant = POOL.lock().vacate(link, through);
                drop(tenant);
            }
        }
    }
}
