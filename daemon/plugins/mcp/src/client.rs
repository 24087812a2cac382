//! `mcp-client`: offers one server's tools to each session.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use dshd_kernel::{Ctx, Effect, Fault, Next};
use dshd_protocol::{
    Message, Source,
    methods::{Check, Health},
    notifications::Level,
};
use dshd_seams::{
    SessionRef,
    agent::{PreStep, Step},
    runtime::Diagnose,
    session::{SessionClosing, SessionOpened},
    tools::{Call, Output, Tool, ToolError, Tools},
};
use parking_lot::Mutex;
use rmcp::model::CallToolRequestParams;
use serde_json::{Map, Value, json};

use crate::{
    config::Config,
    content, resources,
    server::{Link, Server, State},
};

const MAX_INSTRUCTIONS_BYTES: usize = 4096;

pub struct Client {
    pub config: Arc<Config>,
    ctx: Ctx,
    tools: Arc<dyn Tools>,
    servers: Mutex<Vec<Weak<Server>>>,
    /// By session id.
    leases: Mutex<HashMap<String, Arc<Lease>>>,
}

/// One session's use of a server.
pub struct Lease {
    pub server: Arc<Server>,
    offer: tokio::sync::Mutex<Offer>,
}

#[derive(Default)]
struct Offer {
    tools: Vec<Effect>,
    /// Where those came from, unless from the log.
    link: Option<Arc<Link>>,
    /// The last trouble that the user was told of.
    told: String,
}

pub async fn apply(ctx: Ctx, config: Config) -> Result<(), Fault> {
    config.endpoint()?;
    let (servers, leases) = Default::default();
    let client = Arc::new(Client { config: config.into(), ctx: ctx.clone(), tools: ctx.service()?, servers, leases });

    let (this, mut setup) = (client.clone(), ctx.begin()?);
    setup.undo_async(async move {
        let leases = std::mem::take(&mut *this.leases.lock());
        for lease in leases.into_values() {
            lease.offer.lock().await.withdraw().await;
        }
    });
    setup.commit();

    let this = client.clone();
    ctx.hook(move |opened: Arc<SessionOpened>| {
        let server = this.lease(&opened.session).server.clone();
        async move {
            if server.site.config.fail_on_startup_error {
                server.revive();
                server.ready().await?;
            }
            Ok(None)
        }
    })?;
    let this = client.clone();
    ctx.hook(move |closing: Arc<SessionClosing>| {
        this.leases.lock().remove(closing.0.id());
        async { Ok(None) }
    })?;
    let this = client.clone();
    ctx.around(move |event: PreStep, next: Next<PreStep>| {
        let (this, step) = (this.clone(), event.step.clone());
        async move {
            let link = this.prepare(&step).await;
            let mut messages = next.run(event).await?;
            messages.extend(link.and_then(|link| this.instructions(&step.session, &link)));
            Ok(messages)
        }
    })?;
    let (config, place) = (client.config.clone(), ctx.clone());
    ctx.hook(move |probe: Arc<Diagnose>| {
        let server = Server::start(&place, config.clone(), probe.env.clone(), probe.cwd.clone());
        async move {
            let (health, detail) = match server.ready().await {
                Ok(link) => {
                    (Health::Ok, format!("`{}` has {} tools", server.site.config.server_name, link.tools.len()))
                }
                Err(why) => (Health::Failed, why),
            };
            probe.checks.lock().push(Check { name: "mcp".into(), health, detail });
            Ok(None)
        }
    })?;
    resources::join(&ctx, client)
}

impl Client {
    /// Starts the server in the background, unless one runs that this session can share.
    pub fn lease(&self, session: &SessionRef) -> Arc<Lease> {
        let lease = || {
            let (mut servers, workspace) = (self.servers.lock(), session.origin());
            servers.retain(|server| server.strong_count() > 0);
            let fits = |server: &Arc<Server>| server.site.env == *session.env() && server.site.workspace == workspace;
            let server = servers.iter().filter_map(Weak::upgrade).find(fits).unwrap_or_else(|| {
                let server = Arc::new(Server::start(&self.ctx, self.config.clone(), session.env().clone(), workspace));
                servers.push(Arc::downgrade(&server));
                server
            });
            Arc::new(Lease { server, offer: Default::default() })
        };
        self.leases.lock().entry(session.id().into()).or_insert_with(lease).clone()
    }

