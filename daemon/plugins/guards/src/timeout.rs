//! `tool-call-timeout-policy`: ends a call that outlasts its tool's timeout.

use std::{pin::pin, sync::Arc, time::Duration};

use dshd_kernel::{Next, NoConfig, Plugin};
use dshd_seams::tools::{Call, Execute, Output, ToolError};
use tokio::time::timeout;

/// How long a cancelled tool has to clean up before its future is dropped.
const GRACE: Duration = Duration::from_millis(250);

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("tool-call-timeout-policy", &[], |ctx, _: NoConfig| async move {
        ctx.around(guard)?;
        Ok(())
    })
}

async fn guard(Execute { call, tool }: Execute, next: Next<Execute>) -> Output {
    let Some(limit) = tool.timeout else { return next.run(Execute { call, tool }).await };
    let cancel = call.cancel.child_token();
    let inner = Call { cancel: cancel.clone(), ..Call::clone(&call) };
    let mut work = pin!(next.run(Execute { call: inner.into(), tool }));
    if let Ok(output) = timeout(limit, &mut work).await {
        return output;
    }
    cancel.cancel();
    let _ = timeout(GRACE, work).await;
    let message =
        format!("{} was stopped after {} ms; it may have done part of its work", call.name, limit.as_millis());
    ToolError::coded("ToolTimeoutError", "TOOL_TIMEOUT", message).into()
}
