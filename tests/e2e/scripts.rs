//! JavaScript and TypeScript plugins.

use crate::{replies, support::*};

/// A world whose home patch mounts one file, as the row `mine`.
pub fn with_plugin(file: &str, source: &str) -> World {
    let world = World::new().with_patch(&format!("- insert: [{{id: mine, name: ./{file}}}]\n"));
    world.put(world.home.join(file), source);
    world
}

/// A plugin whose `apply` has this body, from line 4 on. `tool(name, execute)` registers a tool.
fn with_body(body: &str) -> World {
    let head = "export const inject = ['tools', 'systemPrompt', 'fs', 'shell', 'http', 'llm']; export const busyMs = 1500\n\
                export async function apply(ctx) {\n\
                const tool = (name, execute) => ctx.tools.register({name, description: name, execute})\n";
    with_plugin("mine.js", &format!("{head}{body}\n}}"))
}

fn run(name: &str) -> Part {
    call(name, json!({}))
}

fn warnings(world: &World) -> String {
    let model = Model::new(Vec::new());
    let created = world.runtime(&model).call("session/create", json!({}));
    created["warnings"].as_array().unwrap().iter().map(|warning| warning.as_str().unwrap()).collect()
}

#[test]
fn a_plugin_in_upstreams_shape_adds_a_tool_a_section_and_a_policy() {
    let source = "
        import { defineTool } from '@deepseek-ai/dsh-tools'
        export const name = 'reverse'
        export const inject = ['tools', 'systemPrompt']
        export function apply(ctx, config) {
          ctx.systemPrompt.section({ name: 'reverse', order: 9, text: 'Texts can be reversed.' })
          ctx.tools.register(defineTool({
            name: 'reverse', description: 'Reverse a text.',
            parameters: { text: { type: 'string', required: true } },
            output: { schema: { type: 'string' }, render: (args, value) => [{ type: 'text', text: config.mark + value }] },
            execute: ({ text }) => text ? [...text].reverse().join('') : 0,
          }))
          ctx.on('tools/pre-execute', (exec, next) => exec.name === 'write' ? { kind: 'deny', reason: 'not now' } : next())
        }";
    let world = with_plugin("r.mjs", source).with_patch("- insert: [{id: r, name: ./r.mjs, config: {mark: '# '}}]");
    let reverse = |arguments| call("reverse", arguments);
    let write = call("write", json!({"file_path": "a", "content": ""}));
    let outcome =
        world.tools([reverse(json!({"text": "ab😀"})), reverse(json!({})), reverse(json!({"text": ""})), write]);
    assert_eq!(outcome.codes(), ["", "INVALID_ARGS", "INVALID_TOOL_OUTPUT", "DENIED"]);
    assert_eq!([&outcome.results()[0], &outcome.results()[3]], ["# 😀ba", "Error: not now"]);
    assert_contains(&outcome.requests[0].body, "Texts can be reversed.");
    assert_contains(&outcome.requests[0].body, r#""properties":{"text":{"type":"string"}},"required":["text"]"#);
    assert!(!world.ws.join("a").exists());
}

#[test]
fn a_tree_without_a_script_starts_no_engine() {
    let engines = |world: World| {
        let model = Model::new(Vec::new());
        let mut runtime = world.runtime(&model);
        runtime.turn("s", "Hi.");
        script_threads(&runtime.process)
    };
    assert_eq!((engines(World::new()), engines(with_body(""))), (0, 1));
}

pub fn script_threads(process: &Process) -> usize {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", process.0.id())).unwrap().flatten();
    tasks.filter(|task| std::fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name == "script\n")).count()
}

