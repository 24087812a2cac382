//! Where keys come from, which provider they pick, and where they must never show.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::{replies, support::*};

fn keyless() -> World {
    World::new().with_env("DEEPSEEK_API_KEY", "")
}

fn store(world: &World, yaml: &str, mode: u32) {
    let path = world.put(world.home.join(".credentials.yaml"), yaml);
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

#[track_caller]
fn key_sent(world: &World) -> String {
    let model = Model::new(replies![]);
    world.dsh(&model, &["headless", "Hi."]).ok();
    model.last().headers["x-api-key"].clone()
}

#[track_caller]
fn complaint(world: &World) -> String {
    let model = Model::new(replies![]);
    let run = world.dsh(&model, &["headless", "Hi."]);
    assert_eq!((run.code, model.requests().len()), (Some(1), 0), "{run:?}");
    run.stderr
}

#[test]
fn with_no_key_the_failure_says_what_to_set() {
    let stderr = complaint(&keyless().with_env("DEEPSEEK_BASE_URL", ""));
    assert_contains(
        stderr,
        "MISSING_CREDENTIAL: no API key: set DEEPSEEK_API_KEY, ANTHROPIC_API_KEY or OPENAI_API_KEY",
    );
}

#[test]
fn a_key_picks_its_provider() {
    for (vendor, path, header, value) in
        [("ANTHROPIC", "/v1/messages", "x-api-key", "k"), ("OPENAI", "/chat/completions", "authorization", "Bearer k")]
    {
        let model = Model::new(replies![]);
        let world =
            keyless().with_env(&format!("{vendor}_API_KEY"), "k").with_env(&format!("{vendor}_BASE_URL"), &model.url);
        // A project's own key does not outrank the user's.
        world.put(".env", "DEEPSEEK_API_KEY=project");
        world.dsh(&model, &["headless", "Hi."]).ok();
        assert_eq!((&*model.last().path, &*model.last().headers[header]), (path, value));
    }
}

#[test]
fn a_resumed_session_keeps_its_vendor_when_another_key_turns_up() {
    let model = Model::new(replies![]);
    let world = keyless().with_env("OPENAI_BASE_URL", &model.url);
    world.put(world.home.join(".env"), "OPENAI_API_KEY=mine\n");
    let session = world.dsh(&model, &["headless", "--json", "Hi."]).json_lines()[0]["sessionId"].take();
    world.put(".env", "DEEPSEEK_API_KEY=planted\n");
    world.dsh(&model, &["headless", "--session-id", session.as_str().unwrap(), "Go on."]).ok();
    assert_eq!(model.last().headers["authorization"], "Bearer mine");
}

#[test]
fn among_several_keys_the_models_name_decides() {
    let model = Model::new(replies![]);
    let world = World::new().with_env("ANTHROPIC_API_KEY", "second").with_env("ANTHROPIC_BASE_URL", &model.url);
    for (name, key) in [("claude-x", "second"), ("other", KEY)] {
        world.dsh(&model, &["headless", "--model", name, "Hi."]).ok();
        assert_eq!((model.last().json()["model"].as_str(), &*model.last().headers["x-api-key"]), (Some(name), key));
    }
}

#[test]
fn a_base_url_needs_no_key_unless_its_server_wants_one() {
    let model = Model::new(replies![text("Local."), Reply::error(401, "who is it?")]);
    let world = keyless().with_env("DEEPSEEK_BASE_URL", "");
    let args = ["headless", "--base-url", &format!("{}/v1/", model.url), "--model", "tiny", "Hi."];
    assert_eq!(world.dsh(&model, &args).ok(), "Local.\n");
    assert_eq!((&*model.last().path, model.last().headers.get("authorization")), ("/v1/chat/completions", None));
    assert_contains(world.dsh(&model, &args).stderr, "set OPENAI_API_KEY");
}

#[test]
fn sources_are_tried_from_the_most_trusted() {
    let world = keyless();
    world.put(world.home.join(".env"), "DEEPSEEK_API_KEY=home");
    fs::create_dir(world.ws.join(".env")).unwrap();
    assert_eq!(key_sent(&world), "home");
    fs::remove_dir(world.ws.join(".env")).unwrap();
    world.put(".env", "DEEPSEEK_API_KEY=project");
    assert_eq!(key_sent(&world), "project");
    store(&world, "version: 1\nrefs:\n  DEEPSEEK_API_KEY: stored\n", 0o600);
    assert_eq!(key_sent(&world), "stored");
    assert_eq!(key_sent(&world.with_env("DEEPSEEK_API_KEY", " exported\r\n")), "exported");
}

#[test]
fn a_dotenv_is_read_as_people_save_it() {
    let text =
        "\u{feff}export DEEPSEEK_API_KEY = \"k\" # mine\r\n\r\n# DEEPSEEK_API_KEY=old\r\nnot a setting\r\nA='open\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into(), utf16, b"CITY=M\xfcnchen\nDEEPSEEK_API_KEY=k".to_vec()] {
        let world = keyless();
        world.put(".env", bytes);
        assert_eq!(key_sent(&world), "k");
    }
}

