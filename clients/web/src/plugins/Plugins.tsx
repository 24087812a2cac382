// The session's live plugin tree.

import type { protocol } from "dshd/browser";
import { SearchX } from "lucide-react";
import { useState } from "react";
import { useStore } from "zustand";
import { call } from "../state/connection";
import type { SessionLog } from "../state/log";
import { useAction, warn } from "../state/toasts";
import { useCall } from "../state/useCall";
import { t } from "../text/translate";
import { Await, Empty } from "../ui/states";
import { PluginRow } from "./PluginRow";

export function Plugins({ log }: { log: SessionLog }) {
  const sessionId = log.id;
  const revision = useStore(log.store, ({ events, isRunning }) => (isRunning ? -1 : events.at(-1)?.seq));
  const tree = useCall("plugin/list", { sessionId }, revision);
  const [filter, setFilter] = useState("");
  const [isBusy, run] = useAction();
  const enable = (id: string, enabled: boolean) =>
    run(async () => warn((await call("plugin/enable", { sessionId, id, enabled }).finally(tree.reload)).warnings));

  const all = tree.data?.plugins ?? [];
  const matches = ({ id, name, provides, injects }: protocol.PluginInfo) =>
    [id, name, ...provides, ...injects].some((word) => word.toLowerCase().includes(filter.trim().toLowerCase()));
  const groups = Map.groupBy(all.filter(matches), (it) => (it.daemon ? t("Daemon") : (it.group ?? t("Session"))));
  return (
    <>
      <div className="toolbar">
        <input
          type="search"
          aria-label={t("Filter by plugin or service")}
          placeholder={t("Filter by plugin or service")}
          value={filter}
          onChange={({ target }) => setFilter(target.value)}
        />
        <span className="grow" />
        <span className="faint">
          {t("{active} of {all} active", { active: all.filter((it) => it.state === "active").length, all: all.length })}
        </span>
      </div>
      <Await loaded={tree}>
        {() => (
          <div className="page wide">
            {!groups.size && <Empty icon={SearchX} title={t("Nothing matches")} />}
            {Array.from(groups, ([group, plugins]) => (
              <section key={group}>
                <h2>
                  {group}
                  <span className="faint">
                    {t(plugins[0]!.daemon ? "Shared by all sessions" : "A switch changes this session alone")}
                  </span>
                </h2>
                <div className="card parts">
                  {plugins.map((plugin) => (
                    <PluginRow
                      key={plugin.id}
                      plugin={plugin}
                      all={all}
                      isBusy={isBusy}
                      onEnable={enable}
                      onFind={setFilter}
                    />
                  ))}
                </div>
              </section>
            ))}
          </div>
        )}
      </Await>
    </>
  );
}
