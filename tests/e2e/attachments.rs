//! `@file` references and images.

use std::io::Cursor;

use base64::prelude::*;
use image::{ImageFormat, RgbImage};

use crate::{replies, support::*};

fn picture(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    RgbImage::new(width, height).write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn with_image(data: &str) -> Value {
    let blocks = json!([{"type": "text", "text": "Look."}, {"type": "image", "data": data, "mimeType": "image/png"}]);
    json!({"sessionId": "s", "contentBlocks": blocks})
}

fn read_image(path: &str) -> Part {
    call("read_image", json!({"file_path": path}))
}

/// Every object in `value` that has this `type`.
fn typed(value: &Value, kind: &str) -> Vec<Value> {
    match value {
        Value::Object(_) if value["type"] == kind => vec![value.clone()],
        Value::Object(fields) => fields.values().flat_map(|value| typed(value, kind)).collect(),
        Value::Array(items) => items.iter().flat_map(|value| typed(value, kind)).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn a_named_file_is_attached_and_counts_as_read() {
    let world = World::new();
    world.put("a.txt", "alpha\n");
    world.put("my notes.txt", "beta\n");
    world.put("c.txt", "one\ntwo\nthree\n");
    world.put("shot.PNG", picture(3, 2, ImageFormat::Png));
    let model =
        Model::new(replies![call("edit", json!({"file_path": "a.txt", "old_string": "alpha", "new_string": "x"}))]);
    let seen = world.runtime(&model).turn("s", "See @a.txt, @\"my notes.txt\", @shot.PNG and (@c.txt:2). Ask @nobody.");
    let first = &model.requests()[0];
    ["1: alpha", "1: beta", "2: two"].into_iter().for_each(|part| assert_contains(&first.body, part));
    assert!(!first.body.contains("3: three") && typed(&first.json(), "image").len() == 1);
    assert_eq!((seen.codes(), world.read("a.txt")), (vec!["".into()], "x\n".into()));
}

#[test]
fn a_reference_reaches_no_secret_and_nothing_outside_the_workspace_in_any_mode() {
    let world = World::new().with_env("DSH_PERMISSION_MODE", "danger-full-access");
    let world = world.with_patch("- id: sandbox-policy\n  config: {secrets: [key.pem]}");
    let outside = world.put(world.outside.join("x"), "HIDDEN");
    std::os::unix::fs::symlink(&outside, world.ws.join("link")).unwrap();
    world.put("key.pem", "HIDDEN");
    let model = Model::new(Vec::new());
    world.runtime(&model).turn("s", &format!("@link @../outside/x @{} @key.pem", outside.display()));
    assert!(!model.last().body.contains("HIDDEN"));
}

#[test]
fn the_files_to_complete_leave_out_what_is_ignored() {
    let (world, model) = (World::new(), Model::new(Vec::new()));
    for (path, text) in [(".gitignore", "out/\n"), ("src/a.rs", ""), ("out/a.o", ""), (".git/HEAD", "")] {
        world.put(path, text);
    }
    let listed = world.runtime(&model).call("session/files", json!({"sessionId": "s"}));
    let mut paths: Vec<String> = serde_json::from_value(listed["paths"].clone()).unwrap();
    paths.sort();
    assert_eq!(paths, [".gitignore", "src/a.rs"]);
}

#[test]
fn images_reach_the_model_in_each_format_also_after_a_restart() {
    let png = picture(3, 2, ImageFormat::Png);
    let data = BASE64_STANDARD.encode(&png);
    let url = format!("data:image/png;base64,{data}");
    for (path, wanted) in [
        ("messages", json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}})),
        ("chat/completions", json!({"type": "image_url", "image_url": {"url": url}})),
        ("responses", json!({"type": "input_image", "detail": "auto", "image_url": url})),
    ] {
        let model = Model::new(replies![[read_image("a.png"), read_image("a.png")]]);
        let world = World::new().with_env("DEEPSEEK_BASE_URL", format!("{}/v1/{path}", model.url));
        world.put("a.png", &png);
        let mut runtime = world.runtime(&model);
        runtime.call("session/prompt", with_image(&data));
        let seen = runtime.until_idle("s");
        assert_contains(&seen.results()[0], "image/png image, 3x2 px");
        let logged = &typed(&json!(seen.events("user/message")), "image")[0]["attachment"];
        let name = logged["attachmentId"].as_str().unwrap().strip_prefix("sha256:").unwrap();
        let stored = std::fs::read_dir(world.home.join("dshd/attachments")).unwrap().map(|entry| entry.unwrap().path());
        let sums = Run::of(std::process::Command::new("sha256sum").args(stored)).ok();
        assert!(sums.starts_with(name) && sums.lines().count() == 1, "{sums}");
        runtime.stop();

        world.runtime(&model).turn("s", "Again.");
        assert!(path.ends_with(model.last().wire()) && model.last().results().len() == 2);
        assert_eq!(typed(&model.last().json(), wanted["type"].as_str().unwrap()), vec![wanted.clone(); 3]);
    }
}

