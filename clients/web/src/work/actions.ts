import { type protocol, retrying } from "dshd/browser";
import { call } from "../state/connection";
import { go, sessionUrl } from "../state/route";
import { warn } from "../state/toasts";
import { t } from "../text/translate";

export interface Upload {
  type: "image";
  data: string;
  mimeType: string;
}

export interface Message {
  /** The same when it is sent again, so that the session takes it once. */
  id: string;
  text: string;
  images: Upload[];
  delivery: protocol.Delivery;
}

/** A line that starts like a command and is none, such as a path, is a prompt. */
export async function send(sessionId: string, { id: messageId, text, images, delivery }: Message): Promise<void> {
  const name = /^\/(\S+)/.exec(text)?.[1];
  if (name && (await call("command/list", { sessionId })).commands.some((command) => command.name === name)) {
    if (images.length) throw new Error(t("A command takes no images. Remove them, and send them after it."));
    await call("command/run", { sessionId, line: text });
  } else {
    const contentBlocks = [...(text ? [{ type: "text", text }] : []), ...images] as protocol.Block[];
    await retrying(() => call("session/prompt", { sessionId, contentBlocks, delivery, messageId }));
  }
}

export async function fork(sessionId: string, throughSeq?: number): Promise<void> {
  const made = await call("session/fork", { sessionId, throughSeq });
  warn(made.warnings);
  go(sessionUrl(made.sessionId));
}
