//! Another machine, and the link to its worker, which is made at the first use and again after each loss.

use std::{
    any::Any,
    collections::HashMap,
    io,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use dshd_kernel::{Ctx, Fault};
use dshd_protocol::{Env, VERSION, events::SandboxMode, ssh};
use dshd_seams::{
    CancellationToken, async_trait,
    fs::{self, Entry},
    sandbox::Terms,
    subprocess::{Exit, Reader, Writer},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    io::BufReader,
    sync::{oneshot, watch},
    task::JoinHandle,
    time::timeout,
};

use crate::{
    config::Config,
    e2b::E2b,
    link::{Kind, Link},
    program::Program,
    wire::{Call, FileCall, GREETING, News, Order},
};

/// How long a transport that has failed gets to say why.
const POST_MORTEM: Duration = Duration::from_millis(500);

/// A way to start workers.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn start(&self) -> Result<Pipes, String>;

    /// What to do about a worker that is missing, does not run or is of another version.
    fn advice(&self) -> String;

    /// Changes when the machine has been replaced by an empty one.
    fn incarnation(&self) -> Option<String> {
        None
    }

    /// For a machine that costs money to start: what can be checked without it.
    async fn check(&self) -> Option<Result<String, String>> {
        None
    }

    /// The last session has left.
    async fn close(&self) {}
}

pub struct Pipes {
    pub stdin: Writer,
    pub stdout: Reader,
    pub stderr: Reader,
    /// Dropping it cuts them.
    pub _alive: Box<dyn Any + Send>,
}

pub struct Machine {
    pub name: String,
    pub home: Mutex<Option<String>>,
    pub transport: Box<dyn Transport>,
    config: Arc<Config>,
    current: Mutex<Option<Arc<Connection>>>,
    connecting: tokio::sync::Mutex<()>,
    closed: CancellationToken,
}

pub struct Connection {
    pub link: Arc<Link>,
    machine: String,
    last_id: AtomicU64,
    pub waiting: Mutex<Waiting>,
    /// Set before anybody is woken.
    loss: OnceLock<String>,
}

#[derive(Default)]
pub struct Waiting {
    replies: HashMap<u64, oneshot::Sender<Bytes>>,
    pub exits: HashMap<u64, watch::Sender<Option<Exit>>>,
    /// These keep sessions loaded. They are never dropped under the lock, since that may call back into a session.
    pub presences: HashMap<u64, Box<dyn Any + Send + Sync>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    /// Nothing was done.
    #[error("{0}")]
    Refused(String),
    /// It may or may not have been done.
    #[error("{0}")]
    Unknown(String),
}

impl Machine {
    /// `ctx` has this machine's services; `env` and `origin` are those of the session that it is first for.
    pub fn new(ctx: &Ctx, name: String, config: Arc<Config>, env: Arc<Env>, origin: PathBuf) -> Self {
        let transport: Box<dyn Transport> = match config.e2b.clone() {
            Some(settings) => Box::new(E2b::new(ctx.clone(), config.clone(), settings, env, origin)),
            None => Box::new(Program { ctx: ctx.clone(), config: config.clone(), env }),
        };
        let (home, current, connecting, closed) = Default::default();
        Self { name, home, transport, config, current, connecting, closed }
    }

    pub fn connected(&self) -> Option<Arc<Connection>> {
        self.current.lock().clone().filter(|connection| connection.link.is_up())
    }

    pub async fn connection(&self) -> Result<Arc<Connection>, Trouble> {
        let _turn = self.connecting.lock().await;
        if let Some(connection) = self.connected() {
            return Ok(connection);
        }
        let limit = self.config.connect_timeout_ms;
        let connected =
            match self.closed.run_until_cancelled(timeout(Duration::from_millis(limit), self.connect())).await {
                Some(Ok(connected)) => connected,
                Some(Err(_)) => Err(format!("its worker did not answer in {limit} ms (`connectTimeoutMs`)")),
                None => Err("the session has closed".into()),
            };
        let connection = connected.map_err(|why| Trouble::Refused(format!("cannot reach {}: {why}", self.name)))?;
        Ok(self.current.lock().insert(connection).clone())
    }

    pub async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, Trouble> {
        let connection = self.connection().await?;
        connection.call(connection.next_id(), &call).await
    }

    /// It also finds out, and replaces, a link that died unnoticed, as while a laptop slept.
    pub async fn find_workspace(&self, terms: &Terms) -> Result<(), Fault> {
        let (path, terms) = (&terms.workspace, Terms { mode: SandboxMode::DangerFullAccess, ..terms.clone() });
        let look = || self.call(Call::Files(terms.clone(), FileCall::Stat(vec![path.clone()])));
        let found: fs::Result<Vec<Option<Entry>>> = match look().await {
            Err(Trouble::Unknown(_)) => look().await?,
            found => found?,
        };
        if found?.pop().flatten().is_some_and(|entry| entry.is_dir) {
            return Ok(());
        }
        Err(format!("{} has no directory {}; create it, or name another in `workspace`", self.name, path.display())
            .into())
    }