    /// Brings the session's tools up to date before a request.
    async fn prepare(&self, Step { session, step, .. }: &Step) -> Option<Arc<Link>> {
        let lease = self.lease(session);
        let server = &lease.server;
        let is_empty = lease.offer.lock().await.tools.is_empty();
        let remembered = if is_empty { self.remembered(session, server) } else { Vec::new() };
        let has_nothing = is_empty && remembered.is_empty();
        if has_nothing {
            let deadline = server.started + Duration::from_millis(self.config.startup_wait_ms);
            let _ = tokio::time::timeout_at(deadline, server.ready()).await;
        }
        let mut offer = lease.offer.lock().await;
        let trouble = match server.state() {
            State::Ready(link) => {
                if offer.link.as_ref().is_none_or(|offered| !Arc::ptr_eq(offered, &link)) {
                    offer.withdraw().await;
                    let tools = link.tools.iter().map(|(name, tool)| describe(server, name, tool));
                    *offer =
                        Offer { tools: self.register(session, tools), link: Some(link.clone()), told: String::new() };
                }
                return Some(link);
            }
            State::Starting if has_nothing && offer.told.is_empty() => {
                format!(
                    "MCP server `{}` has not answered yet; its tools will join when it does",
                    self.config.server_name
                )
            }
            State::Starting => offer.told.clone(),
            State::Failed(why) => why,
        };
        offer.tools.extend(self.register(session, remembered));
        if std::mem::replace(&mut offer.told, trouble.clone()) != trouble {
            session.notice("mcp", Level::Warning, trouble);
        }
        if *step == 1 {
            server.revive();
        }
        None
    }

    /// This server's tools as the session's last request had them. Offering these until the server is up keeps a
    /// resumed session from waiting, and its cached prefix whole.
    fn remembered(&self, session: &SessionRef, server: &Arc<Server>) -> Vec<Tool> {
        let (request, prefix) = (session.projection().request.clone(), self.config.prefix());
        let schemas = request.iter().flat_map(|request| &request.header.tools);
        let own = schemas.filter(|schema| schema.name.starts_with(&prefix));
        own.map(|schema| Tool { schema: schema.clone(), ..tool(server, &schema.name, "", Value::Null) }).collect()
    }

    fn register(&self, session: &SessionRef, tools: impl IntoIterator<Item = Tool>) -> Vec<Effect> {
        let complain = |error: &dshd_kernel::Error| {
            session.notice("mcp", Level::Warning, format!("MCP server `{}`: {error}", self.config.server_name));
        };
        tools
            .into_iter()
            .map(|tool| Tool { plugin: self.ctx.fiber().label().into(), ..tool })
            .filter_map(|tool| self.tools.register(session.ctx(), tool).inspect_err(complain).ok())
            .collect()
    }

    /// What the server says of its own use, unless the history has it. It is a message, not a part of the system
    /// prompt, so that a server that comes late breaks no cache.
    fn instructions(&self, session: &SessionRef, link: &Link) -> Option<Message> {
        let (info, name) = (link.peer.peer_info()?, &self.config.server_name);
        let text = info.instructions.as_deref().map(str::trim).filter(|text| !text.is_empty())?;
        let source = format!("mcp-instructions:{name}");
        session.projection().history.latest_from(&source).is_none().then(|| {
            let text = text[..text.floor_char_boundary(MAX_INSTRUCTIONS_BYTES)].replace("</mcp-", "<\\/mcp-");
            let text = format!("<mcp-instructions server={name:?}>\n{text}\n</mcp-instructions>");
            Message::user(Source::new(&source).with("form", "instructions"), text)
        })
    }
}

impl Offer {
    async fn withdraw(&mut self) {
        futures_util::future::join_all(self.tools.iter().map(Effect::dispose)).await;
        self.tools.clear();
    }
}

fn describe(server: &Arc<Server>, name: &str, theirs: &rmcp::model::Tool) -> Tool {
    let mut parameters = Map::clone(&theirs.input_schema);
    // Some vendors refuse a schema without these.
    parameters.entry("type").or_insert("object".into());
    parameters.entry("properties").or_insert(json!({}));
    let read_only = theirs.annotations.as_ref().and_then(|hints| hints.read_only_hint).unwrap_or(false);
    Tool { read_only, ..tool(server, name, theirs.description.as_deref().unwrap_or_default(), parameters.into()) }
}

fn tool(server: &Arc<Server>, name: &str, description: &str, parameters: Value) -> Tool {
    let server = server.clone();
    Tool::new(name, description, parameters, move |call, arguments| run(server.clone(), call, arguments))
}

async fn run(server: Arc<Server>, call: Arc<Call>, arguments: Map<String, Value>) -> Result<Output, ToolError> {
    let name = call.name.clone();
    let request = |link: Arc<Link>| async move {
        let Some(tool) = link.tools.get(&name) else { return Ok(None) };
        link.peer.call_tool(CallToolRequestParams::new(tool.name.clone()).with_arguments(arguments)).await.map(Some)
    };
    let gone = || ToolError::coded("ToolNotFoundError", "UNKNOWN_TOOL", "the MCP server no longer has this tool");
    let result = server.request(&call, request).await?.ok_or_else(gone)?;
    Ok(content::of_call(&call.session, json!(result)).await)
}
