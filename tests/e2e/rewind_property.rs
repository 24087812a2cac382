//! Random edits by tools and commands, and then a rewind, restore bytes, modes and links exactly.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use fastrand::Rng;

use crate::support::*;

const SEEDS: u64 = 12;
const TURNS: usize = 4;
/// Few, so that edits meet. The last is not UTF-8.
const NAMES: [&str; 6] = ["a", "b", "d", "'s p'", "é", r"$'\xff\n'"];

/// Each path with its mode, its bytes or target, and the first name of its inode.
pub type Picture = BTreeMap<PathBuf, (String, String, PathBuf)>;

pub fn picture(root: &Path) -> Picture {
    let (mut all, mut due) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(directory) = due.pop() {
        for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            due.extend(metadata.is_dir().then(|| path.clone()));
            all.insert(path, metadata);
        }
    }
    let mut names = HashMap::new();
    let entry = |(path, metadata): (PathBuf, fs::Metadata)| {
        let content = match metadata.is_file() {
            true => fs::read(&path).unwrap().escape_ascii().to_string(),
            false => format!("{:?}", path.read_link().ok()),
        };
        let path = path.strip_prefix(root).unwrap().to_owned();
        let first =
            if metadata.is_file() { names.entry(metadata.ino()).or_insert(path.clone()).clone() } else { path.clone() };
        (path, (format!("{:o}", metadata.mode()), content, first))
    };
    all.into_iter().map(entry).collect()
}

fn path(rng: &mut Rng) -> String {
    let depth = [1, 1, 2, 2, 3][rng.usize(..5)];
    let name = |level| if level + 1 < depth { ["d", "a"][rng.usize(..2)] } else { NAMES[rng.usize(..NAMES.len())] };
    (0..depth).map(name).collect::<Vec<_>>().join("/")
}

/// Many of these fail, which is as good a case as any.
fn command(rng: &mut Rng) -> String {
    let (one, other, word) = (path(rng), path(rng), rng.u32(..));
    match rng.u8(..14) {
        0 | 1 => format!("echo {word} >> {one}"),
        2 => format!(r"printf '\0\377{word}\r\n' > {one}"),
        3 => format!("rm -rf {one}"),
        4 | 5 => format!("mkdir -p {one}"),
        6 => format!("mv {one} {other}"),
        7 => format!("ln -sfn {} {one}", [&*other, "../outside", "/nowhere"][rng.usize(..3)]),
        8 => format!("[ -f {one} ] && ln -L {one} {other}"),
        9 => format!("[ -f {one} ] && chmod {} {one}", ["600", "755", "444", "640"][rng.usize(..4)]),
        10 => format!("[ -d {one} ] && chmod {} {one}", ["700", "555", "750", "2775"][rng.usize(..4)]),
        11 => format!("rm -rf {one}; mkdir {one}; echo {word} > {one}/a"),
        12 => format!("rm -rf {one}; : > {one}"),
        _ => format!("[ -f {one} ] && sed -i '$a{word}' {one}"),
    }
}

fn step(rng: &mut Rng) -> Vec<Part> {
    let file = ["a", "b", "d/a", "d/b", "new/deep/é"][rng.usize(..5)];
    let read = call("read", json!({"file_path": file}));
    match rng.u8(..4) {
        0 => vec![read, call("write", json!({"file_path": file, "content": format!("1 {}\n", rng.u32(..))}))],
        1 => vec![
            read,
            call("edit", json!({"file_path": file, "old_string": "1", "new_string": "one", "replace_all": true})),
        ],
        _ => vec![bash(&(0..6).map(|_| command(rng)).collect::<Vec<_>>().join("; "))],
    }
}

fn check(seed: u64) {
    let (world, rng, script) = (World::new(), &mut Rng::with_seed(seed), Arc::<Mutex<Vec<Vec<Part>>>>::default());
    let steps = script.clone();
    let model = Model::unrecorded(move |_| Reply::Parts(steps.lock().unwrap().pop().unwrap_or(vec![text("done")])));
    ["a", "d/a", "d/d/b"].iter().for_each(|name| drop(world.put(name, format!("1 {name}\n"))));
    fs::hard_link(world.ws.join("a"), world.ws.join("d/b")).unwrap();
    symlink("d/a", world.ws.join("b")).unwrap();
    let (mut runtime, mut pictures) = (world.runtime(&model), vec![picture(&world.ws)]);
    for _ in 0..TURNS {
        *script.lock().unwrap() = (0..3).map(|_| step(rng)).collect();
        runtime.turn("s", "Go on.");
        pictures.push(picture(&world.ws));
    }
    assert!(pictures[0] != pictures[TURNS], "seed {seed} changed nothing");
    let mut go = |method, params: Value, expected: &Picture| {
        let result = runtime.call(method, params.clone());
        assert_eq!(result["conflicts"], json!([]), "seed {seed}, {method} {params}");
        assert_eq!(picture(&world.ws), *expected, "seed {seed}, {method} {params}");
    };
    let back = |turn| json!({"sessionId": "s", "turn": turn, "scope": "files", "apply": true});
    go("session/rewind", back(1), &pictures[0]);
    go("session/rewind/undo", json!({"sessionId": "s", "apply": true}), &pictures[TURNS]);
    // In any order, since each rewind is part of the session's past too.
    for turn in (0..TURNS).map(|_| rng.usize(1..=TURNS)) {
        go("session/rewind", back(turn), &pictures[turn - 1]);
    }
    assert_eq!(picture(&world.outside), Picture::new());
}

#[test]
fn random_edits_are_rewound_exactly() {
    let seeds = std::env::var("DSH_TEST_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(check);
}
