//! `lsp-stdio`: language servers as sandboxed programs, one of each kind for a session, started on first use.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use dshd_kernel::Plugin;
use dshd_seams::{
    SessionRef, async_trait,
    fs::Observed,
    lsp::{Lsp, Query},
    sandbox::Policy,
    subprocess::{Child, Command, Process, Reader, Streams, Writer, subprocess},
    tools::ToolError,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use url::Url;

use crate::console::exceeds;

const MAX_MESSAGE: usize = 64 << 20;
/// A server keeps its session loaded, so one that is not used is stopped.
const IDLE_LIFE: Duration = Duration::from_secs(300);

#[derive(Deserialize, JsonSchema)]
struct Config {
    servers: BTreeMap<String, ServerConfig>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ServerConfig {
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The files that it serves, such as `{".py": "python"}`.
    extension_to_language: BTreeMap<String, String>,
    #[serde(default)]
    initialization_options: Value,
}

struct Provider {
    config: Config,
}

/// A query takes its server out and puts it back when it has its answer, so a query that is dropped ends the server.
#[derive(Default)]
struct Idle(Mutex<HashMap<String, Server>>);

struct Server {
    input: Writer,
    output: BufReader<Reader>,
    last_id: u64,
    last_used: Instant,
    policy: Arc<Policy>,
    /// The files that tools have touched since the last query.
    touched: HashSet<String>,
    _process: Box<dyn Process>,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("lsp-stdio", &["subprocess"], |ctx, config| async move {
        ctx.on(|Observed { session, real, .. }: &Observed| {
            session.local::<Idle>().0.lock().values_mut().for_each(|server| server.touched.extend([real.clone()]));
        })?;
        ctx.provide::<dyn Lsp>(Arc::new(Provider { config }))?;
        Ok(())
    })
}

fn uri(path: impl AsRef<Path>) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}

#[async_trait]
impl Lsp for Provider {
    async fn query(&self, session: &SessionRef, query: Query) -> Result<Value, ToolError> {
        let extension = format!(".{}", query.path.extension().unwrap_or_default().to_string_lossy().to_lowercase());
        let mut servers = self.config.servers.iter();
        let serving =
            servers.find_map(|(name, config)| Some((name, config, config.extension_to_language.get(&extension)?)));
        let (name, config, language) =
            serving.ok_or_else(|| ToolError::new(format!("no language server is set up for {extension} files")))?;
        let failed = |error| ToolError::new(format!("the language server `{name}` failed: {error}"));

        let (idle, policy) = (session.local::<Idle>(), Policy::of(session));
        let running = idle.0.lock().remove(name).filter(|server| !exceeds(&server.policy, &policy));
        let mut server = match running {
            Some(server) => server,
            None => self.start(session, config, policy).await.map_err(failed)?,
        };
        let answer = server.query(query, language).await.map_err(failed)?;
        idle.0.lock().insert(name.clone(), server);
        let idle = Arc::downgrade(&idle);
        tokio::spawn(async move {
            tokio::time::sleep(IDLE_LIFE).await;
            idle.upgrade().inspect(|idle| idle.0.lock().retain(|_, server| server.last_used.elapsed() < IDLE_LIFE));
        });
        Ok(answer)
    }
}

impl Provider {
    async fn start(&self, session: &SessionRef, config: &ServerConfig, policy: Arc<Policy>) -> io::Result<Server> {
        let argv = [&config.command].into_iter().chain(&config.args).cloned().collect();
        let mut command = Command {
            streams: Streams::Pipes,
            ..Command::new(session.ctx(), argv, session.workspace(), session.env())
        };
        command.env.extend(config.env.clone());
        let command = command.under(&policy, session.ctx()).map_err(io::Error::other)?;
        let Child { stdin: Some(input), stdout: Some(output), stderr: Some(mut stderr), process: _process } =
            subprocess(session)
                .map_err(io::Error::other)?
                .spawn(Some(session), command)
                .await
                .map_err(io::Error::other)?
        else {
            return Err(io::Error::other("it has no pipes"));
        };
        tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
        let output = BufReader::new(output);
        let mut server =
            Server { input, output, last_id: 0, last_used: Instant::now(), policy, touched: HashSet::new(), _process };
        let root = uri(session.workspace());
        let hello = json!({
            "processId": null,
            "rootUri": root,
            "workspaceFolders": [{"uri": root, "name": "workspace"}],
            "capabilities": {"textDocument": {"hover": {"contentFormat": ["markdown", "plaintext"]}}},
            "initializationOptions": config.initialization_options,
        });
        server.request("initialize", hello).await?;
        server.send(json!({"method": "initialized", "params": {}})).await?;
        Ok(server)
    }
}

impl Server {
    /// The file is open only for the query, so the server always has its present text.
    async fn query(
        &mut self,
        Query { method, path, text, line, character }: Query,
        language: &str,
    ) -> io::Result<Value> {
        let changes: Vec<_> = self.touched.drain().map(|file| json!({"uri": uri(file), "type": 2})).collect();
        if !changes.is_empty() {
            self.send(json!({"method": "workspace/didChangeWatchedFiles", "params": {"changes": changes}})).await?;
        }
        let document = json!({"uri": uri(&path)});
        let opened = json!({"uri": document["uri"], "languageId": language, "version": self.last_id, "text": text});
        self.send(json!({"method": "textDocument/didOpen", "params": {"textDocument": opened}})).await?;
        let position = json!({"line": line, "character": character});
        let params = json!({"textDocument": document, "position": position, "context": {"includeDeclaration": true}});
        let answer = self.request(method, params).await?;
        self.send(json!({"method": "textDocument/didClose", "params": {"textDocument": document}})).await?;
        self.last_used = Instant::now();
        Ok(answer)
    }

    async fn request(&mut self, method: &str, params: Value) -> io::Result<Value> {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params})).await?;
        loop {
            let mut message = self.receive().await?;
            match (message.get("method").is_some(), message.get("id")) {
                // Whatever it asks, we have no settings and nothing to show.
                (true, Some(id)) => {
                    let nothing = message["params"]["items"].as_array().map(|items| vec![Value::Null; items.len()]);
                    self.send(json!({"id": id, "result": nothing})).await?;
                }
                (false, Some(id)) if *id == self.last_id => {
                    return match message["error"]["message"].as_str() {
                        Some(problem) => Err(io::Error::other(problem)),
                        None => Ok(message["result"].take()),
                    };
                }
                _ => {}
            }
        }
    }

    async fn send(&mut self, mut message: Value) -> io::Result<()> {
        message["jsonrpc"] = "2.0".into();
        let body = message.to_string();
        self.input.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await
    }

    async fn receive(&mut self) -> io::Result<Value> {
        let mut length = None;
        loop {
            let mut header = String::new();
            if (&mut self.output).take(1024).read_line(&mut header).await? == 0 {
                return Err(io::Error::other("it has ended"));
            }
            match (header.trim().to_lowercase().strip_prefix("content-length:"), length) {
                (Some(value), _) => length = value.trim().parse::<usize>().ok().filter(|length| *length <= MAX_MESSAGE),
                (None, Some(length)) if header.trim().is_empty() => {
                    let mut body = vec![0; length];
                    self.output.read_exact(&mut body).await?;
                    return Ok(serde_json::from_slice::<serde_json::Map<_, _>>(&body)?.into());
                }
                (None, _) => {}
            }
        }
    }
}
