//! `run_code`: the model's programs, and the calls that they make.

use crate::{replies, support::*};

fn world() -> World {
    World::new().with_patch("- {id: tools, config: {mode: ptc}}")
}

fn code(source: &str) -> Part {
    call("run_code", json!({"code": source, "description": "Run"}))
}

#[test]
fn the_mode_decides_which_tools_the_model_is_offered() {
    let native = World::new().tools([code("return 1")]);
    assert!(!native.requests[0].body.contains("run_code"));
    assert_eq!(native.codes(), ["UNKNOWN_TOOL"]);

    let by_patch = World::new().with_patch("- {id: tools, config: {mode: code}}");
    for world in [world(), by_patch, World::new().with_env("DSH_TOOLS_MODE", " PTC")] {
        let outcome = world.tools([code("return 1")]);
        assert_eq!(outcome.requests[0].tool_names(), ["run_code"]);
        assert_contains(&outcome.requests[0].body, "read(args: { file_path: string, ");
        assert_eq!(outcome.events("system/message").len(), 1);
    }

    let (world, model) = (World::new().with_env("DSH_TOOLS_MODE", "cod"), Model::new(vec![]));
    assert_contains(world.runtime(&model).refusal("session/prompt", prompt("s", "Hi")), "DSH_TOOLS_MODE");
}

#[test]
fn inner_calls_run_in_order_through_the_sandbox_and_are_logged() {
    let world = world();
    let program = format!(
        "enum Sign {{ Minus = -1 }}
         const [, read] = await Promise.all([
           tools.write({{ file_path: 'a', content: '7' }}), tools.read({{ file_path: 'a' }})])
         try {{ await tools.write({{ file_path: {}, content: '' }}) }}
         catch (error: any) {{ console.log(error instanceof ToolCallError, error.code, [1]) }}
         await new Promise(done => setTimeout(done, 5))
         tools.write({{ file_path: 'unawaited', content: 'kept' }})
         return {{ n: Sign.Minus * Number(read.lines[0].text) }}",
        json!(world.outside.join("x"))
    );
    let outcome = world.tools([code(&program)]);
    assert_eq!(outcome.results(), ["true FS_SANDBOX_DENIED [1]\n{\n  \"n\": -7\n}"]);
    assert_eq!((world.read("unawaited"), world.outside.join("x").exists()), ("kept".into(), false));
    let ended = outcome.events("tool/ptc-dispatch");
    let summary: Vec<_> = ended.iter().map(|call| json!([call["name"], call["isError"]])).collect();
    assert_eq!(json!(summary), json!([["write", false], ["read", false], ["write", true], ["write", false]]));
    assert_eq!(ended[1]["subCallId"], format!("{}:ptc:2", outcome.last("tool/call")["callId"].as_str().unwrap()));
}

#[test]
fn an_inner_call_can_ask_for_approval() {
    let world = world().with_approvals();
    let path = world.outside.join("x");
    let write = json!({"file_path": path, "content": "y", "sandbox_permissions": "danger-full-access", "justification": "Test"});
    let model = Model::new(replies![code(&format!("return (await tools.write({write})).operation"))]);
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go.");
    let id = runtime.until_event("approval/asked").last("approval/asked")["id"].take();
    runtime.call("approval/respond", json!({"sessionId": "s", "approvalId": id, "outcome": "allowed-once"}));
    assert_eq!((runtime.until_idle("s").results(), world.read(path)), (vec!["create".to_owned()], "y".into()));
}

