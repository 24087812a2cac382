import { Inbox, Search, Settings, SquarePen } from "lucide-react";
import { useState } from "react";
import logo from "../logo.svg";
import { useRoute } from "../state/route";
import { useSessions } from "../state/sessions";
import { t } from "../text/translate";
import { Link } from "../ui/buttons";
import { SearchResults } from "./SearchResults";
import { SessionList } from "./SessionList";
import { useDrawer } from "./TopBar";

export function Sidebar() {
  const [query, setQuery] = useState("");
  const [{ page }, { isOpen }] = [useRoute(), useDrawer()];
  const waiting = useSessions((it) => it.pending.length);
  const item = (name: string) => ({ href: `/${name}`, className: "item", "aria-current": page === name });
  return (
    <>
      {isOpen && <div className="scrim" onClick={() => useDrawer.setState({ isOpen: false })} />}
      <nav className={`sidebar ${isOpen ? "open" : ""}`} aria-label={t("Sessions")}>
        <div className="brand">
          <img src={logo} alt="" /> dshd
        </div>
        <Link {...item("")}>
          <SquarePen /> {t("New session")}
        </Link>
        <Link {...item("inbox")}>
          <Inbox /> {t("Inbox")} {waiting > 0 && <span className="count">{waiting}</span>}
        </Link>
        <label className="search">
          <Search />
          <input
            type="search"
            aria-label={t("Search")}
            placeholder={t("Search")}
            value={query}
            onChange={({ target }) => setQuery(target.value)}
          />
          {!query && <kbd>Ctrl K</kbd>}
        </label>
        <div className="sessions">{query.trim() ? <SearchResults query={query.trim()} /> : <SessionList />}</div>
        <Link {...item("settings")}>
          <Settings /> {t("Settings")}
        </Link>
      </nav>
    </>
  );
}
