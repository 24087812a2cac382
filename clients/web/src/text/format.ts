// Numbers, times and paths, as people read them.

import type { protocol } from "dshd/browser";
import { useConnection } from "../state/connection";
import { t } from "./translate";

const locale = () => document.documentElement.lang;

export const count = (amount: number) => amount.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const percent = (share: number) => `${Math.round(share * 100)}%`;
export const moment = (time: number) => new Date(time).toLocaleString(locale());

export function duration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60 ? `${minutes}m ${Math.floor(ms / 1000) % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

export function age(time: number, now: number): string {
  const minutes = Math.floor((now - time) / 60_000);
  if (minutes < 1) return t("now");
  if (minutes < 60) return t("{n}m", { n: minutes });
  return minutes < 1440 ? t("{n}h", { n: Math.floor(minutes / 60) }) : t("{n}d", { n: Math.floor(minutes / 1440) });
}

export function money(amount: number, currency: string): string {
  const digits = amount > 0 && amount < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 };
  return `${amount.toLocaleString("en", digits)} ${currency}`;
}

export function shortPath(path: string): string {
  const home = useConnection.getState().about?.home;
  return home && `${path}/`.startsWith(`${home}/`) ? `~${path.slice(home.length)}` : path;
}

export const baseName = (path: string) => path.split("/").findLast(Boolean) ?? path;
export const titleOf = (info?: { title?: string | null }) => info?.title || t("Untitled session");
export const pretty = (value: unknown) => JSON.stringify(value, null, 2);

export function textOf(content: protocol.Block[]): string {
  return content.map((block) => (block.type === "text" ? block.text : "")).join("");
}

/** Shows the characters that could hide or reorder a part of a command. */
export function visible(text: string): string {
  return text.replace(/(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}]/gu, (hidden) =>
    hidden < " " ? String.fromCharCode(0x2400 + hidden.charCodeAt(0)) : "\ufffd",
  );
}
