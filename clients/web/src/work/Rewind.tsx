// Going back to before a turn, and taking that back. Both show first what they would do.

import type { protocol } from "dshd/browser";
import { useState } from "react";
import { call } from "../state/connection";
import { go, sessionUrl } from "../state/route";
import { toast, useAction } from "../state/toasts";
import { type Loaded, useCall } from "../state/useCall";
import { t } from "../text/translate";
import { Segments, Select } from "../ui/buttons";
import { Dialog } from "../ui/Dialog";
import { Await, Note } from "../ui/states";
import { setDraft } from "./drafts";
import { FileChanges, Skipped } from "./FileChanges";

interface Props {
  id: string;
  turn?: number;
  onClose: () => void;
}

/** As options to choose from, the latest first. */
export function useTurns(sessionId: string, revision?: unknown): [string, string][] {
  const turns = useCall("session/turns", { sessionId }, revision).data?.turns ?? [];
  return turns
    .toReversed()
    .map(({ turn, prompt }) => [`${turn}`, `${t("Turn {n}", { n: turn })} · ${prompt.slice(0, 60)}`]);
}

export function Rewind({ id: sessionId, turn: given, onClose }: Props) {
  const [turn, setTurn] = useState(given);
  const [scope, setScope] = useState<protocol.RewindScope>("both");
  const preview = useCall("session/rewind", { sessionId, turn, scope });
  const turns = useTurns(sessionId);
  const apply = async (force: boolean) => {
    const done = await call("session/rewind", { sessionId, turn: preview.data?.turn, scope, force, apply: true });
    if (scope !== "files") setDraft(done.sessionId, done.prompt);
    return done;
  };
  return (
    <Dialog title={t("Rewind to before a turn")} onClose={onClose} isWide>
      <div className="choices">
        <Select
          label={t("Turn")}
          value={`${turn ?? turns[0]?.[0]}`}
          options={turns}
          onChange={(turn) => setTurn(Number(turn))}
        />
        <Segments
          label={t("Rewind")}
          value={scope}
          options={[
            ["both", t("Both")],
            ["conversation", t("Conversation")],
            ["files", t("Files")],
          ]}
          onChange={setScope}
        />
      </div>
      {scope !== "files" && (
        <p className="faint">{t("The conversation goes on in a fork. This session stays as it is.")}</p>
      )}
      <Preview preview={preview} label={t("Rewind")} apply={apply} onClose={onClose} />
    </Dialog>
  );
}

export function UndoRewind({ id: sessionId, onClose }: Props) {
  const preview = useCall("session/rewind/undo", { sessionId });
  const apply = (force: boolean) => call("session/rewind/undo", { sessionId, force, apply: true });
  return (
    <Dialog title={t("Undo the last rewind")} onClose={onClose} isWide>
      <Preview preview={preview} label={t("Undo")} apply={apply} onClose={onClose} />
    </Dialog>
  );
}

function Preview(props: {
  preview: Loaded<protocol.Rewound>;
  label: string;
  apply: (force: boolean) => Promise<protocol.Rewound>;
  onClose: () => void;
}) {
  const { preview, label, apply, onClose } = props;
  const [force, setForce] = useState(false);
  const [isBusy, run] = useAction();
  const confirm = async () => {
    const { sessionId, changes, conflicts } = await apply(force && preview.data!.conflicts.length > 0).finally(onClose);
    if (changes.length) toast(t("Files restored: {n}", { n: changes.length }));
    if (conflicts.length)
      toast(t("Left alone: {paths}", { paths: conflicts.map(({ path }) => path).join(", ") }), "warning");
    go(sessionUrl(sessionId));
  };
  return (
    <Await loaded={preview}>
      {({ changes, conflicts, warnings, skipped }) => (
        <>
          {changes.length ? <FileChanges changes={changes} opened={1} /> : <p>{t("No file will change.")}</p>}
          {[...warnings, ...conflicts.map(({ path, reason }) => `${path}: ${reason}`)].map((text) => (
            <Note key={text} tone="warning">
              {text}
            </Note>
          ))}
          <Skipped files={skipped} />
          <footer>
            {conflicts.length > 0 && (
              <label className="option grow">
                <input type="checkbox" checked={force} onChange={({ target }) => setForce(target.checked)} />
                {t("Overwrite the conflicts too")}
              </label>
            )}
            <button className="button primary" disabled={isBusy} onClick={() => run(confirm)}>
              {label}
            </button>
          </footer>
        </>
      )}
    </Await>
  );
}
