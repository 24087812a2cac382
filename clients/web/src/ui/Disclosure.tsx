import { ChevronRight } from "lucide-react";
import { type ReactNode, useState } from "react";

/** A virtual list unmounts what is off the screen, so what the user has opened is kept here. */
const remembered = new Map<string, boolean>();

interface Props {
  summary: ReactNode;
  id?: string;
  isOpenAtFirst?: boolean;
  className?: string;
  children: ReactNode;
}

export function Disclosure({ summary, id = "", isOpenAtFirst = false, className = "", children }: Props) {
  const [chosen, choose] = useState(remembered.get(id));
  const isOpen = chosen ?? isOpenAtFirst;
  const toggle = () => {
    if (id) remembered.set(id, !isOpen);
    choose(!isOpen);
  };
  return (
    <div className={`disclosure ${className}`}>
      <button type="button" className="summary" aria-expanded={isOpen} onClick={toggle}>
        {summary}
        <ChevronRight className="chevron" />
      </button>
      {isOpen && <div className="disclosed">{children}</div>}
    </div>
  );
}
