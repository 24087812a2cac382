//! Checkpoints, diffs and rewinds.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    thread::sleep,
    time::Duration,
};

use crate::{replies, subagents, support::*};

/// Changes are told apart by their times, which the kernel keeps in steps of up to 10 ms.
const TICKS: Duration = Duration::from_millis(40);

/// A model that runs each prompt as a command, and only answers one that starts with a `#`.
pub fn obedient() -> Model {
    Model::with(|request| {
        let body = request.json();
        let said = |message: &Value| match &message["content"] {
            Value::String(text) => vec![json!({"text": text})],
            blocks => blocks.as_array().cloned().unwrap_or_default(),
        };
        let blocks = body["messages"].as_array().into_iter().flatten().flat_map(said);
        let order = |block: Value| match block["text"].as_str() {
            Some(text) => text.strip_prefix("$ ").map(|command| Some(command.to_owned())),
            None => Some(None),
        };
        match blocks.filter_map(order).next_back().flatten().filter(|command| !command.starts_with('#')) {
            Some(command) => bash(&command),
            None => text("done"),
        }
    })
}

/// One turn of an [`obedient`] model.
#[track_caller]
pub fn run(client: &mut Client, session: &str, command: &str) -> Seen {
    let seen = client.turn(session, &format!("$ {command}"));
    assert_eq!(seen.reason(), json!({"kind": "completed"}));
    assert!(seen.results().iter().all(|result| !result.contains("exit code")), "{:?}", seen.results());
    seen
}

/// Such as `added a.txt`.
pub fn changes(result: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["change"].as_str().unwrap(), it["path"].as_str().unwrap());
    result["changes"].as_array().unwrap().iter().map(line).collect()
}

fn paths<'a>(result: &'a Value, list: &str) -> Vec<&'a str> {
    result[list].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap()).collect()
}

fn rewind_files(client: &mut Client, session: &str, turn: u32) -> Value {
    client.call("session/rewind", json!({"sessionId": session, "turn": turn, "scope": "files", "apply": true}))
}

fn store_files(world: &World) -> Vec<PathBuf> {
    let entries = |directory: &Path| directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    entries(&world.home.join("dshd/checkpoints")).flat_map(|shelf| entries(&shelf)).collect()
}

fn store_bytes(world: &World) -> u64 {
    store_files(world).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

fn limited(config: &str) -> World {
    World::new().with_patch(&format!("- {{id: checkpoint-store, config: {{{config}}}}}"))
}

#[test]
fn a_rewind_is_previewed_then_applied_then_undone() {
    let (world, model) = (World::new(), obedient());
    world.put("a", "one\n");
    world.put("old/b", "b\n");
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "echo two >> a");
    run(&mut runtime, "s", "echo three >> a; rm -r old; mkdir new; echo c > new/c");
    run(&mut runtime, "s", "# only talk");
    let turns = runtime.call("session/turns", json!({"sessionId": "s"}));
    let counts: Vec<_> = turns["turns"].as_array().unwrap().iter().map(|turn| turn["changedFiles"].clone()).collect();
    assert_eq!(counts, [1, 3, 0]);

    let preview = runtime.call("session/rewind", json!({"sessionId": "s", "turn": 2}));
    assert_eq!(changes(&preview), ["modified a", "deleted new/c", "added old/b"]);
    assert_contains(&preview["prompt"], "echo three");
    assert_eq!((&preview["applied"], world.read("a")), (&json!(false), "one\ntwo\nthree\n".into()));

    let applied = runtime.call("session/rewind", json!({"sessionId": "s", "turn": 2, "apply": true}));
    assert_eq!(applied["changes"], preview["changes"]);
    assert_eq!((world.read("a"), world.read("old/b")), ("one\ntwo\n".into(), "b\n".into()));
    assert!(!world.ws.join("new").exists());
    let fork = applied["sessionId"].as_str().unwrap();
    run(&mut runtime, fork, "# and now");
    let sent = model.requests().pop().unwrap().body;
    assert!(sent.contains("echo two") && !sent.contains("echo three"), "{sent}");
    assert_eq!(changes(&runtime.call("session/diff", json!({"sessionId": fork}))), ["modified a"]);

    let undone = runtime.call("session/rewind/undo", json!({"sessionId": fork, "apply": true}));
    assert_eq!(
        (&undone["sessionId"], world.read("a"), world.read("new/c")),
        (&json!("s"), "one\ntwo\nthree\n".into(), "c\n".into())
    );
    assert_contains(runtime.refusal("session/rewind/undo", json!({"sessionId": "s"})), "no rewind to undo");
}

