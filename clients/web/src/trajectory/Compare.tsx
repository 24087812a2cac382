// Two sessions side by side: what their models saw and said, without ids and times.

import type { protocol } from "dshd/browser";
import { Columns2 } from "lucide-react";
import { useEffect, useMemo } from "react";
import { Fold, type SessionLog, useFold, useLog } from "../state/log";
import { go, sessionUrl, useRoute } from "../state/route";
import { useSessions } from "../state/sessions";
import { Diff } from "../text/Diff";
import { moment, pretty, titleOf, visible } from "../text/format";
import { between } from "../text/lines";
import { t } from "../text/translate";
import { Link, Select } from "../ui/buttons";
import { Empty, Failure, Loading, Note } from "../ui/states";
import { TailList } from "../ui/TailList";
import { messageOf, plain } from "./MessageBody";

const SHOWN_CHARACTERS = 600;
const PAIR_PX = 90;

interface Said {
  seq: number;
  who: string;
  text: string;
}

class Exchange extends Fold {
  readonly said: Said[] = [];

  protected take(event: protocol.Event): void {
    const [message, { seq }] = [messageOf(event), event];
    if (message) this.said.push({ seq, who: message.source.kind, text: message.content.map(plain).join("\n").trim() });
    else if (event.type === "request/header") this.said.push({ seq, who: "request", text: pretty(event.data.header) });
  }
}

export function Compare({ log }: { log: SessionLog }) {
  const infos = useSessions((it) => it.infos);
  const others = [...infos.values()].filter(({ sessionId }) => sessionId !== log.id);
  const parent = infos.get(log.id)?.parentSession;
  const relative = parent ?? others.find((it) => it.parentSession === log.id && it.origin !== "subagent")?.sessionId;
  const other = useRoute((it) => it.query.get("with")) ?? relative ?? "";
  const options = others.map((it): [string, string] => [it.sessionId, `${titleOf(it)} · ${moment(it.createdAt)}`]);
  return (
    <>
      <div className="toolbar pair">
        <b className="clip">{titleOf(infos.get(log.id))}</b>
        <Select
          label={t("Compare with")}
          value={other}
          options={[["", t("Compare with")], ...options]}
          onChange={(id) => go(sessionUrl(log.id, "compare", { with: id }), { replace: true })}
        />
      </div>
      {other && other !== log.id ? (
        <Pairs key={other} log={log} otherId={other} />
      ) : (
        <Empty icon={Columns2} title={t("Choose a session to compare with")} />
      )}
    </>
  );
}

/** A comparison starts at the beginning, so it needs the whole log. */
function useWhole(log: SessionLog) {
  const [{ said }, { header, hasEarlier, error }] = useFold(log, Exchange);
  useEffect(() => void (header && log.reach(0)), [log, header]);
  return { said, size: said.length, error, isWhole: Boolean(header) && !hasEarlier };
}

function Pairs({ log, otherId }: { log: SessionLog; otherId: string }) {
  const { said: lefts, size: leftSize, ...left } = useWhole(log);
  const { said: rights, size: rightSize, ...right } = useWhole(useLog(otherId));
  const pairs = useMemo(
    () =>
      Array.from({ length: Math.max(leftSize, rightSize) }, (_, seq) => {
        const [a, b] = [lefts[seq], rights[seq]];
        return { seq, a, b, isSame: a?.who === b?.who && a?.text === b?.text };
      }),
    [lefts, rights, leftSize, rightSize],
  );
  if (left.error ?? right.error) return <Failure error={left.error ?? right.error} />;
  if (!left.isWhole || !right.isWhole) return <Loading />;
  const first = pairs.find((pair) => !pair.isSame);
  return (
    <>
      {!first && <Note tone="info">{t("These sessions do not diverge.")}</Note>}
      <TailList className="pairs" items={pairs} itemSize={PAIR_PX} focus={first}>
        {(pair) => (
          <div className={pair.isSame ? "same" : "different"}>
            {pair === first && <h2 className="divergence">{t("First divergence")}</h2>}
            <div className="pair">
              <Side sessionId={log.id} said={pair.a} />
              <Side sessionId={otherId} said={pair.b} />
            </div>
            {pair === first && pair.a && pair.b && <Difference a={pair.a.text} b={pair.b.text} />}
          </div>
        )}
      </TailList>
    </>
  );
}

function Side({ sessionId, said }: { sessionId: string; said?: Said }) {
  if (!said) return <div />;
  return (
    <Link className="card said" href={sessionUrl(sessionId, "trajectory", { seq: said.seq })}>
      <b>{said.who}</b> <span className="faint">#{said.seq}</span>
      <p>{visible(said.text.slice(0, SHOWN_CHARACTERS))}</p>
    </Link>
  );
}

/** The lines that differ, which a long text may have far from its start. */
function Difference({ a, b }: { a: string; b: string }) {
  const lines = useMemo(() => between(a, b).filter(({ kind }) => kind !== "same"), [a, b]);
  return (
    <div className="card">
      <Diff lines={lines} first={12} />
    </div>
  );
}
