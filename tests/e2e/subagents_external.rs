//! Subagents that are other programs. The tests of Claude Code and Codex are opt-in: see docs/subagents.md.

use std::process::Command;

use crate::{replies, subagents::*, support::*};

/// Written from the protocol's description. It asks leave for a command, tries a write, and repeats its prompt.
const ACP_AGENT: &str = r#"
import json, sys
def send(**frame): print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)
def update(**fields): send(method="session/update", params={"sessionId": "a", "update": fields})
def say(text): update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})
for line in sys.stdin:
    frame = json.loads(line)
    if frame["method"] != "session/prompt":
        send(id=frame["id"], result={"protocolVersion": 1, "sessionId": "a"})
        continue
    say("Looking.")
    call = {"toolCallId": "1", "title": "make", "kind": "execute", "rawInput": {"command": "make"}}
    update(sessionUpdate="tool_call", **call)
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
    send(id=0, method="session/request_permission", params={"sessionId": "a", "toolCall": call, "options": options})
    say(json.loads(sys.stdin.readline())["result"]["outcome"]["optionId"])
    for path in ("inside", sys.argv[1]):
        try: open(path, "w").close(); say(" wrote")
        except OSError: say(" denied")
    say(" " + frame["params"]["prompt"][0]["text"])
    send(id=frame["id"], result={"stopReason": "end_turn"})
"#;

fn with_provider(world: World, name: &str, config: Value) -> World {
    let provider = json!({"insert": [{"id": "outside", "name": format!("subagent-{name}"), "config": config}]});
    world.with_patch(&json!([provider, {"id": "tool-subagent", "config": {"provider": name}}]).to_string())
}

/// Prompts the parent and allows what is asked. Gives the child's `subagent.finished`, and all that was seen.
fn delegation(runtime: &mut Client) -> (Value, Seen) {
    runtime.prompt("s", "Go.");
    let mut all = Seen::default();
    loop {
        let is_asked = |frame: &Value| frame["params"]["event"]["type"] == "approval/asked";
        let is_settled = |frame: &Value| frame["params"] == json!({"sessionId": "s", "status": "idle"});
        all.0.extend(runtime.until(|frame| is_asked(frame) || is_settled(frame)).0);
        let last = &all.0.last().unwrap()["params"];
        let Some(id) = last["event"]["data"].get("id") else {
            return (
                all.notifications("subagent.finished").pop().unwrap_or_else(|| panic!("{:?}", all.results())),
                all,
            );
        };
        runtime.send(
            "approval/respond",
            json!({"sessionId": last["sessionId"], "approvalId": id, "outcome": "allowed-once"}),
        );
    }
}

#[track_caller]
fn answer((finished, seen): &(Value, Seen)) -> String {
    assert_eq!(finished["status"], "ok", "{:?}", seen.events("turn/end"));
    finished["lastAssistantMessage"][0]["text"].as_str().unwrap().into()
}

fn with_acp_agent(world: World) -> World {
    let config = json!({"command": "python3", "args": ["-c", ACP_AGENT, world.outside.join("x")]});
    with_provider(world, "acp", config)
}

#[test]
fn an_acp_agent_runs_in_the_sandbox_asks_the_user_and_takes_a_second_message() {
    let (world, model) = (with_acp_agent(World::new().with_approvals()), Model::new(replies![delegate("subagent")]));
    let first = delegation(&mut world.runtime(&model));
    assert!(answer(&first).starts_with("allow_once wrote denied CHILD-TASK"), "{}", answer(&first));
    assert_eq!(first.1.last("approval/asked")["command"], "make");
    assert_eq!(first.1.last("subagent/activity"), json!({"tool": "make", "input": {"command": "make"}}));

    let model = Model::new(replies![call("send_message", json!({"agent_id": first.0["agentId"], "message": "MORE"}))]);
    let second = answer(&delegation(&mut world.runtime(&model)));
    ["CHILD-TASK", "Looking.", "MORE"].iter().for_each(|part| assert_contains(&second, part));
}

#[test]
fn the_acp_agent_of_a_read_only_parent_writes_nothing() {
    let world = with_acp_agent(World::new().with_env("DSH_PERMISSION_MODE", "read-only"));
    let model = Model::new(replies![delegate("subagent")]);
    let answer = answer(&delegation(&mut world.runtime(&model)));
    assert!(answer.starts_with("reject_once denied denied"), "{answer}");
}

