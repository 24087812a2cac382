//! `session-rewind`: lists turns, shows what they changed, and takes that back.

use std::{collections::HashSet, io, path::PathBuf, sync::Arc};

use dshd_kernel::{Ctx, Fault, NoConfig};
use dshd_protocol::{Error, ErrorKind, Message, Source, events::Queue, methods::*, notifications::Status, now};
use dshd_seams::{
    SessionRef,
    caller::{Caller, serve},
};

use crate::{
    files::{self, Change, patch, restore::Restore, tree},
    plan::{Past, describe_gap, gap},
    recording::Recording,
    store::{Checkpoints, Id, Outside, Rewind, Span, refusal},
    track,
};

/// How many restored paths the model is told of by name.
const MAX_TOLD: usize = 30;

pub async fn apply(ctx: Ctx, _: NoConfig) -> Result<(), Fault> {
    let store = ctx.service::<Checkpoints>()?;
    let [a, b, c] = [store.clone(), store.clone(), store.clone()];
    serve(&ctx, move |_, params| turns(a.clone(), params))?;
    serve(&ctx, move |_, params| diff(b.clone(), params))?;
    serve(&ctx, move |caller, params| rewind(c.clone(), caller, params))?;
    serve(&ctx, move |caller, params| undo(store.clone(), caller, params))?;
    Ok(())
}

/// Runs `work` on the past of a session's workspace.
async fn consult<T: Send + 'static>(
    store: &Arc<Checkpoints>,
    recording: &Arc<Recording>,
    work: impl FnOnce(&mut Past, &Recording) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let shared = recording.clone();
    let done = store.with(&recording.header.cwd, move |store, shelf| {
        work(&mut Past::open(store, shelf, &shared.header.cwd)?, &shared)
    });
    done.await.map_err(refusal)
}

async fn load(store: &Checkpoints, id: &str) -> Result<Arc<Recording>, Error> {
    Recording::load(&store.logs, id).await?.of_a_root().map(Arc::new)
}

async fn turns(store: Arc<Checkpoints>, params: SessionTurns) -> Result<Turns, Error> {
    consult(&store, &load(&store, &params.session_id).await?, |past, recording| {
        let (spans, mut turns) = (past.of(&recording.header.id, |span| span.rewind.is_none())?, Vec::new());
        for turn in &recording.turns {
            let mut changed = HashSet::new();
            for span in spans.iter().filter(|span| span.turn == turn.number) {
                let is_file = |change: &Change| change.old.iter().chain(&change.new).any(|node| !node.is_directory());
                let is_own = |(it, is_timely): &(Change, bool)| *is_timely || span.wrote(&it.path);
                let own = past
                    .changes(span)?
                    .into_iter()
                    .filter(is_own)
                    .filter(|(it, _)| it.is_known() && it.old != it.new && is_file(it));
                changed.extend(own.map(|(change, _)| change.path));
            }
            let (prompt, changed_files, no_checkpoint) = (turn.text(), changed.len() as u64, gap(turn, &spans));
            turns.push(TurnInfo {
                turn: turn.number,
                seq: turn.seq,
                time: turn.time,
                prompt,
                changed_files,
                no_checkpoint,
            });
        }
        Ok(Turns { turns })
    })
    .await
}

async fn diff(store: Arc<Checkpoints>, params: SessionDiff) -> Result<Diff, Error> {
    let recording = load(&store, &params.session_id).await?;
    for number in params.from_turn.into_iter().chain(params.through_turn) {
        recording.turn(Some(number))?;
    }
    let range = params.from_turn.unwrap_or(0)..=params.through_turn.unwrap_or(u32::MAX);
    if range.is_empty() {
        return Err(ErrorKind::InvalidParams.error("the first turn to show comes after the last"));
    }
    consult(&store, &recording, move |past, recording| {
        // A rewind after the last of these turns is not part of them.
        let is_within = |span: &Span| range.contains(&span.turn) && (span.rewind.is_none() || span.turn < *range.end());
        let spans = past.of(&recording.header.id, is_within)?;
        let turns = recording.turns.iter().filter(|turn| range.contains(&turn.number));
        let mut warnings: Vec<_> = turns.filter_map(|turn| Some(describe_gap(turn, &gap(turn, &spans)?))).collect();
        let mut changes = Vec::new();
        for (path, story) in past.stories(&spans)?.into_iter().filter(|(_, it)| it.is_own && it.first != it.last) {
            let change = Change { path, old: story.first, new: story.last };
            if change.is_known() {
                warnings.extend(story.doubt.map(|doubt| format!("{}: {doubt}", change.path.display())));
                changes.push(change);
            }
        }
        let ends = [spans.iter().find_map(|span| span.before), spans.iter().rev().find_map(|span| span.after)];
        let skipped = patch::skipped(&past.objects, ends.into_iter().flatten())?;
        Ok(Diff { changes: patch::describe(&past.objects, &changes)?, skipped, warnings })
    })
    .await
}

