//! Reads the file, which may come from anyone.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use dshd_protocol::{
    Attachment, Error, ErrorKind, Event, Header,
    events::{EndReason, FORMAT_VERSION, InboxSpliced, Queue, SessionEndSeed, SessionImported},
    methods::{SessionImport, SessionOpened},
    new_id, now,
};
use dshd_seams::{
    attachments::Attachments,
    blocking,
    caller::Caller,
    projection::Projection,
    store::{Store, Writer},
};

use super::{Extra, disarm, images, trees::Copier};
use crate::{
    files,
    store::{Checkpoints, Id, MAX_OBJECT_BYTES, Objects, Span},
};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The largest content fits, in base64.
const MAX_LINE_BYTES: u64 = MAX_OBJECT_BYTES as u64 / 3 * 4 + 1024;
const MAX_LOG_BYTES: usize = 1 << 30;
const MAX_CHECKPOINTS: usize = 100_000;

/// What has been read. The contents wait apart, so that only those which a sound checkpoint needs enter the store.
struct Unpacked {
    contents: Objects,
    spans: Vec<Span>,
    images: Vec<Attachment>,
    _directory: tempfile::TempDir,
}

struct Log {
    writer: Box<dyn Writer>,
    projection: Projection,
    unwritten: String,
    bytes: usize,
}

pub async fn run(
    store: Arc<Checkpoints>,
    caller: Arc<dyn Caller>,
    params: SessionImport,
) -> Result<SessionOpened, Error> {
    let (id, cwd, path) =
        (format!("session-{}", new_id()), files::name(caller.cwd()), caller.path(params.path.as_ref()));
    let header = Header { origin: Some("import".into()), is_seeded: true, ..Header::new(id.clone(), cwd) };
    match import(&store, &*caller, header, &path).await {
        Ok(warnings) => {
            caller.announce(&id);
            Ok(SessionOpened { session_id: id, warnings })
        }
        Err(error) => {
            let _ = caller.delete(&id).await;
            Err(ErrorKind::InvalidParams.error(format!("cannot import {}: {error}", path.display())))
        }
    }
}

async fn import(store: &Arc<Checkpoints>, caller: &dyn Caller, header: Header, path: &Path) -> io::Result<Vec<String>> {
    let (id, cwd, reader, path) = (header.id.clone(), header.cwd.clone(), store.clone(), path.to_owned());
    let mut unpacked = blocking(move || unpack(&reader, &header, &path)).await?;
    let session = id.clone();
    let shelved = store.with(&cwd, move |store, shelf| {
        let (mut objects, mut spans) = (shelf.objects()?, Vec::new());
        let (size, mut sink) = (objects.bytes(), |content: &[u8]| objects.put(content));
        let mut copier = Copier::new(&unpacked.contents, &store.config, &mut sink);
        for span in std::mem::take(&mut unpacked.spans) {
            let Span { turn, before, after, problem, outside, .. } = copier.span(span)?;
            let own = Span { ended: Some(now()), is_imported: true, ..Span::new(&session, turn) };
            spans.push(Span { before, after, problem, outside, ..own });
        }
        store.grew(size, objects.bytes());
        objects.commit()?;
        shelf.record(&spans)?().map(|()| unpacked)
    });
    let unpacked = shelved.await?;
    if unpacked.images.is_empty() {
        return Ok(Vec::new());
    }
    let attachments = caller.open(&id).await.map_err(io::Error::other)?.ctx().get::<dyn Attachments>();
    Ok(blocking(move || {
        let save = |image: &Attachment| {
            let id = Id::try_from(image.attachment_id.strip_prefix("sha256:")?.to_owned()).ok()?;
            attachments.as_ref()?.save(unpacked.contents.get(&id).ok()?).ok()
        };
        let lost =
            unpacked.images.iter().filter(|it| save(it).is_none_or(|saved| saved.attachment_id != it.attachment_id));
        lost.map(|image| format!("the image {} is missing", image.attachment_id)).collect()
    })
    .await)
}

fn unpack(store: &Checkpoints, header: &Header, path: &Path) -> io::Result<Unpacked> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = BufReader::new(File::open(path)?);
    let source: Box<dyn Read> = if file.fill_buf()?.starts_with(&ZSTD_MAGIC) {
        Box::new(zstd::Decoder::with_buffer(file)?)
    } else {
        Box::new(file)
    };
    let mut lines = Lines { source: BufReader::new(source), number: 0, room: store.config.max_store_bytes };
    let recorded: Header = serde_json::from_str(&lines.next()?.unwrap_or_default()).map_err(|_| {
        io::Error::other("it does not begin as a session does; `dsh sessions export --archive` makes one")
    })?;
    if recorded.version > FORMAT_VERSION {
        return Err(io::Error::other(format!(
            "its format v{} is newer than this release; upgrade dshd",
            recorded.version
        )));
    }
    let mut log = Log::create(&*store.logs, header)?;
    let directory = tempfile::tempdir_in(store.root.parent().unwrap_or(&store.root))?;
    let (contents, spans, images) = (Objects::open(directory.path())?, Vec::new(), Vec::new());
    let mut unpacked = Unpacked { contents, spans, images, _directory: directory };
    while let Some(line) = lines.next()? {
        let added = unpacked.add(&line, &mut log);
        added.map_err(|error| io::Error::other(format!("line {}: {error}", lines.number)))?;
    }
    log.finish(recorded.cwd).map(|()| unpacked)
}

