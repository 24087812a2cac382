//! Asking the user.

use std::sync::Arc;

use async_trait::async_trait;
use dshd_protocol::events::{Answer, Outcome, Question};

use crate::tools::{Call, ToolError};

services!("approval" => dyn Approval, "userQuestions" => dyn Questions);

/// Fails closed: without this service, or with nobody to ask, the answer is no.
#[async_trait]
pub trait Approval: Send + Sync + 'static {
    /// Logs the request and its outcome. It waits for as long as the user takes, or until the call is cancelled.
    async fn ask(&self, request: ApprovalRequest) -> Outcome;
}

#[async_trait]
pub trait Questions: Send + Sync + 'static {
    /// Fails with `NO_PROVIDER` if nobody can be asked, and with another error if the user declines.
    async fn ask(&self, call: &Call, questions: Vec<Question>) -> Result<Vec<Answer>, ToolError>;
}

/// Also a waterfall, in which a plugin may answer in the user's place.
#[derive(Clone)]
pub struct ApprovalRequest {
    pub call: Arc<Call>,
    pub reason: String,
    /// What "for the session" covers: once so allowed, requests with the same grant pass unasked, after restarts too.
    pub grant: String,
    pub command: Option<String>,
    pub diff: Option<String>,
}

event!(Waterfall "approval/request": ApprovalRequest, Output = Outcome);

/// Asks, and turns anything but a yes into the error that the model reads.
pub async fn require(request: ApprovalRequest) -> Result<(), ToolError> {
    require_with_hint(request, "").await
}

/// The same for what a flag could have allowed beforehand. If nobody can be asked, the error ends with `hint`.
pub async fn require_with_hint(request: ApprovalRequest, hint: &str) -> Result<(), ToolError> {
    let reason = request.reason.clone();
    let outcome = match request.call.session.ctx().get::<dyn Approval>() {
        Some(approval) => approval.ask(request).await,
        None => Outcome::Unavailable,
    };
    let (code, why, advice) = match outcome {
        Outcome::AllowedOnce | Outcome::AllowedForSession => return Ok(()),
        Outcome::Rejected => ("APPROVAL_REJECTED", "it was rejected", "Do not try to get around that."),
        Outcome::Unavailable => ("APPROVAL_UNAVAILABLE", "nobody can approve it in this session", hint),
        Outcome::Cancelled => ("ABORTED", "the turn ended before it was approved", ""),
    };
    let message = format!("the call did not run: {why} ({reason}). {advice}");
    Err(ToolError::coded("ApprovalError", code, message.trim_end()))
}
