import { answers, button, expect, link, test, turn } from "./world";

test("the first run leads from no key to an answer", async ({ page, world }) => {
  delete world.env.DEEPSEEK_API_KEY;
  await world.serve();
  await page.goto(world.url);
  await link(page, "Add a key").click();
  await page.getByLabel("DEEPSEEK_API_KEY").fill(" sk-pasted ");
  await page.keyboard.press("Enter");
  await expect(page.getByText("Key from ~/.dsh/.credentials.yaml")).toBeVisible();
  await expect(page.getByLabel("DEEPSEEK_API_KEY")).toHaveValue("");
  expect(world.read(`${world.home}/.credentials.yaml`)).toContain("DEEPSEEK_API_KEY: sk-pasted\n");
  await link(page, "New session").click();
  await turn(page, "Go");
  await expect(answers(page)).toHaveText(["done"]);
});

test("a local server that is added can be chosen", async ({ page, world }) => {
  await page.goto(world.at("/settings"));
  await page.getByLabel("URL").fill(world.modelUrl.replace("http://", ""));
  await page.getByRole("textbox", { name: "Model" }).fill("qwen3:8b");
  await button(page, "Add").click();
  await expect(page.locator(".toast")).toContainText("cordis.patch.yml");
  await link(page, "New session").click();
  await page.getByLabel("Model").selectOption({ label: "qwen3:8b" });
  await page.getByLabel("Message").fill("Go");
  await button(page, "Send").click();
  await expect.poll(() => world.lastRequest()).toContain('"model":"qwen3:8b"');
});

test("the model and the permission reach the next request", async ({ page, world }) => {
  await page.goto(world.url);
  await page.getByLabel("Permission").selectOption("read-only");
  await turn(page, "One");
  await expect(page.getByLabel("Permission")).toHaveValue("read-only");
  const other = (await page.getByLabel("Model").locator("option:not(:checked)").first().textContent())!;
  await page.getByLabel("Model").selectOption({ label: other });
  await expect(page.getByLabel("Model").locator("option:checked")).toHaveText(other);
  await page.getByLabel("Permission").selectOption("workspace-write");
  await turn(page, "Two");
  expect(await world.lastRequest()).toContain(`"model":"${other}"`);
  await page.reload();
  await expect(page.getByLabel("Permission")).toHaveValue("workspace-write");
});

test("a plugin that is switched off takes its tool with it", async ({ page, world }) => {
  await page.goto(world.url);
  await turn(page, "One");
  expect(await world.lastRequest()).toContain('"name":"bash"');
  await link(page, "Plugins").click();
  await expect(page.getByRole("switch", { name: "session-persistence-jsonl" })).toBeDisabled();
  await page.getByRole("switch", { name: "tool-bash", exact: true }).click();
  const row = page.getByRole("button", { name: /^tool-bash / });
  await expect(row).toContainText("Off");
  await row.click();
  await expect(page.locator("dl")).toContainText(/Set by.*base.* → .*session/);
  await link(page, "Work").click();
  await turn(page, "Two");
  expect(await world.lastRequest()).not.toContain('"name":"bash"');
});

test.describe("on a phone set to Chinese", () => {
  test.use({ locale: "zh-CN", viewport: { width: 360, height: 720 }, isMobile: true, hasTouch: true });

  test("every view fits, and language and theme can be changed for good", async ({ page, world }) => {
    await page.goto(world.url);
    await page.getByLabel("消息").fill(`你好${"x".repeat(300)}`);
    await button(page, "发送").tap();
    await expect(answers(page)).toHaveText(["done"]);
    for (const view of ["工作", "变更", "轨迹", "插件"]) {
      await link(page, view).tap();
      await expect(page.locator(".loading")).toHaveCount(0);
      expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
    }
    await button(page, "菜单").tap();
    await link(page, "设置").tap();
    await button(page, "深色").tap();
    await button(page, "English").tap();
    await page.reload();
    await expect(page.getByRole("heading", { level: 1 })).toHaveText("Settings");
    await expect(page.locator("html")).toHaveCSS("color-scheme", "dark");
  });
});
