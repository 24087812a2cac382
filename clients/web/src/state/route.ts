// The address: /, /inbox, /settings, or /s/SESSION/VIEW.

import { create } from "zustand";

export const VIEWS = ["work", "changes", "trajectory", "plugins"] as const;
export type View = (typeof VIEWS)[number] | "compare";

function read() {
  const [page = "", id, view = "work"] = location.pathname.slice(1).split("/");
  // This way of decoding takes a mistyped escape as it is.
  const sessionId = page === "s" && id ? new URLSearchParams(`id=${id}`).get("id")! : undefined;
  return { page, sessionId, view, query: new URLSearchParams(location.search) };
}

export const useRoute = create(read);
addEventListener("popstate", () => useRoute.setState(read()));

export function go(to: string, { replace = false } = {}): void {
  history[replace ? "replaceState" : "pushState"](null, "", to);
  useRoute.setState(read());
}

export function sessionUrl(id: string, view: View = "work", query?: Record<string, string | number>): string {
  const search = query ? `?${new URLSearchParams(query as Record<string, string>)}` : "";
  return `/s/${encodeURIComponent(id)}${view === "work" ? "" : `/${view}`}${search}`;
}

/** The event that the address points at. */
export function useSeq(): number | undefined {
  const seq = useRoute((route) => route.query.get("seq"));
  return seq && /^\d+$/.test(seq) ? Number(seq) : undefined;
}
