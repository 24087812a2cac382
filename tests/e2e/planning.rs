//! To-do lists, plan mode, goals and titles.

use crate::{files::write, replies, support::*};

fn command(client: &mut Client, line: &str) {
    client.call("command/run", json!({"sessionId": "s", "line": line}));
}

fn exit_plan() -> Part {
    call("exit_plan_mode", json!({"plan": "# Plan\nWrite a."}))
}

/// Updates the goal at the revision that the model was last told.
fn update(action: &'static str) -> Reply {
    Reply::later(move |request| {
        let (id, rest) = request.body.rsplit("Goal goal-").next().unwrap().split_once(", revision ").unwrap();
        let revision: u32 = rest.split(',').next().unwrap().parse().unwrap();
        let id = format!("goal-{id}");
        call(
            "update_goal",
            json!({"goal_id": id, "revision": revision, "action": action, "max_goal_rounds": 99, "blocked_reason": "No key."}),
        )
    })
}

fn operations(seen: &Seen) -> Vec<Value> {
    seen.events("goal/change").iter().map(|change| change["operation"].clone()).collect()
}

#[test]
fn a_todo_list_is_logged_whole_and_a_bad_one_is_refused() {
    let item = |content: &str, status: &str| json!({"content": content, "status": status});
    let good = json!({"todos": [item("a", "completed"), item("b", "in_progress"), item("c", "pending"), item("d", "pending")]});
    let bad = [
        json!([item("a", "pending"), item(" a ", "completed")]),
        json!([item("", "pending")]),
        json!([item("a", "done")]),
    ];
    let lists = [good.clone()].into_iter().chain(bad.map(|todos| json!({"todos": todos})));
    let outcome = World::new().tools(lists.map(|list| call("todo_write", list)));
    assert_eq!(outcome.results()[0], "The list has 2 pending, 1 in progress, 1 completed.");
    assert_eq!(outcome.codes(), ["", "INVALID_ARGS", "INVALID_ARGS", "INVALID_ARGS"]);
    assert_eq!(outcome.events("todo/write"), [good]);
}

#[test]
fn plan_mode_holds_against_tools_commands_escalation_presets_and_a_restart() {
    let world = World::new().with_env("DSH_PERMISSION_MODE", "danger-full-access");
    world.put("seen", "visible");
    let escalated = json!({"command": "touch c", "description": "d", "sandbox_permissions": "danger-full-access", "justification": "j"});
    let model = Model::new(replies![
        write("a", "x"),
        bash("cat seen; touch b"),
        call("bash", escalated),
        exit_plan(),
        text("Plan."),
        write("d", "x")
    ]);
    let mut runtime = world.runtime(&model);
    runtime.call("session/plan", json!({"sessionId": "s", "active": true}));
    runtime.call("session/configure", json!({"sessionId": "s", "permission": "workspace-write"}));
    runtime.stop();

    let mut runtime = world.runtime(&model);
    let seen = runtime.turn("s", "Do it.");
    assert_eq!(seen.codes(), ["DENIED", "", "DENIED", "NO_PROVIDER"]);
    assert_contains(&seen.results()[1], "visible");
    assert!(["a", "b", "c"].iter().all(|name| !world.ws.join(name).exists()));
    assert_contains(model.last().body, "Plan mode is on");
    command(&mut runtime, "/plan OFF");
    assert_eq!(runtime.turn("s", "Now.").codes(), [""]);
    assert_eq!(world.read("d"), "x");
}

#[test]
fn only_the_users_approval_ends_plan_mode() {
    let (world, model) = (
        World::new().with_approvals(),
        Model::new(replies![exit_plan(), write("a", "x"), exit_plan(), write("b", "x"), exit_plan()]),
    );
    let mut runtime = world.runtime(&model);
    command(&mut runtime, "/plan add a file");
    let mut seen = Seen::default();
    for answer in
        [json!({"id": "plan-review", "custom": "Call it b."}), json!({"id": "plan-review", "selected": ["Approve"]})]
    {
        seen.0.extend(runtime.until_event("question/asked").0);
        let asked = seen.last("question/asked");
        assert_contains(&asked["questions"][0]["question"], "Write a.");
        runtime.call("question/respond", json!({"sessionId": "s", "questionId": asked["id"], "answers": [answer]}));
    }
    seen.0.extend(runtime.until_idle("s").0);
    assert_eq!(seen.codes(), ["error", "DENIED", "", "", "error"]);
    assert_contains(&seen.results()[0], "Call it b.");
    assert_eq!(seen.events("plan/mode"), [json!({"active": true}), json!({"active": false})]);
    let [first, last] = [model.requests()[0].json(), model.last().json()];
    assert_contains(&first["messages"], "add a file");
    assert_eq!([&first["system"], &first["tools"]], [&last["system"], &last["tools"]]);
}

