// Draws every view in each look into target/screenshots: `npm run screenshots`. The model's words are scripted.

import { resolve } from "node:path";
import { bash, escalated, expect, test, tool, type World } from "./world";

const LOOKS = {
  light: {},
  dark: { colorScheme: "dark" },
  phone: { viewport: { width: 390, height: 780 }, isMobile: true, hasTouch: true },
  chinese: { locale: "zh-CN" },
} as const;

const PRICES = "- {id: usage, config: {prices: {deepseek-flash: {input: 0.14, cacheRead: 0.0028, output: 0.28}}}}";
const SOURCE = `def median(values):
    """The middle of some numbers."""
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
`;
const FIX = `    if len(ordered) % 2 == 0:
        return (ordered[middle - 1] + ordered[middle]) / 2
    return ordered[middle]`;
const ANSWER = `The test passes now. \`median\` took the upper of the two middle values when their count was **even**.

| Input | Before | Now |
|---|---|---|
| \`[1, 2, 3, 4]\` | 3 | 2.5 |`;

async function stage(world: World): Promise<[main: string, fork: string]> {
  world.put("stats.py", SOURCE);
  world.put("test_stats.py", "from stats import median\n\nassert median([1, 2, 3, 4]) == 2.5\nprint('ok')\n");
  world.put(`${world.home}/cordis.patch.yml`, PRICES);
  world.put("../site/index.html", "");
  let sent = 0;
  const script = (replies: unknown[][], child: unknown[][] = []) => {
    const counted = (parts: unknown[]) => {
      const usage = { input_tokens: sent ? 300 + (sent % 700) : 2900, cache_read_input_tokens: sent };
      sent += usage.input_tokens;
      return [{ usage }, ...parts];
    };
    return world.script(replies.map(counted), child);
  };
  const todos = (done: number) => {
    const status = (at: number) => (at < done ? "completed" : at > done ? "pending" : "in_progress");
    const contents = ["Reproduce the failure", "Fix the even case", "Run the test again"];
    return tool("todo_write", { todos: contents.map((content, at) => ({ content, status: status(at) })) });
  };
  const client = await world.client();
  await (await client.session({ cwd: "../site" })).run("Add a dark theme to the landing page");
  await (await client.session()).run("Explain how the parser handles quotes");

  const main = await client.session();
  const delegate = tool("subagent", { description: "Find the callers", prompt: "List the callers of median." });
  await script(
    [
      [delegate],
      ["I asked a subagent."],
      ["Only the test calls it:\n\n```python\nassert median([1, 2, 3, 4]) == 2.5\n```"],
    ],
    [[bash("sleep 0.5; grep -rn median .")]],
  );
  await main.run("Make the median test pass. First, who calls it?");
  const fork = await main.fork();
  await script([
    [{ think: "I should see the failure before I change anything." }, todos(0), bash("python3 -B test_stats.py")],
    [tool("read", { file_path: "stats.py" })],
    [tool("edit", { file_path: "stats.py", old_string: "    return ordered[middle]", new_string: FIX })],
    [bash("python3 -B test_stats.py")],
    [todos(3)],
    [ANSWER],
  ]);
  await main.run("Good. Now fix it.");

  const options = [
    { label: "Raise ValueError", description: "As the standard library does" },
    { label: "Return None" },
  ];
  await script([
    [
      "I need the `statistics` backport to compare with.",
      escalated("pip install --user statistics", "It installs outside the workspace."),
    ],
  ]);
  await fork.start("Compare it with the standard library instead.");
  await expect.poll(async () => (await client.call("approval/list", {})).pending.length).toBe(1);
  await script([
    [tool("ask_user_question", { questions: [{ id: "q", question: "What should an empty list give?", options }] })],
  ]);
  await (await client.session()).start("Handle empty input");
  await expect.poll(async () => (await client.call("approval/list", {})).pending.length).toBe(2);
  await client.call("session/rename", { sessionId: main.id, title: "Make the median test pass" });
  await client.call("session/rename", { sessionId: fork.id, title: "Compare with the standard library" });
  return [main.id, fork.id];
}

test("every view", async ({ browser, world }) => {
  const [main, fork] = await stage(world);
  const { events } = await (await world.client()).call("session/history", { sessionId: main });
  const step = events.filter(({ type }) => type === "step/start").at(-3)!.seq;
  const views: Record<string, [path: string, ...clicks: string[]]> = {
    start: ["/"],
    work: [`/s/${main}`],
    approval: [`/s/${fork}`],
    menu: [`/s/${main}`, "[popovertarget].icon"],
    rewind: [`/s/${main}`, "[popovertarget].icon", ".menu .item >> nth=2"],
    changes: [`/s/${main}/changes`],
    trajectory: [`/s/${main}/trajectory`],
    request: [`/s/${main}/trajectory?seq=${step}`],
    since: [`/s/${main}/trajectory?seq=${step}`, ".segments button >> nth=1"],
    compare: [`/s/${main}/compare`],
    plugins: [`/s/${main}/plugins`, ".plugin-row .summary >> nth=4"],
    inbox: ["/inbox"],
    settings: ["/settings"],
    missing: ["/s/missing"],
  };
  for (const [look, options] of Object.entries(LOOKS)) {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
    const shoot = async (name: string) => {
      await page.waitForTimeout(400);
      await expect(page.locator(".loading")).toHaveCount(0);
      await page.screenshot({ path: resolve(import.meta.dirname, `../../../target/screenshots/${look}-${name}.png`) });
    };
    await page.goto(new URL(world.url).origin);
    await shoot("refused");
    for (const [name, [path, ...clicks]] of Object.entries(views)) {
      await page.goto(world.at(path));
      await page.locator("h1").waitFor();
      for (const selector of clicks) await page.locator(selector).click();
      await shoot(name);
    }
    await page.keyboard.press("Control+k");
    await shoot("sidebar");
    await page.keyboard.type("median");
    await shoot("search");
    await page.close();
  }
});
