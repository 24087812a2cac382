// Keys, and local servers. A key goes to the daemon and never comes back.

import type { protocol } from "dshd/browser";
import { call } from "../state/connection";
import { toast, useAction } from "../state/toasts";
import { useCall } from "../state/useCall";
import { shortPath } from "../text/format";
import { t } from "../text/translate";
import { Await } from "../ui/states";

const field = (form: FormData, name: string) => (form.get(name) as string).trim();

export function Providers() {
  const providers = useCall("provider/list", {});
  return (
    <section>
      <h2>{t("Models and keys")}</h2>
      <div className="card">
        <Await loaded={providers}>
          {({ providers: all }) =>
            all
              .filter((it) => it.keyName || it.models.length)
              .map((it) => <Provider key={it.provider} info={it} onSaved={providers.reload} />)
          }
        </Await>
        <LocalServer onSaved={providers.reload} />
      </div>
    </section>
  );
}

function Provider({ info, onSaved }: { info: protocol.ProviderInfo; onSaved: () => void }) {
  const { provider, models, isReady, keyName: name, keySource } = info;
  const [isBusy, run] = useAction();
  const save = async (form: FormData) => {
    const { file, isShadowed } = await call("credential/set", { name: name!, secret: field(form, "key") });
    if (isShadowed)
      toast(t("Saved, but the variable {name} wins. Unset it and start dsh web again.", { name: name! }), "warning");
    else toast(t("Saved in {file}", { file: shortPath(file) }));
    onSaved();
  };
  const source = keySource === "the environment" ? t("the environment") : keySource && shortPath(keySource);
  return (
    <form className="line" aria-label={provider} action={(form) => run(() => save(form))}>
      <div className="grow">
        <b>{provider}</b> <span className={`badge ${isReady ? "good" : ""}`}>{t(isReady ? "Ready" : "No key")}</span>
        <div className="faint">{source ? t("Key from {source}", { source }) : (name ?? models.join(", "))}</div>
      </div>
      {name && (
        <div className="fields">
          <input
            name="key"
            type="password"
            autoComplete="off"
            required
            aria-label={name}
            placeholder={t("Paste a key")}
          />
          <button className="button" disabled={isBusy}>
            {t("Save")}
          </button>
        </div>
      )}
    </form>
  );
}

function LocalServer({ onSaved }: { onSaved: () => void }) {
  const [isBusy, run] = useAction();
  const add = async (form: FormData) => {
    const [given, id] = [field(form, "url"), field(form, "model")];
    const [baseURL, route] = [
      given.includes("://") ? given : `http://${given}`,
      `local-${id.replace(/[^a-z\d]/gi, "-")}`,
    ];
    const config = { listedOnly: true, providers: { [route]: { baseURL, models: [{ id }] } } };
    const { file } = await call("plugin/install", { id: route, name: "llm-pi-ai", config });
    toast(t("Saved in {file}", { file: shortPath(file) }));
    onSaved();
  };
  return (
    <form className="line" aria-label={t("Local server")} action={(form) => run(() => add(form))}>
      <div className="grow">
        <b>{t("Local server")}</b>
        <div className="faint">Ollama, llama.cpp, vLLM…</div>
      </div>
      <div className="fields">
        <input name="url" type="text" required aria-label="URL" placeholder="127.0.0.1:11434/v1" />
        <input name="model" type="text" required aria-label={t("Model")} placeholder={t("Model")} />
        <button className="button" disabled={isBusy}>
          {t("Add")}
        </button>
      </div>
    </form>
  );
}
