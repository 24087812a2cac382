// The end of a session's log, followed live and extended backwards on demand.

import { isKind, type Item, type protocol } from "dshd/browser";
import { useEffect, useMemo } from "react";
import { createStore, useStore } from "zustand";
import { t } from "../text/translate";
import { call, client, listeners, messageOf, pause } from "./connection";

const FIRST_PAGE = 400;
const PAGE = 2000;
/** Events that are held without the user asking for more. */
const MOST_UNASKED = 200_000;
const FRAME_MS = 16;

export interface LogState {
  /** Grows in place at its end. Earlier events make a new array. */
  events: protocol.Event[];
  /** Absent until the first page has come. */
  header?: protocol.HistoryPage["header"];
  hasEarlier: boolean;
  /** The answer that is streaming, a delta for each block. */
  live: protocol.Delta[];
  isRunning: boolean;
  error?: string;
}

export class SessionLog {
  readonly #state: LogState = { events: [], hasEarlier: false, live: [], isRunning: false };
  readonly store = createStore(() => ({ ...this.#state }));
  /** These wait for the next frame. A view may draw at any time, and must not see an answer both live and logged. */
  readonly #arrived: Item[] = [];
  #isClosed = false;
  #paging: Promise<void> = Promise.resolve();
  #timer?: ReturnType<typeof setTimeout>;

  constructor(readonly id: string) {}

  async follow(): Promise<void> {
    const state = this.#state;
    listeners.add(this.#hear);
    while (!this.#isClosed) {
      try {
        if (!state.header) {
          const page = await call("session/history", { sessionId: this.id, limit: FIRST_PAGE });
          if (this.#isClosed) return;
          Object.assign(state, { events: page.events, header: page.header, hasEarlier: page.hasMore });
        }
        this.#publish();
        // The stream rides out a short outage. After a longer one, a new stream repeats the live answer.
        const stream = await client.events(this.id, { after: state.events.at(-1)?.seq ?? -1 });
        state.live = [];
        for await (const item of stream) {
          this.#arrived.push(item);
          this.#timer ??= setTimeout(() => this.#publish(), FRAME_MS);
        }
      } catch (error) {
        if (this.#isClosed) return;
        if (!isKind(error, "disconnected", "shutting-down", "closed")) return this.#fail(error);
        await pause(200);
      }
    }
  }

  close(): void {
    this.#isClosed = true;
    listeners.delete(this.#hear);
    void client.detach(this.id);
  }

  /** Loads one more page. */
  readonly earlier = (): void => void this.reach((this.#state.events[0]?.seq ?? 0) - 1);

  /** Loads the whole log, or as much as is held unasked. */
  all(): Promise<void> {
    return this.reach((this.#state.events.at(-1)?.seq ?? 0) - MOST_UNASKED);
  }

  reach(seq: number): Promise<void> {
    return (this.#paging = this.#paging.then(() => this.#loadBackTo(seq)).catch((error) => this.#fail(error)));
  }

  async #loadBackTo(seq: number): Promise<void> {
    const state = this.#state;
    let pages: protocol.Event[][] = [];
    for (let first = state.events[0]?.seq ?? 0; first > Math.max(seq, 0) && !this.#isClosed;) {
      const page = await call("session/history", { sessionId: this.id, beforeSeq: first, limit: PAGE }).catch(again);
      if (!page) continue;
      pages.unshift(page.events);
      first = page.events[0]?.seq ?? 0;
      // The views start over at each extension, so each one doubles what they have.
      if (first > Math.max(seq, 0) && pages.length * PAGE < state.events.length) continue;
      Object.assign(state, { events: ([] as protocol.Event[]).concat(...pages, state.events), hasEarlier: first > 0 });
      pages = [];
      this.#publish();
    }
  }

  readonly #hear = ({ method, params }: protocol.Notification): void => {
    if (method !== "session.changed" || params.sessionId !== this.id || params.change !== "deleted") return;
    this.close();
    this.#state.header = undefined;
    this.#fail(t("This session was deleted."));
  };

  #take(item: Item): void {
    const state = this.#state;
    if (item.type === "delta") {
      const block = state.live.find(({ index }) => index === item.index);
      if (block) block.text += item.text;
      else state.live.push({ ...item });
    } else if (item.type === "status") {
      state.isRunning = item.status === "running";
    } else {
      state.events.push(item);
      if (["assistant/message", "assistant/attempt", "turn/end"].includes(item.type)) state.live = [];
    }
  }

  #fail(error: unknown): void {
    this.#state.error = messageOf(error);
    this.#publish();
  }

  #publish(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    for (const item of this.#arrived.splice(0)) this.#take(item);
    this.store.setState({ ...this.#state }, true);
  }
}

async function again(error: unknown): Promise<undefined> {
  if (!isKind(error, "disconnected", "shutting-down")) throw error;
  await pause(200);
}

export function useLog(id: string): SessionLog {
  const log = useMemo(() => new SessionLog(id), [id]);
  useEffect(() => {
    void log.follow();
    return () => log.close();
  }, [log]);
  return log;
}

/** Makes something of a log, one event at a time. */
export abstract class Fold {
  #taken = 0;

  protected abstract take(event: protocol.Event): void;

  catchUp(events: protocol.Event[]): this {
    while (this.#taken < events.length) this.take(events[this.#taken++]!);
    return this;
  }
}

export function useFold<F extends Fold>(log: SessionLog, Kind: new () => F): [F, LogState] {
  const state = useStore(log.store);
  const fold = useMemo(() => new Kind().catchUp(state.events), [Kind, state.events]);
  return [fold.catchUp(state.events), state];
}
