import { X } from "lucide-react";
import { type ReactNode, useEffect, useRef } from "react";
import { t } from "../text/translate";
import { IconButton } from "./buttons";

interface Props {
  title: string;
  onClose: () => void;
  isWide?: boolean;
  children: ReactNode;
}

export function Dialog({ title, onClose, isWide, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    dialog.current?.showModal();
    dialog.current?.querySelector<HTMLInputElement>("input[type=text]")?.select();
  }, []);
  return (
    <dialog ref={dialog} className={isWide ? "wide" : undefined} aria-label={title} onClose={onClose}>
      <header>
        <h2>{title}</h2>
        <IconButton icon={X} label={t("Close")} onClick={() => dialog.current?.close()} />
      </header>
      {children}
    </dialog>
  );
}
