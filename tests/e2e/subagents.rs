//! Subagents in this process: their lives, their limits and their authority.

use std::sync::Mutex;

use crate::{replies, support::*};

pub fn is_childs(request: &Request) -> bool {
    request.body.contains("You are a subagent")
}

/// A model with a list of replies for the parent, and a script for its children.
pub fn family<R: Into<Reply>>(parent: Vec<Reply>, child: impl Fn(&Request) -> R + Send + Sync + 'static) -> Model {
    let parent = Mutex::new(parent.into_iter());
    Model::with(move |request| match is_childs(request) {
        true => child(request).into(),
        false => parent.lock().unwrap().next().unwrap_or_else(|| text("done").into()),
    })
}

/// The same, with one list for all children.
pub fn in_order(parent: Vec<Reply>, child: Vec<Reply>) -> Model {
    let child = Mutex::new(child.into_iter());
    family(parent, move |_| child.lock().unwrap().next().unwrap_or_else(|| text("CHILD-ANSWER").into()))
}

pub fn delegate(tool: &str) -> Part {
    call(tool, json!({"description": "Help", "prompt": "CHILD-TASK"}))
}

/// Frames until session `s` is idle with nothing outstanding.
pub fn until_settled(client: &mut Client) -> Seen {
    client.until(|frame| frame["params"] == json!({"sessionId": "s", "status": "idle"}))
}

pub fn of(seen: &Seen, session: &str) -> Seen {
    Seen(seen.0.iter().filter(|frame| frame["params"]["sessionId"] == session).cloned().collect())
}

pub fn child_id(seen: &Seen) -> String {
    seen.notifications("subagent.started")[0]["childSessionId"].as_str().unwrap().into()
}

fn settle(client: &mut Client, text: &str) -> Seen {
    client.prompt("s", text);
    until_settled(client)
}

/// Frames until the parent is idle and its child has begun to answer.
fn until_both_wait(client: &mut Client) -> Seen {
    let (mut is_idle, mut is_answering) = (false, false);
    client.until(|frame| {
        is_idle |= frame["params"] == json!({"sessionId": "s", "status": "idle", "outstanding": true});
        is_answering |= frame["params"]["text"] == "CHILD-";
        is_idle && is_answering
    })
}

fn escalate(world: &World) -> Part {
    let path = world.outside.join("x");
    call(
        "write",
        json!({"file_path": path, "content": "y", "sandbox_permissions": "danger-full-access", "justification": "Test"}),
    )
}

