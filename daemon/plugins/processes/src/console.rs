//! A running program whose output is kept for later.

use std::{sync::Arc, time::Duration};

use dshd_seams::{
    sandbox::Policy,
    subprocess::{Child, Exit, Process, Reader, Status, Writer},
    tools::ToolError,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::watch,
};

/// Between this and twice this much of the end of the output is kept.
const KEPT: usize = 256 << 10;
/// How long to read on after the program has ended, since a descendant may hold the stream open.
const LAST_WORDS: Duration = Duration::from_millis(100);
const INPUT_LIMIT: Duration = Duration::from_secs(10);

/// Dropping it stops the program.
pub struct Console {
    pub process: Arc<dyn Process>,
    pub screen: watch::Sender<Screen>,
    input: tokio::sync::Mutex<Option<Writer>>,
}

/// Positions count the bytes since the program began.
#[derive(Default)]
pub struct Screen {
    bytes: Vec<u8>,
    start: usize,
    /// The first of what came after [`Console::mark`], however much follows.
    pub head: Vec<u8>,
    head_limit: usize,
    pub exit: Option<Exit>,
}

impl Console {
    pub fn new(Child { stdin, stdout, stderr, process }: Child) -> Self {
        let (process, screen) = (Arc::<dyn Process>::from(process), watch::Sender::new(Screen::default()));
        let (ending, viewer) = (process.clone(), screen.clone());
        tokio::spawn(async move {
            let mut reading = std::pin::pin!(async { tokio::join!(copy(stdout, &screen), copy(stderr, &screen)) });
            let (exit, is_read) = tokio::select! {
                exit = ending.wait() => (exit, tokio::time::timeout(LAST_WORDS, &mut reading).await.is_ok()),
                _ = &mut reading => (ending.wait().await, true),
            };
            drop(ending);
            screen.send_modify(|screen| screen.exit = Some(exit));
            if !is_read {
                reading.await;
            }
        });
        Self { process, screen: viewer, input: stdin.into() }
    }

    /// Keeps the next `limit` bytes as the screen's head, and returns their position.
    pub fn mark(&self, limit: usize) -> usize {
        self.screen.send_modify(|screen| (screen.head, screen.head_limit) = (Vec::new(), limit));
        self.screen.borrow().end()
    }

    pub async fn write(&self, text: &str) -> Result<(), ToolError> {
        let write = async {
            let mut input = self.input.lock().await;
            input.as_mut()?.write_all(text.as_bytes()).await.ok()
        };
        let written = tokio::time::timeout(INPUT_LIMIT, write).await.ok().flatten();
        written.ok_or_else(|| ToolError::new("the program has ended, or does not read its input"))
    }

    /// Waits until `done`, or until the program has ended.
    pub async fn until(&self, mut done: impl FnMut(&Screen) -> bool) {
        let _ = self.screen.subscribe().wait_for(|screen| screen.exit.is_some() || done(screen)).await;
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.process.stop();
    }
}

async fn copy(stream: Option<Reader>, screen: &watch::Sender<Screen>) {
    let (Some(mut stream), mut buffer) = (stream, vec![0; 16 << 10]) else { return };
    while let Ok(count @ 1..) = stream.read(&mut buffer).await {
        screen.send_modify(|screen| {
            screen.head.extend(buffer[..count].iter().take(screen.head_limit - screen.head.len()));
            screen.bytes.extend(&buffer[..count]);
            if screen.bytes.len() > 2 * KEPT {
                screen.start += screen.bytes.drain(..screen.bytes.len() - KEPT).count();
            }
        });
    }
}

impl Screen {
    pub fn end(&self) -> usize {
        self.start + self.bytes.len()
    }

    /// What is still kept from `position` on.
    pub fn since(&self, position: usize) -> &[u8] {
        &self.bytes[position.saturating_sub(self.start)..]
    }

    /// At most the last `limit` bytes from `position` on, as plain text, with a note of what is left out.
    pub fn text(&self, position: usize, limit: usize) -> String {
        let from = position.max(self.start).max(self.end().saturating_sub(limit));
        let note = (from > position).then(|| format!("[{} earlier bytes are left out]\n", from - position));
        note.unwrap_or_default() + &plain(self.since(from))
    }
}

/// Without escape codes, and with only the last of the texts that were written over each other on a line.
pub fn plain(bytes: &[u8]) -> String {
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).to_string();
    text.split('\n')
        .map(|line| line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or(""))
        .collect::<Vec<_>>()
        .join("\n")
}

/// How a program ended, with what the sandbox took back.
pub fn ending(Exit { status, undone }: &Exit) -> String {
    let status = match status {
        Status::Code(code) => format!("exit code: {code}"),
        Status::Signal { name, .. } => format!("signal: {name}"),
        Status::Lost(why) => why.clone(),
    };
    undone.iter().fold(status, |text, change| format!("{text}; sandbox: {change}"))
}

/// Whether a shell that was started under `old` may do more than the session may now.
pub fn exceeds(old: &Policy, now: &Policy) -> bool {
    old.mode > now.mode || (now.is_confined() && old.network && !now.network)
}

/// `text`, and then `marker` on a line of its own.
pub fn marked(mut text: String, marker: &str) -> String {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text + marker
}
