//! The runtimes under comparison, each on its own stdio protocol.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex},
    time::Instant,
};

use serde_json::json;

use crate::{
    model::{self, Model, Part, Reply, Request, text},
    rig::{Process, Scratch, Wire, median, ms, ours},
};

#[derive(Clone)]
pub struct Contender {
    pub name: &'static str,
    program: PathBuf,
}

pub struct Agent {
    pub wire: Wire,
    pub process: Process,
    is_codex: bool,
    ws: PathBuf,
}

/// The peers that are installed, then ourselves. `$DSH_BENCH_UPSTREAM` and `$DSH_BENCH_CODEX` name their programs.
pub fn contenders() -> Vec<Contender> {
    let children = |directory: PathBuf| directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let pythons = children(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/counterparts/upstream-sdk/lib"));
    let mut installed =
        pythons.flat_map(|python| children(python.join("site-packages/deepseek_harness_runtime/runtime")));
    let named = |variable| std::env::var_os(variable).map(PathBuf::from);
    let upstream =
        named("DSH_BENCH_UPSTREAM").or_else(|| installed.find(|file| file.to_string_lossy().ends_with("-linux-x64")));
    let all = [("upstream", upstream), ("codex", named("DSH_BENCH_CODEX")), ("dshd", Some(ours("dsh")))];
    all.into_iter()
        .filter_map(|(name, program)| Some(Contender { name, program: program.filter(|file| file.exists())? }))
        .collect()
}

impl Contender {
    pub fn launch(&self, scratch: &Scratch, url: &str) -> Agent {
        let (mut command, is_codex) = (scratch.command(&self.program, url), self.name == "codex");
        if is_codex {
            command.env("CODEX_HOME", &scratch.home).arg("app-server");
            let route = format!("model_providers.local={{name='local',base_url='{url}/v1',wire_api='responses'}}");
            let quiet = ["apps", "plugins", "remote_plugin", "shell_snapshot", "enable_request_compression"];
            let settings = "model='local' model_provider='local' model_context_window=100000000 approval_policy='never' \
                sandbox_mode='workspace-write' allow_login_shell=false web_search='disabled' analytics.enabled=false";
            let settings = settings
                .split(' ')
                .map(String::from)
                .chain([route])
                .chain(quiet.map(|it| format!("features.{it}=false")));
            command.args(settings.flat_map(|setting| ["-c".into(), setting]));
        } else {
            command.args(["--profile", "sdk"]);
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut wire = Wire::new(child.stdout.take().unwrap(), child.stdin.take().unwrap());
        if is_codex {
            wire.call("initialize", json!({"clientInfo": {"name": "bench", "version": "1"}}));
            wire.write(json!({"method": "initialized"}));
        } else {
            wire.call(
                "initialize",
                json!({"cwd": scratch.ws, "provider": "deepseek-official", "model": "deepseek-v4-flash"}),
            );
        }
        Agent { wire, process: Process(child), is_codex, ws: scratch.ws.clone() }
    }

    pub fn shell(&self, command: &str) -> Part {
        if self.name == "codex" { model::call("exec_command", json!({"cmd": command})) } else { model::bash(command) }
    }
}

impl Agent {
    pub fn open(&mut self) -> String {
        match self.is_codex {
            true => self.wire.call("thread/start", json!({"cwd": self.ws}))["thread"]["id"].as_str().unwrap().into(),
            false => format!("session-{:x}", fastrand::u64(..)),
        }
    }

    pub fn resume(&mut self, session: &str) {
        match self.is_codex {
            true => self.wire.call("thread/resume", json!({"threadId": session, "excludeTurns": true})),
            false => self.wire.call("session/resume", json!({"sessionId": session})),
        };
    }

    pub fn prompt(&mut self, session: &str) {
        match self.is_codex {
            true => self
                .wire
                .send("turn/start", json!({"threadId": session, "input": [{"type": "text", "text": "Go on."}]})),
            false => self.wire.prompt(session),
        }
    }

    /// One turn in a new session, whose id it returns.
    pub fn run(&mut self) -> String {
        let session = self.open();
        self.prompt(&session);
        self.wire.finish(1);
        session
    }

    pub fn stop(mut self) {
        self.wire.hang_up();
    }
}

/// A model that makes one call a step, and times each gap from its answer to the next request.
pub struct Stepper {
    pub model: Model,
    log: Arc<Mutex<Vec<Timing>>>,
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub began: Instant,
    pub arrived: Instant,
    answered: Instant,
}

impl Stepper {
    /// `step` gives the call of a step, and a text that its result must hold.
    pub fn new(count: usize, step: impl Fn(usize) -> (Part, String) + Send + Sync + 'static) -> Self {
        let log = Arc::<Mutex<Vec<Timing>>>::default();
        let timings = log.clone();
        let model = Model::unrecorded(move |request: &Request| {
            let number = timings.lock().unwrap().len();
            // The last request holds every result, so a long history is parsed only once.
            if number == count {
                let results = request.results();
                assert!(results.len() >= count, "{count} steps gave {} results", results.len());
                for (number, result) in results[results.len() - count..].iter().enumerate() {
                    assert!(result.contains(&step(number).1), "step {number} failed: {result}");
                }
            }
            let body = request.encode(&[if number < count { step(number).0 } else { text("Done.") }]);
            timings.lock().unwrap().push(Timing {
                began: request.began,
                arrived: request.arrived,
                answered: Instant::now(),
            });
            Reply::sse(body)
        });
        Self { model, log }
    }

    pub fn last(&self) -> Timing {
        *self.log.lock().unwrap().last().unwrap()
    }

    /// The median of these steps, to the moment that `end` picks.
    pub fn step_ms(&self, steps: std::ops::Range<usize>, end: fn(&Timing) -> Instant) -> f64 {
        let log = self.log.lock().unwrap();
        median(steps.map(|step| ms(end(&log[step + 1]) - log[step].answered)))
    }
}

/// A row for each figure, a column for each contender, and our ratio to the better peer. Each is the median of rounds.
pub fn compare(contenders: &[Contender], rounds: usize, measure: impl Fn(&Contender) -> Vec<(String, f64)>) {
    let runs: Vec<Vec<_>> = (0..rounds).map(|_| contenders.iter().map(&measure).collect()).collect();
    for (row, (what, _)) in runs[0][0].iter().enumerate() {
        let figures: Vec<_> =
            (0..contenders.len()).map(|column| median(runs.iter().map(|run| run[column][row].1))).collect();
        let cells: String =
            contenders.iter().zip(&figures).map(|(who, figure)| format!("{:>10} {figure:<9.2}", who.name)).collect();
        let (ours, peers) = figures.split_last().unwrap();
        let ratio = peers.iter().copied().reduce(f64::min).map(|best| format!("{:.1}x", best / ours));
        println!("{what:48}{cells}{}", ratio.unwrap_or_default());
    }
}
