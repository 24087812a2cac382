import { KeyRound, Unplug, X } from "lucide-react";
import { useEffect } from "react";
import { useConnection } from "../state/connection";
import { usePreferences } from "../state/preferences";
import { useRoute } from "../state/route";
import { useSessions } from "../state/sessions";
import { dismiss, useToasts } from "../state/toasts";
import { t } from "../text/translate";
import { Boundary } from "../ui/Boundary";
import { IconButton } from "../ui/buttons";
import { Empty, Failure, Loading, Note, Spinner } from "../ui/states";
import { NewSession } from "../work/NewSession";
import { Inbox } from "./Inbox";
import { useShortcuts } from "./keys";
import { SessionPage } from "./SessionPage";
import { Settings } from "./Settings";
import { Sidebar } from "./Sidebar";

export function App() {
  const { state, epoch, problem } = useConnection();
  const language = usePreferences((it) => it.language);
  if (state === "refused") {
    return (
      <Empty icon={KeyRound} title={t("This page needs its token")}>
        <p>{t("Open the URL that dsh web printed. The token is new each time it starts.")}</p>
        <code>cat ~/.dsh/dshd/web/{location.port || "3080"}.url</code>
      </Empty>
    );
  }
  if (epoch > 0) return <Layout key={language} />;
  if (state === "connecting") return <Loading />;
  return (
    <Empty icon={Unplug} title={t("The daemon cannot be reached")}>
      <p role="alert">{problem}</p>
    </Empty>
  );
}

function Layout() {
  const { page, sessionId } = useRoute();
  const isOffline = useConnection((it) => it.state === "offline");
  const waiting = useSessions((it) => it.pending.length);
  const title = useSessions((it) => it.infos.get(sessionId ?? "")?.title);
  useShortcuts();
  useEffect(() => {
    document.title = `${waiting ? `(${waiting}) ` : ""}${title ? `${title} · ` : ""}dshd`;
  }, [waiting, title]);
  const other = page === "inbox" ? <Inbox /> : page === "settings" ? <Settings /> : <NewSession />;
  return (
    <div className="layout">
      <Sidebar />
      <main>
        {isOffline && (
          <div className="offline" role="status">
            <Spinner /> {t("Connection lost. Reconnecting…")}
          </div>
        )}
        <Boundary key={`${page}/${sessionId}`} fallback={<Failure />}>
          {sessionId ? <SessionPage id={sessionId} /> : other}
        </Boundary>
      </main>
      <Toasts />
    </div>
  );
}

function Toasts() {
  return (
    <div className="toasts" aria-live="polite">
      {useToasts((it) => it.toasts).map(({ text, tone }) => (
        <div key={text} className="toast">
          <Note tone={tone}>{text}</Note>
          <IconButton icon={X} label={t("Close")} onClick={() => dismiss(text)} />
        </div>
      ))}
    </div>
  );
}
