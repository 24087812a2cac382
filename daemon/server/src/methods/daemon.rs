//! The connection, the daemon and its configuration.

use std::sync::Arc;

use dshd_kernel::{Fiber, FiberState, loader::Tree};
use dshd_protocol::{
    ErrorKind, PROTOCOL_VERSION, VERSION, events::SessionTree, methods::*, notifications::Status, peer::Handlers,
};
use dshd_seams::{Session, runtime::Diagnose};

use super::{Client, Result};
use crate::{
    connection::{Connection, Opener},
    session::validate,
};

/// A test keeps it equal to what the types give. The text is a third of the size of the code that generates it.
const CONTRACT: &str = include_str!("../../../../schemas/openrpc.json");

pub fn register(handlers: &mut Handlers<Connection>) {
    handlers.on(initialize).on(shutdown).on(status).on(stop).on(doctor).on(dump).on(plugins);
    handlers.on(|_, _: Discover| async { Ok(serde_json::from_str(CONTRACT).expect("it is generated as JSON")) });
}

async fn initialize(client: Client, params: Initialize) -> Result<Initialized> {
    if let Some(theirs) = params.protocol_version.filter(|&version| version != PROTOCOL_VERSION) {
        let advice = if theirs > PROTOCOL_VERSION {
            "run `dsh daemon restart` to start the new one"
        } else {
            "upgrade the client"
        };
        let message = format!(
            "the client speaks protocol {theirs}, but this daemon ({VERSION}) speaks {PROTOCOL_VERSION}; {advice}"
        );
        return Err(ErrorKind::VersionMismatch.error(message));
    }
    let host = &client.host;
    let mut opener = Opener { answers_approvals: params.capabilities.approvals, ..host.defaults.with(params.defaults) };
    opener.profile = params.profile.unwrap_or(opener.profile);
    if opener.model != Default::default() {
        validate(&host.tree(&opener, SessionTree::default()).await?.ctx, &opener.model)?;
    }
    *client.opener.lock() = Some(Arc::new(opener));
    let server_info = Program { name: "dshd".into(), version: Some(VERSION.into()) };
    Ok(Initialized { protocol_version: PROTOCOL_VERSION, server_info })
}

async fn shutdown(client: Client, _: Shutdown) -> Result {
    if client.host.runtime.socket.is_some() {
        client.detach(false)
    } else {
        client.host.stop.cancel()
    }
    Ok(Empty {})
}

async fn stop(client: Client, _: DaemonStop) -> Result {
    client.host.stop.cancel();
    Ok(Empty {})
}

async fn status(client: Client, _: DaemonStatus) -> Result<DaemonInfo> {
    let (host, sessions) = (&client.host, client.host.all_live());
    Ok(DaemonInfo {
        pid: std::process::id(),
        version: VERSION.into(),
        protocol_version: PROTOCOL_VERSION,
        started_at: host.started_at,
        home: host.runtime.home.to_string_lossy().into(),
        socket: host.runtime.socket.as_ref().map(|socket| socket.to_string_lossy().into()),
        connections: host.connections.lock().len(),
        loaded_sessions: sessions.len(),
        running_sessions: sessions.iter().filter(|live| live.status() == Status::Running).count(),
    })
}

async fn doctor(client: Client, params: Doctor) -> Result<Diagnosis> {
    let opener = client.opener()?;
    let config = |health, detail| Check { name: "config".into(), health, detail };
    let mounted = match client.host.tree(&opener, params.tree).await {
        Ok(mounted) => mounted,
        Err(error) => return Ok(Diagnosis { checks: vec![config(Health::Failed, error.message)] }),
    };
    let mut checks: Vec<_> = mounted.warnings().into_iter().map(|warning| config(Health::Warning, warning)).collect();
    if checks.is_empty() {
        checks.push(config(Health::Ok, format!("every enabled row of profile {} is active", opener.profile)));
    }
    let (env, cwd, model) = (opener.env.clone(), opener.cwd.clone(), opener.model.clone());
    let probe = Arc::new(Diagnose { env, cwd, model, checks: checks.into() });
    let failure = mounted.ctx.serial_shared(probe.clone()).await.err();
    let mut checks = std::mem::take(&mut *probe.checks.lock());
    checks.extend(failure.map(|fault| Check {
        name: "plugins".into(),
        health: Health::Failed,
        detail: fault.to_string(),
    }));
    Ok(Diagnosis { checks })
}

async fn dump(client: Client, params: ConfigDump) -> Result<ConfigDumped> {
    let rows = client.opener()?.recipe(params.tree).sources(&client.host.runtime.home)?.compose(params.bundles_only)?;
    Ok(ConfigDumped { yaml: rows.dump(), warnings: rows.warnings.iter().map(ToString::to_string).collect() })
}

async fn plugins(client: Client, params: PluginList) -> Result<Plugins> {
    let (host, opener) = (&client.host, client.opener()?);
    let mounted = match params.session_id {
        Some(id) => host.enter(&id).await?.open(&opener).await?.mounted.clone(),
        None => host.tree(&opener, SessionTree::default()).await?,
    };
    Ok(Plugins { plugins: [describe(&host.trees.daemon, true), describe(mounted.tree(), false)].concat() })
}

fn describe(tree: &Tree, daemon: bool) -> Vec<PluginInfo> {
    let problems = tree.problems();
    let describe = |(row, fiber): (dshd_kernel::loader::Row, Option<Fiber>)| {
        let error = problems.iter().find(|problem| problem.id == row.id).and_then(|problem| problem.error.clone());
        let names = |names: fn(&Fiber) -> Vec<String>| fiber.as_ref().map(names).unwrap_or_default();
        let state = match fiber.as_ref().map(Fiber::state) {
            _ if error.is_some() => PluginState::Failed,
            Some(FiberState::Pending) => PluginState::Pending,
            Some(FiberState::Loading) => PluginState::Loading,
            Some(FiberState::Active) => PluginState::Active,
            Some(FiberState::Unloading) => PluginState::Unloading,
            Some(FiberState::Failed) => PluginState::Failed,
            Some(FiberState::Disposed) | None => PluginState::Disabled,
        };
        PluginInfo {
            layers: row.origins.iter().map(ToString::to_string).collect(),
            id: row.id,
            name: row.name,
            group: row.parent,
            daemon,
            state,
            fiber: fiber.as_ref().map(Fiber::id),
            provides: names(Fiber::provides),
            injects: names(Fiber::injects),
            waiting_for: names(Fiber::missing),
            error,
        }
    };
    tree.rows().into_iter().map(describe).collect()
}
