//! `dsh headless`.

use std::{fs::File, process::Stdio};

use nix::sys::signal::Signal;

use crate::{
    replies,
    subagents::{delegate, in_order},
    support::*,
};

#[test]
fn the_answer_goes_to_stdout_and_reasoning_to_stderr() {
    let (world, model) =
        (World::new(), Model::new(replies![[text("First."), bash("true")], [think("So\x1b[2J."), text("Last.")]]));
    let run = world.dsh(&model, &["headless", "Do", "it."]);
    assert_eq!(
        (run.code, run.stdout.as_str(), run.stderr.as_str()),
        (Some(0), "Last.\n", "dsh: reasoning:\nSo␛[2J.\n")
    );
    assert_contains(model.last().body, "Do it.");
    assert!(!world.home.join("dshd/dshd.sock").exists());
}

#[test]
fn json_lines_are_upstreams() {
    let step = Part::Call {
        id: "c".into(),
        name: "bash".into(),
        arguments: r#"{"command":"echo hi","description":"Greet"}"#.into(),
    };
    let (world, model) = (World::new(), Model::new(replies![[think("Hm."), step], text("Hi.")]));
    let lines = world.dsh(&model, &["--profile", "headless", "--json", "Go on."]).json_lines();
    let usage = &lines[6]["usage"];
    assert_eq!((&usage["inputTokens"], &usage["outputTokens"]), (&json!(100), &json!(10)));
    let expected = [
        json!({"type": "session", "sessionId": lines[0]["sessionId"], "cwd": world.ws}),
        json!({"type": "status", "phase": "turn_start", "turn": 1}),
        json!({"type": "status", "phase": "step_start", "turn": 1, "step": 1}),
        json!({"type": "thinking", "text": "Hm."}),
        json!({"type": "tool_call", "callId": "c", "tool": "bash", "input": {"command": "echo hi", "description": "Greet"}}),
        json!({"type": "tool_result", "callId": "c", "status": "completed", "result": "hi\n"}),
        json!({"type": "status", "phase": "step_end", "turn": 1, "step": 1, "usage": usage}),
        json!({"type": "status", "phase": "step_start", "turn": 1, "step": 2}),
        json!({"type": "text", "text": "Hi."}),
        json!({"type": "status", "phase": "step_end", "turn": 1, "step": 2, "usage": usage}),
        json!({"type": "status", "phase": "turn_end", "turn": 1, "reason": {"kind": "completed"}}),
        json!({"type": "final", "text": "Hi."}),
    ];
    assert_eq!(lines, expected);

    let id = lines[0]["sessionId"].as_str().unwrap();
    world.dsh(&model, &["headless", "--session-id", id, "--model", "deepseek-v4-pro", "More."]).ok();
    assert_eq!(
        (model.last().results(), &model.last().json()["model"]),
        (vec!["hi\n".into()], &json!("deepseek-v4-pro"))
    );
}

#[test]
fn a_task_on_stdin_may_be_utf16() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let task = world.put("task", "\u{feff}Naïve task.".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for args in [&["headless"][..], &["headless", "-"]] {
        Run::of(world.command(DSH, &model).args(args).stdin(File::open(&task).unwrap())).ok();
        assert_contains(model.last().body, "\"Naïve task.\"");
    }
}

#[test]
fn failures_exit_with_one_and_say_why() {
    let (mut world, model) = (World::new(), Model::new(replies![Reply::error(401, "key revoked")]));
    let fails = |world: &World, args: &[&str], why| {
        let run = world.dsh(&model, args);
        assert_eq!(run.code, Some(1), "{run:?}");
        assert_contains(&run.stderr, why);
        run
    };
    assert_contains(fails(&world, &["headless", "Go on."], "dsh: AUTH: ").stderr, "key revoked");
    fails(&world, &["headless"], "no task");
    fails(&world, &["headless", "--nope"], "--nope");
    let run = fails(&world, &["headless", "--json", "--session-id", "x", "Go on."], "not found");
    assert_eq!(run.json_lines(), [json!({"type": "error", "message": "session \"x\" not found"})]);

    world.env.remove("DEEPSEEK_API_KEY");
    let run = Run::of(world.command(DSH, &model).args(["headless", "Go on."]).env_remove("DEEPSEEK_BASE_URL"));
    assert!(
        run.code == Some(1)
            && ["DEEPSEEK", "ANTHROPIC", "OPENAI"].iter().all(|name| run.stderr.contains(&format!("{name}_API_KEY"))),
        "{run:?}"
    );
}

