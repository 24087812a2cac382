// Tokens, cache hits and cost, request by request, as the daemon counts them.

import type { protocol } from "dshd/browser";
import { memo, useEffect, useState } from "react";
import { useStore } from "zustand";
import type { SessionLog } from "../state/log";
import { useCall } from "../state/useCall";
import { count, money, percent } from "../text/format";
import { t } from "../text/translate";
import { Note } from "../ui/states";

const MOST_BARS = 60;
const FEWEST_SLOTS = 10;
const WHILE_RUNNING_MS = 3000;

type Spent = protocol.Spent;

const input = (it: Spent) => it.inputTokens + it.cacheReadTokens + it.cacheWriteTokens;
const hitRate = (it: Spent) => it.cacheReadTokens / (input(it) || 1);

interface Props {
  log: SessionLog;
  onSelect: (seq: number) => void;
}

export function Plots({ log, onSelect }: Props) {
  const isRunning = useStore(log.store, (it) => it.isRunning);
  const restingSeq = useStore(log.store, (it) => (it.isRunning ? -1 : it.events.at(-1)?.seq));
  const [tick, setTick] = useState(0);
  useEffect(() => {
    const timer = isRunning ? setInterval(setTick, WHILE_RUNNING_MS, (tick: number) => tick + 1) : undefined;
    return () => clearInterval(timer);
  }, [isRunning]);
  const { data, error } = useCall("usage/session", { sessionId: log.id }, `${restingSeq}/${tick}`);
  const pick = ({ target }: React.MouseEvent) => {
    const seq = (target as Element).closest<HTMLElement>("[data-seq]")?.dataset.seq;
    if (seq) onSelect(Number(seq));
  };
  if (error) return <Note tone="warning">{error}</Note>;
  return (
    <div className="plots" onClick={pick}>
      <Figures usage={data} />
    </div>
  );
}

const Figures = memo(function Figures({ usage }: { usage?: protocol.SessionUsage }) {
  const { requests = [], own, total, subagents = [], currency = "" } = usage ?? {};
  const size = Math.ceil(requests.length / MOST_BARS);
  const groups = [...Map.groupBy(requests, (_, at) => Math.floor(at / size)).values()];
  const price = ({ cost, partialCost }: Spent) =>
    typeof cost === "number"
      ? money(cost, currency)
      : partialCost
        ? `${money(partialCost, currency)} +`
        : t("No price");
  const breaks = requests.filter((request) => request.cacheBreak).length;
  const family = (show: (spent: Spent) => string) =>
    total && subagents.length ? t("{total} with subagents", { total: show(total) }) : "";
  return (
    <>
      <Plot
        title={t("Tokens")}
        figure={own && `${own.estimated ? "≈" : ""}${count(own.totalTokens)}`}
        remark={family((it) => count(it.totalTokens))}
        groups={groups}
        series={[
          ["cached", (it) => it.cacheReadTokens],
          ["input", (it) => it.inputTokens + it.cacheWriteTokens],
          ["output", (it) => it.outputTokens],
        ]}
        show={count}
      />
      <Plot
        title={t("Cache hits")}
        figure={own && percent(hitRate(own))}
        remark={breaks ? t("Breaks: {n}", { n: breaks }) : ""}
        groups={groups}
        series={[["share of input", hitRate]]}
        show={percent}
        top={1}
      />
      <Plot
        title={t("Cost")}
        figure={own && price(own)}
        remark={own?.unpriced?.join(", ") || family(price)}
        groups={groups}
        series={[["per request", (it) => it.cost ?? 0]]}
        show={(amount) => money(amount, currency)}
      />
    </>
  );
});

interface PlotProps {
  title: string;
  figure?: string;
  remark: string;
  /** A bar is the mean of one of these. */
  groups: protocol.RequestUsage[][];
  /** Stacked from the bottom. */
  series: [name: "cached" | "input" | "output" | "share of input" | "per request", value: (spent: Spent) => number][];
  show: (value: number) => string;
  top?: number;
}

function Plot({ title, figure = "…", remark, groups, series, show, top }: PlotProps) {
  const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
  const bars = groups.map((group) =>
    series.map(([, value]) => sum(group.map(({ spent }) => value(spent))) / group.length),
  );
  const highest = top ?? (Math.max(0, ...bars.map(sum)) || 1);
  return (
    <figure className="card plot">
      <figcaption>
        <span className="faint">{title}</span> <b>{figure}</b> <span className="faint clip">{remark}</span>
      </figcaption>
      <div
        className="bars"
        role="img"
        aria-label={title}
        style={{ gridTemplateColumns: `repeat(${Math.max(bars.length, FEWEST_SLOTS)}, 1fr)` }}
      >
        {groups.map((group, at) => {
          const broken = group.find((request) => request.cacheBreak);
          const { seq, turn, step, purpose } = broken ?? group[0]!;
          const name = turn && step ? `${t("Turn {n}", { n: turn })} · ${t("Step {n}", { n: step })}` : purpose;
          const values = series.map(([part], index) => `${t(part)} ${show(bars[at]![index]!)}`);
          return (
            <div
              key={at}
              data-seq={seq}
              className={broken && top ? "broken" : undefined}
              title={[name, ...values, broken?.cacheBreak?.detail].join("\n").trim()}
            >
              {series.map(([part], index) => (
                <span key={part} data-part={part} style={{ height: `${(100 * bars[at]![index]!) / highest}%` }} />
              ))}
            </div>
          );
        })}
      </div>
      <div className="legend">
        {series.map(([part]) => (
          <span key={part}>
            <i data-part={part} /> {t(part)}
          </span>
        ))}
      </div>
    </figure>
  );
}
