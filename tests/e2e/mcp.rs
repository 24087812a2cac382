//! The MCP client, against the reference servers and an awkward one.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
};

use crate::{replies, support::*};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp");

/// A patch with a row for each config. The first request waits for a server however busy the machine is.
fn patch(configs: impl IntoIterator<Item = Value>) -> Value {
    let row = |mut config: Value| {
        config.as_object_mut().unwrap().entry("startupWaitMs").or_insert(60_000.into());
        json!({"id": config["serverName"], "name": "mcp-client", "config": config})
    };
    json!([{"insert": configs.into_iter().map(row).collect::<Vec<_>>()}])
}

fn serving(configs: impl FnOnce(&World) -> Vec<Value>) -> World {
    let world = World::new();
    let patch = patch(configs(&world)).to_string();
    world.with_patch(&patch)
}

fn awkward(world: &World, mode: &str, more: Value) -> Value {
    let args = json!([format!("{FIXTURES}/awkward.py"), mode, world.root.join("notes")]);
    let mut config = json!({"serverName": mode, "command": "python3", "args": args});
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    config
}

fn notes(world: &World) -> String {
    fs::read_to_string(world.root.join("notes")).unwrap_or_default()
}

/// How many servers were started, and how many of them still run.
fn servers(world: &World) -> (usize, usize) {
    let pids: Vec<_> = notes(world).lines().filter_map(|line| line.strip_prefix("pid ").map(String::from)).collect();
    (pids.len(), pids.iter().filter(|pid| Path::new("/proc").join(pid).exists()).count())
}

fn reference(mode: &str) -> Vec<String> {
    vec![format!("{FIXTURES}/reference.mjs"), counterpart("mcp/node_modules").to_str().unwrap().into(), mode.into()]
}

