//! The plugins in bundles/examples.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{replies, support::*};

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("bundles/examples").join(name)
}

fn with_example(mut world: World, patch: &str) -> World {
    world.hello["patchFiles"] = json!([example(patch)]);
    world
}

#[test]
fn the_examples_fit_the_declarations() {
    Run::of(Command::new(counterpart("typescript/node_modules/.bin/tsc")).arg("-p").arg(example("."))).ok();
}

#[test]
fn a_tool_counts_words_and_a_policy_guards_files() {
    let world = with_example(World::new(), "additions.yml");
    world.put("a.txt", "one two\nthree");
    let write = |path| call("write", json!({"file_path": path, "content": ""}));
    let count = |path| call("word_count", json!({"path": path}));
    let outcome = world.tools([count("a.txt"), count("b.txt"), write("x/Cargo.lock"), write("Cargo.toml"), write("c")]);
    assert_eq!(outcome.results()[0], "a.txt has 3 words.");
    assert_eq!(outcome.codes(), ["", "FS_NOT_FOUND", "DENIED", "APPROVAL_UNAVAILABLE", ""]);
}

#[test]
fn one_plugin_injects_the_memory_of_another() {
    let world = with_example(World::new(), "additions.yml");
    let outcome = world.tools([call("remember", json!({"fact": "Tabs."}))]);
    assert!(!outcome.requests[0].body.contains("Facts that you kept"));

    let model = Model::new(Vec::new());
    let mut runtime = world.runtime(&model);
    runtime.turn("other", "Hi.");
    assert_contains(model.last().body, r"Facts that you kept:\n- Tabs.");
    runtime.call("command/run", json!({"sessionId": "other", "line": "/notes"}));
    assert_contains(runtime.until_event("command/done").last("command/done"), "- Tabs.");
}

#[test]
fn a_script_replaces_the_provider_of_credentials() {
    let mut world = with_example(World::new(), "key-command.yml");
    let pass = world.put(world.user.join("pass"), "#!/bin/sh\n[ \"$2\" = DEEPSEEK_API_KEY ] && echo from-the-vault");
    std::fs::set_permissions(pass, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    world.env.insert("PATH".into(), format!("{}:/usr/bin:/bin", world.user.display()));
    let headers = format!("{:?}", world.tools([]).requests[0].headers);
    assert!(headers.contains("from-the-vault") && !headers.contains(KEY), "{headers}");
}

#[test]
fn a_script_is_the_model() {
    let outcome = with_example(World::new(), "echo-model.yml").tools([]);
    assert_eq!([outcome.answer(), outcome.streamed()], ["You said: Go on."; 2]);
    assert!(outcome.requests.is_empty());
}

#[test]
fn a_patch_replaces_the_agent_loop_with_a_script() {
    let mut world = with_example(World::new(), "short-loop.yml");
    let outcome = world.turn(replies![bash("echo hi"), raw_call("bash", "{"), text("Said.")]);
    assert_eq!((outcome.reason(), outcome.answer()), (json!({"kind": "completed"}), "Said.".into()));
    assert_eq!((outcome.codes(), &*outcome.requests[1].results()[0]), (vec!["".into(), "error".into()], "hi\n"));
    assert_contains(&outcome.requests[0].body, "Be brief.");
    // Compaction and the clients' meters read the window from this.
    assert_eq!(outcome.events("request/context").len(), 1);

    let outcome = world.turn((0..9).map(|n| bash(&format!("echo {n}")).into()).collect());
    assert_eq!(outcome.reason(), json!({"kind": "blocked", "message": "the turn has used its 5 steps"}));
    assert_eq!(outcome.requests.len(), 5);

    // The built-in loop goes on from the script's log.
    world.hello["patchFiles"] = json!([]);
    assert_eq!(world.tools([]).requests[0].results().len(), 7);
}

#[test]
fn a_python_client_is_a_plugin_until_it_ends() {
    let median = |numbers| call("median", json!({"numbers": numbers}));
    let calls =
        replies![median(json!([9, 1, 4])), median(json!([])), median(json!("1")), bash("sudo id"), bash("true")];
    let (world, model) = (World::new(), Model::new(calls));
    let daemon = world.daemon(&model);
    let mut command = world.command("python3", &model);
    let mut python = Process(command.arg(example("client_plugin.py")).arg("s").stdout(Stdio::piped()).spawn().unwrap());
    assert_eq!(BufReader::new(python.0.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "attached");

    let mut client = daemon.client();
    let seen = client.turn("s", "Go.");
    assert_eq!(seen.codes(), ["", "error", "INVALID_ARGS", "DENIED", ""]);
    assert_eq!(seen.results()[..2], ["4.0", "Error: no median for empty data"]);

    python.kill();
    eventually("the tool is gone", || {
        client.turn("s", "Again.");
        !model.last().tool_names().contains(&"median".into())
    });
}