#[test]
fn a_goal_goes_on_for_rounds_without_the_session_going_idle() {
    let create = || call("create_goal", json!({"objective": "Ship it."}));
    let outcome = World::new().turn(replies![
        create(),
        text("0"),
        update("blocked"),
        update("edit"),
        text("1"),
        update("complete"),
        create(),
        text("2")
    ]);
    assert_eq!(operations(&outcome), ["create", "round", "round", "complete"]);
    assert_eq!(outcome.codes(), ["", "error", "error", "", "error"]);
    assert_eq!((outcome.events("turn/end").len(), outcome.answer()), (3, "2".into()));
    let mut report: Value = serde_json::from_str(&outcome.results()[3]).unwrap();
    report["goal"]["id"].take();
    let goal = json!({"id": null, "revision": 2, "objective": "Ship it.", "phase": "complete", "maxGoalRounds": 256, "roundsStarted": 2});
    assert_eq!(report, json!({"goal": goal, "activation": "disarmed"}));
}

#[test]
fn a_goal_stops_at_its_limit_of_rounds() {
    let outcome = World::new().tools([call("create_goal", json!({"objective": "Never.", "max_goal_rounds": 2}))]);
    assert_eq!(operations(&outcome), ["create", "round", "round", "block"]);
    assert_eq!(outcome.last("goal/change")["goal"]["blockedReason"]["code"], "round-limit");
}

#[test]
fn a_failure_a_cancel_or_a_restart_stops_the_rounds_until_the_user_resumes() {
    let (stalled, _held) = Reply::paused("Working");
    let replies = replies![Reply::error(401, "no"), text("a"), stalled, text("b"), text("c"), update("blocked")];
    let (world, model) = (World::new(), Model::new(replies));
    let mut runtime = world.runtime(&model);
    command(&mut runtime, "/goal Ship it.");
    assert_eq!(operations(&runtime.until_idle("s")), ["create", "round"]);
    assert!(operations(&runtime.turn("s", "Hi.")).is_empty());

    command(&mut runtime, "/goal resume");
    runtime.until(|frame| frame["params"]["text"] == "Working");
    runtime.call("session/cancel", json!({"sessionId": "s"}));
    runtime.until_idle("s");
    assert!(operations(&runtime.turn("s", "Hi.")).is_empty());
    runtime.stop();

    let mut runtime = world.runtime(&model);
    assert!(operations(&runtime.turn("s", "Hi.")).is_empty());
    command(&mut runtime, "/goal resume");
    assert_eq!(operations(&runtime.until_idle("s")), ["resume", "round", "block"]);
    command(&mut runtime, "/goal clear");
    assert_eq!(runtime.until_event("command/done").last("command/done")["text"], "There is no goal.");
}

#[test]
fn headless_waits_for_the_last_round_of_a_goal() {
    let create = call("create_goal", json!({"objective": "Ship it."}));
    let model = Model::new(replies![create, text("Begun."), text("Going."), update("complete"), text("Shipped.")]);
    assert_eq!(World::new().dsh(&model, &["headless", "Set a goal."]).ok(), "Shipped.\n");
}

#[test]
fn the_model_writes_a_title_only_if_a_patch_asks_for_it() {
    assert_eq!(World::new().turn(Vec::new()).requests.len(), 1);
    let world = World::new().with_patch("- id: session-title-llm\n  disabled: false");
    let model = Model::with(|request| {
        text(if request.tool_names().is_empty() { "\"Fix the\u{1b}parser\"\nMore." } else { "done" })
    });
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "The parser is broken.");
    let seen = runtime.until(|frame| frame["params"]["event"]["data"]["source"]["kind"] == "provider");
    assert_eq!(seen.last("session/title")["title"], "Fix the parser");
    assert_contains(
        &model.requests().iter().find(|request| request.tool_names().is_empty()).unwrap().body,
        "The parser is broken.",
    );
}
