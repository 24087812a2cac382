//! Approvals and questions: one inbox, and the first answer wins.

use crate::{bash::escalated, replies, support::*};

fn respond(session: &str, asked: &Value, outcome: &str) -> Value {
    json!({"sessionId": session, "approvalId": asked["id"], "outcome": outcome})
}

#[test]
fn late_clients_find_the_request_and_the_first_answer_wins() {
    let world = World::new().with_approvals();
    let command = format!("touch {}/x", world.outside.display());
    let model = Model::new(replies![escalated(&command)]);
    let daemon = world.daemon(&model);
    let mut first = daemon.client();
    first.prompt("s", "Go on.");
    let asked = first.until_event("approval/asked").last("approval/asked");
    assert_eq!(asked["command"], command);
    assert_contains(&asked["reason"], "Needed.");
    drop(first);

    let (mut second, mut third) = (daemon.client(), daemon.client());
    let pending = second.call("approval/list", json!({}))["pending"].take();
    assert_eq!((&pending[0]["sessionId"], &pending[0]["event"]["data"]), (&json!("s"), &asked));
    third.replay("s");
    second.call("approval/respond", respond("s", &asked, "allowed-once"));
    assert_eq!(third.refusal("approval/respond", respond("s", &asked, "rejected"))["data"]["kind"], "already-decided");
    assert_eq!(
        third.until_event("turn/end").events("approval/decided"),
        [json!({"id": asked["id"], "outcome": "allowed-once"})]
    );
    assert!(world.outside.join("x").exists());
    assert_eq!(second.call("approval/list", json!({})), json!({"pending": []}));
}

#[test]
fn with_nobody_to_ask_or_a_policy_of_never_the_answer_is_no_at_once() {
    for world in [World::new(), World::new().with_approvals().with_patch("- {id: approval, config: {policy: never}}")] {
        let outcome = world.tools([escalated(&format!("touch {}/x", world.outside.display()))]);
        assert_eq!(outcome.last("approval/decided")["outcome"], "unavailable");
        assert!(outcome.codes() != [""] && !world.outside.join("x").exists());
    }
}

#[test]
fn allowed_for_the_session_is_not_asked_again_but_allowed_once_is() {
    let world = World::new().with_approvals();
    let model = Model::new((0..4).map(|_| escalated("true").into()).collect());
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    for outcome in ["rejected", "allowed-once", "allowed-for-session"] {
        let asked = runtime.until_event("approval/asked").last("approval/asked");
        runtime.call("approval/respond", respond("s", &asked, outcome));
    }
    let rest = runtime.until_idle("s");
    assert_eq!((rest.events("approval/asked").len(), rest.codes()), (0, vec![String::new(); 2]));
    assert_contains(&model.last().results()[0], "rejected");
}

#[test]
fn neither_a_cancel_nor_a_crash_leaves_a_request_dangling() {
    for crash in [false, true] {
        let (world, model) = (World::new().with_approvals(), Model::new(replies![escalated("touch ran")]));
        let mut runtime = world.runtime(&model);
        runtime.prompt("s", "Go on.");
        let asked = runtime.until_event("approval/asked").last("approval/asked");
        if crash {
            runtime.process.kill();
            runtime = world.runtime(&model);
        } else {
            runtime.call("session/cancel", json!({"sessionId": "s"}));
            runtime.until_idle("s");
        }
        assert_eq!(
            runtime.refusal("approval/respond", respond("s", &asked, "allowed-once"))["data"]["kind"],
            "already-decided"
        );
        runtime.replay("s");
        assert_eq!(
            runtime.until_event("turn/end").last("approval/decided"),
            json!({"id": asked["id"], "outcome": "cancelled"})
        );
        assert!(!world.ws.join("ran").exists());
    }
}

#[test]
fn a_question_waits_for_the_first_answer() {
    let question = || {
        call(
            "ask_user_question",
            json!({"questions": [{"id": "q", "question": "Which?", "options": [{"label": "Red"}]}]}),
        )
    };
    let (world, model) = (World::new(), Model::new(replies![question(), text("Alone."), question()]));
    let daemon = world.daemon(&model);
    assert_eq!(daemon.client().turn("alone", "Go on.").codes(), ["NO_PROVIDER"]);

    let mut client = daemon.client_with(json!({"capabilities": {"approvals": true}}));
    client.prompt("s", "Go on.");
    let asked = client.until_event("question/asked").last("question/asked");
    client.refusal("approval/respond", respond("s", &asked, "allowed-once"));
    let answer = json!({"sessionId": "s", "questionId": asked["id"], "answers": [{"id": "q", "selected": ["Red"]}]});
    client.call("question/respond", answer.clone());
    assert_eq!(client.refusal("question/respond", answer)["data"]["kind"], "already-decided");
    assert_eq!(client.until_idle("s").results(), [r#"{"answers":[{"id":"q","selected":["Red"]}]}"#]);
}

#[test]
fn full_access_asks_nobody_however_its_name_is_typed() {
    let outcome = World::new().with_env("DSH_PERMISSION_MODE", "Danger-Full-Access ").tools([]);
    assert_eq!(outcome.last("sandbox/mode")["mode"], "danger-full-access");
    assert_eq!(outcome.last("approval/policy")["policy"], "never");
}
