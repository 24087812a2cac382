//! Programs that outlast a call: jobs, terminals, the persistent shell and language servers.

use crate::{replies, support::*};

pub fn background(command: &str) -> Part {
    call("bash", json!({"command": command, "description": "x", "run_in_background": true}))
}

/// A call about the job that the conversation named last.
pub fn about_job(tool: &'static str, wait: bool) -> Reply {
    Reply::later(move |request| {
        let id = request
            .body
            .rsplit("background job ")
            .find_map(|rest| rest.split([' ', '"', ']', '\\']).next().filter(|id| id.contains('-')));
        call(tool, json!({"job_id": id.unwrap(), "wait": wait}))
    })
}

#[test]
fn a_job_that_is_waited_for_gives_its_output_once_and_no_notice() {
    let replies = replies![
        background("echo out; echo err >&2; sleep 0.5; exit 3"),
        about_job("job_output", true),
        about_job("job_output", false)
    ];
    let outcome = World::new().turn(replies);
    let results = outcome.results();
    assert!(
        results[1].contains("out\n")
            && results[1].contains("err\n")
            && results[1].ends_with("[status: completed, exit code: 3]"),
        "{results:?}"
    );
    assert_eq!(results[2], "(no new output)\n[status: completed, exit code: 3]");
    assert_eq!((outcome.requests.len(), &outcome.last("job/settled")["status"]), (4, &json!("completed")));
}

#[test]
fn a_timeout_becomes_a_job_whose_end_wakes_the_idle_session() {
    let slow =
        call("bash", json!({"command": "echo early; read < go; echo late", "description": "x", "timeoutMs": 1500}));
    let (world, model) =
        (World::new(), Model::new(replies![bash("mkfifo go"), slow, text("Waiting."), about_job("job_output", false)]));
    let mut runtime = world.runtime(&model);
    let promoted = runtime.turn("s", "Go on.").results().remove(1);
    assert!(promoted.starts_with("early\n[still running after 1500ms; moved to background job bash-"), "{promoted}");
    world.put("go", "\n");
    let woken = runtime.until_idle("s");
    assert_eq!(woken.last("user/message")["source"]["kind"], "tool-jobs");
    assert_eq!(woken.results(), ["late\n[status: completed, exit code: 0]"]);
}

#[test]
fn jobs_are_limited_listed_killed_and_confined() {
    let world = World::new();
    let mut replies = replies![background(&format!("touch {}/x; sleep 600", world.outside.display()))];
    replies.extend((0..10).map(|_| background("sleep 600").into()));
    replies.extend(replies![
        about_job("job_kill", false),
        call("job_list", json!({})),
        call("job_output", json!({"job_id": "x"}))
    ]);
    let results = world.turn(replies).results();
    assert_contains(&results[10], "10 jobs are running already");
    assert_eq!(
        (results[12].matches("] running — ").count(), results[12].matches("] killed — sleep 600").count()),
        (9, 1)
    );
    assert_contains(&results[13], "there is no job");
    assert!(!world.outside.join("x").exists());
}

#[test]
fn a_terminal_runs_interactive_programs() {
    let on = |tool: &str, mut arguments: Value| {
        arguments["sessionId"] = json!("pty-1");
        Reply::from(call(&format!("terminal_{tool}"), arguments))
    };
    let world = World::new().with_patch("- {id: tool-terminal, disabled: false}");
    let outcome = world.turn(vec![
        on("open", json!({"type": "shell"})),
        on("send", json!({"text": "read -p 'Name? ' name; test -t 0 && printf '\\033[1mhi-%s\\033[0m\\n' $name"})),
        on("send", json!({"text": "Ada"})),
        on("send", json!({"text": "sleep 600"})),
        on("signal", json!({"signal": "SIGINT"})),
        on("send", json!({"text": "sleep 1; echo after-$((6*7))", "run_in_background": true})),
        on("read", json!({"count": 100})),
        on("list", json!({})),
        on("close", json!({})),
        on("send", json!({"text": "true"})),
    ]);
    let results = outcome.results();
    assert_eq!(results[0], "started terminal session pty-1 [type: shell]\ndsh$ ");
    assert!(results[1].ends_with("Name? \n[wait: silence]\n[session: running]"), "{results:?}");
    assert_eq!(results[2], "Ada\nhi-Ada\ndsh$ \n[wait: stdin_read]\n[session: running]");
    assert_contains(&results[5], "started background job terminal-");
    assert_contains(&results[6], "hi-Ada\n");
    assert_eq!(results[7], "pty-1 [shell] running");
    assert_contains(&results[9], "there is no terminal");
}

