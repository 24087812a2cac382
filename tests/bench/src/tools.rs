//! Steps with the file tools.

use std::{fs, path::Path, process::Stdio};

use serde_json::json;

use crate::{
    agents::{Contender, Stepper, compare, contenders},
    model::{Part, call},
    rig::{Scratch, median, show, source_text, time},
};

const STEPS: usize = 40;

pub fn run() {
    let mut all = contenders();
    all.retain(|who| who.name != "codex");
    for (files, bytes) in [(200, 4000), (2000, 40_000)] {
        compare(&all, 1, |who| small_tree(who, files, bytes));
    }
    large_tree(all.last().unwrap(), 100_000);
}

/// Every file has one line that no other has.
pub fn plant(ws: &Path, files: usize, bytes: usize) {
    for file in 0..files {
        let directory = ws.join(format!("src/m{}/n{}", file / 1000, file / 50));
        fs::create_dir_all(&directory).unwrap();
        let text = format!("// needle_{file}_\n{}", source_text(file as u64, if file < STEPS { bytes } else { 1000 }));
        fs::write(directory.join(format!("f{file}.rs")), text).unwrap();
    }
}

fn path(file: usize) -> String {
    format!("src/m0/n0/f{file}.rs")
}

fn grep(file: usize) -> (Part, String) {
    (call("grep", json!({"pattern": format!("needle_{file}_\\b")})), format!("Line 1: // needle_{file}_"))
}

fn glob(file: usize) -> (Part, String) {
    (call("glob", json!({"pattern": format!("f{file}.rs")})), path(file))
}

fn small_tree(who: &Contender, files: usize, bytes: usize) -> Vec<(String, f64)> {
    let scratch = Scratch::new();
    plant(&scratch.ws, files, bytes);
    let stepper = Stepper::new(4 * STEPS, |step| match (step / STEPS, step % STEPS) {
        (0, file) => (call("read", json!({"file_path": path(file)})), format!("1: // needle_{file}_")),
        (1, file) => grep(file),
        (2, file) => glob(file),
        (_, file) => (
            call("edit", json!({"file_path": path(file), "old_string": "// needle", "new_string": "// pin"})),
            path(file),
        ),
    });
    let mut agent = who.launch(&scratch, &stepper.model.url);
    agent.run();
    agent.stop();
    // A refused edit names its path too.
    assert!((0..STEPS).all(|file| fs::read_to_string(scratch.ws.join(path(file))).unwrap().starts_with("// pin")));
    let names = [
        format!("read, {} KB", bytes / 1000),
        format!("grep, {files} files"),
        format!("glob, {files} files"),
        format!("edit, {} KB", bytes / 1000),
    ];
    let figure = |(at, name)| {
        (format!("step with {name}, ms"), stepper.step_ms(at * STEPS..(at + 1) * STEPS, |request| request.arrived))
    };
    names.into_iter().enumerate().map(figure).collect()
}

fn large_tree(ours: &Contender, files: usize) {
    const RUNS: usize = 7;
    let scratch = Scratch::new();
    plant(&scratch.ws, files, 1000);
    nix::unistd::sync();
    // The first checkpoint would share the cores with every search; it has its own figure.
    crate::checkpoints::warm(&scratch);
    let stepper = Stepper::new(2 * RUNS, |step| if step < RUNS { grep(step) } else { glob(step) });
    ours.launch(&scratch, &stepper.model.url).run();
    for (at, (name, args)) in
        [("grep", &["--hidden", "-n", "needle_7_\\b"][..]), ("glob", &["--hidden", "--files", "-g", "f7.rs"])]
            .into_iter()
            .enumerate()
    {
        let step = stepper.step_ms(at * RUNS..(at + 1) * RUNS, |request| request.arrived);
        show(format!("step with {name}, {files} files, ms"), step);
        let rg = || scratch.command("rg", "").args(args).stdout(Stdio::null()).status();
        if rg().is_ok() {
            let rg = median((0..RUNS).map(|_| time(|| assert!(rg().unwrap().success()))));
            show(format!("  rg on the same tree takes {rg:.0} ms; our time over that"), step / rg);
        }
    }
}