#[test]
fn modules_load_however_they_were_saved() {
    let main = "\u{feff}import { a } from './a.js'\r\nimport b from './lib'\r\nimport c from './c.json' with { type: 'json' }\r\n\
                export default { inject: ['tools'], apply: (ctx: any) => void ctx.tools.register(\r\n\
                { name: 'all', description: '', execute: () => [a, b, c.c, import.meta.dirname.split('/').pop()] }) }";
    let world = with_plugin("folder/index.ts", main).with_patch("- insert: [{id: mine, name: ./folder}]");
    world.put(world.home.join("folder/a.ts"), "enum E { A = 1 }\nexport const a: E = E.A");
    let utf16: Vec<_> = "\u{feff}export default 'é'".encode_utf16().flat_map(u16::to_le_bytes).collect();
    world.put(world.home.join("folder/lib/index.js"), utf16);
    world.put(world.home.join("folder/c.json"), "\u{feff}{\"c\": 3}");
    assert_eq!(world.tools([run("all")]).results(), [r#"[1,"é",3,"folder"]"#]);
}

#[test]
fn a_plugin_that_cannot_start_is_reported_with_its_file_and_line() {
    let cases = [
        ("a.js", "\nlet a = ;", &["SyntaxError", "a.js:2"][..]),
        ("a.ts", "type A = 1\n\nlet a: = 1", &["a.ts:3:8"]),
        (
            "a.ts",
            "interface A {\n}\n\nexport function apply(ctx: A) {\n  throw new Error('no')\n}",
            &["no (at ", "a.ts:5:"],
        ),
        ("a.js", "\nimport fs from 'node:fs'", &["a.js:2: cannot import `node:fs`", "`ctx.fs`"]),
        ("a.js", "import { exec } from 'child_process'", &["`child_process`", "`ctx.subprocess.run`"]),
        ("a.js", "import z from 'zod'", &["`zod`", "esbuild"]),
        ("a.js", "const fs = require('fs')", &["cannot require `fs`", "a.js:1"]),
        ("a.js", "import './gone.js'", &["a.js:1: cannot import", "there is no file"]),
        ("a.js", "export const name = 'x'", &["must export a function `apply"]),
        ("a.js", "export const inject = 'tools'; export function apply() {}", &["bad export inject"]),
        ("a.js", "export const inject = ['nothing']; export function apply() {}", &["waiting for service `nothing`"]),
        ("a.js", "export function apply(ctx) {\nctx.tools.register({}) }", &["add 'tools' to `inject`", "a.js:2"]),
        ("a.js", "export default ctx => ctx.on('tool/pre-execute', () => {})", &["reserved", "tools/pre-execute"]),
        ("a.js", "export default ctx => ctx.provide('fs', {})", &["only a Rust plugin can provide `fs`"]),
    ];
    for (file, source, parts) in cases {
        let warnings = warnings(&with_plugin(file, source));
        parts.iter().for_each(|part| assert_contains(&warnings, part));
    }
    assert_contains(warnings(&with_body("tool('a b', () => 1)")), "must have 1 to 64 letters");
    assert_contains(warnings(&with_body("tool('read', () => 1)")), "`read` is already registered");
}

#[test]
fn a_tool_that_fails_runs_away_or_hoards_hurts_only_its_own_call() {
    let world = with_body(
        "tool('bug', args => args.a.b)
         tool('refuse', () => { throw Object.assign(new Error('not today'), { code: 'LATER' }) })
         tool('spin', async () => { await null; for (;;) try { for (;;); } catch {} })
         tool('deep', function f() { return f() + 1 })
         tool('hoard', () => new ArrayBuffer(2 ** 30))
         tool('cycle', () => { const a = {}; return a.a = a })
         tool('cut', () => '😀'.slice(0, 1))",
    );
    let outcome = world.tools(["bug", "refuse", "spin", "deep", "hoard", "cycle", "cut"].map(run));
    let results = outcome.results();
    assert_eq!(outcome.codes(), ["error", "LATER", "error", "error", "error", "error", ""]);
    assert_eq!([&results[1], &results[6]], ["Error: not today", "\u{fffd}"]);
    let expected =
        [(0, "TypeError"), (0, "mine.js:4:"), (2, "without a pause"), (2, "mine.js:6:"), (3, "stack"), (4, "memory")];
    expected.iter().for_each(|(at, part)| assert_contains(&results[*at], part));
}

#[test]
fn a_policy_that_throws_stalls_or_talks_nonsense_denies() {
    let world = with_body(
        "const answers = { a: () => { throw new Error('oops') }, b: () => new Promise(() => {}), c: () => false, d: () => {},
           e: async next => { await next(); throw new Error('late') } }
         ctx.on('tools/pre-execute', (exec, next) => answers[exec.arguments.file_path](next), { timeoutMs: 1000 })",
    );
    let files = ["a", "b", "c", "d", "e"];
    let outcome = world.tools(files.map(|file| call("write", json!({"file_path": file, "content": ""}))));
    assert_eq!(outcome.codes(), ["DENIED", "DENIED", "DENIED", "", "DENIED"]);
    assert_eq!(files.map(|file| world.ws.join(file).exists()), [false, false, false, true, false]);
    assert_contains(&outcome.results()[0], "plugin `mine` failed in `tools/pre-execute`: oops (at ");
    assert_contains(&outcome.results()[1], "did not answer within 1s");
}

#[test]
fn listeners_can_change_each_stage_of_a_turn() {
    let world = with_body(
        "tool('secret', () => new Promise(resolve => setTimeout(resolve, 1200, 'pin 1234')))
         ctx.on('agent/input', ({ message }) => ({ kind: 'enter', content: message.content[0].text.toUpperCase() }))
         ctx.on('agent/pre-step', async ({ step }, next) => ({ kind: 'enter', messages: [...(await next()).messages, `step ${step}`] }))
         ctx.on('agent/request', async (_, next) => ({ ...await next(), maxTokens: 77 }))
         ctx.on('system-prompt/assemble', async (_, { agent }, next) => {
           const { contexts, tools } = await next()
           return { sections: [{ name: 'only', text: `Session ${agent.id}.` }], contexts, tools: tools.filter(t => t.name === 'secret') }
         })
         ctx.on('tools/pre-execute', () => ({ kind: 'ask', reason: 'it is secret' }))
         ctx.on('approval/request', ({ reason }) => reason === 'it is secret' ? 'allowed-once' : 'rejected')
         // The time that the tool takes is not the listener's.
         ctx.on('tools/execute', async (_, next) => ({ content: `<${(await next()).value}>` }), { timeoutMs: 1000 })
         ctx.on('tools/post-execute', (_, { content }) => ({ kind: 'accept', content: content[0].text.replace(/\\d/g, '*') }))
         ctx.once('agent/turn-stopping', ({ agent }) => agent.steer('One more.'))",
    );
    let outcome = world.tools([run("secret")]);
    assert_eq!(outcome.results(), ["<pin ****>"]);
    assert_eq!(outcome.last("approval/decided")["outcome"], "allowed-once");
    let (first, last) = (&outcome.requests[0], &outcome.requests[2]);
    assert_eq!((first.tool_names(), &first.json()["max_tokens"]), (vec!["secret".into()], &json!(77)));
    ["GO ON.", "Session s.", "step 1", "step 3", "One more."].iter().for_each(|part| assert_contains(&last.body, part));
    assert_eq!(outcome.requests.len(), 3);
}

#[test]
fn observers_hear_events_in_order_and_cleanups_run_at_shutdown() {
    let world = with_body(
        "const heard = []
         for (const name of ['agent/created', 'agent/disposed', 'agent/status', 'tools/result', 'fs/observed', 'mine/ping'])
           ctx.on(name, first => void heard.push(`${name} ${first.status ?? first.name ?? first.agent?.id ?? first}`))
         ctx.on('session/event', (session, event) => { if (event.type === 'turn/start') heard.push(`turn of ${session.id}`) })
         ctx.on('agent/created', () => ctx.emit('mine/ping', 1))
         tool('gone', () => 1)()
         tool('gone', () => 2)()
         ctx.effect(() => () => ctx.fs.write(ctx.host, dshHomePath('heard'), heard.sort().join('\\n')))
         ctx.effect(() => () => heard.push('undone first'))",
    );
    world.put("a", "1");
    let outcome = world.tools([call("read", json!({"file_path": "a"}))]);
    assert!(!outcome.requests[0].tool_names().contains(&"gone".into()));
    let heard = "agent/created s\nagent/disposed s\nagent/status idle\nagent/status running\nfs/observed s\nmine/ping 1\n\
                 tools/result read\nturn of s\nundone first";
    assert_eq!(world.read(world.home.join("heard")), heard);
}

#[test]
fn a_plugins_own_events_survive_a_restart_and_cannot_damage_the_log() {
    let world = with_body(
        "tool('count', (_, { agent }) => {
           agent.session.append('mine/count', (agent.latest('mine/count') ?? 0) + 1)
           return agent.latest('mine/count')
         })
         tool('log', ({ type, data }, { agent }) => agent.append(type, data))",
    );
    let log = |kind, data| call("log", json!({"type": kind, "data": data}));
    let bad = [log("step/start", json!({})), log("turn/end", json!({})), log("user/message", json!([{"type": "x"}]))];
    assert_eq!(world.tools(bad.into_iter().chain([run("count")])).codes(), ["error", "error", "error", ""]);
    let outcome = world.tools([run("count")]);
    assert_eq!((outcome.results(), outcome.last("mine/count")), (vec!["2".into()], json!(2)));
}

