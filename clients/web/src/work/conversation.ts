// A log as the conversation that the user follows.

import type { protocol } from "dshd/browser";
import { Fold } from "../state/log";
import { textOf } from "../text/format";
import { t } from "../text/translate";

export interface Tool {
  kind: "tool";
  name: string;
  /** JSON as the model wrote it or, from a program, the value. */
  input: unknown;
  time: number;
  isNested?: boolean;
  outcome?: protocol.Outcome;
  result?: { content: protocol.Block[]; isError: boolean; meta?: unknown; time: number };
}

type Content =
  | Tool
  | { kind: "prompt"; content: protocol.Block[]; turn?: number; isQueued?: boolean }
  | { kind: "answer"; content: protocol.Block[]; isLive?: boolean }
  | { kind: "context"; source: string; text: string }
  | { kind: "subagent"; childId: string; label: string }
  | { kind: "notice"; tone: "info" | "warning" | "bad"; text: string }
  | { kind: "end"; ms?: number; answer: string }
  | { kind: "working" };

export type Entry = Content & { seq: number };

/** Of the messages that plugins add, those that are news to the user too. */
const REPORTS = /^(agent-message|subagent-settled|workflow-settled|tool-jobs|hook)$/;

export class Conversation extends Fold {
  readonly entries: Entry[] = [];
  readonly queues: Record<protocol.Queue, protocol.Message[]> = { "next-step": [], "next-turn": [] };
  todos?: protocol.Todo[];
  /** The tokens of the last request with its answer. */
  contextTokens = 0;
  /** The last event that changed what `session/options` gives. */
  settingsSeq = -1;
  readonly #calls = new Map<string, Tool>();
  readonly #asks = new Map<string, Tool | undefined>();
  #turn?: { number?: number; time: number };
  #answer = "";

  protected take(event: protocol.Event): void {
    // These shorten what the model sees. The user has seen the originals.
    if (typeof event.surfaceOp === "object" && event.surfaceOp) return;
    this.#track(event);
    const content = this.#contentOf(event);
    if (content) this.entries.push(Object.assign(content, { seq: event.seq }));
  }

  #track({ type, data, seq, time }: protocol.Event): void {
    switch (type) {
      case "turn/start":
        [this.#turn, this.#answer] = [{ number: data.turn, time }, ""];
        break;
      case "tool/result": {
        const { content, isError, toolCallId } = data.message;
        return this.#finish(toolCallId ?? "", { content, isError: Boolean(isError), meta: data.meta, time });
      }
      case "tool/ptc-dispatch":
        return this.#finish(data.subCallId, { content: data.content, isError: data.isError, meta: data.meta, time });
      case "approval/asked":
        this.#asks.set(data.id, this.#calls.get(data.callId));
        break;
      case "approval/decided":
        Object.assign(this.#asks.get(data.id) ?? {}, { outcome: data.outcome });
        break;
      case "agent/inbox/spliced":
        this.queues[data.target].splice(data.start, data.removedCount ?? 0, ...data.inserted);
        break;
      case "todo/write":
        this.todos = data.todos;
        break;
      case "session/model":
      case "session/tree":
      case "sandbox/mode":
      case "plan/mode":
        this.settingsSeq = seq;
    }
  }

  #contentOf({ type, data, time }: protocol.Event): Content | undefined {
    switch (type) {
      case "user/message":
        return data.source.kind === "user" ? this.#prompt(data.content) : report(data);
      case "assistant/message": {
        const { content } = data.message;
        this.contextTokens = data.usage?.totalTokens ?? this.contextTokens;
        this.#answer = textOf(content) || this.#answer;
        return content.some((block) => "text" in block && block.text.trim()) ? { kind: "answer", content } : undefined;
      }
      case "tool/call":
        return this.#call(data.callId, { kind: "tool", name: data.name, input: data.arguments, time });
      case "tool/ptc-dispatch-start":
        return this.#call(data.subCallId, {
          kind: "tool",
          name: data.name,
          input: data.arguments,
          time,
          isNested: true,
        });
      case "subagent/catalog":
      case "tool-workflow/agent-start":
        return { kind: "subagent", childId: data.childId, label: data.label };
      case "subagent/activity":
        return { kind: "context", source: data.tool, text: JSON.stringify(data.input) };
      case "command/run":
        return { kind: "prompt", content: [{ type: "text", text: `/${data.name} ${data.args}`.trim() }] };
      case "command/done":
        return data.text
          ? { kind: "notice", tone: data.kind === "error" ? "bad" : "info", text: data.text }
          : undefined;
      case "compaction/summary":
        return { kind: "context", source: t("Summary of earlier messages"), text: textOf(data.summary) };
      case "llm/retry":
        return notice("warning", t("{error} Trying again.", { error: `${data.failure.message}.` }));
      case "turn/end":
        return ending(data.reason) ?? { kind: "end", ms: this.#turn && time - this.#turn.time, answer: this.#answer };
    }
  }

  /** Only the prompt that opens a turn is a point to rewind to. */
  #prompt(content: protocol.Block[]): Content {
    const turn = this.#turn?.number;
    delete this.#turn?.number;
    return { kind: "prompt", content, turn };
  }

  #call(id: string, tool: Tool): Tool {
    this.#calls.set(id, tool);
    return tool;
  }

  #finish(id: string, result: Tool["result"]): void {
    Object.assign(this.#calls.get(id) ?? {}, { result });
    this.#calls.delete(id);
  }
}

const notice = (tone: "warning" | "bad", text: string): Content => ({ kind: "notice", tone, text });

function report({ source, content }: protocol.Message): Content | undefined {
  return REPORTS.test(source.kind) ? { kind: "context", source: source.kind, text: textOf(content) } : undefined;
}

function ending(reason: protocol.EndReason): Content | undefined {
  switch (reason.kind) {
    case "error":
      return notice("bad", `${reason.error.code}: ${reason.error.message}`);
    case "max-tokens":
      return notice("warning", t("The answer reached the output limit."));
    case "blocked":
      return notice("warning", reason.message ?? t("A plugin refused the step."));
    case "aborted":
      return notice("warning", t(reason.reason.kind === "user" ? "Stopped." : "The turn was interrupted."));
    case "interrupted":
      return notice("warning", t("The turn was interrupted."));
  }
}
