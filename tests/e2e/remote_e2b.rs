//! The life of an E2B sandbox, against a fake that E2B's own SDK accepts. No test reaches the real service.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use crate::{
    remote::{failure, program, signal},
    remote_contract::{Site, lingering},
    replies,
    support::*,
};

const CREATE: &str = "POST /v2/sandboxes\n";

/// Runs Python with the official SDK.
fn official(site: &Site, args: &[&str]) -> String {
    Run::of(site.near.command(counterpart("e2b/bin/python"), &Model::new(Vec::new())).args(args)).ok().trim().into()
}

fn routes(site: &Site) -> BTreeSet<String> {
    let route = |it: &String| {
        it.split('/').map(|part| if part.starts_with('i') { "ID" } else { part }).collect::<Vec<_>>().join("/")
    };
    site.fake().requests().iter().map(route).collect()
}

#[test]
fn the_official_sdk_accepts_the_fake_on_every_route_that_we_use() {
    let theirs = Site::e2b();
    assert_eq!(official(&theirs, &[&format!("{E2B_FIXTURES}/official.py")]), "accepted");

    let mut ours = Site::e2b();
    ours.config.as_object_mut().unwrap().remove("program");
    assert_eq!(ours.with("").tools([bash("echo uploaded")]).results(), ["uploaded\n"]);
    assert_eq!([CREATE, "POST /files", "DELETE "].map(|route| ours.fake().count(route)), [1; 3]);
    assert!(routes(&ours).is_subset(&routes(&theirs)), "{:?}", routes(&ours));
}

#[test]
fn each_session_has_a_sandbox_that_lives_while_it_is_used_and_is_killed_when_it_is_idle() {
    let mut site = Site::e2b();
    site.config["e2b"]["idleMs"] = json!(4000);
    let model = Model::new(replies![bash("sleep 5; echo alive"), text("done"), text("done"), bash("echo again")]);
    let daemon = site.with("").daemon_with(site.near.command(DSHD, &model).args(["--unload-after", "0.1"]));
    let mut client = daemon.client();
    client.call("session/create", json!({"sessionId": "s"}));
    assert_eq!(site.fake().requests(), [""; 0]);
    assert_eq!(client.turn("s", "Go on.").results(), ["alive\n"]);
    client.turn("other", "Go on.");
    assert_eq!([CREATE, "DELETE "].map(|route| site.fake().count(route)), [2, 0]);
    eventually("both are killed", || site.fake().count("DELETE ") == 2);

    assert!(!model.last().body.contains("new, empty sandbox"));
    assert_eq!(client.turn("s", "Go on.").results(), ["again\n"]);
    assert_contains(model.last().body, "new, empty sandbox");
}

#[test]
fn a_lost_worker_is_replaced_in_the_same_sandbox_and_a_lost_sandbox_is_announced() {
    let (site, (command, is_running)) = (Site::e2b(), lingering());
    let model =
        Model::new(replies![bash(&command), bash("echo back"), text("done"), bash(&command), bash("echo anew")]);
    let mut runtime = site.with("").runtime(&model);
    runtime.prompt("s", "Go on.");
    eventually("the command runs", &is_running);
    signal(descendants(site.fake().process.0.id(), "dshd")[0], Signal::SIGKILL);
    assert_eq!(
        (runtime.until_idle("s").codes(), site.fake().count(CREATE)),
        (vec!["TOOL_OUTCOME_UNKNOWN".into(), "".into()], 1)
    );
    eventually("the command has ended", || !is_running());

    runtime.prompt("s", "Go on.");
    eventually("the command runs", &is_running);
    let asked = site.fake().requests().into_iter().find(|request| request.ends_with("/timeout")).unwrap();
    official(&site, &["-c", "import e2b, sys; e2b.Sandbox.kill(sys.argv[1])", asked.split('/').nth(2).unwrap()]);
    assert_eq!((runtime.until_idle("s").results().remove(1), site.fake().count(CREATE)), ("anew\n".into(), 2));
    assert_contains(model.last().body, "new, empty sandbox");
}

#[test]
fn a_sandbox_of_the_users_own_is_left_running_with_nothing_of_ours_in_it() {
    let (mut site, (orphan, is_running)) = (Site::e2b(), lingering());
    let id = official(&site, &["-c", "import e2b; print(e2b.Sandbox.create().sandbox_id)"]);
    site.config["program"].take();
    site.config["e2b"] =
        json!({"sandboxId": id, "upload": program(&mut site.near, "worker", &format!("exec {DSHD} $1"))});
    assert_eq!(site.with("").tools([bash(&format!("{orphan} >/dev/null 2>&1 & echo there"))]).results(), ["there\n"]);
    eventually("the worker has ended", || !is_running() && descendants(site.fake().process.0.id(), "dshd").is_empty());
    assert_eq!([CREATE, "/connect", "DELETE "].map(|route| site.fake().count(route)), [1, 1, 0]);
}

#[test]
fn the_key_comes_from_the_credentials_and_each_failure_says_its_cause() {
    let mut site = Site::e2b();
    site.near.env.remove("E2B_API_KEY");
    assert_contains(failure(&site.with("").turn(Vec::new())), "there is no key; set E2B_API_KEY");
    site.near.put(site.near.home.join(".env"), "E2B_API_KEY=wrong");
    assert_contains(failure(&site.with("").turn(Vec::new())), "401 Unauthorized: Invalid API key");

    site.near.put(site.near.home.join(".env"), format!("E2B_API_KEY={E2B_KEY}"));
    assert_contains(site.with("").dsh(&Model::new(Vec::new()), &["doctor"]).stdout, "no sandbox was started");
    site.config["program"].take();
    site.config["e2b"]["upload"] = json!(program(&mut site.near, "too-new", "echo GLIBC_9 not found >&2; exit 1"));
    let unfit = failure(&site.with("").turn(Vec::new()));
    assert!(unfit.contains("GLIBC_9 not found") && unfit.contains("`e2b.upload`"), "{unfit}");
    assert_eq!(site.fake().count("DELETE "), 1);
}
