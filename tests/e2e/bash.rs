//! The `bash` tool and the processes behind it.

use std::{fs::File, path::Path};

use crate::{replies, support::*};

pub fn bash_with(command: &str, mut more: Value) -> Part {
    (more["command"], more["description"]) = (command.into(), "Run a command".into());
    call("bash", more)
}

/// A command that asks to leave the sandbox.
pub fn escalated(command: &str) -> Part {
    bash_with(command, json!({"sandbox_permissions": "danger-full-access", "justification": "Needed."}))
}

/// Starts a process in a session of its own that holds a lock on `held` for as long as it lives.
const HOLD: &str = "exec 9>held; flock 9; setsid sleep 600 >/dev/null 2>&1 & touch holding";

fn is_held(world: &World) -> bool {
    File::open(world.ws.join("held")).unwrap().try_lock().is_err()
}

/// With namespaces, without them, and with no sandbox.
fn worlds() -> [World; 3] {
    let bare = World::new().with_patch("- {id: sandbox, config: {namespaces: false}}");
    [World::new(), bare, World::new().with_env("DSH_PERMISSION_MODE", "danger-full-access")]
}

#[test]
fn results_have_upstreams_format() {
    let commands =
        ["echo out", "true", "echo out; echo err >&2; exit 3", "printf x; exit 1", "kill -9 $$", r"printf '\xff'"];
    let outcome = World::new().tools(commands.map(bash));
    let expected = [
        "out\n",
        "(no output)",
        "out\n[stderr]\nerr\n[exit code: 3]",
        "x\n[exit code: 1]",
        "(no output)\n[killed by signal: SIGKILL]",
        "\u{fffd}",
    ];
    assert_eq!(outcome.results(), expected);
    assert_eq!(outcome.codes(), [""; 6]);
}

#[test]
fn bad_arguments_are_errors_that_name_the_cause() {
    let world = World::new();
    world.put("sub/x", "");
    let outcome = world.tools([
        bash(" "),
        bash("echo a\0b"),
        bash_with("pwd", json!({"workdir": "missing"})),
        bash_with("pwd", json!({"timeoutMs": -1})),
        bash_with("pwd", json!({"sandbox_permissions": "danger-full-access"})),
        bash_with("pwd", json!({"workdir": "sub", "timeoutMs": 1e30})),
    ]);
    assert_eq!(outcome.codes(), ["INVALID_ARGS", "error", "error", "INVALID_ARGS", "INVALID_ARGS", ""]);
    let causes = ["blank", "NUL", "ws/missing: No such file", "timeoutMs", "justification", "/ws/sub\n"];
    outcome.results().iter().zip(causes).for_each(|(result, cause)| assert_contains(result, cause));
}

#[test]
fn a_workdir_may_start_at_the_home_directory() {
    let world = World::new();
    let outcome = world.tools([bash_with("pwd", json!({"workdir": "~"}))]);
    assert_eq!(outcome.results(), [format!("{}\n", world.user.display())]);
}

#[test]
fn a_command_too_long_for_one_argument_runs() {
    let body = "é \"x\" $y\n".repeat(40_000);
    let world = World::new();
    let outcome =
        world.tools([bash(&format!("cat > big <<'END'\n{body}END\necho $# $0")), bash(&"#".repeat(1_600_000))]);
    assert_eq!(world.read("big"), body);
    assert_eq!(outcome.results()[0], "0 bash\n");
    assert_contains(&outcome.results()[1], "over the limit");
}

#[test]
fn nothing_waits_for_input_or_an_editor() {
    let commit = "git init -q; git -c user.name=n -c user.email=e commit --allow-empty";
    let results =
        World::new().with_env("EDITOR", "sleep 600;:").tools([bash("cat; echo empty"), bash(commit)]).results();
    assert_eq!(results[0], "empty\n");
    assert_contains(&results[1], "empty commit message");
}

#[test]
fn a_background_process_does_not_hold_up_the_call_and_may_go_on_printing() {
    let server = "mkfifo go done; (read < go; seq 100000 && echo alive > done) & echo up";
    for world in worlds() {
        assert_eq!(world.tools([bash(server), bash("echo > go; cat done")]).results(), ["up\n", "alive\n"]);
    }
}

#[test]
fn a_timeout_kills_the_whole_group_and_keeps_the_output() {
    let stubborn = "trap '' TERM; exec 9>held; flock 9; echo so far; sleep 600 | sleep 600";
    let calls = [bash_with(stubborn, json!({"timeoutMs": 2000})), bash("flock held echo free")];
    let results =
        World::new().with_patch("- {id: tool-bash, config: {promoteOnTimeout: false}}").tools(calls).results();
    assert_eq!(results, ["so far\n[timed out after 2000ms; the command was killed]", "free\n"]);
}

