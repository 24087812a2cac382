//! Checkpoints of a large repository. The model answers at once, so here the tool waits for all of the first.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Instant,
};

use serde_json::json;

use crate::{
    model::{Model, Request, bash, text},
    rig::{Scratch, median, ms, show, time},
    tools::plant,
};

const FILES: usize = 100_000;
const TURNS: usize = 9;
const IGNORED: &str =
    "/target\nnode_modules/\n*.o\n*.log\n*.py[cod]\n__pycache__/\n.env\n.DS_Store\n/dist/**\n!keep.log\n";

/// Takes the first checkpoint of the workspace, and gives how long that turn took.
pub fn warm(scratch: &Scratch) -> f64 {
    let model = Model::new(vec![bash("true").into()]);
    let daemon = scratch.daemon(&model.url);
    let mut client = daemon.client();
    let took = time(|| client.turn("warm"));
    client.call("session/close", json!({"sessionId": "warm"}));
    drop(daemon);
    fs::remove_file(scratch.home.join("dshd/dshd.sock")).unwrap();
    took
}

pub fn run() {
    let scratch = Scratch::new();
    plant(&scratch.ws, FILES, 1000);
    fs::write(scratch.ws.join(".gitignore"), IGNORED).unwrap();
    nix::unistd::sync();
    show(format!("first turn with a command, {FILES} files of 1 KB, ms"), warm(&scratch));

    let arrivals = Arc::<Mutex<Vec<Instant>>>::default();
    let noted = arrivals.clone();
    let model = Model::unrecorded(move |request: &Request| {
        let mut noted = noted.lock().unwrap();
        noted.push(request.arrived);
        if noted.len() % 2 == 1 { bash("echo more >> src/m0/n0/f1.rs") } else { text("Done.") }
    });
    let daemon = scratch.daemon(&model.url);
    let mut client = daemon.client();
    let turn = |_| {
        client.turn("s");
        let (ended, arrivals) = (Instant::now(), arrivals.lock().unwrap());
        let [.., first, second] = arrivals[..] else { panic!("a turn has two requests") };
        (ms(second - first), ms(ended - second))
    };
    let (before, after): (Vec<_>, Vec<_>) = (0..TURNS).map(turn).unzip();
    show("warm checkpoint before a turn's first command, with that command, ms", median(before));
    show("warm checkpoint at the turn's end, ms", median(after));
    show("the daemon's peak memory, MB", daemon.process.peak_mb());
    for (what, method, params) in [
        ("diff of those turns, ms", "session/diff", json!({"sessionId": "s"})),
        ("rewind of those turns, ms", "session/rewind", json!({"sessionId": "s", "turn": 1, "apply": true})),
    ] {
        show(what, time(|| assert_eq!(client.call(method, params)["changes"][0]["path"], "src/m0/n0/f1.rs")));
    }
    let shelves = fs::read_dir(scratch.home.join("dshd/checkpoints")).unwrap().flatten();
    let files = shelves.filter_map(|shelf| fs::read_dir(shelf.path()).ok()).flatten().flatten();
    show("the store, MB", files.map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64 / 1e6);
}
