import type { protocol } from "dshd/browser";
import { Circle, CircleCheck, CircleDot, ListChecks } from "lucide-react";
import { t } from "../text/translate";
import { Disclosure } from "../ui/Disclosure";

const ICONS = { pending: Circle, in_progress: CircleDot, completed: CircleCheck };

export function Todos({ todos }: { todos: protocol.Todo[] }) {
  if (!todos.length) return null;
  const done = todos.filter(({ status }) => status === "completed").length;
  const summary = (
    <>
      <ListChecks /> <b>{t("{done} of {all} done", { done, all: todos.length })}</b>
      <span className="clip grow">{todos.find(({ status }) => status === "in_progress")?.content}</span>
    </>
  );
  return (
    <Disclosure className="card todos" summary={summary}>
      <ul>
        {todos.map(({ content, status }, at) => {
          const Icon = ICONS[status];
          return (
            <li key={at} className={status}>
              <Icon /> {content}
            </li>
          );
        })}
      </ul>
    </Disclosure>
  );
}
