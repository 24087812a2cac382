// The list of sessions, and what waits for an answer in any of them, kept live.

import { isKind, type protocol } from "dshd/browser";
import { create } from "zustand";
import { call, listeners, messageOf, pause, useConnection } from "./connection";

const PAGE = 200;
const GATHER_MS = 30;

export type Infos = ReadonlyMap<string, protocol.SessionInfo>;

interface Sessions {
  infos: Infos;
  pending: protocol.Pending[];
  isLoaded: boolean;
  nextCursor?: string;
  error?: string;
}

export const useSessions = create<Sessions>(() => ({ infos: new Map(), pending: [], isLoaded: false }));
export const useInfo = (id: string) => useSessions((it) => it.infos.get(id));

let reading = Promise.resolve();

/** One reading runs at a time, so an old answer never wins. */
function inTurn(read: () => Promise<void>): Promise<void> {
  return (reading = reading.then(read, read));
}

export async function list(cursor?: string): Promise<void> {
  try {
    await inTurn(() => readPage(cursor));
  } catch (error) {
    useSessions.setState({ isLoaded: true, error: messageOf(error) });
  }
  refresh();
}

async function readPage(cursor?: string): Promise<void> {
  const { sessions, nextCursor } = await call("session/list", { cursor, limit: PAGE });
  const infos = new Map(useSessions.getState().infos);
  // After a reconnect, those that were deleted meanwhile go, and those of later pages are read again when needed.
  if (!cursor) infos.clear();
  for (const info of sessions) infos.set(info.sessionId, info);
  useSessions.setState({ infos, nextCursor: nextCursor ?? undefined, isLoaded: true, error: undefined });
}

const stale = new Set<string>();
let [isDue, isRefreshing] = [false, false];

/** Reads these sessions again, and the inbox. */
export function refresh(...ids: string[]): void {
  ids.forEach((id) => stale.add(id));
  isDue = true;
  if (!isRefreshing) void catchUp();
}

async function catchUp(): Promise<void> {
  for (isRefreshing = true; isDue; await pause(GATHER_MS)) {
    isDue = false;
    // What fails here is read again after the reconnect.
    await inTurn(readStale).catch(() => {});
  }
  isRefreshing = false;
}

async function readStale(): Promise<void> {
  const { pending } = await call("approval/list", {});
  useSessions.setState({ pending });
  const unknown = pending.map((it) => it.sessionId).filter((id) => !useSessions.getState().infos.has(id));
  const ids = [...new Set([...stale, ...unknown])];
  stale.clear();
  const answers = await Promise.allSettled(ids.map((sessionId) => call("session/get", { sessionId })));
  const infos = new Map(useSessions.getState().infos);
  answers.forEach((answer, at) => {
    if (answer.status === "fulfilled") infos.set(answer.value.sessionId, answer.value);
    else if (isKind(answer.reason, "not-found")) infos.delete(ids[at]!);
  });
  useSessions.setState({ infos });
}

/** The session itself, then each that it is a subagent of. */
export function lineage(infos: Infos, id: string): string[] {
  const ids = new Set([id]);
  for (const current of ids) {
    const info = infos.get(current);
    if (info?.origin === "subagent" && info.parentSession) ids.add(info.parentSession);
  }
  return [...ids];
}

listeners.add(({ method, params }) => method === "session.changed" && refresh(params.sessionId));
useConnection.subscribe(({ epoch }, before) => epoch !== before.epoch && void list());
