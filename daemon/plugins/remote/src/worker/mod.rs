//! `dshd --worker`: serves one daemon on stdio with this machine's providers, and ends when the link does.
//!
//! Those providers let no process outlive this one, however it ends.

mod programs;

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Write},
    process::ExitCode,
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use dshd_kernel::{Ctx, Fault, Plugin, contain};
use dshd_protocol::{Env, VERSION, paths};
use dshd_seams::{
    fs::Fs,
    runtime::{Diagnose, Profile, Runtime},
    sandbox::{Policy, SandboxPolicy, Terms},
};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{OnceCell, mpsc};

use crate::{
    link::{Kind, Link},
    wire::{Call, FLAG, FileCall, GREETING, Order},
};

/// How long the daemon has to say hello, and with that how patient it wants us to be.
const FIRST_SILENCE: Duration = Duration::from_secs(60);

type Orders = mpsc::UnboundedReceiver<Order>;

struct Worker {
    link: Arc<Link>,
    ctx: Ctx,
    providers: Vec<Arc<dyn Plugin>>,
    /// The variables that the daemon's config names, and this machine's with those on top.
    env: OnceLock<(BTreeMap<String, String>, Arc<Env>)>,
    /// Each session has its own mount of the providers, whose unloading ends its programs.
    sessions: Mutex<HashMap<String, Arc<OnceCell<Ctx>>>>,
    calls: Mutex<HashMap<u64, mpsc::UnboundedSender<Order>>>,
}

/// If this process was started as a worker, it serves with the `providers` of files, processes and the sandbox.
pub fn serve_if_asked(providers: fn() -> Vec<Arc<dyn Plugin>>) -> Option<ExitCode> {
    std::env::args_os().nth(1).filter(|argument| argument == FLAG)?;
    let served =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Fault::from).and_then(|runtime| {
            let served = runtime.block_on(serve(providers()));
            // A read of stdin may be blocking one of its threads.
            runtime.shutdown_background();
            served
        });
    Some(served.map_or_else(
        |fault| {
            let _ = writeln!(io::stderr(), "dshd: {fault}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

async fn serve(providers: Vec<Arc<dyn Plugin>>) -> Result<(), Fault> {
    let (ctx, env, program) = (Ctx::root(), Arc::new(Env::current()), std::env::current_exe()?);
    ctx.provide(Arc::new(Runtime { home: paths::home(&env), socket: None, program: program.clone(), env }))?;
    // The next link runs this file outside the sandbox, so commands must not write to it.
    ctx.provide(Arc::new(Profile { name: "worker".into(), files: vec![program] }))?;
    mount(&ctx, &providers).await?;
    let ((link, outbox), (env, sessions, calls)) = (Link::new(FIRST_SILENCE), Default::default());
    let worker = Arc::new(Worker { link: link.clone(), ctx, providers, env, sessions, calls });
    writeln!(io::stdout(), "{GREETING}{VERSION}")?;
    link.run(outbox, tokio::io::stdin(), tokio::io::stdout(), |kind, id, json| worker.receive(kind, id, json)).await;
    Ok(())
}

async fn mount(ctx: &Ctx, providers: &[Arc<dyn Plugin>]) -> Result<(), Fault> {
    for provider in providers {
        ctx.mount(provider.clone(), serde_json::Value::Null)?.settled().await;
    }
    Ok(())
}

impl Worker {
    fn receive(self: &Arc<Self>, kind: Kind, id: u64, json: Bytes) -> io::Result<()> {
        if kind == Kind::Note {
            match serde_json::from_slice(&json)? {
                Order::Leave(session) => {
                    let left = self.sessions.lock().remove(&session);
                    drop(left.and_then(|scope| Some(scope.get()?.fiber().dispose())));
                }
                order => drop(self.calls.lock().get(&id).map(|orders| orders.send(order))),
            }
            return Ok(());
        }
        let (worker, (sender, orders)) = (self.clone(), mpsc::unbounded_channel());
        self.calls.lock().insert(id, sender);
        tokio::spawn(async move {
            if let Err(fault) = contain(async { worker.answer(id, serde_json::from_slice(&json)?, orders).await }).await
            {
                let _ = worker.link.send(Kind::Reply, id, &Err::<(), _>(fault.to_string()));
            }
            worker.calls.lock().remove(&id);
        });
        Ok(())
    }

    async fn answer(&self, id: u64, call: Call, mut orders: Orders) -> Result<(), Fault> {
        match call {
            Call::Hello { env, silence } => {
                *self.link.silence.lock() = silence;
                let all = Env(Env::current().0.into_iter().chain(env.clone()).collect());
                let home = all.get("HOME").map(Into::into).or_else(std::env::home_dir);
                self.env.get_or_init(|| (env, all.into()));
                self.reply(id, home)
            }
            Call::Files(terms, call) => tokio::select! {
                replied = self.files(id, terms, call) => replied,
                _ = orders.recv() => Ok(()),
            },
            Call::Start(start) => self.start(id, start, orders).await,
            Call::Diagnose(Terms { mode, network, workspace, .. }) => {
                let mut env = Env::clone(&self.env()?.1);
                env.0.insert("DSH_PERMISSION_MODE".into(), mode.to_string());
                env.0.insert("DSH_NETWORK".into(), if network { "allow" } else { "deny" }.into());
                let (model, checks) = Default::default();
                let diagnose = Arc::new(Diagnose { env: env.into(), cwd: workspace, model, checks });
                self.ctx.serial_shared(diagnose.clone()).await?;
                self.reply(id, &*diagnose.checks.lock())
            }
        }
    }

    async fn files(&self, id: u64, terms: Terms, call: FileCall) -> Result<(), Fault> {
        let (fs, policy) = (self.ctx.get::<dyn Fs>().ok_or("no plugin provides `fs`")?, self.policy(terms)?);
        match call {
            FileCall::Read(request) => self.reply(id, fs.read(policy, request).await),
            FileCall::Change(request) => self.reply(id, fs.change(policy, request).await),
            FileCall::Glob(request) => self.reply(id, fs.glob(policy, request).await),
            FileCall::Grep(request) => self.reply(id, fs.grep(policy, request).await),
            FileCall::Stat(paths) => self.reply(id, fs.stat(policy, paths).await),
            FileCall::List(paths) => self.reply(id, fs.list(policy, paths).await),
            FileCall::Load(paths, max_bytes) => self.reply(id, fs.load(policy, paths, max_bytes).await),
            FileCall::Bytes(path, max_bytes) => {
                self.reply(id, fs.bytes(policy, path, max_bytes).await.map(|bytes| BASE64_STANDARD.encode(bytes)))
            }
            FileCall::Stash(text) => self.reply(id, fs.stash(policy, text).await),
        }
    }

    fn env(&self) -> Result<&(BTreeMap<String, String>, Arc<Env>), Fault> {
        Ok(self.env.get().ok_or("the first call must be a hello")?)
    }

    fn policy(&self, terms: Terms) -> Result<Arc<Policy>, Fault> {
        Ok(self
            .ctx
            .get::<dyn SandboxPolicy>()
            .ok_or("no plugin provides `sandboxPolicy`")?
            .adopt(&self.env()?.1, terms))
    }

    fn reply(&self, id: u64, value: impl Serialize) -> Result<(), Fault> {
        Ok(self.link.send(Kind::Reply, id, &Ok::<_, ()>(value))?)
    }
}
