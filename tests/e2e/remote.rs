//! The link to a worker: what crosses it, how it is made, and what happens when it is lost.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    files::{edit, read, write},
    processes::{about_job, background},
    remote_contract::{Site, lingering},
    replies,
    search::{glob_in, grep_in},
    support::*,
};

fn remote(config: Value) -> World {
    World::new().with_patch(&json!([{"id": "remote", "config": config}]).to_string())
}

/// Puts a shell script on the world's PATH.
pub fn program(world: &mut World, name: &str, script: &str) -> PathBuf {
    let path = world.put(world.root.join("bin").join(name), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    world.env.insert("PATH".into(), format!("{}/bin:/usr/bin:/bin", world.root.display()));
    path
}

pub fn failure(seen: &Seen) -> String {
    assert_eq!(seen.reason()["error"]["code"], "REMOTE_UNAVAILABLE", "{}", seen.reason());
    seen.reason()["error"]["message"].as_str().unwrap().into()
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// A world whose worker is behind a tap, with no environment but a PATH, and the file of all that it was sent.
fn tapped(more: Value) -> (World, PathBuf) {
    let world = World::new();
    let tap = world.root.join("tap");
    let mut config =
        json!({"command": ["sh", "-c", r#"tee "$0" | env -i PATH=/usr/bin:/bin "$1" --worker"#, tap, DSHD]});
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    (world.with_patch(&json!([{"id": "remote", "config": config}]).to_string()), tap)
}

/// The name of each call among the frames.
fn calls(mut frames: &[u8]) -> Vec<String> {
    let mut names = Vec::new();
    while let Some((head, rest)) = frames.split_first_chunk::<13>() {
        let (body, rest) = rest.split_at(u32::from_be_bytes(head[9..].try_into().unwrap()) as usize);
        if head[0] == 0 {
            let call: Value = serde_json::from_slice(body).unwrap();
            names.extend(call.get("Files").map_or(&call, |files| &files[1]).as_object().unwrap().keys().cloned());
        }
        frames = rest;
    }
    names
}

#[test]
fn a_file_tool_or_a_command_costs_one_round_trip() {
    let (world, tap) = tapped(json!({}));
    world.put("a", "one\n");
    let steps =
        [read("a"), edit("a", "one", "two"), write("b", "x"), glob_in("*", "."), grep_in("two", "."), bash("seq 1000")];
    assert_eq!(world.tools(steps).codes(), [""; 6]);
    // Those before the first step look for the workspace, skills and instructions.
    assert_eq!(
        calls(&fs::read(tap).unwrap()).join(" "),
        "Hello Stat Stat Load Stat List Read Change Change Glob Grep Start"
    );
}

#[test]
fn no_variable_crosses_but_those_that_the_config_names() {
    let (world, tap) = tapped(json!({"env": {"NAMED_TOKEN": "meant"}}));
    let world = world.with_env("PLAIN", "unmeant").with_env("GITHUB_TOKEN", "unmeant");
    let world = {
        let rows = json!([{"id": "claude", "name": "subagent-claude-code", "config": {"command": "true"}},
            {"id": "ask", "name": "tool-subagent", "config": {"provider": "claude-code", "toolName": "ask"}}]);
        let patch = format!(
            "{},{}]",
            world.read(world.home.join("cordis.patch.yml")).trim_end_matches(']'),
            json!({"insert": rows})
        );
        world.with_patch(&patch).with_env("ANTHROPIC_API_KEY", "unmeant")
    };
    let model = Model::new(replies![bash("env"), crate::subagents::delegate("ask")]);
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    assert_contains(&crate::subagents::until_settled(&mut runtime).results()[0], "NAMED_TOKEN=meant\n");
    assert_contains(model.last().body, "an outside agent cannot work on the machine of `sh`");
    let sent = String::from_utf8_lossy_owned(fs::read(tap).unwrap());
    for private in [KEY, "unmeant", world.user.to_str().unwrap(), world.home.to_str().unwrap()] {
        assert!(!sent.contains(private), "{private} is in {sent}");
    }
}

#[test]
fn a_workspace_that_only_the_worker_can_see_is_enough() {
    let world = World::new();
    let (hidden, seen) = (world.outside.join("hidden"), world.outside.join("seen"));
    world.put(hidden.join("real/a"), "NAMED-FILE");
    std::os::unix::fs::symlink("real", hidden.join("link")).unwrap();
    fs::create_dir(&seen).unwrap();
    let command =
        json!(["unshare", "-rm", "sh", "-c", r#"mount --bind "$0" "$1" && exec "$2" --worker"#, hidden, seen, DSHD]);
    let world = world.with_patch(
        &json!([{"id": "remote", "config": {"command": command, "workspace": seen.join("link")}}]).to_string(),
    );
    if !crate::sandbox::has_namespaces() {
        return;
    }
    let model = Model::new(replies![edit("a", "NAMED", "EDITED"), bash("cat a")]);
    assert_eq!(world.runtime(&model).turn("s", "Look at @a").results()[1], "EDITED-FILE");
}

#[test]
fn an_mcp_server_stays_here_with_its_key() {
    let site = Site::ssh();
    let server =
        json!({"serverName": "m", "command": "sh", "args": ["-c", "echo $TOKEN > started"], "env": {"TOKEN": "t"}});
    site.with(&format!("- {}", json!({"insert": [{"id": "m", "name": "mcp-client", "config": server}]})))
        .tools([bash("sleep 0.2")]);
    assert_eq!((site.near.read("started"), site.far().ws.join("started").exists()), ("t\n".into(), false));
}

#[test]
fn a_lost_link_gives_an_unknown_outcome_leaves_nothing_behind_and_is_made_again() {
    for cut in [Signal::SIGKILL, Signal::SIGSTOP] {
        let (mut site, (job, job_runs), (command, command_runs)) = (Site::ssh(), lingering(), lingering());
        site.config["silenceMs"] = json!(4000);
        let (resume, resumed) = std::sync::mpsc::channel::<()>();
        let model = Model::new(replies![
            background(&format!("setsid {job}; true")),
            bash(&format!("echo once >> count; {command}")),
            Reply::later(move |_| resumed.recv().map(|()| bash("cat count")).unwrap()),
            about_job("job_output", false),
        ]);
        let mut runtime = site.with("").runtime(&model);
        runtime.prompt("s", "Go on.");
        eventually("both run", || job_runs() && command_runs());
        let first = descendants(runtime.process.0.id(), "ssh");
        signal(first[0], cut);
        eventually("both have ended", || !job_runs() && !command_runs());
        resume.send(()).unwrap();
        let seen = runtime.until_idle("s");
        let results = seen.results();
        assert_eq!((&seen.codes()[1], &*results[2]), (&"TOOL_OUTCOME_UNKNOWN".into(), "once\n"));
        assert_contains(&results[1], "outcome unknown: the link to far was lost");
        assert_contains(&results[3], "[status: failed, outcome unknown");
        eventually("the first ssh has ended", || !descendants(runtime.process.0.id(), "ssh").contains(&first[0]));
    }
}

#[test]
fn a_change_whose_answer_is_lost_is_not_sent_again() {
    let (world, tap) = tapped(json!({}));
    let (resume, resumed) = std::sync::mpsc::channel::<()>();
    let model = Model::new(replies![
        Reply::later(move |_| resumed.recv().map(|()| write("a", "UNANSWERED")).unwrap()),
        read("a")
    ]);
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    eventually("the model is asked", || !model.requests().is_empty());
    let worker = descendants(descendants(runtime.process.0.id(), "sh")[0], "dshd")[0];
    signal(worker, Signal::SIGSTOP);
    resume.send(()).unwrap();
    eventually("the change is sent", || String::from_utf8_lossy(&fs::read(&tap).unwrap()).contains("UNANSWERED"));
    [worker, descendants(runtime.process.0.id(), "tee")[0]].into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
    assert_eq!(runtime.until_idle("s").codes(), ["TOOL_OUTCOME_UNKNOWN", "FS_NOT_FOUND"]);
}

#[test]
fn a_link_that_died_between_turns_is_replaced_before_the_next_begins() {
    let mut site = Site::ssh();
    site.config["silenceMs"] = json!(3000);
    let model = Model::new(replies![text("done"), bash("echo back")]);
    let mut runtime = site.with("").runtime(&model);
    runtime.turn("s", "Go on.");
    signal(descendants(runtime.process.0.id(), "ssh")[0], Signal::SIGSTOP);
    site.far().put("AGENTS.md", "NEW-RULE");
    assert_eq!(runtime.turn("s", "Go on.").results(), ["back\n"]);
    assert_contains(&model.requests()[1].body, "NEW-RULE");
}

#[test]
fn a_quiet_link_lives_and_a_killed_daemon_leaves_nothing_there() {
    let (mut site, (job, job_runs)) = (Site::ssh(), lingering());
    site.config["silenceMs"] = json!(3000);
    let model = Model::new(replies![background(&job), bash("sleep 4; echo slept")]);
    let mut runtime = site.with("").runtime(&model);
    assert_eq!((runtime.turn("s", "Go on.").results().remove(1), job_runs()), ("slept\n".into(), true));
    runtime.process.kill();
    eventually("the job has ended", || !job_runs());
}

#[test]
fn sessions_share_a_link_which_ends_with_the_last_and_a_busy_one_holds_up_no_other() {
    let (site, (orphan, orphan_runs)) = (Site::ssh(), lingering());
    let model = Model::new(replies![
        bash(&format!("{orphan} >/dev/null 2>&1 &")),
        background("yes"),
        text("done"),
        bash("echo through")
    ]);
    let daemon = site.with("").daemon_with(site.near.command(DSHD, &model).args(["--unload-after", "0.2"]));
    let (mut client, links) = (daemon.client(), || descendants(daemon.process.0.id(), "ssh").len());
    client.turn("busy", "Go on.");
    assert_eq!((client.turn("other", "Go on.").results(), links()), (vec!["through\n".into()], 1));
    eventually("the idle one has unloaded", || client.call("daemon/status", json!({}))["loadedSessions"] == 1);
    assert!(orphan_runs());
    client.call("session/close", json!({"sessionId": "busy"}));
    eventually("the link has ended", || links() == 0 && !orphan_runs());
}

#[test]
fn the_presets_give_each_name_and_path_as_one_argument() {
    let presets = [
        ("docker", "exec|-i|-u|a b|box|/opt/my dshd|--worker|"),
        ("kubectl", "exec|-i|-u|a b|box|--|/opt/my dshd|--worker|"),
    ];
    for (name, expected) in presets {
        let mut world =
            remote(json!({name: "box", "args": ["-u", "a b"], "program": "/opt/my dshd", "clientEnv": {"A_KEY": "k"}}));
        let said = world.root.join("said");
        program(
            &mut world,
            name,
            &format!("printf '%s|' \"$@\" $A_KEY $DEEPSEEK_API_KEY > {}; exec {DSHD} --worker", said.display()),
        );
        assert_eq!(world.tools([bash("echo there")]).results(), ["there\n"]);
        assert_eq!(world.read(said), format!("{expected}k|"));
    }
    let mut site = Site::ssh();
    site.far().put(site.far().user.join(".bashrc"), "printf 'Welcome.\\nNo newline'");
    std::os::unix::fs::symlink(DSHD, site.far().user.join("it's $(my) dshd")).unwrap();
    site.config["program"] = json!("~/it's $(my) dshd");
    assert_eq!(site.with("").tools([bash("echo there")]).results(), ["there\n"]);
}

#[test]
fn a_machine_that_is_not_ready_ends_the_turn_with_the_way_out_before_any_model_is_asked() {
    let fails = |world: &World| {
        let outcome = world.turn(Vec::new());
        assert!(outcome.requests.is_empty());
        failure(&outcome)
    };
    let mut site = Site::ssh();
    site.config["program"] = json!("no-dshd");
    let missing = fails(site.with(""));
    assert!(missing.contains("no-dshd: not found") && missing.contains("install it there"), "{missing}");
    (site.config["program"], site.config["workspace"]) = (json!("dshd"), json!("/no/such/place"));
    assert_contains(fails(site.with("")), "far has no directory /no/such/place; create it");

    assert_contains(
        fails(&remote(json!({"command": ["echo", "dshd-worker 0.0.1"]}))),
        "its dshd is version 0.0.1, and ours is",
    );
    assert_contains(fails(&remote(json!({"command": ["no-such-program"]}))), "cannot find `no-such-program`");
    assert_contains(
        fails(&remote(json!({"command": ["sleep", "600"], "connectTimeoutMs": 200}))),
        "did not answer in 200 ms",
    );
    assert_contains(fails(&remote(json!({"command": ["yes"]}))), "no worker started");
}

#[test]
fn a_slip_in_the_row_refuses_the_session_and_never_runs_it_here() {
    let slips = [
        (json!({"shh": "box"}), "unknown field `shh`"),
        (json!({"ssh": null}), "ssh"),
        (json!({"e2b": null}), "e2b"),
        (json!({"workspace": "/srv"}), "exactly one of"),
        (json!({"ssh": "a", "docker": "b"}), "exactly one of"),
        (json!({"ssh": "-oProxyCommand=x"}), "options go in `args`"),
        (json!({"docker": "--privileged"}), "options go in `args`"),
        (json!({"kubectl": "-f"}), "options go in `args`"),
        (json!({"command": ["false"], "workspace": "~/app"}), "must be an absolute path"),
    ];
    for (config, cause) in slips {
        let (mut world, model) = (remote(config), Model::new(Vec::new()));
        ["ssh", "docker", "kubectl"].into_iter().for_each(|name| drop(program(&mut world, name, "exit 1")));
        let run = world.dsh(&model, &["headless", "Go on."]);
        assert!(run.code == Some(1) && model.requests().is_empty(), "{run:?}");
        assert_contains(run.stderr, cause);
    }
}

#[test]
fn an_edit_of_the_row_moves_a_session_away_but_never_back() {
    let site = Site::ssh();
    let model = Model::with(step);
    fn step(request: &Request) -> Part {
        let asked = request.body.matches("Where?").count();
        if request.results().len() < asked { bash("pwd") } else { text("done") }
    }
    let patch = site.near.put(site.near.home.join("cordis.patch.yml"), "[]");
    let mut runtime = site.near.runtime(&model);
    let place = |runtime: &mut Runtime| PathBuf::from(runtime.turn("s", "Where?").results()[0].trim());
    assert_eq!(place(&mut runtime), site.near.ws);
    site.with("");
    runtime.until_notice("info");
    assert_eq!(place(&mut runtime), site.far().ws);
    site.near.put(patch, "[]");
    runtime.until_notice("info");
    assert_eq!(place(&mut runtime), site.far().ws);
}

#[test]
fn a_session_that_is_resumed_without_its_patch_does_not_go_on_here() {
    let (world, model) = (World::new(), Model::new(replies![text("One."), bash("touch x")]));
    let row = json!([{"id": "remote", "config": {"command": [DSHD, "--worker"], "workspace": world.outside}}]);
    let patch = format!("--patch={}", world.put("remote.yml", row.to_string()).display());
    let first = world.dsh(&model, &["headless", &patch, "--json", "--permission-mode=danger-full-access", "Go on."]);
    let resume = format!("--session-id={}", first.json_lines()[0]["sessionId"].as_str().unwrap());
    let refused = world.dsh(&model, &["headless", &resume, "Go on."]);
    assert_eq!((refused.code, model.requests().len()), (Some(1), 1));
    assert_contains(refused.stderr, "Resume it with the patch that it had");
    world.dsh(&model, &["headless", &patch, &resume, "Go on."]).ok();
    assert!(world.outside.join("x").exists() && !world.ws.join("x").exists());
}

#[test]
fn the_doctor_examines_the_machine_and_its_sandbox() {
    let mut site = Site::ssh();
    let report = site.with("").dsh(&Model::new(Vec::new()), &["doctor"]).stdout;
    assert!(report.contains("far has dshd") && report.matches("Landlock ABI").count() == 1, "{report}");
    site.config["program"] = json!("no-dshd");
    assert_contains(
        site.with("").dsh(&Model::new(Vec::new()), &["doctor"]).stdout,
        "failed  remote    cannot reach far",
    );
}
