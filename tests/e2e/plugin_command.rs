//! `dsh plugin` and `--from-default-profile`.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use crate::{replies, support::*};

fn home_patch(world: &World) -> PathBuf {
    world.home.join("cordis.patch.yml")
}

/// A plugin that can be mounted any number of times.
fn harmless(id: &str) -> Value {
    json!({"id": id, "name": "repeat-tool-reminder", "config": {}})
}

#[test]
fn adding_and_removing_leave_the_rest_of_the_file_as_it_was() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    for (before, after) in [
        ("# Mine.\n- id: tool-bash # no shell\n  disabled: !!js 1 > 2\n\n# The end.\n", None),
        ("  - id: tool-bash\r\n    disabled: true\r\n", None),
        ("- insert:\n    - {name: tool-ask-user}", Some("- insert:\n    - {name: tool-ask-user}\n")),
        ("# Empty [] so far.\n[]\n", Some("# Empty [] so far.\n")),
        ("", None),
    ] {
        world.put(home_patch(&world), before);
        runtime.call("plugin/install", harmless("extra"));
        assert_contains(runtime.call("config/dump", json!({}))["yaml"].as_str().unwrap(), "- id: extra");
        runtime.call("plugin/uninstall", json!({"id": "extra"}));
        assert_eq!(world.read(home_patch(&world)), after.unwrap_or(before));
    }
}

#[test]
fn a_row_among_others_goes_with_the_entries_that_change_it() {
    let mine = "- insert:\n    # Reminders.\n    - id: extra\n      name: repeat-tool-reminder\n    - {id: ask, name: tool-ask-user}\n\
                - id: extra\n  disabled: true\n";
    let (world, model) = (World::new().with_patch(mine), Model::new(replies![]));
    world.dsh(&model, &["plugin", "remove", "extra"]).ok();
    assert_eq!(world.read(home_patch(&world)), "- insert:\n    # Reminders.\n    - {id: ask, name: tool-ask-user}\n");
    assert_contains(world.dsh(&model, &["plugin", "remove", "tool-bash"]).stderr, "adds no row `tool-bash`");
}

#[test]
fn a_json_patch_behind_a_link_stays_both() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let real = world.put(world.user.join("dotfiles/dsh.json"), r#"[{"id": "tool-bash", "disabled": true}]"#);
    symlink(&real, home_patch(&world)).unwrap();
    world.runtime(&model).call("plugin/install", harmless("extra"));
    assert!(home_patch(&world).is_symlink());
    let saved: Value = serde_json::from_str(&world.read(real)).unwrap();
    assert_eq!(saved, json!([{"id": "tool-bash", "disabled": true}, {"insert": [harmless("extra")]}]));
}

#[test]
fn saves_from_several_processes_all_survive() {
    let (world, model) = (World::new().with_patch("# Mine.\n"), Model::new(replies![]));
    let mut runtimes = [(); 3].map(|()| (world.runtime(&model), Vec::new()));
    for n in 0..12 {
        let (runtime, calls) = &mut runtimes[n % 3];
        calls.push(runtime.send("plugin/install", harmless(&format!("row-{n}"))));
    }
    for (runtime, calls) in &mut runtimes {
        calls.iter().for_each(|&id| assert_eq!(runtime.response(id)["error"], Value::Null));
    }
    let listed = world.dsh(&model, &["plugin", "list"]).ok();
    assert_eq!(listed.lines().filter(|line| line.starts_with("row-") && line.contains(" active ")).count(), 12);
    assert!(world.read(home_patch(&world)).starts_with("# Mine.\n"));
}

#[test]
fn a_broken_file_is_reported_with_its_line_and_left_alone() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    let broken = "- id: tool-bash\n  disabled: true\n- id: tools\n  config: {a: b}}\n";
    world.put(home_patch(&world), broken);
    assert_contains(runtime.refusal("plugin/install", harmless("extra")), "cordis.patch.yml:4");
    assert_contains(runtime.refusal("plugin/uninstall", json!({"id": "extra"})), "cordis.patch.yml:4");
    assert_eq!(world.read(home_patch(&world)), broken);
}

#[test]
fn a_plugin_that_cannot_start_is_not_added() {
    let (world, model) = (World::new(), Model::new(replies![]));
    assert_contains(
        world.runtime(&model).refusal("plugin/install", json!({"id": "x", "name": "nothing"})),
        "was not added",
    );
    assert!(!home_patch(&world).exists());
}

#[test]
fn a_bundle_from_git_joins_a_profile_and_leaves_no_trace() {
    let (world, model) = (World::new(), Model::new(replies![]));
    world.put("quiet/package.json", r#"{"dsh": {"bundle": {"patch": "rows.yml"}}}"#);
    world.put("quiet/rows.yml", "- id: tool-bash\n  disabled: true\n");
    let commit =
        "cd quiet && git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm one";
    Run::of(world.command("sh", &model).args(["-c", commit])).ok();
    let url = format!("file://{}/quiet", world.ws.display());
    let has_bash = || {
        world.dsh(&model, &["headless", "Hello."]).ok();
        model.last().tool_names().contains(&"bash".into())
    };
    assert_contains(world.dsh(&model, &["plugin", "add", &url]).stderr, "--profile");
    world.dsh(&model, &["plugin", "add", &url, "--profile", "headless"]).ok();
    assert!(!has_bash());
    world.dsh(&model, &["plugin", "remove", "quiet", "--profile", "headless"]).ok();
    assert!(has_bash());
    assert_eq!(fs::read_dir(world.home.join("plugins")).unwrap().count(), 0);

    let amend = "git add . && git -c user.name=t -c user.email=t@example.com commit -q --amend --no-edit";
    for then in ["true", amend] {
        world.dsh(&model, &["plugin", "add", &url, "--profile", "headless"]).ok();
        let checkout = world.home.join("plugins/quiet");
        let own = world.put(checkout.join("notes.txt"), "mine");
        Run::of(world.command("sh", &model).args(["-c", then]).current_dir(&checkout)).ok();
        assert_contains(world.dsh(&model, &["plugin", "remove", "quiet", "--profile", "headless"]).ok(), "Kept");
        assert!(own.exists());
        fs::remove_dir_all(checkout).unwrap();
    }
}

#[test]
fn a_profile_is_made_anew_from_a_shipped_one_and_the_old_one_is_kept() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let args = ["rescue", "--from-default-profile", "headless", "Hello."];
    assert_eq!(world.dsh(&model, &args).ok(), "done\n");
    world.put(world.home.join("profiles/rescue/cordis.patch.yml"), "broken: [");
    let run = world.dsh(&model, &args);
    let moved = run.stderr.trim().rsplit(' ').next().unwrap().to_owned();
    assert_eq!((run.ok(), world.read(format!("{moved}/cordis.patch.yml"))), ("done\n".into(), "broken: [".into()));
    assert_eq!(world.dsh(&model, &["rescue", "Hello."]).ok(), "done\n");
}
