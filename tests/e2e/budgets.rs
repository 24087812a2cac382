//! Budgets: a session's with its subagents, and the day's for a whole home.

use crate::{
    compaction::{compact, filler},
    inspect::{rewrite, store},
    replies,
    subagents::*,
    support::*,
    usage::{PRICES, idle_step},
};

fn endless() -> Model {
    Model::with(|_| idle_step())
}

fn limit(client: &mut Client, limits: Value) {
    client.call("session/create", json!({"sessionId": "s"}));
    client.call("budget/set", json!({"sessionId": "s", "limits": limits}));
}

#[track_caller]
fn assert_refused(seen: &Seen, code: &str, cause: &str) {
    let reason = seen.reason();
    assert_eq!(reason["error"]["code"], code, "{reason}");
    assert_contains(reason["error"]["message"].as_str().unwrap(), cause);
}

fn daily(limits: &str) -> String {
    format!("{PRICES}\n- {{id: daily-budget, config: {limits}}}")
}

#[test]
fn each_kind_of_limit_ends_the_turn_before_the_next_request() {
    for (limits, requests, cause) in [
        ("steps=2", 2, "budget of 2 steps is spent (2 steps used)"),
        ("Tokens=0.3k", 3, "budget of 300 tokens is spent (330 tokens used)"),
        ("steps=9, cost=0.6", 4, "budget of 0.60 USD is spent (0.60 USD used)"),
        ("steps=0", 0, "budget of 0 steps"),
    ] {
        let (world, model) = (World::new().with_patch(PRICES), endless());
        let run = world.dsh(&model, &["headless", "--budget", limits, "Go on."]);
        assert_eq!((run.code, model.requests().len()), (Some(1), requests), "{run:?}");
        assert_contains(&run.stderr, "BUDGET_EXCEEDED");
        assert_contains(&run.stderr, cause);
    }
    let (world, model) = (World::new(), Model::with(|_| bash("sleep 1.1")));
    assert_contains(
        world.dsh(&model, &["headless", "--budget", "time=1s", "Go on."]).stderr,
        "budget of 1.0s is spent",
    );
    assert!(model.requests().len() <= 1);
}

#[test]
fn a_spent_budget_survives_a_kill_loses_no_prompt_and_can_be_raised() {
    let always = "- {id: llm-deepseek, config: {retryPolicy: {mode: always}}}";
    let (world, model) = (World::new().with_patch(always), Model::new(replies![filler(1000), filler(1000)]));
    let mut runtime = world.runtime(&model);
    limit(&mut runtime, json!({"steps": 2, "tokens": 9000}));
    runtime.turn("s", "Go on.");
    runtime.process.kill();

    let mut runtime = world.runtime(&model);
    assert_refused(&runtime.turn("s", "REFUSED-PROMPT"), "BUDGET_EXCEEDED", "`dsh budget s`");
    assert_contains(compact(&mut runtime, "/compact").last("command/done"), "is spent");
    assert_eq!(model.requests().len(), 2);
    assert_eq!(runtime.call("usage/session", json!({"sessionId": "s"}))["requests"].as_array().unwrap().len(), 2);
    assert_contains(world.dsh(&model, &["budget", "s"]).ok(), "\n  the session's budget of 2 steps is spent");

    let raised = world.dsh(&model, &["budget", "s", "steps=3", "--json"]).json_lines().remove(0);
    assert_eq!(raised["session"]["limits"], json!({"tokens": 9000, "steps": 3}));
    assert_eq!(runtime.turn("s", "Now.").answer(), "done");
    assert_contains(model.last().body, "REFUSED-PROMPT");
    assert_contains(compact(&mut runtime, "/budget off").last("command/done"), "; no limit");
    assert_eq!(runtime.turn("s", "Again.").answer(), "done");
}

