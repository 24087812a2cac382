//! Keeps a child within what its parent may do.

use dshd_kernel::{Ctx, Effect, Error, Next};
use dshd_protocol::{
    EventData,
    events::{ApprovalPolicyChanged, Outcome, SandboxModeChanged, ToolFilter},
};
use dshd_seams::{
    SessionRef,
    approval::ApprovalRequest,
    prompt::Assembly,
    session::Appended,
    tools::{Call, Decision, PreExecute},
};

use crate::structured;

/// Gives the child the parent's sandbox mode and approval policy.
pub fn inherit(parent: &SessionRef, child: &SessionRef) {
    fn copy<E: EventData, K: PartialEq>(parent: &SessionRef, child: &SessionRef, key: fn(&E) -> K) {
        let current = child.latest().as_ref().map(key);
        if let Some(setting) = parent.latest().filter(|setting| Some(key(setting)) != current) {
            child.log(&setting);
        }
    }
    copy(parent, child, |changed: &SandboxModeChanged| changed.mode);
    copy(parent, child, |changed: &ApprovalPolicyChanged| changed.policy);
}

/// Passes on changes to those settings, until the effect is disposed.
pub fn track(parent: &SessionRef, child: SessionRef) -> Result<Effect, Error> {
    parent.ctx().on(move |Appended(parent, event)| {
        if event.is::<SandboxModeChanged>() || event.is::<ApprovalPolicyChanged>() {
            inherit(parent, &child);
        }
    })
}

/// Registers the child's limits in its own scope. The tree's policies hold there already.
pub fn bind(ctx: &Ctx, filter: Option<ToolFilter>) -> Result<(), Error> {
    if let Some(filter) = filter.clone() {
        ctx.around(move |mut assembly: Assembly, next: Next<Assembly>| {
            assembly.tools.retain(|tool| admits(&filter, &tool.name));
            next.run(assembly)
        })?;
    }
    ctx.listen().prepend(true).around(move |PreExecute(call), next: Next<PreExecute>| {
        let is_admitted = filter.as_ref().is_none_or(|filter| admits(filter, &call.name));
        async move {
            match call.session.parent() {
                _ if !is_admitted => Decision::Deny(format!("this subagent may not use {}", call.name)),
                None => next.run(PreExecute(call)).await,
                Some(parent) => stricter(inherited(parent, &call).await, next, PreExecute(call)).await,
            }
        }
    })?;
    ctx.around(|request: ApprovalRequest, next: Next<ApprovalRequest>| async move {
        let mut ancestors = std::iter::successors(request.call.session.parent(), |it| it.parent());
        let is_granted = ancestors.any(|ancestor| ancestor.projection().grants.contains(&request.grant));
        if is_granted { Outcome::AllowedOnce } else { next.run(request).await }
    })?;
    Ok(())
}

/// These two are how a child answers and, in code mode, how it calls the other tools.
fn admits(filter: &ToolFilter, tool: &str) -> bool {
    [structured::TOOL, "run_code"].contains(&tool) || filter.admits(tool)
}

/// What the policies that were registered for the parent alone say. If it is a child, they include those above it.
async fn inherited(parent: SessionRef, call: &Call) -> Decision {
    let call = Call { session: parent.clone(), ..call.clone() };
    parent.ctx().waterfall_here(PreExecute(call.into()), |_| async { Decision::Allow }).await
}

async fn stricter(inherited: Decision, next: Next<PreExecute>, event: PreExecute) -> Decision {
    if matches!(inherited, Decision::Deny(_)) {
        return inherited;
    }
    match next.run(event).await {
        Decision::Allow => inherited,
        own => own,
    }
}
