import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { answers, bash, box, button, escalated, expect, link, say, test as base, turn } from "./world";

/** Another server on this host, which keeps the requests that it gets. */
const test = base.extend<{ neighbour: { url: string; requests: IncomingMessage[] } }>({
  neighbour: async ({ context }, use) => {
    const requests: IncomingMessage[] = [];
    const server = createServer((request, response) => response.end(`${requests.push(request)}`));
    await once(server.listen(0, "127.0.0.1"), "listening");
    await use({ url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, requests });
    await context.close();
    server.close();
  },
});

test("without the right token the page shows nothing, until it gets one", async ({ page, context, world }) => {
  await (await (await world.client()).session()).run("A private matter");
  for (const url of [new URL(world.url).origin, `${world.url}0`]) {
    expect((await page.goto(url))!.status()).toBe(401);
    await expect(page.getByText("This page needs its token")).toBeVisible();
  }
  await page.goto(world.url);
  await expect(page.getByText("A private matter")).toBeVisible();

  await world.serve();
  await expect(page.getByText("This page needs its token")).toBeVisible();
  await (await context.newPage()).goto(world.url);
  await expect(page.getByText("A private matter")).toBeVisible();
});

test("the token leaves the address bar, and reaches no other port", async ({ page, context, world, neighbour }) => {
  await world.script([[`[Next door](${neighbour.url}/linked)`]]);
  await page.goto(world.url);
  await expect(box(page)).toBeVisible();
  expect(page.url()).toBe(new URL("/", world.url).href);
  await turn(page, "Go");
  const [opened] = await Promise.all([context.waitForEvent("page"), link(page, "Next door").click()]);
  await opened.waitForURL("**/linked");
  const { referer, cookie } = neighbour.requests[0]!.headers;
  expect([referer, cookie]).toEqual([undefined, undefined]);
  expect(await opened.evaluate(() => [window.opener as unknown, localStorage.length])).toEqual([null, 0]);

  // Its page is refused even with the token.
  const connect = (url: string) =>
    new Promise((resolve) =>
      Object.assign(new WebSocket(url), { onopen: () => resolve(true), onerror: () => resolve(false) }),
    );
  const url = world.url.replace("http", "ws");
  expect([await opened.evaluate(connect, url), await page.evaluate(connect, url)]).toEqual([false, true]);
});

test("hostile Markdown and tool output stay text, and load nothing", async ({ page, world, neighbour }) => {
  const tags = `<img src="${neighbour.url}/tag" onerror="window.ran = 1"><script>window.ran = 1</script>`;
  const markdown = [
    tags,
    `Inline ${tags} and <iframe src="${neighbour.url}/frame"></iframe><style>body { display: none }</style>`,
    "[a](javascript:window.ran=1) [b](JaVaScRiPt:window.ran=1) [c](&#106;avascript:window.ran=1) <javascript:ran=1>",
    `[d](data:text/html,x) [e](${neighbour.url.slice(5)}) [f](/settings) [g][ref]\n\n[ref]: javascript:window.ran=1`,
    `![picture](${neighbour.url}/picture)`,
    `\`\`\`html"><b>\n${tags}\n\`\`\``,
    `| ${tags} |\n|---|\n| &lt;b&gt; &amp; |`,
  ].join("\n\n");
  world.put("page.html", tags);
  await world.script([
    [bash("cat page.html; printf '\\033[2J'")],
    [markdown],
    [`${"> ".repeat(20_000)}deep`, escalated("echo \u202etxt.exe")],
  ]);
  await page.goto(world.url);
  await turn(page, tags);
  await page.locator(".entry.tool .summary").click();
  await expect(page.locator(".entry.tool .output").last()).toHaveText(`${tags}␛[2J`);
  await expect(answers(page).locator("p").first()).toHaveText(tags);
  await expect(answers(page).locator("td")).toHaveText("<b> &");
  await expect(answers(page).locator(`a:not([href^="${neighbour.url}"])`)).toHaveCount(0);
  await expect(link(page, "picture")).toHaveAttribute("href", `${neighbour.url}/picture`);
  await expect(page.locator("main").locator("img, script, iframe, style")).toHaveCount(0);

  await say(page, "More");
  await expect(page.locator(".ask .output")).toHaveText("echo \ufffdtxt.exe");
  await expect(answers(page).last()).toContainText("deep");
  await button(page, "Reject").click();
  await link(page, "Trajectory").click();
  await page.getByRole("option", { name: /user <img/ }).click();
  await expect(page.locator(".inspector .output").first()).toHaveText(tags);
  expect([await page.evaluate(() => "ran" in window), neighbour.requests.length]).toEqual([false, 0]);
});
