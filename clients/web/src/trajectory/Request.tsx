// What the model was sent for a step, as the daemon rebuilds it from the log.

import type { protocol } from "dshd/browser";
import { useState } from "react";
import { useCall } from "../state/useCall";
import { CodeBlock } from "../text/Code";
import { pretty } from "../text/format";
import { t } from "../text/translate";
import { Segments } from "../ui/buttons";
import { Await, Note } from "../ui/states";
import { Messages, Parts, sectionsOf, toolsOf } from "./parts";
import { Since } from "./Since";

const CHECKS = {
  matches: ["good", "Digest matches"],
  differs: ["bad", "Digest differs"],
  unrecorded: ["", "No digest"],
} as const;

interface Props {
  sessionId: string;
  step: protocol.StepStart;
  previous?: protocol.StepStart;
}

export function Request({ sessionId, step, previous }: Props) {
  const [tab, setTab] = useState<"sent" | "since" | "wire">("sent");
  const request = useCall("log/request", { sessionId, ...step, wire: tab === "wire" });
  const before = useCall("log/request", previous && tab === "since" ? { sessionId, ...previous } : undefined);
  return (
    <>
      <Segments
        label={t("Details")}
        value={tab}
        options={[
          ["sent", t("What the model saw")],
          ["since", t("What changed")],
          ["wire", t("HTTP body")],
        ]}
        onChange={setTab}
      />
      <Await loaded={request}>
        {(now) => (
          <>
            <Facts request={now} />
            {tab === "sent" && (
              <>
                <Parts title={t("System prompt")} parts={sectionsOf(now)} />
                <Messages title={t("Messages")} messages={now.messages} />
                <Parts title={t("Tools")} parts={toolsOf(now)} />
              </>
            )}
            {tab === "since" && !previous && <p className="faint">{t("This is the first step.")}</p>}
            {tab === "since" && previous && (
              <Await loaded={before}>{(before) => <Since before={before} now={now} />}</Await>
            )}
            {tab === "wire" && <CodeBlock text={pretty(now.body ?? null)} language="json" />}
          </>
        )}
      </Await>
    </>
  );
}

function Facts({ request: { config, check, attempts, cacheBreak } }: { request: protocol.SentRequest }) {
  const [tone, verdict] = CHECKS[check];
  return (
    <>
      <div className="badges">
        <span className="badge">
          {config.provider}/{config.model}
        </span>
        {config.reasoningEffort && <span className="badge">{config.reasoningEffort}</span>}
        {attempts > 1 && <span className="badge warning">{t("Sent {n} times", { n: attempts })}</span>}
        <span className={`badge ${tone}`}>{t(verdict)}</span>
      </div>
      {cacheBreak && (
        <Note tone="warning">
          {t("Event {seq} broke the cache: {detail}", { seq: cacheBreak.seq, detail: cacheBreak.detail })}
        </Note>
      )}
    </>
  );
}
