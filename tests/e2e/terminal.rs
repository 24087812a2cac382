//! The terminal client, in tmux.

use std::{os::unix::fs::PermissionsExt, sync::Mutex};

use crate::{bash::escalated, replies, support::*};

/// Gives these replies in order. A new session probes the endpoint, which uses none of them up.
fn model(replies: Vec<Reply>) -> Model {
    let replies = Mutex::new(replies.into_iter());
    Model::with(move |request| match request.body.as_str() {
        "{}" => Reply::error(400, "empty"),
        _ => replies.lock().unwrap().next().unwrap_or_else(|| text("done").into()),
    })
}

/// A daemon, and a terminal with a new session on it.
fn start(world: &World, model: &Model) -> (Daemon, Terminal) {
    let (daemon, terminal) = (world.daemon(model), world.terminal(model, &[]));
    terminal.shows("deepseek-flash · workspace-write");
    (daemon, terminal)
}

/// The last request that was no probe, as JSON.
fn last_request(model: &Model) -> String {
    model.requests().into_iter().rfind(|request| request.body != "{}").unwrap().body
}

#[test]
fn a_turn_shows_markdown_diffs_and_folded_output() {
    let world = World::new();
    world.put("a.rs", "one\ntwo\n");
    let model = model(replies![
        [think("First look.\nThen leap."), bash("seq 101 130")],
        call("read", json!({"file_path": "a.rs"})),
        call("edit", json!({"file_path": "a.rs", "old_string": "two", "new_string": "2"})),
        text("It is **done**:\n\n```rust\nfn main() {}\n```"),
    ]);
    let (_daemon, terminal) = start(&world, &model);
    terminal.tmux(&["resize-window", "-y", "70"]);
    terminal.enter("Go on.");
    let screen = terminal.until(|screen| screen.contains("It is done:") && !screen.contains("Working"));
    for part in ["› Go on.", "Thought: First look.", "bash seq 101 130", "26 more lines", "context 110/1M · cache 0%"]
    {
        assert_contains(&screen, part);
    }
    assert!(!screen.contains("Then leap.") && !screen.contains("115"), "{screen}");
    for coloured in ["\x1b[38;5;1m- two", "\x1b[38;5;2m+ 2", "\x1b[38;5;5mfn"] {
        assert_contains(terminal.styled(), coloured);
    }
    terminal.press(&["C-o"]);
    assert_contains(terminal.shows("115"), "Then leap.");
}

#[test]
fn escape_codes_stay_text_and_no_color_is_obeyed() {
    let world = World::new().with_env("NO_COLOR", 1);
    let model = model(replies![
        bash(r"printf 'tool\033]2;taken\007\033[31m'"),
        text("model\x1b]2;taken\x07 &#27;[32m `code` end"),
    ]);
    let (_daemon, terminal) = start(&world, &model);
    terminal.enter("Go on.");
    assert_contains(terminal.shows("model␛]2;taken␇ ␛[32m code end"), "tool␛]2;taken␇␛[31m");
    assert_ne!(terminal.tmux(&["display", "-p", "#{pane_title}"]).trim(), "taken");
    assert!((31..=38).all(|colour| !terminal.styled().contains(&format!("\x1b[{colour}"))));
}

#[test]
fn wide_text_is_wrapped_again_when_the_window_changes() {
    let (world, model) = (World::new(), model(replies![text(&"漢".repeat(60))]));
    let (_daemon, terminal) = start(&world, &model);
    terminal.enter("你好");
    let rows =
        |screen: &str| screen.lines().map(|row| row.matches('漢').count()).filter(|n| *n > 0).collect::<Vec<_>>();
    terminal.until(|screen| rows(screen) == [38, 22]);
    terminal.tmux(&["resize-window", "-x", "3", "-y", "2"]);
    terminal.tmux(&["resize-window", "-x", "45", "-y", "30"]);
    terminal.until(|screen| rows(screen) == [20, 20, 20] && screen.contains("› 你好"));
}