    pub async fn close(&self) {
        self.closed.cancel();
        self.transport.close().await;
    }

    async fn connect(&self) -> Result<Arc<Connection>, String> {
        let Pipes { stdin, stdout, stderr, _alive } = self.transport.start().await?;
        let (mut stdout, last_words) = (BufReader::new(stdout), tokio::spawn(ssh::last_words(stderr)));
        match ssh::greeting(&mut stdout, GREETING).await.ok().flatten() {
            Some(version) if version == VERSION => {}
            Some(version) if version.trim_end() == VERSION => return Err(crate::link::garbled().to_string()),
            Some(version) => {
                return Err(format!(
                    "its dshd is version {version:.40}, and ours is {VERSION}. {}",
                    self.transport.advice()
                ));
            }
            None => {
                return Err(format!("{}. {}", explain("no worker started", last_words).await, self.transport.advice()));
            }
        }
        let silence = Duration::from_millis(self.config.silence_ms);
        let (link, outbox) = Link::new(silence);
        let (last_id, waiting, loss) = Default::default();
        let connection = Arc::new(Connection { link, machine: self.name.clone(), last_id, waiting, loss });
        // If this future is dropped, nobody has the connection, so it must end.
        let cut = self.closed.child_token();
        let (unclaimed, running) = (cut.clone().drop_guard(), connection.clone());
        tokio::spawn(async move {
            let serve = running.link.run(outbox, stdout, stdin, |kind, id, json| running.receive(kind, id, json));
            let why = cut.run_until_cancelled(serve).await.map_or("it was closed".into(), |why| why.to_string());
            running.link.close();
            drop(_alive);
            running.lose(explain(&why, last_words).await);
        });
        let hello = Call::Hello { env: self.config.env.clone(), silence };
        let lost = |_| connection.loss.get().cloned().unwrap_or("its worker refused us".into());
        *self.home.lock() = connection.call(connection.next_id(), &hello).await.map_err(lost)?;
        unclaimed.disarm();
        Ok(connection)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

async fn explain(what: &str, last_words: JoinHandle<String>) -> String {
    match timeout(POST_MORTEM, last_words).await {
        Ok(Ok(said)) if !said.is_empty() => format!("{what}; on stderr: {said}"),
        _ => what.into(),
    }
}

impl Connection {
    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Sends the call once, whatever happens. Dropping the future stops it there.
    pub async fn call<T: DeserializeOwned>(&self, id: u64, call: &Call) -> Result<T, Trouble> {
        struct Pending<'a>(&'a Connection, u64);
        impl Drop for Pending<'_> {
            fn drop(&mut self) {
                if self.0.waiting.lock().replies.remove(&self.1).is_some() {
                    self.0.order(self.1, &Order::Stop);
                }
            }
        }
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().replies.insert(id, sender);
        let _pending = Pending(self, id);
        if !self.link.is_up() {
            return Err(Trouble::Refused(format!(
                "nothing was done: the link to {} went down; try again",
                self.machine
            )));
        }
        self.link.send(Kind::Call, id, call).map_err(Trouble::Refused)?;
        let reply = reply.await.map_err(|_| Trouble::Unknown(self.unknown()))?;
        let failed =
            |why: String| Trouble::Unknown(format!("outcome unknown: the worker on {} failed: {why}", self.machine));
        serde_json::from_slice(&reply).unwrap_or_else(|error| Err(error.to_string())).map_err(failed)
    }

    pub fn order(&self, id: u64, order: &Order) {
        let _ = self.link.send(Kind::Note, id, order);
    }

    /// What the model is told of whatever was under way.
    pub fn unknown(&self) -> String {
        format!(
            "outcome unknown: the link to {} was lost ({}). This may or may not have taken effect, so check before you \
             repeat it. Programs that ran there have ended, and the next call connects again",
            self.machine,
            self.loss.get().map_or("it does not answer", String::as_str)
        )
    }

    fn receive(&self, kind: Kind, id: u64, json: Bytes) -> io::Result<()> {
        let mut waiting = self.waiting.lock();
        if kind == Kind::Reply {
            waiting.replies.remove(&id).map(|reply| reply.send(json));
            return Ok(());
        }
        match serde_json::from_slice(&json)? {
            News::Exited(exit) => drop(waiting.exits.remove(&id).map(|ending| ending.send(Some(exit)))),
            News::Vacant => {
                let _presence = waiting.presences.remove(&id);
                drop(waiting);
            }
        }
        Ok(())
    }

    fn lose(&self, why: String) {
        tracing::debug!(machine = self.machine, why, "the link is down");
        let _ = self.loss.set(why);
        let waiting = std::mem::take(&mut *self.waiting.lock());
        drop(waiting);
    }
}
