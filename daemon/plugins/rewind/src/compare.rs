//! `session-compare`: runs one turn of a history under two plugin trees, each in its own copy of the workspace.

use std::{sync::Arc, time::Instant};

use dshd_kernel::{Ctx, Fault, NoConfig};
use dshd_protocol::{Block, Error, ErrorKind, EventData, Header, Message, Role, Source, events::*, methods::*, new_id};
use dshd_seams::{
    SessionRef,
    caller::{Caller, Start, serve},
    llm::Llm,
    relocate,
    session::Appended,
};
use parking_lot::Mutex;

use crate::{
    files::patch,
    plan::{describe_gap, gap},
    recording::Recording,
    replay::{span_of, spans_of},
    scratch::{self, Scratch},
    store::{Checkpoints, Id},
    track,
};

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let store = ctx.service::<Checkpoints>()?;
    serve(&ctx, move |caller, params| compare(store.clone(), caller, params))?;
    Ok(())
}

/// Where both sides start.
struct Origin {
    turn: u32,
    through_seq: u64,
    prompt: Vec<Block>,
    tree: Id,
    /// Absent if the tree is of another machine's files.
    secrets: Option<Vec<String>>,
}

struct Side {
    scratch: Scratch,
    session: SessionRef,
    warnings: Vec<String>,
}

/// What a side's events add up to.
#[derive(Default)]
struct Tally {
    requests: u64,
    steps: u64,
    tool_calls: Vec<String>,
    answer: String,
    first_request: Option<String>,
}

async fn compare(store: Arc<Checkpoints>, caller: Arc<dyn Caller>, params: SessionCompare) -> Result<Compared, Error> {
    if params.variants.len() != 2 {
        return Err(ErrorKind::InvalidParams.error("a comparison takes exactly two variants"));
    } else if params.prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        return Err(ErrorKind::InvalidParams.error("the prompt is blank"));
    }
    let recording = Recording::load(&store.logs, &params.session_id).await?.of_a_root()?;
    let origin = origin(&store, &*caller, &recording, &params).await?;
    let (mut sides, mut has_begun) = (Vec::new(), false);
    let work = async {
        // Both trees are mounted before either spends a token.
        let mut skipped = Vec::new();
        for variant in &params.variants {
            skipped = prepare(&store, &*caller, &recording, &origin, variant, &mut sides).await?;
        }
        if params.variants.iter().all(|variant| variant.model == ModelChoice::default()) {
            prefer_patched_models(&sides).await;
        }
        has_begun = true;
        let (mut runs, mut requests, mut currency) = (Vec::new(), Vec::new(), None);
        for side in &sides {
            let (run, request) = side.run(&origin).await?;
            let usage = caller.usage(&run.session_id).await.ok();
            currency = usage.as_ref().map(|usage| usage.currency.clone());
            runs.push(VariantRun { spent: usage.map(|usage| usage.total), ..run });
            requests.push(relocate::in_text(&request, &side.scratch.path, "$WORKSPACE"));
        }
        let (prompt, request_diff) = (Block::join(&origin.prompt), patch::hunks(&requests[0], &requests[1]));
        Ok(Compared { turn: origin.turn, prompt, runs, currency, request_diff, skipped })
    };
    let mut compared = tokio::select! {
        compared = work => compared,
        () = caller.gone() => Err(ErrorKind::ShuttingDown.error("the comparison was stopped")),
    };
    for (at, Side { scratch, session, .. }) in sides.into_iter().enumerate() {
        // A log that tokens were spent on stays, so that they count.
        let ended = if has_begun { caller.close(session.id()).await } else { caller.delete(session.id()).await };
        ended.unwrap_or_else(|error| tracing::warn!(session = session.id(), "{error}"));
        let workspace = scratch.dispose(params.keep && compared.is_ok()).await;
        compared.iter_mut().for_each(|compared| compared.runs[at].workspace.clone_from(&workspace));
    }
    compared
}

async fn origin(
    store: &Arc<Checkpoints>,
    caller: &dyn Caller,
    recording: &Recording,
    params: &SessionCompare,
) -> Result<Origin, Error> {
    let (header, given) = (&recording.header, params.prompt.clone().map(|text| vec![Block::text(text)]));
    let spans = spans_of(store, header).await?;
    let secrets = spans.iter().flat_map(|span| span.secrets.clone()).collect();
    let (turn, through_seq, prompt) = match (params.turn, given) {
        (None, Some(prompt)) => {
            let last = recording.turns.iter().rfind(|turn| turn.has_ended).map_or(0, |turn| turn.number);
            (last + 1, recording.settled_seq.unwrap_or(0), prompt)
        }
        (number, given) => {
            let turn = recording.turn(number)?;
            (turn.number, turn.seq.saturating_sub(1), given.unwrap_or_else(|| turn.prompt.clone()))
        }
    };
    // Turns that ran no tool left the files as the next one found them.
    for later in recording.turns.iter().filter(|later| later.number >= turn) {
        if let Some((span, tree)) = span_of(later, &spans).and_then(|span| Some((span, span.before?))) {
            return Ok(Origin { turn, through_seq, prompt, tree, secrets: (!span.is_imported).then_some(secrets) });
        } else if let Some(reason) = gap(later, &spans) {
            return Err(
                ErrorKind::Unavailable.error(format!("it cannot be compared, since {}", describe_gap(later, &reason)))
            );
        }
    }
    if let Some(tree) = spans.last().filter(|span| span.is_imported).and_then(|span| span.after.or(span.before)) {
        return Ok(Origin { turn, through_seq, prompt, tree, secrets: None });
    }
    let unknown = |error| ErrorKind::Unavailable.error(format!("the workspace cannot be copied: {error}"));
    let session = caller.open(&header.id).await?;
    let present = store.with(&header.cwd, move |store, shelf| {
        let (secrets, mut objects) = (track::survey(&session)?, shelf.objects()?);
        let tree = store.snapshot(&objects, (&session.workspace(), &shelf.stamps()), &secrets, &Default::default())?;
        objects.commit().map(|()| (tree, secrets))
    });
    let (tree, secrets) = present.await.map_err(unknown)?;
    Ok(Origin { turn, through_seq, prompt, tree, secrets: Some(secrets) })
}