#[test]
fn the_editor_takes_lines_pastes_files_and_history() {
    let (world, model) = (World::new(), model(replies![text("First."), text("Second.")]));
    world.put("src/parser.rs", "");
    world.put("ignored/parser.rs", "");
    world.put(".gitignore", "ignored\n");
    let (_daemon, terminal) = start(&world, &model);
    terminal.write("one");
    terminal.press(&["C-j"]);
    terminal.paste("two\nthree ");
    terminal.write("@pars");
    assert!(!terminal.shows("❯ src/parser.rs").contains("ignored"));
    terminal.press(&["Tab", "Enter"]);
    terminal.shows("First.");
    assert_contains(last_request(&model), r"one\ntwo\nthree @src/parser.rs");

    let other = world.terminal(&model, &[]);
    other.shows("workspace-write");
    other.press(&["Up"]);
    other.enter(" again");
    other.shows("Second.");
    assert_contains(last_request(&model), r"one\ntwo\nthree @src/parser.rs again");
}

#[test]
fn typing_steers_a_turn_and_escape_cancels_it() {
    let ((first, resume), (second, _held)) = (Reply::paused("Streaming"), Reply::paused("Steered"));
    let (world, model) = (World::new(), model(vec![first, second]));
    let (_daemon, terminal) = start(&world, &model);
    terminal.enter("Go on.");
    terminal.shows("Streaming");
    terminal.enter("Use tabs.");
    terminal.shows("steering: Use tabs.");
    resume.send(" on.".into()).unwrap();
    assert_eq!(terminal.shows("Steered").matches("Streaming").count(), 1);
    assert_contains(last_request(&model), "Use tabs.");
    terminal.press(&["Escape"]);
    terminal.until(|screen| screen.contains("Cancelled.") && !screen.contains("Working"));
}

#[test]
fn an_approval_is_answered_here_or_withdrawn_when_another_client_answers() {
    let world = World::new();
    let touch = |name: &str| escalated(&format!("touch {}/{name}", world.outside.display()));
    let model = model(replies![touch("first"), touch("second"), touch("third"), text("Finished.")]);
    let (daemon, terminal) = start(&world, &model);
    let asks_for =
        |name: &str| terminal.until(|it| it.lines().any(|row| row.contains("$ touch") && row.contains(name)));
    terminal.enter("Go on.");
    assert_contains(asks_for("first"), "Needed.");
    terminal.press(&["Enter"]);
    asks_for("second");
    terminal.press(&["Escape"]);
    asks_for("third");
    let mut other = daemon.client();
    let pending = other.call("approval/list", json!({}))["pending"][0].take();
    let (session, id) = (&pending["sessionId"], &pending["event"]["data"]["id"]);
    other.call("approval/respond", json!({"sessionId": session, "approvalId": id, "outcome": "allowed-once"}));
    assert!(!terminal.shows("Finished.").contains("Allow bash?"));
    assert_eq!(["first", "second", "third"].map(|name| world.outside.join(name).exists()), [true, false, true]);
}

#[test]
fn questions_take_choices_and_free_text() {
    let options = json!([{"label": "Red"}, {"label": "Green", "description": "Calm"}, {"label": "Blue"}]);
    let questions = json!([
        {"id": "a", "question": "Which ones?", "options": options, "multi_select": true},
        {"id": "b", "question": "And why?", "options": options},
    ]);
    let (world, model) = (World::new(), model(replies![call("ask_user_question", json!({"questions": questions}))]));
    let (daemon, terminal) = start(&world, &model);
    terminal.enter("Go on.");
    assert_contains(terminal.shows("Calm"), "Which ones?");
    let mut other = daemon.client();
    let session = other.call("approval/list", json!({}))["pending"][0]["sessionId"].take();
    other.replay(session.as_str().unwrap());
    terminal.press(&["Space", "Down", "Down", "Space", "Enter"]);
    terminal.shows("And why?");
    terminal.enter("No reason");
    assert_eq!(
        other.until_event("question/answered").last("question/answered")["answers"],
        json!([{"id": "a", "selected": ["Red", "Blue"]}, {"id": "b", "selected": [], "custom": "No reason"}])
    );
}

