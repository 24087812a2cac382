//! E2B's REST API, which makes and kills sandboxes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use dshd_protocol::Env;
use dshd_seams::{
    credentials::{ExposeSecret, SecretString},
    http::{HeaderMap, HeaderValue, Http, Method, Request, Response, StatusCode, Url, header},
};
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_BODY: usize = 1 << 20;
const REQUEST_LIMIT: Duration = Duration::from_secs(60);

/// A server, and the headers of each request to it.
#[derive(Clone)]
pub struct Endpoint {
    http: Arc<dyn Http>,
    env: Arc<Env>,
    url: Url,
    headers: HeaderMap,
}

pub struct Error {
    pub status: Option<StatusCode>,
    pub message: String,
}

#[derive(Clone)]
pub struct Api {
    endpoint: Endpoint,
    /// How long a sandbox lives unless we ask again.
    pub lease: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Found {
    #[serde(rename = "sandboxID")]
    pub id: String,
    pub envd_access_token: Option<String>,
    pub domain: Option<String>,
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self { status: None, message }
    }
}

impl Endpoint {
    pub fn new(http: Arc<dyn Http>, env: Arc<Env>, url: &str) -> Result<Self, String> {
        let parsed = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        Ok(Self {
            http,
            env,
            url: parsed.ok_or_else(|| format!("{url:?} is no http or https URL"))?,
            headers: HeaderMap::new(),
        })
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Result<Self, String> {
        let mut value = HeaderValue::from_str(value).map_err(|_| format!("the value for {name} is not plain text"))?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    pub fn url(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        url
    }

    /// Any status but a success is an error.
    pub async fn send(&self, method: Method, url: Url, kind: &str, body: Vec<Bytes>) -> Result<Response, Error> {
        let mut headers = self.headers.clone();
        headers.extend(HeaderValue::from_str(kind).ok().map(|kind| (header::CONTENT_TYPE, kind)));
        let response = self.http.send(&self.env, Request { method, url, headers, body }).await;
        let response = response.map_err(|error| format!("{}: {error}", self.url.authority()))?;
        let status = response.status;
        if status.is_success() {
            return Ok(response);
        }
        let body = whole(response).await.unwrap_or_default();
        let said =
            serde_json::from_slice::<Value>(&body).ok().and_then(|body| Some(body["message"].as_str()?.to_owned()));
        let said = said.unwrap_or_else(|| String::from_utf8_lossy(&body).into());
        Err(Error { status: Some(status), message: format!("E2B answered {status}: {:.300}", said.trim()) })
    }

    pub async fn call(&self, method: Method, path: &[&str], json: Option<Value>) -> Result<Vec<u8>, Error> {
        let body = json.map(|json| json.to_string().into()).into_iter().collect();
        let call = async { Ok(whole(self.send(method, self.url(path), "application/json", body).await?).await?) };
        tokio::time::timeout(REQUEST_LIMIT, call).await.unwrap_or_else(|_| Err("E2B did not answer".to_owned().into()))
    }
}

pub async fn whole(mut response: Response) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) =
        response.body.try_next().await.map_err(|error| error.to_string())?.filter(|_| body.len() < MAX_BODY)
    {
        body.extend(chunk);
    }
    Ok(body)
}

impl Api {
    pub fn new(endpoint: Endpoint, key: &SecretString, lease: Duration) -> Result<Self, String> {
        Ok(Self {
            endpoint: endpoint.with("x-api-key", key.expose_secret())?,
            lease: lease.max(Duration::from_secs(1)),
        })
    }

    pub async fn create(&self, template: &str) -> Result<Found, Error> {
        let body = json!({"templateID": template, "timeout": self.lease.as_secs(), "metadata": {"createdBy": "dshd"}});
        self.find(&["v2", "sandboxes"], body).await
    }

    /// Also resumes a sandbox that is paused.
    pub async fn connect(&self, id: &str) -> Result<Found, Error> {
        self.find(&["v2", "sandboxes", id, "connect"], json!({"timeout": self.lease.as_secs()})).await
    }

    pub async fn extend(&self, id: &str) -> Result<(), Error> {
        let body = json!({"timeout": self.lease.as_secs()});
        self.endpoint.call(Method::POST, &["sandboxes", id, "timeout"], Some(body)).await.map(drop)
    }

    pub async fn kill(&self, id: &str) -> Result<(), Error> {
        match self.endpoint.call(Method::DELETE, &["sandboxes", id], None).await {
            Err(error) if error.status != Some(StatusCode::NOT_FOUND) => Err(error),
            _ => Ok(()),
        }
    }

    async fn find(&self, path: &[&str], body: Value) -> Result<Found, Error> {
        let answer = self.endpoint.call(Method::POST, path, Some(body)).await?;
        Ok(serde_json::from_slice(&answer).map_err(|error| format!("E2B's answer names no sandbox: {error}"))?)
    }
}
