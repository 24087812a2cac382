import type { protocol } from "dshd/browser";
import { Output } from "../text/Code";
import { Pictures } from "../text/Pictures";

export function messageOf({ type, data }: protocol.Event): protocol.Message | undefined {
  if (type === "user/message") return data;
  return type === "system/message" || type === "assistant/message" || type === "tool/result" ? data.message : undefined;
}

export function plain(block: protocol.Block): string {
  if (block.type === "tool-call") return `${block.name} ${block.arguments}`;
  return "text" in block ? block.text : JSON.stringify(block);
}

/** A message as the model has it, with no Markdown drawn. */
export function MessageBody({ message }: { message: protocol.Message }) {
  return (
    <>
      {message.content.map(
        (block, at) =>
          block.type !== "image" &&
          plain(block) && (
            <div key={at} className={`block ${block.type}`}>
              <Output text={plain(block)} />
            </div>
          ),
      )}
      <Pictures content={message.content} />
    </>
  );
}
