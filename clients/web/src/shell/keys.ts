// Keys that work anywhere on the page.

import { useEffect } from "react";
import { flushSync } from "react-dom";
import { go, sessionUrl, useRoute, VIEWS } from "../state/route";
import { useDrawer } from "./TopBar";

function search(): void {
  flushSync(() => useDrawer.setState({ isOpen: true }));
  document.querySelector<HTMLInputElement>(".search input")?.select();
}

function actionOf({ key, ctrlKey, metaKey, altKey, target }: KeyboardEvent): (() => void) | undefined {
  if (ctrlKey || metaKey) return key === "k" ? search : undefined;
  if (altKey || (target as Element).closest("input, textarea, select, dialog")) return undefined;
  const [{ sessionId }, view] = [useRoute.getState(), VIEWS[Number(key) - 1]];
  if (sessionId && view) return () => go(sessionUrl(sessionId, view));
  return {
    "/": search,
    n: () => go("/"),
    i: () => go("/inbox"),
    ",": () => go("/settings"),
    m: () => document.querySelector("textarea")?.focus(),
  }[key];
}

export function useShortcuts(): void {
  useEffect(() => {
    const listen = (event: KeyboardEvent) => {
      const action = actionOf(event);
      if (action) event.preventDefault();
      action?.();
    };
    addEventListener("keydown", listen);
    return () => removeEventListener("keydown", listen);
  }, []);
}