#[test]
fn a_failure_names_the_authors_line_and_keeps_the_output() {
    let cases = [
        ("interface A {\n  a: 1\n}\nconsole.log('before')\nnull.x", ["program:5:", "before"]),
        ("type A = 1\n\nawait tools.read({ file_path: 'none' })", ["ToolCallError", "program:3:"]),
        ("tools.raed({})", ["no tool \"raed\"", "read"]),
        ("let a = 1\nlet b = )", ["SyntaxError", "program:2:9"]),
        ("import fs from 'node:fs'", ["`import`", "program:1:1"]),
        ("await tools.run_code({ code: '' })", ["ToolCallError", "not available"]),
        ("setTimeout(() => { throw new Error('late') }); await new Promise(() => {})", ["late", "program:1:"]),
    ];
    let outcome = world().tools(cases.iter().map(|(source, _)| code(source)));
    assert_eq!(outcome.codes(), ["CODE_RUN_FAILED"; 7]);
    for (result, (_, parts)) in outcome.results().iter().zip(cases) {
        parts.iter().for_each(|part| assert_contains(result, part));
    }
}

#[test]
fn a_runaway_program_ends_alone_and_leaves_no_state() {
    let timed = |source| call("run_code", json!({"code": source, "description": "Run", "timeoutMs": 300}));
    let cases = [
        (timed("for (;;) try { for (;;); } catch {}"), "more than 300 ms"),
        (timed("for (;;) await 0"), "more than 300 ms"),
        (timed("await tools.bash({ command: 'sleep 100', description: 'Wait' })"), "more than 300 ms"),
        (code("await new Promise(() => {})"), "nothing will settle"),
        (code("const all = []; for (;;) all.push(new Uint8Array(1e8))"), "out of memory"),
        (code("const f = () => 1 + f(); f()"), "stack"),
        (code("for (;;) console.log('x'.repeat(1e6))"), "Omitted"),
        (code(&"(".repeat(200_000)), "nests too deeply"),
        (code("globalThis.kept = 1"), "no output"),
        (code("return [typeof kept, typeof process, typeof require].join()"), "undefined,undefined,undefined"),
    ];
    let (calls, parts): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let results = world().tools(calls).results();
    assert_eq!(results.len(), parts.len());
    results.iter().zip(parts).for_each(|(result, part)| assert_contains(result, part));
}

#[test]
fn a_cancel_stops_the_program_before_its_next_call() {
    let program =
        "tools.bash({ command: 'sleep 100', description: 'Wait' }); await tools.write({ file_path: 'x', content: '' })";
    let (world, model) = (world(), Model::new(replies![code(program)]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go.");
    runtime.until_event("tool/ptc-dispatch-start");
    runtime.call("session/cancel", json!({"sessionId": "s"}));
    let seen = runtime.until_idle("s");
    assert_eq!((&seen.reason()["kind"], seen.events("tool/ptc-dispatch-start").len()), (&json!("aborted"), 0));
    assert!(!world.ws.join("x").exists());
}

#[test]
fn a_call_whose_turn_comes_because_the_program_failed_does_not_start() {
    // `job_output` returns at once when it is stopped, and so makes way for `write`.
    let program = "await tools.bash({ command: 'sleep 100', description: 'Wait', run_in_background: true })
        tools.job_output({ job_id: (await tools.job_list()).split(' ')[0], wait: true })
        await new Promise(done => setTimeout(done, 100))
        tools.write({ file_path: 'x', content: '' })
        setTimeout(() => { throw new Error('the end') }, 10)
        await new Promise(() => {})";
    let outcome = world().tools([code(program)]);
    assert_contains(&outcome.results()[0], "the end");
    let started: Vec<_> = outcome.events("tool/ptc-dispatch-start").iter().map(|call| call["name"].clone()).collect();
    assert_eq!(started, ["bash", "job_list", "job_output"]);
}

#[test]
fn timers_fire_in_order_unless_they_are_cleared() {
    let program = "const fired = []
        setTimeout(word => fired.push(word), 0, 'first')
        clearTimeout(setTimeout(() => fired.push('cleared'), 1))
        setTimeout(() => fired.push('second'), 2)
        await new Promise(done => setTimeout(done, 3))
        return fired.join()";
    assert_eq!(world().tools([code(program)]).results(), ["first,second"]);
}
