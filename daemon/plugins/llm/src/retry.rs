//! Makes a failed model call again, as its provider's `retryPolicy` says.

use std::{sync::Arc, time::Duration};

use dshd_kernel::{Ctx, Fault, Next, NoConfig};
use dshd_protocol::{
    events::{AssistantAttempt, Failure, LlmRetry, LlmRetryStarted},
    new_id,
};
use dshd_seams::llm::{CONTEXT_WINDOW_EXCEEDED, Llm, LlmStream, Purpose, Reply, RetryMode, RetryPolicy};

/// A provider that asks for a longer wait than this, and than `maxDelayMs`, is treated as having refused.
const MAX_RETRY_AFTER_MS: f64 = 120_000.0;

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let llm = ctx.service::<dyn Llm>()?;
    ctx.listen().around(move |call, next| persist(llm.clone(), call, next))?;
    Ok(())
}

async fn persist(llm: Arc<dyn Llm>, call: LlmStream, next: Next<LlmStream>) -> Result<Reply, Failure> {
    let LlmStream { request, draft } = call;
    let (session, provider) = (&request.session, &request.prepared.header.config.provider);
    let (mut retry, mut retry_id) = (0, None);
    loop {
        let mut failure = match next.clone().run(LlmStream { request: request.clone(), draft: draft.clone() }).await {
            Ok(reply) => return Ok(reply),
            Err(failure) => failure,
        };
        retry += 1;
        let policy = llm.adapter(session.ctx(), provider)?.retry_policy();
        let Some(delay_ms) = delay_ms(&policy, &failure, retry) else {
            if let Some(wait) = failure.provider_retry_after_ms {
                failure.message += &format!(" (the provider asks for a wait of {} s)", wait.div_ceil(1000));
            }
            return Err(failure);
        };
        let wait = tokio::time::sleep(Duration::from_millis(delay_ms as u64));
        draft.take();
        let Purpose::Step { turn, step } = request.purpose else {
            wait.await;
            continue;
        };
        let retry_id = retry_id.get_or_insert_with(new_id).clone();
        let started = LlmRetryStarted { retry_id: retry_id.clone(), turn, step, retry };
        let max_retries = (policy.mode == RetryMode::Normal).then_some(policy.max_retries);
        let provider = provider.clone();
        session.log(&AssistantAttempt { turn, step });
        session.log(&LlmRetry { retry_id, turn, step, provider, retry, max_retries, delay_ms, failure });
        session.flush().await?;
        wait.await;
        session.log(&started);
        session.flush().await?;
    }
}

/// The wait before this retry, counted from 1, if there is to be one.
fn delay_ms(policy: &RetryPolicy, failure: &Failure, retry: u32) -> Option<f64> {
    let RetryPolicy { mode, max_retries, retryable_codes, backoff } = policy;
    let asked = failure.provider_retry_after_ms.unwrap_or(0) as f64;
    let allowed = match mode {
        RetryMode::Always => true,
        RetryMode::Normal => {
            retry <= *max_retries
                && retryable_codes.contains(&failure.code)
                && asked <= backoff.max_delay_ms.max(MAX_RETRY_AFTER_MS)
        }
    };
    let doubled = (backoff.initial_delay_ms * 2f64.powi(retry.min(64) as i32 - 1)).min(backoff.max_delay_ms);
    let jittered = doubled * (1.0 + backoff.jitter_ratio * (2.0 * fastrand::f64() - 1.0));
    (allowed && failure.code != CONTEXT_WINDOW_EXCEEDED && !failure.is_of_budget()).then(|| jittered.max(asked).round())
}
