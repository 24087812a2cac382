//! `session-replay`: runs a session's recorded answers against real tools, in a scratch copy of its workspace.

mod judge;
mod stage;

use std::{collections::BTreeSet, sync::Arc};

use dshd_kernel::{Ctx, Fault};
use dshd_protocol::{
    Error, ErrorKind, Header,
    events::ModelChoice,
    methods::{Replayed, SessionReplay},
    new_id,
};
use dshd_seams::caller::{Caller, Start, serve};
use judge::Judge;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use stage::Stage;

use crate::{
    plan::{describe_gap, gap},
    recording::{Recording, Turn},
    scratch::{self, Scratch},
    store::{Checkpoints, Span, refusal},
};

/// These act on the workspace alone, inside the sandbox.
const SANDBOXED: &str = "bash edit glob grep job_kill job_list job_output lsp read run_code str_replace_editor \
    terminal_close terminal_list terminal_open terminal_read terminal_send terminal_signal todo_write \
    working_directory write";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// More tools to run for real. The result of one that reaches outside the sandbox is otherwise taken from the log.
    run_tools: Vec<String>,
    /// Regular expressions for the parts of results that may differ in every replay.
    ignore: Vec<String>,
}

pub async fn apply(ctx: Ctx, config: Config) -> Result<(), Fault> {
    let store = ctx.service::<Checkpoints>()?;
    serve(&ctx, move |caller, mut params: SessionReplay| {
        params.run_tools.extend(config.run_tools.iter().cloned());
        params.ignore.extend(config.ignore.iter().cloned());
        replay(store.clone(), caller, params)
    })?;
    Ok(())
}

/// The span that a turn opened.
pub fn span_of<'a>(turn: &Turn, spans: &'a [Span]) -> Option<&'a Span> {
    spans.iter().find(|span| span.turn == turn.number && span.rewind.is_none() && span.before.is_some())
}

pub async fn spans_of(store: &Arc<Checkpoints>, header: &Header) -> Result<Vec<Span>, Error> {
    let spans = store.with(&header.cwd, |_, shelf| shelf.spans()).await.map_err(refusal)?;
    Ok(spans.into_iter().filter(|span| span.session == header.id).collect())
}

async fn replay(store: Arc<Checkpoints>, caller: Arc<dyn Caller>, params: SessionReplay) -> Result<Replayed, Error> {
    let recording = Recording::load(&store.logs, &params.session_id).await?.of_a_root()?;
    let (source, spans) = (&recording.header, spans_of(&store, &recording.header).await?);
    recording.turn(None)?;
    if let Some(turn) = recording.turns.iter().find(|turn| turn.ran_tools() && span_of(turn, &spans).is_none()) {
        let reason = gap(turn, &spans).unwrap_or_else(|| "none could be taken of its workspace".into());
        return Err(
            ErrorKind::Unavailable.error(format!("it cannot be replayed, since {}", describe_gap(turn, &reason)))
        );
    }
    let imported: Vec<_> = recording.turns.iter().filter_map(|turn| turn.imported_from.clone()).collect();
    let scratch = Arc::new(Scratch::new(&store, &source.cwd, imported.first().unwrap_or(&source.cwd))?);
    let places: BTreeSet<_> = imported.iter().chain([&source.cwd, &scratch.path]).cloned().collect();
    let judge = Judge::new(&params.ignore, places)?;
    let mut skipped = Vec::new();
    if let Some(Span { before: Some(start), secrets, .. }) = recording.turns.iter().find_map(|it| span_of(it, &spans)) {
        skipped = scratch.fill(*start, imported.is_empty().then(|| secrets.clone())).await?;
    }

    let id = format!("replay-{}", new_id());
    let header = Header {
        parent_session: Some(source.id.clone()),
        origin: Some(scratch::REPLAY.into()),
        ..Header::new(id.clone(), scratch.path.clone())
    };
    let model =
        ModelChoice { provider: Some("replay".into()), model: Some(source.id.clone()), ..ModelChoice::default() };
    let mut tree = recording.tree.clone();
    // A replay spends nothing, so a budget that is used up must not end it.
    tree.patch.extend(["budget", "daily-budget"].map(|id| json!({"id": id, "disabled": true})));
    let (session, _) = caller.start(Start { header, tree, through_seq: None, patch_files: Vec::new(), model }).await?;
    let real = SANDBOXED.split(' ').map(String::from).chain(params.run_tools).collect();
    let played = async {
        let stage = Stage::set(session, &scratch, &recording, judge, real)?;
        tokio::select! {
            replayed = stage.play(&recording, &spans) => replayed,
            () = caller.gone() => Err(ErrorKind::ShuttingDown.error("the replay was stopped")),
        }
    };
    let played = played.await;
    let keep = params.keep && played.is_ok();
    if keep {
        caller.close(&id).await?
    } else {
        caller.delete(&id).await?
    }
    let workspace = scratch.dispose(keep).await;
    Ok(Replayed { skipped, session_id: keep.then_some(id), workspace, ..played? })
}
