import type { protocol } from "dshd/browser";
import { Folder, GitFork, Hand, TriangleAlert } from "lucide-react";
import { useEffect, useState } from "react";
import { sessionUrl, useRoute } from "../state/route";
import { lineage, list, useSessions } from "../state/sessions";
import { age, baseName, shortPath, titleOf } from "../text/format";
import { t } from "../text/translate";
import { Link } from "../ui/buttons";
import { Disclosure } from "../ui/Disclosure";
import { Failure, Loading, Spinner } from "../ui/states";

export function SessionList() {
  const { infos, pending, isLoaded, nextCursor, error } = useSessions();
  const current = lineage(infos, useRoute((it) => it.sessionId) ?? "").at(-1);
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now), 30_000);
    return () => clearInterval(timer);
  }, []);
  if (error) return <Failure error={error} retry={() => void list()} />;
  if (!isLoaded) return <Loading />;

  const asking = new Set(pending.flatMap(({ sessionId }) => lineage(infos, sessionId)));
  const shown = [...infos.values()].filter((it) => it.origin !== "subagent").sort((a, b) => b.updatedAt - a.updatedAt);
  const mark = (info: protocol.SessionInfo) => {
    if (asking.has(info.sessionId)) return <Hand className="warning" role="img" aria-label={t("Waiting for you")} />;
    if (info.damage) return <TriangleAlert className="bad" role="img" aria-label={info.damage} />;
    return info.status === "running" ? <Spinner /> : <time className="faint">{age(info.updatedAt, now)}</time>;
  };
  return (
    <>
      {!shown.length && <p className="hint">{t("No sessions yet")}</p>}
      {Array.from(
        Map.groupBy(shown, (info) => info.cwd),
        ([cwd, sessions]) => (
          <Disclosure key={cwd} id={cwd} className="workspace" summary={<Workspace cwd={cwd} />} isOpenAtFirst>
            {sessions.map((info) => (
              <Link
                key={info.sessionId}
                className="item"
                href={sessionUrl(info.sessionId)}
                aria-current={info.sessionId === current}
              >
                <span className="clip">{titleOf(info)}</span>
                {info.origin === "fork" && <GitFork className="faint" />}
                {mark(info)}
              </Link>
            ))}
          </Disclosure>
        ),
      )}
      {nextCursor && (
        <button className="more" onClick={() => void list(nextCursor)}>
          {t("Older sessions")}
        </button>
      )}
    </>
  );
}

function Workspace({ cwd }: { cwd: string }) {
  return (
    <>
      <Folder />
      <span className="clip" title={shortPath(cwd)}>
        {baseName(cwd)}
      </span>
    </>
  );
}
