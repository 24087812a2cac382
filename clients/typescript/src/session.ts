// A session that this client drives.

import { type Decision, outcome } from "./answers.js";
import { ignoreRefusal, retrying } from "./errors.js";
import { detached, type Driven, type Hub } from "./hub.js";
import type { Call, Link } from "./link.js";
import type { Answer, Block, Budgets, Delivery, Limits, LogRequest, SentRequest, SessionUsage } from "./protocol.js";
import type * as protocol from "./protocol.js";
import { type Result, Run } from "./run.js";
import { type EventOptions, type Reach, Stream } from "./stream.js";
import type { Tool } from "./tools.js";

/** An image's `data` is base64. */
export type Prompt = string | ({ type: "text"; text: string } | { type: "image"; data: string; mimeType: string })[];

type Options<Params> = Partial<Omit<Params, "sessionId">>;

/** @internal `randomUUID` would need an HTTPS page. */
export const newId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(16)).join("-");

export class Session {
  readonly #hub: Hub;
  readonly #driven: Driven;

  private constructor(
    hub: Hub,
    readonly id: string,
    tools: ReadonlyMap<string, Tool>,
  ) {
    [this.#hub, this.#driven] = [hub, { tools }];
  }

  /** @internal */
  static async open(hub: Hub, id: string, tools: ReadonlyMap<string, Tool>): Promise<Session> {
    if (hub.sessions.has(id)) await hub.detach(id);
    const session = new Session(hub, id, tools);
    hub.sessions.set(id, session.#driven);
    await retrying(session.#reach).catch(async (error: unknown) => {
      await session.detach();
      throw error;
    });
    return session;
  }

  /** Runs a task to its end. If `signal` fires, the turn is cancelled and this throws the signal's reason. */
  async run(prompt: Prompt, { signal }: { signal?: AbortSignal } = {}): Promise<Result> {
    signal?.throwIfAborted();
    const run = await this.start(prompt);
    const cancel = () => void this.cancel().catch(ignoreRefusal);
    if (signal?.aborted) cancel();
    signal?.addEventListener("abort", cancel);
    try {
      return await run.result();
    } finally {
      signal?.removeEventListener("abort", cancel);
      signal?.throwIfAborted();
    }
  }

  /** Returns once the prompt is on disk. It waits its turn if the session is busy. */
  async start(prompt: Prompt): Promise<Run> {
    const stream = await this.events({ after: "now" });
    try {
      return new Run(this.id, await this.#prompt(prompt, "queue"), stream);
    } catch (error) {
      await stream.return();
      throw error;
    }
  }

  /** Gives the running turn a message before its next step. An idle session starts a turn. */
  async steer(prompt: Prompt): Promise<void> {
    await this.#prompt(prompt, "steer");
  }

  /** Aborts the running turn and drops the prompts that wait behind it. */
  async cancel({ keepQueued = false } = {}): Promise<void> {
    await this.#call("session/cancel", { sessionId: this.id, keepQueued });
  }

  /** As `Client.events`, and it brings back this session's tools after a restart. */
  events(options: EventOptions = {}): Promise<Stream> {
    return Stream.open(this.id, options, this.#reach);
  }

  /** A new session with the same tools, and the history up to the event `through` or the last finished turn. */
  async fork({ through }: { through?: number } = {}): Promise<Session> {
    const { sessionId } = await this.#call("session/fork", { sessionId: this.id, throughSeq: through });
    return Session.open(this.#hub, sessionId, this.#driven.tools);
  }

  /** What the model was sent for a step, the last unless given. Its `check` says whether the digest matches. */
  request(which: Omit<LogRequest, "sessionId"> = {}): Promise<SentRequest> {
    return this.#call("log/request", { ...which, sessionId: this.id });
  }

  /** Tokens and cost, with those of subagents, and request by request. */
  usage(): Promise<SessionUsage> {
    return this.#call("usage/session", { sessionId: this.id });
  }

  /** This session's limits and the day's, and how much of them is spent. */
  budget(): Promise<Budgets> {
    return this.#call("budget/get", { sessionId: this.id });
  }

  /** Replaces the limits of this session with its subagents. Without any, those of the config hold again. */
  async setBudget(limits?: Limits): Promise<void> {
    await this.#call("budget/set", { sessionId: this.id, limits });
  }

  /** The points to go back to. */
  async turns(): Promise<protocol.TurnInfo[]> {
    return (await this.#call("session/turns", { sessionId: this.id })).turns;
  }

  /** What this session changed in its workspace. */
  diff(options: Options<protocol.SessionDiff> = {}): Promise<protocol.Diff> {
    return this.#call("session/diff", { ...options, sessionId: this.id });
  }

  /** Goes back to before a turn, or the last. Without `apply` it is a preview. Resume the result's `sessionId`. */
  rewind(options: Options<protocol.SessionRewind> = {}): Promise<protocol.Rewound> {
    return this.#call("session/rewind", { ...options, sessionId: this.id });
  }

  undoRewind(options: Options<protocol.SessionRewindUndo> = {}): Promise<protocol.Rewound> {
    return this.#call("session/rewind/undo", { ...options, sessionId: this.id });
  }

  /** Runs the recorded answers against real tools in a scratch copy, up to the first `divergence`. */
  replay(options: Options<protocol.SessionReplay> = {}): Promise<protocol.Replayed> {
    return this.#call("session/replay", { ...options, sessionId: this.id });
  }

  /** Runs one turn under two plugin trees, each in its own copy of the workspace. */
  compare(
    variants: [protocol.Variant, protocol.Variant],
    options: Options<Omit<protocol.SessionCompare, "variants">> = {},
  ): Promise<protocol.Compared> {
    return this.#call("session/compare", { ...options, variants, sessionId: this.id });
  }

  /** Writes this session and its checkpoints to a new file. A relative path starts in the client's `cwd`. */
  export(path: string): Promise<protocol.Exported> {
    return this.#call("session/export", { sessionId: this.id, path });
  }

  /** Answers an `approval/asked`. */
  async approve(approvalId: string, decision: Decision): Promise<void> {
    await this.#call("approval/respond", { sessionId: this.id, approvalId, outcome: outcome(decision) });
  }

  /** Answers a `question/asked`. Without answers, it declines. */
  async answer(questionId: string, answers?: Answer[]): Promise<void> {
    await this.#call("question/respond", { sessionId: this.id, questionId, answers });
  }

  /** Takes your tools and handlers off the session, and ends your streams of it. Its turn goes on. */
  async detach(): Promise<void> {
    if (this.#hub.sessions.get(this.id) === this.#driven) await this.#hub.detach(this.id);
  }

  async #prompt(prompt: Prompt, delivery: Delivery): Promise<string> {
    const contentBlocks = (typeof prompt === "string" ? [{ type: "text", text: prompt }] : prompt) as Block[];
    // A session takes each id once, so sending it again is harmless.
    const messageId = newId();
    await retrying(() => this.#call("session/prompt", { sessionId: this.id, contentBlocks, delivery, messageId }));
    return messageId;
  }

  readonly #call: Call = async (method, params) => (await retrying(this.#reach)).link.call(method, params);

  readonly #reach: Reach = async () => {
    const [link, driven] = [await this.#hub.connect(), this.#driven];
    if (this.#hub.sessions.get(this.id) !== driven) throw detached(this.id);
    if (driven.opening?.link !== link) driven.opening = { link, done: this.#load(link) };
    await driven.opening.done;
    return { link, feed: this.#hub.feed(this.id) };
  };

  async #load(link: Link): Promise<void> {
    try {
      const { warnings = [] } = await link.call("session/resume", { sessionId: this.id });
      for (const warning of warnings) console.warn(`dshd: ${warning}`);
      await this.#hub.hearPending(link);
      const tools = Array.from(this.#driven.tools.values(), (tool) => tool.declaration);
      if (tools.length) await link.call("plugin/attach", { sessionId: this.id, pluginId: this.id, tools });
    } catch (error) {
      if (this.#driven.opening?.link === link) delete this.#driven.opening;
      throw error;
    }
  }
}