#[test]
fn a_child_wakes_its_idle_parent_with_its_answer() {
    let (paused, resume) = Reply::paused("CHILD-");
    let (world, model) = (World::new(), in_order(replies![delegate("subagent")], vec![paused]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "PARENT-TASK");
    let first = until_both_wait(&mut runtime);
    let id = child_id(&first);
    assert_eq!(of(&first, "s").results(), [format!("started subagent {id}")]);
    let position = |is_it: &dyn Fn(&Value) -> bool| first.0.iter().position(is_it).unwrap();
    assert!(position(&|it| it["method"] == "subagent.started") < position(&|it| it["params"]["sessionId"] == id));

    resume.send("ANSWER".into()).unwrap();
    let finished = json!({
        "provider": "spawn", "agentId": id, "parentSessionId": "s", "childSessionId": id, "status": "ok",
        "stopReason": "completed", "lastAssistantMessage": [{"type": "text", "text": "CHILD-ANSWER"}],
    });
    assert_eq!(until_settled(&mut runtime).notifications("subagent.finished"), [finished]);
    assert_contains(&model.last().body, "CHILD-ANSWER");
    assert!(model.requests().iter().all(|request| is_childs(request) != request.body.contains("PARENT-TASK")));
}

#[test]
fn a_fork_shares_the_prefix_of_its_parents_requests() {
    let (world, model) = (World::new(), in_order(replies![text("FIRST-ANSWER"), delegate("subagent_fork")], vec![]));
    let mut runtime = world.runtime(&model);
    settle(&mut runtime, "FIRST-PROMPT");
    settle(&mut runtime, "SECOND-PROMPT");
    let (parent, fork) = (model.requests()[1].json(), model.requests().into_iter().find(is_childs).unwrap().json());
    assert_eq!((&fork["system"], &fork["tools"]), (&parent["system"], &parent["tools"]));
    assert_eq!(fork["messages"].as_array().unwrap()[..2], parent["messages"].as_array().unwrap()[..2]);
    assert!(fork.to_string().contains("FIRST-ANSWER") && !fork.to_string().contains("SECOND-PROMPT"));
}

#[test]
fn a_child_is_listed_and_goes_on_after_a_restart() {
    let (world, model) = (World::new(), in_order(replies![delegate("subagent")], vec![]));
    let mut runtime = world.runtime(&model);
    let id = child_id(&settle(&mut runtime, "Go."));
    runtime.call("session/create", json!({"sessionId": "stranger"}));
    runtime.stop();

    let send = |to: &str, message: &str| call("send_message", json!({"agent_id": to, "message": message}));
    let parent = replies![[call("list_agents", json!({})), send("stranger", "Hi"), send(&id, "MORE")]];
    let model = in_order(parent, replies![send("s", "EARLY-NEWS"), text("SECOND-ANSWER")]);
    let seen = of(&settle(&mut world.runtime(&model), "Again."), "s");
    assert_eq!(seen.results()[0], format!("{id} [inactive] — Help"));
    assert_eq!(seen.codes(), ["", "NOT_RESUMABLE", ""]);
    let childs = model.requests().into_iter().find(is_childs).unwrap().body;
    assert!(childs.contains("CHILD-ANSWER") && childs.contains("MORE"));
    assert!(model.last().body.contains("EARLY-NEWS") && model.last().body.contains("SECOND-ANSWER"));
}

#[test]
fn a_cancel_or_an_interrupt_stops_a_child_without_waking_the_parent() {
    for by_tool in [false, true] {
        let (paused, _resume) = Reply::paused("CHILD-");
        let interrupt = Reply::later(|request| {
            call("interrupt_agent", json!({"agent_id": request.results()[0].rsplit(' ').next().unwrap()}))
        });
        let model = in_order(replies![delegate("subagent"), text("Waiting."), interrupt], vec![paused]);
        let world = World::new();
        let mut runtime = world.runtime(&model);
        runtime.prompt("s", "Go.");
        until_both_wait(&mut runtime);
        runtime.call(
            if by_tool { "session/prompt" } else { "session/cancel" },
            if by_tool { prompt("s", "Stop it.") } else { json!({"sessionId": "s"}) },
        );
        let seen = until_settled(&mut runtime);
        assert_eq!(seen.notifications("subagent.finished")[0]["stopReason"], "aborted");
        assert_eq!(of(&seen, "s").events("turn/start").len(), usize::from(by_tool));
    }
}

#[test]
fn depth_and_count_are_limited() {
    let (paused, resume) = Reply::paused("CHILD-");
    let world = World::new().with_patch("- {id: subagent, config: {maxActiveSubagents: 1}}");
    let model =
        in_order(replies![[delegate("subagent"), delegate("subagent")]], replies![delegate("subagent"), paused]);
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go.");
    let seen = until_both_wait(&mut runtime);
    assert_eq!(of(&seen, "s").codes(), ["", "TOO_MANY_SUBAGENTS"]);
    assert_eq!(of(&seen, &child_id(&seen)).codes(), ["DEPTH_EXCEEDED"]);
    drop(resume);
}

#[test]
fn a_child_has_its_parents_permissions_also_when_they_change() {
    let world = World::new().with_env("DSH_PERMISSION_MODE", "danger-full-access");
    let (release, released) = std::sync::mpsc::channel();
    let write = |name: &str| call("write", json!({"file_path": world.outside.join(name), "content": ""}));
    let (first, second) = (write("a"), call("write", json!({"file_path": "b", "content": ""})));
    let late = Reply::later(move |_| released.recv().map(|()| second).unwrap());
    let start = call("subagent", json!({"description": "Help", "prompt": "Go.", "cwd": world.outside}));
    let model = in_order(replies![start], replies![first, late]);
    let mut runtime = world.runtime(&model);
    runtime.call("session/create", json!({"sessionId": "s"}));
    runtime.call("session/configure", json!({"sessionId": "s", "permission": "workspace-write"}));
    runtime.prompt("s", "Go.");
    let seen = runtime.until(|it| it["params"]["event"]["type"] == "tool/result" && it["params"]["sessionId"] != "s");
    let id = child_id(&seen);
    assert_eq!(of(&seen, &id).codes(), ["FS_SANDBOX_DENIED"]);
    runtime.call("session/configure", json!({"sessionId": "s", "permission": "read-only"}));
    release.send(()).unwrap();
    assert_contains(&of(&until_settled(&mut runtime), &id).results()[0], "read-only");
}

#[test]
fn a_tool_filter_hides_and_denies() {
    let world = World::new()
        .with_patch("- {id: tool-subagent, config: {provider: spawn, persona: BE-BRIEF, toolFilter: {allow: [read]}}}");
    let model = in_order(replies![delegate("subagent")], replies![bash("touch x")]);
    let seen = settle(&mut world.runtime(&model), "Go.");
    assert_eq!(of(&seen, &child_id(&seen)).codes(), ["DENIED"]);
    let request = model.requests().into_iter().find(is_childs).unwrap();
    assert_eq!((request.tool_names(), request.body.contains("BE-BRIEF")), (vec!["read".to_owned()], true));
}

#[test]
fn clients_that_attach_later_see_a_childs_approval_and_the_first_answer_wins() {
    let world = World::new().with_approvals();
    let model = in_order(replies![delegate("subagent")], replies![escalate(&world)]);
    let daemon = world.daemon(&model);
    let mut opener = daemon.client();
    opener.prompt("s", "Go.");
    opener.until_event("approval/asked");
    drop(opener);

    let [(mut one, answer), (mut two, same)] = [(); 2].map(|()| {
        let mut client = daemon.client();
        client.replay("s");
        let seen = client.until_event("approval/asked");
        let id = seen.last("approval/asked")["id"].take();
        (client, json!({"sessionId": child_id(&seen), "approvalId": id, "outcome": "allowed-once"}))
    });
    assert_eq!(one.call("approval/list", json!({}))["pending"][0]["sessionId"], same["sessionId"]);
    one.call("approval/respond", answer);
    assert_contains(two.refusal("approval/respond", same), "already decided");
    until_settled(&mut two);
    assert_eq!(world.read(world.outside.join("x")), "y");
}

#[test]
fn headless_waits_for_children_and_denies_their_approvals_at_once() {
    let world = World::new();
    let (escalation, (release, released)) = (escalate(&world), std::sync::mpsc::channel());
    let waiting = Reply::later(move |_| release.send(()).map(|()| text("Waiting.")).unwrap());
    let late = Reply::later(move |_| released.recv().map(|()| escalation).unwrap());
    let model = in_order(replies![delegate("subagent"), waiting, text("Heard.")], vec![late]);
    assert_eq!(world.dsh(&model, &["headless", "Go."]).ok(), "Heard.\n");
    assert_contains(&model.requests().into_iter().rfind(is_childs).unwrap().results()[0], "nobody can approve");
}

#[test]
fn subagents_are_deleted_with_their_parent_and_not_with_its_fork() {
    let (paused, _resume) = Reply::paused("CHILD-");
    let children = Mutex::new([text("FIRST").into(), paused].into_iter());
    let calls = Mutex::new(vec!["Once more.", "Begin."]);
    let world = World::new();
    let model = Model::with(move |request| match is_childs(request) {
        true => children.lock().unwrap().next().unwrap(),
        false if calls.lock().unwrap().pop_if(|prompt| request.body.contains(*prompt)).is_some() => {
            delegate("subagent").into()
        }
        false => text("done").into(),
    });
    let daemon = world.daemon(&model);
    let mut client = daemon.client();
    let done = child_id(&settle(&mut client, "Begin."));
    let fork = |client: &mut Client| client.call("session/fork", json!({"sessionId": "s"}))["sessionId"].take();
    let (gone, kept) = (fork(&mut client), fork(&mut client));
    client.call("session/delete", json!({"sessionId": gone}));
    assert!(world.log_path(&done).exists());

    client.prompt("s", "Once more.");
    client.until(|frame| frame["params"]["text"] == "CHILD-");
    world.dsh(&model, &["sessions", "delete", "s", &done]).ok();
    let left = client.call("session/list", json!({}))["sessions"].take();
    assert_eq!(left.as_array().unwrap().iter().map(|info| &info["sessionId"]).collect::<Vec<_>>(), [&kept]);
}
