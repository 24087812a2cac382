//! Changing the plugins of running sessions: by editing files, and over the protocol.

use std::{
    collections::BTreeMap,
    fs,
    time::{Duration, Instant},
};

use crate::{replies, support::*};

const NO_BASH: &str = "- id: tool-bash\n  disabled: true\n";

fn offers(model: &Model, tool: &str) -> bool {
    model.last().tool_names().contains(&tool.into())
}

/// The fiber of each row that has one.
fn fibers(client: &mut Client, session: &str) -> BTreeMap<String, u64> {
    let listed = client.call("plugin/list", json!({"sessionId": session}));
    let rows = listed["plugins"].as_array().unwrap().iter();
    rows.filter_map(|row| Some((row["id"].as_str()?.into(), row["fiber"].as_u64()?))).collect()
}

#[test]
fn an_edit_reaches_an_idle_session_and_touches_only_its_row() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "One.");
    let mut before = fibers(&mut runtime, "s");
    // The profile's folder does not exist yet.
    let patch = world.put(world.home.join("profiles/sdk/cordis.patch.yml"), NO_BASH);
    assert_contains(runtime.until_notice("info"), "reloaded");
    assert!(before.remove("tool-bash").is_some());
    assert_eq!(fibers(&mut runtime, "s"), before);

    // As an editor saves.
    fs::rename(world.put(patch.with_extension("tmp"), "[]"), &patch).unwrap();
    runtime.until_notice("info");
    assert!(fibers(&mut runtime, "s").contains_key("tool-bash"));
}

#[test]
fn a_prompt_sent_right_after_an_edit_sees_it() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "One.");
    assert!(offers(&model, "bash"));
    world.put(world.home.join("cordis.patch.yml"), NO_BASH);
    runtime.turn("s", "Two.");
    assert!(!offers(&model, "bash"));
}

#[test]
fn half_a_save_is_not_applied() {
    let (world, model) = (World::new().with_patch(NO_BASH), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "One.");
    let (began, patch) = (Instant::now(), world.put(world.home.join("cordis.patch.yml"), ""));
    runtime.send("session/prompt", prompt("s", "Two."));
    std::thread::sleep(Duration::from_millis(30));
    world.put(patch, "- id: tool-bash\n  disabled: [\n");
    // A machine that stalls for longer has made two saves of it.
    let was_one_save = began.elapsed() < Duration::from_millis(80);
    assert_contains(runtime.until_notice("warning"), "cordis.patch.yml:");
    assert!(!was_one_save || !fibers(&mut runtime, "s").contains_key("tool-bash"));
}

#[test]
fn a_bad_edit_is_reported_and_the_old_tree_runs_on() {
    let (world, model) = (World::new().with_patch(NO_BASH), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "One.");
    let before = fibers(&mut runtime, "s");
    for (edit, complaint) in [
        ("- id: tool-bash\n  disabled: [\n", "cordis.patch.yml:"),
        ("- insert:\n    - {id: x, name: no-such-plugin}\n", "cordis.patch.yml:2: row `x` failed"),
        ("- id: agent-loop\n  config: {maxParallelToolCalls: many}\n", "maxParallelToolCalls"),
        ("- id: tools\n  disabled: true\n", "`agent-loop` is waiting for service `tools`"),
    ] {
        world.put(world.home.join("cordis.patch.yml"), edit);
        assert_contains(runtime.until_notice("warning"), complaint);
        assert_eq!(runtime.turn("s", "Two.").reason(), json!({"kind": "completed"}));
        assert!(!offers(&model, "bash") && offers(&model, "read"), "{edit}");
        assert_eq!(fibers(&mut runtime, "s")["agent-loop"], before["agent-loop"]);
    }
    world.put(world.home.join("cordis.patch.yml"), "[]");
    runtime.until_notice("info");
    assert_eq!(runtime.call("session/resume", json!({"sessionId": "s"}))["warnings"], Value::Null);
}

