import { existsSync } from "node:fs";
import { answers, bash, box, button, escalated, expect, link, say, sessionOf, test, tool, turn } from "./world";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const edit = (old_string: string, new_string: string) => tool("edit", { file_path: "a.txt", old_string, new_string });

test("a task goes from the prompt through an approval to its diff", async ({ page, world }) => {
  world.put("a.txt", "one\ntwo\n");
  await world.script([
    [{ think: "First a look." }, tool("read", { file_path: "a.txt" })],
    [escalated("echo made > ../outside; echo new > b.txt")],
    [edit("two", "three")],
    ["All **done**."],
  ]);
  await page.goto(world.url);
  await say(page, "Change it");
  const approval = page.getByRole("group", { name: "Approval" });
  await expect(approval).toContainText("echo made > ../outside");
  await expect(page).toHaveTitle("(1) Change it · dshd");
  expect(existsSync(`${world.root}/outside`)).toBe(false);

  await button(page, "Allow once").click();
  await expect(answers(page).locator("strong")).toHaveText("done");
  await expect(answers(page).first()).toContainText("First a look.");
  await expect(page.locator(".diff > div")).toHaveText([" one", "−two", "+three"]);
  expect([world.read("../outside"), world.read("a.txt")]).toEqual(["made\n", "one\nthree\n"]);

  await link(page, "Changes").click();
  await expect(page.locator(".files .summary code")).toHaveText(["a.txt", "b.txt"]);
  await expect(page.locator(".diff .added")).toHaveText(["2+three", "1+new"]);
});

test("two tabs share a session's live answer, approvals and prompts", async ({ page, context, world }) => {
  await world.script([["Half ", null, "and half.", escalated("true")], ["Refused."], ["Heard."]]);
  await page.goto(world.url);
  await say(page, "One");
  await expect(answers(page)).toHaveText(["Half"]);
  const other = await context.newPage();
  await other.goto(page.url());
  await expect(answers(other)).toHaveText(["Half"]);

  await world.release();
  await expect(button(page, "Reject")).toBeVisible();
  await button(other, "Reject").click();
  await expect(button(page, "Reject")).toBeHidden();
  await expect(other.locator(".entry.end")).toHaveCount(1);
  await turn(other, "Two");
  for (const tab of [page, other]) {
    await expect(tab.locator(".bubble")).toHaveText(["One", "Two"]);
    await expect(answers(tab)).toHaveText(["Half and half.", "Refused.", "Heard."]);
  }
});

test("an answer that ends between two frames is shown once", async ({ page, world }) => {
  await world.script([["Half ", null, "and half."]]);
  await page.clock.install({ time: 0 });
  const connected = page.waitForEvent("websocket");
  await page.goto(world.url);
  await say(page, "Go");
  await expect(answers(page)).toHaveText(["Half"]);

  await page.clock.pauseAt(Date.now());
  const ended = (await connected).waitForEvent("framereceived", ({ payload }) => payload.includes('"turn/end"'));
  await world.release();
  await ended;
  // The dialog has the conversation drawn again before its frame is due.
  await button(page, "Rewind to before this").click();
  await expect(page.getByRole("dialog")).toBeVisible();
  await expect(answers(page)).toHaveCount(1);
  await page.clock.resume();
  await expect(answers(page)).toHaveText(["Half and half."]);
});

test("a running turn can be steered, queued behind and stopped", async ({ page, world }) => {
  await world.script([["Busy", null, bash("true")], ["Steered"], ["Later", null]]);
  await page.goto(world.url);
  await say(page, "Go");
  await expect(answers(page)).toHaveText(["Busy"]);
  await say(page, "Afterwards", "Alt+Enter");
  await say(page, "Turn left");
  await expect(page.locator(".bubble.queued")).toHaveText(["Turn left", "Afterwards"]);
  await world.release();
  await expect(answers(page)).toHaveText(["Busy", "Steered", "Later"]);
  await expect(page.locator(".bubble:not(.queued)")).toHaveText(["Go", "Turn left", "Afterwards"]);
  await box(page).press("Escape");
  await expect(page.getByRole("log")).toContainText("Stopped.");
});

