//! The `dshd` process: its arguments, its start and its end.

use std::{os::fd::AsFd, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use dshd_protocol::{Env, events::ModelChoice, paths};
use dshd_seams::runtime::Runtime;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::unix::pipe,
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};
use tracing::level_filters::LevelFilter;

use crate::{
    Builtins,
    connection::{Connection, Opener},
    host::Host,
    methods,
    socket::{Inherited, Socket},
};

/// How long a stopping runtime waits for its plugins, and then for its clients to read what is left.
const CLOSE_LIMIT: Duration = Duration::from_secs(3);
const FAREWELL_LIMIT: Duration = Duration::from_millis(500);

/// The dshd agent runtime. It serves JSON-RPC on a Unix socket, or on stdio.
#[derive(Parser)]
#[command(name = "dshd", version)]
struct Args {
    /// Serve one client on stdin and stdout, and end with it
    #[arg(long, conflicts_with = "socket")]
    stdio: bool,
    /// Run the program after `--` under the sandbox policy, and serve nobody
    #[arg(long, requires = "command", conflicts_with_all = ["stdio", "socket"])]
    sandbox: bool,
    #[arg(last = true, requires = "sandbox")]
    command: Vec<String>,
    /// Where to listen, unless systemd passes a socket [default: $DSH_SOCKET, or $DSH_HOME/dshd/dshd.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The profile of sessions that name none
    #[arg(long, value_name = "NAME", default_value = "base")]
    profile: String,
    /// A patch file for every session; may be repeated
    #[arg(long, value_name = "FILE")]
    patch: Vec<PathBuf>,
    /// The provider of sessions that name none
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The model of sessions that name none
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The reasoning effort of sessions that name none
    #[arg(long, value_name = "EFFORT")]
    reasoning_effort: Option<String>,
    /// Unload a session that has been idle for this long
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    unload_after: Duration,
    /// On SIGTERM, let turns run for this long before aborting them
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    drain: Duration,
}

impl Args {
    fn is_private(&self) -> bool {
        self.stdio || self.sandbox
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn main(builtins: Builtins) -> ExitCode {
    let args = Args::parse();
    let start = || {
        let inherited = if args.is_private() { None } else { Inherited::take()? };
        let env = Arc::new(Env::current());
        prepare(&env, args.is_private())?;
        // The threads that a burst of file work starts hold memory for as long as they wait for more.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_keep_alive(Duration::from_secs(1))
            .enable_all()
            .build()?;
        let served = runtime.block_on(runtime.spawn(run(args, env, inherited, builtins)))?;
        // A read of stdin may be blocking one of its threads.
        runtime.shutdown_background();
        served
    };
    match start() {
        Ok(code) => code,
        Err(error) => {
            eprintln!("dshd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn prepare(env: &Env, is_private: bool) -> Result<()> {
    let level = env.get("DSH_LOG_LEVEL").map(str::parse).transpose();
    let level = level.context("DSH_LOG_LEVEL must be off, error, warn, info, debug or trace")?;
    let level = level.unwrap_or(if is_private { LevelFilter::WARN } else { LevelFilter::INFO });
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(level).with_target(false);
    // A private runtime's stderr is its user's, who has no use for times.
    if is_private {
        logger.without_time().init()
    } else {
        logger.init()
    }

    crate::memory::tune();
    Ok(())
}

async fn run(args: Args, env: Arc<Env>, inherited: Option<Inherited>, builtins: Builtins) -> Result<ExitCode> {
    let mut signals = Signals::new()?;
    let cwd = std::env::current_dir().context("the current directory is gone")?;
    let named = inherited.as_ref().map(|socket| &socket.path).or(args.socket.as_ref());
    let path = (!args.is_private()).then(|| cwd.join(named.cloned().unwrap_or_else(|| paths::socket(&env))));
    let program = std::env::current_exe().context("cannot find this program's own file; is /proc mounted?")?;
    let runtime = Runtime { home: paths::home(&env), socket: path.clone(), program, env: env.clone() };
    let patch_files = args.patch.iter().map(|file| cwd.join(file)).collect();
    let model = ModelChoice {
        provider: args.provider,
        model: args.model,
        reasoning_effort: args.reasoning_effort,
        max_tokens: None,
    };
    let defaults =
        Opener { env, cwd, profile: args.profile, patch_files, overlay: Vec::new(), model, answers_approvals: false };
    let host = Host::boot(builtins, runtime, defaults).await?;
    if args.sandbox {
        return crate::confined::run(&host, args.command, &mut signals).await;
    }
    tokio::spawn(crate::memory::release_after(host.went_quiet.clone()));
    tokio::spawn(host.clone().unload_idle(args.unload_after.max(Duration::from_millis(10))));
    tokio::spawn(host.clone().watch_config());

    let (handlers, mut clients) = (Arc::new(methods::handlers()), JoinSet::new());
    let mut lock = None;
    if let Some(path) = path {
        let socket = if let Some(inherited) = inherited {
            Socket::adopt(inherited)?
        } else {
            let (socket, held) =
                Socket::bind(&path).await.with_context(|| format!("cannot listen on {}", path.display()))?;
            lock = Some(held);
            socket
        };
        tracing::info!("dshd {} is listening on {}", dshd_protocol::VERSION, path.display());
        loop {
            tokio::select! {
                stream = socket.accept() => {
                    let (source, sink) = stream.into_split();
                    clients.spawn(Connection::serve(host.clone(), handlers.clone(), source, sink));
                }
                Some(_) = clients.join_next() => {}
                () = host.stop.cancelled() => break,
                _ = signals.next() => break,
            }
        }
        host.stop.cancel();
        drop(socket);
        tracing::info!("stopping");
        tokio::select! {
            _ = tokio::time::timeout(args.drain, host.drain()) => {}
            _ = signals.next() => {}
        }
    } else {
        let (source, sink) = stdio()?;
        clients.spawn(Connection::serve(host.clone(), handlers, source, sink));
        tokio::select! {
            _ = clients.join_next() => {}
            () = host.stop.cancelled() => {}
            _ = signals.next() => {}
        }
    }

    if tokio::time::timeout(CLOSE_LIMIT, host.close()).await.is_err() {
        tracing::warn!("a plugin did not stop in time");
    }
    host.connections.lock().values().for_each(|peer| peer.close());
    drop(lock);
    let _ = tokio::time::timeout(FAREWELL_LIMIT, clients.join_all()).await;
    Ok(ExitCode::SUCCESS)
}

type Source = Box<dyn AsyncRead + Unpin + Send>;
type Sink = Box<dyn AsyncWrite + Unpin + Send>;

/// Pipes are polled directly. Anything else goes through Tokio's threads, which costs a hop each way.
fn stdio() -> Result<(Source, Sink)> {
    let source = pipe::Receiver::from_owned_fd(std::io::stdin().as_fd().try_clone_to_owned()?);
    let sink = pipe::Sender::from_owned_fd(std::io::stdout().as_fd().try_clone_to_owned()?);
    Ok((
        source.map_or_else(|_| Box::new(tokio::io::stdin()) as Source, |pipe| Box::new(pipe)),
        sink.map_or_else(|_| Box::new(tokio::io::stdout()) as Sink, |pipe| Box::new(pipe)),
    ))
}

const ENDING: [i32; 3] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP];

pub struct Signals(Vec<Signal>);

impl Signals {
    fn new() -> std::io::Result<Self> {
        ENDING.into_iter().map(|number| signal(SignalKind::from_raw(number))).collect::<Result<_, _>>().map(Self)
    }

    pub async fn next(&mut self) -> i32 {
        ENDING[futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await.1]
    }
}
