// Each test gets a home, a workspace and a scripted model of its own, and the real runtime that DSH_BIN names.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { promisify } from "node:util";
import { type Client, connect, type ConnectOptions, type Item } from "dshd";

const { PATH, DSH_BIN = "dsh", DSH_TEST_MODEL = "" } = process.env;

export const CANCELLED = { kind: "aborted", reason: { kind: "user" } };

interface Request {
  model: string;
  messages: unknown;
  tools: { name: string; description: string; input_schema: unknown }[];
}

export class World {
  readonly cleanups: (() => unknown)[] = [];

  constructor(readonly url: string) {}

  script(replies: unknown[], child: unknown[] = []) {
    return this.#post("script", { replies, child });
  }

  release() {
    return this.#post("release");
  }

  async lastRequest(): Promise<Request> {
    return ((await this.#post("requests")) as Request[]).at(-1)!;
  }

  async lastMessages(): Promise<string> {
    return JSON.stringify((await this.lastRequest()).messages);
  }

  async connect(options?: ConnectOptions): Promise<Client> {
    const client = await connect(options);
    this.cleanups.push(() => client.close());
    return client;
  }

  /** Starts `dsh web`. `drop` closes the WebSockets that were opened since. */
  async web(): Promise<{ url: string; drop: () => void }> {
    const server = spawn(DSH_BIN, ["web", "--port=0", "--no-open"], { stdio: ["ignore", "pipe", "inherit"] });
    const [Standard, sockets] = [WebSocket, [] as WebSocket[]];
    globalThis.WebSocket = new Proxy(Standard, {
      construct: (_, [url]: [string]) => sockets[sockets.push(new Standard(url)) - 1]!,
    });
    this.cleanups.push(async () => {
      globalThis.WebSocket = Standard;
      server.kill();
      await once(server, "exit");
    });
    const [line] = (await once(createInterface(server.stdout), "line")) as [string];
    return { url: line.replace("dsh web: ", ""), drop: () => sockets.splice(0).forEach((socket) => socket.close()) };
  }

  async #post(path: string, body: unknown = null): Promise<unknown> {
    return (await fetch(`${this.url}/${path}`, { method: "POST", body: JSON.stringify(body) })).json();
  }
}

export function scenario(name: string, body: (world: World) => Promise<void>): void {
  void test(name, { timeout: 120_000 }, async (context) => {
    const model = spawn("python3", [DSH_TEST_MODEL], { stdio: ["pipe", "pipe", "ignore"] });
    const [url] = (await once(createInterface(model.stdout), "line")) as [string];
    const [world, root] = [new World(url), mkdtempSync(`${tmpdir()}/dshd-test-`)];
    for (const variable of Object.keys(process.env)) Reflect.deleteProperty(process.env, variable);
    const own = { HOME: root, DSH_HOME: `${root}/home`, DEEPSEEK_BASE_URL: url, DEEPSEEK_API_KEY: "test" };
    Object.assign(process.env, { PATH, DSH_BIN, ...own });
    mkdirSync(`${root}/ws`);
    process.chdir(`${root}/ws`);
    context.after(async () => {
      for (const cleanup of world.cleanups.reverse()) await cleanup();
      model.stdin.end();
      await dsh("daemon", "stop");
      process.chdir("/");
      rmSync(root, { recursive: true });
    });
    await body(world);
  });
}

export function dsh(...args: string[]) {
  return promisify(execFile)(DSH_BIN, args);
}

export async function example(name: string, typed = ""): Promise<string> {
  const running = promisify(execFile)(process.execPath, [`${import.meta.dirname}/../examples/${name}.js`, "Go"]);
  running.child.stdin?.end(typed);
  return (await running).stdout;
}

export function escalated(command: string) {
  const ask = { sandbox_permissions: "danger-full-access", justification: "Needed." };
  return { tool: "bash", input: { command, description: "Run", ...ask } };
}

/** Reads through the first item of a type, or else to the end. */
export async function through(items: AsyncIterator<Item, undefined>, type?: Item["type"]): Promise<Item[]> {
  const seen: Item[] = [];
  for (let next = await items.next(); !next.done; next = await items.next()) {
    seen.push(next.value);
    if (next.value.type === type) break;
  }
  return seen;
}

export const durable = (items: Item[]) => items.filter((item) => "seq" in item);
export const text = (items: Item[]) => items.map((item) => (item.type === "delta" ? item.text : "")).join("");

export async function killRuntime(client: Client): Promise<void> {
  process.kill((await client.call("daemon/status", {})).pid, "SIGKILL");
}
