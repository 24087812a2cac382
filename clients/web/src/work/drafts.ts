// What the user has typed and not sent. Its text outlives a reload of the tab.

import { newId } from "dshd/browser";
import { create } from "zustand";
import { createJSONStorage, persist } from "zustand/middleware";

interface Draft {
  text: string;
  /** Its message's. Only an edit changes it, so a draft that is sent twice is taken once. */
  id: string;
}

export const useDrafts = create<Record<string, Draft>>()(
  persist(() => ({}), { name: "dshd.drafts", storage: createJSONStorage(() => sessionStorage) }),
);

export const draftOf = (sessionId: string) => useDrafts.getState()[sessionId]?.text ?? "";

export function setDraft(sessionId: string, text: string): void {
  try {
    useDrafts.setState({ [sessionId]: { text, id: newId() } });
  } catch {
    // It is past the storage's quota, and is kept in memory alone.
  }
}

/** For an edit to what goes with the text. */
export const touchDraft = (sessionId: string) => setDraft(sessionId, draftOf(sessionId));
