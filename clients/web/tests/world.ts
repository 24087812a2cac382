// Each test gets a home, a workspace, a scripted model and a real `dsh web` of its own.

import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { test as base, expect, type Page } from "@playwright/test";
import { type Client, connect } from "../../typescript/src/node";

export { expect };
export const KEY = "sk-test-not-a-real-key";

const REPOSITORY = resolve(import.meta.dirname, "../../..");
export const DSH = resolve(REPOSITORY, process.env.DSH_BIN ?? "target/debug/dsh");
/** With DSH_WEB_PAGE=dist, a change to the page needs no Rust build. */
const PAGE = process.env.DSH_WEB_PAGE ? [`--page=${resolve(process.env.DSH_WEB_PAGE)}`] : [];

async function firstLine(child: ChildProcess): Promise<string> {
  for await (const line of createInterface(child.stdout!)) return line;
  throw new Error(`${child.spawnfile} ended without a word`);
}

export class World {
  /** Not under /tmp, which the sandbox treats apart. */
  readonly root = mkdtempSync("/var/tmp/dshd-test-");
  readonly ws = `${this.root}/project`;
  readonly home = `${this.root}/.dsh`;
  /** The daemon's environment. */
  readonly bare = { PATH: process.env.PATH!, HOME: this.root, DSH_HOME: this.home };
  /** What `dsh web` has besides. */
  readonly env: Record<string, string> = { DEEPSEEK_API_KEY: KEY };
  url = "";
  readonly #model = spawn("python3", [`${REPOSITORY}/tests/sdk/model.py`], { stdio: ["pipe", "pipe", "ignore"] });
  #modelUrl = "";
  #web?: ChildProcess;
  #client?: Client;

  get modelUrl(): string {
    return this.#modelUrl;
  }

  async start(): Promise<void> {
    mkdirSync(this.ws);
    this.env.DEEPSEEK_BASE_URL = this.#modelUrl = await firstLine(this.#model);
    await this.dsh("daemon", "start");
    await this.serve();
  }

  /** Starts `dsh web`, or starts it again on the same port. */
  async serve(): Promise<void> {
    await this.#stopServing();
    const args = ["web", "--no-open", `--port=${this.url ? new URL(this.url).port : 0}`, ...PAGE];
    this.#web = spawn(DSH, args, {
      cwd: this.ws,
      env: { ...this.bare, ...this.env },
      stdio: ["ignore", "pipe", "inherit"],
    });
    this.url = (await firstLine(this.#web)).replace("dsh web: ", "");
  }

  /** The printed URL, with another path. */
  at(path: string): string {
    const url = new URL(path, this.url);
    url.searchParams.set("token", new URL(this.url).searchParams.get("token")!);
    return url.href;
  }

  /** Another client of the same daemon. */
  async client(): Promise<Client> {
    const env = { ...this.bare, ...this.env };
    return (this.#client ??= await connect({
      shared: true,
      dsh: DSH,
      cwd: this.ws,
      env,
      profile: "web",
      attended: true,
    }));
  }

  dsh(...args: string[]) {
    return promisify(execFile)(DSH, args, { cwd: this.ws, env: this.bare });
  }

  /** See tests/sdk/model.py. */
  script(replies: unknown[], child: unknown[] = []) {
    return this.#post("script", { replies, child });
  }

  release() {
    return this.#post("release");
  }

  async lastRequest(): Promise<string> {
    return JSON.stringify(((await this.#post("requests")) as unknown[]).at(-1));
  }

  put(path: string, content: string | Buffer): void {
    mkdirSync(dirname(resolve(this.ws, path)), { recursive: true });
    writeFileSync(resolve(this.ws, path), content);
  }

  read(path: string): string {
    return readFileSync(resolve(this.ws, path), "utf8");
  }

  async stop(): Promise<void> {
    await this.#stopServing();
    await this.#client?.close();
    this.#model.stdin.end();
    await this.dsh("daemon", "stop");
    rmSync(this.root, { recursive: true });
  }

  async #stopServing(): Promise<void> {
    if (this.#web?.kill()) await once(this.#web, "exit");
  }

  async #post(path: string, body: unknown = null): Promise<unknown> {
    return (await fetch(`${this.#modelUrl}/${path}`, { method: "POST", body: JSON.stringify(body) })).json();
  }
}

/** An uncaught error, or anything that the content security policy had to stop, fails a test. */
export const test = base.extend<{ world: World }>({
  world: async ({ context }, use) => {
    const [world, problems] = [new World(), [] as string[]];
    context.on("weberror", (error) => problems.push(String(error.error().stack)));
    context.on("console", (line) => line.text().includes("Content Security Policy") && problems.push(line.text()));
    try {
      await world.start();
      await use(world);
    } finally {
      await world.stop();
    }
    expect(problems).toEqual([]);
  },
});

export const tool = (tool: string, input: object) => ({ tool, input });
export const bash = (command: string, more = {}) => tool("bash", { command, description: "Run", ...more });
export const escalated = (command: string, justification = "It writes outside the workspace.") =>
  bash(command, { sandbox_permissions: "danger-full-access", justification });

export const box = (page: Page) => page.getByRole("textbox", { name: "Message" });
export const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });
export const link = (page: Page, name: string) => page.getByRole("link", { name, exact: true });
export const answers = (page: Page) => page.locator(".entry.answer");
export const sessionOf = (page: Page) => new URL(page.url()).pathname.split("/")[2]!;

export async function say(page: Page, text: string, key = "Enter"): Promise<void> {
  await box(page).fill(text);
  await box(page).press(key);
  await expect(box(page)).toHaveValue("");
}

/** Says something, and waits until the turn is over. */
export async function turn(page: Page, text: string): Promise<void> {
  await say(page, text);
  await expect(page.locator(".bubble:not(.queued)").last()).toHaveText(text);
  await expect(page.locator(".entry.end.last")).toBeAttached();
  await expect(button(page, "Stop")).toBeHidden();
}
