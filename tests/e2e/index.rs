//! `session/list` and `session/search`, and the index behind them.

use std::{fs, io::Write, os::unix::fs::PermissionsExt, path::PathBuf};

use crate::{replies, support::*};

/// Adds events to a log, as another process would.
pub fn write_log(world: &World, id: &str, first_seq: usize, events: &[Value]) {
    let header = json!({"type": "session", "format": "dshd", "version": 1, "id": id, "createdAt": 1, "cwd": world.ws});
    let lines = events.iter().zip(first_seq..).map(|(event, seq)| {
        let mut event = event.clone();
        (event["seq"], event["time"]) = (json!(seq), json!(1));
        format!("{event}\n")
    });
    fs::create_dir_all(world.log_path(id).parent().unwrap()).unwrap();
    let mut file = fs::File::options().append(true).create(true).open(world.log_path(id)).unwrap();
    for frame in (first_seq == 0).then(|| format!("{header}\n")).into_iter().chain(lines) {
        file.write_all(&zstd::encode_all(frame.as_bytes(), 1).unwrap()).unwrap();
    }
}

pub fn said(text: &str) -> Value {
    let message =
        json!({"role": "user", "content": [{"type": "text", "text": text}], "source": {"kind": "user"}, "id": "m"});
    json!({"type": "user/message", "data": message, "surfaceOp": "append"})
}

pub fn titled(title: &str) -> Value {
    json!({"type": "session/title", "data": {"title": title, "source": {"kind": "user"}}})
}

/// Makes a log of three events unreadable after its first.
pub fn write_damaged_log(world: &World, id: &str) {
    write_log(world, id, 0, &[said("before the damage")]);
    let at = fs::metadata(world.log_path(id)).unwrap().len() as usize;
    write_log(world, id, 1, &[said("lost"), said("after the damage")]);
    let mut bytes = fs::read(world.log_path(id)).unwrap();
    bytes[at..at + 20].fill(0xFF);
    fs::write(world.log_path(id), bytes).unwrap();
}

fn start(world: &World) -> Runtime {
    world.runtime(&Model::new(Vec::new()))
}

