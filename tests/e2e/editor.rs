//! `dsh acp`, from the editor's side. Every frame that it sends is held to ACP's own schema.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Lines, Write},
    process::{ChildStdin, ChildStdout, Stdio},
    sync::{Arc, LazyLock, Mutex},
};

use crate::{bash::escalated, replies, support::*};

/// Checks a value against the schema's type for this method whose name ends in `suffix`.
fn conform(method: &str, suffix: &str, value: &Value) {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
        let file = counterpart("acp/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json");
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
    });
    static VALIDATORS: LazyLock<Mutex<HashMap<String, Arc<jsonschema::Validator>>>> = LazyLock::new(Mutex::default);
    let mut types = SCHEMA["$defs"].as_object().unwrap().iter();
    let (name, _) = types.find(|(name, it)| it["x-method"] == method && name.ends_with(suffix)).expect(method);
    let compile = || {
        jsonschema::draft202012::new(&json!({"$ref": format!("#/$defs/{name}"), "$defs": SCHEMA["$defs"]}))
            .unwrap()
            .into()
    };
    let validator = VALIDATORS.lock().unwrap().entry(name.clone()).or_insert_with(compile).clone();
    assert!(validator.is_valid(value), "not a {name}: {value}");
}

pub struct Editor {
    source: Lines<BufReader<ChildStdout>>,
    sink: ChildStdin,
    /// The method of each request, by its id.
    asked: Vec<String>,
    pub seen: Vec<Value>,
    _process: Process,
}

impl Editor {
    pub fn start(world: &World, model: &Model, capabilities: Value) -> Self {
        let mut child =
            world.command(DSH, model).arg("acp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (source, sink) = (BufReader::new(child.stdout.take().unwrap()).lines(), child.stdin.take().unwrap());
        let mut editor = Self { source, sink, asked: Vec::new(), seen: Vec::new(), _process: Process(child) };
        assert_eq!(
            editor.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities}))["protocolVersion"],
            1
        );
        editor
    }

    pub fn open(&mut self, world: &World) -> String {
        self.call("session/new", json!({"cwd": world.ws, "mcpServers": []}))["sessionId"].as_str().unwrap().into()
    }

    fn write(&mut self, mut frame: Value) {
        frame["jsonrpc"] = json!("2.0");
        writeln!(self.sink, "{frame}").unwrap();
    }

    pub fn send(&mut self, method: &str, params: Value) -> usize {
        self.asked.push(method.into());
        self.write(json!({"id": self.asked.len(), "method": method, "params": params}));
        self.asked.len()
    }

    pub fn prompt(&mut self, session: &str, text: &str) -> usize {
        self.send("session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}))
    }

    /// The first such frame that has come or will.
    pub fn until(&mut self, is_it: impl Fn(&Value) -> bool) -> Value {
        while !self.seen.iter().any(&is_it) {
            let frame: Value = serde_json::from_str(&self.source.next().unwrap().unwrap()).unwrap();
            match (frame["method"].as_str(), frame["id"].as_u64()) {
                (Some(method), id) => {
                    conform(method, if id.is_some() { "Request" } else { "Notification" }, &frame["params"])
                }
                (None, _) if frame.get("error").is_some() => {
                    assert!([-32601, -32602, -32603].contains(&frame["error"]["code"].as_i64().unwrap()))
                }
                (None, id) => conform(&self.asked[id.unwrap() as usize - 1], "Response", &frame["result"]),
            }
            self.seen.push(frame);
        }
        self.seen.iter().find(|frame| is_it(frame)).unwrap().clone()
    }

    pub fn response(&mut self, id: usize) -> Value {
        self.until(|frame| frame["id"] == id && frame.get("method").is_none())
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let mut response = self.response(id);
        assert!(response.get("error").is_none(), "{method}: {response}");
        response["result"].take()
    }

    fn turn(&mut self, session: &str, text: &str) {
        let id = self.prompt(session, text);
        assert_eq!(self.response(id)["result"], json!({"stopReason": "end_turn"}), "{:?}", self.seen.last());
    }

    pub fn updates(&self, kind: &str) -> Vec<Value> {
        self.seen
            .iter()
            .map(|frame| frame["params"]["update"].clone())
            .filter(|update| update["sessionUpdate"] == kind)
            .collect()
    }

    pub fn said(&self, kind: &str) -> String {
        self.updates(kind).iter().map(|update| update["content"]["text"].as_str().unwrap()).collect()
    }

    fn until_update(&mut self, kind: &str) -> Value {
        self.until(|frame| frame["params"]["update"]["sessionUpdate"] == kind)["params"]["update"].take()
    }
}

