//! A session that the editor has open. Each has a connection of its own, since each has its own workspace and servers.

use std::{collections::HashMap, sync::Arc};

use dshd_client::{Client, daemon};
use dshd_protocol::{
    Env, Error, ErrorKind, Event,
    events::{ModelChoice, PlanMode, SandboxModeChanged},
    methods::*,
    notifications::{SessionDelta, SessionError, SessionEvent, SessionNotice, SessionStatus, Status},
    peer::{Incoming, Peer},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, oneshot};

use crate::{
    Agent, asking, buffers, options,
    prompt::Waiting,
    updates::{Transcript, aside},
};

pub struct Session {
    pub id: String,
    pub client: Client,
    pub editor: Peer,
    pub waiting: Mutex<Waiting>,
    /// The approvals and questions that the editor is showing. Dropping one withdraws it.
    pub shown: Mutex<HashMap<String, oneshot::Sender<()>>>,
    pub context_window: Mutex<Option<u64>>,
    /// Held to send updates, so that a replay is not mixed with what is live.
    pub transcript: tokio::sync::Mutex<Transcript>,
    commands: OnceCell<Vec<CommandInfo>>,
    place: Place,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    pub cwd: String,
    #[serde(default)]
    mcp_servers: Vec<McpServer>,
}

#[derive(Clone, Deserialize)]
struct McpServer {
    name: String,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<Pair>,
    url: Option<String>,
    #[serde(default)]
    headers: Vec<Pair>,
}

#[derive(Clone, Deserialize)]
struct Pair {
    name: String,
    value: String,
}

impl McpServer {
    fn row(&self) -> Value {
        let map = |pairs: &[Pair]| pairs.iter().map(|pair| (pair.name.clone(), pair.value.clone())).collect::<Value>();
        let config = match &self.url {
            Some(url) => json!({"serverName": self.name, "url": url, "headers": map(&self.headers)}),
            None => json!({"serverName": self.name, "command": self.command, "args": self.args, "env": map(&self.env)}),
        };
        json!({"id": format!("editor-mcp-{}", self.name), "name": "mcp-client", "config": config})
    }
}

impl Session {
    /// Opens the session `id`, or a new one, and follows it from now.
    pub async fn open(agent: &Agent, id: Option<String>, place: Place) -> Result<Arc<Self>, Error> {
        let (source, sink) = daemon::connect_or_start(&Env::current()).await?.into_split();
        let client = Client::on(source, sink, buffers::handlers(), Arc::new(agent.editor.clone()));
        let mut hello = agent.hello.clone();
        // The editor's servers, their tokens and its open files belong to this machine.
        let is_local = Env::current().get(dshd_client::remote::VARIABLE).is_none();
        if !is_local && !place.mcp_servers.is_empty() {
            eprintln!("dsh: warning: the editor's MCP servers are not passed to a remote daemon; configure them there");
        }
        let rows: Vec<_> = place.mcp_servers.iter().filter(|_| is_local).map(McpServer::row).collect();
        hello.defaults.cwd = Some(place.cwd.clone());
        // The servers' tokens are among their settings, so these rows stay out of the log.
        hello.defaults.overlay.extend((!rows.is_empty()).then(|| json!({"insert": rows})));
        client.call(&hello).await?;
        let (id, warnings) = match id {
            Some(id) => (id.clone(), resume(&client, id, &rows).await?),
            None => client.call(&SessionCreate::default()).await.map(|opened| (opened.session_id, opened.warnings))?,
        };
        warnings.iter().for_each(|warning| eprintln!("dsh: warning: {}", dshd_client::printable(warning)));
        if is_local && *agent.reads_buffers.lock() {
            buffers::attach(&client, &id).await?;
        }
        let through = client.call(&SessionSubscribe { session_id: id.clone(), after_seq: None }).await?.through_seq;
        let session = Arc::new(Self {
            id: id.clone(),
            client,
            editor: agent.editor.clone(),
            waiting: Mutex::default(),
            shown: Mutex::default(),
            commands: OnceCell::new(),
            context_window: Mutex::default(),
            transcript: Transcript::new(&place.cwd, (through + 1) as u64).into(),
            place,
        });
        agent.sessions.lock().insert(id, session.clone());
        tokio::spawn(session.clone().follow());
        Ok(session)
    }

    /// The same session, opened anew if its daemon has gone.
    pub async fn revive(agent: &Agent, session: Arc<Self>) -> Result<Arc<Self>, Error> {
        if !session.client.is_closed() {
            return Ok(session);
        }
        let revived = Self::open(agent, Some(session.id.clone()), session.place.clone()).await?;
        revived.introduce();
        Ok(revived)
    }

    /// Waits for the list if it has yet to come: a client may send a command as soon as the session is open.
    pub async fn commands(&self) -> &[CommandInfo] {
        let list = || async {
            let listed = self.client.call(&CommandList { session_id: self.id.clone() }).await;
            listed.map(|listed| listed.commands).unwrap_or_default()
        };
        self.commands.get_or_init(list).await
    }

