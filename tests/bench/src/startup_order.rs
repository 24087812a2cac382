//! Finds the functions that run between the start of `dshd` and the end of a first turn, and those that work adds.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    process::Stdio,
};

use regex_lite::Regex;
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
    // Crate hashes, and the back-references that their lengths shift, change with the compiler and the dependencies.
    let changing = Regex::new("Cs[0-9A-Za-z]{8,11}_|B[0-9A-Za-z]{1,3}_").unwrap();
    let (mut seen, mut body) = (HashSet::new(), String::new());
    for (files, sections) in [talk, commands, files].into_iter().flatten() {
        let patterns = sections.iter().map(|section| changing.replace_all(section, "*").into_owned());
        let new: Vec<_> = patterns.filter(|it| seen.insert((files.clone(), it.clone()))).collect();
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
        // Several crates may hold an instance of a generic function, and only the one that ran is wanted.
        let holder = file.split(['-', '.']).next()?;
        let files = if holder.starts_with("lib") { format!("*{holder}-*:*") } else { format!("*/{holder}.*.o") };
        (size > 0 && section.starts_with(".text.")).then(|| (address, (files, section.into())))
    };
    map.lines().filter_map(function).collect()
}
