//! `log/request`: a request rebuilt from the log is the one that the model got.

use crate::{compaction::*, replies, support::*};

/// The body of each request that the session's steps made, as rebuilt.
fn rebuilt(client: &mut Client, session: &str) -> Vec<Value> {
    let requests = client.call("usage/session", json!({"sessionId": session}))["requests"].take();
    let steps = requests.as_array().unwrap().iter().filter(|request| request["purpose"] == "step");
    let body = |request: &Value| {
        let mut sent = client.call("log/request", json!({"sessionId": session, "seq": request["seq"], "wire": true}));
        assert_eq!(sent["check"], "matches");
        sent["body"].take()
    };
    steps.map(body).collect()
}

fn received(model: &Model) -> Vec<Value> {
    model.requests().iter().filter(|request| !is_summary(request)).map(Request::json).collect()
}

/// Each break of the cache, as its step and what it says.
fn breaks(client: &mut Client) -> Vec<String> {
    let requests = client.call("usage/session", json!({"sessionId": "s"}))["requests"].take();
    let describe = |it: &Value| Some(format!("{}.{} {}", it["turn"], it["step"], it["cacheBreak"]["detail"].as_str()?));
    requests.as_array().unwrap().iter().filter_map(describe).collect()
}

/// Rewrites the log of session `s`, a line at a time.
pub fn rewrite(world: &World, change: impl Fn(&str) -> String) {
    let log = String::from_utf8(zstd::decode_all(&*std::fs::read(world.log_path("s")).unwrap()).unwrap()).unwrap();
    store(world, log.lines().map(change));
}

/// Makes these lines the log of session `s`.
pub fn store(world: &World, lines: impl Iterator<Item = String>) {
    let frames = lines.flat_map(|line| zstd::encode_all(format!("{line}\n").as_bytes(), 1).unwrap());
    world.put(world.log_path("s"), frames.collect::<Vec<_>>());
}

#[test]
fn the_wire_form_is_the_bytes_that_were_sent_in_each_format_and_needs_no_key() {
    for path in ["/v1/messages", "/v1/chat/completions", "/v1/responses"] {
        let model = Model::new(replies![[think("Hm."), bash("echo é \"quoted\"")]]);
        let mut world = World::new().with_env("DSH_BASE_URL", format!("{}{path}", model.url));
        world.runtime(&model).turn("s", "Go on.");
        world.env.remove("DEEPSEEK_API_KEY");
        for (step, request) in ["1", "1.2"].into_iter().zip(model.requests()) {
            assert_eq!(world.dsh(&model, &["log", "request", "s", step, "--wire"]).ok(), request.body + "\n");
        }
    }
}

#[test]
fn every_request_is_rebuilt_across_pruning_summaries_model_changes_and_forks() {
    let long = || bash("seq 4000");
    let steps = replies![long(), long(), long(), long(), long(), filler(3000), filler(3000)];
    let (world, model) = (small_window(), summarising(steps, numbered));
    let mut runtime = world.runtime(&model);
    assert!(!runtime.turn("s", "Go on.").events("compaction/prune").is_empty());
    compact(&mut runtime, "/compact");
    runtime.turn("s", "More.");
    runtime.call("session/configure", json!({"sessionId": "s", "model": "deepseek-v4-pro"}));
    runtime.turn("s", "Again.");
    assert_eq!(rebuilt(&mut runtime, "s"), received(&model));

    let fork = runtime.call("session/fork", json!({"sessionId": "s"}))["sessionId"].take();
    runtime.turn(fork.as_str().unwrap(), "In the fork.");
    assert_eq!(rebuilt(&mut runtime, fork.as_str().unwrap()), received(&model));
    let last = runtime.call("log/request", json!({"sessionId": fork}));
    let summary =
        last["messages"].as_array().unwrap().iter().find(|it| it["suppliers"] == json!(["compact-checkpoint"]));
    assert!(summary.unwrap()["replaces"]["end"].is_u64());
}

#[test]
fn each_attempt_at_a_step_can_be_named() {
    let overflow = Reply::error(400, OVERFLOW);
    let steps = replies![filler(2000), filler(2000), Reply::error(500, "Later."), overflow];
    let (world, model) = (World::new(), summarising(steps, numbered));
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Go on.");
    let sent = received(&model);
    assert!(sent[2] == sent[3] && sent[3] != sent[4]);
    assert_eq!(rebuilt(&mut runtime, "s"), sent);

    let mut third =
        |attempt| runtime.call("log/request", json!({"sessionId": "s", "step": 3, "attempt": attempt, "wire": true}));
    assert_eq!((third(json!(2))["body"].take(), third(Value::Null)["body"].take()), (sent[3].clone(), sent[4].clone()));
    assert_contains(world.dsh(&model, &["log", "request", "s"]).ok(), "Turn 1, step 3, attempt 3 of 3");
    assert_contains(world.dsh(&model, &["log", "request", "s", "3", "--attempt", "4"]).stderr, "has attempts 1 to 3");
}

