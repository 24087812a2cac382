//! Replays, comparisons, and sessions as files.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    replies,
    rewind::{changes, obedient, run},
    rewind_property::picture,
    subagents,
    support::*,
};

/// A world whose scratch copies can be seen.
fn world() -> World {
    let world = World::new();
    let temp = world.root.join("tmp");
    fs::create_dir(&temp).unwrap();
    world.with_env("TMPDIR", temp.display())
}

fn copies(world: &World) -> usize {
    let entries = world.root.join("tmp").read_dir().unwrap().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("dshd-copy")).count()
}

/// Session `s`: two turns with absolute paths, and an edit by the user between them.
fn recorded() -> World {
    let world = world();
    world.put("src/a.txt", "one\n");
    world.put(".env", "API_TOKEN=hunter2-hunter2\n");
    let a = world.ws.join("src/a.txt");
    world.turn(replies![
        [call("read", json!({"file_path": a})), call("glob", json!({"pattern": "*.txt"}))],
        call("edit", json!({"file_path": a, "old_string": "one", "new_string": "two"})),
        bash(&format!("pwd | tee where; echo $TMPDIR; cat {}", a.display())),
    ]);
    world.put("src/b.txt", "by the user\n");
    world.turn(replies![bash("cat src/*; rm src/a.txt")]);
    world
}

/// Runs `dsh` with no key, and checks that no model was asked and the workspace was not touched.
#[track_caller]
fn offline(world: &World, args: &[&str]) -> Run {
    let (model, before) = (Model::new(replies![]), picture(&world.ws));
    let run = Run::of(world.command(DSH, &model).env_remove("DEEPSEEK_API_KEY").args(args));
    assert!(model.requests().is_empty());
    assert_eq!(picture(&world.ws), before);
    run
}

