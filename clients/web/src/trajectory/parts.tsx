// The parts of a request, each with the plugin that supplied it.

import type { protocol } from "dshd/browser";
import { Puzzle } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Output } from "../text/Code";
import { pretty } from "../text/format";
import { t } from "../text/translate";
import { Disclosure } from "../ui/Disclosure";
import { MessageBody, plain } from "./MessageBody";

const MESSAGES_AT_ONCE = 50;

export interface Part {
  name: string;
  plugin?: string | null;
  text: string;
}

export const sectionsOf = ({ system }: protocol.SentRequest): Part[] =>
  system.map(({ name, plugin, text }) => ({ name: name ?? "system", plugin, text }));

export const toolsOf = ({ tools }: protocol.SentRequest): Part[] =>
  tools.map(({ schema, plugin }) => ({
    name: schema.name,
    plugin,
    text: `${schema.description}\n\n${pretty(schema.parameters)}`,
  }));

export function Summary({ name, plugin, text }: Part) {
  return (
    <>
      <b>{name}</b> <span className="clip grow faint">{text.slice(0, 120)}</span>
      {plugin && (
        <span className="badge plugin" title={t("Supplied by {plugin}", { plugin })}>
          <Puzzle /> {plugin}
        </span>
      )}
    </>
  );
}

export function Group({ title, size, children }: { title: string; size: number; children: ReactNode }) {
  if (!size) return null;
  return (
    <section aria-label={title}>
      <h3>
        {title} <span className="faint">{size}</span>
      </h3>
      <div className="card parts">{children}</div>
    </section>
  );
}

export function Parts({ title, parts }: { title: string; parts: Part[] }) {
  return (
    <Group title={title} size={parts.length}>
      {parts.map((part, at) => (
        <Disclosure key={at} summary={<Summary {...part} />}>
          <Output text={part.text} />
        </Disclosure>
      ))}
    </Group>
  );
}

export function Messages({
  title,
  messages,
  isOpen,
}: {
  title: string;
  messages: protocol.SentMessage[];
  isOpen?: boolean;
}) {
  const [shown, setShown] = useState(MESSAGES_AT_ONCE);
  return (
    <Group title={title} size={messages.length}>
      {messages.length > shown && (
        <button className="more" onClick={() => setShown(shown * 2)}>
          {t("Show more ({n})", { n: messages.length - shown })}
        </button>
      )}
      {messages.slice(-shown).map(({ seq, message, suppliers }) => (
        <Disclosure
          key={seq}
          isOpenAtFirst={isOpen}
          summary={
            <Summary name={message.role} plugin={suppliers.join(", ")} text={message.content.map(plain).join(" ")} />
          }
        >
          <MessageBody message={message} />
        </Disclosure>
      ))}
    </Group>
  );
}
