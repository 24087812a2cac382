//! Requests, usage and budgets. Plugins answer: those of the session, or of the tree that the caller would get.

use std::sync::Arc;

use dshd_protocol::{methods::*, peer::Handlers};
use dshd_seams::ledger::{Accountant, DailyBudget, Inspector};

use super::{Client, Result, plugins::with, session::in_stored_session};
use crate::connection::Connection;

pub fn register(handlers: &mut Handlers<Connection>) {
    handlers.on(request).on(report).on(session).on(budget);
    handlers.on(|client, params: BudgetSet| in_stored_session(client, params.session_id.clone(), params));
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