/// Loads a session, which also closes a turn that a crash left open, and refuses one that is at work.
async fn idle(caller: &dyn Caller, id: &str) -> Result<SessionRef, Error> {
    let session = caller.open(id).await?;
    if session.status() == Status::Running || track::is_at_work(&session) {
        return Err(
            ErrorKind::Busy.error(format!("session \"{id}\" or a subagent of it is at work; wait, or cancel it"))
        );
    }
    Ok(session.flush().await.map(|()| session)?)
}

async fn rewind(store: Arc<Checkpoints>, caller: Arc<dyn Caller>, params: SessionRewind) -> Result<Rewound, Error> {
    let SessionRewind { session_id: id, turn, scope, apply, force } = params;
    let session = if apply { Some(idle(&*caller, &id).await?) } else { None };
    let recording = load(&store, &id).await?;
    let (turn, seq, prompt) = recording.turn(turn).map(|turn| (turn.number, turn.seq, turn.text()))?;
    let with_files = scope != RewindScope::Conversation;
    let gaps = consult(&store, &recording, move |past, recording| {
        let spans: Vec<_> = past.spans.iter().filter(|span| span.session == recording.header.id).cloned().collect();
        let turns = recording.turns.iter().filter(|it| with_files && it.number >= turn);
        let reason = |turn: &crate::recording::Turn| match turn.imported_from {
            Some(_) => turn.ran_tools().then(|| "it was imported, and ran in another workspace".into()),
            None => gap(turn, &spans),
        };
        Ok(turns.filter_map(|turn| Some(describe_gap(turn, &reason(turn)?))).collect::<Vec<_>>())
    });
    let warnings = gaps.await?;
    if let Some(first) = warnings.first().filter(|_| !force) {
        let way_out = "rewind the conversation alone, or force it to pass over such turns";
        return Err(ErrorKind::Unavailable.error(format!("the files cannot be rewound, since {first}; {way_out}")));
    }
    let forks = apply && scope != RewindScope::Files;
    let fork = if forks { Some(caller.fork(&id, seq.saturating_sub(1)).await?) } else { None };
    let next = fork.clone().unwrap_or(id);
    let rewound = consult(&store, &recording, move |past, recording| {
        let spans = past.of(&recording.header.id, |span| with_files && span.turn >= turn && !span.is_imported)?;
        take_back(past, recording, &spans, Rewind { turn, fork, undoes: None }, (apply, force))
    });
    let rewound = rewound.await;
    if forks && rewound.is_err() {
        caller.delete(&next).await?;
    }
    let rewound = Rewound { session_id: next, prompt, warnings, ..rewound? };
    session.inspect(|session| tell(session, &format!("rewound the files to before turn {turn}"), &rewound));
    Ok(rewound)
}

async fn undo(store: Arc<Checkpoints>, caller: Arc<dyn Caller>, params: SessionRewindUndo) -> Result<Rewound, Error> {
    let SessionRewindUndo { session_id: id, apply, force } = params;
    let asked = load(&store, &id).await?;
    let last = consult(&store, &asked, |past, recording| {
        let id = Some(&recording.header.id);
        let undone: HashSet<_> = past.spans.iter().filter_map(|span| span.rewind.as_ref()?.undoes.as_ref()).collect();
        let is_candidate = |span: &&Span| {
            let is_ours = |it: &Rewind| it.undoes.is_none() && (id == Some(&span.session) || id == it.fork.as_ref());
            span.rewind.as_ref().is_some_and(is_ours) && !undone.contains(&span.id) && !span.is_imported
        };
        Ok(past.spans.iter().rfind(is_candidate).cloned())
    });
    let nothing = || ErrorKind::NotFound.error(format!("session \"{id}\" has no rewind to undo"));
    let last = last.await?.ok_or_else(nothing)?;
    let mut session = None;
    if apply {
        idle(&*caller, &id).await?;
        session = Some(idle(&*caller, &last.session).await?);
    }
    let recording = load(&store, &last.session).await?;
    let rewound = consult(&store, &recording, move |past, recording| {
        let spans = past.of(&last.session, |span| span.id == last.id)?;
        let turn = last.rewind.map_or(0, |rewind| rewind.turn);
        take_back(past, recording, &spans, Rewind { turn, fork: None, undoes: Some(last.id) }, (apply, force))
    });
    let rewound = rewound.await?;
    session.inspect(|session| tell(session, "undid a rewind of the files", &rewound));
    Ok(rewound)
}

