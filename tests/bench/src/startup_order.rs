//! Finds the functions that run between the start of `dshd` and the end of a first turn, and those that a command adds.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    process::Stdio,
};

use serde_json::json;

use crate::{
    model::{Model, Reply, bash},
    rig::{Process, Scratch, Wire, ours},
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/startup.ld");

type Sections = BTreeMap<String, BTreeSet<String>>;

pub fn run() {
    let map = fs::read_to_string(ours("dshd.map")).unwrap();
    let talk = sections(&map, &called(Vec::new()));
    // The sandbox cannot start under valgrind, so this has the checkpoint and the call, but not the command's process.
    let work = sections(&map, &called(vec![bash("true").into()]));
    // A name's hash picks one instance of a generic function. With another compiler or source it differs, and
    // the name alone, which all instances share, still orders them roughly. The first rule that fits applies.
    let rules = [rules(&talk, hashed), rules(&work, hashed), rules(&talk, unhashed)].concat();
    let (mut seen, mut body) = (HashSet::new(), String::new());
    for (files, patterns) in rules {
        let new: Vec<_> = patterns.into_iter().filter(|it| seen.insert((files.clone(), it.clone()))).collect();
        if !new.is_empty() {
            body += &format!("{files}(\n{}\n)\n", new.join("\n"));
        }
    }
    let head = "/* Written by packaging/order-startup. */\nSECTIONS { .text.startup_order : {";
    fs::write(SCRIPT, format!("{head}\n{body}}} }} INSERT BEFORE .text;\n")).unwrap();
}

/// The functions that run in a process with one turn, in which the model gives these replies and then an answer.
fn called(replies: Vec<Reply>) -> HashSet<String> {
    let (scratch, model) = (Scratch::new(), Model::new(replies));
    let mut command = scratch.command("valgrind", &model.url);
    command.args(["-q", "--tool=callgrind", "--demangle=no", "--compress-strings=no", "--callgrind-out-file=calls"]);
    let mut child =
        command.arg(ours("dshd")).arg("--stdio").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut wire, mut process) =
        (Wire::new(child.stdout.take().unwrap(), child.stdin.take().unwrap()), Process(child));
    wire.call("initialize", json!({"cwd": scratch.ws, "provider": "deepseek-official"}));
    wire.turn("s");
    wire.hang_up();
    process.0.wait().unwrap();

    let calls = fs::read_to_string(scratch.ws.join("calls")).unwrap();
    let names = calls.lines().filter_map(|line| line.strip_prefix("fn=")?.split('\'').next());
    names.map(String::from).collect()
}

/// The sections that hold these functions, by the pattern of their object files.
fn sections(map: &str, names: &HashSet<String>) -> Sections {
    // A generic function has one name in all its instances, so the crate that holds an instance narrows the pattern.
    let mut crates = Sections::new();
    let mut current = None;
    // Each section is followed by its symbols. One that was merged with another has both names.
    for line in map.lines() {
        if let Some(input) = line.rsplit('/').next().and_then(|input| input.strip_suffix(')')?.split_once(":(")) {
            current = Some(input).filter(|(_, section)| section.starts_with(".text."));
        } else if let Some((file, section)) =
            current.filter(|_| line.rsplit(' ').next().is_some_and(|name| names.contains(name)))
        {
            let holder = file.split('-').next().unwrap();
            let files = if holder.starts_with("lib") { format!("*{holder}-*:*") } else { format!("*/{holder}-*.o") };
            crates.entry(files).or_default().insert(section.into());
        }
    }
    crates
}

fn rules(sections: &Sections, pattern: fn(&str) -> String) -> Vec<(String, Vec<String>)> {
    sections.iter().map(|(files, all)| (files.clone(), all.iter().map(|it| pattern(it)).collect())).collect()
}

/// A Rust name, and the hash that it ends in.
fn split(section: &str) -> Option<(&str, &str)> {
    section.rsplit_once("17h").filter(|_| section.contains("._ZN"))
}

fn hashed(section: &str) -> String {
    split(section).map_or(section.into(), |(_, hash)| format!(".text.*{hash}"))
}

fn unhashed(section: &str) -> String {
    split(section).map_or(section.into(), |(name, _)| format!("{name}17h*"))
}