#[test]
fn commands_are_completed_and_run() {
    let (world, model) = (World::new(), model(replies![]));
    let (daemon, terminal) = start(&world, &model);
    terminal.write("/perm");
    terminal.shows("❯ /permissions [PRESET]");
    terminal.press(&["Enter", "1"]);
    terminal.enter("/model deepseek-pro");
    terminal.shows("deepseek-pro · read-only");
    terminal.enter("/nothing");
    terminal.until(|screen| screen.contains("There is no /nothing") && screen.contains("› /nothing"));
    terminal.press(&["C-c"]);
    terminal.enter("/quit");
    terminal.shows("exit 0");
    assert_eq!(daemon.client().call("session/list", json!({}))["sessions"], json!([]), "an unused session is not kept");
}

#[test]
fn todos_and_the_daemons_commands_are_shown() {
    let todos = json!([{"content": "Read", "status": "completed"}, {"content": "Mend", "status": "in_progress"}]);
    let (world, model) = (World::new(), model(replies![call("todo_write", json!({"todos": todos}))]));
    let (_daemon, terminal) = start(&world, &model);
    terminal.enter("Go on.");
    assert_contains(terminal.until(|screen| screen.contains("▸ Mend") && !screen.contains("Working")), "✓ Read");
    terminal.write("/pla");
    terminal.shows("❯ /plan");
    terminal.press(&["Enter"]);
    terminal.shows("workspace-write · plan mode");
}

#[test]
fn usage_budget_and_request_are_commands() {
    let (world, model) = (World::new(), model(replies![text("An answer.")]));
    let (_daemon, terminal) = start(&world, &model);
    terminal.enter("/budget steps=1");
    terminal.shows("steps 0 of 1");
    terminal.enter("Go on.");
    terminal.until(|screen| screen.contains("An answer.") && !screen.contains("Working"));
    terminal.enter("/usage");
    terminal.shows("tokens 110, cost unpriced");
    terminal.enter("More.");
    terminal.shows("budget of 1 step is spent");
    terminal.enter("/request 1");
    terminal.shows("user: 1 message");
}

#[test]
fn a_command_may_be_typed_ahead_of_its_session() {
    let (world, model) = (World::new(), model(replies![]));
    let (_daemon, terminal) = start(&world, &model);
    terminal.press(&["/new", "Enter", "/budget steps=1", "Enter"]);
    terminal.shows("steps 0 of 1");
}

#[test]
fn a_turn_goes_on_after_detaching_and_is_found_again() {
    let (reply, resume) = Reply::paused("Half");
    let (world, model) = (World::new(), model(replies![text("Older answer."), reply]));
    let (daemon, terminal) = start(&world, &model);
    let mut other = daemon.client();
    other.turn("older", "Older task");
    other.call("session/rename", json!({"sessionId": "older", "title": "The zebra one"}));
    terminal.enter("Go on.");
    terminal.shows("Half");
    terminal.press(&["C-d"]);
    assert_contains(terminal.shows("exit 0"), "The turn goes on");
    assert_eq!(terminal.tmux(&["display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}"]).trim(), "001");

    let attached = world.terminal(&model, &["attach"]);
    attached.shows("Half");
    resume.send(" and whole.".into()).unwrap();
    attached.until(|screen| screen.contains("Half and whole.") && !screen.contains("Working"));
    world.terminal(&model, &["--continue"]).shows("Half and whole.");
    world.terminal(&model, &["--resume", "old"]).shows("Older answer.");
    assert_contains(world.terminal(&model, &["attach", "none"]).shows("exit 1"), "no session id starts with");
    let picker = world.terminal(&model, &["--resume", "--permission-mode", "read-only"]);
    picker.shows("The zebra one");
    picker.enter("zebra");
    picker.until(|screen| screen.contains("Older answer.") && screen.contains("· read-only"));
}