#[test]
fn subagents_spend_their_parents_budget_also_after_a_restart() {
    let workflow =
        call("workflow", json!({"meta": {"name": "w", "description": "W"}, "script": "return agent('CHILD')"}));
    let (world, model) = (World::new(), family(replies![workflow], |_| idle_step()));
    let mut runtime = world.runtime(&model);
    limit(&mut runtime, json!({"steps": 5}));
    runtime.prompt("s", "Go on.");
    let seen = until_settled(&mut runtime);
    let child = child_id(&seen);
    assert_refused(&of(&seen, &child), "BUDGET_EXCEEDED", "5 steps");
    assert_refused(&of(&seen, "s"), "BUDGET_EXCEEDED", "5 steps");
    runtime.stop();

    for session in ["s", &child] {
        assert_refused(&world.runtime(&model).turn(session, "More."), "BUDGET_EXCEEDED", "`dsh budget s`");
    }
    assert_eq!(model.requests().len(), 5);
    assert_contains(world.dsh(&model, &["budget", &child, "steps=9"]).stderr, "set that of \"s\"");
}

#[test]
fn the_config_gives_a_default_and_a_fork_starts_anew_with_its_sources_limits() {
    let (world, model) = (World::new().with_patch("- {id: budget, config: {steps: 1}}"), endless());
    let mut runtime = world.runtime(&model);
    assert_refused(&runtime.turn("s", "Go on."), "BUDGET_EXCEEDED", "1 step is");
    runtime.call("budget/set", json!({"sessionId": "s", "limits": {"steps": 3}}));
    let fork = runtime.call("session/fork", json!({"sessionId": "s"}))["sessionId"].take();
    assert_refused(&runtime.turn(fork.as_str().unwrap(), "Go on."), "BUDGET_EXCEEDED", "3 steps");
    assert_eq!(model.requests().len(), 4);
    assert_contains(world.dsh(&model, &["budget", "s", "default"]).ok(), "steps 1 of 1");
    let other_limit = world.dsh(&model, &["headless", "--budget", "tokens=1M", "Go on."]);
    assert_contains(other_limit.stderr, "budget of 1 step is spent");
}

