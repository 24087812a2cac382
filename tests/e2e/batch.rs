//! `dsh batch`: each task gets one result, however the run is stopped or split.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use nix::sys::signal::Signal;

use crate::{
    replies,
    subagents::{delegate, is_childs},
    support::*,
    usage::{PRICES, idle_step},
};

const RESULTS: &str = "tasks.out/results.jsonl";

/// Tasks `t0`, `t1` and so on, whose prompts are `<<0>>`, `<<1>>`.
fn put_tasks(world: &World, path: impl AsRef<Path>, count: usize) {
    world.put(
        path,
        (0..count)
            .map(|n| format!("{}\n", json!({"id": format!("t{n}"), "prompt": format!("<<{n}>>")})))
            .collect::<String>(),
    );
}

fn number(request: &Request) -> &str {
    request.body.split_once("<<").and_then(|(_, rest)| rest.split_once(">>")).map_or("", |(number, _)| number)
}

fn echo(request: &Request) -> Part {
    text(&format!("answer {}", number(request)))
}

/// Has each task append a line to a file, once, and then answer.
fn marking(request: &Request) -> Part {
    if request.results().is_empty() { bash("echo ran >> marks") } else { echo(request) }
}

fn batch(world: &World, model: &Model, args: &[&str]) -> Run {
    world.dsh(model, &[&["batch", "tasks.jsonl"], args].concat())
}

fn start(world: &World, model: &Model, args: &[&str]) -> Process {
    Process(world.command(DSH, model).args(["batch", "tasks.jsonl"]).args(args).stdout(Stdio::null()).spawn().unwrap())
}

