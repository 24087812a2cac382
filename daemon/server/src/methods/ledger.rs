//! Requests, usage and budgets. Plugins answer: those of the session, or of the tree that the caller would get.

use std::sync::Arc;

use dshd_kernel::Service;
use dshd_protocol::{ErrorKind, events::SessionTree, methods::*, peer::Handlers};
use dshd_seams::{
    blocking,
    ledger::{Accountant, DailyBudget, Inspector},
};

use super::{Client, Result, session::in_stored_session};
use crate::connection::Connection;

pub fn register(handlers: &mut Handlers<Connection>) {
    handlers.on(request).on(report).on(session).on(budget);
    handlers.on(|client, params: BudgetSet| in_stored_session(client, params.session_id.clone(), params));
}

/// Runs blocking work with a service of the caller's tree.
pub async fn with<S: Service + ?Sized, T: Send + 'static>(
    client: &Client,
    work: impl FnOnce(Arc<S>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mounted = client.host.tree(&*client.opener()?, SessionTree::default()).await?;
    let service = mounted.ctx.get().ok_or_else(|| {
        let why = mounted.warnings().pop().unwrap_or_else(|| "enable its row".into());
        ErrorKind::Unavailable.error(format!("no plugin provides `{}`; {why}", S::NAME))
    })?;
    blocking(move || work(service)).await
}

async fn request(client: Client, params: LogRequest) -> Result<SentRequest> {
    let env = client.opener()?.env.clone();
    with(&client, move |inspector: Arc<dyn Inspector>| inspector.request(&params, &env)).await
}

async fn report(client: Client, params: UsageReport) -> Result<UsageTable> {
    with(&client, move |accountant: Arc<dyn Accountant>| accountant.report(&params)).await
}

pub async fn session(client: Client, params: UsageSession) -> Result<SessionUsage> {
    with(&client, move |accountant: Arc<dyn Accountant>| accountant.session(&params.session_id)).await
}

async fn budget(client: Client, params: BudgetGet) -> Result<Budgets> {
    match params.session_id.clone() {
        Some(id) => in_stored_session(client, id, params).await,
        None => with(&client, |daily: Arc<dyn DailyBudget>| daily.status()).await,
    }
}
