// What the user has typed and not sent. Its text outlives a reload of the tab.

import { create } from "zustand";
import { createJSONStorage, persist } from "zustand/middleware";

export const useDrafts = create<Record<string, string>>()(
  persist(() => ({}), { name: "dshd.drafts", storage: createJSONStorage(() => sessionStorage) }),
);

export function setDraft(id: string, text: string): void {
  try {
    useDrafts.setState({ [id]: text });
  } catch {
    // It is past the storage's quota, and is kept in memory alone.
  }
}
