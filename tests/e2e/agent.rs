//! The loop: turns, steps, and what reaches the model.

use crate::{files::read, replies, support::*};

#[test]
fn an_answer_streams_and_is_logged_in_upstreams_order() {
    let outcome = World::new().turn(replies![[think("Hm."), Part::Text(vec!["Hel".into(), "lo.".into()])]]);
    assert_eq!(outcome.reason(), json!({"kind": "completed"}));
    assert_eq!((outcome.answer(), outcome.streamed()), ("Hello.".into(), "Hello.".into()));
    let skeleton = [
        "agent/inbox/spliced",
        "turn/start",
        "step/start",
        "request/header",
        "assistant/message",
        "step/end",
        "turn/end",
    ];
    let mut kinds = outcome.kinds().into_iter();
    assert!(skeleton.iter().all(|kind| kinds.any(|seen| seen == *kind)), "{:?}", outcome.kinds());
    let statuses: Vec<_> = outcome.notifications("session.status").iter().map(|it| it["status"].clone()).collect();
    assert_eq!(statuses, ["running", "idle"]);
    assert_eq!(outcome.last("session/title")["title"], "Go on.");
    assert_eq!(outcome.last("assistant/message")["usage"]["totalTokens"], 110);
}

#[test]
fn the_model_fixes_a_bug_with_the_tools() {
    let world = World::new();
    world.put("add.sh", "echo $(($1 - $2))\n");
    let edit = call("edit", json!({"file_path": "add.sh", "old_string": "-", "new_string": "+"}));
    let outcome = world.tools([bash("sh add.sh 40 2"), read("add.sh"), edit, bash("sh add.sh 40 2")]);
    let results = outcome.requests.last().unwrap().results();
    assert_eq!((results[0].as_str(), results[3].as_str()), ("38\n", "42\n"));
    assert_eq!(results, outcome.results());
}

#[test]
fn read_only_calls_start_together_and_others_take_turns() {
    let world = World::new();
    world.put("a", "1");
    let outcome = world.turn(replies![[read("a"), read("missing"), bash("echo 1"), bash("echo 2")]]);
    let kinds: Vec<_> =
        outcome.kinds().iter().filter_map(|kind| kind.strip_prefix("tool/").map(String::from)).collect();
    assert_eq!(kinds, ["call", "call", "result", "result", "call", "result", "call", "result"]);
    assert_eq!(outcome.codes(), ["", "FS_NOT_FOUND", "", ""]);
}

#[test]
fn a_bad_call_is_a_result_and_the_turn_goes_on() {
    let calls = [
        call("nope", json!({})),
        call("read", json!({"file_path": 3})),
        raw_call("read", "[1]"),
        raw_call("write", r#"{"a":"cu"#),
    ];
    let outcome = World::new().tools(calls);
    assert_eq!(outcome.codes(), ["UNKNOWN_TOOL", "INVALID_ARGS", "INVALID_ARGS", "ARGS_TRUNCATED"]);
    assert_contains(&outcome.results()[0], "the tools are: ");
    assert_contains(&outcome.results()[1], "file_path");
}

#[test]
fn a_model_failure_ends_the_turn_and_the_session_goes_on() {
    let (world, model) = (World::new(), Model::new(replies![Reply::error(400, "no such thing"), text("Fine.")]));
    let mut runtime = world.runtime(&model);
    let reason = runtime.turn("s", "First.").reason();
    assert_eq!((&reason["kind"], &reason["error"]["status"]), (&json!("error"), &json!(400)));
    assert_contains(&reason["error"]["message"], "no such thing");
    assert_eq!(runtime.turn("s", "Second.").answer(), "Fine.");
    assert_contains(model.last().body, "First.");
}

#[test]
fn a_restart_keeps_the_prefix_and_every_request_matches_the_log() {
    let world = World::new();
    let earlier = world.turn(replies![[think("Hm."), bash("echo one")]]).requests.pop().unwrap().json();
    let later = world.turn(replies![]).requests[0].json();
    assert_eq!((&later["system"], &later["tools"]), (&earlier["system"], &earlier["tools"]));
    let (earlier, later) = (earlier["messages"].as_array().unwrap(), later["messages"].as_array().unwrap());
    assert_eq!(later[..earlier.len()], earlier[..]);
    let report = world.runtime(&Model::new(replies![])).call("log/verify", json!({"sessionId": "s"}));
    assert_eq!((&report["requests"], &report["problems"]), (&json!(3), &json!([])));
}

#[test]
fn a_changed_system_prompt_takes_the_place_of_the_old() {
    let persona =
        |text| format!("- id: system-prompt\n  config: {{personaPrefix: '{text}', includeHarnessIdentity: false}}");
    let world = World::new().with_patch(&persona("You are {{model}}."));
    assert!(world.turn(replies![]).requests[0].json()["system"].as_str().unwrap().starts_with("You are deepseek"));
    let body = world.with_patch(&persona("Be terse.")).turn(replies![]).requests.remove(0).body;
    assert!(body.contains("Be terse.") && !body.contains("You are deepseek"), "{body}");
}

#[test]
fn a_title_is_the_first_words_cut_at_a_character() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    assert_eq!(
        runtime.turn("a", "\n one  two\nthree four five six").last("session/title")["title"],
        "one two three four five"
    );
    assert_eq!(runtime.turn("b", &"修".repeat(30)).last("session/title")["title"], "修".repeat(13));
    assert!(runtime.turn("a", "Another.").events("session/title").is_empty());
}
