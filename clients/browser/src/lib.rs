//! `dsh web`: serves the page of clients/web, and carries each of its WebSockets to the shared daemon.

mod access;
mod bridge;
mod link;
mod page;
mod routes;

use std::{io::ErrorKind, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use dshd_client::Client;
use dshd_protocol::{Env, methods::Initialize};
use hyper::{Uri, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::{access::Access, link::Link, page::Page, routes::Site};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 picks one
    #[arg(long, default_value_t = 3080)]
    port: u16,
    /// Do not open a browser
    #[arg(long)]
    no_open: bool,
    /// Where browsers reach this server, if through a proxy or a container's port
    #[arg(long, value_name = "URL")]
    public_url: Option<Uri>,
    /// Serve the page from a build of clients/web, in place of the embedded one
    #[arg(long, value_name = "DIRECTORY")]
    page: Option<PathBuf>,
}

/// Runs until a signal comes. `hello` holds what the sessions of its clients start with.
pub async fn serve(args: Args, hello: Initialize) -> Result<()> {
    let (env, page) = (Env::current(), Page::find(args.page)?);
    let host = args.host.trim_matches(['[', ']']);
    let listener = match TcpListener::bind((host, args.port)).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse => bail!(
            "port {} is in use; choose another with --port. If `dsh web` has it, its URL is in {}",
            args.port,
            link::path(&env, args.port).display()
        ),
        bound => bound.with_context(|| format!("cannot listen on {host}:{}", args.port))?,
    };
    let address = listener.local_addr()?;
    ensure!(
        !address.ip().is_unspecified() || args.public_url.is_some(),
        "--host {host} is every address; name one, or say with --public-url where browsers reach this server"
    );
    let access = Access::new(host, address.port(), args.public_url)?;
    if !address.ip().is_loopback() && !access.url().starts_with("https:") {
        eprintln!("dsh: warning: the token and your sessions cross the network unencrypted; prefer an SSH tunnel");
    }
    // A mistake in the flags is better told here than in the page.
    Client::shared(&env).await?.call(&hello).await?;

    let [mut interrupt, mut terminate, mut hangup] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    let link = Link::save(&env, address.port(), access.url()).context("cannot save the URL")?;
    link.print()?;
    if !args.no_open {
        link.open(&env);
    }
    let site = Arc::new(Site { access, page, env, hello: serde_json::from_value(serde_json::to_value(hello)?)? });
    tokio::select! {
        () = accept(listener, site) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    Ok(())
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors. Connections that send nothing are closed after 30 s.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let site = site.clone();
        let service = service_fn(move |request| std::future::ready(site.answer(request)));
        let connection = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(connection.with_upgrades());
    }
}
