//! Work on whole logs: forking, restoring, verifying and salvaging. All of it blocks, and none of it changes the source.

use std::{collections::HashMap, fs, path::Path};

use dshd_protocol::{
    Error, ErrorKind, Event, Header,
    events::{EndReason, FORMAT_VERSION, Replace, RequestDigest, SurfaceOp, ToolResult, TurnEnd, TurnStart},
    methods::{LogRepaired, LogReport},
    new_id,
};
use dshd_seams::store::{Lines, Store, StoreError, Writer};

use super::journal::Journal;

/// Copies events into a new log: through `through_seq`, or else all but those of a turn that has not ended.
pub fn copy(
    store: &dyn Store,
    source: &str,
    through_seq: Option<u64>,
    header: impl FnOnce(Header) -> Header,
) -> Result<(), Error> {
    let count = store.count(source)?;
    if let Some(seq) = through_seq.filter(|&seq| seq >= count) {
        let message = format!("throughSeq {seq} is past the end of session \"{source}\", which has {count} events");
        return Err(ErrorKind::InvalidParams.error(message));
    }
    let (original, mut reader) = store.read(source, 0)?;
    let header = Header { is_seeded: true, ..header(original) };
    fill(store, &header, |writer| {
        let (mut text, mut ready, mut in_turn) = (String::new(), (0, 0), false);
        let end = through_seq.map_or(count, |seq| seq + 1);
        while let Some(lines) = reader.next()?.filter(|lines| lines.first_seq < end) {
            for (event, (seq, line)) in lines.events(source).zip(lines.iter()).take((end - lines.first_seq) as usize) {
                let event = event?;
                in_turn = event.is::<TurnStart>() || (in_turn && !event.is::<TurnEnd>());
                text.extend([line, "\n"]);
                if !in_turn || through_seq.is_some() {
                    ready = (text.len(), seq + 1);
                }
            }
            writer.append(text.drain(..std::mem::take(&mut ready.0)).as_str(), ready.1, false)?;
        }
        writer.append("", ready.1, true)
    })
}

/// Stores a file of JSON lines as the log that it is, if all of it is sound. Gives its id.
pub fn restore(store: &dyn Store, path: &Path) -> Result<String, Error> {
    let invalid = |why: &dyn std::fmt::Display| ErrorKind::InvalidParams.error(format!("{}: {why}", path.display()));
    let text = fs::read_to_string(path).map_err(|error| invalid(&error))?;
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let header = serde_json::from_str::<Header>(lines.next().unwrap_or_default()).ok();
    let header = header.filter(|header| header.version == FORMAT_VERSION && !header.id.is_empty());
    let header = header.ok_or_else(|| invalid(&"its first line is not the header of a log of this release"))?;
    let lines = Lines { first_seq: 0, text: lines.flat_map(|line| [line, "\n"]).collect() };
    let (id, mut projection) = (&header.id, dshd_seams::projection::Projection::default());
    let checked = lines.events(id).try_for_each(|event| projection.replay(id, &event?));
    checked.map_err(|error| match error {
        StoreError::Damaged { problem, .. } => invalid(&problem),
        error => error.into(),
    })?;
    fill(store, &header, |writer| writer.append(&lines.text, projection.next_seq, true)).map(|()| header.id.clone())
}

/// Makes a log, or none.
fn fill(
    store: &dyn Store,
    header: &Header,
    write: impl FnOnce(&mut dyn Writer) -> Result<(), StoreError>,
) -> Result<(), Error> {
    let written = write(&mut *store.create(header)?);
    Ok(written.inspect_err(|_| drop(store.delete(&header.id)))?)
}