#[test]
fn it_reconnects_after_the_daemon_is_killed() {
    let (reply, _held) = Reply::paused("Cut");
    let (world, model) = (World::new(), model(replies![reply, text("Back again.")]));
    let (daemon, terminal) = start(&world, &model);
    terminal.enter("Go on.");
    terminal.shows("Cut");
    drop(daemon);
    terminal.shows("The daemon is gone");
    let _daemon = world.daemon(&model);
    terminal.shows("The turn was interrupted.");
    terminal.enter("Once more.");
    assert_eq!(terminal.shows("Back again.").matches("Go on.").count(), 1);
}

#[test]
fn a_long_session_opens_at_its_end_and_pages_back_to_its_start() {
    let (world, model) = (World::new(), model((0..80).map(|at| text(&format!("Answer {at}.")).into()).collect()));
    let daemon = world.daemon(&model);
    let mut client = daemon.client();
    for turn in 0..80 {
        client.turn("s", "Go on.");
        if turn == 20 {
            client.call("session/configure", json!({"sessionId": "s", "permission": "read-only"}));
        }
    }
    let terminal = world.terminal(&model, &["attach", "s"]);
    assert_contains(terminal.shows("deepseek-flash · read-only"), "Answer 79.");
    terminal.until(|screen| {
        terminal.press(&["PageUp"]);
        screen.contains("Answer 0.")
    });
    terminal.press(&["Escape"]);
    terminal.shows("Answer 79.");
}

#[test]
fn the_first_run_saves_a_key_or_a_local_server() {
    for is_local in [false, true] {
        let (mut world, model) = (World::new().with_env("DEEPSEEK_API_KEY", ""), model(replies![text("Hello there.")]));
        world.env.insert("DEEPSEEK_BASE_URL".into(), String::new());
        if !is_local {
            // The vendor's route moves to the scripted model, and still wants its key.
            let route = format!("{{baseURL: '{}', apiKeyEnv: DEEPSEEK_API_KEY}}", model.url);
            world = world.with_patch(&format!("- {{id: llm-deepseek, config: {route}}}"));
        }
        let (_daemon, terminal) = (world.daemon(&model), world.terminal(&model, &[]));
        terminal.shows("Connect a model");
        if is_local {
            terminal.write("4");
            terminal.enter(&format!("{}/v1", model.url));
            terminal.enter("qwen3");
            terminal.shows("qwen3 · workspace-write");
        } else {
            terminal.write("1");
            terminal.paste(KEY);
            assert!(!terminal.shows("••••").contains(KEY));
            terminal.press(&["Enter"]);
            terminal.shows("Saved in");
            assert_eq!(world.home.join(".credentials.yaml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
        terminal.enter("Hi.");
        terminal.shows("Hello there.");
        assert_eq!(model.last().headers.values().any(|value| value.contains(KEY)), !is_local);
    }
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let (world, model) = (World::new(), model(replies![]));
    let script = world.put("dsh.bash", world.dsh(&model, &["completions", "bash"]).ok());
    let complete = r#". "$0"; COMP_WORDS=(dsh att); COMP_CWORD=1; _dsh dsh att dsh; echo "${COMPREPLY[@]}""#;
    assert_eq!(Run::of(world.command("bash", &model).args(["-c", complete]).arg(script)).ok(), "attach\n");
    world.dsh(&model, &["man", "man1"]).ok();
    assert_contains(world.read("man1/dsh.1"), r"\-\-continue");
    assert_contains(world.read("man1/dsh-sessions-fork.1"), r"\-\-through");
    assert_contains(world.dsh(&model, &["--continue"]).stderr, "needs a terminal");
}