/// Takes back what `spans` did or, without `apply`, says what that would do.
fn take_back(
    past: &mut Past,
    recording: &Recording,
    spans: &[Span],
    rewind: Rewind,
    (apply, force): (bool, bool),
) -> io::Result<Rewound> {
    let (id, turn) = (&recording.header.id, rewind.turn);
    let mut span = Span { rewind: Some(rewind), ..Span::new(id, recording.turns.last().map_or(0, |turn| turn.number)) };
    let (mut steps, mut conflicts, mut skipped) = Default::default();
    if let Some(target) = spans.iter().find_map(|span| span.before) {
        let present = past.now()?;
        past.objects.commit()?;
        (steps, conflicts) = past.way_back(&past.stories(spans)?, present, force)?;
        skipped = patch::skipped(&past.objects, [target, present])?;
        (span.before, span.after) = (Some(present), Some(present));
    }
    // First, so that a damaged store is found out before any file changes.
    let mut changes = patch::describe(&past.objects, &steps)?;
    if apply && !steps.is_empty() {
        // What is about to be replaced is safe before it is.
        let settled = spans.iter().filter(|it| past.spans.iter().any(|open| open.id == it.id && open.ended.is_none()));
        past.shelf.record(&settled.chain([&span]).cloned().collect::<Vec<_>>())?()?;
        for (path, error) in restore(past, spans, &steps, &span)? {
            changes.retain(|change| change.path != files::name(&path));
            conflicts.push(Conflict { path: files::name(&path), reason: error.to_string() });
        }
        span.after = Some(past.now()?);
        past.objects.commit()?;
        let own: HashSet<_> = steps.iter().map(|step| &step.path).collect();
        let others =
            tree::compare(&past.objects, span.before, span.after)?.into_iter().filter(|it| !own.contains(&it.path));
        span.outside =
            others.map(|it| Outside { path: files::name(&it.path), time: now(), is_delegated: false }).collect();
    }
    if apply {
        past.shelf.record(&[Span { ended: Some(now()), ..span }])?()?;
    }
    let prompt = recording.turn(Some(turn)).map(|turn| turn.text()).unwrap_or_default();
    Ok(Rewound {
        session_id: id.clone(),
        turn,
        prompt,
        applied: apply,
        changes,
        conflicts,
        skipped,
        warnings: Vec::new(),
    })
}

fn restore(past: &Past, spans: &[Span], steps: &[Change], rewind: &Span) -> io::Result<Vec<(PathBuf, io::Error)>> {
    let mut restore = Restore::new(&past.objects, &past.root, Some(rewind.began))?;
    if steps.iter().any(|step| step.new.is_some_and(|node| node.inode != 0)) {
        let mut present = tree::Finder::new(&past.objects, rewind.before.unwrap_or_default());
        let earlier: HashSet<Id> = spans.iter().filter_map(|span| span.before).collect();
        for root in earlier {
            for (path, node) in tree::select(&past.objects, root, |node| node.inode != 0)? {
                let stays = steps.binary_search_by(|step| step.path.cmp(&path)).is_err();
                if stays && present.find(&path)? == Some(node) {
                    restore.keep(path, node);
                }
            }
        }
    }
    Ok(restore.apply(steps))
}

/// The session's history still tells of the files as they were.
fn tell(session: &SessionRef, deed: &str, rewound: &Rewound) {
    let paths: Vec<_> = rewound.changes.iter().take(MAX_TOLD).map(|change| format!("{:?}", change.path)).collect();
    let more = if rewound.changes.len() > MAX_TOLD { " and more" } else { "" };
    if !paths.is_empty() {
        let text = format!("The user {deed}. Read these again before you rely on them: {}{more}.", paths.join(", "));
        session.send(Message::user(Source::new("rewind"), text), Queue::NextStep, false);
    }
}
