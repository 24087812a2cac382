//! Against the real upstream: its Python SDK drives our runtime, and we take over the sessions that its runtime wrote.

use std::path::{Path, PathBuf};

use crate::{replies, support::*};

pub fn python(world: &World, model: &Model, dsh_bin: Option<&str>, body: &str) -> String {
    let options =
        json!({"dsh_bin": dsh_bin, "dsh_home": world.home, "cwd": world.ws, "base_url": model.url, "api_key": KEY});
    let script = format!(
        "import json, sys\nfrom deepseek_harness import DeepSeekHarness\n\
         with DeepSeekHarness(**json.loads(sys.argv[1])) as harness:\n    {body}"
    );
    let mut command = world.command(counterpart("upstream-sdk/bin/python"), model);
    Run::of(command.env("DSH_TELEMETRY_DISABLED", "1").args(["-c", &script, &options.to_string()])).ok()
}

fn files(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![(path.clone(), std::fs::read(path).unwrap())] })
        .collect()
}

#[test]
fn the_official_sdk_runs_and_resumes_on_our_runtime() {
    let (world, model) = (World::new(), Model::new(replies![bash("echo $((6 * 7))"), text("First."), text("Second.")]));
    let first = "result = harness.run('Go on.', session_id='s'); print(result.final_response, result.finish_reason)";
    assert_eq!(python(&world, &model, Some(DSH), first), "First. completed\n");
    assert_eq!(
        python(&world, &model, Some(DSH), "print(harness.resume_session('s').run('More.').final_response)"),
        "Second.\n"
    );
    assert_eq!(model.last().results(), ["42\n"]);
}

#[test]
fn upstreams_sessions_list_and_resume_and_its_files_never_change() {
    let world = World::new();
    world.put("a.txt", "apple\n");
    let model = Model::new(replies![[think("Hm."), call("read", json!({"file_path": "a.txt"}))], text("An apple.")]);
    python(&world, &model, None, "harness.run('What is in a.txt?', session_id='theirs')");
    let (theirs, sent) = (files(&world.home.join("sessions")), model.last().json()["messages"].take());

    let mut runtime = world.runtime(&model);
    let listed = runtime.call("session/list", json!({}))["sessions"].take();
    assert_eq!((&listed[0]["sessionId"], &listed[0]["title"]), (&json!("theirs"), &json!("What is in a.txt?")));
    let second = runtime.call("log/request", json!({"sessionId": "theirs", "step": 2, "wire": true}));
    assert_eq!((&second["check"], &second["body"]["messages"]), (&json!("unrecorded"), &sent));
    assert_eq!(runtime.call("usage/session", json!({"sessionId": "theirs"}))["total"]["totalTokens"], 220);
    runtime.call("session/resume", json!({"sessionId": "theirs"}));
    runtime.turn("theirs", "Go on.");
    assert_eq!(model.last().json()["messages"].as_array().unwrap()[..3], sent.as_array().unwrap()[..]);
    assert_eq!(runtime.call("session/list", json!({}))["sessions"].as_array().unwrap().len(), 1);

    runtime.call("session/delete", json!({"sessionId": "theirs"}));
    assert_eq!(runtime.call("session/list", json!({}))["sessions"], json!([]));
    assert_eq!(files(&world.home.join("sessions")), theirs);
}
