//! Files, processes and HTTP, through the seams.
//!
//! For an agent they obey that session's sandbox. With `host` they have the user's own rights.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use dshd_kernel::Ctx;
use dshd_protocol::{Env, events::SandboxMode};
use dshd_seams::{
    SessionRef,
    fs::{Action, Change, Fs, FsError, Search},
    http::{self, HeaderMap, HeaderName, HeaderValue, Http},
    sandbox::{Places, Policy},
    subprocess::{Command, Reader, Status, Streams, Subprocess},
    tools::ToolError,
};
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Answer, Error, Reach, Result,
    bridge::{Request, later, visible},
};

/// For a file, a stream of a process and a response.
const MAX_BYTES: usize = 16 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// On whose behalf a request is made.
struct Behalf {
    ctx: Ctx,
    session: Option<SessionRef>,
    env: Arc<Env>,
    cwd: PathBuf,
    policy: Arc<Policy>,
}

impl Behalf {
    fn of(request: &Request) -> Result<Self> {
        if let (Reach::Tree(scene), true) = (&request.bridge.reach, request.params["host"] == true) {
            let policy = Policy::read_only(&Places::new(&scene.env, None, &scene.cwd), []);
            let policy = Arc::new(Policy { mode: SandboxMode::DangerFullAccess, network: true, ..policy });
            let (ctx, env, cwd) = (request.bridge.ctx.clone(), scene.env.clone(), scene.cwd.clone());
            return Ok(Self { ctx, session: None, env, cwd, policy });
        }
        let session = request.session()?;
        let (ctx, env, cwd, policy) =
            (session.ctx().clone(), session.env().clone(), session.cwd(), Policy::of(&session));
        Ok(Self { ctx, session: Some(session), env, cwd, policy })
    }
}

/// Runs `work` with the `fs` service, the policy and the absolute path that the request names.
fn with_file<T: serde::Serialize, F>(
    request: &Request,
    work: impl FnOnce(Arc<dyn Fs>, Arc<Policy>, PathBuf) -> F,
) -> Result<Answer>
where
    F: Future<Output = std::result::Result<T, FsError>> + Send + 'static,
{
    let Behalf { ctx, cwd, policy, .. } = Behalf::of(request)?;
    let work = work(visible(&ctx)?, policy, cwd.join(text(request, "path")?));
    let coded = |error: ToolError| Error { code: error.code.map(|code| code.code), ..Error::new(error.message) };
    Ok(later(async move { work.await.map_err(|error| coded(error.into())) }))
}

fn text(request: &Request, name: &str) -> Result<String> {
    request.params[name].as_str().map(Into::into).ok_or_else(|| Error::new(format!("`{name}` must be a string")))
}

pub fn read(request: Request) -> Result<Answer> {
    with_file(&request, |fs, policy, path| async move {
        let text = fs.load(policy, vec![path.clone()], MAX_BYTES + 1).await?.remove(0)?;
        let too_large = || dshd_seams::fs::Code::TooLarge.error(format!("{} is larger than 16 MB", path.display()));
        if text.len() > MAX_BYTES { Err(too_large()) } else { Ok(text) }
    })
}

pub fn write(request: Request) -> Result<Answer> {
    let action = Action::Write { content: text(&request, "text")? };
    with_file(&request, |fs, policy, path| async move {
        fs.change(policy, Change { path, action, expected: None, preview: false, pinned: false }).await.map(drop)
    })
}

pub fn stat(request: Request) -> Result<Answer> {
    with_file(&request, |fs, policy, path| async move {
        let entry = fs.stat(policy, vec![path]).await?.remove(0);
        Ok(entry.map(|entry| json!({"path": entry.real, "isDirectory": entry.is_dir})))
    })
}

pub fn glob(request: Request) -> Result<Answer> {
    let pattern = text(&request, "pattern")?;
    with_file(&request, |fs, policy, path| async move {
        let (path, time) = (path.components().collect::<PathBuf>(), DEFAULT_TIMEOUT);
        let found = fs
            .glob(policy, Search { cwd: path.clone(), path, pattern, include: None, max_line_bytes: 0, time })
            .await?;
        let incomplete = || dshd_seams::fs::Code::TooLarge.error("too many files to list; narrow the pattern");
        if found.timed_out || found.total > found.items.len() { Err(incomplete()) } else { Ok(found.items) }
    })
}

