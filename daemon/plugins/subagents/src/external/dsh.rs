//! `subagent-dsh-sdk`: another runtime like this one. It confines its own tools, by the parent's policy.

use std::sync::Arc;

use dshd_kernel::Fault;
use dshd_protocol::{
    Block, Event,
    events::*,
    methods::{ApprovalRespond, SessionCreate, SessionPrompt, WorkingDirectorySet},
    notifications::{SessionError, SessionEvent, SessionStatus, Status},
    peer::{Handlers, Peer},
};
use dshd_seams::{
    approval::{ApprovalRequest, require},
    runtime::Runtime,
    subprocess::{Command, Reader, Writer},
};
use serde_json::{Value, json};

use super::{Permission, Program, Turn, launch};

pub struct Dsh;

impl Program for Dsh {
    const PLUGIN: &str = "subagent-dsh-sdk";
    const PROVIDER: &str = "dsh-sdk";

    fn command(turn: &Turn) -> Result<Command, Fault> {
        let own = turn.session.ctx().get::<Runtime>().ok_or("the daemon is stopping")?.program.display().to_string();
        let arguments: &[_] = if turn.config.command.is_none() { &["--stdio"] } else { &[] };
        let mut command = launch::command(turn, Some(&own), arguments)?;
        command.env = turn.session.env().0.clone();
        command.env.extend(turn.config.env.clone());
        command.env.insert("DSH_PERMISSION_MODE".into(), turn.policy.mode.to_string());
        command.env.insert("DSH_NETWORK".into(), if turn.policy.network { "allow" } else { "deny" }.into());
        // It runs unconfined, so nothing that a command wrote may be found by a relative name.
        Ok(Command { cwd: "/".into(), ..command })
    }

    async fn converse(turn: Arc<Turn>, stdout: Reader, stdin: Writer) -> Result<EndReason, Fault> {
        launch::over_rpc(&turn, (stdout, stdin), Handlers::default(), |peer| talk(&turn, peer)).await
    }
}

async fn talk(turn: &Turn, peer: Peer) -> Result<EndReason, Fault> {
    let policy = &turn.policy;
    let mut hello = json!(turn.config.model().or(turn.session.latest().unwrap_or_default()));
    (hello["cwd"], hello["capabilities"]) = (json!(policy.workspace), json!({"approvals": true}));
    let _: Value = peer.request("initialize", hello).await?;
    let paths = json!({"secrets": policy.secrets, "protected": policy.protected, "writable": policy.writable});
    // It cannot know its depth, so it does not delegate.
    let patch =
        vec![json!({"id": "sandbox-policy", "config": paths}), json!({"id": "subagent", "config": {"maxDepth": 0}})];
    let create = SessionCreate { tree: SessionTree { profile: None, patch }, ..Default::default() };
    let session_id = peer.call(&create).await?.session_id;
    if turn.session.cwd() != policy.workspace {
        let path = turn.session.cwd().display().to_string();
        peer.call(&WorkingDirectorySet { session_id: session_id.clone(), path }).await?;
    }
    let content_blocks = vec![Block::text(&turn.prompt)];
    peer.call(&SessionPrompt { session_id: session_id.clone(), content_blocks, ..Default::default() }).await?;

    let mut reason = None;
    loop {
        let incoming = peer.next().await.ok_or(launch::ENDED_EARLY)?;
        if let Some(SessionEvent { event, .. }) = incoming.get() {
            reason = event.get().map(|end: TurnEnd| end.reason).or(reason);
            relay(turn, &peer, &session_id, &event).await?;
        } else if let Some(SessionError { message, .. }) = incoming.get() {
            return Err(message.into());
        } else if incoming.get().is_some_and(|it: SessionStatus| it.status == Status::Idle && !it.outstanding)
            && let Some(reason) = reason.take()
        {
            return Ok(reason);
        }
    }
}

async fn relay(turn: &Turn, peer: &Peer, session_id: &str, event: &Event) -> Result<(), Fault> {
    if let Some(AssistantMessage { message, .. }) = event.get() {
        turn.say(&message.text()).await?;
    } else if let Some(ToolCall { name, arguments, .. }) = event.get() {
        turn.used(&name.into(), &serde_json::from_str(&arguments).unwrap_or_default()).await?;
    } else if let Some(ApprovalAsked { id, tool_name, reason, grant, arguments, command, diff, .. }) = event.get() {
        let (call, grant) = (turn.call(&tool_name, &arguments.unwrap_or_default()), grant.unwrap_or(reason.clone()));
        // What it asks for is beyond the parent's policy, so `allow` does not cover it.
        let is_allowed = turn.config.permission != Some(Permission::Reject)
            && require(ApprovalRequest { call, reason, grant, command, diff }).await.is_ok();
        let outcome = if is_allowed { Outcome::AllowedOnce } else { Outcome::Rejected };
        // It fails if a plugin there has answered first.
        let _ = peer.call(&ApprovalRespond { session_id: session_id.into(), approval_id: id, outcome }).await;
    }
    Ok(())
}
