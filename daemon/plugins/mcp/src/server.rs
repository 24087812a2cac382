//! One running server, shared by the sessions with the same environment and workspace. It stops with the last.

use std::{
    collections::BTreeMap, convert::Infallible, fs::DirBuilder, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc,
    time::Duration,
};

use dshd_kernel::{Ctx, Fault};
use dshd_protocol::{Env, paths};
use dshd_seams::{
    http::Http,
    runtime::Runtime,
    subprocess::{Command, Process, Reader, Status, Streams, Subprocess},
    tools::{Call, ToolError},
};
use futures_util::FutureExt;
use parking_lot::Mutex;
use rmcp::{
    ClientHandler, Peer, RoleClient, ServiceError,
    model::{ClientConfig, Implementation, ProtocolVersion, SubscriptionFilter, Tool},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use tokio::{
    io::AsyncReadExt,
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    config::{Config, Endpoint},
    http::Remote,
    launcher,
};

const MAX_TOOL_PAGES: usize = 100;
const STDERR_TAIL: usize = 1000;
/// How long to wait for the exit status of a server whose connection has closed.
const POST_MORTEM: Duration = Duration::from_millis(500);

pub struct Server {
    pub site: Arc<Site>,
    pub started: Instant,
    state: watch::Sender<State>,
    task: Mutex<AbortOnDropHandle<()>>,
}

/// What a server is started with.
pub struct Site {
    pub config: Arc<Config>,
    pub env: Arc<Env>,
    pub workspace: PathBuf,
    /// Of the row, since the server outlives the session that started it.
    ctx: Ctx,
}

#[derive(Clone)]
pub enum State {
    Starting,
    Ready(Arc<Link>),
    Failed(String),
}

pub struct Link {
    pub peer: Peer<RoleClient>,
    /// By the names that the model uses.
    pub tools: BTreeMap<String, Tool>,
}

/// Our side of the connection. It holds the signal that the tools have changed.
struct Handler(Arc<Notify>);

/// A server's process, with the end of what it wrote to stderr.
struct Program {
    process: Box<dyn Process>,
    stderr: AbortOnDropHandle<Vec<u8>>,
}

impl Server {
    pub fn start(ctx: &Ctx, config: Arc<Config>, env: Arc<Env>, workspace: PathBuf) -> Self {
        let site = Arc::new(Site { config, env, workspace, ctx: ctx.clone() });
        let state = watch::Sender::new(State::Starting);
        Self { task: site.clone().supervise(state.clone()).into(), site, started: Instant::now(), state }
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// Starts it again if it has failed.
    pub fn revive(&self) {
        let mut task = self.task.lock();
        if self.site.config.reconnect.enabled && matches!(self.state(), State::Failed(_)) {
            self.state.send_replace(State::Starting);
            *task = self.site.clone().supervise(self.state.clone());
        }
    }

    pub async fn ready(&self) -> Result<Arc<Link>, String> {
        match self.until(|state| !matches!(state, State::Starting)).await {
            State::Ready(link) => Ok(link),
            State::Failed(why) => Err(why),
            State::Starting => unreachable!("this state was waited out"),
        }
    }

    /// Runs a request for a tool call. Giving up on it tells the server to cancel.
    pub async fn request<T, A>(&self, call: &Call, work: impl FnOnce(Arc<Link>) -> A) -> Result<T, ToolError>
    where
        A: Future<Output = Result<T, ServiceError>>,
    {
        self.revive();
        let Config { server_name, tool_call_timeout_ms: limit, .. } = &*self.site.config;
        let attempt = async {
            match work(self.ready().await?).await {
                Ok(result) => Ok(result),
                Err(ServiceError::McpError(error)) => Err(format!("MCP server `{server_name}`: {}", error.message)),
                Err(error) => match timeout(POST_MORTEM, self.until(|state| matches!(state, State::Failed(_)))).await {
                    Ok(State::Failed(why)) => Err(why),
                    _ => Err(format!("MCP server `{server_name}`: {error}")),
                },
            }
        };
        match call.cancel.run_until_cancelled(timeout(Duration::from_millis(*limit), attempt)).await {
            Some(Ok(result)) => result.map_err(|why| ToolError::coded("McpError", "MCP_FAILED", why)),
            Some(Err(_)) => {
                let message = format!("MCP server `{server_name}` did not answer in {limit} ms (`toolCallTimeoutMs`)");
                Err(ToolError::coded("McpError", "TOOL_TIMEOUT", message))
            }
            None => Err(ToolError::coded("AbortError", "ABORTED", "the call was cancelled; its outcome is unknown")),
        }
    }

    async fn until(&self, is_it: impl FnMut(&State) -> bool) -> State {
        self.state.subscribe().wait_for(is_it).await.expect("this holds the sender").clone()
    }
}

impl Site {
    fn supervise(self: Arc<Self>, state: watch::Sender<State>) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(async move {
            let Err(why) = dshd_kernel::contain(self.run(&state)).await;
            let why = format!("MCP server `{}` is not available: {why}", self.config.server_name);
            tracing::warn!("{why}");
            state.send_replace(State::Failed(why));
        }))
    }

    /// Connects, and keeps the list of tools current for as long as the server lives.
    async fn run(&self, state: &watch::Sender<State>) -> Result<Infallible, Fault> {
        let (changed, limit) = (Arc::new(Notify::new()), self.config.startup_timeout_ms);
        let (service, mut program) = within(limit, self.connect(&changed)).await?;
        let peer = service.peer().clone();
        let follow = async {
            loop {
                state.send_replace(State::Ready(Arc::new(within(limit, self.link(&peer)).await?)));
                changed.notified().await;
            }
        };
        let exit = async {
            match &program {
                Some(program) => drop(program.process.wait().await),
                None => std::future::pending().await,
            }
        };
        let why: Result<Infallible, Fault> = tokio::select! {
            failed = follow => failed,
            never = subscribe(&peer, &changed) => match never {},
            _ = service.waiting() => Err("it closed the connection".into()),
            () = exit => Err("it ended".into()),
        };
        let Err(why) = why;
        Err(explain(why, program.take()).await)
    }

    async fn link(&self, peer: &Peer<RoleClient>) -> Result<Link, Fault> {
        let has_tools = peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        let tools =
            if has_tools { peer.list_all_tools_with_max_pages(MAX_TOOL_PAGES).await?.items } else { Vec::new() };
        let tools = tools.into_iter().map(|tool| (self.config.tool_name(&tool.name), tool)).collect();
        Ok(Link { peer: peer.clone(), tools })
    }

    async fn connect(
        &self,
        changed: &Arc<Notify>,
    ) -> Result<(RunningService<RoleClient, Handler>, Option<Program>), Fault> {
        let either =
            ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
        let mut argv = match self.config.endpoint()? {
            Endpoint::Program(argv) => argv,
            Endpoint::Remote(url, headers) => {
                let settings = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                let http = self.ctx.get::<dyn Http>().ok_or("no plugin provides `http`")?;
                let remote = Remote { http, env: self.env.clone(), url, headers };
                let transport = StreamableHttpClientTransport::with_client(remote, settings);
                return Ok((
                    Handler(changed.clone()).serve_with_lifecycle(transport, either).await.map_err(root_cause)?,
                    None,
                ));
            }
        };
        let subprocess = self.ctx.get::<dyn Subprocess>().ok_or("no plugin provides `subprocess`")?;
        let is_kept_out = self.config.cwd.is_none() && launcher::is_in(&argv);
        let cwd = if is_kept_out {
            argv.iter_mut().for_each(|argument| launcher::anchor(argument, &self.workspace));
            self.empty_directory()?
        } else {
            self.workspace.join(self.config.cwd.clone().unwrap_or_default())
        };
        let mut why = Fault::from("");
        // Some older servers exit when the first request is not `initialize`.
        for lifecycle in [either, ClientLifecycleMode::Initialize] {
            let mut command = Command::new(&self.ctx, argv.clone(), cwd.clone(), &self.env);
            command.env.extend(self.config.env.clone());
            let child = subprocess.spawn(None, Command { streams: Streams::Pipes, ..command }).await?;
            let (pipes, stderr) = child.stdout.zip(child.stdin).zip(child.stderr).ok_or("it has no pipes")?;
            let program =
                Program { process: child.process, stderr: AbortOnDropHandle::new(tokio::spawn(tail(stderr))) };
            match Handler(changed.clone()).serve_with_lifecycle(pipes, lifecycle).await {
                Ok(service) => return Ok((service, Some(program))),
                Err(error) => why = explain(root_cause(error), Some(program)).await,
            }
        }
        Err(if is_kept_out { format!("{why}\n{}", launcher::HINT).into() } else { why })
    }

    /// No confined command can write there.
    fn empty_directory(&self) -> Result<PathBuf, Fault> {
        let directory = paths::state(&self.ctx.get::<Runtime>().ok_or("the daemon is stopping")?.home).join("mcp");
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        Ok(directory)
    }
}

