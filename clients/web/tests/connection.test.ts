import { dirname } from "node:path";
import type { Page, WebSocketRoute } from "@playwright/test";
import { answers, bash, box, DSH, expect, KEY, say, test, turn } from "./world";

/** Stands between the page and its server. */
async function lineOf(page: Page) {
  const sockets: WebSocketRoute[] = [];
  const line = {
    isDown: false,
    cut: () => Promise.all(sockets.splice(0).map((socket) => socket.close())),
    /** The page hears no more on this connection. */
    deafen: () => sockets.at(-1)!.onMessage(() => {}),
  };
  await page.routeWebSocket(
    /token/,
    (socket) => void (line.isDown ? socket.close() : sockets.push(socket, socket.connectToServer())),
  );
  return line;
}

test("a dropped socket loses and repeats nothing", async ({ page, world }) => {
  const line = await lineOf(page);
  await world.script([["One ", null, "two ", null, "three."], ["Unseen."]]);
  await page.goto(world.url);
  await say(page, "Go");
  await expect(answers(page)).toHaveText(["One"]);
  await line.cut();
  await world.release();
  await expect(answers(page)).toHaveText(["One two"]);

  line.isDown = true;
  await line.cut();
  await expect(page.getByText("Connection lost")).toBeVisible();
  await world.release();
  const client = await world.client();
  await (await client.resume((await client.call("session/list", {})).sessions[0]!.sessionId)).run("Meanwhile");
  await (await client.session()).run("Another");
  line.isDown = false;
  await expect(answers(page)).toHaveText(["One two three.", "Unseen."]);
  await expect(page.locator(".bubble")).toHaveText(["Go", "Meanwhile"]);
  await expect(page.locator(".sessions a")).toHaveText([/^Another/, /^Go/]);
});

test("a session that starts while the list is on its way stays in the list", async ({ page, world }) => {
  const held = Promise.withResolvers<() => void>();
  await page.routeWebSocket(/token/, (socket) =>
    socket.connectToServer().onMessage((message) => {
      if (message.includes('"sessions":[]')) held.resolve(() => socket.send(message));
      else socket.send(message);
    }),
  );
  await page.goto(world.url);
  const deliver = await held.promise;
  await (await (await world.client()).session()).run("Theirs");
  await turn(page, "Mine");
  deliver();
  await expect(page.locator(".sessions a")).toHaveText([/^Mine/, /^Theirs/]);
});

test("the page goes on after the daemon restarts or is killed", async ({ page, world }) => {
  await world.script([["First."], ["Second."], ["Cut", null], ["Fourth."]]);
  await page.goto(world.url);
  await turn(page, "One");
  await world.dsh("daemon", "restart");
  await turn(page, "Two");
  await say(page, "Three");
  await expect(answers(page).last()).toHaveText("Cut");
  process.kill((JSON.parse((await world.dsh("daemon", "status", "--json")).stdout) as { pid: number }).pid, "SIGKILL");
  await expect(page.getByRole("log")).toContainText("The turn was interrupted.");
  await turn(page, "Four");

  await expect(page.locator(".bubble")).toHaveText(["One", "Two", "Three", "Four"]);
  const shown = await page.locator(".entry").allTextContents();
  await page.reload();
  await expect(page.locator(".entry")).toHaveText(shown);
});

test("a prompt whose receipt is lost to a drop or a reload is taken once", async ({ page, world }) => {
  const line = await lineOf(page);
  const sayUnconfirmed = async (text: string) => {
    line.deafen();
    await box(page).fill(text);
    await box(page).press("Enter");
    await expect.poll(() => world.lastRequest()).toContain(text);
  };
  await page.goto(world.url);
  await turn(page, "One");
  await sayUnconfirmed("Dropped");
  await line.cut();
  await expect(box(page)).toHaveValue("");

  await sayUnconfirmed("Reloaded");
  await page.reload();
  await expect(box(page)).toHaveValue("Reloaded");
  await box(page).press("Enter");
  await expect(box(page)).toHaveValue("");
  await turn(page, "One");
  await expect(page.locator(".bubble")).toHaveText(["One", "Dropped", "Reloaded", "One"]);
});

test("sessions get the environment of dsh web, and the page never does", async ({ page, world }) => {
  Object.assign(world.env, { SHOWN: "from-web", HIDDEN: "never-in-the-page" });
  await world.serve();
  let traffic = "";
  page.on("websocket", (socket) => {
    socket.on("framesent", ({ payload }) => (traffic += payload.toString()));
    socket.on("framereceived", ({ payload }) => (traffic += payload.toString()));
  });
  await world.script([[bash("echo $SHOWN")]]);
  await page.goto(world.url);
  await turn(page, "Go");
  await page.goto(world.at("/settings"));
  await expect(page.getByText("Key from the environment")).toBeVisible();
  expect(traffic).toContain("from-web");
  expect(traffic).not.toMatch(new RegExp(`${KEY}|never-in-the-page`));
});

test("a prompt that is refused stays in the box, with the reason", async ({ page, world }) => {
  await page.goto(world.url);
  await page.getByLabel("Workspace").fill("~/missing");
  await box(page).fill("Keep me");
  await box(page).press("Enter");
  await expect(page.locator(".toast")).toContainText(`${world.root}/missing`);
  await page.reload();
  await expect(box(page)).toHaveValue("Keep me");
  await expect(page.getByText("No sessions yet")).toBeVisible();
});

test("with a remote daemon, sessions start in the directory there and get no key from here", async ({
  page,
  world,
}) => {
  // Stands in for ssh: it runs its last argument.
  world.put("../far/ssh", `for script; do :; done; PATH=${dirname(DSH)}:$PATH exec sh -c "$script"`);
  Object.assign(world.env, { DSH_REMOTE: `host:${world.root}/far`, DSH_SSH_COMMAND: `sh ${world.root}/far/ssh` });
  await world.serve();
  await page.goto(world.url);
  await say(page, "Go");
  await expect(page.getByRole("log")).toContainText("MISSING_CREDENTIAL");
  await expect(page.locator(".top-bar")).toContainText(`${world.root}/far`);
});
