import type { protocol } from "dshd/browser";
import { baseName, shortPath } from "../text/format";
import { type Phrase, t } from "../text/translate";
import { Disclosure } from "../ui/Disclosure";

const STATES = {
  active: ["good", "Active"],
  pending: ["warning", "Waiting"],
  loading: ["warning", "Starting"],
  unloading: ["warning", "Stopping"],
  failed: ["bad", "Failed"],
  disabled: ["", "Off"],
} as const;

interface Props {
  plugin: protocol.PluginInfo;
  all: protocol.PluginInfo[];
  isBusy: boolean;
  onEnable: (id: string, enabled: boolean) => void;
  onFind: (word: string) => void;
}

export function PluginRow({ plugin, all, isBusy, onEnable, onFind }: Props) {
  const { id, name, state, provides, injects, waitingFor, layers, error, daemon } = plugin;
  const [tone, word] = STATES[state];
  const problem = error ?? (waitingFor.length ? t("Waits for {services}", { services: waitingFor.join(", ") }) : "");
  const users = all.filter((other) => other.injects.some((service) => provides.includes(service)));
  const summary = (
    <>
      <b className="clip">{id}</b>
      <span className={`clip grow ${problem ? tone : "faint"}`}>{problem || provides.join(", ")}</span>
      <code className="faint layer">{baseName(layers.at(-1) ?? "")}</code>
      <span className={`badge ${tone}`}>{t(word)}</span>
    </>
  );
  const words = (title: Phrase, words: string[]) =>
    words.length > 0 && (
      <>
        <dt>{t(title)}</dt>
        <dd className="badges">
          {words.map((word) => (
            <button
              key={word}
              className={`badge ${waitingFor.includes(word) ? "warning" : ""}`}
              onClick={() => onFind(word)}
            >
              {word}
            </button>
          ))}
        </dd>
      </>
    );
  return (
    <div className="plugin-row">
      <input
        type="checkbox"
        role="switch"
        aria-label={id}
        checked={state !== "disabled"}
        disabled={daemon}
        onChange={({ target }) => isBusy || onEnable(id, target.checked)}
      />
      <Disclosure summary={summary}>
        <dl>
          <dt>{t("Plugin")}</dt>
          <dd>
            <code>{name}</code> {error && <div className="bad">{error}</div>}
          </dd>
          {words("Provides", provides)}
          {words("Needs", injects)}
          {words(
            "Needed by",
            users.map((user) => user.id),
          )}
          <dt>{t("Set by")}</dt>
          <dd>
            <code>{layers.map(shortPath).join(" → ")}</code>
          </dd>
        </dl>
      </Disclosure>
    </div>
  );
}
