// Events and deltas come once and in order, whatever happens.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { Client, connectWebSocket, type protocol } from "dshd/browser";
import { show } from "../examples/page.js";
import { dsh, durable, killRuntime, scenario, text, through } from "./support.js";

scenario("a watcher misses nothing across a restart", async (world) => {
  const [driver, watcher] = [await world.connect({ shared: true }), await world.connect({ shared: true })];
  const session = await driver.session();
  const events = await watcher.events(session.id);
  await session.run("One");
  const seen = await through(events, "turn/start");
  await dsh("daemon", "restart");
  await session.run("Two");
  seen.push(...(await through(events, "turn/end")), ...(await through(events, "turn/end")));
  const log = (await driver.call("session/history", { sessionId: session.id })).events;
  assert.deepEqual(durable(seen), log);
  assert.deepEqual(await through(await watcher.events(session.id, { after: 2, follow: false })), log.slice(3));
});

for (const shared of [false, true]) {
  scenario(`a crash fails the run and the session goes on (shared: ${shared})`, async (world) => {
    await world.script([["Half", null]]);
    const client = await world.connect({ shared, model: "chosen" });
    const session = await client.session();
    const run = await session.start("Go");
    await through(run, "delta");
    await killRuntime(client);
    await assert.rejects(run.result(), { name: "RunError", message: /interrupted/ });
    assert.equal((await session.run("Go on")).text, "done");
    assert.equal((await world.lastRequest()).model, "chosen");
  });
}

scenario("a reader that joins mid-answer gets all of it, and can break off and go on", async (world) => {
  await world.script([["one ", null, "two"]]);
  const [client, other] = [await world.connect({ shared: true }), await world.connect({ shared: true })];
  const session = await client.session();
  await through(await session.start("Go"), "delta");
  const [near, far] = [await client.events(session.id), await other.events(session.id)];
  assert.deepEqual([text(await through(near, "delta")), text(await through(far, "delta"))], ["one ", "one "]);
  await far.return();
  assert.deepEqual((await through(far, "status")).at(-1), { type: "status", status: "running", outstanding: false });
  await world.release();
  assert.deepEqual([text(await through(near, "turn/end")), text(await through(far, "turn/end"))], ["two", "two"]);
});

scenario("a reader that joins while an event is on its way gets the status after it", async (world) => {
  await world.script([["Busy", null]]);
  const client = await world.connect({ shared: true });
  const session = await client.session();
  await through(await session.start("Go"), "delta");
  // This blocks, so the client has yet to read the event.
  execFileSync(process.env.DSH_BIN ?? "dsh", ["sessions", "rename", session.id, "Named"]);
  const events = await client.events(session.id, { after: "now" });
  await world.release();
  const seen = await through(events, "status");
  assert.deepEqual(
    seen.map(({ type }) => type),
    ["delta", "session/title", "status"],
  );
  assert.deepEqual(seen.at(-1), { type: "status", status: "running", outstanding: false });
});

scenario("a reader that starts after an answer that is still on its way gets none of its text", async (world) => {
  await world.script([["Old"], ["New"]]);
  const client = await world.connect({ shared: true });
  const session = await client.session();
  // These block, so the client has yet to read the turn.
  const blocking = (...args: string[]) => execFileSync(process.env.DSH_BIN ?? "dsh", args, { encoding: "utf8" });
  blocking("headless", "--session-id", session.id, "One");
  const { seq } = JSON.parse(blocking("log", "tail", "--json", "-n1", session.id)) as protocol.Event;
  const events = await client.events(session.id, { after: seq });
  await session.run("Two");
  assert.equal(text(await through(events, "turn/end")), "New");
});

