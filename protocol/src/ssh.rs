//! Running one of our programs on another machine.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt};

/// A shell that ssh starts reads no profile, so it may lack the places where users install programs.
pub const EXTEND_PATH: &str = r#"PATH="$PATH:$HOME/.local/bin:$HOME/.cargo/bin:/usr/local/bin""#;

/// How much a login script may print before our program starts.
const MAX_NOISE: u64 = 1 << 20;
const MAX_LAST_WORDS: usize = 2048;

/// One word for a POSIX shell.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The same, but a leading `~` stands for the home directory.
pub fn quote_path(path: &str) -> String {
    match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!(r#""$HOME"{}"#, quote(rest)),
        None => quote(path),
    }
}

/// The last arguments of an `ssh` that runs `script` with `sh`, whatever the login shell is, on plain pipes.
pub fn arguments(host: &str, script: &str) -> Vec<String> {
    let options = ["-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "--", host];
    options.into_iter().map(String::from).chain([format!("exec sh -c {}", quote(script))]).collect()
}

/// Reads up to `mark`, and gives the rest of its line. `None`: the program did not start.
pub async fn greeting(source: impl AsyncBufRead + Unpin, mark: &str) -> io::Result<Option<String>> {
    let (mut source, mut line) = (source.take(MAX_NOISE), Vec::new());
    while source.read_until(b'\n', &mut line).await? > 0 {
        if let Some((_, rest)) = String::from_utf8_lossy(&line).split_once(mark) {
            return Ok(Some(rest.trim_end_matches('\n').into()));
        }
        line.clear();
    }
    Ok(None)
}

/// Reads a program's stderr to its end, and gives the last of it.
pub async fn last_words(mut stderr: impl AsyncRead + Unpin) -> String {
    let mut tail = Vec::new();
    while let Ok(1..) = stderr.read_buf(&mut tail).await {
        tail.drain(..tail.len().saturating_sub(MAX_LAST_WORDS));
    }
    String::from_utf8_lossy(&tail).trim().into()
}
