import { FileDiff } from "lucide-react";
import { useState } from "react";
import { useStore } from "zustand";
import type { SessionLog } from "../state/log";
import { useCall } from "../state/useCall";
import { Tally } from "../text/Diff";
import { t } from "../text/translate";
import { Select } from "../ui/buttons";
import { Await, Empty, Note } from "../ui/states";
import { FileChanges, Skipped } from "./FileChanges";
import { useTurns } from "./Rewind";

export function Changes({ log }: { log: SessionLog }) {
  const lastEnd = useStore(log.store, ({ events }) => events.findLast(({ type }) => type === "turn/end")?.seq);
  const [chosen, choose] = useState("");
  const turn = chosen ? Number(chosen) : undefined;
  const diff = useCall("session/diff", { sessionId: log.id, fromTurn: turn, throughTurn: turn }, lastEnd);
  const turns = useTurns(log.id, lastEnd);
  const changes = diff.data?.changes ?? [];
  const total = (side: "addedLines" | "removedLines") => changes.reduce((sum, change) => sum + change[side], 0);
  return (
    <>
      <div className="toolbar">
        <Select label={t("Turn")} value={chosen} options={[["", t("All turns")], ...turns]} onChange={choose} />
        <span className="grow" />
        {diff.data && <span className="faint">{t("Files: {n}", { n: changes.length })}</span>}
        <Tally added={total("addedLines")} removed={total("removedLines")} />
      </div>
      <Await loaded={diff}>
        {({ warnings, skipped }) => (
          <div className="page wide">
            {warnings.map((warning) => (
              <Note key={warning} tone="warning">
                {warning}
              </Note>
            ))}
            {changes.length ? (
              <FileChanges changes={changes} opened={10} />
            ) : (
              <Empty icon={FileDiff} title={t("No files changed")}>
                <p>{t("What tools and commands change appears here when a turn ends.")}</p>
              </Empty>
            )}
            <Skipped files={skipped} />
          </div>
        )}
      </Await>
    </>
  );
}