async fn within<T>(millis: u64, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = |_| format!("it did not answer in {millis} ms (`startupTimeoutMs`)");
    timeout(Duration::from_millis(millis), work).await.map_err(late)?
}

/// A server of the newer generation reports changes only to a subscriber.
async fn subscribe(peer: &Peer<RoleClient>, changed: &Notify) -> Infallible {
    let info = peer.peer_info().filter(|info| !info.protocol_version.has_initialize());
    if info.is_some_and(|info| info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true)))
        && let Ok(mut subscription) = peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
    {
        while let Ok(Some(_)) = subscription.next().await {
            changed.notify_one();
        }
    }
    std::future::pending().await
}

/// rmcp wraps what a transport says in the names of its own types.
fn root_cause(error: ClientInitializeError) -> Fault {
    match error {
        ClientInitializeError::TransportError { error, .. } => error.error,
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => root_cause(*fallback),
        other => other.into(),
    }
}

/// A program's exit and last words say more than a closed pipe does.
async fn explain(why: Fault, program: Option<Program>) -> Fault {
    let Some(Program { process, stderr }) = program else { return why };
    let Ok(exit) = timeout(POST_MORTEM / 2, process.wait()).await else { return why };
    let status = match exit.status {
        Status::Code(code) => format!("it exited with code {code}"),
        Status::Signal { name, .. } => format!("it was killed by {name}"),
        Status::Lost(why) => why,
    };
    let words = timeout(POST_MORTEM / 4, stderr.map(Result::unwrap_or_default)).await.unwrap_or_default();
    match String::from_utf8_lossy(&words).trim() {
        "" => status.into(),
        words => format!("{status}: {words}").into(),
    }
}

async fn tail(mut stream: Reader) -> Vec<u8> {
    let mut kept = Vec::with_capacity(8 * STDERR_TAIL);
    while let Ok(1..) = stream.read_buf(&mut kept).await {
        kept.drain(..kept.len().saturating_sub(STDERR_TAIL));
    }
    kept
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.client_info = Implementation::new("dshd", dshd_protocol::VERSION);
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }
}
