import { Check, Copy, type LucideIcon } from "lucide-react";
import { type ComponentProps, type MouseEvent, useState } from "react";
import { go } from "../state/route";
import { t } from "../text/translate";

type IconProps = { icon: LucideIcon; label: string } & ComponentProps<"button">;

export function IconButton({ icon: Icon, label, className = "", ...rest }: IconProps) {
  return (
    <button type="button" className={`icon ${className}`} aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}

export function CopyButton({ text }: { text: string }) {
  const [isDone, setDone] = useState(false);
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    setDone(true);
    setTimeout(setDone, 1500, false);
  };
  // Over plain HTTP, only loopback has a clipboard.
  return isSecureContext && <IconButton icon={isDone ? Check : Copy} label={t("Copy")} onClick={() => void copy()} />;
}

export function Link({ href, ...rest }: ComponentProps<"a"> & { href: string }) {
  const follow = (event: MouseEvent) => {
    if (event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    go(href);
  };
  return <a href={href} onClick={follow} {...rest} />;
}

interface ChoiceProps<T> {
  label: string;
  value: T;
  options: [value: T, text: string][];
  onChange: (value: T) => void;
}

export function Select<T extends string>({ label, value, options, onChange }: ChoiceProps<T>) {
  return (
    <select aria-label={label} title={label} value={value} onChange={({ target }) => onChange(target.value as T)}>
      {options.map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Segments<T extends string>({ label, value, options, onChange }: ChoiceProps<T>) {
  return (
    <div className="segments" role="group" aria-label={label}>
      {options.map(([option, text]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {text}
        </button>
      ))}
    </div>
  );
}