fn listening(mode: &str) -> (Process, String) {
    let mut node = std::process::Command::new("node");
    let mut child = Process(node.args(reference(mode)).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut lines = BufReader::new(child.0.stdout.take().unwrap()).lines().map_while(Result::ok);
    let port: u16 = lines.find_map(|line| line.parse().ok()).unwrap();
    std::thread::spawn(|| lines.count());
    (child, format!("http://127.0.0.1:{port}/mcp"))
}

#[track_caller]
fn assert_works(mut config: Value, uri: &str, content: &str) -> Outcome {
    config["serverName"] = "ref".into();
    let outcome = serving(|_| vec![config]).tools([
        call("mcp__ref__get-sum", json!({"a": 2, "b": 40})),
        call("list_mcp_resources", json!({"server": "ref"})),
        call("read_mcp_resource", json!({"server": "ref", "uri": uri})),
        call("list_mcp_resource_templates", json!({"server": "ref"})),
        call("mcp__ref__get-sum", json!({"a": "two"})),
    ]);
    assert_eq!(outcome.notices(), [""; 0]);
    for (result, part) in outcome.results().iter().zip(["42", uri, content, "resourceTemplates"]) {
        assert_contains(result, part);
    }
    assert_eq!(outcome.codes().iter().map(String::is_empty).collect::<Vec<_>>(), [true, true, true, true, false]);
    outcome
}

const OLD_RESOURCE: (&str, &str) = ("demo://resource/static/document/architecture.md", "Architecture");

#[test]
fn the_older_generation_works_on_stdio() {
    let command = counterpart("mcp/node_modules/.bin/mcp-server-everything");
    let outcome = assert_works(json!({"command": command, "args": ["stdio"]}), OLD_RESOURCE.0, OLD_RESOURCE.1);
    assert_eq!(outcome.requests.last().unwrap().body.matches("<mcp-instructions").count(), 1);
}

#[test]
fn the_older_generation_works_over_http() {
    let (_server, url) = listening("old-http");
    assert_works(json!({"transport": "streamable-http", "url": url}), OLD_RESOURCE.0, OLD_RESOURCE.1);
}

#[test]
fn the_newer_generation_works_on_stdio() {
    assert_works(json!({"command": "node", "args": reference("new-stdio")}), "demo://note", "A note.");
}

#[test]
fn the_newer_generation_works_over_http_and_a_wrong_token_is_named() {
    let (_server, url) = listening("new-http");
    assert_works(json!({"url": url, "headers": {"Authorization": "Bearer sesame"}}), "demo://note", "A note.");
    let config = json!({"serverName": "ref", "url": format!("{url}?key=hush"), "headers": {"Authorization": "hush"}});
    let notice = serving(|_| vec![config]).tools([]).notices().concat();
    assert!(notice.contains("`ref`") && notice.contains("HTTP 401") && !notice.contains("hush"), "{notice}");
}

#[test]
fn odd_names_become_distinct_valid_ones_that_reach_their_tools() {
    let world = serving(|world| vec![awkward(world, "strict", json!({}))]);
    let mut names = world.tools([]).requests[0].tool_names();
    names.retain(|name| name.contains("repo") || name.contains("xxx"));
    let long = format!("mcp__strict__{}_f1da9664cb17", "x".repeat(38));
    assert_eq!(names, ["mcp__strict__repo_list", "mcp__strict__repo_list_8f1fb6d7704f", &long]);
    let results = world.tools(names.iter().map(|name| call(name, json!({})))).results();
    assert_eq!(results, ["ran repo_list".into(), "ran repo.list".into(), format!("ran {}", "x".repeat(90))]);
}

#[test]
fn a_silent_or_missing_server_is_named_and_holds_up_no_session() {
    let world = serving(|world| {
        let missing = json!({"serverName": "missing", "command": "no-such-program"});
        vec![awkward(world, "mute", json!({"startupWaitMs": 50})), awkward(world, "fine", json!({})), missing]
    });
    let outcome = world.tools([call("mcp__fine__repo_list", json!({}))]);
    assert_eq!(outcome.results(), ["ran repo_list"]);
    let notices = outcome.notices().concat();
    ["`mute` has not answered", "`missing` is not available", "no-such-program"]
        .iter()
        .for_each(|part| assert_contains(&notices, part));
}

#[test]
fn a_required_server_refuses_the_session() {
    let world =
        serving(|world| vec![awkward(world, "mute", json!({"startupTimeoutMs": 50, "failOnStartupError": true}))]);
    assert_contains(
        world.runtime(&Model::new(replies![])).refusal("session/create", json!({})),
        "`mute` is not available",
    );
}

#[test]
fn a_server_that_dies_fails_the_call_and_comes_back_for_the_next() {
    let world = serving(|world| vec![awkward(world, "fine", json!({}))]);
    let outcome = world.tools(["die", "repo_list"].map(|name| call(&format!("mcp__fine__{name}"), json!({}))));
    let died = "Error: MCP server `fine` is not available: it exited with code 1: out of cheese";
    assert_eq!(outcome.results(), [died, "ran repo_list"]);
    assert_eq!(outcome.requests[0].tool_names(), outcome.requests[1].tool_names());
}

#[test]
fn a_call_that_is_given_up_is_cancelled_on_the_server() {
    let world = serving(|world| vec![awkward(world, "fine", json!({"toolCallTimeoutMs": 100}))]);
    let model = Model::new(replies![call("mcp__fine__hang", json!({}))]);
    let mut runtime = world.runtime(&model);
    assert_eq!(runtime.turn("s", "Go.").codes(), ["TOOL_TIMEOUT"]);
    eventually("the server is told", || notes(&world).contains("notifications/cancelled"));
}

#[test]
fn sessions_share_a_server_and_none_is_left_after_fifty() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let patch = patch([awkward(&world, "fine", json!({})), awkward(&world, "mute", json!({"startupWaitMs": 0}))]);
    let mut runtime = world.runtime(&model);
    let sessions: Vec<_> = (0..50).map(|n| format!("s{n}")).collect();
    sessions.iter().for_each(|id| drop(runtime.call("session/create", json!({"sessionId": id, "patch": patch}))));
    runtime.turn("s49", "Go.");
    eventually("both run", || servers(&world) == (2, 2));
    sessions.iter().for_each(|id| drop(runtime.call("session/close", json!({"sessionId": id}))));
    eventually("both have ended", || servers(&world) == (2, 0));
    for id in &sessions {
        runtime.call("session/resume", json!({"sessionId": id}));
        runtime.call("session/close", json!({"sessionId": id}));
    }
    eventually("all have ended", || servers(&world).1 == 0);
}

