import { Bot, Check, FilePen, FileText, Globe, ListChecks, Search, SquareTerminal, Wrench, X } from "lucide-react";
import { useMemo } from "react";
import { Output } from "../text/Code";
import { Diff, Tally } from "../text/Diff";
import { duration, pretty, textOf, visible } from "../text/format";
import { Pictures } from "../text/Pictures";
import { t } from "../text/translate";
import { Disclosure } from "../ui/Disclosure";
import { Spinner } from "../ui/states";
import { changeOf, type Fields, fieldsOf, subjectOf } from "./calls";
import type { Tool } from "./conversation";
import type { SessionView } from "./EntryView";

const ICONS = [
  [/bash|terminal|job|run_code/, SquareTerminal],
  [/^web/, Globe],
  [/todo|plan|goal/, ListChecks],
  [/write|edit/, FilePen],
  [/^read/, FileText],
  [/grep|glob|search/, Search],
  [/agent/, Bot],
] as const;

const OUTCOMES = {
  "allowed-once": "Allowed",
  "allowed-for-session": "Allowed",
  rejected: "Rejected",
  unavailable: "Nobody could be asked",
  cancelled: "Cancelled",
} as const;

export function ToolCard({ id, tool, session }: { id: string; tool: Tool; session: SessionView }) {
  const { name, input, result, outcome, time } = tool;
  const fields = useMemo(() => fieldsOf(input), [input]);
  const change = useMemo(() => changeOf(name, fields, result), [name, fields, result]);
  const Icon = ICONS.find(([names]) => names.test(name))?.[1] ?? Wrench;
  const lines = (kind: string) => change.filter((line) => line.kind === kind).length;
  const summary = (
    <>
      <Icon /> <b>{name}</b> <code className="clip grow">{visible(subjectOf(fields, session.cwd))}</code>
      {outcome && <span className="badge">{t(OUTCOMES[outcome])}</span>}
      <Tally added={lines("added")} removed={lines("removed")} />
      {result && <span className="faint timing">{duration(result.time - time)}</span>}
      {!result && session.isRunning && <Spinner />}
      {result?.isError && <X className="bad" role="img" aria-label={t("Failed")} />}
      {result?.isError === false && <Check className="good" role="img" aria-label={t("Done")} />}
    </>
  );
  const isWorthOpening = change.length > 0 || result?.isError || result?.content.some(({ type }) => type === "image");
  return (
    <Disclosure
      id={id}
      className={`card ${tool.isNested ? "nested" : ""}`}
      summary={summary}
      isOpenAtFirst={isWorthOpening}
    >
      {change.length ? (
        <Diff lines={change} first={24} />
      ) : (
        <>
          {fields ? <Input fields={fields} /> : <Output text={String(input)} />}
          {result && <Pictures content={result.content} />}
          {result && <Output text={textOf(result.content).trimEnd() || t("No output")} />}
        </>
      )}
    </Disclosure>
  );
}

function Input({ fields }: { fields: Fields }) {
  if (typeof fields.command === "string") return <Output text={fields.command} language="bash" />;
  if (typeof fields.code === "string") return <Output text={fields.code} language="typescript" />;
  return <Output text={pretty(fields)} language="json" />;
}
