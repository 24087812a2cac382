//! The [`Store`] seam on files.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use dshd_protocol::Header;
use dshd_seams::{
    durable::sync_directory,
    store::{Lines, Reader, Result, Store, StoreError, Stored, Writer},
};

use crate::{
    frames::{self, Ending, Frames},
    layout::{Layout, failure, unescape},
    reader::{self, LogReader, line_count},
    writer::{Lock, LogWriter},
};

pub struct FileStore(Arc<Layout>);

impl FileStore {
    /// Keeps logs in `root`, and also reads upstream's in `upstream`.
    pub fn new(root: PathBuf, upstream: PathBuf) -> Self {
        Self(Arc::new(Layout { root, upstream }))
    }

    fn writer(&self, header: &Header, path: PathBuf, lock: Lock) -> LogWriter {
        let line = serde_json::to_string(header).expect("a header is plain JSON") + "\n";
        LogWriter::new(&header.id, path, self.0.clone(), lock, Some(line))
    }

    /// Copies upstream's log, which is left as it is. The copy appears whole or not at all.
    fn import(&self, id: &str, source: &Path) -> Result<()> {
        let their_lock = source.with_file_name("session.lock");
        let _theirs = File::open(&their_lock).ok().map(|file| Lock::take(id, file, &their_lock)).transpose()?;
        let (log, scratch) = (self.0.log(id), self.0.log(id).with_file_name("importing"));
        let lock = self.0.lock(id, &scratch, true)?;
        if self.0.find(id)?.0 == log {
            return fs::remove_file(&scratch).map_err(failure(&scratch));
        }
        lock.0.set_len(0).map_err(failure(&scratch))?;
        let (header, mut reader) = reader::open(id, source, 0)?;
        let (mut writer, mut next_seq) = (self.writer(&header, scratch.clone(), lock), 0);
        writer.append("", 0, false)?;
        while let Some(lines) = reader.next()? {
            lines.events(id).try_for_each(|event| event.map(drop))?;
            next_seq += line_count(&lines.text);
            writer.append(&lines.text, next_seq, false)?;
        }
        let directory = log.parent().expect("a log is in a directory");
        fs::rename(&scratch, &log).and_then(|()| sync_directory(directory)).map_err(failure(&log))
    }
}

fn stored(id: String, file: &fs::Metadata) -> Stored {
    let modified = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    Stored { id, bytes: file.len(), modified: modified.as_nanos() as u64 }
}

impl Store for FileStore {
    fn create(&self, header: &Header) -> Result<Box<dyn Writer>> {
        let (id, path) = (&header.id, self.0.log(&header.id));
        let exists = || StoreError::Exists(id.clone());
        if self.0.find(id).is_ok() {
            return Err(exists());
        }
        let lock = self.0.lock(id, &path, true)?;
        if lock.0.metadata().map_err(failure(&path))?.len() > 0 {
            return Err(exists());
        }
        Ok(Box::new(self.writer(header, path, lock)))
    }

    fn open(&self, id: &str, visit: &mut dyn FnMut(Lines) -> Result<()>) -> Result<(Header, Box<dyn Writer>)> {
        let ((found, _), path) = (self.0.find(id)?, self.0.log(id));
        if found != path {
            self.import(id, &found)?;
        }
        let lock = self.0.lock(id, &path, false)?;
        let (header, mut reader) = LogReader::new(id, lock.0.try_clone().map_err(failure(&path))?)?;
        while let Some(lines) = reader.next()? {
            visit(lines)?;
        }
        let mut writer = LogWriter::new(id, path.clone(), self.0.clone(), lock, None);
        writer.resume(reader.tail.as_ref().expect("the end was reached"), reader.next_seq()).map_err(failure(&path))?;
        Ok((header, Box::new(writer)))
    }

    fn read(&self, id: &str, seq: u64) -> Result<(Header, Box<dyn Reader>)> {
        reader::open(id, &self.0.find(id)?.0, seq)
    }

    fn count(&self, id: &str) -> Result<u64> {
        let (path, _) = self.0.find(id)?;
        if path == self.0.log(id) {
            return LogReader::new(id, File::open(&path).map_err(failure(&path))?)?.1.count();
        }
        let ((_, mut reader), mut count) = (reader::open(id, &path, 0)?, 0);
        while let Some(lines) = reader.next()? {
            count += line_count(&lines.text);
        }
        Ok(count)
    }

    fn salvage(&self, id: &str, visit: &mut dyn FnMut(&str)) -> Result<Vec<String>> {
        let (path, _) = self.0.find(id)?;
        let mut problems = Vec::new();
        let mut salvage = || {
            if path.extension().is_some_and(|extension| extension == "jsonl") {
                String::from_utf8_lossy(&fs::read(&path)?).lines().for_each(&mut *visit);
                return Ok(());
            }
            let mut frames = Frames::new(File::open(&path)?);
            frames.start_at(0)?;
            loop {
                let frame = frames.next()?;
                frame.text.lines().for_each(&mut *visit);
                match frame.ending {
                    Ending::Finished => {}
                    Ending::Open { .. } => return Ok(()),
                    Ending::Damaged { at, problem } => {
                        problems.push(reader::describe(at, problem));
                        let Some(next) = frames.find(at + 1, &[frames::MAGIC])? else { return Ok(()) };
                        frames.start_at(next)?;
                    }
                }
            }
        };
        salvage().map_err(failure(&path))?;
        Ok(problems)
    }

    fn list(&self) -> Result<Vec<Stored>> {
        let describe = |(path, file): (PathBuf, fs::Metadata)| {
            let name = path.parent()?.file_name()?.to_str()?;
            let id = unescape(name).or_else(|| Some(reader::open(name, &path, 0).ok()?.0.id))?;
            Some(stored(id, &file))
        };
        Ok(self.0.all().filter_map(describe).collect())
    }

    fn stat(&self, id: &str) -> Result<Stored> {
        Ok(stored(id.into(), &self.0.find(id)?.1))
    }

    fn delete(&self, id: &str) -> Result<()> {
        self.0.find(id)?;
        self.0.remove(id)
    }

    fn directories(&self) -> Vec<PathBuf> {
        vec![self.0.root.clone(), self.0.upstream.clone()]
    }
}