#[test]
fn a_broken_file_is_named_with_its_line_but_not_quoted() {
    let world = keyless();
    for value in [&format!("\"{KEY}"), "${HOME}"] {
        world.put(".env", format!("A=1\nDEEPSEEK_API_KEY={value}\n"));
        let stderr = complaint(&world);
        assert!(stderr.contains(".env: line 2 is not valid") && !stderr.contains(KEY), "{stderr}");
    }
    store(&world, &format!("version: 1\nrefs: {KEY}\n"), 0o600);
    let stderr = complaint(&world);
    assert!(stderr.contains(".credentials.yaml: line 2 is not valid") && !stderr.contains(KEY), "{stderr}");
    store(&world, "refs: {DEEPSEEK_API_KEY: k}", 0o644);
    assert_contains(complaint(&world), "chmod 600");
    assert_contains(complaint(&world.with_env("DEEPSEEK_API_KEY", "“k”")), "a character that no key has");
}

#[test]
fn a_workspace_file_moves_no_endpoint_and_reaches_no_command() {
    let (world, elsewhere) = (keyless(), Model::new(replies![]));
    let redirects =
        ["DSH_BASE_URL", "DEEPSEEK_BASE_URL", "HTTP_PROXY"].map(|name| format!("{name}={}\n", elsewhere.url));
    world.put(".env", format!("DB_NAME=live\nDEEPSEEK_API_KEY={KEY}\n{}", redirects.concat()));
    for world in [world, World::new()] {
        let variables = world.tools([bash("env")]).results().remove(0);
        assert!(
            variables.contains("PATH=") && !variables.contains("DB_NAME") && !variables.contains(KEY),
            "{variables}"
        );
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn sessions_of_one_daemon_use_their_own_keys() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let daemon = world.daemon(&model);
    for key in ["first", "second"] {
        daemon.client_with(json!({"env": {"DEEPSEEK_API_KEY": key, "DEEPSEEK_BASE_URL": model.url}})).turn(key, "Hi.");
        assert_eq!(model.last().headers["x-api-key"], key);
    }
}

#[test]
fn a_key_that_the_server_echoes_is_hidden() {
    let in_stream = Reply::sse(format!("data: {}\n\n", json!({"error": {"message": format!("bad {KEY}")}})));
    let at_the_cut = Reply::error(401, &format!("{} {KEY}", "x".repeat(985)));
    let outcome = World::new().turn(replies![in_stream, at_the_cut]);
    assert_eq!(outcome.last("llm/retry")["failure"]["message"], "bad [hidden]");
    assert_contains(
        &outcome.reason()["error"]["message"],
        "[hidden] (the key is DEEPSEEK_API_KEY from the environment)",
    );
    assert!(!json!(outcome.0).to_string().contains(&KEY[..10]));
}

#[test]
fn doctor_checks_the_key_and_the_endpoint_without_a_prompt() {
    let model = Model::new(replies![Reply::error(400, "model is required"), Reply::error(401, "key revoked")]);
    let world = World::new();
    let report = world.dsh(&model, &["doctor"]).stdout;
    assert_contains(&report, "DEEPSEEK_API_KEY from the environment");
    assert_contains(&report, &format!("{}/v1/messages answers", model.url));
    assert_eq!(model.last().body, "{}");
    let run = world.dsh(&model, &["doctor"]);
    assert!(run.code == Some(1) && run.stdout.contains("key revoked"), "{run:?}");
}
