import type { protocol } from "dshd/browser";
import { X } from "lucide-react";
import { sessionUrl } from "../state/route";
import { CodeBlock } from "../text/Code";
import { moment, pretty } from "../text/format";
import { t } from "../text/translate";
import { IconButton, Link } from "../ui/buttons";
import { Disclosure } from "../ui/Disclosure";
import { childOf, describe } from "./describe";
import { MessageBody, messageOf } from "./MessageBody";
import { Request } from "./Request";
import type { Row } from "./timeline";

export function Inspector({
  sessionId,
  cwd,
  row,
  onClose,
}: {
  sessionId: string;
  cwd: string;
  row: Row;
  onClose: () => void;
}) {
  const { event, closing, previous } = row;
  const [[label], child] = [describe(row, cwd), childOf(row)];
  return (
    <aside className="inspector" aria-label={t("Details")}>
      <header>
        <div className="heading">
          <h2 className="clip">
            {event.type === "step/start" ? `${t("Turn {n}", { n: event.data.turn })} · ${label}` : label}
          </h2>
          <div className="faint">
            #{event.seq} · {moment(event.time)}
          </div>
        </div>
        <IconButton icon={X} label={t("Close")} onClick={onClose} />
      </header>
      <div className="body">
        {child && <Link href={sessionUrl(child, "trajectory")}>{t("Open the subagent")}</Link>}
        {event.type === "step/start" ? (
          <Request
            sessionId={sessionId}
            step={event.data}
            previous={previous?.event.data as protocol.StepStart | undefined}
          />
        ) : (
          [event, closing].map((it) => it && <EventView key={it.seq} event={it} />)
        )}
      </div>
    </aside>
  );
}

function EventView({ event }: { event: protocol.Event }) {
  const message = messageOf(event);
  const json = <CodeBlock text={pretty(event)} language="json" />;
  return (
    <section>
      <h3>{event.type}</h3>
      {message && (
        <div className="card">
          <MessageBody message={message} />
        </div>
      )}
      {message ? (
        <Disclosure className="aside" summary="JSON">
          {json}
        </Disclosure>
      ) : (
        json
      )}
    </section>
  );
}
