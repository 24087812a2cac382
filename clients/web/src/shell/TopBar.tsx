import { Menu } from "lucide-react";
import type { ReactNode } from "react";
import { create } from "zustand";
import { useRoute } from "../state/route";
import { useSessions } from "../state/sessions";
import { t } from "../text/translate";
import { IconButton } from "../ui/buttons";

/** On a narrow screen the sidebar is a drawer. */
export const useDrawer = create(() => ({ isOpen: false }));
useRoute.subscribe(() => useDrawer.setState({ isOpen: false }));

export function TopBar({ title, detail, children }: { title: string; detail?: ReactNode; children?: ReactNode }) {
  const isAsked = useSessions((it) => it.pending.length > 0);
  const open = () => useDrawer.setState({ isOpen: true });
  return (
    <header className="top-bar">
      <IconButton className={`drawer-button ${isAsked ? "dotted" : ""}`} icon={Menu} label={t("Menu")} onClick={open} />
      <div className="heading">
        <h1 className="clip">{title}</h1>
        {detail && <div className="clip faint">{detail}</div>}
      </div>
      {children}
    </header>
  );
}
