//! How to reach one server, and what its tools are called here.

use std::{collections::BTreeMap, path::PathBuf};

use dshd_kernel::Fault;
use dshd_seams::http::{HeaderMap, HeaderName, HeaderValue, Url};
use schemars::JsonSchema;
use serde::Deserialize;

/// What every model vendor allows.
const MAX_NAME: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// Its tools are named `mcp__SERVER__TOOL`.
    pub server_name: String,
    /// Absent: `streamable-http` if there is a `url`, else `stdio`.
    transport: Option<Transport>,
    /// For `stdio`: the program. It runs outside the sandbox.
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    /// Added to the session's environment, from which variables named like secrets are left out.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Starts from the workspace. Absent: the workspace, or an empty directory for a launcher such as `npx`.
    pub cwd: Option<PathBuf>,
    /// For `streamable-http`.
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default = "millis::<60_000>")]
    pub tool_call_timeout_ms: u64,
    /// How long a first request waits for the server. After that, its tools join when they are ready.
    #[serde(default = "millis::<5_000>")]
    pub startup_wait_ms: u64,
    /// After this long, a server that has not answered is stopped.
    #[serde(default = "millis::<60_000>")]
    pub startup_timeout_ms: u64,
    /// Sessions wait for the server, and are refused without it.
    #[serde(default)]
    pub fail_on_startup_error: bool,
    #[serde(default)]
    pub reconnect: Reconnect,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Transport {
    Stdio,
    #[serde(alias = "http")]
    StreamableHttp,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reconnect {
    /// A server that has failed is started again at the next turn or call.
    pub enabled: bool,
}

pub enum Endpoint {
    Program(Vec<String>),
    Remote(Url, HeaderMap),
}

fn millis<const N: u64>() -> u64 {
    N
}

impl Default for Reconnect {
    fn default() -> Self {
        Self { enabled: true }
    }
}

impl Config {
    /// No error quotes the URL or a header's value, since those may hold a token.
    pub fn endpoint(&self) -> Result<Endpoint, Fault> {
        if self.server_name.is_empty() || self.server_name.contains("__") {
            return Err("`serverName` must not be empty or hold `__`".into());
        }
        match (self.transport, &self.command, &self.url) {
            (None | Some(Transport::StreamableHttp), _, Some(url)) => {
                let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
                let header = |(name, value): (&String, &String)| {
                    let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
                    pair.ok_or_else(|| format!("the header {name:?} holds a character that HTTP does not allow"))
                };
                let headers = self.headers.iter().map(header).collect::<Result<_, _>>()?;
                Ok(Endpoint::Remote(url.ok_or("`url` must start with http:// or https://")?, headers))
            }
            (None | Some(Transport::Stdio), Some(command), _) => {
                Ok(Endpoint::Program([command].into_iter().chain(&self.args).cloned().collect()))
            }
            _ => Err("a server needs a `command` for `stdio`, or a `url` for `streamable-http`".into()),
        }
    }

    pub fn prefix(&self) -> String {
        clean(&format!("mcp__{}__", self.server_name))
    }

    /// A name that had to be changed gets a hash of the original, so it is distinct whatever other tools there are.
    pub fn tool_name(&self, tool: &str) -> String {
        let whole = format!("mcp__{}__{tool}", self.server_name);
        let name = clean(&whole);
        if name == whole && name.len() <= MAX_NAME {
            return name;
        }
        let digest = ring::digest::digest(&ring::digest::SHA256, format!("{}\0{tool}", self.server_name).as_bytes());
        let hash: String = digest.as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{}_{hash}", &name[..name.len().min(MAX_NAME - hash.len() - 1)])
    }
}

fn clean(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
