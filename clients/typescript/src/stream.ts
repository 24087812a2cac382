// A session's events and deltas, each once and in order, whatever happens to the connection.
//
// The past is read in pages from the log, and the present comes from the subscription. A reader that has lost the
// present, to a disconnect or by being slow, goes back to the log at its cursor.

import { DshError, ignoreRefusal, retrying } from "./errors.js";
import type { Link } from "./link.js";
import type * as protocol from "./protocol.js";

/** Items that wait for one reader. */
const MAX_BACKLOG = 1 << 16;
const PAGE_EVENTS = 2000;

/** Live output. The next `assistant/message` has the whole of it; an `assistant/attempt` voids it. */
export type Delta = { type: "delta" } & protocol.Delta;
/** `outstanding`: the session is idle, but a subagent or a goal may wake it. */
export type Status = { type: "status"; status: protocol.Status; outstanding: boolean };
export type Item = protocol.Event | Delta | Status;

export interface EventOptions {
  /** The `seq` of the last event that you have. The default, -1, is the beginning. */
  after?: number | "now";
  /** If false, the stream ends with the last event that is in the log now. */
  follow?: boolean;
}

function endsAnswer({ type }: Item): boolean {
  return type === "assistant/message" || type === "assistant/attempt" || type === "turn/end";
}

/** What has come for one reader. */
interface Tap {
  items: Item[];
  stir?: () => void;
  isCut?: boolean;
  error?: DshError;
}

/** What one connection hears about one session. */
export class Feed {
  /** The answer that is streaming, a delta for each block. */
  #answer: Delta[] = [];
  readonly #taps = new Set<Tap>();

