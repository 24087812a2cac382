//! Leads a session through the recorded turns. The `replay` provider gives it the answers.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use dshd_kernel::Next;
use dshd_protocol::{
    Error, ErrorKind, Event, Message, Source,
    events::*,
    methods::{Divergence, DivergenceKind, Replayed},
};
use dshd_seams::{
    SessionRef,
    agent::{PreStep, TurnStopping},
    session::Appended,
    tools::{Execute, Output, Tool, ToolError, Tools},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Judge, span_of};
use crate::{
    recording::{Call, Recording, Turn},
    scratch::{self, Scratch},
    store::{Id, Outside, Span},
};

pub struct Stage {
    session: SessionRef,
    scratch: Arc<Scratch>,
    judge: Arc<Judge>,
    /// The tools that run for real.
    real: BTreeSet<String>,
    widest: SandboxMode,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    turn: u32,
    answers_left: usize,
    /// The calls of this turn that have no result yet.
    due: VecDeque<Call>,
    /// What subagents and others changed during this turn and the copy still lacks, and the tree that has it.
    outside: (Vec<Outside>, Option<Id>),
    ran: u64,
    recorded_tools: BTreeSet<String>,
    divergence: Option<Divergence>,
}

impl Stage {
    pub fn set(
        session: SessionRef,
        scratch: &Arc<Scratch>,
        recording: &Recording,
        judge: Judge,
        real: BTreeSet<String>,
    ) -> Result<Arc<Self>, Error> {
        let widest = scratch.confine(&session, Vec::new())?;
        let (scratch, judge) = (scratch.clone(), judge.into());
        let stage = Arc::new(Self { session, scratch, judge, real, widest, state: Mutex::default() });
        stage.listen(recording).map(|()| stage).map_err(|error| ErrorKind::Internal.error(error))
    }

    pub async fn play(&self, recording: &Recording, spans: &[Span]) -> Result<Replayed, Error> {
        let mut turns = 0;
        for turn in recording.turns.iter().filter(|turn| turn.answers > 0) {
            turns += 1;
            let divergence = self.play_turn(turn, span_of(turn, spans).filter(|_| turn.ran_tools())).await?;
            if divergence.is_some() {
                self.state.lock().divergence = divergence;
                break;
            }
        }
        let State { ran, recorded_tools, divergence, .. } = std::mem::take(&mut *self.state.lock());
        let recorded_tools = recorded_tools.into_iter().collect();
        Ok(Replayed { turns, tool_calls: ran, recorded_tools, divergence, ..Replayed::default() })
    }

    async fn play_turn(&self, turn: &Turn, span: Option<&Span>) -> Result<Option<Divergence>, Error> {
        // This also brings in what the user changed between the turns.
        if let Some(before) = span.and_then(|span| span.before) {
            self.scratch.check_out(before, None).await?;
        }
        let after = span.and_then(|span| span.after);
        {
            let state = &mut *self.state.lock();
            (state.turn, state.answers_left, state.due) = (turn.number, turn.answers, turn.calls.clone().into());
            state.outside = (span.map(|span| span.outside.clone()).unwrap_or_default(), after);
        }
        self.session.send(Message::user(Source::new("replay"), turn.text()), Queue::NextTurn, true);
        self.session.idle().await;

        let (divergence, answers_left) = {
            let state = &mut *self.state.lock();
            (state.divergence.take(), std::mem::take(&mut state.answers_left))
        };
        let of_turn =
            |kind, detail| Divergence { kind, turn: turn.number, seq: turn.seq, tool: None, arguments: None, detail };
        if divergence.is_some() {
            return Ok(divergence);
        } else if answers_left > 0 {
            let reason = match self.session.latest().map(|end: TurnEnd| end.reason) {
                Some(EndReason::Error { error }) => error.to_string(),
                other => json!(other).to_string(),
            };
            return Ok(Some(of_turn(DivergenceKind::Turn, format!("it ended {answers_left} answers early: {reason}"))));
        }
        let (Some(after), judge) = (after, self.judge.clone()) else { return Ok(None) };
        // What a call that was cut off had done by then cannot be done again.
        if turn.calls.iter().any(|call| call.started.is_some() && call.was_cut_off()) {
            return Ok(None);
        }
        self.catch_up(u64::MAX).await?;
        let detail = self
            .scratch
            .inspect(move |objects, present, _| judge.files(objects, scratch::known_changes(objects, after, present)?));
        Ok(detail.await?.map(|detail| of_turn(DivergenceKind::Files, detail)))
    }

