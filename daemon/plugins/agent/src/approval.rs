//! `user-approval`: puts requests to whoever attends the session.

use std::sync::Arc;

use dshd_kernel::Plugin;
use dshd_protocol::{
    Event,
    events::{ApprovalAsked, ApprovalDecided, ApprovalPolicy, ApprovalPolicyChanged, Outcome},
    new_id,
};
use dshd_seams::{
    approval::{Approval, ApprovalRequest},
    async_trait,
    session::SessionOpened,
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// For new sessions; `ask` unless given. A stored session keeps its own.
    policy: Option<ApprovalPolicy>,
}

struct Approver;

pub fn plugin() -> Arc<dyn Plugin> {
    dshd_kernel::plugin("user-approval", &[], |ctx, config: Config| async move {
        ctx.hook(move |opened: Arc<SessionOpened>| async move {
            let session = &opened.session;
            if session.latest::<ApprovalPolicyChanged>().is_none() {
                let mode = session.env().get("DSH_PERMISSION_MODE").unwrap_or_default();
                let unconfined = mode.trim().eq_ignore_ascii_case("danger-full-access");
                let policy =
                    config.policy.unwrap_or(if unconfined { ApprovalPolicy::Never } else { ApprovalPolicy::Ask });
                session.log(&ApprovalPolicyChanged { policy });
            }
            Ok(None)
        })?;
        ctx.provide::<dyn Approval>(Arc::new(Approver))?;
        Ok(())
    })
}

#[async_trait]
impl Approval for Approver {
    async fn ask(&self, request: ApprovalRequest) -> Outcome {
        let call = request.call.clone();
        let session = &call.session;
        if session.projection().grants.contains(&request.grant) {
            return Outcome::AllowedForSession;
        }
        let id = new_id();
        let ApprovalRequest { reason, grant, command, diff, .. } = request.clone();
        let asked = ApprovalAsked {
            id: id.clone(),
            tool_name: call.name.clone(),
            call_id: call.id.clone(),
            reason,
            grant: Some(grant),
            arguments: Some(call.arguments.clone()),
            command,
            diff,
        };
        let mut decided = session.ask(&id, Event::new(&asked));

        // Plugins come first. If none of them answers, the request stays open for the clients.
        let unanswered = |request: ApprovalRequest| async move {
            let session = &request.call.session;
            if !session.is_attended() || session.flush().await.is_err() {
                return Outcome::Unavailable;
            }
            std::future::pending().await
        };
        let own = async {
            match session.latest::<ApprovalPolicyChanged>().map(|changed| changed.policy) {
                Some(ApprovalPolicy::Ask) => session.ctx().waterfall(request, unanswered).await,
                _ => Outcome::Unavailable,
            }
        };
        let decision = tokio::select! {
            decision = &mut decided => decision,
            outcome = call.cancel.run_until_cancelled(own) => {
                let outcome = outcome.unwrap_or(Outcome::Cancelled);
                session.settle(&id, Event::new(&ApprovalDecided { id: id.clone(), outcome }));
                decided.await
            }
        };
        // What was allowed must not start before the decision is durable.
        let durable = session.flush().await.ok().and(decision.ok());
        durable.and_then(|event| event.get::<ApprovalDecided>()).map_or(Outcome::Cancelled, |decided| decided.outcome)
    }
}