  tap(): Tap {
    const tap = { items: this.#answer.map((delta) => ({ ...delta })) };
    this.#taps.add(tap);
    return tap;
  }

  publish(item: Item): void {
    if (item.type === "delta") {
      const last = this.#answer.at(-1);
      if (last?.index === item.index) last.text += item.text;
      else this.#answer.push({ ...item });
    } else if (endsAnswer(item)) {
      this.#answer = [];
    }
    for (const tap of this.#taps) {
      if (tap.items.push(item) >= MAX_BACKLOG) this.cut(tap);
      tap.stir?.();
    }
  }

  cut(tap: Tap, error?: DshError): void {
    this.#taps.delete(tap);
    Object.assign(tap, { isCut: true, error }).stir?.();
  }

  cutAll(error?: DshError): void {
    for (const tap of this.#taps) this.cut(tap, error);
  }
}

export type Reach = () => Promise<{ link: Link; feed: Feed }>;

/** Goes on for as long as you read it. After a `break`, reading it again goes on where you were. */
export class Stream implements AsyncIterableIterator<Item> {
  readonly #sessionId: string;
  readonly #follow: boolean;
  readonly #reach: Reach;
  #cursor: number | "now";
  #place?: { link: Link; feed: Feed; tap: Tap; replayThrough: number };
  /** A status that is due after the event `seq`. */
  #owed?: { seq: number; status: Status };
  #ahead?: { after: number; page: Promise<protocol.HistoryPage> };
  /** The next item is the last. */
  #ready: Item[] = [];
  // Of the streaming answer: how much was passed on, and how much of that is coming again.
  #passed = 0;
  #repeated = 0;

  private constructor(sessionId: string, { after = -1, follow = true }: EventOptions, reach: Reach) {
    [this.#sessionId, this.#cursor, this.#follow, this.#reach] = [sessionId, after, follow, reach];
  }

  /** @internal */
  static async open(sessionId: string, options: EventOptions, reach: Reach): Promise<Stream> {
    const stream = new Stream(sessionId, options, reach);
    await retrying(() => stream.#join());
    return stream;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(): Promise<IteratorResult<Item, undefined>> {
    for (;;) {
      const value = this.#ready.pop();
      if (value) return { value };
      const items = await retrying(() => this.#read());
      if (!items) return this.return();
      this.#ready = items.flatMap((item) => this.#admit(item) ?? []).reverse();
    }
  }

  return(): Promise<IteratorResult<Item, undefined>> {
    this.#place?.feed.cut(this.#place.tap);
    return Promise.resolve({ done: true, value: undefined });
  }

  async #join() {
    const { link, feed } = await this.#reach();
    const tap = feed.tap();
    try {
      const joined = await link.call("session/subscribe", { sessionId: this.#sessionId });
      const { throughSeq, status, outstanding = false } = joined;
      const firstLive = tap.items.find((item) => "seq" in item)?.seq ?? throughSeq + 1;
      const replayThrough = this.#follow ? Math.min(throughSeq, firstLive - 1) : throughSeq;
      if (this.#cursor === "now") this.#cursor = replayThrough;
      if (!(this.#cursor >= -1 && this.#cursor <= throughSeq)) {
        throw new DshError("invalid-params", `\`after\` must be from -1 to ${throughSeq}, the session's last event`);
      }
      // An older subscription may still have been bringing an answer that ended before the cursor.
      const after = this.#cursor;
      const ended = tap.items.findLastIndex((item) => "seq" in item && item.seq <= after && endsAnswer(item));
      tap.items = tap.items.filter(({ type }, at) => at > ended || type !== "delta");
      // The status belongs after `throughSeq`. An older subscription may be bringing that event, with or without it.
      const current: Status = { type: "status", status, outstanding };
      if (firstLive > throughSeq) tap.items.unshift(current);
      this.#owed = tap.items.some(({ type }) => type === "status") ? undefined : { seq: throughSeq, status: current };
      [this.#repeated, this.#ahead] = [this.#passed, undefined];
      return (this.#place = { link, feed, tap, replayThrough });
    } catch (error) {
      feed.cut(tap);
      throw error;
    }
  }

  async #read(): Promise<Item[] | undefined> {
    const { link, feed, tap, replayThrough } = this.#place ?? (await this.#join());
    const [sessionId, afterSeq] = [this.#sessionId, this.#cursor as number];
    if (afterSeq < replayThrough) {
      const { events } = await this.#page(link, afterSeq, replayThrough).catch((error: unknown) => {
        feed.cut(tap);
        this.#place = undefined;
        throw error;
      });
      if (!events.length)
        throw new DshError("log-damaged", `event ${afterSeq + 1} of session "${sessionId}" is missing`);
      return events;
    }
    if (!this.#follow) return undefined;
    if (!tap.items.length && !tap.isCut) {
      await new Promise<void>((resolve) => (tap.stir = resolve));
      tap.stir = undefined;
    }
    if (tap.isCut && !tap.items.length) {
      this.#place = undefined;
      if (tap.error) throw tap.error;
    }
    const [items, owed] = [tap.items.splice(0), this.#owed];
    return owed
      ? items.flatMap((item) => ("seq" in item && item.seq === owed.seq ? [item, owed.status] : item))
      : items;
  }

  /** Asks for the following page too, so that the daemon reads one while we parse the other. */
  #page(link: Link, after: number, through: number): Promise<protocol.HistoryPage> {
    const endOf = (start: number) => Math.min((Math.floor(start / PAGE_EVENTS) + 1) * PAGE_EVENTS, through);
    const fetch = (afterSeq: number) => {
      const span = { sessionId: this.#sessionId, afterSeq, beforeSeq: endOf(afterSeq) + 1, limit: PAGE_EVENTS };
      return this.#ahead?.after === afterSeq ? this.#ahead.page : link.call("session/history", span);
    };
    const [page, next] = [fetch(after), endOf(after)];
    this.#ahead = next < through ? { after: next, page: fetch(next) } : undefined;
    this.#ahead?.page.catch(ignoreRefusal);
    return page;
  }

  #admit(item: Item): Item | undefined {
    if (item.type === "delta") {
      const repeated = Math.min(this.#repeated, item.text.length);
      this.#repeated -= repeated;
      this.#passed += item.text.length - repeated;
      if (repeated) return repeated < item.text.length ? { ...item, text: item.text.slice(repeated) } : undefined;
    } else if (item.type !== "status") {
      if (item.seq <= (this.#cursor as number)) return undefined;
      this.#cursor = item.seq;
      if (endsAnswer(item)) this.#passed = this.#repeated = 0;
    }
    return item;
  }
}