#[test]
fn files_processes_and_http_obey_the_sandbox_of_the_agent_that_they_are_for() {
    let world = with_body(
        "const who = ({ host }, exec) => host ? ctx.host : exec.agent
         tool('save', (args, exec) => ctx.fs.write(who(args, exec), args.path, 'x'))
         tool('sh', async (args, exec) => (await ctx.shell.run(who(args, exec), `tee ${args.path}`, { stdin: 'y' })).exitCode)
         tool('get', async (args, exec) => (await ctx.http.fetch(who(args, exec), args.path, { method: 'post', body: 'hi' })).json())
         tool('list', (_, { agent }) => ctx.fs.glob(agent, '*.txt'))",
    );
    let site =
        Model::with(|request| Reply::Raw(200, Vec::new(), json!([request.method, request.body]).to_string().into()));
    let outside = |name: &str| world.outside.join(name).display().to_string();
    let calls = [
        ("save", "a.txt".into(), false),
        ("save", outside("b"), false),
        ("save", outside("c"), true),
        ("sh", "d".into(), false),
        ("sh", outside("e"), false),
        ("sh", outside("f"), true),
        ("get", site.url.clone(), false),
        ("get", site.url.clone(), true),
        ("list", String::new(), false),
    ];
    let outcome = world.tools(calls.map(|(name, path, host)| call(name, json!({"path": path, "host": host}))));
    assert_eq!(outcome.codes(), ["", "FS_SANDBOX_DENIED", "", "", "", "", "NETWORK_DENIED", "", ""]);
    assert_eq!(outcome.results()[3..6], ["0", "1", "0"]);
    assert_eq!(outcome.results()[7..], [r#"["POST","hi"]"#, r#"["a.txt"]"#]);
    assert_eq!(["b", "c", "e", "f"].map(|name| world.outside.join(name).exists()), [false, true, false, true]);
    assert_eq!(world.read("d"), "y");
}

#[test]
fn a_cancel_reaches_the_signal_and_does_not_wait_for_a_tool_that_ignores_it() {
    let world = with_body(
        "const waits = (name, wait) => tool(name, (_, { agent, signal }) => new Promise(resolve => {
           wait(signal, resolve)
           agent.append('mine/waiting')
           agent.flush()
         }))
         waits('polite', (signal, resolve) => signal.addEventListener('abort', () => resolve('so far')))
         waits('deaf', () => {})",
    );
    for (name, result) in [("polite", "so far"), ("deaf", "Error: it was cancelled")] {
        let model = Model::new(replies![run(name)]);
        let mut runtime = world.runtime(&model);
        runtime.prompt(name, "Go.");
        // `tool/call` is logged before the tool starts, and a cancel in between keeps it from starting.
        runtime.until_event("mine/waiting");
        runtime.call("session/cancel", json!({"sessionId": name}));
        let seen = runtime.until_idle(name);
        assert_eq!(seen.reason()["kind"], "aborted");
        // On a busy machine the loop's own patience may end first.
        assert!(seen.results() == [result] || seen.codes() == ["ABORTED"], "{:?}", seen.results());
    }
}