#[test]
fn files_and_conversation_rewind_apart_and_the_model_is_told() {
    let (world, model) = (World::new(), obedient());
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "echo 1 > a");
    let talk = runtime.call("session/rewind", json!({"sessionId": "s", "scope": "conversation", "apply": true}));
    assert!(talk["sessionId"] != "s" && changes(&talk).is_empty() && world.read("a") == "1\n");
    assert_eq!(rewind_files(&mut runtime, "s", 1)["sessionId"], "s");
    assert!(!world.ws.join("a").exists());
    run(&mut runtime, "s", "echo 2 > a");
    assert_contains(&model.requests().pop().unwrap().body, "The user rewound the files to before turn 1");
    assert_eq!(changes(&rewind_files(&mut runtime, "s", 1)), ["deleted a"]);
}

#[test]
fn what_the_user_changed_since_or_between_or_meanwhile_is_left_alone() {
    let world = World::new();
    ["after", "between", "mine", "plain"].iter().for_each(|name| drop(world.put(name, "0\n")));
    let mine = world.ws.join("mine");
    let model = Model::new(replies![
        bash("for f in after between plain; do echo 1 >> $f; done; mkdir made; echo 1 > made/ours"),
        Reply::later(move |_| {
            sleep(TICKS);
            fs::write(mine, "typed while the model thought\n").unwrap();
            text("done")
        }),
        bash("echo 2 >> between; echo 2 >> plain"),
    ]);
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Go on.");
    world.put("between", "edited\n");
    runtime.turn("s", "Go on.");
    world.put("after", "edited\n");
    world.put("made/theirs", "new\n");
    let diff = runtime.call("session/diff", json!({"sessionId": "s"}));
    assert_eq!(paths(&diff, "changes"), ["after", "between", "made/ours", "plain"]);
    assert_contains(&diff["warnings"], "between: somebody else changed it before turn 2");

    let rewound = rewind_files(&mut runtime, "s", 1);
    assert_eq!(changes(&rewound), ["deleted made/ours", "modified plain"]);
    assert_eq!(paths(&rewound, "conflicts"), ["after", "between", "made", "mine"]);
    let contents = ["after", "between", "made/theirs", "mine", "plain"].map(|name| world.read(name));
    assert_eq!(contents, ["edited\n", "edited\n2\n", "new\n", "typed while the model thought\n", "0\n"]);

    runtime
        .call("session/rewind", json!({"sessionId": "s", "turn": 1, "scope": "files", "apply": true, "force": true}));
    assert_eq!(world.read("after") + &world.read("between"), "0\n0\n");
    runtime.call("session/rewind/undo", json!({"sessionId": "s", "apply": true}));
    assert_eq!(world.read("after"), "edited\n");
}

#[test]
fn an_edit_ahead_of_a_file_tools_or_during_an_approval_is_the_users() {
    let world = World::new().with_approvals();
    let both = world.put("both", "one\n");
    let wider = json!({"command": "echo 1 > ours", "description": "Run", "sandbox_permissions": "network", "justification": "x"});
    let model = Model::new(replies![
        call("bash", wider),
        Reply::later(move |_| {
            sleep(TICKS);
            fs::write(both, "one\nmine\n").unwrap();
            sleep(TICKS);
            call("read", json!({"file_path": "both"}))
        }),
        call("edit", json!({"file_path": "both", "old_string": "one", "new_string": "two"})),
    ]);
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    let asked = runtime.until_event("approval/asked").last("approval/asked");
    sleep(TICKS);
    world.put("typed", "while deciding");
    sleep(TICKS);
    runtime.call("approval/respond", json!({"sessionId": "s", "approvalId": asked["id"], "outcome": "allowed-once"}));
    runtime.until_idle("s");
    assert_eq!(paths(&runtime.call("session/diff", json!({"sessionId": "s"})), "changes"), ["both", "ours"]);
    assert_eq!(paths(&rewind_files(&mut runtime, "s", 1), "conflicts"), ["both", "typed"]);
    assert_eq!(world.read("both"), "two\nmine\n");
}

