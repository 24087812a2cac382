import { longSession } from "./long";
import { answers, bash, button, expect, link, say, sessionOf, test, turn } from "./world";

const usage = (input_tokens: number, cache_read_input_tokens: number) => ({
  usage: { input_tokens, cache_read_input_tokens },
});

test("a step shows what the model saw, from whom, and what was new", async ({ page, world }) => {
  const prices = { "deepseek-flash": { input: 1000, cacheRead: 100, output: 10_000 } };
  world.put(`${world.home}/cordis.patch.yml`, JSON.stringify([{ id: "usage", config: { prices } }]));
  await world.script([
    [usage(400, 0), bash("echo $((6 * 7))")],
    [usage(100, 500), "Done."],
  ]);
  await page.goto(world.url);
  await turn(page, "Go");
  await link(page, "Trajectory").click();
  await expect(page.locator(".plot b")).toHaveText(["1K", "50%", "0.75 USD"]);
  await expect(page.locator(".row.is-tool")).toHaveText(/bash echo \$\(\(6 \* 7\)\)[\d.]+ m?s/);

  await page.locator(".bars").first().locator("div").last().click();
  const inspector = page.getByRole("complementary");
  await expect(inspector.getByRole("heading", { level: 2 })).toHaveText("Turn 1 · Step 2");
  await expect(inspector).toContainText("Digest matches");
  await expect(inspector.getByRole("region", { name: "Tools" }).getByRole("button", { name: /^bash/ })).toContainText(
    "tool-bash",
  );
  await button(page, "What changed").click();
  await expect(inspector.getByRole("region")).toHaveAccessibleName("Messages added");
  await expect(inspector.locator(".output")).toHaveText([/^bash /, "42"]);
  await button(page, "HTTP body").click();
  await expect(inspector.locator(".code")).toBeVisible();
  expect(JSON.parse((await inspector.locator(".output").textContent())!)).toEqual(
    JSON.parse(await world.lastRequest()),
  );
});

test("the timeline is filtered by kind and source, and walked with the keys", async ({ page, world }) => {
  await world.script([[bash("true")]]);
  await page.goto(world.url);
  await turn(page, "Go");
  await link(page, "Trajectory").click();
  const labels = page.locator(".row b");
  await button(page, "Messages").click();
  await expect(labels).toHaveText(["Turn 1", "Step 1", "bash", "Step 2"]);
  await page.getByRole("listbox").press("ArrowUp");
  await page.keyboard.press("ArrowUp");
  await page.reload();
  await expect(page.getByRole("complementary")).toContainText("tool/result");
  await page.getByLabel("Source").selectOption("model");
  await expect(labels).toHaveText(["model", "model"]);
});

test("a fork is shown beside its source, at their first divergence", async ({ page, world }) => {
  await world.script([["Shared."], ["Left."], ["Right."]]);
  await page.goto(world.url);
  await turn(page, "One");
  await turn(page, "Two");
  await button(page, "Fork from here").first().click();
  await expect(answers(page)).toHaveCount(1);
  await turn(page, "Two");
  await page.goto(world.at(`/s/${sessionOf(page)}/compare`));
  await expect(page.locator(".different")).toHaveCount(1);
  await expect(page.locator(".different p")).toHaveText(["Right.", "Left."]);
  await expect(page.getByText("First divergence")).toBeInViewport();
});

test("a long session opens at its end, draws a screenful, and keeps its place", async ({ page, world }) => {
  const turns = await longSession(world, "long", 5000);
  await page.goto(world.at("/s/long"));
  await expect(page.getByText(`answer ${turns}`)).toBeInViewport();
  expect(await page.locator(".entry").count()).toBeLessThan(60);

  // Earlier pages come in above, and move nothing.
  const list = page.getByRole("log");
  const height = await list.evaluate((element) => element.scrollHeight);
  await list.hover();
  await page.mouse.wheel(0, -300);
  await expect(button(page, "Go to the end")).toBeVisible();
  await list.evaluate((element) => element.scrollTo(0, 1500));
  await expect(page.getByText(`answer ${turns}`)).toBeHidden();
  const topPrompt = () =>
    page.locator(".bubble").evaluateAll((all) => {
      return all.find((it) => it.getBoundingClientRect().top > 0 && it.getBoundingClientRect().top < innerHeight)
        ?.textContent;
    });
  await expect.poll(topPrompt).toBeTruthy();
  const prompt = page.getByText((await topPrompt())!, { exact: true });
  await list.evaluate((element) => element.scrollBy(0, -element.scrollTop + 1100));
  await expect.poll(() => list.evaluate((element) => element.scrollHeight)).toBeGreaterThan(height * 2);
  await expect(prompt).toBeAttached();

  await world.script([["The very end."]]);
  await say(page, "More");
  await expect(page.getByText("The very end.")).toBeInViewport();

  await page.goto(world.at("/s/long/trajectory"));
  await expect(page.locator(".toolbar")).toContainText(/Compare/);
  await expect(page.locator(".toolbar")).not.toContainText(" of ");
  await expect(page.getByText("The very end.")).toBeInViewport();
  expect(await page.locator(".row").count()).toBeLessThan(80);
  await page.getByRole("listbox").press("Home");
  await expect(page.getByRole("listbox").getByText("Begin", { exact: true })).toBeInViewport();
});

test("a list follows its end through a change of layout, until it is scrolled", async ({ page, world }) => {
  const turns = await longSession(world, "long", 300);
  await page.goto(world.at("/s/long"));
  await expect(page.getByText(`answer ${turns}`)).toBeInViewport();
  const list = page.getByRole("log");
  // As when entries turn out smaller than was guessed, and more come in the same frame.
  await list.evaluate((element) => {
    element.scrollBy(0, -40);
    element.style.paddingBottom = "200px";
  });
  await expect.poll(() => list.evaluate((it) => it.scrollHeight - it.clientHeight - it.scrollTop)).toBeLessThan(2);

  // As the browser's own search does, with no wheel or key.
  const hasLeft = () =>
    list.evaluate((it) => it.scrollBy(0, -300)).then(() => button(page, "Go to the end").isVisible());
  await expect.poll(hasLeft).toBe(true);
});