fn index_path(world: &World) -> PathBuf {
    world.home.join("dshd/index.sqlite")
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

fn listed(client: &mut Client, params: Value, key: &str) -> Value {
    column(&client.call("session/list", params)["sessions"], key)
}

fn found(client: &mut Client, query: &str, key: &str) -> Value {
    column(&client.call("session/search", json!({"query": query}))["matches"], key)
}

#[test]
fn a_turn_leaves_the_index_alone_and_a_search_then_finds_all_of_it() {
    let world = World::new();
    world.put("notes.txt", "the walrus sleeps\n");
    let answer = [think("ponder"), text("Done, captain.")];
    let model = Model::new(replies![call("read", json!({"file_path": "notes.txt"})), answer]);
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Fetch the almanac");
    assert!(!index_path(&world).exists());
    for word in ["ALMANAC fetch", "walrus", "ponder", "captain"] {
        assert_eq!(found(&mut runtime, word, "title"), json!(["Fetch the almanac"]), "{word}");
    }
    assert_eq!(found(&mut runtime, "almanac walrus", "seq"), json!([]));
    let info = runtime.call("session/get", json!({"sessionId": "s"}));
    assert_eq!((&info["cwd"], &info["model"]), (&json!(world.ws), &model.last().json()["model"]));
    assert_eq!(fs::metadata(index_path(&world)).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn search_finds_chinese_words_of_any_length_and_compacted_text() {
    let world = World::new();
    let mut summary = said("A summary");
    summary["surfaceOp"] = json!({"op": "replace", "startSeq": 0, "endSeq": 1});
    let far = format!("{} needle {}", "x".repeat(5000), "y".repeat(5000));
    write_log(&world, "s", 0, &[said("请修复数据库的bug，谢谢"), said("Café \u{1b}[31mfailed"), summary, said(&far)]);
    let mut runtime = start(&world);
    for query in ["库", "修复", "数据库", "bug", "的bug", "谢谢 修复"] {
        assert_eq!(found(&mut runtime, query, "snippet"), json!(["请修复数据库的bug，谢谢"]), "{query}");
    }
    assert_eq!(found(&mut runtime, "据数", "seq"), json!([]));
    assert_eq!(found(&mut runtime, "cafe failed", "seq"), json!([1]));
    let snippet = found(&mut runtime, "needle", "snippet")[0].to_string();
    assert!(snippet.contains("x needle y") && snippet.len() < 300, "{snippet}");
}

#[test]
fn no_character_of_a_query_is_an_operator() {
    let world = World::new();
    write_log(&world, "s", 0, &[said("cats NOT dogs"), said("cats only"), said("call foo_bar(\"x\") in a-b.rs")]);
    let mut runtime = start(&world);
    let cases = json!({
        "cats NOT dogs": [0], "cats OR dogs": [], "cat*": [], "-dogs": [0], "text:cats": [], "^dogs": [0], "\"cats": [1, 0],
        "NEAR(cats dogs)": [], "foo_bar(\"x\")": [2], "a-b.rs": [2], "only + \0 '": [1], "(": [], "\"": [],
    });
    for (query, seqs) in cases.as_object().unwrap() {
        assert_eq!(&found(&mut runtime, query, "seq"), seqs, "{query}");
    }
    for blank in [" ", "\0", "\u{1f} \u{1e}"] {
        assert_eq!(runtime.refusal("session/search", json!({"query": blank}))["data"]["kind"], "invalid-params");
    }
}

#[test]
fn the_index_follows_logs_that_others_extend_replace_or_remove() {
    let world = World::new();
    write_log(&world, "a", 0, &[said("word one"), titled("First")]);
    write_log(&world, "b", 0, &[said("word two")]);
    let mut runtime = start(&world);
    assert_eq!(found(&mut runtime, "one", "title"), json!(["First"]));
    write_log(&world, "a", 2, &[said("word three"), titled("Second")]);
    let within = runtime.call("session/search", json!({"query": "word", "sessionId": "a", "cwd": world.ws.join("")}));
    assert_eq!((column(&within["matches"], "seq"), &within["matches"][0]["title"]), (json!([2, 0]), &json!("Second")));
    ["a", "b"].iter().for_each(|id| fs::remove_file(world.log_path(id)).unwrap());
    write_log(&world, "a", 0, &[said("word anew")]);
    assert_eq!(found(&mut runtime, "word", "snippet"), json!(["word anew"]));
    assert_eq!(listed(&mut runtime, json!({}), "title"), json!([null]));
}

#[test]
fn pages_give_each_session_once_the_latest_first() {
    let world = World::new();
    for (id, time) in [("a", 1), ("b", 3), ("c", 3), ("d", 3), ("e", 2)] {
        write_log(&world, id, 0, &[]);
        let file = fs::File::open(world.log_path(id)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(time)).unwrap();
    }
    let (mut runtime, mut params, mut pages) = (start(&world), json!({"limit": 2, "cwd": world.ws}), Vec::new());
    while pages.is_empty() || !params["cursor"].is_null() {
        let page = runtime.call("session/list", params.clone());
        pages.push(column(&page["sessions"], "sessionId"));
        params["cursor"] = page["nextCursor"].clone();
    }
    assert_eq!(json!(pages), json!([["b", "c"], ["d", "e"], ["a"]]));
    let fork = runtime.call("session/fork", json!({"sessionId": "a"}))["sessionId"].take();
    assert_eq!(listed(&mut runtime, json!({"parentSession": "a"}), "sessionId"), json!([fork]));
    assert_eq!(listed(&mut runtime, json!({"cwd": "/elsewhere"}), "sessionId"), json!([]));
    assert_eq!(runtime.refusal("session/list", json!({"cursor": "?"}))["data"]["kind"], "invalid-params");
}

#[test]
fn a_corrupt_log_is_flagged_and_affects_no_other() {
    let world = World::new();
    write_damaged_log(&world, "torn");
    world.put(world.log_path("junk"), "not a log\n".repeat(1000));
    write_log(
        &world,
        "sound",
        0,
        &[json!({"type": "gone-plugin/note", "data": {}, "ignorable": true}), said("no damage")],
    );
    let mut runtime = start(&world);
    for _cold_then_warm in 0..2 {
        for info in runtime.call("session/list", json!({}))["sessions"].as_array().unwrap() {
            assert_eq!(info["damage"].is_string(), info["sessionId"] != "sound", "{info}");
        }
        assert_eq!(listed(&mut runtime, json!({}), "sessionId").as_array().unwrap().len(), 3);
        assert_eq!(found(&mut runtime, "before damage", "sessionId"), json!(["torn"]));
        assert_eq!(found(&mut runtime, "no damage", "sessionId"), json!(["sound"]));
    }
}

#[test]
fn a_list_reads_both_ends_of_a_long_log_and_later_lists_read_the_rest() {
    let world = World::new();
    let (bulk, small) = (vec![said(&"x".repeat(1 << 20)); 9], vec![said("."); 300]);
    let model = json!({"type": "session/model", "data": {"model": "middle"}});
    write_log(&world, "s", 0, &[&bulk[..], &[titled("Old"), model], &small, &bulk, &[titled("New")]].concat());
    let mut runtime = start(&world);
    let first = runtime.call("session/list", json!({}))["sessions"][0].take();
    assert_eq!((&first["title"], &first["model"]), (&json!("New"), &Value::Null));
    let second = runtime.call("session/list", json!({}))["sessions"][0].take();
    assert_eq!((&second["title"], &second["model"]), (&json!("New"), &json!("middle")));
}

#[test]
fn a_missing_damaged_or_foreign_index_is_rebuilt() {
    let world = World::new();
    write_log(&world, "s", 0, &[said("word"), titled("Title")]);
    let mut runtime = start(&world);
    let harms: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes.clear(),
        |bytes| bytes.fill(b'x'),
        |bytes| bytes[4096..].fill(0xFF),
        |bytes| bytes.truncate(6000),
        // The `user_version` field of the header.
        |bytes| bytes[63] = 99,
    ];
    for harm in harms {
        assert_eq!(found(&mut runtime, "word", "title"), json!(["Title"]));
        let mut bytes = fs::read(index_path(&world)).unwrap();
        harm(&mut bytes);
        fs::write(index_path(&world), &bytes).unwrap();
        assert_eq!(listed(&mut runtime, json!({}), "title"), json!(["Title"]));
        assert!(fs::read(index_path(&world)).unwrap() != bytes);
    }
    fs::remove_file(index_path(&world)).unwrap();
    assert_eq!(found(&mut runtime, "word", "title"), json!(["Title"]));
}

#[test]
fn sessions_can_be_listed_where_the_index_cannot_be_written() {
    let world = World::new();
    write_log(&world, "s", 0, &[titled("Title")]);
    fs::create_dir(index_path(&world)).unwrap();
    let mut runtime = start(&world);
    assert_eq!(listed(&mut runtime, json!({}), "title"), json!(["Title"]));
    assert_contains(&runtime.refusal("session/search", json!({"query": "x"}))["message"], "index.sqlite");
}

#[test]
fn processes_that_search_at_once_index_each_message_once() {
    let world = World::new();
    (0..100).for_each(|n| write_log(&world, &format!("s{n}"), 0, &[said("word")]));
    let mut runtimes = [(); 4].map(|()| start(&world));
    let ids = runtimes.each_mut().map(|runtime| runtime.send("session/search", json!({"query": "word", "limit": 200})));
    for (runtime, id) in runtimes.iter_mut().zip(ids) {
        let response = runtime.response(id);
        assert_eq!(response["result"]["matches"].as_array().map(Vec::len), Some(100), "{response}");
    }
}

#[test]
fn deleting_a_session_leaves_none_of_its_text_in_the_index() {
    let world = World::new();
    let secrets: Vec<_> = (0..300).map(|n| said(&format!("shared w{n}xyzzyplugh {}", "filler ".repeat(n)))).collect();
    write_log(&world, "gone", 0, &[secrets, vec![titled("The xyzzyplugh plan")]].concat());
    write_log(&world, "kept", 0, &[said("shared")]);
    let mut runtime = start(&world);
    let holds_secret = || {
        let files =
            fs::read_dir(world.home.join("dshd")).unwrap().filter_map(|file| fs::read(file.unwrap().path()).ok());
        String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).contains("xyzzy")
    };
    assert_eq!(found(&mut runtime, "plan", "title"), json!(["The xyzzyplugh plan"]));
    assert!(holds_secret());
    runtime.call("session/delete", json!({"sessionId": "gone"}));
    assert!(!holds_secret());
    assert_eq!(found(&mut runtime, "shared", "sessionId"), json!(["kept"]));
}
