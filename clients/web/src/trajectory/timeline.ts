// A log as rows. An event that opens something and the event that closes it make one row, which has a duration.

import type { protocol } from "dshd/browser";
import { Fold } from "../state/log";

export const KINDS = ["turn", "step", "message", "tool", "subagent", "approval", "other"] as const;
export type Kind = (typeof KINDS)[number];

export interface Row {
  seq: number;
  kind: Kind;
  /** Who it comes from: the user, the model, a tool or a plugin. */
  source: string;
  event: protocol.Event;
  closing?: protocol.Event;
  /** It has a duration, which ends with `closing`. */
  isSpan: boolean;
  depth: number;
  turn?: Row;
  /** For a step, the one before it. */
  previous?: Row;
}

type Opening = [kind: Kind, source: string, key?: string];

/** With a key, the row stays open until an event closes that key. */
function opens({ type, data }: protocol.Event): Opening {
  switch (type) {
    case "turn/start":
      return ["turn", "loop", "turn"];
    case "step/start":
      return ["step", "loop", "step"];
    case "request/digest":
      return ["message", "model", "request"];
    case "user/message":
      return ["message", data.source.kind];
    case "system/message":
    case "assistant/message":
      return ["message", data.message.source.kind];
    case "tool/call":
    case "plugin/tool-call":
      return ["tool", data.name, `call/${data.callId}`];
    case "tool/ptc-dispatch-start":
      return ["tool", data.name, `call/${data.subCallId}`];
    case "subagent/catalog":
    case "subagent/call":
      return ["subagent", "subagent"];
    case "tool-workflow/agent-start":
      return ["subagent", "workflow", `agent/${data.runId}/${data.seq}`];
    case "approval/asked":
    case "question/asked":
      return ["approval", type.split("/")[0]!, `ask/${data.id}`];
    case "compaction/start":
      return ["other", "compaction", `compaction/${data.compactionId}`];
    case "command/run":
      return ["other", "command", `command/${data.commandId}`];
    case "job/registered":
      return ["other", "job", `job/${data.jobId}`];
    default:
      return ["other", type.split("/")[0]!];
  }
}

function closes({ type, data }: protocol.Event): string | undefined {
  switch (type) {
    case "turn/end":
      return "turn";
    case "step/end":
      return "step";
    case "assistant/message":
    case "assistant/attempt":
      return "request";
    case "tool/result":
      return `call/${data.message.toolCallId}`;
    case "plugin/tool-result":
      return `call/${data.callId}`;
    case "tool/ptc-dispatch":
      return `call/${data.subCallId}`;
    case "tool-workflow/agent-end":
      return `agent/${data.runId}/${data.seq}`;
    case "approval/decided":
    case "question/answered":
      return `ask/${data.id}`;
    case "compaction/end":
      return `compaction/${data.compactionId}`;
    case "command/done":
      return `command/${data.commandId}`;
    case "job/settled":
      return `job/${data.jobId}`;
  }
}

export class Timeline extends Fold {
  readonly rows: Row[] = [];
  readonly sources = new Set<string>();
  readonly #open = new Map<string, Row>();
  #lastStep?: Row;

  protected take(event: protocol.Event): void {
    const closed = closes(event) ?? "";
    const opened = this.#open.get(closed);
    if (opened) {
      opened.closing = event;
      this.#open.delete(closed);
      return;
    }
    const [kind, source, key] = opens(event);
    const turn = this.#open.get("turn");
    const depth = kind === "turn" ? 0 : kind === "step" ? 1 : Number(Boolean(turn)) + Number(this.#open.has("step"));
    const row: Row = { seq: event.seq, kind, source, event, isSpan: Boolean(key), depth, turn };
    if (kind === "turn") row.turn = row;
    if (kind === "step") [row.previous, this.#lastStep] = [this.#lastStep, row];
    if (key) this.#open.set(key, row);
    this.sources.add(source);
    this.rows.push(row);
  }
}
