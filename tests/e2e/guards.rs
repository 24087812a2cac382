//! The guards of the loop.

use crate::{
    files::read,
    replies,
    search::{grep_in, stored},
    support::*,
};

fn reminders(seen: &Seen) -> Vec<Value> {
    let sources = seen.events("user/message").into_iter().map(|mut message| message["source"].take());
    sources.filter(|source| source["kind"] == "repeat-tool-reminder").map(|source| source["summary"].clone()).collect()
}

#[test]
fn the_third_fifth_and_eighth_repeat_bring_a_reminder() {
    let spellings = [r#"{"pattern":"a","path":"."}"#, r#"{"path": ".", "pattern": "a"}"#];
    let outcome = World::new().tools((0..9).map(|index| raw_call("grep", spellings[index % 2])));
    assert_eq!(reminders(&outcome), ["grep × 3", "grep × 5", "grep × 8"]);
    assert!(!outcome.requests[2].body.contains("in a row"));
    assert_contains(&outcome.requests[3].body, "You have called grep 3 times in a row");
}

#[test]
fn another_call_or_a_prompt_ends_a_run_but_an_excluded_tool_does_not() {
    let world = World::new().with_patch("- {id: repeat-tool-reminder, config: {exclude: ['gr*']}}");
    let first = replies![read("a"), read("a"), read("b"), read("b"), text(".")];
    let model =
        Model::new(first.into_iter().chain(replies![read("b"), read("b"), grep_in("x", "."), read("b")]).collect());
    let mut runtime = world.runtime(&model);
    assert!(reminders(&runtime.turn("s", "Go on.")).is_empty());
    assert_eq!(reminders(&runtime.turn("s", "Again.")), ["read × 3"]);
    assert!(!model.requests()[8].body.contains("in a row"));
}

#[test]
fn a_large_result_goes_to_a_file_that_tools_and_commands_can_read() {
    for mode in ["read-only", "workspace-write"] {
        let patch = "- {id: spill-policy, config: {maxInlineTokens: 300}}";
        let world = World::new().with_patch(patch).with_env("DSH_PERMISSION_MODE", mode);
        world.put("a", (1..=200).map(|number| format!("你好 {number}\n")).collect::<String>());
        let look = Reply::later(|request| {
            let path = stored(&request.results()[0]);
            [read(&path), bash(&format!("grep -c 你好 {path}"))]
        });
        let results = world.turn(replies![grep_in("你", "a"), look]).results();
        assert!(results[0].len() < 1200 && results[0].starts_with("Found 200 matches"), "{}", results[0]);
        assert_contains(&results[0], "\n[...]\n");
        assert_contains(&results[0], "Line 200: 你好 200\n\n(Omitted ");
        assert_contains(&results[1], "Line 100: 你好 100\n");
        assert_eq!(results[2].trim(), "200");
    }
}

#[test]
fn a_call_that_outlasts_its_timeout_is_stopped_and_the_turn_goes_on() {
    let world = World::new().with_patch("- {id: tool-fs-search, config: {timeoutMs: 1}}");
    // Compiling this takes far longer than that, and cannot be interrupted.
    assert_eq!(world.tools([grep_in(r"\w{200}", ".")]).codes(), ["TOOL_TIMEOUT"]);
}

#[test]
fn a_result_of_many_short_blocks_is_judged_by_its_whole_text() {
    let patch = "[{id: spill-policy, config: {maxInlineTokens: 300}}, {insert: [{id: many, name: ./many.js}]}]";
    let world = World::new().with_patch(patch);
    let script = "export const inject = ['tools']
        export const apply = ctx => void ctx.tools.register({
          name: 'many', description: 'Many blocks.', execute: ({ count }) => count,
          output: { render: (_, count) => Array(count).fill({ type: 'text', text: 'x' }) },
        })";
    world.put(world.home.join("many.js"), script);
    let results = world.tools([310, 1000].map(|count| call("many", json!({"count": count})))).results();
    assert_eq!(results[0], "x".repeat(310));
    assert_contains(&results[1], "(Omitted ");
}
