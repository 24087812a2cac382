//! An E2B sandbox as the machine: makes one, sends it our worker, keeps it alive, and kills it in the end.

mod api;
mod envd;

use std::{path::PathBuf, sync::Arc, time::Duration};

use dshd_kernel::Ctx;
use dshd_protocol::{Env, VERSION, new_id, ssh};
use dshd_seams::{
    async_trait, blocking,
    credentials::Credentials,
    http::{Http, StatusCode},
    runtime::Runtime,
};
use parking_lot::Mutex;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::{
    api::{Api, Endpoint},
    envd::Envd,
};
use crate::{
    config::{self, Config},
    machine::{Pipes, Transport},
    wire::FLAG,
};

/// A daemon that stops waits little longer for all its plugins.
const CLOSE_LIMIT: Duration = Duration::from_millis(2500);

pub struct E2b {
    ctx: Ctx,
    config: Arc<Config>,
    settings: config::E2b,
    env: Arc<Env>,
    origin: PathBuf,
    sandbox: Mutex<Option<Arc<Sandbox>>>,
    /// Each ends by killing its worker.
    streams: TaskTracker,
}

struct Sandbox {
    id: String,
    api: Api,
    envd: Envd,
    /// Where the worker is, once it has been sent.
    program: tokio::sync::OnceCell<String>,
    _renewal: AbortOnDropHandle<()>,
}

impl E2b {
    pub fn new(ctx: Ctx, config: Arc<Config>, settings: config::E2b, env: Arc<Env>, origin: PathBuf) -> Self {
        Self { ctx, config, settings, env, origin, sandbox: Mutex::default(), streams: TaskTracker::new() }
    }

    fn domain(&self) -> &str {
        self.env.get("E2B_DOMAIN").unwrap_or("e2b.app")
    }

    fn endpoint(&self, url: &str) -> Result<Endpoint, String> {
        Endpoint::new(self.ctx.get::<dyn Http>().ok_or("no plugin provides `http`")?, self.env.clone(), url)
    }

    async fn api(&self) -> Result<(Api, String), String> {
        let name = self.settings.api_key_env.as_str();
        let credentials = self.ctx.get::<dyn Credentials>().ok_or("no plugin provides `credentials`")?;
        let key = credentials.find(&self.env, &self.origin, &[name]).await.map_err(|failure| failure.message)?;
        let key = key.ok_or_else(|| format!("there is no key; set {name}, or store it as you do a model's key"))?;
        let url = self.settings.api_url.as_deref().or(self.env.get("E2B_API_URL"));
        let endpoint = self.endpoint(&url.map_or_else(|| format!("https://api.{}", self.domain()), String::from))?;
        Ok((Api::new(endpoint, &key.secret, Duration::from_millis(self.settings.idle_ms))?, key.source))
    }

    /// The one that we have, if it still exists.
    async fn sandbox(&self) -> Result<Arc<Sandbox>, String> {
        let (known, own) = (self.sandbox.lock().clone(), self.settings.sandbox_id.clone());
        if let Some(sandbox) = known.filter(|_| own.is_none()) {
            match sandbox.api.extend(&sandbox.id).await {
                Ok(()) => return Ok(sandbox),
                Err(error) if error.status == Some(StatusCode::NOT_FOUND) => {}
                Err(error) => return Err(error.message),
            }
        }
        let api = self.api().await?.0;
        let found = match &own {
            Some(id) => api.connect(id).await,
            None => api.create(&self.settings.template).await,
        };
        let found = found.map_err(|error| error.message)?;
        let url = self.settings.sandbox_url.as_deref().or(self.env.get("E2B_SANDBOX_URL"));
        let url = url.map_or_else(|| envd::url(&found, self.domain()), String::from);
        let envd = Envd::new(self.endpoint(&url)?, &found, self.settings.user.clone())?;
        let (renewer, id) = (api.clone(), found.id.clone());
        let _renewal = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(renewer.lease / 3).await;
                // Connecting never shortens the life that the user has given a sandbox.
                let renewed =
                    if own.is_some() { renewer.connect(&id).await.map(drop) } else { renewer.extend(&id).await };
                renewed.unwrap_or_else(|error| tracing::warn!("cannot keep sandbox {id} alive: {}", error.message));
            }
        }));
        let sandbox = Sandbox { id: found.id, api, envd, program: Default::default(), _renewal };
        Ok(self.sandbox.lock().insert(sandbox.into()).clone())
    }

    /// Outside the workspace and $TMPDIR, so that no command can replace it.
    async fn upload(&self, envd: &Envd) -> Result<String, String> {
        let own = || self.ctx.get::<Runtime>().map(|runtime| runtime.program.clone());
        let file = self.settings.upload.clone().or_else(own).ok_or("the daemon is stopping")?;
        let read =
            blocking(move || std::fs::read(&file).map_err(|error| format!("cannot read {}: {error}", file.display())));
        let path = format!("/tmp/dshd-worker-{}", new_id());
        envd.upload(&path, read.await?.into()).await.map(|()| path)
    }
}

#[async_trait]
impl Transport for E2b {
    async fn start(&self) -> Result<Pipes, String> {
        let sandbox = self.sandbox().await?;
        let run = match &self.config.program {
            Some(program) => format!("exec {}", ssh::quote_path(program)),
            None => {
                let path = sandbox.program.get_or_try_init(|| self.upload(&sandbox.envd)).await?;
                // A sandbox that outlives us must not collect copies.
                match self.settings.sandbox_id {
                    Some(_) => format!("chmod 700 {path} && exec 3<{path} && rm {path} && exec /dev/fd/3"),
                    None => format!("chmod 700 {path} && exec {path}"),
                }
            }
        };
        let workspace = ssh::quote(&self.config.workspace().unwrap_or_default().to_string_lossy());
        sandbox.envd.start(&format!("mkdir -p {workspace} && {run} {FLAG}"), &self.streams).await
    }

    fn advice(&self) -> String {
        format!(
            "The sandbox needs a dshd {VERSION} that suits its processor and C library: name such a build in \
             `e2b.upload`, or install one in the template and name it in `program`"
        )
    }

    fn incarnation(&self) -> Option<String> {
        self.sandbox.lock().as_ref().filter(|_| self.settings.sandbox_id.is_none()).map(|sandbox| sandbox.id.clone())
    }

    async fn check(&self) -> Option<Result<String, String>> {
        Some(self.api().await.map(|(_, source)| format!("E2B, with the key from {source}; no sandbox was started")))
    }

    async fn close(&self) {
        let Some(sandbox) = self.sandbox.lock().take() else { return };
        self.streams.close();
        let close = async {
            match self.settings.sandbox_id {
                Some(_) => self.streams.wait().await,
                None => sandbox.api.kill(&sandbox.id).await.map_err(|error| error.message)?,
            }
            Ok::<_, String>(())
        };
        if let Err(why) = tokio::time::timeout(CLOSE_LIMIT, close).await.unwrap_or(Err("there was no answer".into())) {
            tracing::warn!("cannot end our use of sandbox {}, which is left to expire: {why}", sandbox.id);
        }
    }
}
