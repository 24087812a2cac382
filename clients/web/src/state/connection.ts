// The token, and the one connection that the whole page shares.

import { type Client, connectWebSocket, type protocol } from "dshd/browser";
import { create } from "zustand";

/** Storage, unlike a cookie, is not shared with the other ports of this host. */
const TOKEN = "dshd.token";
const LONGEST_PAUSE_MS = 2000;

interface About {
  version: string;
  profile: string | null;
  /** Null if the daemon is another machine's, and so is `home`. */
  cwd: string | null;
  home: string | null;
}

interface Connection {
  state: "connecting" | "online" | "offline" | "refused";
  /** Counts the connections made. What was read on an earlier one may be out of date. */
  epoch: number;
  about?: About;
  problem?: string;
}

export const useConnection = create<Connection>(() => ({ state: "connecting", epoch: 0 }));
export const listeners = new Set<(notification: protocol.Notification) => void>();

/** Set once `epoch` is above 0. */
export let client: Client;
export const call: Client["call"] = (method, params) => client.call(method, params);
export const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** Takes the token out of the address bar, so that a copied link does not carry it. */
function takeToken(): string | null {
  const url = new URL(location.href);
  const given = url.searchParams.get("token");
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
  return given;
}

export async function connect(): Promise<void> {
  const token = takeToken() ?? localStorage.getItem(TOKEN) ?? "";
  let lost = () => {};
  for (let wait = 50; ; wait = Math.min(wait * 2, LONGEST_PAUSE_MS)) {
    try {
      // A WebSocket does not say why it failed, and this does.
      const response = await fetch("/about", { headers: { authorization: `Bearer ${encodeURIComponent(token)}` } });
      if (response.status === 401) return refuse();
      const about = (await response.json()) as About;
      localStorage.setItem(TOKEN, token);
      client ??= await connectWebSocket(`${location.origin}/?token=${token}`, {
        profile: about.profile ?? "web",
        attended: true,
        onNotification: (notification) => listeners.forEach((listen) => listen(notification)),
        onDisconnect: () => lost(),
      });
      await call("session/watch", {});
      useConnection.setState(({ epoch }) => ({ state: "online", epoch: epoch + 1, about, problem: undefined }));
      await new Promise<void>((resolve) => (lost = resolve));
      wait = 50;
    } catch (error) {
      useConnection.setState({ problem: messageOf(error) });
    }
    useConnection.setState({ state: "offline" });
    await pause(wait);
  }
}

/** When another tab is opened with a good token, this one takes it too. */
function refuse(): void {
  useConnection.setState({ state: "refused" });
  addEventListener("storage", ({ key }) => key === TOKEN && location.reload());
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
