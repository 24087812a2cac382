import { useInfo } from "../state/sessions";
import { duration, visible } from "../text/format";
import { childOf, describe, hasFailed } from "./describe";
import type { Row } from "./timeline";

interface Props {
  row: Row;
  cwd: string;
  /** The time of the log's last event. */
  latest: number;
  isSelected: boolean;
  onSelect: () => void;
}

/** Its bar shows when it ran within its turn. */
export function RowView({ row, cwd, latest, isSelected, onSelect }: Props) {
  const [label, detail] = describe(row, cwd);
  const child = useInfo(childOf(row) ?? "");
  const start = row.event.time;
  const end = row.closing?.time ?? child?.updatedAt;
  const [from, to] = [row.turn?.event.time ?? start, row.turn?.closing?.time ?? latest];
  const place = (time: number) => (100 * (Math.min(time, to) - from)) / Math.max(to - from, 1);
  const bar = { left: `${place(start)}%`, width: `${place(end ?? (row.isSpan ? to : start)) - place(start)}%` };
  return (
    <div
      id={`row-${row.seq}`}
      role="option"
      aria-selected={isSelected}
      className={`row is-${row.kind} ${hasFailed(row) ? "failed" : ""}`}
      onClick={onSelect}
    >
      <span className="seq">{row.seq}</span>
      <span className="what" style={{ paddingLeft: row.depth * 14 }}>
        <i /> <b>{label}</b> <span className="clip">{visible(detail)}</span>
      </span>
      <span className="track">{row.turn && <span style={bar} />}</span>
      <span className="took">{end !== undefined && duration(Math.max(end - start, 0))}</span>
    </div>
  );
}
