//! Many clients on one session.

use crate::{replies, support::*};

fn seqs(events: &[Value]) -> Vec<u64> {
    events.iter().map(|event| event["seq"].as_u64().unwrap()).collect()
}

fn prompts(request: &Request) -> Vec<String> {
    let words = request.body.split('"').filter(|text| text.starts_with("P-"));
    words.map(String::from).collect()
}

#[test]
fn a_turn_outlives_its_client_and_replays_from_a_cursor() {
    let (reply, resume) = Reply::paused("Half");
    let (world, model) = (World::new(), Model::new(replies![bash("echo 1"), bash("echo 2"), reply]));
    let daemon = world.daemon(&model);
    let mut first = daemon.client();
    first.prompt("s", "Go on.");
    let head = first.until_event("tool/result").all();
    drop(first);

    let mut second = daemon.client();
    second.call("session/subscribe", json!({"sessionId": "s", "afterSeq": head.last().unwrap()["seq"]}));
    resume.send(" and whole.".into()).unwrap();
    let tail = second.until_event("turn/end");
    assert_eq!(tail.answer(), "Half and whole.");

    let mut third = daemon.client();
    let through = third.replay("s")["throughSeq"].take();
    let whole = third.until(|frame| frame["params"]["event"]["seq"] == through).all();
    assert_eq!(seqs(&whole), (0..whole.len() as u64).collect::<Vec<_>>());
    assert_eq!([head, tail.all()].concat(), whole);
}

#[test]
fn a_client_that_joins_in_mid_answer_gets_the_text_so_far_once() {
    let (reply, resume) = Reply::paused("So far");
    let (world, model) = (World::new(), Model::new(replies![reply]));
    let daemon = world.daemon(&model);
    let (mut first, mut late) = (daemon.client(), daemon.client());
    first.prompt("s", "Go on.");
    first.until(|frame| frame["method"] == "session.delta");
    assert_eq!(late.replay("s")["status"], "running");
    assert_eq!(late.until(|frame| frame["method"] == "session.delta").streamed(), "So far");
    resume.send(", so good.".into()).unwrap();
    assert_eq!(late.until_idle("s").streamed(), ", so good.");
}

/// Or a subscription from the history's last event would be refused, or repeat the answer that it ends.
#[test]
fn the_history_is_never_ahead_of_the_live_events() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let daemon = world.daemon(&model);
    let (mut writer, mut reader) = (daemon.client(), daemon.client());
    writer.call("session/create", json!({"sessionId": "s"}));
    let mut heard = reader.call("session/subscribe", json!({"sessionId": "s"}))["throughSeq"].as_i64();
    for title in 0..300 {
        let (before, renaming) =
            (heard, writer.send("session/rename", json!({"sessionId": "s", "title": title.to_string()})));
        while heard == before {
            let asked = reader.send("session/history", json!({"sessionId": "s", "limit": 1}));
            reader.until(|frame| {
                heard = heard.max(frame["params"]["event"]["seq"].as_i64());
                assert!(frame["result"]["events"][0]["seq"].as_i64() <= heard, "{frame} came after {heard:?}");
                frame["id"] == asked
            });
        }
        writer.response(renaming);
    }
}

#[test]
fn a_stalled_client_stalls_nobody_and_misses_nothing() {
    let noise = || Reply::from([text(&"word ".repeat(40_000)), call("working_directory", json!({}))]);
    let (world, model) = (World::new(), Model::new((0..12).map(|_| noise()).collect()));
    let daemon = world.daemon(&model);
    let (mut driver, mut stalled) = (daemon.client(), daemon.client());
    driver.call("session/create", json!({"sessionId": "s"}));
    stalled.call("session/subscribe", json!({"sessionId": "s"}));
    let live = driver.turn("s", "Go on.");
    assert_eq!(live.events("step/end").len(), 13);
    let caught_up = stalled.until_idle("s");
    assert!(live.all().ends_with(&caught_up.all()) && caught_up.kinds()[0] == "agent/inbox/spliced");
    assert_eq!(caught_up.notifications("session.status").len(), 2);
    assert!(caught_up.streamed().len() < live.streamed().len(), "it never fell behind");
}

