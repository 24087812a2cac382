//! Pruning and summaries: under pressure, after an overflow, and on request.

use std::sync::{Mutex, mpsc};

use crate::{replies, support::*};

const WINDOW: usize = 32_000;
pub const OVERFLOW: &str = "This model's maximum context length is 32000 tokens.";

pub fn small_window() -> World {
    World::new().with_patch(&format!("- id: llm-deepseek\n  config: {{defaultContextWindow: {WINDOW}}}"))
}

pub fn is_summary(request: &Request) -> bool {
    request.body.contains("about to be replaced by a summary")
}

/// As a server counts: the output limit is part of the window.
fn fits(request: &Request, window: usize) -> bool {
    request.body.len() / 4 + request.json()["max_tokens"].as_u64().unwrap() as usize <= window
}

/// Reports the request's real size as its usage.
fn metered(request: &Request, reply: Reply) -> Reply {
    let Reply::Parts(parts) = reply else { return reply };
    let usage = format!(r#""input_tokens":{}"#, request.body.len() / 4);
    Reply::sse(request.encode(&parts).replace(r#""input_tokens":100"#, &usage))
}

/// A step of about this many tokens, which pruning cannot shorten.
pub fn filler(tokens: usize) -> Reply {
    [text(&"abc ".repeat(tokens)), call("get_goal", json!({}))].into()
}

/// Gives `steps` in order, and asks `summary` for the first summary, the second and so on.
pub fn summarising(steps: Vec<Reply>, summary: impl Fn(usize) -> Reply + Send + Sync + 'static) -> Model {
    let state = Mutex::new((steps.into_iter(), 0));
    Model::with(move |request| {
        let (steps, count) = &mut *state.lock().unwrap();
        *count += usize::from(is_summary(request));
        let reply =
            if is_summary(request) { summary(*count) } else { steps.next().unwrap_or_else(|| text("done").into()) };
        metered(request, reply)
    })
}

pub fn numbered(count: usize) -> Reply {
    text(&format!("SUMMARY-{count}.")).into()
}

pub fn compact(client: &mut Client, line: &str) -> Seen {
    client.call("command/run", json!({"sessionId": "s", "line": line}));
    client.until_event("command/done")
}

#[test]
fn an_overflow_in_any_spelling_is_compacted_and_the_step_repeated() {
    let plain = |status, body: &str| Reply::Raw(status, vec![("content-type", "text/plain".into())], body.into());
    for overflow in [
        Reply::error(400, OVERFLOW),
        plain(400, "exceed_context_size_error"),
        plain(500, "Context size has been exceeded."),
    ] {
        let outcome = World::new().turn(replies![filler(2000), filler(2000), filler(100), overflow, text("SUMMARY")]);
        assert_eq!((outcome.reason(), outcome.answer()), (json!({"kind": "completed"}), "done".into()));
        let [.., refused, _, repeated] = &outcome.requests[..] else { panic!() };
        assert!(repeated.body.contains("SUMMARY") && repeated.body.len() < refused.body.len());
        assert_eq!(outcome.events("step/start").len(), 4);
    }
}

#[test]
fn an_overflow_that_compaction_cannot_cure_ends_the_turn_and_no_request_is_sent_twice() {
    let steps = (0..6).map(|_| filler(2000)).chain((0..50).map(|_| Reply::error(400, OVERFLOW)));
    let (world, model) = (World::new(), summarising(steps.collect(), numbered));
    assert_eq!(world.runtime(&model).turn("s", "Go.").reason()["error"]["code"], "CONTEXT_WINDOW_EXCEEDED");
    let sizes: Vec<_> = model.requests()[6..].iter().filter(|it| !is_summary(it)).map(|it| it.body.len()).collect();
    assert!((2..=4).contains(&sizes.len()) && sizes.is_sorted_by(|a, b| a > b), "{sizes:?}");
}

#[test]
fn a_history_many_times_the_real_window_is_summarised_in_pieces() {
    let left = Mutex::new(40);
    let model = Model::with(move |request| match &mut *left.lock().unwrap() {
        0 if request.body.len() / 4 > 20_000 => Reply::error(400, OVERFLOW),
        0 => text(if is_summary(request) { "A piece." } else { "done" }).into(),
        left => {
            *left -= 1;
            // One message is itself too large.
            filler(if *left == 20 { 50_000 } else { 2000 })
        }
    });
    let seen = World::new().runtime(&model).turn("s", "THE-TASK");
    assert_eq!(seen.reason(), json!({"kind": "completed"}));
    assert!(seen.events("compaction/summary").len() > 3);
    assert_contains(model.last().body, "THE-TASK");
}

#[test]
fn a_long_turn_is_compacted_between_steps_and_keeps_rules_question_list_and_summaries() {
    let world = small_window();
    world.put("AGENTS.md", "Use tabs.");
    world.put("lib/AGENTS.md", "In lib, no unsafe.");
    world.put("lib/a.rs", "");
    let todos = json!({"todos": [{"content": "THE-ITEM", "status": "pending"}]});
    let mut steps = replies![text("Hello."), call("read", json!({"file_path": "lib/a.rs"})), call("todo_write", todos)];
    steps.extend((0..60).map(|_| filler(700)));
    let model = summarising(steps, numbered);
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Hi.");
    let seen = runtime.turn("s", "THE-QUESTION");
    assert_eq!(seen.reason(), json!({"kind": "completed"}));

    let requests = model.requests();
    assert!(requests.iter().all(|request| fits(request, WINDOW)));
    let summaries: Vec<_> = (0..requests.len()).filter(|&at| is_summary(&requests[at])).collect();
    assert!((2..=4).contains(&summaries.len()), "{summaries:?}");
    for part in ["Use tabs.", "In lib, no unsafe.", "THE-QUESTION", "THE-ITEM", "SUMMARY-1.", "SUMMARY-2.", "Sandbox: "]
    {
        assert_contains(&requests[summaries[1] + 1].body, part);
    }
    // The summary's request starts like the one before it, so it is read from the provider's cache.
    let [before, summary] = [summaries[0] - 1, summaries[0]].map(|at| requests[at].json());
    assert_eq!(
        [&before["system"], &before["tools"], &before["messages"][9]],
        [&summary["system"], &summary["tools"], &summary["messages"][9]]
    );

    runtime.replay("s");
    let end = seen.last("turn/end");
    assert_eq!(runtime.until(|frame| frame["params"]["event"]["data"] == end).events("assistant/message").len(), 64);
}

#[test]
fn a_bad_summary_replaces_nothing_and_is_not_asked_for_at_every_step() {
    let bad: [fn(usize) -> Reply; 4] = [
        |_| text(" ").into(),
        |_| think("Hm.").into(),
        |_| text(&"long ".repeat(30_000)).into(),
        |_| [text("Next:"), bash("true")].into(),
    ];
    for summary in bad {
        let retries = "\n- id: llm-retry\n  disabled: true";
        let world = small_window();
        let patch = world.read(world.home.join("cordis.patch.yml")) + retries;
        let steps = [filler(10_000), filler(10_000)].into_iter().chain((0..8).map(|_| filler(10)));
        let (world, model) = (world.with_patch(&patch), summarising(steps.collect(), summary));
        let seen = world.runtime(&model).turn("s", "Go.");
        assert_eq!(seen.reason(), json!({"kind": "completed"}));
        assert!(seen.events("compaction/summary").is_empty());
        let ends = seen.events("compaction/end");
        assert!((1..=2).contains(&ends.len()) && ends.iter().all(|end| end["error"].is_string()), "{ends:?}");
        assert_eq!(model.last().results().len(), 10);
    }
}

#[test]
fn old_results_are_pruned_first_and_the_model_can_search_them() {
    let world = small_window();
    let long = |n| bash(&format!("seq 2000; echo Ünique-$((100+{n})) needle; seq 2000"));
    let read_it = Reply::later(|request| {
        let found = request.results().pop().unwrap();
        let number =
            |label: &str| found.split(label).nth(1).unwrap().split([',', ']']).next().unwrap().parse::<u64>().unwrap();
        call("history_search", json!({"seq": number("seq "), "offset": number("offset ")}))
    });
    let search = |query| call("history_search", json!({"query": query}));
    let outcome = world.turn(replies![
        long(1),
        long(2),
        long(3),
        long(4),
        long(5),
        search("NEEDLE ünique-101"),
        read_it,
        search("ünique-105")
    ]);
    assert!(outcome.events("compaction/start").is_empty());
    assert!(!outcome.requests[0].tool_names().contains(&"history_search".into()));
    assert!(outcome.requests[5].tool_names().contains(&"history_search".into()));
    let results = outcome.requests.last().unwrap().results();
    assert!(results[0].contains("middle pruned") && !results[0].contains("needle"));
    assert_contains(&results[4], "Ünique-105");
    assert_contains(&results[5], "Ünique-101 needle");
    assert_contains(&results[5], "(1 found");
    assert_contains(&results[6], "Ünique-101 needle\n1\n2\n");
    assert_contains(&results[7], "No summarised or pruned message");
}

#[test]
fn the_command_compacts_with_a_focus_and_the_result_survives_a_restart() {
    let (world, model) = (World::new(), summarising(replies![filler(1000), filler(1000)], numbered));
    let mut runtime = world.runtime(&model);
    assert_eq!(compact(&mut runtime, "/compact").last("command/done")["text"], "There is nothing to compact yet.");
    runtime.turn("s", "Go.");
    let seen = compact(&mut runtime, "/compact keep the names");
    let kinds = [
        "command/run",
        "compaction/start",
        "llm/usage",
        "compaction/summary",
        "user/message",
        "compaction/end",
        "command/done",
    ];
    assert_eq!(seen.kinds(), kinds);
    assert_contains(model.last().body, "keep the names");
    runtime.stop();
    world.runtime(&model).turn("s", "More.");
    assert!(model.last().body.contains("SUMMARY-1.") && !model.last().body.contains("abc abc"));
}

#[test]
fn a_cancelled_compaction_is_closed_and_changes_nothing() {
    let (summary, _held) = Reply::paused("Half");
    let (world, model) = (World::new(), Model::new(replies![filler(1000), text("done"), summary]));
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Go.");
    runtime.call("command/run", json!({"sessionId": "s", "line": "/compact"}));
    eventually("the summary is asked for", || model.requests().len() == 3);
    runtime.call("session/cancel", json!({"sessionId": "s"}));
    assert_eq!(runtime.until_event("command/done").last("compaction/end")["error"], "cancelled");
    runtime.turn("s", "More.");
    assert_contains(model.last().body, "abc abc");
}

/// The model knows only what a request holds, refuses one that does not fit, and the runtime is killed mid-summary.
fn long_task(steps: usize) {
    let ((tell, halfway), world) = (mpsc::channel(), small_window());
    world.put("AGENTS.md", "Use tabs.");
    let tell = Mutex::new(Some(tell));
    let script = move |request: &Request| {
        let numbers =
            request.body.split("step-").skip(1).filter_map(|rest| rest.split('.').next()?.parse::<usize>().ok());
        let done = numbers.max().unwrap_or(0);
        if !fits(request, WINDOW) || !request.body.contains("Use tabs.") && !is_summary(request) {
            return Reply::error(401, "the request is too large, or has lost the rule");
        }
        if !is_summary(request) {
            let next = done + 1;
            return if done == steps {
                text("All done.")
            } else {
                bash(&format!("echo {next} >> steps; seq 400; echo step-{next}."))
            }
            .into();
        }
        match tell.lock().unwrap().take_if(|_| done >= steps / 2) {
            Some(tell) => Reply::stream(move |_, stream| {
                tell.send(()).unwrap();
                std::io::Read::read(stream, &mut [0]).map(drop)
            }),
            None => text(&format!("I have reached step-{done}. {}", "Details. ".repeat(200))).into(),
        }
    };
    let model = Model::with(move |request| metered(request, script(request)));
    let mut daemon = world.daemon(&model);
    let mut client = daemon.client();
    client.prompt("s", "THE-TASK");
    let mut done = 0;
    client.until(|frame| {
        let event = &frame["params"]["event"];
        assert_ne!(event["type"], "turn/end", "{event}");
        done += usize::from(event["type"] == "tool/result");
        done >= steps / 2
    });
    halfway.recv_timeout(PATIENCE).unwrap();
    daemon.process.kill();

    let mut runtime = world.runtime(&model);
    let seen = runtime.turn("s", "Continue.");
    assert_eq!((seen.reason(), seen.answer()), (json!({"kind": "completed"}), "All done.".into()));
    assert_eq!(world.read("steps"), (1..=steps).map(|step| format!("{step}\n")).collect::<String>());
    assert_contains(model.last().body, "THE-TASK");
    let summaries = model.requests().iter().filter(|request| is_summary(request)).count();
    assert!((steps / 60..steps / 10).contains(&summaries), "{summaries}");
    runtime.replay("s");
    let end = seen.last("turn/end");
    let log = runtime.until(|frame| frame["params"]["event"]["data"] == end);
    assert_eq!([log.events("compaction/start").len(), log.events("compaction/end").len()], [summaries; 2]);
    let report = runtime.call("log/verify", json!({"sessionId": "s"}));
    assert_eq!(report["problems"], json!([]), "{report}");
    println!("{steps} steps, {summaries} summaries, {report}");
}

#[test]
fn a_long_task_finishes_through_compactions_and_a_kill() {
    long_task(150);
}

#[test]
#[ignore = "slow"]
fn a_task_of_2000_steps_finishes_through_compactions_and_a_kill() {
    long_task(2000);
}
