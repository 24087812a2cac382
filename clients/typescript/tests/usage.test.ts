// Requests, usage and budgets.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { scenario } from "./support.js";

const TODO = { tool: "todo_write", input: { todos: [] } };

scenario("a request is what the model got", async (world) => {
  const session = await (await world.connect()).session();
  await session.run("Hello.");
  const { check, body } = await session.request({ step: 1, wire: true });
  assert.deepEqual([check, body], ["matches", await world.lastRequest()]);
  await assert.rejects(session.request({ step: 2 }), { kind: "not-found" });
});

scenario("usage is priced from the config", async (world) => {
  const prices = { "deepseek-flash": { input: 1000, cacheRead: 0, output: 5000 } };
  writeFileSync("prices.yml", JSON.stringify([{ id: "usage", config: { prices } }]));
  await world.script([[TODO]]);
  const client = await world.connect({ patchFiles: [resolve("prices.yml")] });
  const session = await client.session();
  await session.run("Go on.");
  const costs = (await session.usage()).requests.map(({ spent }) => spent.cost);
  assert.deepEqual(costs, [0.15, 0.15]);
  const rows = (await client.usage({ by: ["model"] })).rows.map(({ model, spent }) => [model, spent.cost]);
  assert.deepEqual(rows, [["deepseek-official/deepseek-flash", 0.3]]);
});

scenario("a budget ends a run until it is raised", async (world) => {
  await world.script([[TODO]]);
  const session = await (await world.connect()).session({ budget: { steps: 1 } });
  await assert.rejects(session.run("Go on."), /budget of 1 step is spent/);
  await session.setBudget({ steps: 5 });
  assert.equal((await session.run("Go on.")).text, "done");
  const budget = (await session.budget()).session;
  assert.deepEqual([budget?.limits, budget?.spent.steps], [{ steps: 5 }, 2]);
});