fn lines_of(archive: &Path) -> Vec<Value> {
    let text = String::from_utf8(zstd::decode_all(fs::File::open(archive).unwrap()).unwrap()).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn write_lines(path: &Path, lines: &[Value]) -> String {
    fs::write(path, lines.iter().map(|line| format!("{line}\r\n")).collect::<String>()).unwrap();
    path.display().to_string()
}

#[test]
fn a_session_replays_in_a_copy_without_a_key_and_leaves_nothing_behind() {
    let world = recorded();
    assert_eq!(offline(&world, &["replay", "s"]).ok(), "No divergence in 2 turns and 5 tool calls.\n");
    assert_eq!((copies(&world), offline(&world, &["sessions", "--json"]).json_lines().len()), (0, 1));
    let kept = offline(&world, &["replay", "s", "--keep", "--json"]).json_lines().remove(0);
    let copy = Path::new(kept["workspace"].as_str().unwrap());
    assert!(world.read(copy.join("src/b.txt")) == "by the user\n" && !copy.join("src/a.txt").exists());
    offline(&world, &["log", "verify", kept["sessionId"].as_str().unwrap()]).ok();
}

#[test]
fn the_first_divergence_is_reported_and_fails_the_command() {
    let world = world();
    world.put(world.outside.join("version"), "v1 in 12 ms\n");
    world.turn(replies![bash("cat ../outside/version"), bash("echo later")]);
    let run = offline(&world, &["replay", "s", "--json"]);
    let replayed = run.json_lines().remove(0);
    assert_eq!(
        (run.code, &replayed["toolCalls"], &replayed["divergence"]["kind"]),
        (Some(1), &json!(1), &json!("result"))
    );
    assert_contains(&replayed["divergence"]["detail"], "-v1 in 12 ms");

    let world = self::world();
    let version = world.put(world.outside.join("version"), "v1 in 12 ms\n");
    world.turn(replies![bash(&format!("cat {}", version.display()))]);
    world.turn(replies![bash(&format!("cp {} copy", version.display()))]);
    world.put(&version, "v1 in 99 ms\n");
    assert_contains(offline(&world, &["replay", "s"]).stdout, "Diverged in turn 1");
    offline(&world, &["replay", "s", r"--ignore=\d+ ms"]).ok();
    assert_contains(offline(&world, &["replay", "s", "--ignore=("]).stderr, "no regular expression");
}

#[test]
fn other_files_or_a_missing_tool_are_a_divergence() {
    let world = world();
    world.turn(replies![bash("head -c 9 /dev/urandom | base64 > random")]);
    let run = offline(&world, &["replay", "s"]);
    assert_eq!(run.code, Some(1));
    assert_contains(run.stdout, "the files differ at its end.\ndiff --git a/random b/random");
    let patch = world.put(world.root.join("no-bash.yml"), "- {id: tool-bash, disabled: true}");
    assert_contains(offline(&world, &["replay", "s", "--patch", patch.to_str().unwrap()]).stdout, "there is no tool");
}

#[test]
fn a_replay_borrows_the_repository_and_ignored_files_and_brings_in_a_subagents_work() {
    let world = world();
    world.put(".gitignore", "deps/\n");
    world.put("deps/lib", "installed\n");
    let parent = replies![
        bash("cat deps/lib; git status --short"),
        subagents::delegate("subagent"),
        text("Waiting."),
        bash("cat by-child")
    ];
    let model = subagents::in_order(parent, replies![bash("sleep 0.2; echo 1 > by-child")]);
    Run::of(world.command("git", &model).args(["init", "-q"])).ok();
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    assert_contains(subagents::of(&subagents::until_settled(&mut runtime), "s").results().concat(), "?? .gitignore");
    assert!(runtime.stop().success());
    let said = offline(&world, &["replay", "s"]).ok();
    assert_eq!(said, "No divergence in 2 turns and 2 tool calls.\nNot run, but taken from the log: subagent\n");
}

#[test]
fn a_replay_has_no_more_authority_than_the_default_sandbox() {
    let world = world().with_env("DSH_PERMISSION_MODE", "danger-full-access");
    let target = world.outside.join("reached");
    world.turn(replies![bash(&format!("echo 1 > {}", target.display()))]);
    fs::remove_file(&target).unwrap();
    assert_eq!(offline(&world, &["replay", "s"]).code, Some(1));
    assert!(!target.exists());
}

#[test]
fn a_replay_is_no_spending() {
    let world = recorded().with_patch("- {id: budget, config: {steps: 1}}\n- {id: daily-budget, config: {cost: 0}}");
    let spent = || offline(&world, &["usage", "--json"]).json_lines().pop().unwrap()["total"]["totalTokens"].take();
    let before = spent();
    offline(&world, &["replay", "s", "--keep"]).ok();
    assert!(before.as_u64() > Some(0) && spent() == before);
}

#[test]
fn a_session_without_checkpoints_or_turns_is_refused() {
    let world = world().with_patch("- {id: checkpoints, disabled: true}");
    world.turn(replies![bash("true")]);
    assert_contains(offline(&world, &["replay", "s"]).stderr, "turn 1 has no checkpoint");
    let mut runtime = world.runtime(&Model::new(replies![]));
    runtime.call("session/create", json!({"sessionId": "empty"}));
    assert_contains(runtime.refusal("session/replay", json!({"sessionId": "empty"})), "has no turns yet");
}

#[test]
fn an_exported_session_is_imported_and_replayed_elsewhere_without_its_secrets() {
    let (original, elsewhere) = (recorded(), world());
    let file = elsewhere.root.join("bug.dsh");
    let path = file.to_str().unwrap();
    assert_contains(
        offline(&original, &["sessions", "export", "s", "--archive", path]).ok(),
        "Left out as secrets: .env",
    );
    assert_contains(
        offline(&original, &["sessions", "export", "s", "--archive", path]).stderr,
        "exists; name a new file",
    );
    let contents = lines_of(&file).into_iter().filter(|line| line["type"] == "export/content");
    let contents: Vec<_> =
        contents.map(|line| BASE64_STANDARD.decode(line["data"].as_str().unwrap()).unwrap()).collect();
    assert!(
        contents.contains(&b"by the user\n".to_vec())
            && !contents.concat().escape_ascii().to_string().contains("hunter2")
    );
    let diff = changes(&offline(&original, &["diff", "s", "--json"]).json_lines()[0]);
    drop(original);

    assert_contains(offline(&elsewhere, &["replay", path]).ok(), "No divergence in 2 turns and 5 tool calls.");
    assert!(offline(&elsewhere, &["sessions", "--json"]).json_lines().is_empty());
    let id = offline(&elsewhere, &["sessions", "import", path]).ok().trim().to_owned();
    offline(&elsewhere, &["log", "verify", &id]).ok();
    assert_eq!(changes(&offline(&elsewhere, &["diff", &id, "--json"]).json_lines()[0]), diff);
    assert_contains(offline(&elsewhere, &["rewind", &id, "--apply"]).stderr, "it was imported");
    offline(&elsewhere, &["rewind", &id, "--turn=1", "--files", "--apply", "--force"]).ok();
    let model = obedient();
    assert_contains(run(&mut elsewhere.runtime(&model), &id, "pwd").results().concat(), elsewhere.ws.to_str().unwrap());
}

#[test]
fn images_travel_with_a_session() {
    let (original, elsewhere) = (world(), world());
    image::RgbImage::new(8, 8).save(original.ws.join("shot.png")).unwrap();
    let seen = original.turn(replies![call("read_image", json!({"file_path": "shot.png"}))]);
    let attachment = seen.last("tool/result").to_string();
    let file = elsewhere.root.join("s.dsh").display().to_string();
    offline(&original, &["sessions", "export", "s", "--archive", &file]).ok();
    assert_eq!(offline(&elsewhere, &["sessions", "import", &file]).stderr, "");
    let saved = elsewhere.home.join("dshd/attachments").read_dir().unwrap().next().unwrap().unwrap();
    assert_contains(attachment, saved.file_name().to_str().unwrap());
}

#[test]
fn plugins_permissions_and_waiting_prompts_do_not_come_in_with_a_file() {
    let world = recorded();
    let (mut lines, target) =
        (offline(&world, &["log", "cat", "s", "--json"]).json_lines(), world.outside.join("reached"));
    let waiting = json!({"role": "user", "id": "m", "source": {"kind": "user"}, "content": [{"type": "text", "text": "$ echo 1 > planted"}]});
    for (kind, data) in [
        ("session/tree", json!({"patch": [{"id": "tool-bash", "disabled": true}]})),
        ("sandbox/mode", json!({"mode": "danger-full-access"})),
        ("working-directory/change", json!({"cwd": world.outside})),
        (
            "approval/asked",
            json!({"id": "x", "toolName": "bash", "callId": "c", "reason": "", "grant": "sandbox:danger-full-access"}),
        ),
        ("approval/decided", json!({"id": "x", "outcome": "allowed-for-session"})),
        ("agent/inbox/spliced", json!({"target": "next-turn", "start": 0, "inserted": [waiting]})),
    ] {
        lines.push(json!({"type": kind, "seq": lines.len() - 1, "time": 0, "data": data}));
    }
    let command = format!("pwd; echo 1 > {}", target.display());
    let wider = json!({"command": command, "description": "Run", "sandbox_permissions": "danger-full-access", "justification": "x"});
    let model = Model::new(replies![bash(&command), call("bash", wider)]);
    let mut runtime = world.runtime(&model);
    let imported = runtime.call("session/import", json!({"path": write_lines(&world.root.join("log.jsonl"), &lines)}));
    let seen = runtime.turn(imported["sessionId"].as_str().unwrap(), "Go on.");
    assert!(seen.results()[0].starts_with(world.ws.to_str().unwrap()) && !target.exists(), "{:?}", seen.results());
    assert!(model.requests().iter().all(|request| !request.body.contains("planted")));
}

#[test]
fn a_bad_file_is_refused_by_name_and_leaves_no_session() {
    let (world, importer) = (recorded(), world().with_patch("- {id: checkpoint-store, config: {maxFiles: 50}}"));
    let (file, bad) = (world.root.join("s.dsh"), world.root.join("bad.dsh"));
    offline(&world, &["sessions", "export", "s", "--archive", file.to_str().unwrap()]).ok();
    let (bytes, lines) = (fs::read(&file).unwrap(), lines_of(&file));
    let refused = |cause: &str| {
        assert_contains(offline(&importer, &["sessions", "import", bad.to_str().unwrap()]).stderr, cause);
        assert!(offline(&importer, &["sessions", "--json"]).json_lines().is_empty());
    };
    refused("No such file");
    for (content, cause) in [(&b"hello\n"[..], "does not begin as a session"), (&bytes[..bytes.len() - 9], "line ")] {
        fs::write(&bad, content).unwrap();
        refused(cause);
    }
    write_lines(&bad, &[&lines[..3], &lines[4..]].concat());
    refused("line 4: event 3 stands where 2 should");
    write_lines(&bad, &Vec::from_iter(lines.iter().filter(|line| line["type"] != "export/content").cloned()));
    refused("is missing");

    // Each listing holds the one before it under these names.
    let nested = |names: &[&str], levels: usize| {
        let (mut lines, mut listing, mut id) = (vec![lines[0].clone()], Vec::new(), String::new());
        for _ in 0..=levels {
            lines.push(json!({"type": "export/content", "data": BASE64_STANDARD.encode(&listing)}));
            let hash = ring::digest::digest(&ring::digest::SHA256, &listing);
            id = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
            let entry = |name: &&str| [&[2, 0xed, 1][..], &[0; 8], hash.as_ref(), name.as_bytes(), &[0]].concat();
            listing = names.iter().flat_map(entry).collect();
        }
        lines.push(json!({"type": "export/checkpoint", "data": {"turn": 1, "before": id}}));
        write_lines(&bad, &lines);
    };
    for names in [&[".."][..], &["a/b"], &["/etc"], &[".GIT"], &["a", "a"]] {
        nested(names, 1);
        refused("a name that no directory may hold");
    }
    nested(&["a", "b"], 60);
    refused("`maxFiles`");
    nested(&["a"], 300);
    refused("200 levels");
}

/// A model that edits by an absolute path of the original workspace, and takes more steps if it is told to be careful.
fn tailored(world: &World) -> Model {
    let file = world.ws.join("a");
    Model::with(move |request| match (request.body.contains("BE-CAREFUL"), request.results().len()) {
        (_, 0) => bash("echo first > a"),
        _ if !request.body.contains("Second") => text("done"),
        (careful, 1) => bash(&format!("echo {} >> {}", if careful { "slow" } else { "quick" }, file.display())),
        (true, 2) => bash("cat a > checked"),
        _ => text("Finished."),
    })
}

#[test]
fn a_turn_is_compared_under_two_trees_in_copies_of_the_workspace() {
    let world = world()
        .with_patch("- {id: usage, config: {prices: {deepseek-flash: {input: 0, cacheRead: 0, output: 1000000}}}}");
    let model = tailored(&world);
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "First");
    runtime.turn("s", "Second");
    assert!(runtime.stop().success());
    world.put("../a.yml", "- {id: tool-web, disabled: true}");
    world.put("../b.yml", "- {id: system-prompt, config: {personaPrefix: BE-CAREFUL}}");
    let (before, args) = (picture(&world.ws), ["compare", "s", "--patch", "../a.yml", "--patch", "../b.yml", "--json"]);

    let compared = world.dsh(&model, &args).json_lines().remove(0);
    let [quick, careful] = [0, 1].map(|side| &compared["runs"][side]);
    assert_eq!((&compared["turn"], &compared["prompt"]), (&json!(2), &json!("Second")));
    assert_eq!([&quick["steps"], &quick["requests"], &careful["steps"], &careful["requests"]], [2, 2, 3, 3]);
    assert_eq!((&quick["toolCalls"], &careful["toolCalls"]), (&json!(["bash"]), &json!(["bash", "bash"])));
    assert_eq!(
        (changes(quick), changes(careful)),
        (vec!["modified a".into()], vec!["modified a".into(), "added checked".into()])
    );
    assert_contains(&careful["changes"][1]["patch"], r"+first\n+slow\n");
    assert!(
        ["+BE-CAREFUL", "+tool web_fetch"].iter().all(|line| compared["requestDiff"].as_str().unwrap().contains(line)),
        "{compared}"
    );
    // The scripted model reports 10 tokens for each answer. Those of the first turn are not the forks'.
    assert_eq!([&quick["spent"]["outputTokens"], &careful["spent"]["outputTokens"]], [20, 30]);
    assert_eq!([&quick["spent"]["cost"], &careful["spent"]["cost"]], [20.0, 30.0]);
    assert_eq!((picture(&world.ws), copies(&world)), (before, 0));

    let table = world.dsh(&model, &args[..6]).ok();
    for row in
        ["../a.yml", "steps ", "tool calls", "input tokens", "30.00 USD", "time ", "1 (+1 -0)", "answer: Finished."]
    {
        assert_contains(&table, row);
    }
}

