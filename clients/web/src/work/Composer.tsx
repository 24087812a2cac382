import type { protocol } from "dshd/browser";
import { ArrowUp, ImagePlus, ListEnd, Square, X } from "lucide-react";
import { type KeyboardEvent, type ReactNode, useRef, useState } from "react";
import { useAction } from "../state/toasts";
import { useCall } from "../state/useCall";
import { t } from "../text/translate";
import { IconButton } from "../ui/buttons";
import type { Message, Upload } from "./actions";
import { draftOf, setDraft, touchDraft, useDrafts } from "./drafts";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const INPUT_METHOD = 229;
const hasKeyboard = matchMedia("(pointer: fine)").matches;

interface Props {
  /** Absent for a session that is yet to be made. */
  sessionId?: string;
  onSend: (message: Message) => Promise<unknown>;
  /** Given while a turn runs. */
  onStop?: () => Promise<unknown>;
  children: ReactNode;
}

export function Composer({ sessionId = "", onSend, onStop, children }: Props) {
  const { text = "", id } = useDrafts((drafts) => drafts[sessionId]) ?? {};
  const [images, setImages] = useState<Upload[]>([]);
  const [isSending, runSend] = useAction();
  const [, run] = useAction();
  const [box, picker] = [useRef<HTMLTextAreaElement>(null), useRef<HTMLInputElement>(null)];
  const isNaming = /^\/\S*$/.test(text);
  const { data } = useCall("command/list", sessionId && isNaming ? { sessionId } : undefined);
  const commands = data?.commands.filter(({ name }) => name.startsWith(text.slice(1))) ?? [];
  const canSend = !isSending && (text.trim() !== "" || images.length > 0);

  // The draft stays until the daemon has it on disk.
  const submit = (delivery: protocol.Delivery) => {
    if (!canSend || !id) return;
    runSend(async () => {
      await onSend({ id, text: text.trim(), images, delivery });
      const now = draftOf(sessionId);
      setDraft(sessionId, now.startsWith(text) ? now.slice(text.length) : now);
      setImages((all) => all.filter((image) => !images.includes(image)));
    });
  };
  const editImages: typeof setImages = (change) => {
    setImages(change);
    touchDraft(sessionId);
  };
  const attach = (files: FileList | null) => {
    const reading = Promise.all(Array.from(files ?? [], upload));
    run(() => reading.then((added) => editImages((all) => [...all, ...added])));
  };
  const complete = (name: string) => {
    setDraft(sessionId, `/${name} `);
    box.current?.focus();
  };
  const onKeyDown = (event: KeyboardEvent) => {
    // Enter and Esc belong to the input method while it composes. Safari tells so of the last key only by its code.
    if (event.nativeEvent.isComposing || event.keyCode === INPUT_METHOD) return;
    if (event.key === "Enter" && !event.shiftKey && hasKeyboard) submit(onStop && !event.altKey ? "steer" : "queue");
    else if (event.key === "Tab" && commands[0]) complete(commands[0].name);
    else if (event.key !== "Escape") return;
    else if (onStop) run(onStop);
    else box.current?.blur();
    event.preventDefault();
  };
  const take = (event: React.SyntheticEvent, { files, types }: DataTransfer) => {
    if (!files.length || types.includes("text/plain")) return;
    event.preventDefault();
    attach(files);
  };

  const prompt = t(
    onStop ? "Steer the running turn…" : sessionId ? "Write a message, or / for commands" : "Describe a task",
  );
  return (
    <div
      className="composer"
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => take(event, event.dataTransfer)}
    >
      {commands.length > 0 && (
        <div className="menu commands">
          {commands.map(({ name, hint, description }) => (
            <button key={name} className="item" onClick={() => complete(name)}>
              <code>
                /{name} {hint}
              </code>
              <span className="clip faint">{description}</span>
            </button>
          ))}
        </div>
      )}
      <Uploads images={images} onChange={editImages} />
      <textarea
        ref={box}
        rows={1}
        aria-label={t("Message")}
        placeholder={prompt}
        autoFocus={hasKeyboard}
        value={text}
        onChange={({ target }) => setDraft(sessionId, target.value)}
        onKeyDown={onKeyDown}
        onPaste={(event) => take(event, event.clipboardData)}
      />
      <div className="controls">
        <input
          ref={picker}
          type="file"
          hidden
          multiple
          accept={IMAGE_TYPES.join()}
          onChange={({ target }) => {
            attach(target.files);
            target.value = "";
          }}
        />
        <IconButton icon={ImagePlus} label={t("Attach an image")} onClick={() => picker.current?.click()} />
        <div className="settings">{children}</div>
        {onStop && canSend && (
          <IconButton icon={ListEnd} label={t("Send after the running turn")} onClick={() => submit("queue")} />
        )}
        {onStop && <IconButton className="round stop" icon={Square} label={t("Stop")} onClick={() => run(onStop)} />}
        {(!onStop || canSend) && (
          <IconButton
            className="round primary"
            icon={ArrowUp}
            label={t(onStop ? "Steer" : "Send")}
            disabled={!canSend}
            onClick={() => submit(onStop ? "steer" : "queue")}
          />
        )}
      </div>
    </div>
  );
}

function Uploads({ images, onChange }: { images: Upload[]; onChange: (images: Upload[]) => void }) {
  return (
    <div className="uploads">
      {images.map(({ mimeType, data }, at) => (
        <div key={at}>
          <img src={`data:${mimeType};base64,${data}`} alt={t("Image")} />
          <IconButton icon={X} label={t("Remove")} onClick={() => onChange(images.toSpliced(at, 1))} />
        </div>
      ))}
    </div>
  );
}

function upload(file: File): Promise<Upload> {
  return new Promise((resolve, reject) => {
    if (!IMAGE_TYPES.includes(file.type))
      throw new Error(t("{name} is no PNG, JPEG, WebP or GIF image.", { name: file.name }));
    const reader = new FileReader();
    reader.onload = () =>
      resolve({ type: "image", mimeType: file.type, data: (reader.result as string).split(",")[1]! });
    reader.onerror = () => reject(reader.error!);
    reader.readAsDataURL(file);
  });
}
