// The English text is the key. The type checker refuses one that has no Chinese.

import { usePreferences } from "../state/preferences";
import { zh } from "./zh";

export type Phrase = keyof typeof zh;

export function t(phrase: Phrase, values: Record<string, string | number> = {}): string {
  const text = usePreferences.getState().language === "zh" ? zh[phrase] : phrase;
  return text.replace(/\{(\w+)\}/g, (_, name: string) => String(values[name]));
}
