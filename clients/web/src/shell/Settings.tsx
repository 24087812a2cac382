import { useState } from "react";
import { useConnection } from "../state/connection";
import { usePreferences } from "../state/preferences";
import { useCall } from "../state/useCall";
import { t } from "../text/translate";
import { Segments } from "../ui/buttons";
import { Await } from "../ui/states";
import { Providers } from "./Providers";
import { TopBar } from "./TopBar";

const TONES = { ok: "good", warning: "warning", failed: "bad" };
const HEALTH = { ok: "OK", warning: "Warning", failed: "Failed" } as const;
const KEYS = [
  ["Enter", "Send, or steer a running turn"],
  ["Alt Enter", "Send after the running turn"],
  ["Shift Enter", "New line"],
  ["Esc", "Stop the turn, or leave the message box"],
  ["Ctrl K", "Search"],
  ["M", "Go to the message box"],
  ["N", "New session"],
  ["I", "Inbox"],
  ["1 2 3 4", "Views"],
] as const;

export function Settings() {
  const version = useConnection((it) => it.about?.version);
  return (
    <>
      <TopBar title={t("Settings")} detail={`dshd ${version}`} />
      <div className="page">
        <Providers />
        <Appearance />
        <Doctor />
        <section>
          <h2>{t("Keyboard")}</h2>
          <div className="card keys">
            {KEYS.map(([keys, does]) => (
              <div key={keys} className="line">
                <span className="grow">{t(does)}</span>
                {keys.split(" ").map((key) => (
                  <kbd key={key}>{key}</kbd>
                ))}
              </div>
            ))}
          </div>
        </section>
      </div>
    </>
  );
}

function Appearance() {
  const { theme, language } = usePreferences();
  return (
    <section>
      <h2>{t("Appearance")}</h2>
      <div className="card">
        <div className="line">
          <span className="grow">{t("Theme")}</span>
          <Segments
            label={t("Theme")}
            value={theme}
            options={[
              ["system", t("System")],
              ["light", t("Light")],
              ["dark", t("Dark")],
            ]}
            onChange={(theme) => usePreferences.setState({ theme })}
          />
        </div>
        <div className="line">
          <span className="grow">{t("Language")}</span>
          <Segments
            label={t("Language")}
            value={language}
            options={[
              ["en", "English"],
              ["zh", "中文"],
            ]}
            onChange={(language) => usePreferences.setState({ language })}
          />
        </div>
      </div>
    </section>
  );
}

/** It probes the endpoint, so it runs only when asked. */
function Doctor() {
  const [runs, setRuns] = useState(0);
  const diagnosis = useCall("daemon/doctor", runs ? {} : undefined, runs);
  return (
    <section>
      <h2>{t("Health")}</h2>
      <div className="card">
        <div className="line">
          <span className="grow">{t("Check the config, the sandbox, the key and the endpoint.")}</span>
          <button className="button" onClick={() => setRuns(runs + 1)}>
            {t("Check")}
          </button>
        </div>
        {runs > 0 && (
          <Await loaded={diagnosis}>
            {({ checks }) =>
              checks.map(({ name, health, detail }, at) => (
                <div key={at} className="line">
                  <div className="grow">
                    <b>{name}</b>
                    <div className="faint">{detail}</div>
                  </div>
                  <span className={`badge ${TONES[health]}`}>{t(HEALTH[health])}</span>
                </div>
              ))
            }
          </Await>
        )}
      </div>
    </section>
  );
}
