//! Finds the functions that run between the start of `dshd` and the end of a first turn, and those that work adds.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    process::Stdio,
};

use serde_json::json;

use crate::{
    model::{Model, bash, call, text},
    race::one_command,
    rig::{Scratch, Wire, ours},
    trace,
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/startup.ld");

/// By the pattern of their object files.
type Sections = BTreeMap<String, BTreeSet<String>>;
/// Each one's pattern of object files and its section, by its address.
type Functions = BTreeMap<u64, (String, String)>;

pub fn run() {
    let functions = functions(&fs::read_to_string(ours("dshd.map")).unwrap());
    let talk = called(&functions, Model::unrecorded(|_| text("Hello.")), 1);
    let commands = called(&functions, one_command(bash), 50);
    let calls = [
        call("write", json!({"file_path": "a.txt", "content": "one"})),
        call("read", json!({"file_path": "a.txt"})),
        call("edit", json!({"file_path": "a.txt", "old_string": "one", "new_string": "two"})),
    ];
    let files = called(&functions, Model::new(calls.map(Into::into).into()), 1);
    // A name's hash picks one instance of a generic function. With another compiler or source it differs, and
    // the name alone, which all instances share, still orders them roughly. The first rule that fits applies.
    let exact = [&talk, &commands, &files].map(|sections| rules(sections, hashed));
    let rough = [&talk, &commands].map(|sections| rules(sections, unhashed));
    let rules = [exact.concat(), rough.concat()].concat();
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

/// What runs in a process whose sessions each have one turn at the same time.
fn called(functions: &Functions, model: Model, sessions: usize) -> Sections {
    let scratch = Scratch::new();
    let mut command = scratch.command(ours("dshd"), &model.url);
    command.args(["--stdio", "--profile", "sdk"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let reached = trace::reached(command, &Vec::from_iter(functions.keys().copied()), |child| {
        let mut wire = Wire::new(child.stdout.unwrap(), child.stdin.unwrap());
        wire.call("initialize", json!({"cwd": scratch.ws, "provider": "deepseek-official"}));
        (0..sessions).for_each(|session| wire.prompt(&session.to_string()));
        wire.finish(sessions);
        wire.hang_up();
    });
    let mut sections = Sections::new();
    for (files, section) in reached.iter().map(|address| functions[address].clone()) {
        sections.entry(files).or_default().insert(section);
    }
    sections
}

/// Reads the linker's map, in which each function has a section to itself.
fn functions(map: &str) -> Functions {
    let function = |line: &str| {
        let (file, section) = line.rsplit('/').next()?.strip_suffix(')')?.split_once(":(")?;
        let mut columns = line.split_whitespace().map(|number| u64::from_str_radix(number, 16).ok());
        let (address, size) = (columns.next()??, columns.nth(1)??);
        // A generic function has one name in all its instances, so the crate that holds an instance narrows the pattern.
        let holder = file.split('-').next()?;
        let files = if holder.starts_with("lib") { format!("*{holder}-*:*") } else { format!("*/{holder}-*.o") };
        (size > 0 && section.starts_with(".text.")).then(|| (address, (files, section.into())))
    };
    map.lines().filter_map(function).collect()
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
