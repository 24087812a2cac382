//! Hooks in the formats of Claude Code and Codex.

use crate::{
    files::{read, write},
    replies,
    support::*,
};

const ON: &str = "- {id: hooks-claude-code, disabled: false}\n- {id: hooks-codex, disabled: false}\n";

fn group(matcher: &str, command: &str) -> Value {
    json!({"matcher": matcher, "hooks": [{"type": "command", "command": command}]})
}

fn answer(json: Value) -> String {
    format!("echo '{json}'")
}

/// A world whose user has these hooks.
fn hooked(hooks: Value) -> World {
    let world = World::new().with_patch(ON);
    world.put(world.user.join(".claude/settings.json"), json!({"model": "x", "hooks": hooks}).to_string());
    world
}

fn slash(client: &mut Client, line: &str) -> Value {
    client.call("command/run", json!({"sessionId": "s", "line": line}));
    client.until_event("command/done").last("command/done")
}

#[test]
fn a_hook_gets_the_call_as_claude_code_gives_it_and_exit_2_blocks() {
    let script = r#"cat > "$CLAUDE_PROJECT_DIR/input"; echo 'Not that file.' >&2; exit 2"#;
    let world = hooked(json!({"PreToolUse": [group("Edit|Write", script)]}));
    let outcome = world.tools([write("a.txt", "x"), bash("echo ran")]);
    assert_eq!(outcome.results()[0], "Error: a hook refused this call: Not that file.");
    assert_eq!(outcome.codes(), ["DENIED", ""]);
    assert!(!world.ws.join("a.txt").exists());
    let input: Value = serde_json::from_str(&world.read("input")).unwrap();
    assert_eq!(
        ["hook_event_name", "session_id", "cwd", "tool_name", "tool_input"].map(|key| input[key].clone()),
        [
            json!("PreToolUse"),
            json!("s"),
            json!(world.ws),
            json!("Write"),
            json!({"file_path": world.ws.join("a.txt"), "content": "x"})
        ]
    );
    assert_eq!(outcome.last("hook/result")["outcome"], "blocked");
}