#[test]
fn a_signal_cancels_the_turn_and_sets_the_exit_code() {
    for (signal, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let (world, model) = (World::new(), Model::new(replies![bash("touch started; sleep 300")]));
        let mut dsh = Process(
            world
                .command(DSH, &model)
                .args(["headless", "--json", "Go on."])
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually("the command runs", || world.ws.join("started").exists());
        dsh.signal(signal);
        assert_contains(
            std::io::read_to_string(dsh.0.stdout.take().unwrap()).unwrap(),
            r#""reason":{"kind":"aborted""#,
        );
        assert_eq!(dsh.wait().code(), Some(code));
    }
}

#[test]
fn a_terminal_shows_the_session_and_the_progress() {
    let (world, model) = (World::new(), Model::new(replies![[text("Looking."), bash("echo one")], text("Fine.")]));
    let terminal = nix::pty::openpty(None, None).unwrap();
    assert_eq!(Run::of(world.command(DSH, &model).args(["headless", "Go on."]).stderr(terminal.slave)).ok(), "Fine.\n");
    let mut shown = String::new();
    let mut screen = std::io::BufReader::new(File::from(terminal.master));
    while !shown.contains("> bash") {
        std::io::BufRead::read_line(&mut screen, &mut shown).unwrap();
    }
    assert!(shown.starts_with("session session-") && shown.ends_with("Looking.\r\n> bash echo one\r\n"), "{shown:?}");
}

#[test]
fn it_uses_the_shared_daemon_if_that_runs_but_its_own_environment() {
    let (world, daemons_model, own_model) = (World::new(), Model::new(replies![]), Model::new(replies![text("Mine.")]));
    let daemon = world.daemon(&daemons_model);
    assert_eq!(world.dsh(&own_model, &["headless", "Go on."]).ok(), "Mine.\n");
    assert_eq!(daemon.client().call("daemon/status", json!({}))["loadedSessions"], 1);
    assert!(daemons_model.requests().is_empty());
}

#[test]
fn json_lines_hold_nothing_that_a_terminal_acts_on() {
    let answer = "\u{9b}2J\u{202e}";
    let run = World::new().dsh(&Model::new(replies![text(answer)]), &["headless", "--json", "Go on."]);
    assert_eq!(run.json_lines().last(), Some(&json!({"type": "final", "text": answer})));
    assert!(!run.stdout.contains(['\u{9b}', '\u{202e}']));
}

#[test]
fn a_task_that_another_client_steers_still_waits_for_its_subagent() {
    let ((parent, resume_parent), (child, resume_child)) = (Reply::paused("PARENT-"), Reply::paused("CHILD-"));
    let model =
        in_order(replies![text("."), delegate("subagent"), parent, text("Early."), text("Whole.")], vec![child]);
    let world = World::new();
    let daemon = world.daemon(&model);
    let mut other = daemon.client();
    other.turn("s", "First.");
    let mut command = world.command(DSH, &model);
    let mut dsh =
        Process(command.args(["headless", "--session-id", "s", "Go on."]).stdout(Stdio::piped()).spawn().unwrap());
    other.until(|frame| frame["params"]["text"] == "PARENT-");
    let mut steer = prompt("s", "Be brief.");
    steer["delivery"] = "steer".into();
    other.call("session/prompt", steer);
    resume_parent.send("ANSWER".into()).unwrap();
    other.until_event("turn/end");
    resume_child.send("ANSWER".into()).unwrap();
    assert_eq!(std::io::read_to_string(dsh.0.stdout.take().unwrap()).unwrap(), "Whole.\n");
}
