//! Appends to a log. A frame stays open across syncs, so that each batch is compressed against those before it.

use std::{
    fs::{File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use dshd_seams::{
    durable::sync_directory,
    store::{Result, StoreError, Writer},
};
use xxhash_rust::xxh64::Xxh64;
use zstd::zstd_safe::{CCtx, CParameter, InBuffer, OutBuffer, zstd_sys::ZSTD_EndDirective};

use crate::{
    frames::{Ending, Frame},
    layout::{Layout, failure},
    reader::line_count,
    trailer::Trailer,
};

/// A frame ends after this much text, which bounds what a reader holds and what one damaged byte can cost.
const FRAME_TEXT: usize = 1 << 20;
/// An empty raw block that is marked as the last.
const LAST_BLOCK: [u8; 3] = [1, 0, 0];

pub struct LogWriter {
    id: String,
    path: PathBuf,
    layout: Arc<Layout>,
    /// Open and locked, except at rest.
    file: Option<Lock>,
    /// The header line, until it has been written.
    header: Option<String>,
    written: Position,
    /// Continues the open frame. Without it, as after a failed write, that frame is finished and another begun.
    encoder: Option<CCtx<'static>>,
}

#[derive(Clone, Default)]
struct Position {
    len: u64,
    next_seq: u64,
    frame: Option<OpenFrame>,
}

#[derive(Clone)]
struct OpenFrame {
    start: u64,
    first_seq: u64,
    text_len: usize,
    checksum: Xxh64,
}

/// An exclusive `flock`, which dies with its process.
pub struct Lock(pub File);

impl Lock {
    pub fn take(id: &str, file: File, path: &Path) -> Result<Self> {
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(id.into())),
            Err(TryLockError::Error(error)) => Err(failure(path)(error)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}

impl LogWriter {
    pub fn new(id: &str, path: PathBuf, layout: Arc<Layout>, file: Lock, header: Option<String>) -> Self {
        Self { id: id.into(), path, layout, file: Some(file), header, written: Position::default(), encoder: None }
    }

    /// Goes on after `tail`, the frame that the file ends in. A torn write is moved to a file beside the log.
    pub fn resume(&mut self, tail: &Frame, next_seq: u64) -> io::Result<()> {
        let (Some(Lock(file)), Ending::Open { whole }) = (&self.file, &tail.ending) else {
            unreachable!("a locked log was read to its end")
        };
        let mut torn = vec![0; (file.metadata()?.len() - whole).min(FRAME_TEXT as u64) as usize];
        if !torn.is_empty() {
            file.read_exact_at(&mut torn, *whole)?;
            let aside = self.path.with_file_name(format!("torn-{whole}.bin"));
            tracing::warn!("session {:?} ended in a torn write, which is now in {}", self.id, aside.display());
            std::fs::write(aside, torn)?;
            file.set_len(*whole)?;
        }
        let frame = (!tail.text.is_empty()).then(|| {
            let mut frame = OpenFrame::new(tail.start, next_seq - line_count(&tail.text));
            frame.add(&tail.text);
            frame
        });
        self.written = Position { len: *whole, next_seq, frame };
        Ok(())
    }

    /// The bytes that add `lines`, and the position after them.
    fn encode(&mut self, mut lines: &str, rest: bool) -> (Vec<u8>, Position) {
        let (mut bytes, mut next) = (Vec::new(), self.written.clone());
        if self.encoder.is_none() {
            next.finish(&mut bytes);
        }
        if let Some(header) = &self.header {
            next.add(&mut self.encoder, header, &mut bytes);
            next.finish(&mut bytes);
        }
        while !lines.is_empty() {
            let room = FRAME_TEXT - next.frame.as_ref().map_or(0, |frame| frame.text_len);
            let cut = lines.as_bytes().get(room..).and_then(|beyond| memchr::memchr(b'\n', beyond));
            let (part, later) = lines.split_at(cut.map_or(lines.len(), |at| room + at + 1));
            next.add(&mut self.encoder, part, &mut bytes);
            next.next_seq += line_count(part);
            if part.len() >= room {
                next.finish(&mut bytes);
            }
            lines = later;
        }
        if rest {
            next.finish(&mut bytes);
        }
        next.len += bytes.len() as u64;
        (bytes, next)
    }

    fn write(&self, file: &File, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, self.written.len)?;
        file.sync_data()?;
        // A new file is durable only with the entries that lead to it.
        let mut directories = self.path.ancestors().skip(1).take(if self.header.is_some() { 2 } else { 0 });
        directories.try_for_each(sync_directory)
    }
}

impl Writer for LogWriter {
    fn append(&mut self, lines: &str, next_seq: u64, rest: bool) -> Result<()> {
        if lines.is_empty() && self.file.is_none() {
            return Ok(());
        }
        self.claim()?;
        let (bytes, next) = self.encode(lines, rest);
        debug_assert_eq!(next.next_seq, next_seq);
        let Lock(file) = self.file.as_ref().expect("just claimed");
        if !bytes.is_empty()
            && let Err(error) = self.write(file, &bytes)
        {
            let _ = file.set_len(self.written.len);
            self.encoder = None;
            return Err(self.layout.write_failure(&self.path, error));
        }
        (self.written, self.header) = (next, None);
        if rest {
            (self.file, self.encoder) = (None, None);
        }
        Ok(())
    }

    fn claim(&mut self) -> Result<()> {
        if self.file.is_none() {
            let lock = self.layout.lock(&self.id, &self.path, false)?;
            if lock.0.metadata().map_err(failure(&self.path))?.len() != self.written.len {
                return Err(StoreError::Outdated(self.id.clone()));
            }
            self.file = Some(lock);
        }
        Ok(())
    }
}

impl OpenFrame {
    fn new(start: u64, first_seq: u64) -> Self {
        Self { start, first_seq, text_len: 0, checksum: Xxh64::new(0) }
    }

    fn add(&mut self, text: &str) {
        self.text_len += text.len();
        self.checksum.update(text.as_bytes());
    }
}

impl Position {
    /// Compresses `text` to whole blocks at the end of `bytes`, which are to be written at `self.len`.
    fn add(&mut self, encoder: &mut Option<CCtx<'static>>, text: &str, bytes: &mut Vec<u8>) {
        let encoder = encoder.get_or_insert_with(new_encoder);
        let frame = self.frame.get_or_insert_with(|| {
            encoder.reset(zstd::zstd_safe::ResetDirective::SessionOnly).expect("a session reset cannot fail");
            OpenFrame::new(self.len + bytes.len() as u64, self.next_seq)
        });
        frame.add(text);
        let mut input = InBuffer::around(text.as_bytes());
        loop {
            bytes.reserve(text.len() / 2 + 256);
            let len = bytes.len();
            let mut output = OutBuffer::around_pos(bytes, len);
            let unwritten = encoder.compress_stream2(&mut output, &mut input, ZSTD_EndDirective::ZSTD_e_flush);
            if unwritten.expect("compression fails only for want of memory") == 0 {
                break;
            }
        }
    }

    /// Ends the open frame by hand, so that no encoder is needed for a frame that another process began.
    fn finish(&mut self, bytes: &mut Vec<u8>) {
        if let Some(OpenFrame { start, first_seq, checksum, .. }) = self.frame.take() {
            bytes.extend(LAST_BLOCK);
            bytes.extend((checksum.digest() as u32).to_le_bytes());
            bytes.extend(Trailer { start, first_seq, next_seq: self.next_seq }.encode(self.len + bytes.len() as u64));
        }
    }
}

/// Every running session holds one, so its tables are small.
fn new_encoder() -> CCtx<'static> {
    use CParameter::*;
    let mut encoder = CCtx::create();
    for parameter in [CompressionLevel(3), WindowLog(18), HashLog(13), ChainLog(13), ChecksumFlag(true)] {
        encoder.set_parameter(parameter).expect("the parameter is in range");
    }
    encoder
}