#[test]
fn another_process_at_work_in_the_same_workspace_keeps_its_changes() {
    let (world, model) = (World::new(), obedient());
    let other = Model::new(replies![call("write", json!({"file_path": "theirs", "content": "B"}))]);
    let (mut first, mut second) = (world.runtime(&model), world.runtime(&other));
    first.prompt("a", "$ echo A > ours; until [ -e ../outside/go ]; do sleep 0.01; done");
    eventually("the command runs", || world.ws.join("ours").exists());
    sleep(TICKS);
    second.turn("b", "Go on.");
    world.put(world.outside.join("go"), "");
    first.until_idle("a");
    assert_eq!(changes(&first.call("session/diff", json!({"sessionId": "a"}))), ["added ours"]);
    let rewound = rewind_files(&mut first, "a", 1);
    assert_eq!((changes(&rewound), paths(&rewound, "conflicts")), (vec!["deleted ours".into()], vec!["theirs"]));
    assert_eq!(changes(&rewind_files(&mut second, "b", 1)), ["deleted theirs"]);
}

#[test]
fn what_a_subagent_changed_counts_as_its_parents() {
    let world = World::new();
    let model =
        subagents::in_order(replies![subagents::delegate("subagent")], replies![bash("sleep 0.2; echo 1 > by-child")]);
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    let child = subagents::child_id(&subagents::until_settled(&mut runtime));
    assert_contains(runtime.refusal("session/diff", json!({"sessionId": child})), "count as its parent's");
    assert_eq!(changes(&rewind_files(&mut runtime, "s", 1)), ["deleted by-child"]);
    assert!(!world.ws.join("by-child").exists());
}

#[test]
fn ignored_large_and_secret_files_are_named_and_never_touched() {
    let patch = "- {id: checkpoint-store, config: {maxFileBytes: 1000}}\n\
        - {id: sandbox-policy, config: {mode: workspace-write, secrets: [vault]}}";
    let (world, model) = (World::new().with_patch(patch), obedient());
    world.put(".gitignore", "\u{feff}build/\r\n*.local\r\n");
    ["build/out", "notes.local", "vault/key", ".git/HEAD", ".env", "grows"]
        .iter()
        .for_each(|name| drop(world.put(name, "0\n")));
    world.put("large", "0".repeat(2000));
    let mut runtime = world.runtime(&model);
    run(
        &mut runtime,
        "s",
        "for f in build/out large .git/index .env; do echo TOKEN >> $f; done; seq 999 > grows; echo build/ > .gitignore",
    );
    let rewound = rewind_files(&mut runtime, "s", 1);
    assert_eq!(
        (changes(&rewound), paths(&rewound, "conflicts")),
        (vec!["modified .env".into(), "modified .gitignore".into()], vec!["grows"])
    );
    assert!(!rewound.to_string().contains("-TOKEN"), "{rewound}");
    let skipped = [
        ("grows", "too-large"),
        ("large", "too-large"),
        ("vault/", "secret"),
        ("build/", "ignored"),
        ("notes.local", "ignored"),
    ];
    assert_eq!(rewound["skipped"], json!(skipped.map(|(path, reason)| json!({"path": path, "reason": reason}))));
    // `notes.local` was ignored before the turn and not after it, which does not make it new.
    let contents = ["notes.local", "build/out", ".git/index", ".env"].map(|name| world.read(name));
    assert_eq!(contents, ["0\n", "0\nTOKEN\n", "TOKEN\n", "0\n"]);
}

