import { Columns2, Ellipsis, GitFork, History, Pencil, Redo2, Trash2 } from "lucide-react";
import { useState } from "react";
import { call } from "../state/connection";
import { go, sessionUrl } from "../state/route";
import { useInfo } from "../state/sessions";
import { useAction } from "../state/toasts";
import { titleOf } from "../text/format";
import { t } from "../text/translate";
import { IconButton } from "../ui/buttons";
import { Dialog } from "../ui/Dialog";
import { fork } from "../work/actions";
import { Rewind, UndoRewind } from "../work/Rewind";

interface Props {
  id: string;
  onClose: () => void;
}

const DIALOGS = { Rename, Rewind, UndoRewind, Delete };

export function SessionMenu({ id }: { id: string }) {
  const [open, setOpen] = useState<keyof typeof DIALOGS>();
  const [, run] = useAction();
  const Open = open && DIALOGS[open];
  const items = [
    [Pencil, t("Rename"), () => setOpen("Rename")],
    [GitFork, t("Fork"), () => run(() => fork(id))],
    [History, t("Rewind"), () => setOpen("Rewind")],
    [Redo2, t("Undo the last rewind"), () => setOpen("UndoRewind")],
    [Columns2, t("Compare"), () => go(sessionUrl(id, "compare"))],
    [Trash2, t("Delete"), () => setOpen("Delete")],
  ] as const;
  return (
    <>
      <IconButton icon={Ellipsis} label={t("Session actions")} popoverTarget="session-menu" />
      <div id="session-menu" className="menu" popover="auto">
        {items.map(([Icon, label, act]) => (
          <button key={label} className="item" popoverTarget="session-menu" popoverTargetAction="hide" onClick={act}>
            <Icon /> {label}
          </button>
        ))}
      </div>
      {Open && <Open id={id} onClose={() => setOpen(undefined)} />}
    </>
  );
}

function Rename({ id, onClose }: Props) {
  const [title, setTitle] = useState(useInfo(id)?.title ?? "");
  const [isBusy, run] = useAction();
  return (
    <Dialog title={t("Rename")} onClose={onClose}>
      <form action={() => run(() => call("session/rename", { sessionId: id, title }).finally(onClose))}>
        <input type="text" aria-label={t("Title")} value={title} onChange={({ target }) => setTitle(target.value)} />
        <footer>
          <button className="button primary" disabled={isBusy || !title.trim()}>
            {t("Save")}
          </button>
        </footer>
      </form>
    </Dialog>
  );
}

function Delete({ id, onClose }: Props) {
  const [isBusy, run] = useAction();
  const remove = async () => {
    await call("session/delete", { sessionId: id }).finally(onClose);
    go("/", { replace: true });
  };
  return (
    <Dialog title={t("Delete")} onClose={onClose}>
      <p>
        {t("“{title}” is removed for good, with its subagents and checkpoints. Its workspace stays as it is.", {
          title: titleOf(useInfo(id)),
        })}
      </p>
      <footer>
        <button className="button danger" disabled={isBusy} onClick={() => run(remove)}>
          {t("Delete")}
        </button>
      </footer>
    </Dialog>
  );
}
