import { useState } from "react";
import { visible } from "./format";
import type { Line } from "./lines";
import { t } from "./translate";

const MORE_LINES = 2000;
const SIGNS = { same: " ", added: "+", removed: "−", gap: " " };

export function Diff({ lines, first = 300 }: { lines: Line[]; first?: number }) {
  const [shown, setShown] = useState(first);
  return (
    <div className="diff">
      {lines.slice(0, shown).map(({ kind, text, number }, at) => (
        <div key={at} className={kind}>
          {number !== undefined && <span className="number">{number}</span>}
          <span className="sign">{SIGNS[kind]}</span>
          <span>{visible(text.replace(/\r$/, ""))}</span>
        </div>
      ))}
      {lines.length > shown && (
        <button className="more" onClick={() => setShown(shown + MORE_LINES)}>
          {t("Show more ({n})", { n: lines.length - shown })}
        </button>
      )}
    </div>
  );
}

export function Tally({ added, removed }: { added: number; removed: number }) {
  return (
    <span className="tally">
      {added > 0 && <span className="good">+{added}</span>}
      {removed > 0 && <span className="bad">−{removed}</span>}
    </span>
  );
}
