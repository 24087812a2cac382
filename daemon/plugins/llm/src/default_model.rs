//! The model of a session that names none: the configured one, or else that of the provider the user has a key for.

use std::{path::Path, sync::Arc};

use dshd_kernel::{Ctx, Fault, Service};
use dshd_protocol::{
    Env,
    events::{Failure, ModelChoice},
};
use dshd_seams::{credentials::Credentials, llm::Clues};

use crate::{
    route::{BASE_URL, OPENAI, VENDORS},
    service::Provider,
};

pub async fn apply(ctx: Ctx, choice: ModelChoice) -> Result<(), Fault> {
    ctx.provide(Arc::new(DefaultModel { choice, credentials: ctx.service()? }))?;
    Ok(())
}

pub struct DefaultModel {
    pub choice: ModelChoice,
    credentials: Arc<dyn Credentials>,
}

impl Service for DefaultModel {
    const NAME: &'static str = "agentDefaultModel";
}

impl DefaultModel {
    /// `last` is the provider of the session's last request. It stays while it can, so that a key which turns up later
    /// does not move the conversation to another vendor.
    pub async fn pick(
        &self,
        providers: Vec<Provider>,
        env: &Env,
        workspace: &Path,
        model: Option<&str>,
        last: Option<String>,
    ) -> Result<String, Failure> {
        let mut all: Vec<_> = providers.into_iter().map(|(name, adapter)| (name, adapter.clues())).collect();
        all.sort_by_key(|(name, _)| VENDORS.iter().position(|vendor| vendor.provider == name).unwrap_or(usize::MAX));
        let with =
            |clue: &dyn Fn(&Clues) -> bool| all.iter().find(|(_, clues)| clue(clues)).map(|(name, _)| name.clone());
        let model = model.unwrap_or_default();
        if let Some(configured) = with(&|clues| clues.models.iter().any(|id| id == model)) {
            return Ok(configured);
        }

        let last = all.iter().find(|(name, _)| Some(name) == last.as_ref());
        if let Some((name, _)) =
            last.filter(|(_, clues)| model.is_empty() && clues.key_variable.is_none() && !clues.models.is_empty())
        {
            return Ok(name.clone());
        }

        let keys: Vec<_> = all.iter().filter_map(|(_, clues)| clues.key_variable.as_deref()).collect();
        let makers = all.iter().filter(|(_, clues)| clues.model_prefix.is_some_and(|prefix| model.starts_with(prefix)));
        let makers_keys: Vec<_> = makers.filter_map(|(_, clues)| clues.key_variable.as_deref()).collect();
        let last_key: Vec<_> = last.and_then(|(_, clues)| clues.key_variable.as_deref()).into_iter().collect();
        for names in [&makers_keys, &last_key, &keys].into_iter().filter(|names| !names.is_empty()) {
            let found = self.credentials.find(env, workspace, names).await?;
            if let Some(provider) = found.and_then(|key| with(&|clues| clues.key_variable.as_ref() == Some(&key.name)))
            {
                return Ok(provider);
            }
        }

        // A server that needs no key. Nearly all of them speak Chat Completions.
        with(&|clues| clues.url_variable.is_some_and(|name| env.get(name).is_some()))
            .or_else(|| env.get(BASE_URL).map(|_| OPENAI.provider.into()))
            .or_else(|| with(&|clues| clues.key_variable.is_none() && !clues.models.is_empty()))
            .ok_or_else(|| missing_key(&keys))
    }
}

pub fn missing_key(names: &[&str]) -> Failure {
    let names = match names {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    };
    let places = "in the environment, or as a NAME=key line in $DSH_HOME/.env (by default ~/.dsh/.env)";
    let local = "for a local server that needs none, pass --base-url";
    Failure::new("MISSING_CREDENTIAL", format!("no API key: set {names} {places}; {local}"))
}