#[test]
fn a_steer_joins_the_running_turn_and_a_queued_prompt_gets_its_own() {
    let (reply, resume) = Reply::paused("Working");
    let (world, model) = (World::new(), Model::new(replies![reply]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "P-first");
    runtime.until(|frame| frame["method"] == "session.delta");
    runtime.prompt("s", "P-queued");
    let mut steer = prompt("s", "P-steer");
    steer["delivery"] = json!("steer");
    runtime.call("session/prompt", steer);
    resume.send(".".into()).unwrap();

    assert_eq!(runtime.until_idle("s").events("turn/end").len(), 2);
    let sent: Vec<_> = model.requests().iter().map(prompts).collect();
    assert_eq!(sent, [vec!["P-first"], vec!["P-first", "P-steer"], vec!["P-first", "P-steer", "P-queued"]]);
}

#[test]
fn a_prompt_with_a_known_id_runs_once_even_after_a_restart() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut again = prompt("s", "P-once");
    again["messageId"] = json!("m1");
    for round in 0..2 {
        let mut runtime = world.runtime(&model);
        for _ in 0..2 {
            assert_eq!(runtime.call("session/prompt", again.clone()), json!({"messageId": "m1"}));
        }
        runtime.turn("s", &format!("P-{round}"));
    }
    assert_eq!(prompts(&model.last()), ["P-once", "P-0", "P-1"]);
}

#[test]
fn cancel_keeps_the_streamed_text_and_drops_what_waits_unless_asked() {
    for (keep_queued, expected) in [(false, vec!["P-first", "P-later"]), (true, vec!["P-first", "P-queued", "P-later"])]
    {
        let (reply, _held) = Reply::paused("Partly");
        let (world, model) = (World::new(), Model::new(replies![reply]));
        let daemon = world.daemon(&model);
        let mut owner = daemon.client();
        owner.prompt("s", "P-first");
        owner.until(|frame| frame["method"] == "session.delta");
        owner.prompt("s", "P-queued");
        daemon.client().call("session/cancel", json!({"sessionId": "s", "keepQueued": keep_queued}));

        let seen = owner.until_event("turn/end");
        assert_eq!(seen.reason(), json!({"kind": "aborted", "reason": {"kind": "user"}}));
        assert_eq!((seen.answer().as_str(), &seen.last("assistant/message")["interrupted"]), ("Partly", &json!(true)));
        owner.turn("s", "P-later");
        assert_eq!(prompts(&model.last()), expected);
    }
}

