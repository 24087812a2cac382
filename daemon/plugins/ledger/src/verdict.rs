//! Whether limits leave room for another request.

use dshd_protocol::{
    events::{BUDGET_EXCEEDED, BUDGET_UNKNOWN, Failure, Limits},
    methods::{Budget, Spent},
};
use dshd_seams::{
    llm::{Llm, Request},
    tally::model_name,
};

use crate::tariff::Tariff;

/// One budget, as it stands.
pub struct Standing {
    /// Such as `the daily budget`.
    pub name: &'static str,
    /// That of the failure when it is spent.
    pub code: &'static str,
    pub way_out: String,
    pub limits: Limits,
    pub spent: Spent,
}

impl Standing {
    pub fn admit(mut self, request: &Request, tariff: &Tariff) -> Result<(), Failure> {
        let config = &request.prepared.header.config;
        let model = model_name(&config.provider, &config.model);
        let ctx = request.session.ctx();
        let is_free =
            || ctx.get::<dyn Llm>().is_some_and(|llm| llm.adapter(ctx, &config.provider).is_ok_and(|it| it.is_free()));
        if !tariff.has_price(&model) && !is_free() && !self.spent.unpriced.contains(&model) {
            self.spent.unpriced.push(model);
        }
        self.refusal(tariff).map_or(Ok(()), Err)
    }

    pub fn report(self, tariff: &Tariff) -> Budget {
        Budget { refusal: self.refusal(tariff).map(|failure| failure.message), limits: self.limits, spent: self.spent }
    }

    fn refusal(&self, tariff: &Tariff) -> Option<Failure> {
        let refusal = self.spent.refusal(&self.limits, &tariff.currency, self.name, &self.way_out)?;
        Some(if refusal.code == BUDGET_EXCEEDED { Failure::new(self.code, refusal.message) } else { refusal })
    }
}

/// A budget that cannot be read admits nothing.
pub fn unknown(name: &str, error: impl std::fmt::Display) -> Failure {
    Failure::new(BUDGET_UNKNOWN, format!("{name} cannot be checked: {error}"))
}