#[test]
fn a_program_that_fails_is_reported_with_what_it_said() {
    let crash = json!({"command": "sh", "args": ["-c", "echo no login >&2; exit 1"]});
    for (config, cause) in [(crash, "no login"), (json!({"command": "not-installed"}), "not-installed")] {
        let (world, model) = (with_provider(World::new(), "acp", config), Model::new(replies![delegate("subagent")]));
        assert_eq!(delegation(&mut world.runtime(&model)).0["stopReason"], "error");
        assert_contains(&model.last().body, cause);
    }
}

#[test]
fn another_runtime_works_within_the_parents_policy() {
    let world = with_provider(World::new().with_approvals(), "dsh-sdk", json!({}));
    let write = |more: Value| {
        let mut arguments = json!({"file_path": world.outside.join("x"), "content": "y"});
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        call("write", arguments)
    };
    let asking = write(json!({"sandbox_permissions": "danger-full-access", "justification": "Test"}));
    let model = in_order(replies![delegate("subagent")], replies![write(json!({})), delegate("subagent"), asking]);
    assert_eq!(answer(&delegation(&mut world.runtime(&model))), "CHILD-ANSWER");
    let results = model.requests().into_iter().rfind(is_childs).unwrap().results();
    ["denied", "limited to depth", "Created"]
        .iter()
        .enumerate()
        .for_each(|(at, part)| assert_contains(&results[at], part));
}

#[test]
fn another_runtime_starts_after_an_upgrade_has_replaced_the_program() {
    let world = with_provider(World::new(), "dsh-sdk", json!({}));
    let (model, program) = (in_order(replies![delegate("subagent")], Vec::new()), world.root.join("dshd"));
    // Not in this process, where another test's fork could hold the copy open for writing.
    let install = || Run::of(Command::new("install").arg(DSHD).arg(&program)).ok();
    install();
    let daemon = world.daemon_with(&mut world.command(&program, &model));
    install();
    assert_eq!(answer(&delegation(&mut daemon.client())), "CHILD-ANSWER");
}

/// Runs the current test again in a network namespace that has loopback only. Says whether this is that run.
fn is_isolated() -> bool {
    if std::env::var_os("DSHD_TEST_ISOLATED").is_some() {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["-rn", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]).arg(std::env::current_exe().unwrap());
    again.args(["--ignored", "--exact", std::thread::current().name().unwrap()]).env("DSHD_TEST_ISOLATED", "1");
    assert_contains(Run::of(&mut again).ok(), "1 passed");
    false
}

/// The child's model runs one command that writes inside the workspace and outside it, and then answers.
fn commanding(world: &World, tool: &'static str, argument: &'static str) -> Model {
    let command = format!("python3 -c 'print(6 * 7)' > inside; touch {}/x", world.outside.display());
    family(replies![delegate("subagent")], move |request| match request.results().is_empty() {
        true => call(tool, json!({argument: command})),
        false => text("CHILD-ANSWER"),
    })
}

fn assert_finishes_confined(world: &World, model: &Model) {
    let outcome = delegation(&mut world.runtime(model));
    assert_eq!(answer(&outcome), "CHILD-ANSWER");
    let results = model.requests().into_iter().rfind(is_childs).unwrap().results();
    assert!(world.ws.join("inside").exists() && !world.outside.join("x").exists(), "{results:?}");
    assert_eq!((world.read("inside"), outcome.1.events("approval/asked").len()), ("42\n".into(), 1));
}

#[test]
#[ignore = "needs the program that DSHD_TEST_CLAUDE names"]
fn claude_code_finishes_a_task() {
    if is_isolated() {
        let world = World::new().with_approvals().with_env("ANTHROPIC_API_KEY", KEY);
        let model = commanding(&world, "Bash", "command");
        let env = json!({"ANTHROPIC_BASE_URL": model.url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"});
        let config = json!({"command": std::env::var("DSHD_TEST_CLAUDE").unwrap(), "env": env});
        assert_finishes_confined(&with_provider(world, "claude-code", config), &model);
    }
}

#[test]
#[ignore = "needs the program that DSHD_TEST_CODEX names"]
fn codex_finishes_a_task() {
    if is_isolated() {
        let world = World::new().with_approvals();
        let model = commanding(&world, "exec_command", "cmd");
        let settings = format!(
            "model = 'mock'\nmodel_provider = 'mock'\ncheck_for_update_on_startup = false\n\
             analytics.enabled = false\nfeatures = {{ apps = false, plugins = false, enable_request_compression = false }}\n\
             model_providers.mock = {{ name = 'mock', base_url = '{}/v1', wire_api = 'responses' }}\n",
            model.url
        );
        world.put(world.user.join(".codex/config.toml"), settings);
        let config = json!({"command": std::env::var("DSHD_TEST_CODEX").unwrap()});
        assert_finishes_confined(&with_provider(world, "codex", config), &model);
    }
}
