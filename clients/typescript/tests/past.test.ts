// Rewinding, replaying, comparing and moving sessions.

import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { scenario } from "./support.js";

const bash = (command: string) => [{ tool: "bash", input: { command, description: "Run" } }];
const paths = ({ changes }: { changes: { path: string }[] }) => changes.map((change) => change.path);

scenario("a turn is shown, rewound and brought back", async (world) => {
  await world.script([bash("echo A > a.txt")]);
  const client = await world.connect();
  const session = await client.session();
  await session.run("Write a.txt");
  assert.equal((await session.turns())[0]?.prompt, "Write a.txt");
  assert.deepEqual(paths(await session.diff()), ["a.txt"]);
  assert.deepEqual([(await session.rewind()).applied, existsSync("a.txt")], [false, true]);
  const fork = await client.resume((await session.rewind({ turn: 1, apply: true })).sessionId);
  assert.deepEqual([await fork.turns(), existsSync("a.txt")], [[], false]);
  assert.equal((await fork.undoRewind({ apply: true })).sessionId, session.id);
  assert.equal(readFileSync("a.txt", "utf8"), "A\n");
  await assert.rejects(session.rewind({ turn: 7 }), /has no turn 7/);
});

scenario("a session is exported, replayed and compared", async (world) => {
  await world.script([bash("echo A > a.txt"), ["Done."], bash("echo B > b.txt"), ["Left."], ["Right."]]);
  const client = await world.connect();
  const session = await client.session();
  await session.run("Write");
  const { path } = await session.export("../one.dsh");
  const { toolCalls, divergence } = await (await client.importSession(path)).replay();
  assert.deepEqual([toolCalls, divergence], [1, undefined]);
  const { runs } = await session.compare([{}, { patch: [{ id: "tool-bash", disabled: true }] }]);
  assert.deepEqual(
    runs.map((run) => [run.answer, paths(run)]),
    [
      ["Left.", ["b.txt"]],
      ["Right.", []],
    ],
  );
  assert.deepEqual(readdirSync("."), ["a.txt"]);
});
