//! Runs oxc in a process of its own.
//!
//! It recurses without a limit and backtracks, so a line of nested brackets can overflow any stack or keep it busy
//! for years. Neither can be caught or stopped within the daemon.

use std::{
    io::{self, Write},
    process::{Command, Stdio},
};

use nix::sys::resource::{Resource, setrlimit};

use crate::{Error, Form, JavaScript, strip};

const FLAG: &str = "--strip-typescript";
pub const MAX_BYTES: usize = 4 << 20;
const MAX_SECONDS: u64 = 5;
const MAX_MEMORY: u64 = 1 << 30;

/// Call this first in `main`. If this process was started as the helper, it does that work and exits.
pub fn serve_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == FLAG) {
        std::process::exit(serve().is_err().into());
    }
}

fn serve() -> io::Result<()> {
    for (resource, most) in
        [(Resource::RLIMIT_CPU, MAX_SECONDS), (Resource::RLIMIT_AS, MAX_MEMORY), (Resource::RLIMIT_CORE, 0)]
    {
        // It fails only if the limit is lower already.
        let _ = setrlimit(resource, most, most);
    }
    let (form, source): (Form, String) = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let mut stdout = io::stdout();
    stdout.write_all(&serde_json::to_vec(&strip(&source, form))?)?;
    stdout.flush()
}

pub fn ask(source: &str, form: Form) -> Result<JavaScript, Error> {
    if source.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let answer = exchange(source, form).map_err(|error| Error::Unavailable(error.to_string()))?;
    serde_json::from_slice(&answer).unwrap_or(Err(Error::TooComplex))
}

fn exchange(source: &str, form: Form) -> io::Result<Vec<u8>> {
    // On Linux, this is still the running program after an upgrade has replaced its file.
    let own = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(own);
    command.arg(FLAG).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let (request, mut helper) = (serde_json::to_vec(&(form, source))?, command.spawn()?);
    let sent = helper.stdin.take().expect("it is piped").write_all(&request);
    let output = helper.wait_with_output();
    sent.and(output).map(|output| output.stdout)
}
