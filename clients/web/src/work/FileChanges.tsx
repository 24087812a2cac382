import type { protocol } from "dshd/browser";
import { FileMinus, FilePen, FilePlus } from "lucide-react";
import { useMemo, useState } from "react";
import { Diff, Tally } from "../text/Diff";
import { visible } from "../text/format";
import { ofPatch } from "../text/lines";
import { t } from "../text/translate";
import { Disclosure } from "../ui/Disclosure";

const ICONS = { added: FilePlus, modified: FilePen, deleted: FileMinus };
const NAMES = { added: "Added", modified: "Modified", deleted: "Deleted" } as const;
const FILES_AT_ONCE = 200;

/** The first `opened` files are shown with their patches. */
export function FileChanges({ changes, opened }: { changes: protocol.FileChange[]; opened: number }) {
  const [shown, setShown] = useState(FILES_AT_ONCE);
  return (
    <div className="files">
      {changes.slice(0, shown).map(({ path, kind, change, addedLines, removedLines, patch }, at) => {
        const Icon = ICONS[change];
        const summary = (
          <>
            <Icon /> <code className="clip grow">{visible(kind === "directory" ? `${path}/` : path)}</code>
            <Tally added={addedLines} removed={removedLines} />
            <span className="badge">{t(NAMES[change])}</span>
          </>
        );
        return (
          <Disclosure
            key={`${change}/${path}`}
            className="card"
            summary={summary}
            isOpenAtFirst={at < opened && Boolean(patch)}
          >
            <Patch patch={patch ?? t("No patch to show")} />
          </Disclosure>
        );
      })}
      {changes.length > shown && (
        <button className="more" onClick={() => setShown(shown + FILES_AT_ONCE)}>
          {t("Show more ({n})", { n: changes.length - shown })}
        </button>
      )}
    </div>
  );
}

function Patch({ patch }: { patch: string }) {
  return <Diff lines={useMemo(() => ofPatch(patch), [patch])} />;
}

export function Skipped({ files }: { files: protocol.SkippedFile[] }) {
  if (!files.length) return null;
  return (
    <Disclosure className="aside" summary={t("Not covered by checkpoints: {n}", { n: files.length })}>
      {files.map(({ path, reason }) => (
        <div key={path}>
          <code>{visible(path)}</code> <span className="badge">{reason}</span>
        </div>
      ))}
    </Disclosure>
  );
}
