//! `token-meter`: says how full a context is, estimates the usage of providers that report none, and logs the usage
//! that no answer in the log carries.

use std::sync::Arc;

use dshd_kernel::{Next, NoConfig, Plugin};
use dshd_protocol::{Usage, events::LlmUsage};
use dshd_seams::{
    SessionRef,
    draft::Draft,
    history::{estimate_message, estimate_tokens},
    llm::{LlmAttempt, LlmStream, Prepared, Purpose, Request, TokenMeter},
    tally::STEP,
};

struct Meter;

/// Logs what an attempt used when it ends, even if it is dropped half-way.
struct Bill {
    request: Request,
    draft: Draft,
    /// That of the answer, if one came.
    usage: Option<Usage>,
}

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("token-meter", &[], |ctx, _: NoConfig| async move {
        // For an answer that a plugin gives in place of a provider.
        ctx.around(|call: LlmStream, next| async move {
            let (request, draft) = (call.request.clone(), call.draft.clone());
            let mut reply = next.run(call).await?;
            reply.usage.get_or_insert_with(|| estimate(&request, &draft));
            Ok(reply)
        })?;
        ctx.around(|call: LlmAttempt, next: Next<LlmAttempt>| async move {
            let mut bill = Bill { request: call.request.clone(), draft: call.draft.clone(), usage: None };
            let mut reply = next.run(call).await?;
            bill.usage = Some(*reply.usage.get_or_insert_with(|| estimate(&bill.request, &bill.draft)));
            Ok(reply)
        })?;
        ctx.provide::<dyn TokenMeter>(Arc::new(Meter))?;
        Ok(())
    })
}

fn estimate(Request { prepared, history, .. }: &Request, draft: &Draft) -> Usage {
    let input_tokens = tool_tokens(prepared) + history.tokens();
    let output_tokens = estimate_message(&prepared.answer(draft.edit(|blocks| blocks.clone())));
    let total_tokens = input_tokens + output_tokens;
    Usage { input_tokens, output_tokens, total_tokens, estimated: true, ..Usage::default() }
}

impl Bill {
    /// What a call without an answer used. One that neither reported nor wrote anything counts as free.
    fn wasted(&self) -> Option<Usage> {
        let has_output = self.draft.edit(|blocks| !blocks.is_empty());
        let guess = has_output.then(|| estimate(&self.request, &self.draft));
        let Some(mut usage) = self.draft.reported() else { return guess };
        let unreported = guess.map_or(0, |guess| guess.output_tokens.saturating_sub(usage.output_tokens));
        usage.estimated &= unreported > 0;
        if usage.estimated {
            usage.output_tokens += unreported;
            usage.total_tokens = usage.total_tokens.saturating_add(unreported);
        }
        Some(usage)
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        let purpose = match self.request.purpose {
            Purpose::Step { .. } if self.usage.is_some() => return,
            Purpose::Step { .. } => STEP,
            Purpose::Side(purpose) => purpose,
        };
        let Some(usage) = self.usage.or_else(|| self.wasted()) else { return };
        let config = &self.request.prepared.header.config;
        let (provider, model, failed) = (config.provider.clone(), config.model.clone(), self.usage.is_none());
        self.request.session.log(&LlmUsage { purpose: purpose.into(), provider, model, usage, failed });
    }
}

fn tool_tokens(prepared: &Prepared) -> u64 {
    let texts = prepared.header.tools.iter().flat_map(|tool| [&tool.name, &tool.description, tool.parameters.get()]);
    texts.map(estimate_tokens).sum()
}

impl TokenMeter for Meter {
    fn measure(&self, session: &SessionRef) -> u64 {
        let log = session.projection();
        let now = log.history.tokens();
        match log.usage {
            Some((usage, then)) if now >= then => usage.total_tokens + (now - then),
            // The history has shrunk since, so the report tells only how far off the estimates are.
            Some((usage, then)) => (usage.total_tokens as f64 * now as f64 / then as f64) as u64,
            None => now + log.request.as_deref().map_or(0, tool_tokens),
        }
    }
}
