// What a tool call is about, read from arguments and metadata that may have any shape.

import { between, type Line } from "../text/lines";
import type { Tool } from "./conversation";

/** The arguments that say best what a call is about. */
const SUBJECTS = ["command", "pattern", "file_path", "path", "url", "query", "description", "name"];

export type Fields = Record<string, unknown>;

const asText = (value: unknown) => (typeof value === "string" ? value : undefined);

export function fieldsOf(input: unknown): Fields | undefined {
  try {
    const value: unknown = typeof input === "string" ? JSON.parse(input) : input;
    return typeof value === "object" && value ? (value as Fields) : undefined;
  } catch {
    return undefined;
  }
}

export function subjectOf(fields: Fields = {}, cwd: string): string {
  const subject = SUBJECTS.map((name) => asText(fields[name])).find(Boolean) ?? "";
  return (subject.startsWith(`${cwd}/`) ? subject.slice(cwd.length + 1) : subject).slice(0, 300);
}

/** What the call changed in a file. */
export function changeOf(name: string, fields: Fields | undefined, result: Tool["result"]): Line[] {
  if (!result || result.isError) return [];
  const { diffs } = (result.meta ?? {}) as { diffs?: unknown };
  const hunks = Array.isArray(diffs) ? (diffs as (Fields | null)[]) : [];
  // A file that is new has no hunks.
  if (!hunks.length) return name === "write" ? between("", asText(fields?.content) ?? "") : [];
  return hunks.flatMap((hunk, at) => [
    ...(at ? [{ kind: "gap", text: "⋯" } as const] : []),
    ...between(asText(hunk?.oldText) ?? "", asText(hunk?.newText) ?? ""),
  ]);
}
