// What this browser remembers.

import { create } from "zustand";
import { persist } from "zustand/middleware";

export interface Preferences {
  theme: "system" | "light" | "dark";
  language: "en" | "zh";
}

const defaults = (): Preferences => ({ theme: "system", language: navigator.language.startsWith("zh") ? "zh" : "en" });

export const usePreferences = create<Preferences>()(persist(defaults, { name: "dshd.preferences" }));

function apply({ theme, language }: Preferences): void {
  document.documentElement.dataset.theme = theme;
  document.documentElement.lang = language === "zh" ? "zh-CN" : "en";
}

apply(usePreferences.getState());
usePreferences.subscribe(apply);
