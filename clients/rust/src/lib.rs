//! A client library for dshd. Our own clients use nothing else.
//!
//! ```no_run
//! use dshd_client::{Client, protocol::{Block, Env, methods::*, notifications::SessionEvent}};
//!
//! # async fn run() -> Result<(), dshd_client::protocol::Error> {
//! let client = Client::shared(&Env::current()).await?;
//! client.call(&Initialize::default()).await?;
//! let session_id = client.call(&SessionCreate::default()).await?.session_id;
//! let content_blocks = vec![Block::text("Run the tests.")];
//! client.call(&SessionPrompt { session_id, content_blocks, ..Default::default() }).await?;
//! while let Some(incoming) = client.next().await {
//!     if let Some(SessionEvent { event, .. }) = incoming.get() {
//!         println!("{}", event.kind);
//!     }
//! }
//! # Ok(()) }
//! ```

pub mod daemon;
mod hello;
pub mod past;
pub mod remote;
mod text;

use std::{ffi::OsString, ops::Deref, path::Path, process::Stdio, sync::Arc};

pub use dshd_protocol as protocol;
use dshd_protocol::{
    Env, Error, ErrorKind,
    peer::{Handlers, Peer},
};
pub use hello::fill_hello;
pub use text::{age, code_block, printable};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
    process::{Child, Command},
};

/// A connection. Calls and notifications are those of its [`Peer`]; the first call is `initialize`.
pub struct Client {
    peer: Peer,
    /// The private runtime, if that is what this is connected to.
    runtime: Option<Child>,
}

impl Client {
    /// The shared daemon, which is started if need be. With `DSH_REMOTE` in `env`, it is that machine's.
    pub async fn shared(env: &Env) -> Result<Self, Error> {
        daemon::connect_or_start(env).await.map(Self::on_socket)
    }

    /// The shared daemon if it runs, else a private runtime with these arguments.
    pub async fn any(env: &Env, args: &[OsString]) -> Result<Self, Error> {
        if env.get(remote::VARIABLE).is_some() {
            return Self::shared(env).await;
        }
        match daemon::connect(&protocol::paths::socket(env)).await? {
            Some(stream) => Ok(Self::on_socket(stream)),
            None => Self::private(env, args),
        }
    }

    /// The shared daemon after it was lost, or `None` if it is not back. It asks the user nothing.
    pub async fn again(env: &Env) -> Option<Self> {
        match remote::Remote::of(env) {
            Some(remote) => remote.unattended().connect().await.ok().map(Self::on_socket),
            None => Self::connect(&protocol::paths::socket(env)).await.ok()?,
        }
    }

    /// The daemon at this socket, or `None` if none listens there.
    pub async fn connect(socket: &Path) -> Result<Option<Self>, Error> {
        Ok(daemon::connect(socket).await?.map(Self::on_socket))
    }

    /// A runtime of its own, which ends with this connection.
    pub fn private(env: &Env, args: &[OsString]) -> Result<Self, Error> {
        if let Some(remote) = remote::Remote::of(env) {
            let message = format!("this needs a runtime of its own on this machine; run it in `ssh {}`", remote.host);
            return Err(ErrorKind::Unavailable.error(message));
        }
        let mut command = Command::new(daemon::program());
        // Warnings reach the client in results, so the runtime need not print them too.
        command
            .arg("--stdio")
            .args(args)
            .env_clear()
            .envs(&env.0)
            .env("DSH_LOG_LEVEL", env.get("DSH_LOG_LEVEL").unwrap_or("error"));
        Self::spawn(command)
    }

    /// Talks to any program that serves the protocol on its stdio.
    pub fn spawn(mut command: Command) -> Result<Self, Error> {
        // In a group of its own, Ctrl-C reaches only the client, which decides what it means.
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
        let program = Path::new(command.as_std().get_program());
        let mut runtime = spawned.map_err(|error| daemon::cannot_run(program, error))?;
        let (source, sink) = runtime.stdout.take().zip(runtime.stdin.take()).expect("both are piped");
        let mut client = Self::on(source, sink, Handlers::default(), Arc::new(()));
        client.runtime = Some(runtime);
        Ok(client)
    }

    /// A client on any stream, which also serves `handlers`.
    pub fn on<S: Send + Sync + 'static>(
        source: impl AsyncRead + Unpin + Send + 'static,
        sink: impl AsyncWrite + Unpin + Send + 'static,
        mut handlers: Handlers<S>,
        state: Arc<S>,
    ) -> Self {
        let peer = Peer::default();
        let running = peer.clone();
        tokio::spawn(async move { running.run(source, sink, handlers.keep_notifications(), state).await });
        Self { peer, runtime: None }
    }

    /// Disconnects, and waits until a private runtime has ended.
    pub async fn close(mut self) -> Result<(), Error> {
        self.peer.close();
        let Some(mut runtime) = self.runtime.take() else { return Ok(()) };
        runtime.wait().await.map(drop).map_err(|error| ErrorKind::Internal.error(error))
    }

    fn on_socket(stream: UnixStream) -> Self {
        let (source, sink) = stream.into_split();
        Self::on(source, sink, Handlers::default(), Arc::new(()))
    }
}

impl Deref for Client {
    type Target = Peer;

    fn deref(&self) -> &Peer {
        &self.peer
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.peer.close();
    }
}
