// The client, whatever its transport.

import type { Handlers } from "./answers.js";
import { retrying } from "./errors.js";
import { Hub, type Observers } from "./hub.js";
import type { Call, Dial } from "./link.js";
import type { Limits, UsageReport, UsageTable } from "./protocol.js";
import type { Result } from "./run.js";
import { type Prompt, Session } from "./session.js";
import { type EventOptions, Stream } from "./stream.js";
import { byName, type Tool } from "./tools.js";

export interface SessionOptions {
  cwd?: string;
  provider?: string;
  model?: string;
  reasoningEffort?: string;
  maxTokens?: number;
  /** `read-only`, `workspace-write`, `danger-full-access`, or a preset from the config. */
  permission?: string;
  /** Limits for the session with its subagents. */
  budget?: Limits;
  /** Patch entries, applied after every other layer. */
  patch?: object[];
  tools?: Tool[];
}

export interface RunOptions extends SessionOptions {
  signal?: AbortSignal;
}

/** The session options among these are defaults for new sessions. */
export interface ClientOptions extends SessionOptions, Handlers, Observers {
  /** `sdk` unless given. */
  profile?: string;
  patchFiles?: string[];
  /** The environment of the sessions. It is never written to disk. */
  env?: Record<string, string>;
}

export class Client {
  readonly #hub: Hub;
  readonly #options: ClientOptions;

  private constructor(hub: Hub, options: ClientOptions) {
    [this.#hub, this.#options] = [hub, options];
  }

  /** Connects over a transport of your own. */
  static async open(dial: Dial, options: ClientOptions = {}): Promise<Client> {
    const { cwd, env, profile = "sdk", patchFiles } = options;
    const hub = new Hub(dial, { cwd, env, profile, patchFiles }, options);
    await hub.connect();
    return new Client(hub, options);
  }

  /** Runs a task in a new session. */
  async run(prompt: Prompt, options: RunOptions = {}): Promise<Result> {
    const session = await this.session(options);
    try {
      return await session.run(prompt, options);
    } finally {
      await session.detach();
    }
  }

  async session(options: SessionOptions = {}): Promise<Session> {
    const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
    const chosen: ClientOptions = { ...this.#options, ...given };
    const { provider, model, reasoningEffort, maxTokens, permission, budget } = chosen;
    const [tools, patch] = [byName(chosen.tools), [...(chosen.patch ?? [])]];
    if (chosen.onQuestion && !chosen.profile) patch.unshift({ id: "tool-ask-user", disabled: false });
    const settings = { cwd: options.cwd, provider, model, reasoningEffort, maxTokens, patch };
    const { sessionId } = await this.call("session/create", settings);
    if (permission) await this.call("session/configure", { sessionId, permission });
    if (budget) await this.call("budget/set", { sessionId, limits: budget, merge: true });
    return Session.open(this.#hub, sessionId, tools);
  }

  /** Goes on with a stored session, or joins a live one. */
  async resume(sessionId: string, { tools = this.#options.tools }: { tools?: Tool[] } = {}): Promise<Session> {
    return Session.open(this.#hub, sessionId, byName(tools));
  }

  /** Reads an exported file into a new session of this client's workspace. */
  async importSession(path: string, options: { tools?: Tool[] } = {}): Promise<Session> {
    return this.resume((await this.call("session/import", { path })).sessionId, options);
  }

  /** Watches any session without loading it. */
  events(sessionId: string, options: EventOptions = {}): Promise<Stream> {
    const hub = this.#hub;
    return Stream.open(sessionId, options, async () => ({ link: await hub.connect(), feed: hub.feed(sessionId) }));
  }

  /** Ends your streams of a session, and has the runtime send no more of it. */
  detach(sessionId: string): Promise<void> {
    return this.#hub.detach(sessionId);
  }

  /** Tokens and cost of all stored sessions: `await client.usage({ by: ["day", "model"] })`. */
  usage(report: UsageReport = {}): Promise<UsageTable> {
    return this.call("usage/report", report);
  }

  /** Any method of the protocol: `await client.call("session/list", {})`. */
  readonly call: Call = async (method, params) => (await retrying(() => this.#hub.connect())).call(method, params);

  /** Ends a private runtime. On the shared daemon, turns go on. */
  close(): Promise<void> {
    return this.#hub.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