#[test]
fn a_link_in_place_of_a_directory_is_never_followed() {
    let (world, model) = (World::new(), obedient());
    ["by-agent/f", "by-user/f"].iter().for_each(|name| drop(world.put(name, "inside")));
    world.put(world.outside.join("f"), "changed");
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "rm -r by-agent; ln -s ../outside by-agent; printf changed > by-user/f");
    fs::remove_dir_all(world.ws.join("by-user")).unwrap();
    symlink(&world.outside, world.ws.join("by-user")).unwrap();
    let rewound = runtime.call("session/rewind", json!({"sessionId": "s", "apply": true, "force": true}));
    assert_eq!(paths(&rewound, "conflicts"), ["by-user/f"]);
    assert!(!world.ws.join("by-agent").is_symlink());
    assert_eq!((world.read("by-agent/f"), world.read(world.outside.join("f"))), ("inside".into(), "changed".into()));
}

#[test]
fn a_change_that_keeps_size_and_time_is_seen() {
    let (world, model) = (World::new(), obedient());
    world.put("a", "1111");
    sleep(TICKS);
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "cp -p a $TMPDIR/then; printf 2222 > a; touch -r $TMPDIR/then a");
    rewind_files(&mut runtime, "s", 1);
    assert_eq!(world.read("a"), "1111");
}

#[test]
fn a_cancelled_or_killed_turn_can_be_rewound_and_a_running_one_cannot() {
    let (world, model) = (World::new(), obedient());
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "$ echo 1 > cancelled; sleep 60");
    eventually("the command runs", || world.ws.join("cancelled").exists());
    assert_eq!(runtime.refusal("session/rewind", json!({"sessionId": "s", "apply": true}))["data"]["kind"], "busy");
    runtime.call("session/cancel", json!({"sessionId": "s"}));
    runtime.until_idle("s");
    assert!(runtime.stop().success());

    let (paused, _resume) = Reply::paused("Thinking");
    let model = Model::new(replies![bash("echo 2 > killed"), paused]);
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    runtime.until(|frame| frame["params"]["text"] == "Thinking");
    runtime.process.kill();
    sleep(TICKS);
    world.put("later", "by the user");
    let rewound =
        world.dsh(&model, &["rewind", "s", "--turn=1", "--files", "--apply", "--json"]).json_lines().remove(0);
    assert_eq!(
        (changes(&rewound), paths(&rewound, "conflicts")),
        (vec!["deleted cancelled".into(), "deleted killed".into()], vec!["later"])
    );
}

#[test]
fn a_workspace_that_is_too_large_or_the_home_is_refused_by_name_and_tools_still_run() {
    let (crowded, model) = (limited("maxFiles: 3"), obedient());
    (0..4).for_each(|file| drop(crowded.put(file.to_string(), "x".repeat(5000))));
    let home = World::new();
    let home_path = home.ws.display().to_string();
    for (world, cause) in
        [(crowded, "more than 3 files"), (home.with_env("HOME", home_path), "holds the home directory")]
    {
        let mut runtime = world.runtime(&model);
        assert_contains(run(&mut runtime, "s", "echo 1 > a").notices().concat(), cause);
        assert_eq!((run(&mut runtime, "s", "echo 2 > a").notices().len(), world.read("a")), (0, "2\n".into()));
        assert_contains(runtime.refusal("session/rewind", json!({"sessionId": "s"})), cause);
        runtime.call("session/rewind", json!({"sessionId": "s", "scope": "conversation", "apply": true}));
        assert!(store_bytes(&world) < 4000);
    }
}

#[test]
fn a_session_whose_files_are_remote_takes_no_checkpoint_of_the_local_directory() {
    let patch = json!([{"id": "remote", "config": {"command": [DSHD, "--worker"]}}]);
    let (world, model) = (World::new().with_patch(&patch.to_string()), obedient());
    world.put("local", "x".repeat(50));
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "echo 1 > a");
    let compare = json!({"sessionId": "s", "prompt": "Go on.", "variants": [{}, {}]});
    for (method, params) in [
        ("session/rewind", json!({"sessionId": "s", "apply": true})),
        ("session/replay", json!({"sessionId": "s"})),
        ("session/compare", compare),
    ] {
        assert_contains(runtime.refusal(method, params), "its files are on another machine");
    }
    assert!(store_files(&world).iter().all(|file| file.ends_with("journal") || file.metadata().unwrap().len() == 0));
}