#[test]
fn cancelling_kills_the_command() {
    let (world, model) = (World::new(), Model::new(replies![bash("exec 9>held; flock 9; touch holding; sleep 600")]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    eventually("the command runs", || world.ws.join("holding").exists());
    runtime.call("session/cancel", json!({"sessionId": "s"}));
    assert_eq!(runtime.until_idle("s").reason()["kind"], "aborted");
    eventually("the command is gone", || !is_held(&world));
}

#[test]
fn a_flood_keeps_its_end_and_a_capped_file() {
    let world = World::new().with_patch("- {id: bash-sandbox, config: {maxOutputBytes: 10}}");
    let sizes = "stat -c %s $TMPDIR/output-* | sort -n | xargs > sizes";
    let results =
        world.tools([bash("yes | head -c 50000000; echo end"), bash("printf ééééééé."), bash(sizes)]).results();
    assert!(results[0].starts_with("y\ny\ny\nend\n[output truncated; its start: /"), "{}", results[0]);
    assert!(results[1].starts_with("éééé.\n[output truncated; full output: /"), "{}", results[1]);
    assert_eq!(world.read("sizes"), format!("15 {}\n", 32 << 20));
}

#[test]
fn commands_get_the_clients_environment_without_keys_or_dotenv() {
    let gateway = "- {id: llm-deepseek, config: {apiKeyEnv: MY_MODEL}}";
    let world =
        World::new().with_patch(gateway).with_env("MY_MODEL", KEY).with_env("db_password", KEY).with_env("MODE", "a");
    world.put(".env", "DB_NAME=live\n");
    let result = world.tools([bash("env; cat /proc/$PPID/environ; ls /proc/self/fd | xargs")]).results().remove(0);
    for expected in ["MODE=a\n", "DSH_SESSION_ID=s\n", "TERM=dumb\n", "\n0 1 2 3\n"] {
        assert_contains(&result, expected);
    }
    assert!(!result.contains(KEY) && !result.contains("DB_NAME"), "{result}");
}

#[test]
fn commands_get_the_users_descriptor_limit() {
    let (world, model) = (World::new(), Model::new(vec![]));
    let script = format!("ulimit -Sn 300; exec {DSH} sandbox -- sh -c 'ulimit -n'");
    assert_eq!(Run::of(world.command("sh", &model).args(["-c", &script])).ok(), "300\n");
}

#[test]
fn nothing_outlives_a_killed_daemon() {
    for world in worlds() {
        let model = Model::new(replies![bash(&format!("echo $TMPDIR > temp; {HOLD}; sleep 600"))]);
        let mut runtime = world.runtime(&model);
        runtime.prompt("s", "Go on.");
        eventually("the command runs", || world.ws.join("holding").exists());
        assert!(is_held(&world));
        runtime.process.kill();
        eventually("all is gone", || !is_held(&world) && !Path::new(world.read("temp").trim()).exists());
    }
}

#[test]
fn closing_a_session_ends_its_background_processes() {
    for world in worlds() {
        let model = Model::new(replies![bash(HOLD)]);
        let mut runtime = world.runtime(&model);
        runtime.turn("s", "Go on.");
        assert!(is_held(&world));
        runtime.call("session/close", json!({"sessionId": "s"}));
        eventually("the process is gone", || !is_held(&world));
    }
}

#[test]
fn a_command_that_stops_or_kills_its_parent_leaves_nothing_and_the_session_goes_on() {
    let world = World::new().with_env("DSH_PERMISSION_MODE", "danger-full-access");
    let kill = format!("{HOLD}; kill -9 $PPID; sleep 600");
    let results = world.tools([bash("kill -STOP $PPID"), bash(&kill), bash("flock held echo free")]).results();
    assert_eq!(results, ["(no output)", "(no output)\n[killed by signal: SIGKILL]", "free\n"]);
}

#[test]
fn many_sessions_run_commands_at_once() {
    const COUNT: usize = 30;
    let world = World::new();
    let meet = format!("mktemp -p . >/dev/null; until (( $(ls | wc -l) == {COUNT} )); do sleep 0.2; done; echo met");
    let model = Model::with(move |request| if request.results().is_empty() { bash(&meet) } else { text("Done.") });
    let mut runtime = world.runtime(&model);
    (0..COUNT).for_each(|session| drop(runtime.prompt(&session.to_string(), "Go on.")));
    let results: Vec<_> = (0..COUNT).flat_map(|_| runtime.until_event("tool/result").results()).collect();
    assert_eq!(results, ["met\n"; COUNT]);
}
