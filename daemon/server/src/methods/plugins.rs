//! How a method reaches the plugin that does its work.

use std::sync::Arc;

use dshd_kernel::{Ctx, Hook, Service};
use dshd_protocol::{ErrorKind, Method, events::SessionTree};
use dshd_seams::blocking;
use serde_json::{Value, value::RawValue};

use super::{Client, Result};
use crate::config::Mounted;

/// A service of the tree that the caller would get. It works for as long as that tree is held.
pub async fn service<S: Service + ?Sized>(client: &Client) -> Result<(Arc<S>, Arc<Mounted>)> {
    let mounted = client.host.tree(&*client.opener()?, SessionTree::default()).await?;
    let service = mounted.ctx.get().ok_or_else(|| {
        let why = mounted.warnings().pop().unwrap_or_else(|| "enable its row".into());
        ErrorKind::Unavailable.error(format!("no plugin provides `{}`; {why}", S::NAME))
    })?;
    Ok((service, mounted))
}

/// Runs blocking work with such a service.
pub async fn with<S: Service + ?Sized, T: Send + 'static>(
    client: &Client,
    work: impl FnOnce(Arc<S>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (service, _tree) = service(client).await?;
    blocking(move || work(service)).await
}

/// Hands a method to the plugin that serves it in `ctx`, which belongs to `owner`.
pub async fn forward<M: Method, E: Hook<Answer = Result<Value>>>(
    (ctx, owner): (&Ctx, &str),
    params: M,
    event: impl FnOnce(Box<RawValue>) -> E,
) -> Result<M::Result> {
    let internal = |error: &dyn std::fmt::Display| ErrorKind::Internal.error(error);
    let params = serde_json::value::to_raw_value(&params).map_err(|error| internal(&error))?;
    let answer = ctx.serial(event(params)).await.map_err(|fault| internal(&fault))?;
    let unserved = || ErrorKind::Unavailable.error(format!("no plugin of {owner} serves `{}`", M::NAME));
    serde_json::from_value(answer.ok_or_else(unserved)??).map_err(|error| internal(&error))
}
