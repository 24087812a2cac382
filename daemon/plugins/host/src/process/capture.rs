//! Keeps the end of a stream in memory, and its start in a file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use dshd_seams::shell::{Captured, Spill};
use dshd_seams::subprocess::Reader;
use tokio::io::AsyncReadExt;

const MAX_SPILL: usize = 32 << 20;

type SpillDir<'a> = &'a (dyn Fn() -> Option<PathBuf> + Sync);

pub struct Capture {
    /// Until it has ended.
    pub stream: Option<Reader>,
    limit: usize,
    tail: Vec<u8>,
    /// How many bytes came before `tail`.
    dropped: usize,
    spill: Option<(File, Spill)>,
}

impl Capture {
    pub fn new(stream: Option<Reader>, limit: usize) -> Self {
        Self { stream, limit, tail: Vec::new(), dropped: 0, spill: None }
    }

    /// Reads to the end. Cancelling it loses nothing.
    pub async fn read(&mut self, spill_dir: SpillDir<'_>) {
        while let Some(stream) = &mut self.stream {
            self.tail.reserve(4096);
            if !matches!(stream.read_buf(&mut self.tail).await, Ok(1..)) {
                self.stream = None;
            } else if self.tail.len() / 4 > self.limit {
                self.shed(spill_dir);
            }
        }
    }

    pub fn finish(mut self, spill_dir: SpillDir) -> Captured {
        // A background process would die of SIGPIPE at its next line if nobody read on.
        if let Some(mut stream) = self.stream.take() {
            tokio::spawn(async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await });
        }
        self.shed(spill_dir);
        let truncated = self.dropped > 0;
        if truncated {
            self.save(self.tail.len());
        }
        let is_continuation = |byte: &&u8| truncated && **byte & 0xc0 == 0x80;
        let start = self.tail.iter().take(3).take_while(is_continuation).count();
        let text = String::from_utf8_lossy(&self.tail[start..]).into_owned();
        Captured { text, truncated, spill: self.spill.map(|(_, spill)| spill) }
    }

    fn shed(&mut self, spill_dir: SpillDir) {
        let excess = self.tail.len().saturating_sub(self.limit);
        if excess > 0 && self.dropped == 0 {
            let create =
                |dir| tempfile::Builder::new().prefix("output-").suffix(".log").tempfile_in(dir).ok()?.keep().ok();
            self.spill = spill_dir().and_then(create).map(|(file, path)| (file, Spill { path, complete: true }));
        }
        self.save(excess);
        self.tail.drain(..excess);
        self.dropped += excess;
    }

    fn save(&mut self, count: usize) {
        if let Some((file, spill)) = self.spill.as_mut().filter(|(_, spill)| spill.complete) {
            let fitting = count.min(MAX_SPILL - self.dropped);
            spill.complete = file.write_all(&self.tail[..fitting]).is_ok() && fitting == count;
        }
    }
}