struct Lines {
    source: BufReader<Box<dyn Read>>,
    number: u64,
    room: u64,
}

impl Lines {
    /// The next line that is not blank.
    fn next(&mut self) -> io::Result<Option<String>> {
        loop {
            let mut line = String::new();
            self.number += 1;
            let read = (&mut self.source).take(MAX_LINE_BYTES).read_line(&mut line);
            let size = read.map_err(|error| io::Error::other(format!("line {}: {error}", self.number)))? as u64;
            if size == MAX_LINE_BYTES {
                return Err(io::Error::other(format!("line {} is longer than any content can be", self.number)));
            }
            // Each line counts more, so that endless blank ones end soon too.
            let too_much = || io::Error::other("it unpacks to more than `maxStoreBytes` of the row `checkpoint-store`");
            self.room = self.room.checked_sub(size + 256).ok_or_else(too_much)?;
            match line.trim_start_matches('\u{feff}').trim() {
                _ if size == 0 => return Ok(None),
                "" => {}
                text => return Ok(Some(text.into())),
            }
        }
    }
}

impl Unpacked {
    fn add(&mut self, line: &str, log: &mut Log) -> io::Result<()> {
        #[derive(serde::Deserialize)]
        struct Numbered {
            seq: Option<u64>,
        }
        if serde_json::from_str::<Numbered>(line)?.seq.is_some() {
            let event = disarm(serde_json::from_str(line)?);
            if event.seq != log.projection.next_seq {
                return Err(io::Error::other(format!(
                    "event {} stands where {} should",
                    event.seq, log.projection.next_seq
                )));
            }
            self.images.extend(images(&event).into_iter().filter(|it| !self.images.contains(it)).collect::<Vec<_>>());
            return log.append(event);
        }
        match serde_json::from_str(line)? {
            Extra::Content(text) => drop(self.contents.put(&BASE64_STANDARD.decode(text).map_err(io::Error::other)?)?),
            Extra::Checkpoint(span) if self.spans.len() < MAX_CHECKPOINTS => self.spans.push(*span),
            Extra::Checkpoint(_) => return Err(io::Error::other("a file holds at most 100,000 checkpoints")),
        }
        Ok(())
    }
}

impl Log {
    fn create(logs: &dyn Store, header: &Header) -> io::Result<Self> {
        let writer = logs.create(header).map_err(io::Error::other)?;
        Ok(Self { writer, projection: Projection::default(), unwritten: String::new(), bytes: 0 })
    }

    fn append(&mut self, event: Event) -> io::Result<()> {
        self.projection.apply(&event)?;
        let line = serde_json::to_string(&event)?;
        self.unwritten.extend([&line, "\n"]);
        self.bytes += line.len();
        match self.unwritten.len() {
            _ if self.bytes > MAX_LOG_BYTES => Err(io::Error::other("a log to import may be at most 1 GiB")),
            ..0x10_0000 => Ok(()),
            _ => self.write(false),
        }
    }

    /// Ends an open turn, and drops the prompts that wait: they would run with this user's next one.
    fn finish(mut self, cwd: String) -> io::Result<()> {
        let discard = |target| {
            let count = Some(self.projection.queue(target).len()).filter(|&count| count > 0)?;
            Some(Event::new(&InboxSpliced {
                target,
                start: 0,
                removed_count: Some(count),
                inserted: vec![],
                discarded: true,
            }))
        };
        let mut last = self.projection.closing_events(EndReason::Interrupted);
        last.extend([Queue::NextTurn, Queue::NextStep].into_iter().filter_map(discard));
        last.extend([Event::new(&SessionImported { cwd }), Event::new(&SessionEndSeed { inherited: true })]);
        for event in last {
            self.append(Event { seq: self.projection.next_seq, time: now(), ..event })?;
        }
        self.write(true)
    }

    fn write(&mut self, rest: bool) -> io::Result<()> {
        let lines = std::mem::take(&mut self.unwritten);
        self.writer.append(&lines, self.projection.next_seq, rest).map_err(io::Error::other)
    }
}