#[test]
fn a_turn_shows_text_thoughts_calls_diffs_plans_and_usage() {
    let world = World::new();
    let file = world.put("a", "old\n");
    let edit = call("edit", json!({"file_path": "a", "old_string": "old", "new_string": "new"}));
    let todos = call("todo_write", json!({"todos": [{"content": "Edit", "status": "in_progress"}]}));
    let model = Model::new(replies![
        [think("Hm."), call("read", json!({"file_path": "a"}))],
        [todos, edit],
        bash("echo '```'; false")
    ]);
    let _daemon = world.daemon(&model);
    let mut editor = Editor::start(&world, &model, json!({}));
    let session = editor.open(&world);
    let context = json!({"type": "resource", "resource": {"uri": "file:///sel.rs", "text": "fn chosen() {}"}});
    editor
        .call("session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": "Go on."}, context]}));

    assert_contains(model.last().body, "fn chosen() {}");
    assert_eq!(
        [editor.said("agent_thought_chunk"), editor.said("agent_message_chunk"), editor.said("user_message_chunk")],
        ["Hm.", "done", ""]
    );
    let calls = editor.updates("tool_call");
    let titles: Vec<_> =
        calls.iter().map(|call| (call["kind"].as_str().unwrap(), call["title"].as_str().unwrap())).collect();
    assert_eq!(
        titles,
        [("read", "Read a"), ("think", "Update the plan"), ("edit", "Edit a"), ("execute", "echo '```'; false")]
    );
    assert_eq!(calls[0]["locations"][0]["path"], json!(file));
    let contents: Vec<_> =
        editor.updates("tool_call_update").iter().filter_map(|it| it["content"].get(0).cloned()).collect();
    assert_eq!((&contents[2]["type"], &contents[2]["path"]), (&json!("diff"), &json!(file)));
    assert_contains(&contents[2]["newText"], "new");
    assert!(contents[3]["content"]["text"].as_str().unwrap().starts_with("````\n```\n"));
    assert_eq!(editor.until_update("plan")["entries"][0]["status"], "in_progress");
    assert_eq!(editor.until_update("usage_update")["used"], 110);
}

#[test]
fn load_during_a_turn_replays_and_joins_it_and_a_cancel_answers_the_prompt_once() {
    let (reply, _held) = Reply::paused("So far");
    let (world, model) = (World::new(), Model::new(replies![text("Before. "), reply, text("After.")]));
    let _daemon = world.daemon(&model);
    let (mut editor, mut other) = (Editor::start(&world, &model, json!({})), Editor::start(&world, &model, json!({})));
    let session = editor.open(&world);
    editor.turn(&session, "One. ");
    let running = editor.prompt(&session, "Two.");
    editor.until(|frame| frame["params"]["update"]["content"]["text"] == "So far");

    for editor in [&mut editor, &mut other] {
        editor.seen.clear();
        editor.call("session/load", json!({"sessionId": session, "cwd": world.ws, "mcpServers": []}));
        editor.until(|frame| frame["params"]["update"]["content"]["text"] == "So far");
        assert_eq!(
            [editor.said("user_message_chunk"), editor.said("agent_message_chunk")],
            ["One. Two.", "Before. So far"]
        );
    }
    editor.write(json!({"method": "session/cancel", "params": {"sessionId": session}}));
    editor.turn(&session, "Three.");
    assert_eq!(editor.response(running)["result"], json!({"stopReason": "cancelled"}));
    assert_eq!(editor.seen.iter().filter(|frame| frame["id"] == running).count(), 1);
    assert_eq!(editor.said("agent_message_chunk"), "Before. So farAfter.");
}

