//! Starting and stopping the daemon, and unloading idle sessions.

use std::{
    os::unix::{fs::PermissionsExt, net::UnixListener},
    process::Stdio,
};

use nix::sys::signal::Signal;

use crate::{replies, support::*};

/// Stops whichever daemon the test's clients have started.
struct Stopper<'a>(&'a World, &'a Model);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.dsh(self.1, &["daemon", "stop"]);
    }
}

fn status(world: &World, model: &Model) -> Value {
    world.dsh(model, &["daemon", "status", "--json"]).json_lines().remove(0)
}

#[test]
fn clients_that_start_it_together_over_a_dead_socket_get_one_daemon() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let _stopper = Stopper(&world, &model);
    let socket = world.put(world.home.join("dshd/x"), "").with_file_name("dshd.sock");
    drop(UnixListener::bind(&socket).unwrap());
    let mut clients: Vec<_> = (0..6).map(|_| Runtime::spawn(world.command(DSH, &model).arg("connect"))).collect();
    let pids: Vec<_> = clients.iter_mut().map(|client| client.call("daemon/status", json!({}))["pid"].take()).collect();
    assert_eq!(pids, vec![status(&world, &model)["pid"].take(); 6]);
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(clients.pop().unwrap().stop().success());
}

#[test]
fn the_daemon_commands_work_in_a_very_long_home() {
    let world = World::new();
    let home = world.home.join("h".repeat(150));
    let (world, model) = (world.with_env("DSH_HOME", home.display()), Model::new(replies![]));
    let _stopper = Stopper(&world, &model);
    assert_eq!(world.dsh(&model, &["daemon", "status"]).code, Some(3));
    assert_contains(world.dsh(&model, &["daemon", "start"]).ok(), "is running as process");
    let first = status(&world, &model);
    assert!(first["socket"].as_str().unwrap().len() < 100);
    world.dsh(&model, &["daemon", "restart"]).ok();
    assert_ne!(status(&world, &model)["pid"], first["pid"]);
    assert_eq!(world.dsh(&model, &["daemon", "logs"]).ok().matches("is listening").count(), 2);
    assert_eq!(world.dsh(&model, &["daemon", "stop"]).ok(), "stopped\n");
    assert_eq!(world.dsh(&model, &["daemon", "stop"]).ok(), "not running\n");
}

#[test]
fn a_daemon_that_cannot_start_says_why() {
    let (world, model) = (World::new().with_patch("- id: tools\n  nope: 1\n"), Model::new(replies![]));
    let run = world.dsh(&model, &["daemon", "start"]);
    assert_eq!(run.code, Some(1));
    assert_contains(run.stderr, "cordis.patch.yml:2: unknown key `nope`");

    let world = World::new();
    let _daemon = world.daemon(&model);
    assert_contains(Run::of(&mut world.command(DSHD, &model)).stderr, "already running");
}

#[test]
fn shutdown_ends_a_private_runtime_but_only_detaches_from_the_daemon() {
    let (reply, _held) = Reply::paused("Partly");
    let (world, model) = (World::new(), Model::new(replies![reply]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    runtime.until(|frame| frame["method"] == "session.delta");
    assert_eq!(runtime.call("shutdown", Value::Null), json!({}));
    assert!(runtime.process.wait().success());

    let daemon = world.daemon(&model);
    let mut client = daemon.client();
    client.replay("s");
    let seen = client.until_event("turn/end");
    assert_eq!((seen.answer().as_str(), &seen.reason()["reason"]), ("Partly", &json!({"kind": "disposed"})));
    client.call("shutdown", json!({}));
    daemon.client().turn("s", "Go on.");
    client.send("daemon/status", json!({}));
    assert!(client.until(|frame| frame.get("result").is_some()).all().is_empty());
}

#[test]
fn sigterm_lets_a_turn_finish_and_aborts_one_that_will_not() {
    let ((quick, resume), (slow, _held)) = (Reply::paused("Nearly"), Reply::paused("Never"));
    let (world, model) = (World::new(), Model::new(replies![quick, slow]));
    let mut daemon = world.daemon_with(world.command(DSHD, &model).args(["--drain", "600"]));
    let mut client = daemon.client();
    for session in ["quick", "slow"] {
        client.prompt(session, "Go on.");
        client.until(|frame| frame["method"] == "session.delta");
    }
    daemon.process.signal(Signal::SIGTERM);
    eventually("it stops listening", || !daemon.socket.exists());
    assert_eq!(client.refusal("session/prompt", prompt("new", "Go on."))["data"]["kind"], "shutting-down");
    resume.send(" done.".into()).unwrap();
    assert_eq!(client.until_idle("quick").reason(), json!({"kind": "completed"}));
    daemon.process.signal(Signal::SIGTERM);
    assert_eq!(client.until_idle("slow").reason()["kind"], "aborted");
    assert!(daemon.process.wait().success());
}

#[test]
fn an_idle_session_unloads_and_comes_back_as_it_was() {
    let (world, model) = (World::new(), Model::new(replies![text("Remember."), bash("echo $MODE")]));
    let daemon = world.daemon_with(world.command(DSHD, &model).args(["--unload-after", "0.05"]).stderr(Stdio::null()));
    let mut env = world.env_for(&model);
    env.insert("MODE".into(), "opener".into());
    let (mut opener, mut other) = (daemon.client_with(json!({"env": env})), daemon.client());
    let last = opener.turn("s", "Go on.").all().pop().unwrap();
    eventually("it unloads", || other.call("daemon/status", json!({}))["loadedSessions"] == 0);

    other.prompt("s", "Again.");
    let seen = opener.until_idle("s");
    assert_eq!(
        (seen.all()[0]["seq"].as_u64(), seen.results()),
        (last["seq"].as_u64().map(|seq| seq + 1), vec!["opener\n".into()])
    );
    assert_contains(model.last().body, "Remember.");
}

#[test]
fn an_idle_session_holds_no_descriptor() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let daemon = world.daemon(&model);
    let mut client = daemon.client();
    client.turn("s", "Go on.");
    client.call("session/create", json!({}));
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.0.id())).unwrap();
    let mut targets = descriptors.filter_map(|entry| entry.unwrap().path().read_link().ok());
    assert_eq!(targets.find(|target| target.starts_with(world.home.join("dshd/sessions"))), None);
}

#[test]
fn under_systemd_the_first_client_starts_it_and_the_socket_outlives_it() {
    let (world, model) = (World::new(), Model::new(replies![bash("ls /proc/$$/fd; echo \"[$LISTEN_FDS]\"")]));
    let socket = world.home.join("dshd/dshd.sock");
    let mut command = world.command("systemd-socket-activate", &model);
    command.env("SYSTEMD_LOG_LEVEL", "warning").arg("--listen").arg(&socket);
    command.args(world.env_for(&model).keys().map(|name| format!("--setenv={name}"))).arg(DSHD);
    let mut daemon = world.daemon_with(&mut command);
    assert_eq!(daemon.client().turn("s", "Go.").results(), ["0\n1\n2\n[]\n"]);
    assert_eq!(status(&world, &model)["socket"], json!(socket));
    assert_eq!(world.dsh(&model, &["daemon", "stop"]).ok(), "stopped\n");
    assert!(daemon.process.wait().success() && socket.exists());
}
