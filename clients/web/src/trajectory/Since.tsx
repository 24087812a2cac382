// How a request differs from the one before it.

import type { protocol } from "dshd/browser";
import { Diff } from "../text/Diff";
import { pretty } from "../text/format";
import { between } from "../text/lines";
import { t } from "../text/translate";
import { Disclosure } from "../ui/Disclosure";
import { Group, Messages, type Part, sectionsOf, Summary, toolsOf } from "./parts";

type Sent = protocol.SentRequest;

const settingsOf = ({ config }: Sent): Part[] => [{ name: config.model, text: pretty(config) }];

function only({ messages }: Sent, other: Sent): protocol.SentMessage[] {
  const shared = new Set(other.messages.map(({ seq }) => seq));
  return messages.filter(({ seq }) => !shared.has(seq));
}

export function Since({ before, now }: { before: Sent; now: Sent }) {
  return (
    <>
      {before.digest === now.digest && <p className="faint">{t("Nothing changed.")}</p>}
      <Changed title={t("Model")} before={settingsOf(before)} now={settingsOf(now)} />
      <Changed title={t("System prompt")} before={sectionsOf(before)} now={sectionsOf(now)} />
      <Changed title={t("Tools")} before={toolsOf(before)} now={toolsOf(now)} />
      <Messages title={t("Messages removed")} messages={only(before, now)} />
      <Messages title={t("Messages added")} messages={only(now, before)} isOpen />
    </>
  );
}

function Changed({ title, before, now }: { title: string; before: Part[]; now: Part[] }) {
  const textIn = (parts: Part[], name: string) =>
    parts.flatMap((part) => (part.name === name ? [part.text] : [])).join("\n\n");
  const parts = [...new Map([...before, ...now].map((part) => [part.name, part])).values()];
  const changed = parts.filter(({ name }) => textIn(before, name) !== textIn(now, name));
  return (
    <Group title={title} size={changed.length}>
      {changed.map((part) => (
        <Disclosure key={part.name} summary={<Summary {...part} text="" />} isOpenAtFirst={changed.length < 4}>
          <Diff lines={between(textIn(before, part.name), textIn(now, part.name))} first={40} />
        </Disclosure>
      ))}
    </Group>
  );
}