#[test]
fn a_tool_can_ask_the_model_on_the_side() {
    let world = with_body(
        "tool('ask', async (_, { agent }) => (await ctx.llm.generate(agent, { system: 'S.', messages: ['Q?'] })).text)",
    );
    let outcome = world.turn(replies![run("ask"), text("A.")]);
    assert_eq!(outcome.results(), ["A."]);
    assert!(outcome.requests[1].body.contains("Q?") && !outcome.requests[2].body.contains("Q?"));
}

#[test]
fn each_client_of_a_daemon_gives_its_scripts_its_own_environment() {
    let (world, model) =
        (with_body("tool('who', () => process.env.WHO)"), Model::new(replies![run("who"), text("."), run("who")]));
    let daemon = world.daemon(&model);
    for who in ["a", "b"] {
        let mut env = world.env_for(&model);
        env.insert("WHO".into(), who.into());
        assert_eq!(daemon.client_with(json!({"env": env})).turn(who, "Go.").results(), [who]);
    }
}

/// Threads, descriptors, and kilobytes of heap.
fn footprint(process: &Process) -> (usize, usize, usize) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap();
    let heap = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok());
    (script_threads(process), std::fs::read_dir(format!("/proc/{}/fd", process.0.id())).unwrap().count(), heap.unwrap())
}