/// Adds a side as soon as it has a session to be cleaned up. Gives what its copy lacks.
async fn prepare(
    store: &Arc<Checkpoints>,
    caller: &dyn Caller,
    recording: &Recording,
    origin: &Origin,
    variant: &Variant,
    sides: &mut Vec<Side>,
) -> Result<Vec<SkippedFile>, Error> {
    let source = &recording.header;
    let mut places: Vec<_> = recording.turns.iter().filter_map(|turn| turn.imported_from.clone()).collect();
    places.push(source.cwd.clone());
    places.dedup();
    let scratch = Scratch::new(store, &source.cwd, &places[0])?;
    let skipped = scratch.fill(origin.tree, origin.secrets.clone()).await?;
    let header = Header {
        parent_session: Some(source.id.clone()),
        origin: Some(scratch::COMPARE.into()),
        ..Header::new(format!("session-{}", new_id()), scratch.path.clone())
    };
    let tree = SessionTree { patch: [&recording.tree.patch[..], &variant.patch].concat(), ..recording.tree.clone() };
    let patch_files = variant.patch_files.iter().map(|file| caller.path(file.as_ref())).collect();
    let start =
        Start { header, tree, through_seq: Some(origin.through_seq), patch_files, model: variant.model.clone() };
    let (session, warnings) = caller.start(start).await?;
    if let Some(WorkingDirectoryChange { cwd }) = session.latest() {
        session.log(&WorkingDirectoryChange { cwd: relocate::in_text(&cwd, &source.cwd, &scratch.path) });
    }
    let confined = scratch.confine(&session, places);
    sides.push(Side { scratch, session, warnings });
    confined.map(|_| skipped)
}

/// A model that a client once chose outranks a tree's. But if the trees differ in theirs, that is what is compared.
async fn prefer_patched_models(sides: &[Side]) {
    let mut models = Vec::new();
    for Side { session, .. } in sides {
        let Some(llm) = session.ctx().get::<dyn Llm>() else { return };
        models.push(llm.resolve(session, ModelChoice::default()).await.ok().map(|model| model.config));
    }
    if models[0] != models[1] {
        sides.iter().for_each(|side| _ = side.session.log(&ModelChoice::default()));
    }
}

impl Side {
    /// Runs the turn, and gives its first request as text too.
    async fn run(&self, origin: &Origin) -> Result<(VariantRun, String), Error> {
        let (session, tally) = (&self.session, Arc::new(Mutex::new(Tally::default())));
        let (counted, path, id) = (tally.clone(), self.scratch.path.clone(), session.id().to_owned());
        let counting = session.ctx().listen().global(true).on(move |Appended(member, event)| {
            if member.header().cwd == path {
                counted.lock().add(member, event, member.id() == id);
            }
            Ok(None)
        });
        counting.map_err(|error| ErrorKind::ShuttingDown.error(error))?;
        let began = Instant::now();
        session.send(Message::new(Role::User, Source::new("user"), origin.prompt.clone()), Queue::NextTurn, true);
        session.settled().await;
        let duration_ms = began.elapsed().as_millis() as u64;

        let start = origin.tree;
        let changes = self.scratch.inspect(move |objects, present, _| {
            patch::describe(objects, &scratch::known_changes(objects, start, present)?)
        });
        let changes = changes.await?;
        let Tally { requests, steps, tool_calls, answer, first_request } = std::mem::take(&mut *tally.lock());
        let model = session.projection().request.as_ref().map(|request| request.header.config.model.clone());
        let run = VariantRun {
            session_id: session.id().into(),
            workspace: None,
            model,
            reason: session.latest().map(|end: TurnEnd| end.reason),
            answer,
            requests,
            steps,
            tool_calls,
            spent: None,
            duration_ms,
            changes,
            warnings: self.warnings.clone(),
        };
        Ok((run, first_request.unwrap_or_default()))
    }
}

impl Tally {
    fn add(&mut self, session: &SessionRef, event: &dshd_protocol::Event, is_root: bool) {
        self.tool_calls.extend(event.get().map(|call: ToolCall| call.name));
        match event.kind.as_str() {
            StepStart::TYPE => self.steps += 1,
            RequestDigest::TYPE => {
                self.requests += 1;
                self.first_request.get_or_insert_with(|| describe_request(session));
            }
            AssistantMessage::TYPE if is_root => {
                self.answer = event.get().map(|answer: AssistantMessage| answer.message.text()).unwrap_or_default();
            }
            _ => {}
        }
    }
}

/// All of a request but the history, as lines that differ where it does.
fn describe_request(session: &SessionRef) -> String {
    let log = session.projection();
    let Some(RequestHeader { config, tools }) = log.request.as_ref().map(|request| &request.header) else {
        return String::new();
    };
    let tools = tools.iter().map(|it| format!("tool {}: {} {}\n", it.name, it.description, it.parameters));
    let system = log.history.system().map(|node| node.message.text()).unwrap_or_default();
    format!("model: {}\n{}system prompt:\n{system}\n", serde_json::json!(config), tools.collect::<String>())
}
