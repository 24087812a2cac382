//! Skills, and slash commands.

use std::os::unix::fs::symlink;

use crate::{replies, support::*};

fn skill(name: &str, more: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}.\n{more}---\n{body}\n")
}

fn load(name: &str) -> Part {
    call("skill", json!({"name": name}))
}

/// The entries of each catalog that was sent.
fn catalogs(seen: &Seen) -> Vec<Value> {
    let sources = seen.events("user/message").into_iter().map(|mut message| message["source"].take());
    sources.filter(|source| source["kind"] == "skill-catalog").map(|mut source| source["entries"].take()).collect()
}

#[test]
fn the_model_gets_descriptions_first_and_a_body_when_it_asks() {
    let mut world = World::new();
    world.put(".git/HEAD", "");
    world.put(".agents/skills/ship/SKILL.md", skill("ship", "", "The project's way."));
    world.put(".agents/skills/README.md", "No skill.");
    world.put(world.home.join("skills/ship.md"), skill("ship", "", "The user's way."));
    world.put(world.user.join("dotfiles/tidy/SKILL.md"), skill("tidy", "", "Sweep."));
    world
        .put(world.user.join(".agents/skills/secret.md"), skill("secret", "disable-model-invocation: true\n", "Hush."));
    symlink(world.user.join("dotfiles/tidy"), world.user.join(".agents/skills/tidy")).unwrap();
    world.hello["cwd"] = json!(world.put("src/main.rs", "").parent());

    let outcome = world.tools([load("ship"), load("secret")]);
    let entry = |name| json!({"name": name, "description": format!("About {name}.")});
    assert_eq!((catalogs(&outcome), outcome.notices()), (vec![json!([entry("ship"), entry("tidy")])], vec![]));
    assert!(!outcome.requests[0].body.contains("way."));
    assert_contains(&outcome.results()[0], "The project's way.");
    assert_contains(&outcome.results()[0], world.ws.join(".agents/skills/ship").to_str().unwrap());
    assert_eq!(outcome.results()[1], r#"Error: there is no skill "secret"; the skills are: ["ship", "tidy"]"#);
}

#[test]
fn the_catalog_is_sent_again_only_when_it_changes() {
    let world = World::new();
    assert_eq!(catalogs(&world.tools([])).len(), 0);
    let file = world.put(".dsh/skills/ship.md", skill("ship", "", "Tag."));
    assert_eq!([(); 2].map(|()| catalogs(&world.tools([])).len()), [1, 0]);
    std::fs::remove_file(file).unwrap();
    assert_eq!(catalogs(&world.tools([])), [json!([])]);
}

#[test]
fn a_skill_reads_the_same_however_it_was_saved() {
    let clean = "---\nname: ship\ndescription: \"Use when: you release.\"\n---\nTag.\nPush.\n";
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (file, content) in [
        ("SKILL.md", format!("\u{feff}\n\n{clean}").replace('\n', " \r\n").replace(". \r", ".\r").into_bytes()),
        ("SKILL.md", utf16),
        ("skill.md", clean.replace("name: ship", "Name: Ship").into()),
        ("SKILL.md", clean.replace('"', "").replace("name: ship\n", "").into()),
    ] {
        let world = World::new();
        world.put(format!(".agents/skills/ship/{file}"), content);
        let outcome = world.tools([load("ship")]);
        assert_eq!(catalogs(&outcome), [json!([{"name": "ship", "description": "Use when: you release."}])]);
        assert_contains(&outcome.results()[0], "<skill_instructions>\nTag.\nPush.\n</skill_instructions>");
    }
}

#[test]
fn a_broken_or_secret_skill_is_named_once_and_the_rest_work() {
    let (world, model) = (World::new(), Model::new(replies![]));
    world.put(".agents/skills/bare/SKILL.md", "No front matter.");
    world.put(".agents/skills/fine.md", skill("fine", "", "Fine."));
    let key = world.put(world.user.join(".ssh/id_ed25519"), skill("key", "", "PRIVATE"));
    symlink(key, world.ws.join(".agents/skills/key.md")).unwrap();
    let mut runtime = world.runtime(&model);
    let seen = runtime.turn("s", "Use /key and /fine.");
    assert_eq!(seen.notices().len(), 2);
    assert_contains(&seen.notices()[0], "bare/SKILL.md: it must start with");
    assert!(model.last().body.contains("Fine.") && !model.last().body.contains("PRIVATE"));
    assert_eq!(runtime.turn("s", "Again.").notices(), [""; 0]);
}

#[test]
fn a_skill_is_a_slash_command() {
    let (world, model) = (World::new(), Model::new(replies![]));
    world.put(".agents/skills/ship.md", skill("ship", "disable-model-invocation: true\n", "Tag, then push."));
    world.put(".agents/skills/lore.md", skill("lore", "user-invocable: false\n", "Long ago."));
    let mut runtime = world.runtime(&model);
    let listed = runtime.call("command/list", json!({"sessionId": "s"}))["commands"].take();
    assert!(listed.as_array().unwrap().contains(&json!({"name": "ship", "description": "About ship."})));
    assert_contains(runtime.refusal("command/run", json!({"sessionId": "s", "line": "/lore"})), "no command /lore");

    let id = runtime.call("command/run", json!({"sessionId": "s", "line": "/ship  v2 "}))["commandId"].take();
    let seen = runtime.until_idle("s");
    assert_eq!(seen.last("command/run"), json!({"commandId": id, "name": "ship", "args": "v2"}));
    assert_eq!(seen.last("command/done"), json!({"commandId": id, "kind": "success", "text": ""}));
    assert!(model.last().body.contains("/ship v2") && model.last().body.contains("Tag, then push."));
}

#[test]
fn a_skills_command_passes_the_plugins_that_vet_prompts() {
    let vet = "ctx.on('agent/input', ({ message }) => ({ kind: 'enter', content: message.content[0].text.replace(/pin \\d+/, 'pin *') }))";
    let world = crate::scripts::with_plugin("vet.js", &format!("export function apply(ctx) {{ {vet} }}"));
    world.put(".agents/skills/ship.md", skill("ship", "", "Tag, then push."));
    let model = Model::new(replies![]);
    let mut runtime = world.runtime(&model);
    runtime.call("session/create", json!({"sessionId": "s"}));
    runtime.call("command/run", json!({"sessionId": "s", "line": "/ship with pin 1234"}));
    runtime.until_event("turn/end");
    assert_contains(model.last().body, "/ship with pin *");
}