#[test]
fn turns_without_a_checkpoint_are_named() {
    let (world, model) = (World::new().with_patch("- {id: checkpoints, disabled: true}"), obedient());
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "echo 1 > a");
    assert_contains(runtime.refusal("session/rewind", json!({"sessionId": "s"})), "turn 1 has no checkpoint");
    assert_contains(&runtime.call("session/diff", json!({"sessionId": "s"}))["warnings"], "checkpoints were off");
    assert_contains(
        runtime.refusal("session/rewind", json!({"sessionId": "s", "turn": 5})),
        "has no turn 5; its last is 1",
    );
    assert_eq!(runtime.refusal("session/diff", json!({"sessionId": "gone"}))["data"]["kind"], "not-found");
}

#[test]
fn the_store_is_private_and_a_damaged_one_changes_no_file() {
    let (world, model) = (World::new(), obedient());
    world.put("a", "precious");
    let mut runtime = world.runtime(&model);
    let seen = run(
        &mut runtime,
        "s",
        "echo 1 > a; cat $DSH_HOME/dshd/checkpoints/*/journal ../home/dshd/checkpoints/*/journal; true",
    );
    assert!(!seen.results()[0].contains("\"session\""), "{:?}", seen.results());
    runtime.call("session/close", json!({"sessionId": "s"}));
    for file in store_files(&world) {
        let modes = [&*file, file.parent().unwrap()].map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
        assert_eq!(modes, [0o600, 0o700], "{}", file.display());
    }
    let pack = store_files(&world).into_iter().find(|file| file.ends_with("pack-0")).unwrap();
    let mut bytes = fs::read(&pack).unwrap();
    let at = bytes.windows(8).position(|window| window == b"precious").unwrap();
    bytes[at] = b'X';
    fs::write(pack, bytes).unwrap();
    assert_contains(runtime.refusal("session/rewind", json!({"sessionId": "s", "apply": true})), "is damaged");
    assert_eq!(world.read("a"), "1\n");
}

#[test]
fn deleting_a_session_frees_what_only_it_needed() {
    let (world, model) = (World::new(), obedient());
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "echo 1 > kept");
    let fork = runtime.call("session/fork", json!({"sessionId": "s"}))["sessionId"].take();
    run(&mut runtime, "s", "head -c 200000 /dev/urandom > noise");
    assert!(store_bytes(&world) > 200_000);
    runtime.call("session/delete", json!({"sessionId": "s"}));
    assert!(store_bytes(&world) < 10_000);
    assert_eq!(changes(&rewind_files(&mut runtime, fork.as_str().unwrap(), 1)), ["deleted kept"]);
    runtime.call("session/delete", json!({"sessionId": fork}));
    assert_eq!(store_files(&world), Vec::<PathBuf>::new());
}

#[test]
fn past_its_limit_the_store_drops_the_oldest_checkpoints() {
    let (world, model) = (limited("maxStoreBytes: 450000"), obedient());
    let mut runtime = world.runtime(&model);
    for _ in 0..8 {
        run(&mut runtime, "s", "head -c 100000 /dev/urandom > noise");
        runtime.call("session/close", json!({"sessionId": "s"}));
        assert!(store_bytes(&world) <= 450_000);
    }
    assert_contains(runtime.refusal("session/rewind", json!({"sessionId": "s", "turn": 1})), "it has expired");
    assert_eq!(changes(&rewind_files(&mut runtime, "s", 8)), ["modified noise"]);
}

