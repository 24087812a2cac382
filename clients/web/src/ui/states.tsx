// What stands in for content that is loading, missing or broken.

import { CircleAlert, LoaderCircle, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import type { Loaded } from "../state/useCall";
import { t } from "../text/translate";

export const Spinner = () => <LoaderCircle className="spinner" role="img" aria-label={t("Running")} />;

export function Loading() {
  return (
    <div className="state loading" role="status">
      <LoaderCircle className="spinner" />
      {t("Loading…")}
    </div>
  );
}

export function Empty({ icon: Icon, title, children }: { icon: LucideIcon; title: string; children?: ReactNode }) {
  return (
    <div className="state">
      <Icon className="emblem" />
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Failure({ error, retry = () => location.reload() }: { error?: string; retry?: () => void }) {
  return (
    <Empty icon={CircleAlert} title={t("This could not be shown")}>
      <p role="alert">{error}</p>
      <button className="button" onClick={retry}>
        {t("Try again")}
      </button>
    </Empty>
  );
}

export function Await<T>({ loaded, children }: { loaded: Loaded<T>; children: (data: T) => ReactNode }) {
  if (loaded.error) return <Failure error={loaded.error} retry={loaded.reload} />;
  return loaded.data ? children(loaded.data) : <Loading />;
}

export function Note({ tone, children }: { tone: "info" | "warning" | "bad"; children: ReactNode }) {
  return (
    <div className={`note ${tone}`}>
      <CircleAlert />
      <div>{children}</div>
    </div>
  );
}
