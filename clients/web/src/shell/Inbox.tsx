import { CheckCheck } from "lucide-react";
import { sessionUrl } from "../state/route";
import { useSessions } from "../state/sessions";
import { shortPath, titleOf } from "../text/format";
import { t } from "../text/translate";
import { Link } from "../ui/buttons";
import { Empty } from "../ui/states";
import { Ask } from "../work/Ask";
import { TopBar } from "./TopBar";

export function Inbox() {
  const { pending, infos } = useSessions();
  return (
    <>
      <TopBar title={t("Inbox")} />
      {pending.length ? (
        <div className="page">
          {pending.map((it) => (
            <section key={`${it.sessionId}/${it.event.seq}`}>
              <h2 className="clip">
                <Link href={sessionUrl(it.sessionId)}>{titleOf(infos.get(it.sessionId))}</Link>
                <span className="faint">{shortPath(infos.get(it.sessionId)?.cwd ?? "")}</span>
              </h2>
              <Ask {...it} />
            </section>
          ))}
        </div>
      ) : (
        <Empty icon={CheckCheck} title={t("Nothing waits for you")}>
          <p>{t("Approvals and questions of every session appear here.")}</p>
        </Empty>
      )}
    </>
  );
}