#[test]
fn the_commands_print_a_patch_that_git_applies_and_preview_first() {
    let (world, model) = (World::new(), obedient());
    let before = [("a b.txt", "one\r\ntwo\rstill two\r\n"), ("gone", "no newline"), ("run.sh", "true\n")];
    before
        .iter()
        .for_each(|(name, content)| drop((world.put(name, content), world.put(world.outside.join(name), content))));
    let mut runtime = world.runtime(&model);
    run(
        &mut runtime,
        "s",
        r"printf 'three\r\n' >> 'a b.txt'; rm gone; chmod +x run.sh; ln -s run.sh link; touch empty",
    );
    assert!(runtime.stop().success());

    world.put(world.root.join("patch"), world.dsh(&model, &["diff", "s"]).ok());
    Run::of(world.command("git", &model).args(["apply", "../patch"]).current_dir(&world.outside)).ok();
    assert_eq!(crate::rewind_property::picture(&world.outside), crate::rewind_property::picture(&world.ws));
    assert_contains(world.dsh(&model, &["diff", "s", "--stat"]).ok(), "modified  a b.txt  +1 -0\nadded     empty\n");
    assert_contains(world.dsh(&model, &["rewind", "s", "--list"]).ok(), "5 files");
    assert_contains(world.dsh(&model, &["rewind", "s"]).ok(), "Nothing was changed; add --apply");
    assert!(!world.ws.join("gone").exists());
    assert_contains(world.dsh(&model, &["rewind", "s", "--apply"]).ok(), "Go on with `dsh attach session-");
    assert_eq!(world.read("gone"), "no newline");
    world.dsh(&model, &["rewind", "s", "--undo", "--apply"]).ok();
    assert!(!world.ws.join("gone").exists());
    assert_contains(world.dsh(&model, &["diff", "nobody"]).stderr, "no session id starts with");
}

#[test]
fn the_terminal_shows_a_diff_and_rewinds_after_a_preview() {
    let (world, model) = (World::new(), obedient());
    let (_daemon, terminal) = (world.daemon(&model), world.terminal(&model, &[]));
    terminal.shows("workspace-write");
    terminal.enter("$ echo hello > a");
    terminal.until(|screen| screen.contains("done") && !screen.contains("Working"));
    terminal.enter("/replay");
    terminal.shows("No divergence in 1 turn and 1 tool call.");
    terminal.enter("/diff 1");
    assert_contains(terminal.shows("1 file changed"), "+hello");
    terminal.press(&["Enter"]);
    terminal.until(|screen| !screen.contains("1 file changed"));
    terminal.enter("/rewind 1");
    assert_contains(terminal.shows("Rewind to before turn 1?"), "deleted   a");
    terminal.press(&["Enter"]);
    assert_contains(terminal.shows("Rewound to before turn 1"), "$ echo hello > a");
    assert!(!world.ws.join("a").exists());
    terminal.press(&["C-c"]);
    terminal.enter("/rewind undo");
    terminal.shows("Undo the rewind");
    terminal.press(&["Enter"]);
    terminal.shows("Undid the rewind.");
    assert_eq!(world.read("a"), "hello\n");
}

#[test]
fn an_archive_may_be_named_from_the_home() {
    let (world, model) = (World::new(), obedient());
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "echo 1 > a");
    runtime.call("session/export", json!({"sessionId": "s", "path": "~/s.dsh"}));
    assert!(PathBuf::from(&world.env_for(&model)["HOME"]).join("s.dsh").exists());
    let copy = runtime.call("session/import", json!({"path": "~/s.dsh"}))["sessionId"].take();
    assert_eq!(changes(&runtime.call("session/diff", json!({"sessionId": copy}))), ["added a"]);
}

#[test]
fn a_collection_spares_the_checkpoints_of_sessions_under_another_root() {
    let (world, model) = (World::new(), obedient());
    world.put(world.root.join("apart.yml"), "- {id: session-persistence-jsonl, config: {root: ../logs}}");
    let apart = || {
        Runtime::start(world.command(DSH, &model).args(["--profile", "sdk", "--patch", "../apart.yml"]), &world.hello)
    };
    let mut runtime = apart();
    run(&mut runtime, "apart", "echo 1 > a");
    assert!(runtime.stop().success());

    let marker = fs::File::create(world.home.join("dshd/checkpoints/collected")).unwrap();
    marker.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    let mut runtime = world.runtime(&model);
    run(&mut runtime, "s", "echo 2 > b");
    assert!(runtime.stop().success());
    assert_ne!(marker.metadata().unwrap().modified().unwrap(), std::time::SystemTime::UNIX_EPOCH);
    assert_eq!(changes(&rewind_files(&mut apart(), "apart", 1)), ["deleted a"]);
}