pub fn verify(store: &dyn Store, id: &str) -> Result<LogReport, Error> {
    let mut report = LogReport { events: 0, requests: 0, problems: Vec::new() };
    let mut projection = dshd_seams::projection::Projection::default();
    let mut read = || {
        let (_, mut reader) = store.read(id, 0)?;
        while let Some(lines) = reader.next()? {
            for event in lines.events(id) {
                let event = event?;
                if let Some(RequestDigest { digest }) = event.get() {
                    report.requests += 1;
                    if projection.request_digest() != Some(digest) {
                        report
                            .problems
                            .push(format!("the request at event {} does not match the events before it", event.seq));
                    }
                }
                projection.replay(id, &event)?;
                report.events += 1;
            }
        }
        Ok(())
    };
    match read() {
        Err(StoreError::Damaged { problem, .. }) => report.problems.push(problem),
        other => other?,
    }
    Ok(report)
}

/// Renumbers every event that can be read, and mends the conversation where some are missing.
pub fn repair(store: &dyn Store, id: &str, cwd: &str) -> Result<LogRepaired, Error> {
    let cwd = store.read(id, 0).map_or_else(|_| cwd.into(), |(header, _)| header.cwd);
    let header = Header {
        parent_session: Some(id.into()),
        origin: Some("repair".into()),
        ..Header::new(format!("session-{}", new_id()), cwd)
    };
    let mut salvage = Salvage::default();
    let mut problems = Vec::new();
    fill(store, &header, |writer| {
        let mut written = Ok(());
        let damage = store.salvage(id, &mut |line| {
            salvage.take(line);
            if salvage.journal.unsynced.lines.len() > 1 << 20 && written.is_ok() {
                written = salvage.write(writer, false);
            }
        });
        problems = written.and(damage)?;
        salvage.journal.close_turn(EndReason::Interrupted);
        salvage.write(writer, true)
    })?;
    problems.extend(salvage.gaps);
    Ok(LogRepaired { session_id: header.id, salvaged_events: salvage.renumbered.len() as u64, problems })
}

#[derive(Default)]
struct Salvage {
    journal: Journal,
    renumbered: HashMap<u64, u64>,
    expected: u64,
    gaps: Vec<String>,
}

impl Salvage {
    fn take(&mut self, line: &str) {
        let Some(mut event) = serde_json::from_str::<Event>(line).ok().filter(|event| event.seq >= self.expected)
        else {
            return;
        };
        if event.seq > self.expected {
            self.gaps.push(format!("events {} to {} are lost", self.expected, event.seq - 1));
            self.journal.close_turn(EndReason::Interrupted);
            self.journal.discard(|_, _| true);
        }
        self.expected = event.seq.saturating_add(1);

        let open_calls = &self.journal.projection.open_calls;
        let is_orphan =
            |result: ToolResult| open_calls.iter().all(|(id, _)| Some(id) != result.message.tool_call_id.as_ref());
        let renumber = |seq| self.renumbered.get(&seq).copied();
        match event.surface_op {
            // A digest cannot match a history with a hole in it.
            None if event.is::<RequestDigest>() && !self.gaps.is_empty() => return,
            Some(SurfaceOp::Append) if event.get().is_some_and(is_orphan) => return,
            Some(SurfaceOp::Replace(range)) => match renumber(range.start_seq).zip(renumber(range.end_seq)) {
                Some((start_seq, end_seq)) => {
                    event.surface_op = Some(SurfaceOp::Replace(Replace { start_seq, end_seq }))
                }
                None if event.is::<ToolResult>() => return,
                None => event.surface_op = Some(SurfaceOp::Append),
            },
            _ => {}
        }
        event.source_event_seqs = event.source_event_seqs.map(|seqs| seqs.into_iter().filter_map(renumber).collect());
        self.renumbered.insert(event.seq, self.journal.append(event));
    }

    fn write(&mut self, writer: &mut dyn Writer, rest: bool) -> Result<(), StoreError> {
        self.journal.unannounced.clear();
        writer.append(&std::mem::take(&mut self.journal.unsynced).lines, self.journal.projection.next_seq, rest)
    }
}