#[test]
fn the_minimal_profile_keeps_one_confined_shell_until_it_exits_or_hangs() {
    let world = World::new().with_patch("- {id: persistent-bash, config: {timeoutMs: 3000}}");
    let escape = format!("touch {}/x", world.outside.display());
    let commands = [
        "A='it'\\''s'; mkdir d; cd d",
        "cat; printf %s \"$A ${PWD##*/}\" >&2; false",
        "if (",
        &escape,
        "seq 1000000",
        "exit 4",
        "echo so far$A; sleep 600",
        "echo again",
        r"printf 'working\r%.0s' {1..20000}; echo; echo FAILED",
    ];
    let model = Model::new(commands.iter().map(|command| call("bash", json!({"command": command})).into()).collect());
    let results = Runtime::start(world.command(DSH, &model).args(["--profile", "sdk-minimal"]), &world.hello)
        .turn("s", "Go on.")
        .results();
    assert_eq!(results[..2], ["[Command finished with exit code 0]", "it's d\n[Command finished with exit code 1]"]);
    assert_contains(&results[2], "syntax error");
    assert!(!world.outside.join("x").exists());
    assert!(results[4].starts_with("1\n2\n") && results[4].contains("<response clipped>") && results[4].len() < 17_000);
    assert!(
        results[5].starts_with("[shell exited: code 4]")
            && results[6].starts_with("so far\n[Command timed out or OOM]"),
        "{:?}",
        &results[5..]
    );
    assert_eq!(results[7], "again\n[Command finished with exit code 0]");
    assert_contains(&results[8], "<response clipped>");
}

#[test]
fn the_one_tool_editor_views_creates_replaces_and_inserts() {
    let world = World::new().with_patch("- {id: tool-str-replace-editor, disabled: false}");
    let file = world.put("d/a.txt", "one\r\nthree");
    let outcome = world.tools(
        [
            json!({"command": "str_replace", "path": file, "old_str": "one", "new_str": "1"}),
            json!({"command": "view", "path": file, "view_range": [2, -1], "old_str": null}),
            json!({"command": "insert", "path": file, "insert_line": 1, "new_str": "two"}),
            json!({"command": "str_replace", "path": file, "old_str": "one", "new_str": "1"}),
            json!({"command": "create", "path": file, "file_text": "x"}),
            json!({"command": "create", "path": "d/e/new", "file_text": "x"}),
            json!({"command": "view", "path": world.ws}),
        ]
        .map(|arguments| call("str_replace_editor", arguments)),
    );
    assert_eq!(outcome.codes(), ["FS_NOT_OBSERVED", "", "", "", "error", "", ""]);
    assert!(outcome.results()[1].ends_with(":\n     2  three\n"));
    assert_eq!(world.read(&file), "1\r\ntwo\r\nthree");
    assert!(outcome.results()[6].ends_with(&format!(":\nd\t{0}/d\nf\t{0}/d/a.txt\nd\t{0}/d/e\n", world.ws.display())));
}

#[test]
fn pyright_answers_through_lsp() {
    let command = counterpart("pyright/node_modules/.bin/pyright-langserver");
    let servers =
        json!({"pyright": {"command": command, "args": ["--stdio"], "extensionToLanguage": {".py": "python"}}});
    let rows = json!([{"id": "lsp-stdio", "name": "lsp-stdio", "config": {"servers": servers}}, {"id": "tool-lsp", "name": "tool-lsp"}]);
    let world = World::new()
        .with_env("PATH", std::env::var("PATH").unwrap())
        .with_patch(&json!([{"insert": rows}]).to_string());
    world.put("my lib/shapes.py", "\ndef area(side: int) -> int:\n    return side * side\n");
    world.put("my lib/main.py", "from shapes import area\nprint('🙂', area(2))\n");
    let ask =
        |operation, file| call("lsp", json!({"operation": operation, "file_path": file, "line": 2, "character": 13}));
    world.put("notes.txt", "");
    let calls = [
        ask("goToDefinition", "my lib/main.py"),
        ask("hover", "my lib/main.py"),
        ask("findReferences", "my lib/main.py"),
        ask("hover", "notes.txt"),
    ];
    let results = world.tools(calls).results();
    assert_eq!(results[0], "my lib/shapes.py:2:5");
    assert_contains(&results[1], "def area(side: int) -> int");
    assert_contains(&results[2], "my lib/main.py:2:13");
    assert_contains(&results[3], "no language server is set up for .txt files");
}

#[test]
fn the_first_request_of_the_sdk_profile_stays_lean() {
    let body = World::new().turn(replies![]).requests.remove(0).body;
    assert!(body.len() <= 12_000, "{} bytes", body.len());
}
