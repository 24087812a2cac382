// The settings under the message box.

import type { protocol } from "dshd/browser";
import { call } from "../state/connection";
import { useAction } from "../state/toasts";
import type { Loaded } from "../state/useCall";
import { count, percent } from "../text/format";
import { t } from "../text/translate";
import { Link, Select } from "../ui/buttons";

const MODES = {
  "read-only": "Read only",
  "workspace-write": "Workspace write",
  "danger-full-access": "Full access",
} as const;

type Option = [string, string];
const unset = (value: unknown, text: string): Option[] => (value ? [] : [["", text]]);

export function ModelSelect(props: {
  value?: protocol.ModelName | null;
  models: protocol.ModelName[];
  onChange: (model: protocol.ModelName) => void;
}) {
  const { value, models, onChange } = props;
  const at = models.findIndex(({ provider, model }) => provider === value?.provider && model === value.model);
  const isShared = (name: string) => models.filter(({ model }) => model === name).length > 1;
  const named = models.map(({ provider, model }, at): Option => [
    `${at}`,
    isShared(model) ? `${provider}/${model}` : model,
  ]);
  const options = [...unset(at >= 0, t("Default model")), ...named];
  return (
    <Select
      label={t("Model")}
      value={at < 0 ? "" : `${at}`}
      options={options}
      onChange={(at) => onChange(models[Number(at)]!)}
    />
  );
}

export function PermissionSelect({ value = "", onChange }: { value?: string; onChange: (mode: string) => void }) {
  const modes = Object.entries(MODES).map(([mode, name]): Option => [mode, t(name)]);
  return (
    <span className={value === "danger-full-access" ? "risky" : undefined}>
      <Select
        label={t("Permission")}
        value={value}
        options={[...unset(value, t("Default permission")), ...modes]}
        onChange={onChange}
      />
    </span>
  );
}

export function SessionControls(props: {
  sessionId: string;
  options: Loaded<protocol.Options>;
  contextTokens: number;
}) {
  const { sessionId, options, contextTokens } = props;
  const [, run] = useAction();
  if (!options.data) {
    return (
      <span className="clip bad" title={options.error}>
        {options.error}
      </span>
    );
  }
  const { model, models, efforts, sandboxMode, isPlanning, contextWindow } = options.data;
  const configure = (settings: Partial<protocol.SessionConfigure>) =>
    run(() => call("session/configure", { sessionId, ...settings }));
  const effort = model?.reasoningEffort ?? "";
  return (
    <>
      {model ? (
        <ModelSelect value={model} models={models} onChange={configure} />
      ) : (
        <Link href="/settings">{t("Add a key")}</Link>
      )}
      {efforts.length > 0 && (
        <Select
          label={t("Reasoning effort")}
          value={effort}
          options={[...unset(effort, t("Default effort")), ...efforts.map((name): Option => [name, name])]}
          onChange={(reasoningEffort) => configure({ reasoningEffort })}
        />
      )}
      <PermissionSelect value={sandboxMode} onChange={(permission) => configure({ permission })} />
      <button
        className="toggle"
        aria-pressed={isPlanning}
        onClick={() => run(() => call("session/plan", { sessionId, active: !isPlanning }))}
      >
        {t("Plan")}
      </button>
      {contextWindow && contextTokens > 0 && (
        <span className="faint context" title={`${count(contextTokens)} / ${count(contextWindow)}`}>
          {t("{share} of context", { share: percent(contextTokens / contextWindow) })}
        </span>
      )}
    </>
  );
}
