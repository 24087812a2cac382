//! `request-inspector`: rebuilds a request from the log, and checks it against its digest.

use std::{collections::HashMap, sync::Arc};

use dshd_kernel::{Ctx, Fault, NoConfig};
use dshd_protocol::{
    Block, Env, Error, ErrorKind, Event, Message,
    events::{RequestParts, SeqRange, SurfaceOp},
    methods::{DigestCheck, LogRequest, SentMessage, SentRequest, SentTool},
};
use dshd_seams::{
    history::History,
    ledger::Inspector,
    llm::{Llm, Prepared},
    projection::Projection,
    store::Store,
};
use serde_json::{Value, value::RawValue};

use crate::{
    family,
    trail::{self, Attempt, Call, Trail},
};

struct Logs {
    ctx: Ctx,
    store: Arc<dyn Store>,
}

/// A log as it stood when a request was built.
#[derive(Default)]
struct Past {
    log: Projection,
    /// By tool, also of tools that are gone by then.
    plugins: HashMap<String, String>,
    /// By the event that took their place.
    replaced: HashMap<u64, SeqRange>,
}

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    ctx.provide::<dyn Inspector>(Arc::new(Logs { store: ctx.service()?, ctx: ctx.clone() }))?;
    Ok(())
}

impl Inspector for Logs {
    fn request(&self, params: &LogRequest, env: &Env) -> Result<SentRequest, Error> {
        let id = &params.session_id;
        let trail = Trail::read(&*self.store, id)?;
        let sent: Vec<_> = trail.calls.iter().filter_map(|call| Some((call, call.attempt.as_ref()?))).collect();
        let steps: Vec<_> = sent.chunk_by(|(_, a), (_, b)| (a.turn, a.step) == (b.turn, b.step)).collect();
        // Behind damage there may be later steps and attempts, so only a named step is still sure.
        let is_named = params.step.is_some() || params.seq.is_some();
        let ((call, attempt), attempts) = match (pick(&steps, params), trail.damage.clone()) {
            (found, Some(damage)) if found.is_err() || !is_named => return Err(damage.into()),
            (found, _) => found?,
        };

        let (past, damage) = family::read(
            &*self.store,
            id,
            |_| Past::default(),
            |past, event| {
                let is_before = event.seq < attempt.built_at;
                if is_before {
                    past.note(event);
                    past.log.replay(id, event)?;
                }
                Ok(is_before)
            },
        )?;
        damage.map_or(Ok(()), Err)?;
        let changed = || ErrorKind::NotFound.error(format!("session \"{id}\" was replaced while it was read"));
        let (prepared, history) = (past.log.request.as_ref().ok_or_else(changed)?, &past.log.history);
        let digest = prepared.digest(history);
        let tool = |schema: &Arc<_>| SentTool { schema: Clone::clone(&**schema), plugin: past.plugin_of(schema) };
        Ok(SentRequest {
            seq: call.seq,
            time: call.time,
            turn: attempt.turn,
            step: attempt.step,
            attempt: attempt.number,
            attempts,
            config: prepared.header.config.clone(),
            system: trail::sections(&past.log),
            tools: prepared.header.tools.iter().map(tool).collect(),
            messages: past.messages(),
            check: match &attempt.digest {
                Some(logged) if *logged == digest => DigestCheck::Matches,
                Some(_) => DigestCheck::Differs,
                None => DigestCheck::Unrecorded,
            },
            digest,
            logged_digest: attempt.digest.clone(),
            cache_break: call.cache_break.clone(),
            body: params.wire.then(|| self.body(env, prepared, history)).transpose()?,
        })
    }
}

impl Logs {
    fn body(&self, env: &Env, prepared: &Prepared, history: &History) -> Result<Box<RawValue>, Error> {
        let unavailable = |why: String| ErrorKind::Unavailable.error(format!("cannot encode the request: {why}"));
        let llm = self.ctx.get::<dyn Llm>().ok_or_else(|| unavailable("no plugin provides `llm`".into()))?;
        let adapter = llm.adapter(&self.ctx, &prepared.header.config.provider);
        let body = adapter.and_then(|adapter| adapter.body(&self.ctx, env, prepared, history));
        serde_json::from_slice(&body.map_err(|failure| unavailable(failure.message))?)
            .map_err(|error| unavailable(error.to_string()))
    }
}