    /// Sends the commands and what waits for an answer. An editor takes these only after the response that opens a
    /// session, so they go from a task of their own.
    pub fn introduce(self: &Arc<Self>) {
        let session = self.clone();
        tokio::spawn(async move {
            let describe = |CommandInfo { name, description, hint }: &CommandInfo| json!({"name": name, "description": description, "input": hint.as_ref().map(|hint| json!({"hint": hint}))});
            let commands: Vec<_> = session.commands().await.iter().map(describe).collect();
            session.update(json!({"sessionUpdate": "available_commands_update", "availableCommands": commands}));

            // With the transcript held, no answer can pass between this list and the showing of it.
            let _transcript = session.transcript.lock().await;
            let inbox = session.client.call(&ApprovalList {}).await.map(|inbox| inbox.pending).unwrap_or_default();
            inbox
                .iter()
                .filter(|it| it.session_id == session.id)
                .for_each(|it| asking::observe(&session, &session.id, &it.event));
        });
    }

    /// Sends all that has happened so far.
    pub async fn replay(&self) -> Result<(), Error> {
        let live = self.transcript.lock().await;
        let mut past = Transcript::new(&self.place.cwd, 0);
        let mut page = SessionHistory {
            session_id: self.id.clone(),
            before_seq: Some(live.next_seq),
            limit: Some(5000),
            after_seq: None,
        };
        while past.next_seq < live.next_seq {
            page.after_seq = Some(past.next_seq as i64 - 1);
            let events = self.client.call(&page).await?.events;
            if events.is_empty() {
                break;
            }
            events.iter().flat_map(|event| past.event(event)).for_each(|update| self.update(update));
            self.editor.outbox().room().await;
        }
        live.so_far().for_each(|update| self.update(update));
        Ok(())
    }

    pub fn cwd(&self) -> &str {
        &self.place.cwd
    }

    pub fn update(&self, update: Value) {
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Params<'a> {
            session_id: &'a str,
            update: Value,
        }
        self.editor.notify("session/update", Params { session_id: &self.id, update });
    }

    async fn follow(self: Arc<Self>) {
        while let Some(incoming) = self.client.next().await {
            self.hear(&incoming, &mut *self.transcript.lock().await).await;
            self.editor.outbox().room().await;
        }
        self.shown.lock().clear();
        self.waiting.lock().end(&ErrorKind::Disconnected.error("the daemon stopped; send the prompt again to go on"));
    }

    async fn hear(self: &Arc<Self>, incoming: &Incoming, transcript: &mut Transcript) {
        if let Some(SessionEvent { session_id, event }) = incoming.get() {
            // A subagent's approvals are put to the editor too.
            if session_id == self.id && event.seq >= transcript.next_seq {
                self.event(&event, transcript).await;
            }
            asking::observe(self, &session_id, &event);
        } else if let Some(SessionDelta { delta, .. }) =
            incoming.get().filter(|it: &SessionDelta| it.session_id == self.id)
        {
            transcript.delta(delta).into_iter().for_each(|update| self.update(update));
        } else if let Some(SessionError { kind, message, .. }) =
            incoming.get().filter(|it: &SessionError| it.session_id == self.id)
        {
            self.waiting.lock().end(&kind.error(message));
        } else if let Some(notice) = incoming.get().filter(|it: &SessionNotice| it.session_id == self.id) {
            self.update(aside(&notice.text));
        } else if incoming.get().is_some_and(|it: SessionStatus| it.session_id == self.id && it.status == Status::Idle)
        {
            self.waiting.lock().idle();
        }
    }

    async fn event(&self, event: &Event, transcript: &mut Transcript) {
        transcript.context_window = transcript.context_window.or(*self.context_window.lock());
        let updates = transcript.event(event);
        // The editor shows its own prompts already.
        if !self.waiting.lock().is_own(event) {
            updates.into_iter().for_each(|update| self.update(update));
        }
        if event.is::<SandboxModeChanged>() || event.is::<PlanMode>() || event.is::<ModelChoice>() {
            options::announce(self).await;
        }
        self.waiting.lock().observe(event);
    }
}

/// A tree is fixed when its session loads, so an idle session that lacks the editor's servers is loaded again.
async fn resume(client: &Client, session_id: String, rows: &[Value]) -> Result<Vec<String>, Error> {
    let resume = SessionResume { session_id: session_id.clone() };
    let warnings = client.call(&resume).await?.warnings;
    let mounted = client.call(&PluginList { session_id: Some(session_id.clone()) }).await?.plugins;
    if rows.iter().all(|row| mounted.iter().any(|plugin| row["id"] == plugin.id)) {
        return Ok(warnings);
    }
    if client.call(&SessionSubscribe { session_id: session_id.clone(), after_seq: None }).await?.status
        == Status::Running
    {
        return Ok(vec![
            "this session is running without the editor's MCP servers; open it again when it is idle".into(),
        ]);
    }
    client.call(&SessionClose { session_id }).await?;
    Ok(client.call(&resume).await?.warnings)
}