/// Stops `work` at the request's `timeoutMs`, or when the callback that it was made for is cancelled.
fn bounded(
    request: &Request,
    work: impl Future<Output = Result<serde_json::Value>> + Send + 'static,
) -> Result<Answer> {
    let (cancel, limit) =
        (request.cancel(), request.params["timeoutMs"].as_u64().map_or(DEFAULT_TIMEOUT, Duration::from_millis));
    Ok(later(async move {
        let late = |_| Error::coded("TIMEOUT", format!("it did not finish within {limit:?}; `timeoutMs` allows more"));
        let ended = cancel.run_until_cancelled(tokio::time::timeout(limit, work)).await;
        ended.ok_or_else(|| Error::coded("ABORTED", "it was cancelled"))?.map_err(late)?
    }))
}

pub fn run(request: Request) -> Result<Answer> {
    #[derive(Deserialize)]
    struct Params {
        argv: Vec<String>,
        #[serde(default)]
        cwd: PathBuf,
        #[serde(default)]
        env: BTreeMap<String, String>,
        #[serde(default)]
        stdin: String,
    }
    let (params, Behalf { ctx, session, env, cwd, policy }) = (request.parse::<Params>()?, Behalf::of(&request)?);
    if params.argv.is_empty() {
        return Err(Error::new("`argv` must name a program"));
    }
    let mut command =
        Command { streams: Streams::Pipes, ..Command::new(&ctx, params.argv, cwd.join(params.cwd), &env) };
    command.env.extend(params.env);
    let (command, subprocess) = (command.under(&policy, &ctx)?, visible::<dyn Subprocess>(&ctx)?);
    bounded(&request, async move {
        let child = subprocess.spawn(session.as_ref(), command).await?;
        let feed = async {
            if let Some(mut stdin) = child.stdin {
                // A program is free not to read it.
                let _ = stdin.write_all(params.stdin.as_bytes()).await;
            }
            Ok(())
        };
        let ((), stdout, stderr) = tokio::try_join!(feed, drain(child.stdout), drain(child.stderr))?;
        let (code, signal) = match child.process.wait().await.status {
            Status::Code(code) => (Some(code), None),
            Status::Signal { name, .. } => (None, Some(name)),
            Status::Lost(why) => return Err(Error::coded("TOOL_OUTCOME_UNKNOWN", why)),
        };
        Ok(json!({"stdout": stdout, "stderr": stderr, "exitCode": code, "signal": signal}))
    })
}

async fn drain(stream: Option<Reader>) -> Result<String> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    }
    within_limit(&bytes).map(|()| String::from_utf8_lossy_owned(bytes))
}

fn within_limit(bytes: &[u8]) -> Result<()> {
    if bytes.len() > MAX_BYTES { Err(Error::coded("TOO_LARGE", "its output is larger than 16 MB")) } else { Ok(()) }
}

pub fn fetch(request: Request) -> Result<Answer> {
    #[derive(Deserialize)]
    struct Params {
        url: String,
        method: Option<String>,
        #[serde(default)]
        headers: BTreeMap<String, String>,
        body: Option<String>,
    }
    let (Params { url, method, headers, body }, Behalf { ctx, env, policy, .. }) =
        (request.parse()?, Behalf::of(&request)?);
    if policy.is_confined() && !policy.network {
        let message = "the session's sandbox has no network; `fetch` makes the request in the plugin's own right";
        return Err(Error::coded("NETWORK_DENIED", message));
    }
    let header = |(name, value): (String, String)| Ok((HeaderName::try_from(name)?, HeaderValue::try_from(value)?));
    let outgoing = http::Request {
        method: method.as_deref().unwrap_or("GET").to_uppercase().parse()?,
        url: url.parse().map_err(|error| Error::new(format!("invalid URL: {error}")))?,
        headers: headers.into_iter().map(header).collect::<Result<HeaderMap>>()?,
        body: body.into_iter().map(Into::into).collect(),
    };
    let http = visible::<dyn Http>(&ctx)?;
    bounded(&request, async move {
        let (mut response, mut body) = (http.send(&env, outgoing).await?, Vec::new());
        while let Some(chunk) = response.body.try_next().await? {
            body.extend(chunk);
            within_limit(&body)?;
        }
        let headers =
            response.headers.iter().map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())));
        let (status, headers) = (response.status.as_u16(), headers.collect::<BTreeMap<_, _>>());
        Ok(json!({"status": status, "headers": headers, "body": String::from_utf8_lossy(&body)}))
    })
}
