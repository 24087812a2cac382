// The lines of a diff, from two texts or from a patch.

import { diffArrays } from "diff";

const LONGEST_MS = 50;

export interface Line {
  kind: "same" | "added" | "removed" | "gap";
  text: string;
  /** In the new text or, if removed, in the old. */
  number?: number;
}

const split = (text: string) => (text ? text.replace(/\n$/, "").split("\n") : []);

export function between(oldText: string, newText: string): Line[] {
  const [before, after] = [split(oldText), split(newText)];
  const changes = diffArrays(before, after, { timeout: LONGEST_MS }) ?? [
    { value: before, added: false, removed: true },
    { value: after, added: true, removed: false },
  ];
  return changes.flatMap(({ value, added, removed }) =>
    value.map((text): Line => ({ kind: added ? "added" : removed ? "removed" : "same", text })),
  );
}

/** Takes a patch that was cut short too, and one with no hunk, such as that of a binary file or a mode. */
export function ofPatch(patch: string): Line[] {
  const lines = split(patch);
  let [before, after] = [0, 0];
  const first = lines.findIndex((line) => line.startsWith("@@"));
  if (first < 0) return lines.filter((line) => !line.startsWith("diff ")).map((text) => ({ kind: "gap", text }));
  return lines.slice(first).map((line): Line => {
    const [hunk, text] = [/^@@ -(\d+)\S* \+(\d+)/.exec(line), line.slice(1)];
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (line.startsWith("+")) return { kind: "added", text, number: after++ };
    if (line.startsWith("-")) return { kind: "removed", text, number: before++ };
    if (!line.startsWith(" ")) return { kind: "gap", text: line };
    before++;
    return { kind: "same", text, number: after++ };
  });
}
