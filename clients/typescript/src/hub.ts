// What a client's sessions share: the connection, made again when it is needed, and the routing of what it brings.

import { Answerer, type Handlers } from "./answers.js";
import { DshError, ignoreRefusal, isKind } from "./errors.js";
import { type Dial, type Incoming, Link } from "./link.js";
import type { Initialize, Notification } from "./protocol.js";
import { Feed } from "./stream.js";
import type { Tool } from "./tools.js";

const PROTOCOL_VERSION = 1;

/** A session that this client drives. */
export interface Driven {
  readonly tools: ReadonlyMap<string, Tool>;
  /** The connection that has it loaded and its tools attached, or is getting it so. */
  opening?: { link: Link; done: Promise<void> };
}

export interface Observers {
  /** Hears every notification, such as the `session.changed` that `session/watch` asks for. */
  onNotification?: (notification: Notification) => void;
  /** The connection has ended, and its `session/watch` with it. The next call makes a new one. */
  onDisconnect?: () => void;
}

export class Hub {
  readonly sessions = new Map<string, Driven>();
  /** The parent of each running subagent that the connection follows. */
  readonly #parents = new Map<string, string>();
  readonly #feeds = new Map<string, Feed>();
  readonly #answerer: Answerer;
  readonly #observers: Observers;
  readonly #dial: Dial;
  readonly #hello: Initialize;
  #current?: { link: Link; initialized: Promise<unknown> };
  #hasConnected = false;
  #isClosed = false;

  constructor(dial: Dial, settings: Initialize, handlers: Handlers & Observers) {
    this.#answerer = new Answerer(handlers);
    this.#observers = handlers;
    this.#dial = dial;
    this.#hello = {
      protocolVersion: PROTOCOL_VERSION,
      client: { name: "dshd-typescript" },
      capabilities: { approvals: this.#answerer.isPresent },
      ...settings,
    };
  }

  async connect(): Promise<Link> {
    if (this.#isClosed) throw new DshError("closed", "the client is closed");
    if (!this.#current?.link.isOpen) {
      const link = new Link(this.#dial, this.#receive.bind(this), this.#lost.bind(this));
      this.#current = { link, initialized: link.call("initialize", this.#hello) };
    }
    const { link, initialized } = this.#current;
    try {
      await initialized;
    } catch (error) {
      await link.close();
      throw isKind(error, "disconnected") && !this.#hasConnected ? new DshError("unavailable", error.message) : error;
    }
    this.#hasConnected = true;
    return link;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#current?.link.close();
  }

  feed(sessionId: string): Feed {
    let feed = this.#feeds.get(sessionId);
    if (!feed) this.#feeds.set(sessionId, (feed = new Feed()));
    return feed;
  }

  async detach(sessionId: string): Promise<void> {
    const { opening, tools } = this.sessions.get(sessionId) ?? {};
    this.sessions.delete(sessionId);
    this.#feeds.get(sessionId)?.cutAll(detached(sessionId));
    this.#feeds.delete(sessionId);
    await this.#current?.link.call("session/unsubscribe", { sessionId }).catch(ignoreRefusal);
    if (tools?.size) await opening?.link.call("plugin/detach", { pluginId: sessionId }).catch(ignoreRefusal);
  }

  /** Takes up the approvals and questions that were asked while this client was not listening. */
  async hearPending(link: Link): Promise<void> {
    if (!this.#answerer.isPresent) return;
    for (const { sessionId, event } of (await link.call("approval/list", {})).pending) {
      if (this.#owns(sessionId)) this.#answerer.hear(link, sessionId, event);
    }
  }

  #owns(sessionId: string): boolean {
    const parent = this.#parents.get(sessionId);
    return this.sessions.has(sessionId) || (parent !== undefined && this.#owns(parent));
  }

  #receive(link: Link, frame: Incoming): void {
    if (frame.method !== "plugin/call") this.#observers.onNotification?.(frame);
    const { method, params } = frame;
    switch (method) {
      case "session.delta":
        return this.feed(params.sessionId).publish({
          type: "delta",
          kind: params.kind,
          index: params.index,
          text: params.text,
        });
      case "session.event":
        this.feed(params.sessionId).publish(params.event);
        if (this.#owns(params.sessionId)) this.#answerer.hear(link, params.sessionId, params.event);
        return;
      case "session.status":
        return this.feed(params.sessionId).publish({
          type: "status",
          status: params.status,
          outstanding: params.outstanding ?? false,
        });
      case "session.error":
        return this.feed(params.sessionId).cutAll(new DshError(params.kind, params.message));
      case "subagent.started":
        this.#parents.set(params.childSessionId, params.parentSessionId);
        return;
      case "subagent.finished":
        this.#parents.delete(params.childSessionId);
        return;
      case "plugin/call":
        return this.#answerer.callTool(
          link,
          frame.id,
          params,
          this.sessions.get(params.pluginId)?.tools.get(params.handler),
        );
      case "plugin.cancel":
        return this.#answerer.withdraw(params.pluginId, params.callId);
      case "plugin.detached":
        delete this.sessions.get(params.pluginId)?.opening;
    }
  }

  #lost(): void {
    this.#answerer.withdrawAll();
    for (const feed of this.#feeds.values()) feed.cutAll();
    this.#feeds.clear();
    this.#parents.clear();
    this.#observers.onDisconnect?.();
  }
}

export function detached(sessionId: string): DshError {
  return new DshError("closed", `session "${sessionId}" was detached; resume it to go on`);
}