#[test]
fn each_part_names_its_plugin() {
    let world = World::new();
    let plugin = r#"export const inject = ['tools', 'systemPrompt']
        export function apply(ctx) {
          ctx.systemPrompt.section({ name: 'house-style', text: 'Be brief.\n\nAnd kind: é.' })
          ctx.systemPrompt.context({ name: 'weather', text: () => 'It rains.' })
          ctx.tools.register({ name: 'ping', description: 'Pings.', parameters: {}, execute: () => 'pong\u001b[2J' })
          ctx.on('system-prompt/assemble', async (_, __, next) => {
            const all = await next()
            return { ...all, sections: [...all.sections, { name: 'late', text: 'Last words.', plugin: 'another' }] }
          })
        }"#;
    let file = world.put(world.home.join("mine.js"), plugin);
    let world = world.with_patch(&format!("- insert: [{{id: mine, name: {file:?}}}]"));
    let model = Model::new(replies![call("ping", json!({}))]);
    world.runtime(&model).turn("s", "Go on.");

    let sent = world.dsh(&model, &["log", "request", "s", "last", "--json"]).json_lines().remove(0);
    let list = |name: &str| sent[name].as_array().unwrap().clone();
    let texts: Vec<_> = list("system").iter().map(|section| section["text"].as_str().unwrap().to_owned()).collect();
    assert_contains(model.last().json()["system"].to_string(), &json!(texts.join("\n\n")).to_string());
    assert!(
        list("system").contains(&json!({"name": "house-style", "plugin": "mine", "text": "Be brief.\n\nAnd kind: é."}))
    );
    assert!(list("system").contains(&json!({"name": "late", "plugin": "mine", "text": "Last words."})));
    assert!(list("tools").iter().all(|tool| tool["plugin"].is_string()));
    assert!(list("messages").iter().any(|message| message["suppliers"].as_array().unwrap().len() > 1));

    let printed = world.dsh(&model, &["log", "request", "s"]).ok();
    for part in ["matches the log's", "=== system identity, from system-prompt\n", "=== tool bash, from tool-bash\n"] {
        assert_contains(&printed, part);
    }
    assert_contains(&printed, ", from mine, answering call_");
    assert!(!printed.contains('\x1b'));
}

#[test]
fn a_log_that_names_no_plugins_still_gives_its_requests() {
    let (world, model) = (World::new(), Model::new(vec![]));
    world.turn(vec![]);
    rewrite(&world, |line| line.replace("request/parts", "some/other"));
    let sent = world.dsh(&model, &["log", "request", "s", "--json"]).json_lines().remove(0);
    assert_eq!((&sent["check"], sent["system"].as_array().unwrap().len()), (&json!("matches"), 1));
    assert_eq!((&sent["system"][0]["plugin"], &sent["tools"][0]["plugin"]), (&Value::Null, &Value::Null));
}

#[test]
fn a_changed_log_a_missing_step_and_a_bad_name_are_errors() {
    let (world, model) = (World::new(), Model::new(vec![]));
    world.turn(vec![]);
    world.runtime(&model).call("session/create", json!({"sessionId": "empty"}));
    rewrite(&world, |line| line.replace("Go on.", "Go in."));
    for (args, cause) in [
        (&["s"][..], "this is not what was sent"),
        (&["s", "1", "--json"], "this is not what was sent"),
        (&["s", "--wire"], "this is not what was sent"),
        (&["s", "0"], "it has steps 1 to 1, the last being 1.1"),
        (&["s", "2.1"], "it has steps 1 to 1"),
        (&["s", "first"], "\"first\" is no step"),
        (&["empty"], "has sent no request"),
        (&["nothing"], "no session id starts with"),
    ] {
        let run = world.dsh(&model, &[&["log", "request"], args].concat());
        assert_eq!(run.code, Some(1), "{run:?}");
        assert_contains(run.stderr, cause);
    }
}

#[test]
fn the_event_that_broke_the_cache_is_named_and_appending_breaks_nothing() {
    let (world, model) = (World::new(), summarising(replies![filler(1000), filler(1000)], numbered));
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Go on.");
    runtime.call("session/configure", json!({"sessionId": "s", "permission": "read-only", "maxTokens": 5000}));
    runtime.turn("s", "Two.");
    assert_eq!(breaks(&mut runtime), [""; 0]);

    let checkpoint =
        compact(&mut runtime, "/compact").all().into_iter().rfind(|it| it["type"] == "user/message").unwrap();
    runtime.call("plugin/enable", json!({"sessionId": "s", "id": "tool-history-search", "enabled": false}));
    runtime.turn("s", "Three.");
    let found = runtime.call("log/request", json!({"sessionId": "s"}))["cacheBreak"].take();
    assert_eq!((&found["seq"], &found["cause"]), (&checkpoint["seq"], &json!("history")));
    runtime.call("plugin/enable", json!({"sessionId": "s", "id": "tool-todo", "enabled": false}));
    runtime.turn("s", "Four.");
    runtime.call("session/configure", json!({"sessionId": "s", "reasoningEffort": "low"}));
    runtime.turn("s", "Five.");
    runtime.call("session/configure", json!({"sessionId": "s", "model": "deepseek-v4-pro"}));
    runtime.turn("s", "Six.");
    runtime.stop();
    let world = world.with_patch("- {id: system-prompt, config: {personaSuffix: Be brief.}}");
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Seven.");

    let found = breaks(&mut runtime);
    assert_contains(&found[0], "3.1 a summary replaced the messages of events ");
    let rest = [
        "4.1 the tools changed: removed todo_write",
        "5.1 the reasoning effort changed from high to low",
        "6.1 the model changed from deepseek-official/deepseek-flash to deepseek-official/deepseek-v4-pro",
        "7.1 the system prompt changed: added persona-suffix from system-prompt",
    ];
    assert_eq!(found[1..], rest);
    assert_contains(
        world.dsh(&model, &["usage", "s"]).ok(),
        "cache broken: the tools changed: removed todo_write (event ",
    );
}
