//! Profiles and patches, through the real loader.

use crate::{replies, support::*};

const NO_BASH: &str = "- id: tool-bash\n  disabled: true\n";

fn has_bash(request: &Request) -> bool {
    request.tool_names().contains(&"bash".into())
}

fn row<'a>(plugins: &'a Value, id: &str) -> &'a Value {
    plugins["plugins"].as_array().unwrap().iter().find(|row| row["id"] == id).unwrap()
}

#[test]
fn every_shipped_profile_starts_without_a_warning() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    for profile in ["acp", "base", "headless", "sdk", "sdk-minimal", "web"] {
        assert_eq!(
            runtime.call("session/create", json!({"sessionId": profile, "profile": profile})),
            json!({"sessionId": profile})
        );
    }
    assert_contains(runtime.refusal("session/create", json!({"profile": "../x"})), "there is no profile");
}

#[test]
fn layers_stack_in_order_and_the_dump_names_them() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let persona = |name| format!("# {name}\n- id: system-prompt\n  config: {{personaPrefix: from-{name}}}\n");
    let profile = world.put(world.home.join("profiles/headless/cordis.patch.yml"), persona("profile") + NO_BASH);
    let home = world.put(world.home.join("cordis.patch.yml"), persona("home"));
    let flag = world.put("p.yml", persona("flag"));

    let dump = world.dsh(&model, &["headless", "--patch", "p.yml", "--dump-config"]).ok();
    assert_contains(
        &dump,
        &format!(", then {}:2, then {}:2, then {}:2\n", profile.display(), home.display(), flag.display()),
    );
    assert_contains(&dump, "config: {personaPrefix: from-flag}");
    assert!(!world.dsh(&model, &["--profile", "headless", "--dump-default-config"]).ok().contains("from-"));

    world.dsh(&model, &["--patch", "p.yml", "headless", "Go on."]).ok();
    assert!(
        model.last().body.contains("from-flag") && !model.last().body.contains("from-home") && !has_bash(&model.last())
    );
}

#[test]
fn expressions_see_each_clients_own_environment() {
    let patch = "- id: tool-bash\n  disabled: !!js process.env.LEAN === '1'\n\
        - id: system-prompt\n  config:\n    personaPrefix: !!js \"`at ${dshHomePath('x')} ${!!ctx.get('tools')}`\"\n";
    let (world, model) = (World::new().with_patch(patch), Model::new(replies![]));
    let daemon = world.daemon(&model);
    for lean in ["1", "0", "1"] {
        let mut env = world.env_for(&model);
        env.insert("LEAN".into(), lean.into());
        let mut client = daemon.client_with(json!({"env": env}));
        let session = client.call("session/create", json!({}))["sessionId"].take();
        client.turn(session.as_str().unwrap(), "Go on.");
        assert_eq!(has_bash(&model.last()), lean == "0");
    }
    assert_contains(model.last().body, &format!("at {}/x true", world.home.display()));
}

#[test]
fn a_broken_patch_names_its_file_and_line() {
    let (world, model) = (World::new(), Model::new(replies![]));
    for (patch, complaint) in [
        ("- id: tools\n  config: {a: [\n", "p.yml:"),
        ("# Mine.\nid: tools\n", "p.yml:2: a patch is an array"),
        ("- id: tools\n  disable: true\n", "p.yml:2: unknown key `disable`; did you mean `disabled`?"),
        (
            "\n- id: agent-loop\n  config: {maxParallelToolCalls: many}\n",
            "p.yml:2: row `agent-loop` failed: invalid config: maxParallelToolCalls",
        ),
        ("- id: agent-loop\n  disabled: !!js nope.x\n", "nope is not defined"),
        ("- id: agent-loop\n  disabled: !!js (() => { for (;;); })()\n", "more than a second"),
    ] {
        world.put("p.yml", patch);
        let run = world.dsh(&model, &["headless", "--patch", "p.yml", "Go on."]);
        assert_eq!(run.code, Some(1));
        assert_contains(&run.stderr, complaint);
    }
    assert!(model.requests().is_empty());
}

#[test]
fn a_mistake_that_leaves_the_agent_whole_is_a_warning() {
    let (world, model) = (World::new(), Model::new(replies![]));
    world.put("p.yml", "- id: tool-bsah\n  disabled: true\n- id: agent-loop\n  config: {maxParalel: 1}\n- insert: [{id: x, name: nothing}]\n");
    let run = world.dsh(&model, &["headless", "--patch", "p.yml", "Go on."]);
    assert_contains(&run.stderr, "p.yml:1: skipped: no row has the id `tool-bsah`; did you mean `tool-bash`?");
    assert_contains(&run.stderr, "p.yml:3: row `agent-loop` has no config key `maxParalel`");
    assert_contains(&run.stderr, "p.yml:5: row `x` failed");
    assert_eq!(run.stderr.lines().count(), 3, "{}", run.stderr);
    assert_eq!(run.ok(), "done\n");
}

#[test]
fn a_sessions_own_patch_is_its_alone_and_comes_back_with_it() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    runtime.call("session/create", json!({"sessionId": "lean", "patch": [{"id": "bash-sandbox", "disabled": true}]}));
    runtime.turn("full", "Go on.");
    assert!(has_bash(&model.last()));
    runtime.stop();

    let mut runtime = world.runtime(&model);
    runtime.turn("lean", "Go on.");
    assert!(!has_bash(&model.last()));
    let plugins = runtime.call("plugin/list", json!({"sessionId": "lean"}));
    assert_eq!(row(&plugins, "bash-sandbox")["state"], "disabled");
    assert_eq!(row(&plugins, "bash-sandbox")["layers"][1], "session patch:1");
    assert_eq!(
        (&row(&plugins, "tool-bash")["state"], &row(&plugins, "tool-bash")["waitingFor"]),
        (&json!("pending"), &json!(["shell"]))
    );
    assert_eq!(
        (&row(&plugins, "tools")["state"], &row(&plugins, "tools")["provides"]),
        (&json!("active"), &json!(["tools"]))
    );
}

#[test]
fn a_profile_that_upstream_made_picks_its_app() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let manifest = json!({"dsh": {"profile": {"bundles": ["@deepseek-ai/dsh-base", "@deepseek-ai/dsh-headless"]}}});
    world.put(world.home.join("profiles/mine/package.json"), manifest.to_string());
    world.put(world.home.join("profiles/mine/cordis.patch.yml"), NO_BASH);
    for args in [&["mine", "Go on."][..], &["--profile", "mine", "Go on."], &["headless", "--profile=mine", "Go on."]] {
        assert_eq!(world.dsh(&model, args).ok(), "done\n");
        assert!(!has_bash(&model.last()));
    }
    assert_eq!(world.dsh(&model, &["--profile", "other"]).code, Some(1));
}

#[test]
fn a_profile_that_is_only_a_patch_starts_from_the_base_bundle() {
    let (world, model) = (World::new(), Model::new(replies![]));
    world.put(world.home.join("profiles/mine/cordis.patch.yml"), NO_BASH);
    let mut runtime = world.runtime(&model);
    let opened = runtime.call("session/create", json!({"sessionId": "s", "profile": "mine"}));
    assert_eq!(opened, json!({"sessionId": "s"}));
    assert_eq!(runtime.turn("s", "Go on.").reason(), json!({"kind": "completed"}));
    assert!(model.last().tool_names().contains(&"read".into()) && !has_bash(&model.last()));
}
