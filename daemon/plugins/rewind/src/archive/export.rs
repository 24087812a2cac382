//! Writes the file.

use std::{
    collections::{BTreeSet, HashSet},
    io::{self, BufWriter, Write},
    path::Path,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use dshd_protocol::{
    Error, ErrorKind,
    methods::{Exported, SessionExport},
};
use dshd_seams::{attachments::Attachments, blocking, caller::Caller};
use serde::Serialize;
use tempfile::NamedTempFile;

use super::{Extra, disarm, images, trees::Copier};
use crate::{
    files::{self, is_secret},
    plan::{Past, describe_gap, gap},
    recording::Recording,
    store::{Checkpoints, Id, refusal},
};

struct Archive {
    out: BufWriter<zstd::Encoder<'static, NamedTempFile>>,
    written: HashSet<Id>,
}

pub async fn run(store: Arc<Checkpoints>, caller: Arc<dyn Caller>, params: SessionExport) -> Result<Exported, Error> {
    let (id, path) = (params.session_id, caller.path(params.path.as_ref()));
    if path.symlink_metadata().is_ok() {
        return Err(ErrorKind::AlreadyExists.error(format!("{} exists; name a new file", path.display())));
    }
    let recording = Recording::load(&store.logs, &id).await?;
    let failed = |error: io::Error| match refusal(error) {
        Error { kind: ErrorKind::Storage, message } => {
            ErrorKind::Storage.error(format!("cannot write {}: {message}", path.display()))
        }
        other => other,
    };
    let (logs, session, target) = (store.logs.clone(), id.clone(), path.clone());
    let begun = blocking(move || {
        let (mut archive, mut events, mut shown) = (Archive::beside(&target)?, 0, Vec::new());
        let of_log = |error| io::Error::other(Error::from(error));
        let (header, mut reader) = logs.read(&session, 0).map_err(of_log)?;
        archive.line(&header)?;
        while let Some(lines) = reader.next().map_err(of_log)? {
            for event in lines.events(&session) {
                let event = disarm(event.map_err(of_log)?);
                shown.extend(images(&event));
                archive.line(&event)?;
                events += 1;
            }
        }
        Ok((archive, events, shown))
    });
    let (mut archive, events, shown) = begun.await.map_err(failed)?;
    let attachments = if shown.is_empty() { None } else { caller.open(&id).await?.ctx().get::<dyn Attachments>() };

    let (cwd, target) = (recording.header.cwd.clone(), path.clone());
    let finished = store.with(&cwd, move |store, shelf| {
        let mut warnings = mentioned_secrets(&recording);
        for image in &shown {
            match attachments.as_ref().map(|attachments| attachments.load(image)) {
                Some(Ok(bytes)) => drop(archive.content(&bytes)?),
                _ => warnings.push(format!("the image {} is missing", image.attachment_id)),
            }
        }
        let past = Past::open(store, shelf, &recording.header.cwd)?;
        let spans = past.of(&id, |span| span.rewind.is_none())?;
        warnings.extend(recording.turns.iter().filter_map(|turn| Some(describe_gap(turn, &gap(turn, &spans)?))));
        let mut sink = |content: &[u8]| archive.content(content);
        let mut copier = Copier::new(&past.objects, &store.config, &mut sink);
        let spans = spans.into_iter().map(|span| copier.span(span)).collect::<io::Result<Vec<_>>>()?;
        let withheld = copier.withheld.into_iter().collect();
        spans.into_iter().try_for_each(|span| archive.line(&Extra::Checkpoint(span.into())))?;
        Ok(Exported { path: files::name(&target), bytes: archive.finish(&target)?, events, withheld, warnings })
    });
    finished.await.map_err(failed)
}

/// The conversation cannot be edited without spoiling its digests, so the user is told where to look.
fn mentioned_secrets(recording: &Recording) -> Vec<String> {
    let calls = recording.turns.iter().flat_map(|turn| &turn.calls);
    let words = calls.flat_map(|call| call.arguments.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)));
    // `process.env` is no file.
    let names: BTreeSet<_> = words.filter(|word| is_secret(word.as_ref()) && *word != "process.env").collect();
    let warn = |name| format!("a tool call names {name}, so the conversation may hold what is in it");
    names.into_iter().take(20).map(warn).collect()
}

impl Archive {
    fn beside(path: &Path) -> io::Result<Self> {
        let mut encoder = zstd::Encoder::new(NamedTempFile::new_in(path.parent().unwrap_or(path))?, 3)?;
        encoder.include_checksum(true)?;
        Ok(Self { out: BufWriter::new(encoder), written: HashSet::new() })
    }

    fn line(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.out, value)?;
        self.out.write_all(b"\n")
    }

    fn content(&mut self, content: &[u8]) -> io::Result<Id> {
        let id = Id::of(content);
        if self.written.insert(id) {
            self.line(&Extra::Content(BASE64_STANDARD.encode(content)))?;
        }
        Ok(id)
    }

    fn finish(self, path: &Path) -> io::Result<u64> {
        let file = self.out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        file.as_file().sync_all()?;
        Ok(file.persist_noclobber(path)?.metadata()?.len())
    }
}
