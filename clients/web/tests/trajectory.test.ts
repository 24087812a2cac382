import { longSession } from "./long";
import { answers, bash, button, expect, link, say, sessionOf, test, turn } from "./world";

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
  await list.evaluate((element) => element.scrollTo(0, 1500));
  await expect(page.getByText(`answer ${turns}`)).toBeHidden();
  const prompt = page.getByText((await page.locator(".bubble").nth(1).textContent())!, { exact: true });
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
  await expect(page.getByText("Begin", { exact: true })).toBeInViewport();
});
