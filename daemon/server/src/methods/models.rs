//! What a session is set to, what else it could be, and the keys that this takes.

use std::path::Path;

use dshd_kernel::Ctx;
use dshd_protocol::{
    Env, ErrorKind,
    events::{ModelChoice, PlanMode, SandboxMode, SandboxModeChanged, SessionTree, TodoWrite},
    methods::*,
    peer::Handlers,
};
use dshd_seams::{credentials::Credentials, llm::Llm};

use super::{Client, Result, plugins::service};
use crate::connection::Connection;

pub fn register(handlers: &mut Handlers<Connection>) {
    handlers.on(options).on(list).on(set_key);
}

async fn options(client: Client, SessionOptions { session_id }: SessionOptions) -> Result<Options> {
    let session = client.host.enter(&session_id).await?.open(&client.opener()?).await?.session();
    let mut options = Options {
        sandbox_mode: session.latest().map_or(SandboxMode::ReadOnly, |changed: SandboxModeChanged| changed.mode),
        is_planning: session.latest().is_some_and(|mode: PlanMode| mode.active),
        todos: session.latest().map(|written: TodoWrite| written.todos).unwrap_or_default(),
        model: None,
        context_window: None,
        models: Vec::new(),
        efforts: Vec::new(),
    };
    let Some(llm) = session.ctx().get::<dyn Llm>() else { return Ok(options) };
    let Ok(current) = llm.resolve(&session, session.latest::<ModelChoice>().unwrap_or_default()).await else {
        return Ok(options);
    };
    let workspace = Path::new(&session.header().cwd);
    for ProviderInfo { provider, mut models, is_ready, .. } in providers(session.ctx(), session.env(), workspace).await
    {
        if provider == current.config.provider {
            models.extend(Some(current.config.model.clone()).filter(|model| !models.contains(model)));
        } else if !is_ready {
            continue;
        }
        options.models.extend(models.into_iter().map(|model| ModelName { provider: provider.clone(), model }));
    }
    let adapter = llm.adapters(session.ctx()).into_iter().find(|(provider, _)| *provider == current.config.provider);
    let efforts = adapter.map(|(_, adapter)| adapter.efforts(&current.config.model)).unwrap_or_default();
    Ok(Options { model: Some(current.config), context_window: Some(current.context_window), efforts, ..options })
}

async fn list(client: Client, _: ProviderList) -> Result<Providers> {
    let opener = client.opener()?;
    let mounted = client.host.tree(&opener, SessionTree::default()).await?;
    Ok(Providers { providers: providers(&mounted.ctx, &opener.env, &opener.cwd).await })
}

async fn providers(ctx: &Ctx, env: &Env, workspace: &Path) -> Vec<ProviderInfo> {
    let (credentials, mut providers) = (ctx.get::<dyn Credentials>(), Vec::new());
    for (provider, adapter) in ctx.get::<dyn Llm>().map(|llm| llm.adapters(ctx)).unwrap_or_default() {
        let clues = adapter.clues();
        // A file of keys that cannot be read is reported by the doctor, and by the request that needs it.
        let key = match (&credentials, &clues.key_variable) {
            (Some(credentials), Some(name)) => credentials.find(env, workspace, &[name]).await.ok().flatten(),
            _ => None,
        };
        providers.push(ProviderInfo {
            provider,
            models: adapter.models(),
            is_ready: key.is_some() || clues.key_variable.is_none() || !clues.models.is_empty(),
            key_name: clues.key_variable,
            key_source: key.map(|key| key.source),
        });
    }
    providers
}

async fn set_key(client: Client, CredentialSet { name, secret }: CredentialSet) -> Result<CredentialSaved> {
    let (opener, secret) = (client.opener()?, secret.0.trim());
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(ErrorKind::InvalidParams.error("a key's name is that of a variable, such as DEEPSEEK_API_KEY"));
    }
    if secret.is_empty() || !secret.chars().all(|c| c.is_ascii_graphic()) {
        return Err(ErrorKind::InvalidParams.error("a key is one word of ASCII; copy it again, and nothing with it"));
    }
    let (credentials, _tree) = service::<dyn Credentials>(&client).await?;
    let file = credentials.save(&name, secret.into()).await?;
    Ok(CredentialSaved { file: file.to_string_lossy().into(), is_shadowed: opener.env.get(&name).is_some() })
}