#[test]
fn a_permission_request_shows_the_command_and_is_withdrawn_when_another_client_answers() {
    let world = World::new();
    let touch = |name| format!("touch {}/{name}", world.outside.display());
    let model = Model::new(replies![escalated(&touch("a")), escalated(&touch("b"))]);
    let daemon = world.daemon(&model);
    let mut editor = Editor::start(&world, &model, json!({}));
    let session = editor.open(&world);
    let prompt = editor.prompt(&session, "Go on.");
    let is_about = |name| {
        let command = touch(name);
        move |frame: &Value| {
            frame["method"] == "session/request_permission" && frame["params"]["toolCall"]["title"] == command
        }
    };
    let first = editor.until(is_about("a"));
    assert_contains(&first["params"]["toolCall"]["content"], "Needed.");
    editor.write(json!({"id": first["id"], "result": {"outcome": {"outcome": "selected", "optionId": "allow-once"}}}));

    let (second, mut other) = (editor.until(is_about("b")), daemon.client());
    let id = other.call("approval/list", json!({}))["pending"][0]["event"]["data"]["id"].take();
    other.call("approval/respond", json!({"sessionId": session, "approvalId": id, "outcome": "rejected"}));
    assert_eq!(editor.until(|frame| frame["method"] == "$/cancel_request")["params"]["requestId"], second["id"]);
    editor.response(prompt);
    assert!(world.outside.join("a").exists() && !world.outside.join("b").exists());
}

#[test]
fn modes_options_and_commands_take_effect() {
    let (world, model) = (World::new(), Model::new(replies![bash("touch x")]));
    let _daemon = world.daemon(&model);
    let mut editor = Editor::start(&world, &model, json!({}));
    let opened = editor.call("session/new", json!({"cwd": world.ws, "mcpServers": []}));
    let session = opened["sessionId"].as_str().unwrap();
    assert_eq!(opened["modes"]["currentModeId"], "workspace-write");
    let pro = &opened["configOptions"][1]["options"][1]["value"];
    editor.call("session/set_mode", json!({"sessionId": session, "modeId": "read-only"}));
    editor.call("session/set_config_option", json!({"sessionId": session, "configId": "model", "value": pro}));
    let set = editor.call(
        "session/set_config_option",
        json!({"sessionId": session, "configId": "reasoning_effort", "value": "low"}),
    );
    assert_eq!(
        (&set["configOptions"][1]["currentValue"], &set["configOptions"][2]["currentValue"]),
        (pro, &json!("low"))
    );
    editor.turn(session, "Go on.");
    let request = model.last().json();
    assert_eq!((&request["model"], &request["output_config"]["effort"]), (&json!("deepseek-v4-pro"), &json!("low")));
    assert!(!world.ws.join("x").exists());

    assert_contains(editor.until_update("available_commands_update"), "\"plan\"");
    editor.turn(session, "/plan");
    editor.until(|frame| frame["params"]["update"]["currentModeId"] == "plan");
    assert_eq!(model.requests().len(), 2);
}

#[test]
fn a_command_that_is_sent_before_the_list_of_them_is_no_prompt() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut editor = Editor::start(&world, &model, json!({}));
    for _ in 0..10 {
        let session = editor.open(&world);
        editor.turn(&session, "/plan");
    }
    assert!(model.requests().is_empty());
}

