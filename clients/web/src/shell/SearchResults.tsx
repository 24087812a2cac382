import { useEffect, useState } from "react";
import { sessionUrl } from "../state/route";
import { useSessions } from "../state/sessions";
import { useCall } from "../state/useCall";
import { titleOf } from "../text/format";
import { t } from "../text/translate";
import { Link } from "../ui/buttons";
import { Await } from "../ui/states";

const TYPING_MS = 150;
const MATCHES_A_SESSION = 3;

export function SearchResults({ query }: { query: string }) {
  const [settled, settle] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(settle, TYPING_MS, query);
    return () => clearTimeout(timer);
  }, [query]);
  const found = useCall("session/search", settled ? { query: settled, limit: 200 } : undefined);
  const infos = useSessions((it) => it.infos);
  const named = [...infos.values()].filter((info) => info.title?.toLowerCase().includes(query.toLowerCase()));
  const matches = Map.groupBy(found.data?.matches ?? [], (match) => match.sessionId);
  const ids = [...new Set([...named.map((info) => info.sessionId), ...matches.keys()])];
  const result = (id: string) => (
    <div key={id} className="result">
      <Link className="item" href={sessionUrl(id)}>
        <b className="clip">{titleOf(infos.get(id) ?? matches.get(id)?.[0])}</b>
      </Link>
      {matches
        .get(id)
        ?.slice(0, MATCHES_A_SESSION)
        .map(({ seq, snippet }) => (
          <Link key={seq} className="item match" href={sessionUrl(id, "work", { seq })}>
            <span>{snippet}</span>
          </Link>
        ))}
    </div>
  );
  return (
    <Await loaded={found}>
      {() => (ids.length ? ids.map(result) : <p className="hint">{t("Nothing matches")}</p>)}
    </Await>
  );
}
