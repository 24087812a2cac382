import type { protocol } from "dshd/browser";
import { Bot, Brain, ChevronRight, GitFork, History, Info } from "lucide-react";
import { sessionUrl } from "../state/route";
import { useInfo } from "../state/sessions";
import { useAction } from "../state/toasts";
import { duration, textOf } from "../text/format";
import { Markdown } from "../text/Markdown";
import { Pictures } from "../text/Pictures";
import { t } from "../text/translate";
import { CopyButton, IconButton, Link } from "../ui/buttons";
import { Disclosure } from "../ui/Disclosure";
import { Note, Spinner } from "../ui/states";
import { fork } from "./actions";
import type { Entry } from "./conversation";
import { ToolCard } from "./ToolCard";

export interface SessionView {
  id: string;
  cwd: string;
  isRunning: boolean;
  onRewind: (turn: number) => void;
}

type Props<Kind> = { entry: Extract<Entry, { kind: Kind }>; session: SessionView };

export function EntryView({ entry, session }: Props<Entry["kind"]>) {
  const id = `${session.id}/${entry.seq}`;
  switch (entry.kind) {
    case "prompt":
      return <Prompt entry={entry} session={session} />;
    case "answer":
      return entry.content.map((block, at) => (
        <Part key={at} id={`${id}/${at}`} block={block} isLive={entry.isLive && at === entry.content.length - 1} />
      ));
    case "tool":
      return <ToolCard id={id} tool={entry} session={session} />;
    case "context":
      return <Aside id={id} icon={<Info />} label={entry.source} text={entry.text} />;
    case "subagent":
      return <Subagent id={entry.childId} label={entry.label} />;
    case "notice":
      return <Note tone={entry.tone}>{entry.text}</Note>;
    case "end":
      return <TurnEnd entry={entry} session={session} />;
    case "working":
      return (
        <>
          <Spinner /> {t("Working…")}
        </>
      );
  }
}

function Prompt({ entry: { content, turn, isQueued }, session }: Props<"prompt">) {
  const text = textOf(content);
  return (
    <>
      {turn !== undefined && (
        <IconButton icon={History} label={t("Rewind to before this")} onClick={() => session.onRewind(turn)} />
      )}
      {isQueued && <span className="badge">{t("Queued")}</span>}
      <div className={`bubble ${isQueued ? "queued" : ""}`}>
        <Pictures content={content} />
        {text}
      </div>
    </>
  );
}

function Part({ id, block, isLive }: { id: string; block: protocol.Block; isLive?: boolean }) {
  if (!("text" in block) || !block.text.trim()) return null;
  if (block.type === "text") return <Markdown text={block.text} />;
  return (
    <Aside id={id} icon={<Brain />} label={t(isLive ? "Thinking" : "Thought")} text={block.text} isLive={isLive} />
  );
}

function Aside(props: { id: string; icon: React.ReactNode; label: string; text: string; isLive?: boolean }) {
  const { id, icon, label, text, isLive } = props;
  const line = isLive ? text.trimEnd().slice(-200).split("\n").at(-1) : text.trimStart().slice(0, 200);
  const summary = (
    <>
      {icon} <b>{label}</b> <span className="clip">{line}</span>
    </>
  );
  return (
    <Disclosure id={id} className="aside" summary={summary}>
      <Markdown text={text} />
    </Disclosure>
  );
}

function Subagent({ id, label }: { id: string; label: string }) {
  const isRunning = useInfo(id)?.status === "running";
  return (
    <Link className="card summary" href={sessionUrl(id)}>
      <Bot /> <b>{t("Subagent")}</b> <span className="clip grow">{label}</span>
      {isRunning && <Spinner />}
      <ChevronRight className="chevron" />
    </Link>
  );
}

function TurnEnd({ entry: { ms, answer, seq }, session }: Props<"end">) {
  const [isBusy, run] = useAction();
  const onFork = () => run(() => fork(session.id, seq));
  return (
    <>
      {answer && <CopyButton text={answer} />}
      <IconButton icon={GitFork} label={t("Fork from here")} disabled={isBusy} onClick={onFork} />
      {ms !== undefined && <span>{duration(ms)}</span>}
    </>
  );
}
