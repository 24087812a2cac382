//! Many tasks in one batch, and what they cost.

use std::fs;

use serde_json::{Value, json};

use crate::{
    model::{Model, bash, text},
    race::one_command,
    rig::{Scratch, median, ours, show, time},
};

/// Runs `dsh` with `--json`, and gives its time and what it printed.
fn dsh(scratch: &Scratch, model: &Model, args: &[&str]) -> (f64, Value) {
    let (mut command, mut output) = (scratch.command(ours("dsh"), &model.url), None);
    let elapsed = time(|| output = command.args(args).arg("--json").output().ok());
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    (elapsed, serde_json::from_slice(output.stdout.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap()).unwrap())
}

pub fn batch() {
    for count in [1000, 10_000] {
        let (scratch, model) = (Scratch::new(), one_command(bash));
        fs::write(scratch.ws.join("tasks.jsonl"), "{\"prompt\": \"Go on.\"}\n".repeat(count)).unwrap();
        let run = || {
            let (elapsed, summary) = dsh(&scratch, &model, &["batch", "tasks.jsonl", "--jobs=16"]);
            assert_eq!((&summary["completed"], &summary["spent"]["steps"]), (&json!(count), &json!(2 * count)));
            elapsed
        };
        show(format!("batch of {count} tasks of one command each, 16 at once, ms"), run());
        show("  started again when all are done, ms", run());
    }
}

pub fn usage() {
    const SESSIONS: usize = 10_000;
    let (scratch, model) = (Scratch::new(), Model::unrecorded(|_| text("Done.")));
    let daemon = scratch.daemon(&model.url);
    let mut client = daemon.client();
    for round in 0..SESSIONS / 50 {
        (0..50).for_each(|n| client.prompt(&format!("s{round}-{n}")));
        client.finish(50);
    }
    drop(daemon);

    let report = |by: &str| {
        let (elapsed, report) = dsh(&scratch, &model, &["usage", "--by", by]);
        assert_eq!(report["total"]["requests"], SESSIONS);
        elapsed
    };
    show(format!("dsh usage over {SESSIONS} sessions, no daemon and no index, ms"), report("day"));
    for by in ["day,model", "session"] {
        show(format!("  with the index, by {by}, ms"), median((0..9).map(|_| report(by))));
    }
    let headless = || median((0..9).map(|_| dsh(&scratch, &model, &["headless", "Go on."]).0));
    show("dsh headless beside them, ms", headless());
    fs::write(scratch.home.join("cordis.patch.yml"), "- {id: daily-budget, config: {steps: 1000000}}").unwrap();
    show("  with a daily budget that all of them count towards, ms", headless());
}
