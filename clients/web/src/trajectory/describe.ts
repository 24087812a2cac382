// An event in a line.

import type { protocol } from "dshd/browser";
import { textOf } from "../text/format";
import { t } from "../text/translate";
import { fieldsOf, subjectOf } from "../work/calls";
import type { Row } from "./timeline";

const LONGEST = 200;

function gist({ content }: { content: protocol.Block[] }): string {
  const calls = content.flatMap((block) => (block.type === "tool-call" ? [block.name] : []));
  return textOf(content).trim().slice(0, LONGEST) || (calls.length ? `→ ${calls.join(", ")}` : "");
}

export function describe({ event, closing, source }: Row, cwd: string): [label: string, detail: string] {
  const { type, data } = event;
  switch (type) {
    case "turn/start":
      return [t("Turn {n}", { n: data.turn }), closing?.type === "turn/end" ? closing.data.reason.kind : ""];
    case "step/start":
      return [t("Step {n}", { n: data.step }), ""];
    case "request/digest":
      return [source, closing?.type === "assistant/message" ? gist(closing.data.message) : closing ? t("Failed") : ""];
    case "user/message":
      return [source, gist(data)];
    case "system/message":
    case "assistant/message":
      return [source, gist(data.message)];
    case "tool/call":
    case "plugin/tool-call":
    case "tool/ptc-dispatch-start":
      return [source, subjectOf(fieldsOf(data.arguments), cwd)];
    case "subagent/catalog":
    case "tool-workflow/agent-start":
      return [source, data.label];
    case "subagent/call":
      return [source, data.childId];
    case "approval/asked":
      return [source, `${closing?.type === "approval/decided" ? `${closing.data.outcome} · ` : ""}${data.reason}`];
    case "request/header":
      return [type, `${data.header.config.model} · ${t("Tools")} ${data.header.tools?.length ?? 0}`];
    default:
      return [type, JSON.stringify(data).slice(0, LONGEST)];
  }
}

export function hasFailed({ closing }: Row): boolean {
  switch (closing?.type) {
    case "turn/end":
      return closing.data.reason.kind !== "completed";
    case "tool/result":
      return Boolean(closing.data.message.isError);
    case "tool/ptc-dispatch":
    case "plugin/tool-result":
      return closing.data.isError;
    default:
      return closing?.type === "assistant/attempt";
  }
}

export const childOf = ({ event: { data } }: Row) => ("childId" in data ? data.childId : undefined);
