//! One request and its streamed answer: redirects, deadlines and HTTP errors.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use dshd_protocol::{Env, events::Failure};
use dshd_seams::{
    draft::Draft,
    http::{Http, HttpError, Method, Request, Response},
    llm::Reply,
};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout};

use super::endpoint::Endpoint;
use crate::wire::{self, Assembler};

const MAX_REDIRECTS: usize = 5;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long to wait for what may follow a whole answer or an error status: usage, a message, the end of the body.
const GRACE: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_URL: &str = "check the base URL, which for most servers ends in /v1";

#[derive(Clone, Copy)]
pub struct Patience {
    pub idle: Duration,
    pub progress: Duration,
}

pub async fn ask(
    http: &dyn Http,
    env: &Env,
    endpoint: &Endpoint<'_>,
    body: Vec<Bytes>,
    patience: Patience,
    draft: &Draft,
) -> Result<Reply, Failure> {
    let mut response = post(http, env, endpoint, body, patience.idle).await?;
    if !response.status.is_success() {
        return Err(refusal(endpoint, response).await);
    }
    let mut assembler = Assembler::new(endpoint.api);
    let (mut size, mut grew) = (0, Instant::now());
    let broken = loop {
        let left = if assembler.is_whole() { GRACE } else { patience.progress }.saturating_sub(grew.elapsed());
        let bytes = match timeout(patience.idle.min(left), response.body.next()).await {
            Ok(Some(Ok(bytes))) if !left.is_zero() || assembler.is_whole() => bytes,
            Ok(Some(Err(error))) => break Some(transport(endpoint, error)),
            Ok(None) => break None,
            Err(_) if patience.idle < left => break Some(late(endpoint, "nothing", patience.idle)),
            _ => break Some(late(endpoint, "no more of its answer", patience.progress)),
        };
        let fed = draft.edit(|blocks| assembler.feed(&bytes, blocks));
        draft.report(assembler.usage());
        fed?;
        if assembler.has_ended() || left.is_zero() {
            break None;
        }
        if assembler.size() > size {
            (size, grew) = (assembler.size(), Instant::now());
        }
    };
    if let Some(failure) = broken.clone().filter(|_| !assembler.is_whole()) {
        return Err(failure);
    }
    let reply = draft.edit(|blocks| assembler.finish(blocks)).map_err(|failure| match failure.code.as_str() {
        wire::NOT_A_STREAM => foreign(endpoint, &response, &failure.message),
        _ => failure,
    });
    draft.report(assembler.usage());
    if broken.is_none() {
        drain(response);
    }
    reply
}

/// Sends an empty request, which a server checks the key for and then refuses without running a model.
pub async fn probe(http: &dyn Http, env: &Env, endpoint: &Endpoint<'_>) -> Result<(), Failure> {
    let response = post(http, env, endpoint, vec![Bytes::from_static(b"{}")], PROBE_TIMEOUT).await?;
    let is_page = response.header("content-type").is_some_and(|kind| kind.contains("html"));
    match response.status.as_u16() {
        200..300 | 400 | 422 if !is_page => Ok(()),
        _ => Err(refusal(endpoint, response).await),
    }
}

async fn post(
    http: &dyn Http,
    env: &Env,
    endpoint: &Endpoint<'_>,
    body: Vec<Bytes>,
    patience: Duration,
) -> Result<Response, Failure> {
    let mut request = Request { method: Method::POST, url: endpoint.url.clone(), headers: endpoint.headers()?, body };
    for _ in 0..=MAX_REDIRECTS {
        let sent = timeout(patience, http.send(env, request.clone())).await;
        let response =
            sent.map_err(|_| late(endpoint, "nothing", patience))?.map_err(|error| transport(endpoint, error))?;
        let location = response.header("location").filter(|_| response.status.is_redirection());
        let Some(target) = location.and_then(|location| request.url.join(location).ok()) else { return Ok(response) };
        if target.origin() != endpoint.url.origin() {
            let target = target.origin().ascii_serialization();
            let advice = "neither the key nor the conversation was sent there; if you trust it, make it the base URL";
            return Err(Failure::new("INVALID_RESPONSE", format!("{endpoint} redirects to {target}; {advice}")));
        }
        request.url = target;
    }
    Err(Failure::new("INVALID_RESPONSE", format!("{endpoint} redirects without end; {CHECK_URL}")))
}

async fn refusal(endpoint: &Endpoint<'_>, mut response: Response) -> Failure {
    let mut body = Vec::new();
    let _ = timeout(GRACE, async {
        while let Some(Ok(bytes)) = response.body.next().await.filter(|_| body.len() < MAX_ERROR_BYTES) {
            body.extend_from_slice(&bytes);
        }
    })
    .await;
    let (status, body) = (response.status.as_u16(), String::from_utf8_lossy(&body));
    let mut failure = wire::failure(Some(status), &body);
    match status {
        ..400 => return foreign(endpoint, &response, &body),
        404 | 405 => {
            failure.message =
                format!("{endpoint} answered {status} (check the model's name, and {CHECK_URL}): {}", failure.message)
        }
        _ if failure.message.is_empty() || failure.message.starts_with('<') => {
            failure.message = format!("{endpoint} answered {} {}", response.status, failure.message);
        }
        _ => {}
    }
    Failure { provider_retry_after_ms: retry_after(&response), ..failure }
}

fn retry_after(response: &Response) -> Option<u64> {
    let number = |name| response.header(name)?.trim().parse::<f64>().ok();
    let date = || {
        let date = httpdate::parse_http_date(response.header("retry-after")?).ok()?;
        Some(date.duration_since(SystemTime::now()).ok()?.as_secs_f64())
    };
    let milliseconds = number("retry-after-ms").or_else(|| Some(number("retry-after").or_else(date)? * 1000.0))?;
    Some(milliseconds as u64)
}

/// Reads the rest of a body, so that its connection returns to the pool. The caller never waits for it.
fn drain(response: Response) {
    let mut body = response.body;
    if let Some(None) = body.next().now_or_never() {
        return;
    }
    tokio::spawn(timeout(GRACE, async move { while let Some(Ok(_)) = body.next().await {} }));
}

fn foreign(endpoint: &Endpoint, response: &Response, body: &str) -> Failure {
    let (status, kind) = (response.status.as_u16(), response.header("content-type").unwrap_or("no content type"));
    let message =
        format!("{endpoint} answered {status} with {kind}, which is no model's answer; {CHECK_URL}. It sent: {body}");
    Failure { status: Some(status), ..Failure::new("INVALID_RESPONSE", message) }
}

fn late(endpoint: &Endpoint, what: &str, wait: Duration) -> Failure {
    Failure::new("TIMEOUT", format!("{endpoint} sent {what} for {wait:?}"))
}

fn transport(endpoint: &Endpoint, error: HttpError) -> Failure {
    let code = if matches!(error, HttpError::Setup(_)) { "INVALID_CONFIG" } else { "TRANSPORT" };
    Failure::new(code, format!("the connection to {endpoint} failed: {error}"))
}