type Sending<'a> = (&'a Call, &'a Attempt);

/// The attempt that `params` names, and how many its step had.
fn pick<'a>(steps: &[&[Sending<'a>]], params: &LogRequest) -> Result<(Sending<'a>, u32), Error> {
    let LogRequest { session_id: id, turn, step, attempt, seq, .. } = params;
    let missing = |what: String| ErrorKind::NotFound.error(format!("session \"{id}\" {what}"));
    let (_, last) = steps.last().ok_or_else(|| missing("has sent no request".into()))?[0];
    let place = |attempts: &[Sending]| (attempts[0].1.turn, attempts[0].1.step);
    let is_at_seq = |(call, _): &&Sending| Some(call.seq) == *seq;
    let found = match (seq, *turn, *step) {
        (Some(_), ..) => steps.iter().find(|attempts| attempts.iter().any(|it| is_at_seq(&it))),
        (None, Some(turn), Some(step)) => steps.iter().find(|attempts| place(attempts) == (turn, step)),
        (None, Some(turn), None) => steps.iter().rfind(|attempts| place(attempts).0 == turn),
        (None, None, Some(step)) => (step as usize).checked_sub(1).and_then(|at| steps.get(at)),
        (None, None, None) => steps.last(),
    };
    let attempts = found.ok_or_else(|| {
        missing(format!(
            "has no such step; it has steps 1 to {}, the last being {}.{}",
            steps.len(),
            last.turn,
            last.step
        ))
    })?;
    let found = match (seq, attempt) {
        (Some(_), _) => attempts.iter().find(is_at_seq),
        (None, Some(number)) => attempts.iter().find(|(_, attempt)| attempt.number == *number),
        (None, None) => attempts.last(),
    };
    let found = found.ok_or_else(|| missing(format!("has attempts 1 to {} at that step", attempts.len())))?;
    Ok((*found, attempts.len() as u32))
}

impl Past {
    fn note(&mut self, event: &Event) {
        for (plugin, tools) in event.get::<RequestParts>().into_iter().flat_map(|parts| parts.tools) {
            self.plugins.extend(tools.into_iter().map(|tool| (tool, plugin.clone())));
        }
        if let Some(SurfaceOp::Replace(range)) = event.surface_op {
            self.replaced.insert(event.seq, SeqRange { start: range.start_seq, end: range.end_seq });
        }
    }

    fn plugin_of(&self, tool: &dshd_protocol::ToolSchema) -> Option<String> {
        self.plugins.get(&tool.name).cloned()
    }

    fn messages(&self) -> Vec<SentMessage> {
        let mut called = HashMap::new();
        let nodes = self.log.history.nodes().iter().filter(|node| trail::is_conversation(node));
        let sent = nodes.map(|node| {
            for block in &node.message.content {
                if let Block::ToolCall { id, name, .. } = block {
                    called.insert(id, name);
                }
            }
            let tool = node.message.tool_call_id.as_ref().and_then(|id| self.plugins.get(*called.get(id)?));
            SentMessage {
                seq: node.seq,
                message: Message::clone(&node.message),
                suppliers: tool.map_or_else(|| suppliers(&node.message), |plugin| vec![plugin.clone()]),
                replaces: self.replaced.get(&node.seq).cloned(),
            }
        });
        sent.collect()
    }
}

/// A message names its plugin, or one for each of its sections, or else has a kind that stands for it.
fn suppliers(Message { source, .. }: &Message) -> Vec<String> {
    let sections = source.fields.get("sections").and_then(Value::as_array).into_iter().flatten();
    let named = source.fields.get("plugin").into_iter().chain(sections.map(|section| &section["plugin"]));
    let mut plugins: Vec<_> = named.filter_map(Value::as_str).map(String::from).collect();
    plugins.dedup();
    if plugins.is_empty() { vec![source.kind.clone()] } else { plugins }
}