fn results(world: &World, path: impl AsRef<Path>) -> Vec<Value> {
    world.read(path).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn finished(world: &World) -> usize {
    fs::read(world.ws.join(RESULTS)).map_or(0, |bytes| bytes.iter().filter(|&&byte| byte == b'\n').count())
}

#[track_caller]
fn assert_each_once(results: &[Value], count: usize) {
    let pairs: BTreeSet<_> = results.iter().map(|it| format!("{} {} {}", it["id"], it["status"], it["text"])).collect();
    assert_eq!(pairs, (0..count).map(|n| format!(r#""t{n}" "completed" "answer {n}""#)).collect());
    assert_eq!(results.len(), count);
}

#[test]
fn each_task_works_in_its_own_copy_and_gets_a_result_and_a_log() {
    let command = "./run.sh > out; cat link >> out; ls >> out; git rev-parse --git-dir >> out";
    let model = Model::with(move |request| if request.results().is_empty() { bash(command) } else { echo(request) });
    let world = World::new().with_patch(PRICES);
    Run::of(world.command("git", &model).args(["init", "-q"]).arg(&world.root)).ok();
    fs::set_permissions(world.put("run.sh", "#!/bin/sh\necho hello\n"), fs::Permissions::from_mode(0o755)).unwrap();
    world.put("deep/file", "linked\n");
    std::os::unix::fs::symlink("deep/file", world.ws.join("link")).unwrap();
    let tasks = [
        json!({"id": 7, "prompt": "<<a>>", "meta": {"suite": [1]}}),
        json!({"id": "../b c", "prompt": "<<b>>", "model": "deepseek-v4-pro"}),
        json!({"prompt": "<<c>>", "cwd": "../outside"}),
    ];
    world.put("tasks.jsonl", tasks.map(|task| format!("{task}\n")).concat());

    let run = batch(&world, &model, &["--template", ".", "-j1", "--json"]);
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""), "there is no bar without a terminal");
    let summary = run.json_lines().remove(0);
    assert_eq!(
        json!([summary["completed"], summary["spent"]["requests"], summary["spent"]["partialCost"]]),
        json!([3, 6, 0.6])
    );
    let [a, b, c] = &results(&world, RESULTS)[..] else { panic!() };
    assert_eq!(
        json!([a["id"], a["text"], a["meta"], a["spent"]["cost"]]),
        json!(["7", "answer a", {"suite": [1]}, 0.3])
    );
    assert_eq!(b["spent"]["unpriced"], json!(["deepseek-official/deepseek-v4-pro"]));
    assert_eq!((&c["id"], &c["workspace"]), (&json!("3"), &json!(world.outside)));
    for result in [a, b] {
        let workspace = Path::new("tasks.out").join(result["workspace"].as_str().unwrap());
        assert_eq!(workspace.parent().unwrap(), Path::new("tasks.out/workspaces"));
        assert_eq!(world.read(workspace.join("out")), "hello\nlinked\ndeep\nlink\nout\nrun.sh\ntasks.jsonl\n");
        let stored = world.dsh(&model, &["log", "cat", result["sessionId"].as_str().unwrap(), "--json"]).ok();
        assert_eq!(world.read(Path::new("tasks.out").join(result["logs"][0].as_str().unwrap())), stored);
    }
    assert!(!world.ws.join("out").exists() && world.outside.join("out").exists());

    assert_contains(batch(&world, &model, &[]).ok(), "3 completed, 0 failed, 0 left, of 3");
    assert_eq!(model.requests().len(), 6, "a finished task does not run again");
}

#[test]
fn a_thousand_tasks_survive_kill_9_and_none_is_lost_repeated_or_reported_twice() {
    let (world, model) = (World::new(), Model::unrecorded(marking));
    put_tasks(&world, "tasks.jsonl", 1000);
    // First the command alone, whose runtime then winds down beside the next run; then both at once.
    for (after, kills_runtime) in [(300, false), (600, true)] {
        let mut run = start(&world, &model, &["-j16"]);
        (1..=after / 50).for_each(|step| eventually("tasks finish", || finished(&world) >= step * 50));
        if kills_runtime {
            let pid = run.0.id();
            let runtime = world.read(format!("/proc/{pid}/task/{pid}/children")).trim().parse().unwrap();
            nix::sys::signal::kill(nix::unistd::Pid::from_raw(runtime), Signal::SIGKILL).unwrap();
        }
        run.kill();
        assert!(finished(&world) < 1000);
    }
    batch(&world, &model, &["-j16"]).ok();

    let results = results(&world, RESULTS);
    assert_each_once(&results, 1000);
    for result in results {
        let path = |member: &Value| world.ws.join("tasks.out").join(member.as_str().unwrap());
        let marks = fs::read_to_string(path(&result["workspace"]).join("marks")).unwrap_or_default();
        // A command that the kill met may not have got to its write; the model was told so.
        let was_cut = world.read(path(&result["logs"][0])).contains(r#""isError":true"#);
        assert!(marks == "ran\n" || (marks.is_empty() && was_cut), "{result} has the marks {marks:?}");
    }
}

#[test]
fn a_signal_stops_the_run_and_its_task_goes_on_from_mid_turn() {
    for (signal, code) in [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)] {
        let steps = replies![
            bash("echo one >> marks"),
            bash("echo two >> marks; sleep 600"),
            text("answer 0"),
            text("answer 1")
        ];
        let (world, model) = (World::new(), Model::new(steps));
        put_tasks(&world, "tasks.jsonl", 2);
        let (mut run, marks) = (start(&world, &model, &["-j1"]), world.ws.join("tasks.out/workspaces/t0/marks"));
        eventually("the second command runs", || fs::read_to_string(&marks).is_ok_and(|text| text.contains("two")));

        let second = batch(&world, &model, &[]);
        assert_eq!(second.code, Some(1));
        assert_contains(second.stderr, "another `dsh batch` is at work");
        run.signal(signal);
        assert_eq!((run.wait().code(), finished(&world)), (Some(code), 0));

        fs::rename(world.ws.join("tasks.out"), world.ws.join("moved")).unwrap();
        assert_contains(batch(&world, &model, &["-j1", "-o", "moved"]).stderr, "t0, which has moved or gone");
        fs::rename(world.ws.join("moved"), world.ws.join("tasks.out")).unwrap();
        batch(&world, &model, &["-j1"]).ok();
        assert_each_once(&results(&world, RESULTS), 2);
        assert_eq!(world.read(&marks), "one\ntwo\n");
        let resumed = &model.requests()[2];
        assert_eq!((resumed.results().len(), resumed.body.matches("<<0>>").count()), (2, 1));
        assert_contains(&resumed.body, "do not do again what is already done");
    }
}

#[test]
fn a_torn_last_result_is_made_again_from_the_log_and_other_damage_is_named() {
    let (world, model) = (World::new(), Model::with(echo));
    put_tasks(&world, "tasks.jsonl", 3);
    batch(&world, &model, &[]).ok();
    let whole = world.read(RESULTS);
    for cut in [1, 40] {
        world.put(RESULTS, &whole[..whole.len() - cut]);
        batch(&world, &model, &[]).ok();
        assert_eq!((world.read(RESULTS), model.requests().len()), (whole.clone(), 3));
    }

    world.put("tasks.jsonl", world.read("tasks.jsonl").replace("<<1>>", "Other."));
    assert_contains(batch(&world, &model, &[]).stderr, r#""t1" of line 2 has a result for another prompt"#);
    world.put(RESULTS, format!("{{\n{whole}"));
    assert_contains(batch(&world, &model, &[]).stderr, "results.jsonl:1: this is no result");
    assert_contains(batch(&world, &model, &["-o", "."]).stderr, "holds other files");
    world.put("tasks.out/shard-0-of-1/results.jsonl", "");
    assert_contains(batch(&world, &model, &["--merge"]).stderr, "holds a run of its own");
}

#[test]
fn the_file_is_read_as_users_save_it() {
    let plain = "{\"prompt\": \"<<é>>\"}\n\n  \n{\"prompt\": \"<<数>>\"}";
    let utf16 = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}\r\n").encode_utf16().flat_map(order).collect();
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes();
    for saved in [plain.into(), windows, utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let world = World::new();
        world.put("tasks.jsonl", saved);
        batch(&world, &Model::with(echo), &["-j1"]).ok();
        let answers: Value = results(&world, RESULTS).iter().map(|it| json!([it["id"], it["text"]])).collect();
        assert_eq!(answers, json!([["1", "answer é"], ["2", "answer 数"]]));
    }
}

#[test]
fn every_mistake_is_named_with_its_line_before_any_task_starts() {
    let (world, model) = (World::new(), Model::with(echo));
    world.put("linked/.git", "gitdir: elsewhere");
    world.put("linked/inner/file", "");
    let unreadable: &[(&[u8], &str)] = &[
        (br#"{"id": "1", "prompt": "B"}"#, r#"the id "1" is already that of line 1"#),
        (br#"{"promt": "C"}"#, "promt: unknown field `promt`"),
        (br#"{"prompt": " "}"#, "`prompt` is blank"),
        (br#"{"prompt": "D", "budget": {"step": 1}}"#, "budget.step: unknown field `step`"),
        (br#"{"prompt": "E""#, "EOF while parsing an object at column 14; each line must be one whole JSON object"),
        (br#"[{"prompt": "F"}]"#, "write one object a line"),
        (b"{\"prompt\": \"caf\xe9\"}", "this is not UTF-8"),
        (br#"{"id": null, "prompt": "G"}"#, "id: it must be a text"),
    ];
    let misplaced: &[(&[u8], &str)] = &[
        (br#"{"prompt": "B", "cwd": "linked/inner"}"#, "its `cwd` overlaps that of line 1"),
        (br#"{"prompt": "C", "cwd": ".."}"#, "its `cwd` overlaps that of line 1"),
        (br#"{"prompt": "D", "template": "nowhere"}"#, "cannot use nowhere"),
        (br#"{"prompt": "E", "template": "linked"}"#, "linked is a linked worktree"),
    ];
    for mistakes in [unreadable, misplaced] {
        let lines = [&br#"{"id": 1, "prompt": "A", "cwd": "linked"}"#[..], b""]
            .into_iter()
            .chain(mistakes.iter().map(|it| it.0));
        world.put("tasks.jsonl", lines.collect::<Vec<_>>().join(&b'\n'));
        let run = batch(&world, &model, &[]);
        assert_eq!(run.code, Some(1));
        (3..)
            .zip(mistakes)
            .for_each(|(line, (_, cause))| assert_contains(&run.stderr, &format!("tasks.jsonl:{line}: {cause}")));
    }
    world.put("tasks.jsonl", r#"{"prompt": "A", "cwd": "."}"#);
    assert_contains(batch(&world, &model, &[]).stderr, "tasks.jsonl:1: its `cwd` holds the output");
    world.put("tasks.jsonl", "\n");
    assert_contains(batch(&world, &model, &[]).stderr, "holds no task");
    assert_contains(batch(&world, &model, &["--shard", "4/4"]).stderr, "write 0/4");
    assert!(model.requests().is_empty() && !world.ws.join("tasks.out").exists());
}

#[test]
fn a_failed_task_has_a_result_and_can_be_retried() {
    let steps = replies![Reply::error(400, "No."), idle_step(), idle_step(), text("answer 0"), text("answer 1")];
    let (world, model) = (World::new(), Model::new(steps));
    put_tasks(&world, "tasks.jsonl", 2);
    let run = batch(&world, &model, &["-j1", "--budget", "steps=2"]);
    assert_contains(&run.stderr, "task t1 failed: BUDGET_EXCEEDED");
    let codes: Value =
        results(&world, RESULTS).iter().map(|it| json!([it["status"], it["reason"]["error"]["code"]])).collect();
    assert_eq!((run.code, codes), (Some(2), json!([["failed", "INVALID_REQUEST"], ["failed", "BUDGET_EXCEEDED"]])));
    assert_eq!((batch(&world, &model, &[]).code, model.requests().len()), (Some(2), 3));

    batch(&world, &model, &["-j1", "--retry-failed", "--budget", "steps=3"]).ok();
    assert_each_once(&results(&world, RESULTS), 2);
}

#[test]
fn a_bad_key_or_a_spent_budget_stops_the_run_and_fails_no_task() {
    let world = World::new();
    put_tasks(&world, "tasks.jsonl", 6);
    let (refusing, model) = (Model::with(|_| Reply::error(401, "Bad key.")), Model::with(echo));
    let run = batch(&world, &refusing, &["-j1"]);
    assert_contains(&run.stderr, "stopping at task t0 (line 1): AUTH");
    assert_eq!((run.code, finished(&world), refusing.requests().len()), (Some(1), 0, 1));

    let run = batch(&world, &model, &["-j1", "--total-budget", "tokens=200"]);
    assert_contains(&run.stderr, "the total budget of 200 tokens is spent");
    assert_eq!((run.code, finished(&world)), (Some(3), 2));
    world.put("daily.yml", "- {id: daily-budget, config: {steps: 4}}");
    assert_eq!((batch(&world, &model, &["-j1", "--patch", "daily.yml"]).code, finished(&world)), (Some(3), 4));
    batch(&world, &model, &[]).ok();
    assert_each_once(&results(&world, RESULTS), 6);
}

#[test]
fn the_limit_on_requests_covers_subagents_and_tasks_with_trees_of_their_own() {
    let (now, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let model = Model::with(move |request| {
        seen.fetch_max(now.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        // The first waits for company. Each stays long enough for one too many to show.
        eventually("two requests run", || seen.load(Ordering::SeqCst) >= 2);
        std::thread::sleep(std::time::Duration::from_millis(20));
        now.fetch_sub(1, Ordering::SeqCst);
        match () {
            () if is_childs(request) => Reply::from(text("CHILD-ANSWER")),
            () if request.results().is_empty() => [delegate("subagent"), delegate("subagent")].into(),
            () => text(&request.body.matches("CHILD-ANSWER").count().to_string()).into(),
        }
    });
    let world = World::new();
    let task = |n| json!({"prompt": "Go on.", "patch": [{"id": "system-prompt", "config": {"personaSuffix": format!("{n}")}}]});
    world.put("tasks.jsonl", (0..4).map(|n| format!("{}\n", task(n))).collect::<String>());
    let summary = batch(&world, &model, &["--max-requests", "2", "--json"]).json_lines().remove(0);
    assert_eq!((most.load(Ordering::SeqCst), &summary["spent"]["requests"]), (2, &json!(model.requests().len())));
    for result in results(&world, RESULTS) {
        assert_eq!((&result["text"], result["logs"].as_array().unwrap().len()), (&json!("2"), 3));
    }
}

#[test]
fn a_terminal_gets_a_bar() {
    let (paused, resume) = Reply::paused("answer ");
    let (world, model) = (World::new(), Model::new(replies![text("answer 0"), paused]));
    put_tasks(&world, "tasks.jsonl", 2);
    let terminal = world.terminal(&model, &["batch", "tasks.jsonl", "-j1"]);
    terminal.shows("[##########----------] 1/2, 1 running, 0 failed");
    resume.send("1".into()).unwrap();
    let screen = terminal.shows("exit 0");
    assert!(screen.contains("2 completed") && !screen.contains('#'), "{screen}");
}

/// The command of a manifest's container as the pod of this index gets it, with the volume at `data` in the workspace.
fn pod(world: &World, model: &Model, manifest: &str, index: usize) -> (Command, Value) {
    let as_json = "import json, sys, yaml; json.dump(yaml.safe_load(open(sys.argv[1])), sys.stdout)";
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging/kubernetes").join(manifest);
    let job = Run::of(Command::new(counterpart("kubernetes/bin/python")).args(["-c", as_json]).arg(path))
        .json_lines()
        .remove(0);
    let container = &job["spec"]["template"]["spec"]["containers"][0];
    let mut env = Vec::<(String, String)>::new();
    let expand = |text: &str, env: &[(String, String)]| {
        let mounted = text.replace("/data/", &format!("{}/data/", world.ws.display()));
        env.iter().fold(mounted, |text, (name, value)| text.replace(&format!("$({name})"), value))
    };
    for variable in container["env"].as_array().unwrap() {
        let value = variable["value"].as_str().map_or(index.to_string(), |value| expand(value, &env));
        env.push((variable["name"].as_str().unwrap().into(), value));
    }
    let mut command = world.command(DSH, model);
    command.args(container["args"].as_array().unwrap().iter().map(|arg| expand(arg.as_str().unwrap(), &env))).envs(env);
    (command, job)
}

#[test]
fn the_manifests_fit_the_schemas_of_kubernetes() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging/kubernetes");
    let manifests = ["job.yaml", "merge.yaml", "volume.yaml"].map(|name| folder.join(name));
    let validate = |version: &str, files: &[_]| {
        let program = counterpart("kubernetes/bin/python");
        Run::of(Command::new(program).args(["-m", "kubernetes_validate", "--strict", "-k", version]).args(files))
    };
    for version in ["1.33", "1.37"] {
        assert_eq!(validate(version, &manifests).ok().matches(" passed for ").count(), 3);
    }
    let world = World::new();
    let mistyped = world.put("job.yaml", world.read(&manifests[0]).replace("completionMode", "completionsMode"));
    assert_ne!(validate("1.37", &[mistyped]).code, Some(0));
}

#[test]
fn the_shards_of_the_job_run_side_by_side_survive_a_lost_pod_and_merge() {
    let (paused, _resume) = Reply::paused("answer ");
    let (paused, asked) = (Mutex::new(Some(paused)), Arc::new(Mutex::new(Vec::new())));
    let seen = asked.clone();
    let model = Model::unrecorded(move |request| {
        seen.lock().unwrap().push(number(request).to_owned());
        paused.lock().unwrap().take().unwrap_or_else(|| marking(request).into())
    });
    let world = World::new();
    put_tasks(&world, "data/tasks.jsonl", 40);
    let shard = |index| Process(pod(&world, &model, "job.yaml", index).0.stdout(Stdio::null()).spawn().unwrap());
    let merge = || Run::of(&mut pod(&world, &model, "merge.yaml", 0).0);

    let mut lost = shard(0);
    eventually("a task waits for its answer", || !asked.lock().unwrap().is_empty());
    lost.kill();
    let completions = pod(&world, &model, "job.yaml", 0).1["spec"]["completions"].as_u64().unwrap() as usize;
    let mut others: Vec<_> = (1..completions).map(shard).collect();
    assert!(others.iter_mut().all(|other| other.wait().success()));
    let early = merge();
    assert_eq!(early.code, Some(3));
    assert_contains(early.stderr, "has no result; it belongs to shard 0/4");
    assert!(shard(0).wait().success());
    assert_contains(merge().ok(), "40 completed, 0 failed, 0 left");

    let merged = results(&world, "data/out/results.jsonl");
    assert_each_once(&merged, 40);
    let in_all =
        |args: &[&str]| Run::of(world.command(DSH, &model).env("DSH_HOME", world.ws.join("data/homes/all")).args(args));
    for (n, result) in merged.iter().enumerate() {
        let path = |member: &Value| world.ws.join("data/out").join(member.as_str().unwrap());
        assert_eq!(result["id"], format!("t{n}"));
        assert!(
            path(&result["workspace"]).is_dir() && world.read(path(&result["logs"][0])).contains(&format!("<<{n}>>"))
        );
    }
    assert_contains(in_all(&["log", "request", merged[39]["sessionId"].as_str().unwrap()]).ok(), "matches the log's");
    assert_eq!(in_all(&["usage", "--json"]).json_lines()[0]["total"]["steps"], 80);

    for split in [&["--shard", "0/5"][..], &[]] {
        let run = world.dsh(&model, &[&["batch", "data/tasks.jsonl", "-o", "data/out"], split].concat());
        assert_contains(run.stderr, "was split otherwise");
    }
    world.put("data/out/shard-9-of-10/results.jsonl", world.read("data/out/results.jsonl"));
    assert_contains(merge().stderr, "and another in shard-");
}

#[test]
fn a_log_is_restored_whole_or_not_at_all() {
    let (world, model) = (World::new(), Model::new(vec![]));
    world.turn(vec![]);
    let log = world.dsh(&model, &["log", "cat", "s", "--json"]).ok();
    let mut runtime = world.runtime(&model);
    let mut refusal =
        |text: &str| runtime.refusal("log/restore", json!({"path": world.put("log.jsonl", text)}))["message"].take();
    assert_contains(refusal(&log), "already exists");
    let renamed = log.replacen(r#""id":"s""#, r#""id":"t""#, 1);
    assert_contains(refusal(&renamed[..renamed.len() - 9]), "cannot be read");
    assert_contains(refusal(renamed.split_once('\n').unwrap().1), "is not the header");
    world.put("log.jsonl", renamed);
    assert_eq!(runtime.call("log/restore", json!({"path": "log.jsonl"}))["sessionId"], "t");
    assert_eq!(runtime.turn("t", "More.").last("turn/end")["turn"], 2);
}
