//! Clients as plugins.

use crate::{files::write, replies, support::*};

fn attach(client: &mut Client, mut params: Value) {
    (params["sessionId"], params["pluginId"]) = ("s".into(), "p".into());
    client.call("plugin/attach", params);
}

fn next_call(client: &mut Client) -> Value {
    client.until(|frame| frame["method"] == "plugin/call").0.pop().unwrap()
}

fn answer(client: &mut Client, call: &Value, result: Value) {
    client.send_raw(json!({"jsonrpc": "2.0", "id": call["id"], "result": result}).to_string().as_bytes());
}

fn request(method: &str, params: Value) -> Value {
    json!({"pluginId": "p", "method": method, "params": params})
}

#[test]
fn a_call_that_is_allowed_after_a_cancel_does_not_start() {
    // Checkpoints would stop it too.
    let world = World::new().with_patch("- {id: checkpoints, disabled: true}");
    let model = Model::new(replies![write("late", "")]);
    let daemon = world.daemon(&model);
    let (mut policy, mut user) = (daemon.client(), daemon.client());
    attach(&mut policy, json!({"listeners": [{"event": "tools/pre-execute"}]}));
    user.prompt("s", "Go.");
    let asked = next_call(&mut policy);
    user.send("session/cancel", json!({"sessionId": "s"}));
    policy.until(|frame| frame["method"] == "plugin.cancel");
    answer(&mut policy, &asked, json!({"kind": "allow"}));
    assert_eq!(user.until_idle("s").reason()["kind"], "aborted");
    assert!(!world.ws.join("late").exists());
}

#[test]
fn a_policy_that_is_late_or_leaves_denies_and_is_then_gone() {
    let (world, model) =
        (World::new(), Model::new(replies![write("late", ""), write("left", ""), text("."), write("free", "")]));
    let daemon = world.daemon(&model);
    let (mut policy, mut user) = (daemon.client(), daemon.client());
    attach(&mut policy, json!({"listeners": [{"event": "tools/pre-execute", "timeoutMs": 1500}]}));
    user.prompt("s", "Go.");
    let late = next_call(&mut policy);
    let cancel = policy.until(|frame| frame["method"] == "plugin.cancel").0.pop().unwrap();
    assert_eq!(cancel["params"]["callId"], late["params"]["callId"]);
    answer(&mut policy, &late, json!({"kind": "allow"}));
    assert_eq!(next_call(&mut policy)["params"]["args"][0]["arguments"]["file_path"], "left");
    drop(policy);
    let seen = user.until_idle("s");
    assert_eq!(seen.codes(), ["DENIED", "DENIED"]);
    assert_contains(&seen.results()[0], "plugin `p` failed in `tools/pre-execute`: it did not answer");
    eventually("the client is gone", || user.call("daemon/status", json!({}))["connections"] == 1);
    assert_eq!(user.turn("s", "Again.").codes(), [""]);
    assert_eq!(["late", "left", "free"].map(|name| world.ws.join(name).exists()), [false, false, true]);
}

#[test]
fn a_client_uses_the_face_of_scripts_within_its_own_session() {
    let (world, model) = (World::new(), Model::new(replies![call("peek", json!({}))]));
    world.put("a", "inside");
    let mut client = world.runtime(&model);
    let listeners = json!([{"event": "tools/execute"}, {"event": "agent/status"}]);
    attach(&mut client, json!({"tools": [{"name": "peek", "description": "Peek."}], "listeners": listeners}));
    let section =
        client.call("plugin/request", request("systemPrompt.section", json!({"name": "n", "text": "Peek often."})));
    client.prompt("s", "Go.");
    let status = client.until(|frame| frame["method"] == "plugin.event").0.pop().unwrap();
    assert_eq!(status["params"]["args"][0]["status"], "running");

    let around = next_call(&mut client);
    let next = client.send("plugin/request", request("next", json!({"callId": around["params"]["callId"]})));
    let tool = next_call(&mut client);
    let text = client.call("plugin/request", request("fs.read", json!({"path": "a"})));
    answer(&mut client, &tool, text);
    let inner = client.response(next)["result"].take();
    answer(&mut client, &around, json!({"content": format!("[{}]", message_text(&inner))}));
    assert_eq!(client.until_idle("s").results(), ["[inside]"]);
    assert_contains(model.last().body, "Peek often.");

    client.turn("other", "Go.");
    assert!(!model.last().body.contains("Peek"));
    let refusal = client.refusal("plugin/request", request("session.messages", json!({"agent": "other"})));
    assert_contains(refusal, "belongs to another session");
    client.call("plugin/request", request("dispose", json!({"id": section})));
    client.turn("s", "Go.");
    assert!(!model.last().body.contains("Peek often.") && model.last().body.contains("Peek."));
}

#[test]
fn an_attachment_is_whole_or_nothing_and_ends_with_its_session() {
    let (world, model) = (World::new(), Model::new(Vec::new()));
    let mut client = world.runtime(&model);
    let tools = json!([{"name": "t", "description": ""}]);
    let bad = json!({"sessionId": "s", "pluginId": "p", "tools": tools, "listeners": [{"event": "tools/typo"}]});
    assert_contains(client.refusal("plugin/attach", bad), "tools/pre-execute");
    client.turn("s", "Go.");
    assert!(!model.last().tool_names().contains(&"t".into()));

    attach(&mut client, json!({"tools": tools}));
    let again = client.refusal("plugin/attach", json!({"sessionId": "s", "pluginId": "p"}));
    assert_eq!(again["data"]["kind"], "already-exists");
    client.call("plugin/detach", json!({"pluginId": "p"}));
    client.until(|frame| frame["method"] == "plugin.detached");
    attach(&mut client, json!({"tools": tools}));
    client.call("session/close", json!({"sessionId": "s"}));
    client.until(|frame| frame["method"] == "plugin.detached");
    assert_eq!(client.refusal("plugin/detach", json!({"pluginId": "p"}))["data"]["kind"], "not-found");
}
