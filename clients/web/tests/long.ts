// A long session, made by repeating a turn that really ran.

import type { protocol } from "dshd/browser";
import { bash, type World } from "./world";

const ANSWER = "This is **answer N**, with `code` and a list:\n\n- one\n- two\n\n```rust\nfn main() {}\n```";

/** Gives the number of turns. Each has the prompt `Task N`. */
export async function longSession(world: World, sessionId: string, size: number): Promise<number> {
  const client = await world.client();
  const session = await client.session();
  await session.run("Begin");
  const start = (await client.call("session/history", { sessionId: session.id })).events;
  await world.script([["Let me look.", bash("seq 40")], [bash("ls -a /")], [ANSWER]]);
  await session.run("Task N");
  const { events } = await client.call("session/history", { sessionId: session.id, afterSeq: start.length - 1 });

  const header = { type: "session", version: 4, id: sessionId, createdAt: Date.now(), cwd: world.ws };
  const lines = [header, ...start].map((line) => JSON.stringify(line));
  const span = events.at(-1)!.time - events[0]!.time + 1;
  let turn = 1;
  while (lines.length <= size) {
    const [shift, id] = [(turn - 1) * events.length, `${++turn}`];
    for (const event of events) {
      const sourceEventSeqs = event.sourceEventSeqs?.map((seq) => seq + shift);
      const moved: protocol.Event = {
        ...event,
        seq: event.seq + shift,
        time: event.time + turn * span,
        sourceEventSeqs,
      };
      const line = JSON.stringify(moved)
        .replaceAll('"turn":2', `"turn":${id}`)
        .replace(/(Task|answer) N/g, `$1 ${id}`);
      lines.push(line.replace(/"(id|callId|toolCallId)":"/g, `$&${id}-`));
    }
  }
  // It is laid down as one of upstream's logs, which need no compression. The first write copies it into our format.
  world.put(`${world.home}/sessions/project/${sessionId}/session.v4.jsonl`, `${lines.join("\n")}\n`);
  await client.call("session/rename", { sessionId, title: "A long session" });
  await client.call("session/close", { sessionId });
  return turn;
}