    /// Brings in what others had changed by this time.
    async fn catch_up(&self, time: u64) -> Result<(), Error> {
        let (paths, after) = {
            let (outside, after) = &mut self.state.lock().outside;
            (outside.extract_if(.., |it| it.time <= time).map(|it| it.path.into()).collect::<Vec<_>>(), *after)
        };
        match after.filter(|_| !paths.is_empty()) {
            Some(after) => self.scratch.check_out(after, Some(paths)).await,
            None => Ok(()),
        }
    }

    fn runs(&self, call: &Call) -> bool {
        self.real.contains(&call.name) && call.ran_to_its_end()
    }

    /// The listeners end with the session, and until then they keep the stage.
    fn listen(self: &Arc<Self>, recording: &Recording) -> Result<(), dshd_kernel::Error> {
        let ctx = self.session.ctx();
        let tools = ctx.get::<dyn Tools>();
        let names: BTreeSet<_> = recording.turns.iter().flat_map(|turn| &turn.calls).map(|call| &call.name).collect();
        for (name, tools) in names.into_iter().filter(|name| !self.real.contains(*name)).zip(tools.iter().cycle()) {
            // It stands in for a tool that may be missing here. `execute` answers for it.
            let unused = |_, _: Value| async { Ok(Output::default()) };
            tools.register(ctx, Tool::new(name, "", json!({"type": "object"}), unused))?;
        }
        let stage = self.clone();
        ctx.listen().prepend(true).around(move |execute, next| stage.clone().execute(execute, next))?;
        let stage = self.clone();
        ctx.on(move |Appended(_, event)| stage.observe(event))?;
        // Each turn takes exactly the answers that it took then, whatever ended or prolonged it.
        let stage = self.clone();
        ctx.listen().prepend(true).around(move |step: PreStep, next: Next<PreStep>| {
            let goes_on = stage.state.lock().answers_left > 0;
            async move { if goes_on { next.run(step).await } else { Err(EndReason::Completed) } }
        })?;
        let stage = self.clone();
        ctx.hook(move |_: Arc<TurnStopping>| {
            if stage.state.lock().answers_left > 0 {
                stage.session.send(Message::user(Source::new("replay"), "Go on."), Queue::NextStep, false);
            }
            async { Ok(None) }
        })?;
        Ok(())
    }

    async fn execute(self: Arc<Self>, execute: Execute, next: Next<Execute>) -> Output {
        let call = execute.call.clone();
        let is_it = |due: &&Call| (&due.id, &due.name) == (&call.id, &call.name) && call.id == call.root_id;
        let recorded = self.state.lock().due.iter().find(is_it).cloned();
        match recorded {
            Some(recorded) if self.runs(&recorded) => {
                scratch::limit(&self.session, Some(recorded.mode.unwrap_or(self.widest)), self.widest);
                match self.catch_up(recorded.started.unwrap_or(0)).await {
                    Ok(()) => next.run(execute).await,
                    Err(error) => ToolError::new(error).into(),
                }
            }
            Some(Call { result: Some(result), .. }) => {
                Output { is_error: result.is_error, ..Output::text(result.text) }
            }
            None if self.real.contains(&call.name) => next.run(execute).await,
            _ => ToolError::new(format!("a replay does not run {}", call.name)).into(),
        }
    }

    fn observe(&self, event: &Event) {
        let mut state = self.state.lock();
        state.answers_left = state.answers_left.saturating_sub(event.is::<AssistantMessage>().into());
        let result = event.get::<ToolResult>().filter(|_| event.surface_op == Some(SurfaceOp::Append));
        let Some((ToolResult { message, .. }, call)) = result.and_then(|it| Some((it, state.due.pop_front()?))) else {
            return;
        };
        if state.divergence.is_some() {
            return;
        } else if !self.runs(&call) {
            return state.recorded_tools.extend((!self.real.contains(&call.name)).then_some(call.name));
        }
        state.ran += 1;
        if let Some(detail) = self.judge.result(&call, &message.text(), message.is_error == Some(true)) {
            let (turn, seq) = (state.turn, call.result.map_or(0, |result| result.seq));
            let (tool, arguments) = (Some(call.name), Some(call.arguments));
            state.divergence = Some(Divergence { kind: DivergenceKind::Result, turn, seq, tool, arguments, detail });
            drop(state);
            self.session.cancel(AbortReason::User);
        }
    }
}