#[test]
fn a_hook_that_guards_a_path_also_sees_it_reached_through_dots() {
    let world = hooked(json!({"PreToolUse": [group("Write", r#"if grep -qF "$PWD/src/kept"; then exit 2; fi"#)]}));
    world.put("src/deep/a", "");
    std::os::unix::fs::symlink("src/deep", world.ws.join("link")).unwrap();
    let paths = ["src/deep/../kept", "link/../kept", "missing/../src/kept", "link/../free"];
    let codes = world.tools(paths.map(|path| write(path, "x"))).codes();
    assert_eq!([&codes[0], &codes[1], &codes[3]], ["DENIED", "DENIED", ""]);
    assert!(!world.ws.join("src/kept").exists());
}

#[test]
fn a_hook_that_guards_a_path_also_sees_it_spelled_with_a_tilde() {
    let world = hooked(json!({"PreToolUse": [group("Read", r#"if grep -qF "$HOME/diary"; then exit 2; fi"#)]}));
    let diary = world.put(world.user.join("diary"), "Dear diary");
    assert_eq!(world.tools([read(diary), read("~/diary")]).codes(), ["DENIED"; 2]);
}

#[test]
fn denying_beats_asking_and_asking_beats_allowing() {
    let decide = |matcher, word| group(matcher, &answer(json!({"hookSpecificOutput": {"permissionDecision": word}})));
    let world =
        hooked(json!({"PreToolUse": [decide("*", "allow"), decide("^(Ba|Wr)", "ask"), decide("Write", "deny")]}));
    let outcome = world.tools([write("a", "x"), bash("true"), call("glob", json!({"pattern": "*"}))]);
    assert_eq!(outcome.codes(), ["DENIED", "APPROVAL_UNAVAILABLE", ""]);
}

#[test]
fn hooks_add_context_rewrite_calls_and_object_to_results() {
    let rewrite = answer(json!({"hookSpecificOutput": {"updatedInput": {"command": "echo tame", "description": "d"}}}));
    let world = hooked(json!({
        "SessionStart": [group("startup", "echo Fresh start."), group("resume", "echo Welcome back.")],
        "UserPromptSubmit": [group("", &answer(json!({"hookSpecificOutput": {"additionalContext": "It is Friday."}})))],
        "PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": rewrite, "if": "Bash(rm *)"}]}],
        "PostToolUse": [group("Write", &answer(json!({"decision": "block", "reason": "Lint failed."})))],
    }));
    let outcome = world.tools([bash("cd . && rm -r nothing"), bash("echo farm work"), write("a", "x")]);
    let first = &outcome.requests[0].body;
    assert!(first.contains("Fresh start.") && first.contains("It is Friday.") && !first.contains("Welcome back."));
    outcome
        .results()
        .iter()
        .zip(["tame", "farm work", "Lint failed."])
        .for_each(|(it, part)| assert_contains(it, part));
    assert_contains(&world.tools([]).requests[0].body, "Welcome back.");
}

#[test]
fn a_blocked_prompt_never_reaches_the_model() {
    let world =
        hooked(json!({"UserPromptSubmit": [group("", "if grep -q hunter2; then echo A password. >&2; exit 2; fi")]}));
    let model = Model::new(replies![]);
    let mut runtime = world.runtime(&model);
    assert_eq!(runtime.turn("s", "It is hunter2.").reason(), json!({"kind": "blocked", "message": "A password."}));
    runtime.turn("s", "Never mind.");
    assert!(model.requests().len() == 1 && !model.last().body.contains("hunter2"));
}

#[test]
fn a_stop_hook_keeps_the_turn_going_but_not_for_ever() {
    let once = r#"grep -q '"stop_hook_active":true' || { echo Run the tests. >&2; exit 2; }"#;
    let outcome = hooked(json!({"Stop": [group("", once)]})).tools([]);
    assert!(outcome.requests.len() == 2 && outcome.requests[1].body.contains("Run the tests."));
    assert_eq!(hooked(json!({"Stop": [group("", "exit 2")]})).tools([]).requests.len(), 9);
}

#[test]
fn a_failing_slow_or_unsupported_hook_is_reported_and_blocks_nothing() {
    let slow = json!({"hooks": [{"type": "command", "command": "sleep 600", "timeout": 0.05}, {"type": "prompt"}]});
    let world = hooked(
        json!({"PreToolUse": [group("", "echo Oops >&2; exit 1"), slow, group("(", "true")], "Notification": []}),
    );
    let outcome = world.tools([write("a", "x")]);
    assert_eq!(outcome.codes(), [""]);
    for part in ["exit code 1: Oops", "ran for over 50ms", "type `prompt`", "invalid pattern", "`Notification` is not"]
    {
        assert_contains(outcome.notices().concat(), part);
    }
}

#[test]
fn hooks_run_in_the_sandbox_unless_the_user_says_otherwise() {
    let world = hooked(json!({"Stop": [group("", "touch ../outside/x")]}));
    world.tools([]);
    assert!(!world.outside.join("x").exists());
    let world = world.with_patch("- {id: hooks-claude-code, disabled: false, config: {sandbox: false}}");
    world.tools([]);
    assert!(world.outside.join("x").exists());
}

#[test]
fn a_repositorys_hooks_run_only_as_the_user_has_read_and_trusted_them() {
    let (world, model) = (World::new().with_patch(ON), Model::new(replies![]));
    let claude =
        |command| world.put(".claude/settings.json", json!({"hooks": {"Stop": [group("", command)]}}).to_string());
    let ran = || ["claude", "codex", "changed"].map(|file| std::fs::remove_file(world.ws.join(file)).is_ok());
    claude("touch claude");
    world.put(
        ".codex/config.toml",
        "[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ntype = \"command\"\ncommand = \"touch codex\"\n",
    );
    let mut runtime = world.runtime(&model);
    assert_contains(
        runtime.turn("s", "One.").notices().concat(),
        ".codex/config.toml: its hooks do not run until you trust",
    );
    assert_eq!(slash(&mut runtime, "/hooks trust")["kind"], "error");
    assert_eq!(ran(), [false; 3]);

    let listed = slash(&mut runtime, "/hooks")["text"].take();
    ["touch claude", "touch codex", "(not trusted)"].iter().for_each(|part| assert_contains(&listed, part));
    claude("touch changed");
    slash(&mut runtime, "/hooks trust");
    runtime.stop();
    world.tools([]);
    assert_eq!(ran(), [false, true, false]);
    claude("touch claude");
    world.tools([]);
    assert_eq!(ran(), [true, true, false]);
}

#[test]
fn a_codex_hook_for_patches_covers_the_file_tools() {
    let world = World::new().with_patch(ON);
    let hooks = json!({"hooks": {"PreToolUse": [group("apply_patch", "exit 2")]}});
    world.put(world.user.join(".codex/hooks.json"), format!("\u{feff}{hooks:#}").replace('\n', "\r\n"));
    assert_eq!(world.tools([write("a", "x"), bash("true")]).codes(), ["DENIED", ""]);
}