#[test]
fn waiting_for_the_user_and_lying_dead_are_not_time_at_work() {
    let ask = json!({"command": "true", "description": "Run", "sandbox_permissions": "danger-full-access", "justification": "x"});
    let (paused, _resume) = Reply::paused("Half");
    let (world, model) = (World::new().with_approvals(), Model::new(replies![call("bash", ask), paused]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    let asked = runtime.until_event("approval/asked").last("approval/asked");
    runtime.call("approval/respond", json!({"sessionId": "s", "approvalId": asked["id"], "outcome": "rejected"}));
    runtime.until(|frame| frame["params"]["text"] == "Half");
    runtime.process.kill();
    world.runtime(&model).call("session/resume", json!({"sessionId": "s"}));

    // A second for each event, and a day more at the answer to the approval and at the repair.
    let mut log = world.dsh(&model, &["log", "cat", "s", "--json"]).json_lines();
    let repair =
        log.iter().rposition(|it| it["type"] == "request/digest" || it["type"] == "assistant/partial").unwrap() + 1;
    let mut time = log[0]["createdAt"].as_u64().unwrap() - 3 * 86_400_000;
    for (at, event) in log.iter_mut().enumerate().skip(1) {
        time += if at == repair || event["type"] == "approval/decided" { 86_400_000 } else { 1000 };
        event["time"] = time.into();
    }
    store(&world, log.iter().map(Value::to_string));
    let seconds =
        world.runtime(&model).call("budget/get", json!({"sessionId": "s"}))["session"]["spent"]["seconds"].take();
    assert!((5.0..log.len() as f64).contains(&seconds.as_f64().unwrap()), "{seconds}");
}

#[test]
fn a_money_budget_refuses_a_model_without_a_price() {
    for world in [
        World::new().with_patch("- {id: budget, config: {cost: 5}}"),
        World::new().with_patch("- {id: daily-budget, config: {cost: 5}}"),
    ] {
        let outcome = world.turn(vec![]);
        assert_refused(&outcome, "BUDGET_UNKNOWN", "deepseek-official/deepseek-flash has no price");
        assert!(outcome.requests.is_empty());
    }
}

#[test]
fn a_recording_needs_no_price_and_spends_no_tokens() {
    let (world, model) = (World::new().with_patch(&daily("{cost: 5}")), Model::new(vec![]));
    world.turn(vec![]);
    world.dsh(&model, &["headless", "--provider", "replay", "--model", "s", "Go on."]).ok();
    assert_contains(world.dsh(&model, &["budget"]).ok(), "tokens 110, cost 0.15 USD of 5.00 USD");
}

#[test]
fn a_mistyped_limit_is_refused_and_never_means_no_limit() {
    let (world, model) = (World::new(), Model::new(vec![]));
    for limits in ["step=3", "cost=$2", "cost=-1", "cost=nan", "time=10", "tokens=1,000", "5"] {
        let run = world.dsh(&model, &["headless", "--budget", limits, "Go on."]);
        assert!(run.code == Some(1) && run.stderr.contains("limit"), "{run:?}");
    }
    assert_contains(world.dsh(&model, &["budget", "cost=5"]).stderr, "name the session before the limits");
    let mut runtime = world.runtime(&model);
    assert_eq!(runtime.refusal("budget/set", json!({"sessionId": "nothing"}))["data"]["kind"], "not-found");
    for patch in ["- {id: budget, config: {step: 3}}", "- {id: daily-budget, config: {cost: five}}"] {
        let run = World::new().with_patch(patch).dsh(&model, &["headless", "Go on."]);
        assert!(run.code == Some(1) && run.stderr.contains("invalid config"), "{run:?}");
    }
    assert!(model.requests().is_empty());
}

#[test]
fn the_daily_budget_holds_across_processes_restarts_and_deletions() {
    let (world, model) = (World::new().with_patch(&daily("{cost: 0.6}")), Model::new(vec![]));
    let (mut one, mut two) = (world.runtime(&model), world.runtime(&model));
    for round in ["a", "b"] {
        assert_eq!(one.turn(&format!("one-{round}"), "Go on.").answer(), "done");
        assert_eq!(two.turn(&format!("two-{round}"), "Go on.").answer(), "done");
    }
    assert_refused(&one.turn("s", "Go on."), "DAILY_BUDGET_EXCEEDED", "the daily budget of 0.60 USD is spent");
    two.process.kill();
    one.stop();
    world.dsh(&model, &["sessions", "delete", "one-a", "one-b", "two-a", "two-b"]).ok();
    std::fs::remove_file(world.home.join("dshd/index.sqlite")).unwrap();
    assert_refused(&world.turn(vec![]), "DAILY_BUDGET_EXCEEDED", "it starts anew at midnight, UTC");
    assert_contains(world.dsh(&model, &["budget"]).ok(), "UTC): tokens 440, cost 0.60 USD of 0.60 USD, steps 4");
    assert_eq!(model.requests().len(), 4);
}

#[test]
fn a_new_daily_budget_counts_what_the_day_spent_before_it_and_no_other_day() {
    let (world, model) = (World::new(), Model::new(vec![]));
    world.turn(replies![idle_step(), idle_step()]);
    // In 1973.
    rewrite(&world, |line| line.replace(r#""time":1"#, r#""time":100000000000,"was":1"#));
    let mut runtime = world.runtime(&model);
    runtime.turn("kept", "Go on.");
    assert!(!world.home.join("dshd/spent").exists(), "without a budget nothing is written");
    runtime.turn("deleted", "Go on.");
    runtime.call("session/delete", json!({"sessionId": "deleted"}));

    // A line that a crash cut short hides nothing after it.
    let book = world.home.join("dshd/spent").read_dir().unwrap().next().unwrap().unwrap().path();
    world.put(&book, world.read(&book) + "[1,{\"ti");
    let world = world.with_patch(&daily("{steps: 3}"));
    assert_eq!(world.runtime(&model).turn("third", "Go on.").answer(), "done");
    assert_refused(&world.turn(vec![]), "DAILY_BUDGET_EXCEEDED", "(3 steps used)");
}

#[test]
fn a_daily_budget_that_cannot_be_kept_refuses() {
    let world = World::new().with_patch(&daily("{steps: 9}"));
    world.put(world.home.join("dshd/spent"), "a file");
    assert_refused(&world.turn(vec![]), "BUDGET_UNKNOWN", "cannot use ");
}
