import { Columns2, ListFilter } from "lucide-react";
import { type KeyboardEvent, useEffect, useMemo, useState } from "react";
import { type SessionLog, useFold } from "../state/log";
import { go, sessionUrl, useSeq } from "../state/route";
import { count } from "../text/format";
import { t } from "../text/translate";
import { Link, Select } from "../ui/buttons";
import { Empty } from "../ui/states";
import { TailList } from "../ui/TailList";
import { Inspector } from "./Inspector";
import { Plots } from "./Plots";
import { RowView } from "./RowView";
import { type Kind, KINDS, Timeline } from "./timeline";

const ROW_PX = 28;
const NAMES = {
  turn: "Turns",
  step: "Steps",
  message: "Messages",
  tool: "Tools",
  subagent: "Subagents",
  approval: "Approvals",
  other: "Other",
} as const;

export function Trajectory({ log }: { log: SessionLog }) {
  const [timeline, state] = useFold(log, Timeline);
  const [hidden, setHidden] = useState<Kind[]>(["other"]);
  const [source, setSource] = useState("");
  const seq = useSeq();
  useEffect(() => void log.all(), [log]);

  const [all, total, last] = [timeline.rows, timeline.rows.length, state.events.at(-1)];
  const rows = useMemo(
    () => all.slice(0, total).filter((row) => (source ? row.source === source : !hidden.includes(row.kind))),
    [all, total, hidden, source],
  );
  const selected = useMemo(() => (seq === undefined ? undefined : all.findLast((row) => row.seq <= seq)), [all, seq]);
  const select = (seq?: number) =>
    go(sessionUrl(log.id, "trajectory", seq === undefined ? seq : { seq }), { replace: true });
  const selectStep = async (seq: number) => {
    await log.reach(seq - 100);
    select(log.store.getState().events.findLast((event) => event.seq <= seq && event.type === "step/start")?.seq);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const move = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, Escape: 0 }[event.key];
    if (move === undefined) return;
    event.preventDefault();
    const at = selected ? rows.indexOf(selected) : -1;
    select(move ? (at < 0 ? rows.at(-1) : (rows[at + move] ?? selected))?.seq : undefined);
  };
  const toggle = (kind: Kind) => {
    setHidden(hidden.includes(kind) ? hidden.filter((it) => it !== kind) : [...hidden, kind]);
    setSource("");
  };

  const sources = Array.from(timeline.sources, (name): [string, string] => [name, name]).sort();
  const events = { held: count(state.events.length), all: count((last?.seq ?? -1) + 1) };
  return (
    <div className="split">
      <div className="trajectory">
        <Plots log={log} onSelect={(seq) => void selectStep(seq)} />
        <div className="toolbar">
          {KINDS.map((kind) => (
            <button
              key={kind}
              className={`chip is-${kind}`}
              aria-pressed={!source && !hidden.includes(kind)}
              onClick={() => toggle(kind)}
            >
              <i /> {t(NAMES[kind])}
            </button>
          ))}
          <Select
            label={t("Source")}
            value={source}
            options={[["", t("All sources")], ...sources]}
            onChange={setSource}
          />
          <span className="grow" />
          <span className="faint">{t(state.hasEarlier ? "{held} of {all} events" : "{all} events", events)}</span>
          <Link className="button" href={sessionUrl(log.id, "compare")}>
            <Columns2 /> {t("Compare")}
          </Link>
        </div>
        {rows.length ? (
          <TailList
            key={`${source}/${hidden.join()}`}
            className="rows"
            role="listbox"
            aria-label={t("Trajectory")}
            aria-activedescendant={selected && `row-${selected.seq}`}
            items={rows}
            itemSize={ROW_PX}
            focus={selected}
            onKeyDown={onKeyDown}
            onNearTop={state.hasEarlier ? log.earlier : undefined}
          >
            {(row) => (
              <RowView
                row={row}
                cwd={state.header!.cwd}
                latest={last!.time}
                isSelected={row === selected}
                onSelect={() => select(row.seq)}
              />
            )}
          </TailList>
        ) : (
          <Empty icon={ListFilter} title={t("Nothing matches")} />
        )}
      </div>
      {selected && <Inspector sessionId={log.id} cwd={state.header!.cwd} row={selected} onClose={() => select()} />}
    </div>
  );
}
