import { isKind, type protocol } from "dshd/browser";
import { Folder } from "lucide-react";
import { useState } from "react";
import { TopBar } from "../shell/TopBar";
import { call, useConnection } from "../state/connection";
import { go, sessionUrl } from "../state/route";
import { useSessions } from "../state/sessions";
import { warn } from "../state/toasts";
import { useCall } from "../state/useCall";
import { shortPath } from "../text/format";
import { t } from "../text/translate";
import { Link } from "../ui/buttons";
import { Note } from "../ui/states";
import { type Message, send } from "./actions";
import { Composer } from "./Composer";
import { ModelSelect, PermissionSelect } from "./controls";
import { touchDraft } from "./drafts";

export function NewSession() {
  const about = useConnection((it) => it.about!);
  const infos = useSessions((it) => it.infos);
  const providers = useCall("provider/list", {}).data?.providers.filter(
    (it) => it.isReady && (it.keyName || it.models.length),
  );
  const [workspace, setWorkspace] = useState(shortPath(about.cwd ?? "."));
  const [model, setModel] = useState<protocol.ModelName>();
  const [permission, setPermission] = useState<string>();

  const start = async (message: Message) => {
    // Named after the message, so that sending that again makes no second session.
    const sessionId = `session-${message.id}`;
    const cwd = workspace.trim().replace(/^~(?=\/|$)/, () => about.home ?? "~");
    await call("session/create", { sessionId, cwd, ...model }).then(
      ({ warnings }) => warn(warnings),
      (error: Error) => isKind(error, "already-exists") || Promise.reject(error),
    );
    if (cwd !== (about.cwd ?? ".")) await ensureWorkspace(sessionId);
    if (permission) await call("session/configure", { sessionId, permission });
    await send(sessionId, message);
    go(sessionUrl(sessionId));
  };
  const models = providers?.flatMap(({ provider, models }) => models.map((model) => ({ provider, model }))) ?? [];
  return (
    <>
      <TopBar title={t("New session")} />
      <div className="start" onChange={() => touchDraft("")}>
        <h2>{t("What shall we work on?")}</h2>
        {providers?.length === 0 && (
          <Note tone="warning">
            {t("No model has a key yet.")} <Link href="/settings">{t("Add a key")}</Link>
          </Note>
        )}
        <Composer onSend={start}>
          <ModelSelect value={model} models={models} onChange={setModel} />
          <PermissionSelect value={permission} onChange={setPermission} />
        </Composer>
        <label className="place">
          <Folder /> {t("Workspace")}
          <input
            list="workspaces"
            spellCheck={false}
            value={workspace}
            onChange={({ target }) => setWorkspace(target.value)}
          />
        </label>
        <datalist id="workspaces">
          {Array.from(new Set(Array.from(infos.values(), ({ cwd }) => shortPath(cwd))), (cwd) => (
            <option key={cwd} value={cwd} />
          ))}
        </datalist>
      </div>
    </>
  );
}

/** Only a session can tell whether its workspace exists, since its files may be on another machine. */
async function ensureWorkspace(sessionId: string): Promise<void> {
  try {
    await call("session/working-directory/set", { sessionId, path: "." });
  } catch (error) {
    if (!isKind(error, "invalid-params")) return;
    await call("session/delete", { sessionId });
    throw error;
  }
}