#[test]
fn a_running_turn_goes_on_with_the_reloaded_services() {
    let (open, gate) = std::sync::mpsc::channel();
    let slow = Reply::later(move |_| gate.recv().map(|()| bash("echo fine")).unwrap());
    let (world, model) = (World::new(), Model::new(replies![slow]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go.");
    runtime.until_event("request/digest");
    world.put(world.home.join("cordis.patch.yml"), "- id: system-prompt\n  config: {personaPrefix: Speak Frisian.}\n");
    runtime.until_notice("info");
    open.send(()).unwrap();
    assert_contains(&runtime.until_idle("s").results()[0], "fine");
    assert_contains(&model.last().body, "Speak Frisian.");
    assert!(offers(&model, "bash"));
}

#[test]
fn a_new_expression_never_gives_one_clients_environment_to_another() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let daemon = world.daemon(&model);
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| {
        let mut env = world.env_for(&model);
        env.insert("WHO".into(), format!("I serve {name}."));
        let mut client = daemon.client_with(json!({"env": env}));
        client.turn(name, "One.");
        client
    });
    world.put(
        world.home.join("cordis.patch.yml"),
        "- id: system-prompt\n  config:\n    personaPrefix: !!js process.env.WHO\n",
    );
    assert_contains(bob.until_notice("warning"), "from the next prompt");
    for (client, name) in [(&mut bob, "bob"), (&mut ann, "ann")] {
        client.turn(name, "Two.");
        assert_contains(&model.last().body, &format!("I serve {name}."));
    }
}

#[test]
fn rows_switched_for_a_session_are_its_alone_and_survive_a_restart() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    runtime.turn("mine", "One.");
    runtime.turn("other", "One.");
    // The first change takes the session out of the shared tree, and the later ones are made in place.
    runtime.call("plugin/enable", json!({"sessionId": "mine", "id": "tool-bash", "enabled": false}));
    let before = fibers(&mut runtime, "mine");
    runtime.call("plugin/mount", json!({"sessionId": "mine", "id": "ask", "name": "tool-ask-user"}));
    assert_eq!(fibers(&mut runtime, "mine")["tools"], before["tools"]);
    for _ in 0..2 {
        runtime.turn("mine", "Two.");
        assert!(!offers(&model, "bash") && offers(&model, "ask_user_question"));
        runtime.turn("other", "Two.");
        assert!(offers(&model, "bash") && !offers(&model, "ask_user_question"));
        runtime.stop();
        runtime = world.runtime(&model);
    }
    runtime.call("plugin/unmount", json!({"sessionId": "mine", "id": "ask"}));
    runtime.call("plugin/enable", json!({"sessionId": "mine", "id": "tool-bash", "enabled": true}));
    runtime.turn("mine", "Three.");
    assert!(offers(&model, "bash") && !offers(&model, "ask_user_question"));
}

#[test]
fn a_change_that_fails_changes_nothing() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    for sessions in [&["alone"][..], &["first", "shared"]] {
        sessions.iter().for_each(|session| drop(runtime.turn(session, "One.")));
        for (method, mut params, complaint) in [
            ("plugin/mount", json!({"id": "x", "name": "nothing"}), "there is no plugin `nothing`"),
            ("plugin/mount", json!({"id": "tools", "name": "tools"}), "is taken"),
            ("plugin/unmount", json!({"id": "tool-bash"}), "mounted no row"),
            ("plugin/enable", json!({"id": "tool-bsh", "enabled": false}), "has no row"),
            ("plugin/enable", json!({"id": "tools", "enabled": false}), "is waiting for service `tools`"),
        ] {
            params["sessionId"] = json!(sessions.last());
            assert_contains(runtime.refusal(method, params), complaint);
        }
        let seen = runtime.turn(sessions.last().unwrap(), "Two.");
        assert!(offers(&model, "bash") && seen.events("session/tree").is_empty());
    }
}

#[test]
fn a_turn_drains_if_the_daemon_is_stopped_during_a_reload() {
    let (open, gate) = std::sync::mpsc::channel();
    let slow = Reply::later(move |_| gate.recv().map(|()| bash("echo fine")).unwrap());
    let (world, model) = (World::new(), Model::new(replies![slow]));
    let mut daemon = world.daemon_with(world.command(DSHD, &model).args(["--drain", "90"]));
    let mut client = daemon.client();
    client.prompt("s", "Go on.");
    eventually("the model is asked", || !model.requests().is_empty());

    let script = "export const inject = ['fs']
        export async function apply(ctx) {
          await ctx.fs.write(ctx.host, 'loading', '')
          while (!await ctx.fs.stat(ctx.host, 'go')) await new Promise(resolve => setTimeout(resolve, 5))
        }";
    world.put(world.home.join("slow.js"), script);
    world.put(world.home.join("cordis.patch.yml"), "- insert: [{id: slow, name: ./slow.js}]");
    eventually("the script loads", || world.ws.join("loading").exists());
    client.call("daemon/stop", json!({}));
    eventually("the daemon drains", || !daemon.socket.exists());
    open.send(()).unwrap();
    client.until_event("tool/call");
    world.put("go", "");

    let seen = client.until_idle("s");
    assert_eq!((seen.results(), seen.reason()), (vec!["fine\n".into()], json!({"kind": "completed"})));
    assert!(daemon.process.wait().success());
}