#[test]
fn a_cancel_among_three_calls_gives_each_one_result() {
    let calls = [bash("echo a >> ran"), bash("echo b >> ran; sleep 300"), bash("echo c >> ran")];
    let (world, model) = (World::new(), Model::new(replies![calls]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    eventually("the second call runs", || std::fs::read(world.ws.join("ran")).is_ok_and(|ran| ran == b"a\nb\n"));
    runtime.call("session/cancel", json!({"sessionId": "s"}));
    assert_eq!(runtime.until_idle("s").codes(), ["", "ABORTED", "ABORTED_BEFORE_DISPATCH"]);
    runtime.turn("s", "And now?");
    assert_eq!((model.last().results().len(), world.read("ran").as_str()), (3, "a\nb\n"));
}

#[test]
fn a_fork_has_the_finished_turns_and_goes_its_own_way() {
    let (reply, _held) = Reply::paused("Unfinished");
    let (world, model) = (World::new(), Model::new(replies![text("One."), text("Two."), reply]));
    let mut runtime = world.runtime(&model);
    let boundary = runtime.turn("s", "P-1").all().pop().unwrap()["seq"].take();
    runtime.turn("s", "P-2");
    runtime.prompt("s", "P-3");
    runtime.until(|frame| frame["method"] == "session.delta");

    let lean = json!([{"id": "tool-bash", "disabled": true}]);
    for (params, expected, has_bash) in [
        (json!({"sessionId": "s"}), vec!["P-1", "P-2", "P-fork"], true),
        (json!({"sessionId": "s", "throughSeq": boundary, "patch": lean}), vec!["P-1", "P-fork"], false),
    ] {
        let fork = runtime.call("session/fork", params)["sessionId"].take();
        runtime.turn(fork.as_str().unwrap(), "P-fork");
        assert_eq!(prompts(&model.last()), expected);
        assert_eq!(model.last().tool_names().contains(&"bash".into()), has_bash);
        assert_eq!(runtime.call("log/verify", json!({"sessionId": fork}))["problems"], json!([]));
    }
    assert_contains(runtime.refusal("session/fork", json!({"sessionId": "s", "throughSeq": 9999})), "past the end");
}

#[test]
fn history_pages_both_ways() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    let count =
        (0..3).map(|_| runtime.turn("s", "Go on.")).last().unwrap().all().pop().unwrap()["seq"].as_u64().unwrap() + 1;
    for forward in [true, false] {
        let (mut all, mut params) =
            (Vec::new(), json!({"sessionId": "s", "limit": 7, "afterSeq": forward.then_some(-1)}));
        loop {
            let page = runtime.call("session/history", params.clone());
            let seqs = seqs(page["events"].as_array().unwrap());
            if forward {
                params["afterSeq"] = json!(seqs.last())
            } else {
                params["beforeSeq"] = json!(seqs[0])
            }
            all = if forward { [all, seqs] } else { [seqs, all] }.concat();
            if page["hasMore"] == false {
                break;
            }
        }
        assert_eq!(all, (0..count).collect::<Vec<_>>());
    }
}

#[test]
fn model_and_permission_change_in_mid_session_and_stay() {
    let (world, model) = (World::new(), Model::new(replies![text("Hi."), bash("touch x")]));
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Go on.");
    assert_contains(runtime.refusal("session/configure", json!({"sessionId": "s", "permission": "all"})), "read-only");
    assert_contains(runtime.refusal("session/configure", json!({"sessionId": "s", "provider": "nobody"})), "nobody");
    runtime.call("session/configure", json!({"sessionId": "s", "model": "deepseek-v4-pro", "permission": "read-only"}));
    runtime.stop();
    world.runtime(&model).turn("s", "Go on.");
    assert_eq!(model.last().json()["model"], "deepseek-v4-pro");
    assert!(!world.ws.join("x").exists());
}

#[test]
fn a_watcher_hears_of_every_session_and_a_deleted_one_is_gone() {
    let (reply, _held) = Reply::paused("Busy");
    let (world, model) = (World::new(), Model::new(replies![reply]));
    let daemon = world.daemon(&model);
    let (mut watcher, mut client) = (daemon.client(), daemon.client());
    watcher.call("session/watch", json!({}));
    client.prompt("s", "Go on.");
    assert_eq!(watcher.next_frame().unwrap()["params"], json!({"sessionId": "s", "change": "created"}));
    client.until(|frame| frame["method"] == "session.delta");
    assert_eq!(watcher.call("session/list", json!({}))["sessions"][0]["status"], "running");
    watcher.call("session/delete", json!({"sessionId": "s"}));
    assert_eq!(client.until_idle("s").reason(), json!({"kind": "aborted", "reason": {"kind": "disposed"}}));
    watcher.until(|frame| frame["params"]["change"] == "deleted");
    assert!(!world.log_path("s").parent().unwrap().exists());
    assert_eq!(client.refusal("session/resume", json!({"sessionId": "s"}))["data"]["kind"], "not-found");
}

#[test]
fn a_session_runs_in_its_clients_environment_which_is_never_stored() {
    let (world, model) = (
        World::new().with_env("MODE", "daemon"),
        Model::with(|request| match request.results().len() {
            0 => bash("echo $MODE $PWD"),
            _ => text("done"),
        }),
    );
    let daemon = world.daemon(&model);
    let mut env = world.env_for(&model);
    env.extend([("MODE".into(), "client".into()), ("UNUSED".into(), "never-on-disk".into())]);
    let own = daemon.client_with(json!({"env": env, "cwd": world.outside})).turn("a", "Go on.");
    assert_eq!(own.results(), [format!("client {}\n", world.outside.display())]);
    assert_eq!(daemon.client().turn("b", "Go on.").results(), [format!("daemon {}\n", world.ws.display())]);
    let log = String::from_utf8(zstd::decode_all(&*std::fs::read(world.log_path("a")).unwrap()).unwrap()).unwrap();
    assert!(!log.contains("never-on-disk") && !log.contains(KEY));
}
