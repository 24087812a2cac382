//! tests/e2b/fake.py, whose sandboxes have a world's environment.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use super::{Process, World};

pub const E2B_KEY: &str = "e2b_0123456789abcdef";
pub const E2B_FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2b");

pub struct FakeE2b {
    pub url: String,
    pub process: Process,
    journal: PathBuf,
}

impl World {
    pub fn fake_e2b(&self) -> FakeE2b {
        let (journal, mut command) = (self.root.join("e2b-journal"), Command::new("python3"));
        command.arg(format!("{E2B_FIXTURES}/fake.py")).arg(E2B_KEY).arg(&journal).env_clear().envs(&self.env);
        let mut process = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let url = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        FakeE2b { url, process, journal }
    }

    /// Points every address of E2B at the fake.
    pub fn with_e2b(self, fake: &FakeE2b) -> Self {
        self.with_env("E2B_API_URL", &fake.url).with_env("E2B_SANDBOX_URL", &fake.url).with_env("E2B_API_KEY", E2B_KEY)
    }
}

impl FakeE2b {
    /// The requests so far, as `METHOD /path`.
    pub fn requests(&self) -> Vec<String> {
        std::fs::read_to_string(&self.journal).unwrap_or_default().lines().map(String::from).collect()
    }

    pub fn count(&self, part: &str) -> usize {
        self.requests().iter().filter(|request| format!("{request}\n").contains(part)).count()
    }
}

impl Drop for FakeE2b {
    /// At the end of its stdin it kills its sandboxes.
    fn drop(&mut self) {
        self.process.wait();
    }
}