#[test]
fn an_image_goes_with_the_last_session_that_shows_it() {
    let (world, model) = (World::new(), Model::new(replies![text("ok"), read_image("own.png")]));
    let stored = || std::fs::read_dir(world.home.join("dshd/attachments")).unwrap().count();
    world.put("own.png", picture(5, 5, ImageFormat::Png));
    let mut runtime = world.runtime(&model);
    runtime.call("session/prompt", with_image(&BASE64_STANDARD.encode(picture(3, 2, ImageFormat::Png))));
    runtime.until_idle("s");
    let fork = runtime.call("session/fork", json!({"sessionId": "s"}))["sessionId"].take();
    runtime.turn("s", "And the file.");
    assert_eq!(stored(), 2);
    runtime.call("session/delete", json!({"sessionId": "s"}));
    assert_eq!(stored(), 1);
    runtime.turn(fork.as_str().unwrap(), "Again.");
    assert_eq!(typed(&model.last().json(), "image").len(), 1);
    runtime.call("session/delete", json!({"sessionId": fork}));
    assert_eq!(stored(), 0);
}

#[test]
fn what_is_not_a_whole_image_is_refused_before_it_is_logged() {
    let (world, model, png) = (
        World::new(),
        Model::new(replies![read_image("cut.png"), read_image("none.png")]),
        picture(90, 90, ImageFormat::Png),
    );
    let mut runtime = world.runtime(&model);
    let cut = &png[..png.len() / 2];
    for (data, problem) in [("%%%".into(), "not canonical base64"), (BASE64_STANDARD.encode(cut), "not a usable PNG")] {
        assert_contains(runtime.refusal("session/prompt", with_image(&data)), problem);
    }
    let forged =
        json!({"attachmentId": "sha256:../../x", "mediaType": "image/png", "width": 1, "height": 1, "bytes": 1});
    let params = json!({"sessionId": "s", "contentBlocks": [{"type": "image", "attachment": forged}]});
    assert_contains(runtime.refusal("session/prompt", params), "64 hex digits");
    world.put("cut.png", cut);
    assert_eq!(runtime.turn("s", "Go.").codes(), ["error", "FS_NOT_FOUND"]);
    assert!(typed(&model.last().json(), "image").is_empty());
}

#[test]
fn large_images_are_scaled_and_the_oldest_dropped() {
    let world = World::new().with_patch(
        "- id: attachment-local\n  config: {maxDimension: 20}\n- id: image-offload\n  config: {maxImages: 4}",
    );
    let files = [
        ("a.jpg", ImageFormat::Jpeg),
        ("a.webp", ImageFormat::WebP),
        ("a.gif", ImageFormat::Gif),
        ("a.png", ImageFormat::Png),
        ("b", ImageFormat::Png),
    ];
    let outcome =
        world.tools(files.map(|(name, format)| read_image(world.put(name, picture(80, 40, format)).to_str().unwrap())));
    assert_contains(&outcome.results()[0], "image/jpeg image, 20x10 px");
    outcome.results()[1..5].iter().for_each(|result| assert_contains(result, "image/png image, 20x10 px"));
    let counts: Vec<_> = outcome.requests.iter().map(|request| typed(&request.json(), "image").len()).collect();
    assert_eq!(counts, [0, 1, 2, 3, 4, 2]);
}

#[test]
fn a_model_without_sight_takes_no_new_image_and_goes_on_without_the_old() {
    let (world, model) = (World::new(), Model::new(replies![text("Seen."), read_image("a.png")]));
    let (mut runtime, data) = (world.runtime(&model), BASE64_STANDARD.encode(picture(3, 2, ImageFormat::Png)));
    runtime.call("session/prompt", with_image(&data));
    runtime.until_idle("s");
    runtime.call("session/configure", json!({"sessionId": "s", "model": "deepseek-v4-pro"}));
    assert_contains(runtime.refusal("session/prompt", with_image(&data)), "not known to take images");
    assert_contains(&runtime.turn("s", "Go.").results()[0], "not known to take images");
    assert!(model.last().body.contains("[image not shown") && !model.last().body.contains(&data));
}
