import { useEffect } from "react";
import { useStore } from "zustand";
import { Plugins } from "../plugins/Plugins";
import { useLog } from "../state/log";
import { sessionUrl, useRoute, useSeq, VIEWS } from "../state/route";
import { refresh, useInfo } from "../state/sessions";
import { shortPath, titleOf } from "../text/format";
import { t } from "../text/translate";
import { Compare } from "../trajectory/Compare";
import { Trajectory } from "../trajectory/Trajectory";
import { Link } from "../ui/buttons";
import { Failure, Loading, Note } from "../ui/states";
import { Changes } from "../work/Changes";
import { Work } from "../work/Work";
import { SessionMenu } from "./SessionMenu";
import { TopBar } from "./TopBar";

const NAMES = { work: "Work", changes: "Changes", trajectory: "Trajectory", plugins: "Plugins" } as const;
const PANES = { work: Work, changes: Changes, trajectory: Trajectory, plugins: Plugins, compare: Compare };

export function SessionPage({ id }: { id: string }) {
  const [log, info, { view }, seq] = [useLog(id), useInfo(id), useRoute(), useSeq()];
  const header = useStore(log.store, (it) => it.header);
  const error = useStore(log.store, (it) => it.error);
  const isListed = Boolean(info);
  useEffect(() => void (isListed || refresh(id)), [id, isListed]);
  useEffect(() => void (header && seq !== undefined && log.reach(seq)), [log, header, seq]);

  const Pane = Object.hasOwn(PANES, view) ? PANES[view as keyof typeof PANES] : Work;
  const detail = header && (
    <>
      {shortPath(header.cwd)}
      {header.parentSession && <Parent id={header.parentSession} isSubagent={header.origin === "subagent"} />}
    </>
  );
  return (
    <>
      <TopBar title={titleOf(info)} detail={detail}>
        <nav className="tabs" aria-label={t("Views")}>
          {VIEWS.map((name) => (
            <Link
              key={name}
              href={sessionUrl(id, name)}
              aria-current={name === (view === "compare" ? "trajectory" : view)}
            >
              {t(NAMES[name])}
            </Link>
          ))}
        </nav>
        <SessionMenu id={id} />
      </TopBar>
      {header && error && <Note tone="bad">{error}</Note>}
      {header ? <Pane log={log} /> : error ? <Failure error={error} /> : <Loading />}
    </>
  );
}

function Parent({ id, isSubagent }: { id: string; isSubagent: boolean }) {
  const title = titleOf(useInfo(id));
  return (
    <>
      {" · "}
      <Link href={sessionUrl(id)}>{t(isSubagent ? "Subagent of {title}" : "Fork of {title}", { title })}</Link>
    </>
  );
}
