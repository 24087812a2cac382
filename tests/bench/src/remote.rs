//! Steps on a worker behind a pipe, beside the same steps here, and what they cost on a slow link.

use std::{
    fs,
    io::{Read, Write},
    process::{Command, Stdio},
    sync::mpsc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    agents::{Stepper, contenders},
    model::{Part, bash, call},
    rig::{Scratch, ms, ours, show, source_text},
};

const STEPS: usize = 20;
const KINDS: [&str; 7] = ["read", "edit", "write", "glob", "grep", "bash", "bash with 5 MB of output"];
/// The slow link's round trip.
const LATENCY: Duration = Duration::from_millis(50);

fn step(number: usize) -> (Part, String) {
    let (name, needle) = (format!("f{}.rs", number % STEPS), format!("needle_{}_", number % STEPS));
    match KINDS[number / STEPS] {
        "read" => (call("read", json!({"file_path": name})), needle),
        "edit" => {
            (call("edit", json!({"file_path": name, "old_string": "// needle", "new_string": "/// needle"})), name)
        }
        "write" => (call("write", json!({"file_path": format!("{name}.new"), "content": "x"})), "Created".into()),
        "glob" => (call("glob", json!({"pattern": name})), name),
        "grep" => (call("grep", json!({"pattern": needle})), needle),
        "bash" => (bash(&format!("cat {name}")), needle),
        _ => (bash(&format!("yes | head -c 5M; echo {needle}")), needle),
    }
}

/// The time to the first request, and then that of each kind of step.
fn measure(config: Value) -> Vec<f64> {
    let scratch = Scratch::new();
    for file in 0..STEPS {
        fs::write(
            scratch.ws.join(format!("f{file}.rs")),
            format!("// needle_{file}_\n{}", source_text(file as u64, 4000)),
        )
        .unwrap();
    }
    let patch = json!([{"id": "remote", "config": config}, {"id": "bash-sandbox", "config": {"maxOutputBytes": 8000}}]);
    fs::write(scratch.home.join("cordis.patch.yml"), patch.to_string()).unwrap();
    let (ours, first) = (contenders().pop().unwrap(), Stepper::new(0, step));
    let began = Instant::now();
    ours.launch(&scratch, &first.model.url).run();
    let stepper = Stepper::new(KINDS.len() * STEPS, step);
    let mut agent = ours.launch(&scratch, &stepper.model.url);
    agent.run();
    agent.stop();
    let steps = (0..KINDS.len()).map(|at| stepper.step_ms(at * STEPS..(at + 1) * STEPS, |request| request.arrived));
    [ms(first.last().arrived - began)].into_iter().chain(steps).collect()
}

/// Round trips are counted by what the latency adds, so none can hide.
pub fn run() {
    let slow = json!({"command": [std::env::current_exe().unwrap(), "slow-link"]});
    let [here, piped, slow] = [json!({}), json!({"command": [ours("dshd"), "--worker"]}), slow].map(measure);
    let names = ["start to the first request".into()].into_iter().chain(KINDS.map(|kind| format!("step with {kind}")));
    for (at, name) in names.enumerate() {
        show(format!("{name}, here, ms"), here[at]);
        show("  on a worker behind a pipe, ms", piped[at]);
        show(format!("  round trips, from a link of {LATENCY:?}"), (slow[at] - piped[at]) / ms(LATENCY));
    }
}

/// Runs a worker on this process's stdio, with all that it is sent held back for the latency.
pub fn slow_link() {
    let mut worker = Command::new(ours("dshd")).arg("--worker").stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, (sender, chunks)) = (worker.stdin.take().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let mut chunk = vec![0; 1 << 16];
        while let Ok(count @ 1..) = std::io::stdin().read(&mut chunk) {
            sender.send((Instant::now() + LATENCY, chunk[..count].to_vec())).unwrap();
        }
    });
    for (due, chunk) in chunks {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        input.write_all(&chunk).unwrap();
    }
    drop(input);
    worker.wait().unwrap();
}
