//! Tokens and cost: every call counts once, at its model's price.

use std::io::Write;

use crate::{compaction::*, inspect::rewrite, replies, subagents::*, support::*};

/// At these prices the scripted model's usual 100 tokens in and 10 out cost 0.15.
pub const PRICES: &str = "
- id: usage
  config: {prices: {DeepSeek-Flash: {input: 1000, cacheRead: 100, cacheWrite: 2000, output: 5000}}}";

pub fn idle_step() -> Part {
    call("get_goal", json!({}))
}

fn of_session(client: &mut Client, session: &str) -> Value {
    client.call("usage/session", json!({"sessionId": session}))
}

fn report(world: &World, args: &[&str]) -> Value {
    serde_json::from_str(&world.dsh(&Model::new(vec![]), &[&["usage", "--json"], args].concat()).ok()).unwrap()
}

/// One member of each row, with its requests.
fn rows(report: &Value, member: &str) -> Value {
    report["rows"].as_array().unwrap().iter().map(|row| json!([row[member], row["spent"]["requests"]])).collect()
}

#[test]
fn each_providers_cached_tokens_are_priced_at_their_own_rates() {
    let messages = r#""input_tokens":100,"cache_read_input_tokens":600,"cache_creation_input_tokens":300"#;
    let details = r#"{"cached_tokens":600,"cache_write_tokens":300}"#;
    let deepseek = r#""prompt_tokens":1000,"prompt_cache_hit_tokens":600,"prompt_cache_miss_tokens":400"#;
    for (path, usage, expected) in [
        ("messages", messages.to_owned(), json!([100, 600, 300, 0.81])),
        ("responses", format!(r#""input_tokens":1000,"input_tokens_details":{details}"#), json!([100, 600, 300, 0.81])),
        (
            "chat/completions",
            format!(r#""prompt_tokens":1000,"prompt_tokens_details":{details}"#),
            json!([100, 600, 300, 0.81]),
        ),
        ("chat/completions", deepseek.to_owned(), json!([400, 600, 0, 0.51])),
    ] {
        let model = Model::with(move |request| {
            let usual =
                if request.wire() == "completions" { r#""prompt_tokens":100"# } else { r#""input_tokens":100"# };
            Reply::sse(request.encode(&[text("done")]).replace(usual, &usage))
        });
        let world = World::new().with_patch(PRICES).with_env("DSH_BASE_URL", format!("{}/v1/{path}", model.url));
        let mut runtime = world.runtime(&model);
        runtime.turn("s", "Go on.");
        let spent = of_session(&mut runtime, "s")["total"].take();
        assert_eq!(
            json!([spent["inputTokens"], spent["cacheReadTokens"], spent["cacheWriteTokens"], spent["cost"]]),
            expected
        );
        assert_eq!(spent["totalTokens"], 1010);
    }
}

#[test]
fn a_model_without_a_price_is_unpriced_and_never_free() {
    let (world, model) = (World::new().with_patch(PRICES), Model::new(vec![]));
    world.dsh(&model, &["headless", "One."]).ok();
    world.dsh(&model, &["headless", "--model", "deepseek-v4-pro", "Two."]).ok();
    let total = report(&world, &[])["total"].take();
    assert_eq!((&total["cost"], &total["partialCost"]), (&Value::Null, &json!(0.15)));
    assert_eq!(total["unpriced"], json!(["deepseek-official/deepseek-v4-pro"]));
    let table = world.dsh(&model, &["usage", "--by", "Model"]).ok();
    let ends: Vec<_> = table.lines().map(|line| line.rsplit("  ").next().unwrap()).collect();
    assert_eq!(ends[..4], ["cost", "0.15 USD", "unpriced", "0.15 USD + unpriced"]);
    assert_contains(ends[4], "Unpriced: deepseek-official/deepseek-v4-pro");

    let rest =
        "- {id: usage, config: {currency: EUR, prices: {deepseek-official/*: {input: 0.01, cacheRead: 0, output: 0}}}}";
    assert_contains(world.with_patch(rest).dsh(&model, &["usage"]).ok(), "0.000002 EUR");
}

#[test]
fn titles_summaries_and_failed_calls_count_and_refused_ones_do_not() {
    let cut = Reply::stream(|request, stream| {
        let whole = request.encode(&[text(&"word ".repeat(400))]);
        stream.write_all(&whole.as_bytes()[..whole.find("content_block_stop").unwrap()])
    });
    let steps =
        std::sync::Mutex::new(replies![Reply::error(500, "Later."), cut, filler(1000), filler(1000)].into_iter());
    let summaries = std::sync::Mutex::new(replies![idle_step(), text("SUMMARY")].into_iter());
    let model = Model::with(move |request| match () {
        () if request.body.contains("Give a title") => text("A title").into(),
        () if is_summary(request) => summaries.lock().unwrap().next().unwrap(),
        () => steps.lock().unwrap().next().unwrap_or_else(|| text("done").into()),
    });
    let world = World::new().with_patch("- {id: session-title-llm, disabled: false}");
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Go on.");
    eventually("it has a title", || runtime.call("session/get", json!({"sessionId": "s"}))["title"] == "A title");
    while compact(&mut runtime, "/compact").events("compaction/summary").is_empty() {}

    let usage = of_session(&mut runtime, "s");
    let count = |purpose| usage["requests"].as_array().unwrap().iter().filter(|it| it["purpose"] == purpose).count();
    assert_eq!([count("step"), count("title"), count("compaction")], [5, 1, 2]);
    let total = &usage["total"];
    assert_eq!(
        json!([total["requests"], total["steps"], total["inputTokens"], total["estimated"]]),
        json!([7, 3, 700, true])
    );
    assert!(total["outputTokens"].as_u64().unwrap() > 500, "what the cut answer wrote counts: {total}");
    assert_eq!(report(&world, &[])["total"], *total);
}

#[test]
fn a_cancelled_answer_counts() {
    let (paused, _resume) = Reply::paused("Half");
    let (world, model) = (World::new(), Model::new(vec![paused]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    runtime.until(|frame| frame["params"]["text"] == "Half");
    runtime.call("session/cancel", json!({"sessionId": "s"}));
    runtime.until_idle("s");
    let usage = of_session(&mut runtime, "s");
    let (total, request) = (&usage["total"], &usage["requests"][0]);
    assert_eq!(
        json!([total["requests"], total["steps"], total["inputTokens"], request["unanswered"]]),
        json!([1, 0, 100, true])
    );
}

#[test]
fn subagents_count_for_their_parent_and_what_a_copy_inherits_counts_once() {
    let workflow =
        call("workflow", json!({"meta": {"name": "w", "description": "W"}, "script": "return agent('CHILD')"}));
    let model = family(replies![text("One."), workflow, delegate("subagent_fork")], |_| text("CHILD-ANSWER"));
    let world = World::new();
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "First.");
    runtime.prompt("s", "Delegate.");
    until_settled(&mut runtime);
    let all = model.requests().len();
    let usage = of_session(&mut runtime, "s");
    assert_eq!((&usage["total"]["requests"], &usage["own"]["requests"]), (&json!(all), &json!(all - 2)));
    assert_eq!(usage["subagents"].as_array().unwrap().len(), 2);

    let fork = runtime.call("session/fork", json!({"sessionId": "s"}))["sessionId"].take();
    runtime.turn(fork.as_str().unwrap(), "More.");
    runtime.call("session/fork", json!({"sessionId": fork}));
    runtime.call("log/repair", json!({"sessionId": "s"}));
    let usage = of_session(&mut runtime, fork.as_str().unwrap());
    assert_eq!((&usage["total"]["requests"], &usage["requests"][0]["inherited"]), (&json!(1), &json!(true)));
    assert_eq!(rows(&report(&world, &["--by", "session"]), "sessionId"), json!([["s", all], [fork, 1]]));
}

#[test]
fn days_are_those_of_the_named_time_zone() {
    let (world, model) = (World::new(), Model::new(vec![]));
    world.turn(replies![idle_step()]);
    // 2026-03-01 at 18:20 UTC, which is five minutes into the next day in Kathmandu.
    rewrite(&world, |line| match line.split_once(r#""time":"#) {
        Some((before, after)) => format!(r#"{before}"time":1772389200000{}"#, &after[13..]),
        None => line.into(),
    });
    assert_eq!(rows(&report(&world, &[]), "day"), json!([["2026-03-01", 2]]));
    assert_eq!(rows(&report(&world, &["--time-zone", "asia/kathmandu"]), "day"), json!([["2026-03-02", 2]]));
    assert_eq!(report(&world, &["--since", "2026-03-01", "--until", "2026-03-01"])["total"]["requests"], 2);
    assert_eq!(report(&world, &["--since", "Today"])["total"]["requests"], 0);
    let world = world.with_patch("- {id: usage, config: {timeZone: Asia/Kolkata}}");
    assert_contains(world.dsh(&model, &["usage"]).ok(), "day (Asia/Kolkata)");
    for (args, cause) in [
        (["--time-zone", "Mars/Olympus"], "there is no time zone"),
        (["--since", "03/01/2026"], "is no day"),
        (["--by", "week"], "unknown variant `week`"),
    ] {
        assert_contains(world.dsh(&model, &[&["usage"], &args[..]].concat()).stderr, cause);
    }
}

#[test]
fn a_report_follows_the_logs_whatever_happens_to_them_or_the_index() {
    let (world, model) = (World::new(), Model::new(vec![]));
    world.turn(vec![]);
    Run::of(world.command(DSH, &model).current_dir(&world.outside).args(["headless", "Elsewhere."])).ok();
    assert_eq!(report(&world, &[])["total"]["requests"], 2);
    world.turn(vec![]);
    let by_project = json!([[world.ws, 2], [world.outside, 1]]);
    assert_eq!(rows(&report(&world, &["--by", "project,model"]), "project"), by_project);
    assert_eq!(report(&world, &["--cwd", "../outside"])["total"]["requests"], 1);
    world.put(world.home.join("dshd/index.sqlite"), "no database");
    assert_eq!(rows(&report(&world, &["--by", "project"]), "project"), by_project);

    rewrite(&world, |line| if line.contains(r#"{"turn":2}"#) { "{".into() } else { line.into() });
    std::fs::remove_file(world.home.join("dshd/index.sqlite")).unwrap();
    let run = world.dsh(&model, &["usage", "--json"]);
    assert_contains(&run.stderr, "stored log is corrupt");
    assert_eq!(run.json_lines()[0]["total"]["requests"], 2);
    world.dsh(&model, &["log", "request", "s", "1"]).ok();
    assert_contains(world.dsh(&model, &["log", "request", "s"]).stderr, "stored log is corrupt");
    world.dsh(&model, &["sessions", "delete", "s"]).ok();
    assert_eq!(report(&world, &[])["total"]["requests"], 1);
}

#[test]
fn a_mistake_in_the_prices_is_named() {
    for (price, cause) in [
        ("{input: 1, output: 1}", "missing field `cacheRead`"),
        ("{input: 1, cacheRead: 1, cachewrite: 2, output: 1}", "unknown field `cachewrite`"),
        ("{input: -1, cacheRead: 1, output: 1}", "0 or more"),
    ] {
        let world = World::new().with_patch(&format!("- {{id: usage, config: {{prices: {{m: {price}}}}}}}"));
        assert_contains(world.dsh(&Model::new(vec![]), &["usage"]).stderr, cause);
    }
}