#[test]
fn sessions_are_listed_renamed_closed_resumed_and_deleted_and_outlast_the_daemon() {
    let (world, model) = (World::new(), Model::new(replies![text("Kept."), Reply::error(401, "key revoked")]));
    let mut daemon = world.daemon(&model);
    let mut editor = Editor::start(&world, &model, json!({}));
    let session = editor.open(&world);
    let about = json!({"sessionId": session, "cwd": world.ws, "title": "Mine"});
    editor.turn(&session, "Go on.");
    editor.call("session/set_title", about.clone());
    editor.call("session/close", about.clone());
    let refused = editor.prompt(&session, "Go on.");
    assert_eq!(editor.response(refused)["error"]["code"], -32602);
    assert_eq!(editor.call("session/list", json!({"cwd": world.ws}))["sessions"][0]["title"], "Mine");

    editor.call("session/resume", about.clone());
    let failed = editor.prompt(&session, "Go on.");
    assert_contains(&editor.response(failed)["error"]["message"], "key revoked");
    daemon.process.kill();
    let _daemon = world.daemon(&model);
    editor.turn(&session, "Go on.");
    assert_eq!(editor.said("agent_message_chunk"), "Kept.done");
    editor.call("session/delete", about);
    assert_eq!(editor.call("session/list", json!({}))["sessions"], json!([]));
}

#[test]
fn the_model_reads_what_the_editor_has_not_saved() {
    let (world, read) = (World::new(), |path| call("read", json!({"file_path": path})));
    let files = [world.put("dirty", "saved\n"), world.put("clean", "same\r\n")];
    let model = Model::new(replies![read("dirty"), read("clean")]);
    let _daemon = world.daemon(&model);
    let mut editor = Editor::start(&world, &model, json!({"fs": {"readTextFile": true}}));
    let session = editor.open(&world);
    let prompt = editor.prompt(&session, "Go on.");
    for (file, content) in files.iter().zip(["typed\n", "same\n"]) {
        let asked =
            editor.until(|frame| frame["method"] == "fs/read_text_file" && frame["params"]["path"] == json!(file));
        assert_eq!(asked["params"]["sessionId"], session);
        editor.write(json!({"id": asked["id"], "result": {"content": content}}));
    }
    editor.response(prompt);
    let results = model.last().results();
    assert!(
        results[0].contains("1: typed") && results[0].contains("unsaved") && !results[1].contains("unsaved"),
        "{results:?}"
    );
}

#[test]
fn the_editors_mcp_servers_give_tools_and_their_tokens_stay_out_of_the_log() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let server = r#"while read -r line; do id=${line#*\"id\":}; id=${id%%[,\}]*}; case $line in
        *'"initialize"'*) r='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"m","version":"1"}}';;
        *'"tools/list"'*) r='"result":{"tools":[{"name":"n'${#MY_TOKEN}'","inputSchema":{"type":"object"}}]}';;
        *'"id"'*) r='"error":{"code":-32601,"message":"no"}';;
        *) continue;; esac; echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$r}"; done"#;
    let servers = json!([{"name": "m", "command": "/bin/sh", "args": ["-c", server], "env": [{"name": "MY_TOKEN", "value": "hush-hush"}]}]);
    let daemon = world.daemon(&model);
    daemon.client().turn("s", "Go on.");
    let mut editor = Editor::start(&world, &model, json!({}));
    editor.call("session/resume", json!({"sessionId": "s", "cwd": world.ws, "mcpServers": servers}));
    editor.turn("s", "Go on.");
    assert!(model.last().tool_names().contains(&"mcp__m__n9".into()), "{:?}", model.last().tool_names());
    assert!(!world.dsh(&model, &["log", "cat", "s", "--json"]).ok().contains("hush-hush"));
}

#[test]
fn acpx_completes_a_task() {
    let (world, model) = (World::new(), Model::new(replies![bash("touch made"), text("All done.")]));
    let _daemon = world.daemon(&model);
    let mut acpx = world.command("node", &model);
    acpx.arg(counterpart("acp/node_modules/.bin/acpx")).args([
        "--agent",
        &format!("{DSH} acp"),
        "--deny-all",
        "exec",
        "Make it.",
    ]);
    assert_contains(Run::of(&mut acpx).ok(), "All done.");
    assert!(world.ws.join("made").exists());
}