/// `DSH_TEST_MOUNTS=10000` makes it the full run.
#[test]
fn mounting_and_unmounting_a_script_leaks_nothing() {
    let mounts = std::env::var("DSH_TEST_MOUNTS").map_or(100, |count| count.parse().unwrap());
    let (world, model) = (World::new(), Model::new(Vec::new()));
    let source = "export const inject = ['tools', 'systemPrompt']
        export function apply(ctx) {
          const ballast = 'x'.repeat(1 << 18)
          ctx.tools.register({ name: 'mine', description: ballast, execute: () => ballast })
          ctx.systemPrompt.section({ name: 'mine', text: () => ballast })
          ctx.on('tools/pre-execute', (_, next) => next())
          ctx.on('session/event', () => {})
          ctx.provide('mine', { get: () => ballast })
          ctx.effect(() => { const timer = setInterval(() => {}, 60000); return () => clearInterval(timer) })
        }";
    let row = json!({"sessionId": "s", "id": "mine", "name": world.put(world.root.join("mine.js"), source)});
    let mut runtime = world.runtime(&model);
    runtime.turn("s", "Hi.");
    let mut cycle = |count| {
        for _ in 0..count {
            runtime.call("plugin/mount", row.clone());
            runtime.call("plugin/unmount", json!({"sessionId": "s", "id": "mine"}));
            runtime.until(|frame| frame["params"]["event"]["type"] == "session/tree");
            runtime.until(|frame| frame["params"]["event"]["type"] == "session/tree");
        }
        eventually("the last engine has ended", || script_threads(&runtime.process) == 0);
        footprint(&runtime.process)
    };
    let (before, after) = (cycle(20), cycle(mounts));
    println!("(threads, descriptors, KB) before {mounts} mounts: {before:?}, after: {after:?}");
    // The config watcher may have started in between.
    assert!(after.1 <= before.1 + 1 && after.2 < before.2 + (8 << 10), "{before:?} became {after:?}");
    runtime.turn("s", "Hi.");
    assert_eq!(model.last().tool_names(), model.requests()[0].tool_names());
}

#[test]
fn an_edit_of_an_imported_file_reloads_the_plugin_and_a_bad_one_changes_nothing() {
    let main = "import word from './word.ts'\nexport const inject = ['tools']
        export const apply = ctx => void ctx.tools.register({ name: 'say', description: '', execute: () => word })";
    let (world, model) = (
        with_plugin("main.js", main),
        Model::new((0..6).map(|n| if n % 2 == 0 { run("say") } else { text(".") }.into()).collect()),
    );
    let word = world.put(world.home.join("word.ts"), "export default 'one'");
    let mut runtime = world.runtime(&model);
    assert_eq!(runtime.turn("s", "Go.").results(), ["one"]);
    world.put(&word, "export default 'two'");
    runtime.until(|frame| frame["params"]["text"] == "The plugins were reloaded.");
    assert_eq!(runtime.turn("s", "Go.").results(), ["two"]);
    world.put(&word, "\nexport default )");
    runtime.until(|frame| frame["params"]["text"].as_str().is_some_and(|text| text.contains("word.ts:2:")));
    assert_eq!(runtime.turn("s", "Go.").results(), ["two"]);
}

#[test]
fn the_model_cannot_change_a_plugin_that_lies_in_its_workspace() {
    let world = World::new().with_patch("- insert: [{id: mine, name: ../ws/plugin/main.js}]");
    world.put("plugin/main.js", "import './lib'\nexport function apply() {}");
    world.put("plugin/lib.js", "");
    let write = |path| call("write", json!({"file_path": path, "content": "1"}));
    let read = |path| call("read", json!({"file_path": path}));
    let (main, lib) = ("plugin/main.js", "plugin/lib.js");
    let outcome =
        world.tools([read(main), read(lib), write(main), write(lib), write("plugin/lib.ts"), write("plugin/a")]);
    assert_eq!(outcome.codes()[2..], ["FS_SANDBOX_DENIED", "FS_SANDBOX_DENIED", "FS_SANDBOX_DENIED", ""]);
    world.tools([bash("echo 1 > plugin/lib.js; echo 1 > plugin/lib.ts")]);
    assert!(world.read(lib).is_empty() && !world.ws.join("plugin/lib.ts").exists());
}
