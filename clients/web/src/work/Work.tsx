import { MessageSquare } from "lucide-react";
import { useState } from "react";
import { call } from "../state/connection";
import { type LogState, type SessionLog, useFold } from "../state/log";
import { useSeq } from "../state/route";
import { lineage, useSessions } from "../state/sessions";
import { useCall } from "../state/useCall";
import { t } from "../text/translate";
import { Empty } from "../ui/states";
import { TailList } from "../ui/TailList";
import { send } from "./actions";
import { Ask } from "./Ask";
import { Composer } from "./Composer";
import { SessionControls } from "./controls";
import { Conversation, type Entry } from "./conversation";
import { EntryView } from "./EntryView";
import { Rewind } from "./Rewind";
import { Todos } from "./Todos";

const ENTRY_PX = 70;

export function Work({ log }: { log: SessionLog }) {
  const sessionId = log.id;
  const [conversation, state] = useFold(log, Conversation);
  const options = useCall("session/options", { sessionId }, conversation.settingsSeq);
  const { pending, infos } = useSessions();
  const asks = pending.filter((it) => lineage(infos, it.sessionId).includes(sessionId));
  const [rewindTo, setRewindTo] = useState<number>();
  const [sent, setSent] = useState(0);
  const seq = useSeq();

  const entries = conversation.entries.concat(unsettled(conversation, state, asks.length > 0));
  const focus = seq === undefined || sent ? undefined : conversation.entries.findLast((entry) => entry.seq <= seq);
  const session = { id: sessionId, cwd: state.header!.cwd, isRunning: state.isRunning, onRewind: setRewindTo };
  return (
    <div className="work">
      {entries.length || state.hasEarlier ? (
        <TailList
          className="conversation"
          role="log"
          // Scrolling adds entries too, which a screen reader would announce.
          aria-live="off"
          aria-label={t("Conversation")}
          items={entries}
          itemSize={ENTRY_PX}
          focus={focus}
          jumps={sent}
          onNearTop={state.hasEarlier ? log.earlier : undefined}
        >
          {(entry, at) => (
            <div
              className={`entry ${entry.kind} ${entry === focus ? "found" : ""} ${at ? "" : "first"} ${entry === entries.at(-1) ? "last" : ""}`}
            >
              <EntryView entry={entry} session={session} />
            </div>
          )}
        </TailList>
      ) : (
        <Empty icon={MessageSquare} title={t("No messages yet")} />
      )}
      <div className="dock">
        <div className="asks">
          {asks.map((it) => (
            <Ask key={`${it.sessionId}/${it.event.seq}`} {...it} isOfSubagent={it.sessionId !== sessionId} />
          ))}
        </div>
        <Todos todos={conversation.todos ?? options.data?.todos ?? []} />
        <Composer
          sessionId={sessionId}
          onSend={(message) => send(sessionId, message).then(() => setSent(sent + 1))}
          onStop={state.isRunning ? () => call("session/cancel", { sessionId }) : undefined}
        >
          <SessionControls sessionId={sessionId} options={options} contextTokens={conversation.contextTokens} />
        </Composer>
      </div>
      {rewindTo !== undefined && <Rewind id={sessionId} turn={rewindTo} onClose={() => setRewindTo(undefined)} />}
    </div>
  );
}

/** What follows the log: the answer that is streaming, and the prompts that wait. */
function unsettled({ queues }: Conversation, { live, isRunning }: LogState, isAsking: boolean): Entry[] {
  const seq = Number.MAX_SAFE_INTEGER;
  const content = live.flatMap(({ kind, text }) => (kind === "tool-call" ? [] : [{ type: kind, text }]));
  const queued = [...queues["next-step"], ...queues["next-turn"]].filter(({ source }) => source.kind === "user");
  return [
    ...(content.length ? [{ kind: "answer", content, isLive: true, seq } as const] : []),
    ...(isRunning && !isAsking ? [{ kind: "working", seq: seq - 1 } as const] : []),
    ...queued.map(({ content }, at) => ({ kind: "prompt", content, isQueued: true, seq: seq - 2 - at }) as const),
  ];
}
