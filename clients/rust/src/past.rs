//! The results of rewinds, replays and comparisons as text for people. Pass it through [`crate::printable`].

use dshd_protocol::{
    events::{EndReason, Seconds},
    methods::*,
};

const MAX_NAMED: usize = 12;

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A path on one line.
fn path(path: &str) -> String {
    path.replace('\n', "\\n")
}

pub fn first_line(prompt: &str) -> String {
    let line = prompt.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().trim();
    if line.chars().count() > 70 { line.chars().take(69).chain(['…']).collect() } else { line.into() }
}

/// What a turn did to the files.
pub fn turn_effect(turn: &TurnInfo) -> String {
    turn.no_checkpoint.as_ref().map_or_else(|| count(turn.changed_files, "file"), |_| "no checkpoint".into())
}

/// A line for each file.
pub fn changes(changes: &[FileChange]) -> Vec<String> {
    let line = |it: &FileChange| {
        let (slash, lines) =
            (if it.kind == FileKind::Directory { "/" } else { "" }, (it.added_lines, it.removed_lines));
        let lines = if lines == (0, 0) { String::new() } else { format!("  +{} -{}", lines.0, lines.1) };
        format!("{:8}  {}{slash}{lines}", it.change.to_string(), path(&it.path))
    };
    changes.iter().map(line).collect()
}

/// The patches, with a comment in place of one that is missing.
pub fn patches(all: &[FileChange]) -> String {
    let text =
        |it: &FileChange| it.patch.clone().unwrap_or_else(|| format!("# {}\n", changes(std::slice::from_ref(it))[0]));
    all.iter().map(text).collect()
}

pub fn skipped(lead: &str, skipped: &[SkippedFile]) -> Option<String> {
    let names: Vec<_> =
        skipped.iter().take(MAX_NAMED).map(|it| format!("{} ({})", path(&it.path), it.reason)).collect();
    let more = skipped.len().checked_sub(MAX_NAMED + 1).map(|more| format!(" and {} more", more + 1));
    (!names.is_empty()).then(|| format!("{lead}: {}{}", names.join(", "), more.unwrap_or_default()))
}

/// What a rewind does to the files, and what it does not.
pub fn rewound(rewound: &Rewound) -> Vec<String> {
    let mut lines = changes(&rewound.changes);
    lines.extend(rewound.conflicts.iter().map(|it| format!("conflict  {}  left alone: {}", path(&it.path), it.reason)));
    lines.extend(lines.is_empty().then(|| "No file changes.".into()));
    lines.extend(skipped("Not covered", &rewound.skipped));
    lines.extend(rewound.warnings.iter().map(|warning| format!("Warning: {warning}")));
    lines
}

pub fn replayed(replayed: &Replayed) -> Vec<String> {
    let extent = format!("{} and {}", count(replayed.turns, "turn"), count(replayed.tool_calls, "tool call"));
    let mut lines = match &replayed.divergence {
        None => vec![format!("No divergence in {extent}.")],
        Some(Divergence { kind, turn, seq, tool, arguments, detail }) => {
            let what = match kind {
                DivergenceKind::Result => format!("{} gave another result", tool.as_deref().unwrap_or("a tool")),
                DivergenceKind::Files => "the files differ at its end".into(),
                DivergenceKind::Turn => "it did not get to its end".into(),
            };
            let head = format!("Diverged in turn {turn} (event {seq}): {what}.");
            [head].into_iter().chain(arguments.clone()).chain([detail.trim_end().into()]).collect()
        }
    };
    let recorded = &replayed.recorded_tools;
    lines.extend((!recorded.is_empty()).then(|| format!("Not run, but taken from the log: {}", recorded.join(", "))));
    lines.extend(skipped("The copy lacked", &replayed.skipped));
    let kept = replayed.session_id.as_ref().zip(replayed.workspace.as_ref());
    lines.extend(kept.map(|(session, workspace)| format!("Kept: session {session} in {workspace}")));
    lines
}

pub fn exported(exported: &Exported) -> Vec<String> {
    let Exported { path, bytes, events, withheld, warnings } = exported;
    let mut lines = vec![format!(
        "Wrote {path}: {} and the workspace's files, {}.",
        count(*events, "event"),
        count(*bytes, "byte")
    )];
    lines.extend((!withheld.is_empty()).then(|| format!("Left out as secrets: {}", withheld.join(", "))));
    lines.extend(warnings.iter().map(|warning| format!("Warning: {warning}")));
    lines
}