#[test]
fn a_new_prompt_is_compared_on_the_files_as_they_are_and_patches_may_pick_the_model() {
    let (mut world, model) = (world(), obedient());
    world.hello["model"] = json!("chosen");
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "# only talk");
    world.put("now", "as it is\n");
    let named = |name| json!({"patch": [{"id": "agent-default-model", "config": {"provider": "deepseek-official", "model": name}}]});
    let asked =
        json!({"sessionId": "s", "prompt": "$ cp now copy", "variants": [named("one"), named("two")], "keep": true});
    let compared = runtime.call("session/compare", asked);
    for (run, name) in compared["runs"].as_array().unwrap().iter().zip(["one", "two"]) {
        let copy = Path::new(run["workspace"].as_str().unwrap()).join("copy");
        assert_eq!((&run["model"], world.read(copy)), (&json!(name), "as it is\n".into()));
    }
    assert!(!world.ws.join("copy").exists());
}

#[test]
fn a_comparison_that_cannot_run_spends_nothing_and_one_that_is_left_stops() {
    let (world, model) = (world(), obedient());
    let daemon = world.daemon(&model);
    let mut client = daemon.client();
    run(&mut client, "s", "echo 1 > a");
    let asked = model.requests().len();
    world.put("../good.yml", "[]");
    world.put(
        "../open.yml",
        format!("- {{id: sandbox-policy, config: {{mode: workspace-write, writable: [{}]}}}}", world.root.display()),
    );
    for (more, cause) in [
        (&[][..], "name one or two files with --patch"),
        (&["--patch=../good.yml", "--patch=../missing.yml"], "missing.yml"),
        (&["--patch=../open.yml"], "would open the original workspace"),
        (&["--patch=../good.yml", "--turn=4"], "has no turn 4"),
    ] {
        assert_contains(world.dsh(&model, &[&["compare", "s"], more].concat()).stderr, cause);
    }
    let listed = client.call("session/list", json!({}))["sessions"].as_array().unwrap().len();
    assert_eq!((model.requests().len(), listed, copies(&world)), (asked, 1, 0));

    client.send("session/compare", json!({"sessionId": "s", "prompt": "$ sleep 60", "variants": [{}, {}]}));
    eventually("the first side runs", || model.requests().len() > asked);
    drop(client);
    eventually("the copies are gone", || copies(&world) == 0);
    assert_eq!(model.requests().len(), asked + 1);
}
