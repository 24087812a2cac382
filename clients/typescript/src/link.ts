// One JSON-RPC connection, over any transport.

import { DshError } from "./errors.js";
import type { ErrorKind, Methods, Notification, PluginEvent } from "./protocol.js";

const MAX_FRAME_BYTES = 64 << 20;

/** Carries whole messages. */
export interface Transport {
  send(message: string): void;
  /** Must lead to a call of `ended`. */
  close(): void;
}

/** Opens a transport, at first and after each disconnect. `ended` is called once, also if opening fails. */
export type Dial = (receive: (message: string) => void, ended: (lastWords: string) => void) => Transport;

export type Incoming = Notification | { id: number | string; method: "plugin/call"; params: PluginEvent };

interface Answer {
  id: number;
  result?: unknown;
  error?: { message: string; data: { kind: ErrorKind } };
}

export type Call = <M extends keyof Methods>(method: M, params: Methods[M]["params"]) => Promise<Methods[M]["result"]>;

export class Link {
  readonly #transport: Transport;
  readonly #waiting = new Map<number, { resolve(result: never): void; reject(error: DshError): void }>();
  readonly #ended = Promise.withResolvers<void>();
  #lastId = 0;
  #loss?: DshError;

  constructor(dial: Dial, receive: (link: Link, frame: Incoming) => void, lost: () => void) {
    this.#transport = dial(
      (message) => {
        const frame = JSON.parse(message) as Incoming | Answer;
        if ("method" in frame) receive(this, frame);
        else this.#settle(frame);
      },
      (lastWords) => {
        this.#loss = new DshError("disconnected", `the connection to the runtime ended\n${lastWords}`.trim());
        for (const waiter of this.#waiting.values()) waiter.reject(this.#loss);
        this.#waiting.clear();
        lost();
        this.#ended.resolve();
      },
    );
  }

  get isOpen(): boolean {
    return !this.#loss;
  }

  readonly call: Call = (method, params) =>
    new Promise((resolve, reject) => {
      if (this.#loss) throw this.#loss;
      const id = ++this.#lastId;
      this.send({ id, method, params });
      this.#waiting.set(id, { resolve, reject });
    });

  send(message: object): void {
    // The daemon could not tell which request a frame that it cannot read belongs to, so none may leave here.
    const frame = JSON.stringify({ jsonrpc: "2.0", ...message }, (_, value: unknown) =>
      typeof value === "string" ? value.toWellFormed() : value,
    );
    if (frame.length * 3 >= MAX_FRAME_BYTES && new Blob([frame]).size >= MAX_FRAME_BYTES) {
      throw new DshError("frame-too-large", "a message may be at most 64 MiB; put the material in a file and name it");
    }
    if (this.isOpen) this.#transport.send(frame);
  }

  close(): Promise<void> {
    if (this.isOpen) this.#transport.close();
    return this.#ended.promise;
  }

  #settle({ id, result, error }: Answer): void {
    const waiter = this.#waiting.get(id);
    this.#waiting.delete(id);
    if (error) waiter?.reject(new DshError(error.data.kind, error.message));
    else waiter?.resolve(result as never);
  }
}
