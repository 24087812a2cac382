// The entry point for browsers. Nothing that it imports needs Node.

/// <reference lib="esnext.disposable" preserve="true" />

import { Client, type ClientOptions } from "./client.js";
import type { Dial } from "./link.js";

export type { Decision, Handlers } from "./answers.js";
export { Client, type ClientOptions, type RunOptions, type SessionOptions } from "./client.js";
export { DshError, isKind } from "./errors.js";
/** @internal */
export { retrying } from "./errors.js";
export type { Observers } from "./hub.js";
export type { Dial, Transport } from "./link.js";
export type * as protocol from "./protocol.js";
export { type Result, type Run, RunError } from "./run.js";
export type { Prompt, Session } from "./session.js";
/** @internal */
export { newId } from "./session.js";
export type { Delta, EventOptions, Item, Status, Stream } from "./stream.js";
export { type Tool, tool, type ToolDefinition } from "./tools.js";

/** Connects to `dsh web`, by the URL that it prints. */
export function connectWebSocket(url: string | URL, options: ClientOptions = {}): Promise<Client> {
  const dial: Dial = (receive, ended) => {
    const socket = new WebSocket(String(url).replace(/^http/, "ws"));
    const [early, listening] = [[] as string[], new AbortController()];
    const listen = { signal: listening.signal };
    const end = (lastWords: string) => {
      listening.abort();
      ended(lastWords);
    };
    socket.addEventListener("open", () => early.splice(0).forEach((message) => socket.send(message)), listen);
    socket.addEventListener("message", ({ data }) => receive(data as string), listen);
    // The URL may hold a token, so it stays out of the message.
    socket.addEventListener(
      "error",
      () => end("the WebSocket failed; check its token and that `dsh web` runs"),
      listen,
    );
    socket.addEventListener("close", ({ reason }) => end(reason), listen);
    return {
      send: (message) => (socket.readyState === WebSocket.CONNECTING ? early.push(message) : socket.send(message)),
      close: () => socket.close(),
    };
  };
  return Client.open(dial, options);
}
