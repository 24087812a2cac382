//! `request-limit`: has model requests take turns, so that only so many run at once.

use std::{
    num::NonZeroU16,
    sync::{Arc, Weak},
};

use dshd_kernel::{Ctx, Fault, Next};
use dshd_seams::llm::LlmAttempt;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;

/// Sessions may each have a tree of their own, so the places belong to the process.
static POOLS: Mutex<Vec<(NonZeroU16, Weak<Semaphore>)>> = Mutex::new(Vec::new());

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// All sessions of a process that have the same number share it, subagents and side requests included.
    max_concurrent: NonZeroU16,
}

pub async fn apply(ctx: Ctx, Config { max_concurrent }: Config) -> Result<(), Fault> {
    let places = pool(max_concurrent);
    // Outermost, so that a budget is checked after the wait.
    ctx.listen().prepend(true).around(move |attempt: LlmAttempt, next: Next<LlmAttempt>| {
        let place = places.clone().acquire_owned();
        async move {
            let _place = place.await.expect("a pool is never closed");
            next.run(attempt).await
        }
    })?;
    Ok(())
}

fn pool(size: NonZeroU16) -> Arc<Semaphore> {
    let mut pools = POOLS.lock();
    pools.retain(|(_, pool)| pool.strong_count() > 0);
    pools.iter().filter(|(other, _)| *other == size).find_map(|(_, pool)| pool.upgrade()).unwrap_or_else(|| {
        let pool = Arc::new(Semaphore::new(size.get().into()));
        pools.push((size, Arc::downgrade(&pool)));
        pool
    })
}