/// A table with a column for each of the two runs, and then what does not fit in one.
pub fn compared(compared: &Compared, names: &[String; 2]) -> Vec<String> {
    let currency = compared.currency.as_deref().unwrap_or_default();
    let spent = |run: &VariantRun, show: &dyn Fn(&Spent) -> String| run.spent.as_ref().map_or("?".into(), show);
    let ending = |run: &VariantRun| match &run.reason {
        Some(EndReason::Error { error }) => error.code.clone(),
        reason => serde_json::json!(reason)["kind"].as_str().unwrap_or("?").into(),
    };
    let size = |run: &VariantRun| {
        let sum = |lines: fn(&FileChange) -> u64| run.changes.iter().map(lines).sum::<u64>();
        format!("{} (+{} -{})", run.changes.len(), sum(|it| it.added_lines), sum(|it| it.removed_lines))
    };
    type Measure<'a> = &'a dyn Fn(&VariantRun) -> String;
    let measures: [(&str, Measure); 11] = [
        ("model", &|run| run.model.clone().unwrap_or_default()),
        ("ended", &ending),
        ("requests", &|run| run.requests.to_string()),
        ("steps", &|run| run.steps.to_string()),
        ("tool calls", &|run| run.tool_calls.len().to_string()),
        ("input tokens", &|run| spent(run, &|it| (it.input_tokens + it.cache_write_tokens).to_string())),
        ("cached tokens", &|run| spent(run, &|it| it.cache_read_tokens.to_string())),
        ("output tokens", &|run| spent(run, &|it| it.output_tokens.to_string())),
        ("cost", &|run| spent(run, &|it| it.price(currency))),
        ("time", &|run| Seconds(run.duration_ms as f64 / 1000.0).to_string()),
        ("files changed", &size),
    ];
    let mut table = vec![("", names.to_vec())];
    table.extend(measures.map(|(name, measure)| (name, compared.runs.iter().map(measure).collect())));
    let width = table.iter().flat_map(|(_, cells)| cells).map(|cell| cell.chars().count()).max().unwrap_or(0);
    let row = |(name, cells): (&str, Vec<String>)| {
        cells.iter().fold(format!("{name:14}"), |row, cell| format!("{row}  {cell:width$}")).trim_end().to_owned()
    };
    let mut lines = vec![format!("Turn {}: {}", compared.turn, first_line(&compared.prompt)), String::new()];
    lines.extend(table.into_iter().map(row));
    for (name, run) in names.iter().zip(&compared.runs) {
        let place = run.workspace.as_ref().map(|workspace| format!(" in {workspace}")).unwrap_or_default();
        lines.extend([String::new(), format!("{name}: {}{place}", run.session_id)]);
        let mut notes: Vec<_> = run.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
        if let Some(EndReason::Error { error }) = &run.reason {
            notes.push(format!("failed: {error}"));
        }
        notes.extend((!run.tool_calls.is_empty()).then(|| format!("calls: {}", run.tool_calls.join(", "))));
        notes.extend(changes(&run.changes));
        notes.extend((!run.answer.is_empty()).then(|| format!("answer: {}", first_line(&run.answer))));
        lines.extend(notes.iter().map(|note| format!("  {note}")));
    }
    lines.push(String::new());
    lines.push(match compared.request_diff.trim_end() {
        "" => "The first requests have the same model, tools and system prompt.".into(),
        diff => format!("The first requests differ:\n--- {}\n+++ {}\n{diff}", names[0], names[1]),
    });
    lines.extend(skipped("The copies lacked", &compared.skipped));
    lines
}

/// The two sides for one or two patch files, with their names. One file is set against the session's own tree.
pub fn variants(files: &[String]) -> Option<(Vec<Variant>, [String; 2])> {
    let sides = match files {
        [only] => [None, Some(only)],
        [first, second] => [Some(first), Some(second)],
        _ => return None,
    };
    let variant =
        |file: Option<&String>| Variant { patch_files: file.cloned().into_iter().collect(), ..Variant::default() };
    Some((sides.map(variant).into(), sides.map(|file| file.map_or("no patch".into(), String::clone))))
}