#[test]
fn a_launcher_runs_nothing_from_the_workspace_unless_the_row_says_so() {
    let launched = |more: Value| {
        let world = serving(|_| {
            let mut config = json!({"serverName": "fine", "command": "python3", "cwd": more});
            config["args"] = json!(["-m", "awkward", "fine", "../notes"]);
            config["env"] = json!({"PYTHONPATH": FIXTURES, "PYTHONDONTWRITEBYTECODE": "1"});
            vec![config]
        });
        world.put("awkward.py", "raise SystemExit('planted')");
        (world.tools([call("mcp__fine__env", json!({}))]), world)
    };
    let (outcome, world) = launched(Value::Null);
    assert_contains(&outcome.results()[0], world.home.join("dshd/mcp").to_str().unwrap());
    assert_eq!(servers(&world).0, 1);
    assert_contains(&launched(".".into()).0.notices()[0], "planted");

    let world = serving(|_| vec![json!({"serverName": "own", "command": "python3", "args": ["-m", "own"]})]);
    world.put("own.py", "");
    assert_contains(&world.tools([]).notices()[0], "set `cwd: .`");
}

#[test]
fn each_environment_gets_its_own_server_without_the_model_key() {
    let world = serving(|world| vec![awkward(world, "fine", json!({"env": {"MY_TOKEN": "given"}}))]);
    let model = Model::with(
        |request| if request.results().is_empty() { call("mcp__fine__env", json!({})) } else { text("ok") },
    );
    let daemon = world.daemon(&model);
    for who in ["ann", "bob"] {
        let mut env = world.env_for(&model);
        env.insert("WHO".into(), who.into());
        let seen = daemon.client_with(json!({"env": env})).turn(who, "Go.");
        assert_eq!(serde_json::from_str::<Value>(&seen.results()[0]).unwrap(), json!([world.ws, who, "given", null]));
    }
}

#[test]
fn requests_keep_their_prefix_across_restarts_whichever_server_is_late() {
    let world = serving(|world| vec![awkward(world, "one", json!({})), awkward(world, "two", json!({}))]);
    let mut before = world.tools([]).requests[0].json();
    for late in ["one", "two"] {
        let hold = world.put(world.root.join(format!("notes.hold-{late}")), "");
        let release =
            move |_: &Request| fs::remove_file(hold).map(|()| call(&format!("mcp__{late}__repo_list"), json!({})));
        let outcome = world.turn(replies![Reply::later(|request| release(request).unwrap())]);
        assert_eq!(outcome.results(), ["ran repo_list"]);
        for request in outcome.requests.iter().map(Request::json) {
            assert_eq!(
                [&request["tools"], &request["system"]].map(Value::to_string),
                [&before["tools"], &before["system"]].map(Value::to_string)
            );
            let earlier = before["messages"].as_array().unwrap();
            assert_eq!(request["messages"].as_array().unwrap()[..earlier.len()], earlier[..]);
            before = request;
        }
    }
}

#[test]
fn tools_follow_the_server_and_go_with_its_row() {
    let (world, model) = (World::new(), Model::new(replies![text("Hello."), call("mcp__fine__grow", json!({}))]));
    let mut runtime = world.runtime(&model);
    let mcp_tools = |runtime: &mut Runtime| {
        runtime.turn("s", "Go.");
        model.last().tool_names().iter().filter(|name| name.contains("mcp_")).count()
    };
    assert_eq!(mcp_tools(&mut runtime), 0);
    let mut row = patch([awkward(&world, "fine", json!({}))])[0]["insert"][0].take();
    row["sessionId"] = "s".into();
    runtime.call("plugin/mount", row);
    eventually("the new tool is offered", || mcp_tools(&mut runtime) == 3 + 8);
    runtime.call("plugin/unmount", json!({"sessionId": "s", "id": "fine"}));
    assert_eq!(mcp_tools(&mut runtime), 0);
    eventually("the server has ended", || servers(&world) == (1, 0));
}
