// Passing messages, and actions that report their failure as one.

import { useState } from "react";
import { create } from "zustand";
import { listeners, messageOf } from "./connection";

const INFO_MS = 6000;
const MOST = 4;

interface Toast {
  text: string;
  tone: "info" | "warning" | "bad";
}

export const useToasts = create<{ toasts: Toast[] }>(() => ({ toasts: [] }));

export function dismiss(text: string): void {
  useToasts.setState(({ toasts }) => ({ toasts: toasts.filter((toast) => toast.text !== text) }));
}

export function toast(text: string, tone: Toast["tone"] = "info"): void {
  dismiss(text);
  useToasts.setState(({ toasts }) => ({ toasts: [...toasts, { text, tone }].slice(-MOST) }));
  if (tone === "info") setTimeout(dismiss, INFO_MS, text);
}

export const warn = (warnings: string[] = []) => warnings.forEach((warning) => toast(warning, "warning"));

export function useAction(): [isBusy: boolean, run: (work: () => Promise<unknown>) => void] {
  const [isBusy, setBusy] = useState(false);
  const run = (work: () => Promise<unknown>) => {
    setBusy(true);
    void work()
      .catch((error: unknown) => toast(messageOf(error), "bad"))
      .finally(() => setBusy(false));
  };
  return [isBusy, run];
}

listeners.add(({ method, params }) => method === "session.notice" && toast(params.text, params.level));