scenario("a long reply comes whole, and a reader that stalls catches up from the log", async (world) => {
  const words = Array.from({ length: 50_000 }, (_, number) => `${number} `);
  await world.script([words]);
  // The daemon merges deltas. Apart, they are more than may wait for a reader.
  const split = (line: string) => {
    const frame = JSON.parse(line) as protocol.Notification;
    if (frame.method !== "session.delta") return [line];
    return Array.from(frame.params.text.match(/.{1,4}/g) ?? [], (text) =>
      JSON.stringify({ ...frame, params: { ...frame.params, text } }),
    );
  };
  const { url } = await world.web();
  const client = await Client.open((receive, ended) => {
    const socket = new WebSocket(url.replace("http", "ws"));
    const opened = new Promise((resolve) => (socket.onopen = resolve));
    socket.onmessage = ({ data }) => split(data as string).forEach(receive);
    socket.onclose = () => ended("");
    return { send: (message) => void opened.then(() => socket.send(message)), close: () => socket.close() };
  });
  world.cleanups.push(() => client.close());
  const session = await client.session();
  const stalled = await session.events();
  assert.equal(text(await through(await session.start("Go"))), words.join(""));
  const seen = await through(stalled, "turn/end");
  assert.ok(text(seen).length < words.join("").length);
  assert.deepEqual(durable(seen), (await client.call("session/history", { sessionId: session.id })).events);
});

scenario("a replay spans many pages", async (world) => {
  const client = await world.connect();
  const { id: sessionId } = await client.session();
  await Promise.all(
    Array.from({ length: 4100 }, (_, at) => client.call("session/rename", { sessionId, title: `${at}` })),
  );
  const { events } = await client.call("session/history", { sessionId, limit: 10_000 });
  assert.ok(events.length >= 4100);
  assert.deepEqual(await through(await client.events(sessionId, { follow: false })), events);
});

scenario("a WebSocket that drops mid-answer repeats no text", async (world) => {
  await world.script([["é😀 ", null, "two"]]);
  const web = await world.web();
  const client = await connectWebSocket(web.url);
  world.cleanups.push(() => client.close());
  const session = await client.session();
  const [events, run] = [await session.events(), await session.start("Go")];
  const seen = await through(events, "delta");
  web.drop();
  seen.push(...(await through(events, "status")));
  await world.release();
  seen.push(...(await through(events, "turn/end")));
  assert.equal(text(seen), "é😀 two");
  assert.deepEqual(durable(seen), (await client.call("session/history", { sessionId: session.id })).events);
  assert.equal((await run.result()).text, "é😀 two");
});

scenario("a run still waits for its subagent after a lost connection", async (world) => {
  const delegate = { tool: "subagent", input: { description: "Help", prompt: "Help." } };
  await world.script([[delegate], ["Waiting"], ["Heard"]], [[null, "Found"]]);
  const web = await world.web();
  const client = await connectWebSocket(web.url);
  world.cleanups.push(() => client.close());
  const session = await client.session();
  const run = await session.start("Go");
  await through(run, "turn/end");
  web.drop();
  const result = run.result();
  const status = await through(await session.events({ after: "now" }), "status");
  assert.deepEqual(status, [{ type: "status", status: "idle", outstanding: true }]);
  await world.release();
  assert.equal((await result).text, "Heard");
});

scenario("a WebSocket with a wrong token or no server fails at once", async (world) => {
  const { url } = await world.web();
  await assert.rejects(connectWebSocket(`${url}0`), { kind: "unavailable" });
  await world.cleanups.pop()?.();
  await assert.rejects(connectWebSocket(url), { kind: "unavailable" });
});

scenario("observers hear of other clients' sessions and of a lost connection", async (world) => {
  const [web, heard] = [await world.web(), new EventEmitter()];
  const [changed, lost] = [once(heard, "session.changed"), once(heard, "lost")];
  const client = await connectWebSocket(web.url, {
    onNotification: ({ method, params }) => heard.emit(method, params),
    onDisconnect: () => heard.emit("lost"),
  });
  world.cleanups.push(() => client.close());
  await client.call("session/watch", {});
  const { id } = await (await world.connect({ shared: true })).session();
  assert.deepEqual(await changed, [{ sessionId: id, change: "created" }]);
  const events = await client.events(id);
  await client.detach(id);
  await assert.rejects(through(events), { kind: "closed" });
  web.drop();
  await lost;
});

scenario("the page example", async (world) => {
  await world.script([["<b>", "Hi"]]);
  let shown = "";
  await show((await world.web()).url, "Go", { append: (piece: string) => (shown += piece) });
  assert.equal(shown, "<b>Hi");
});
