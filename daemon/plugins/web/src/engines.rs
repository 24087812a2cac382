//! `web-search-deepseek` and `web-search-exa`. Both APIs take a query as JSON and give a list of pages.

use std::sync::Arc;

use dshd_kernel::{Ctx, Fault};
use dshd_protocol::Env;
use dshd_seams::{
    SessionRef, async_trait,
    credentials::{Credentials, ExposeSecret},
    http::{HeaderMap, HeaderValue, Http, Method, Request, Url, header},
    tools::ToolError,
    web::{Hit, SearchEngine, Web},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{failure, one_line, read_body};

pub const DEEPSEEK: &str = "deepseek-official";
const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    #[serde(rename = "baseURL")]
    base_url: Option<String>,
    /// The name of the key.
    api_key_env: Option<String>,
    /// The key itself, in place of `apiKeyEnv`.
    api_key: Option<String>,
}

struct Api {
    name: &'static str,
    key_variable: &'static str,
    /// The header that carries the key, and what goes before it there.
    key_header: (&'static str, &'static str),
    base: fn(&Env) -> String,
    path: &'static str,
    max_query_chars: usize,
    body: fn(&str, usize) -> Value,
}

struct Engine {
    api: Api,
    config: Config,
    http: Arc<dyn Http>,
    credentials: Arc<dyn Credentials>,
}

#[derive(Deserialize)]
struct Answer {
    results: Vec<Page>,
}

/// DeepSeek fills `summary`, `snippet` and `date`; Exa `highlights` and `publishedDate`.
#[derive(Deserialize)]
struct Page {
    url: String,
    title: Option<String>,
    summary: Option<String>,
    snippet: Option<String>,
    highlights: Option<Vec<String>>,
    #[serde(alias = "publishedDate")]
    date: Option<String>,
}

pub async fn deepseek(ctx: Ctx, config: Config) -> Result<(), Fault> {
    let api = Api {
        name: DEEPSEEK,
        key_variable: "DEEPSEEK_API_KEY",
        key_header: ("authorization", "Bearer "),
        // A key that belongs to a gateway must go to that gateway.
        base: |env| match env.get("DSH_BASE_URL").or(env.get("DEEPSEEK_BASE_URL")) {
            Some(url) => Url::parse(url).map_or(url.into(), |url| url.origin().ascii_serialization()),
            None => "https://api.deepseek.com".into(),
        },
        path: "/v1/tools/search",
        max_query_chars: 128,
        body: |query, count| json!({"query": query, "count": count.min(50)}),
    };
    register(&ctx, api, config)
}

pub async fn exa(ctx: Ctx, config: Config) -> Result<(), Fault> {
    let api = Api {
        name: "exa",
        key_variable: "EXA_API_KEY",
        key_header: ("x-api-key", ""),
        base: |_| "https://api.exa.ai".into(),
        path: "/search",
        max_query_chars: usize::MAX,
        body: |query, count| json!({"query": query, "type": "auto", "numResults": count.min(100), "contents": {"highlights": true}}),
    };
    register(&ctx, api, config)
}

fn register(ctx: &Ctx, api: Api, config: Config) -> Result<(), Fault> {
    let engine = Engine { api, config, http: ctx.service()?, credentials: ctx.service()? };
    ctx.service::<dyn Web>()?.register(ctx, engine.api.name, Arc::new(engine))?;
    Ok(())
}

#[async_trait]
impl SearchEngine for Engine {
    async fn search(&self, session: &SessionRef, query: &str, count: usize) -> Result<Vec<Hit>, ToolError> {
        let Api { name, max_query_chars, .. } = self.api;
        if query.chars().count() > max_query_chars {
            return Err(ToolError::invalid_args(format!("a query may have at most {max_query_chars} characters")));
        }
        let key = self.key(session).await?;
        let pages = self.ask(session.env(), &key, (self.api.body)(query, count)).await.map_err(|fault| {
            // Some servers repeat a wrong key in their answer.
            let problem = one_line(&fault.to_string().replace(&key, "[hidden]"), 400);
            failure("WEB_PROVIDER_ERROR", format!("the search at {name} failed: {problem}"))
        })?;
        let hit = |Page { url, title, summary, snippet, highlights, date }| {
            let mut texts = [summary, highlights.map(|all| all.join(" … ")), snippet].into_iter().flatten();
            Hit { url, title, snippet: texts.find(|text| !text.trim().is_empty()), published_at: date }
        };
        Ok(pages.into_iter().map(hit).collect())
    }
}

impl Engine {
    async fn key(&self, session: &SessionRef) -> Result<String, ToolError> {
        if let Some(key) = self.config.api_key.clone().filter(|key| !key.is_empty()) {
            return Ok(key);
        }
        let name = self.config.api_key_env.as_deref().unwrap_or(self.api.key_variable);
        let found = self.credentials.find(session.env(), &session.origin(), &[name]).await.map_err(ToolError::new)?;
        let missing =
            || failure("WEB_PROVIDER_CREDENTIAL_MISSING", format!("searching needs a key; the user can set {name}"));
        Ok(found.ok_or_else(missing)?.secret.expose_secret().into())
    }

    async fn ask(&self, env: &Env, key: &str, body: Value) -> Result<Vec<Page>, Fault> {
        let base = self.config.base_url.clone().unwrap_or_else(|| (self.api.base)(env));
        let url = Url::parse(&[base.trim().trim_end_matches('/'), self.api.path].concat());
        let url = url.map_err(|error| format!("its base URL is not usable ({error})"))?;
        let (name, scheme) = self.api.key_header;
        let mut secret =
            HeaderValue::try_from([scheme, key].concat()).map_err(|_| "its key holds a character that no key has")?;
        secret.set_sensitive(true);
        let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        headers.insert(name, secret);
        let request = Request { method: Method::POST, url, headers, body: vec![body.to_string().into()] };
        let mut response = self.http.send(env, request).await?;
        let (body, _) = read_body(&mut response, MAX_BODY_BYTES).await?;
        match serde_json::from_slice::<Answer>(&body) {
            Ok(answer) if response.status.is_success() => Ok(answer.results),
            _ => Err(format!("HTTP {}, with no results: {}", response.status.as_u16(), String::from_utf8_lossy(&body))
                .into()),
        }
    }
}