test("the inbox holds what any session asks", async ({ page, world }) => {
  const questions = [{ id: "q", question: "Which one?", options: [{ label: "Red" }, { label: "Blue" }] }];
  await world.script([[escalated("true")], [tool("ask_user_question", { questions })]]);
  await page.goto(world.at("/inbox"));
  await expect(page.getByText("Nothing waits for you")).toBeVisible();
  const client = await world.client();
  const first = await (await client.session()).start("First");
  await expect(button(page, "Allow once")).toBeVisible();
  const second = await (await client.session()).start("Second");
  await expect(page.getByRole("img", { name: "Waiting for you" })).toHaveCount(2);

  await button(page, "Allow once").click();
  await first.result();
  await page.getByRole("radio", { name: "Blue" }).check();
  await button(page, "Answer").click();
  await second.result();
  expect(await world.lastRequest()).toContain(String.raw`\"selected\":[\"Blue\"]`);
  await expect(page.getByText("Nothing waits for you")).toBeVisible();
});

test("images, to-dos, subagents and commands are shown", async ({ page, world }) => {
  const todos = [
    { content: "Look", status: "completed" },
    { content: "Leap", status: "in_progress" },
  ];
  const delegate = tool("subagent", { description: "Scout", prompt: "Go ahead." });
  await world.script([[tool("todo_write", { todos }), delegate]], [[escalated("true")], ["All clear."]]);
  await page.goto(world.url);
  const picture = { name: "a.png", mimeType: "image/png", buffer: Buffer.from(PIXEL, "base64") };
  await page.locator("[type=file]").setInputFiles(picture);
  await expect(button(page, "Remove")).toBeVisible();
  await say(page, "See this");
  await expect(page.locator(".bubble img")).toHaveJSProperty("naturalWidth", 1);
  await expect(page.locator(".todos")).toHaveText(/1 of 2 done\s*Leap/);

  await expect(page.getByRole("group", { name: "Approval" })).toContainText("Subagent");
  await button(page, "Allow once").click();
  await link(page, "Subagent Scout").click();
  await expect(answers(page)).toHaveText(["All clear."]);
  await link(page, "Subagent of See this").click();

  await expect(page.locator(".bubble img")).toBeVisible();
  await box(page).fill("/pla");
  await expect(page.locator(".commands")).toContainText("/plan");
  await box(page).press("Tab");
  await page.locator("[type=file]").setInputFiles(picture);
  await expect(button(page, "Remove")).toBeVisible();
  await box(page).press("Enter");
  await expect(page.locator(".toast")).toContainText("A command takes no images");
  await button(page, "Remove").click();
  await box(page).press("Enter");
  await expect(button(page, "Plan")).toHaveAttribute("aria-pressed", "true");
});

test("a session is found by its words, forked, renamed and deleted", async ({ page, context, world }) => {
  await world.script([["A quokka."], ["A wombat."]]);
  await page.goto(world.url);
  await turn(page, "One");
  await turn(page, "Two");
  const original = sessionOf(page);
  await box(page).press("Escape");
  await page.keyboard.press("n");
  await page.keyboard.press("Control+k");
  await page.keyboard.insertText("wombat");
  await page.locator(".match").click();
  await expect(page.locator(".found")).toHaveText("A wombat.");
  await page.getByRole("searchbox").clear();

  await button(page, "Fork from here").first().click();
  await expect(answers(page)).toHaveText(["A quokka."]);
  await button(page, "Session actions").click();
  await button(page, "Rename").click();
  await page.keyboard.type("Copy\n");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Copy");
  const other = await context.newPage();
  await other.goto(page.url());
  await expect(answers(other)).toHaveCount(1);
  await button(page, "Session actions").click();
  await button(page, "Delete").click();
  await page.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
  await expect(page.locator(".sessions a")).toHaveCount(1);
  await expect(page.locator(".sessions a")).toHaveAttribute("href", `/s/${original}`);
  await expect(other.getByRole("alert")).toHaveText("This session was deleted.");
  await other.reload();
  await expect(other.getByRole("alert")).toContainText("not found");
});

test("a rewind is previewed, restores files and conversation, and can be undone", async ({ page, world }) => {
  world.put("a.txt", "one\n");
  await world.script([["Kept."], [bash("echo two > a.txt")], ["Changed."]]);
  await page.goto(world.url);
  await turn(page, "One");
  await turn(page, "Two");
  await button(page, "Rewind to before this").last().click();
  await expect(page.locator("dialog .diff .added")).toHaveText("1+one");
  expect(world.read("a.txt")).toBe("two\n");

  await page.locator("dialog footer button").click();
  await expect(box(page)).toHaveValue("Two");
  await expect(answers(page)).toHaveText(["Kept."]);
  expect(world.read("a.txt")).toBe("one\n");

  await button(page, "Session actions").click();
  await button(page, "Undo the last rewind").click();
  await button(page, "Undo").click();
  await expect(answers(page)).toHaveText(["Kept.", "Changed."]);
  expect(world.read("a.txt")).toBe("two\n");
});
