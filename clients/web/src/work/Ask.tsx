// An approval or a question that waits for the user.

import { isKind, type protocol } from "dshd/browser";
import { MessageCircleQuestion, ShieldAlert } from "lucide-react";
import { useEffect, useState } from "react";
import { call } from "../state/connection";
import { refresh } from "../state/sessions";
import { useAction } from "../state/toasts";
import { Output } from "../text/Code";
import { Diff } from "../text/Diff";
import { pretty, visible } from "../text/format";
import { ofPatch } from "../text/lines";
import { Markdown } from "../text/Markdown";
import { t } from "../text/translate";

/** The second half of a double click must not allow a request that has only just taken this place. */
const UNREAD_MS = 500;

export function Ask({ sessionId, event, isOfSubagent }: protocol.Pending & { isOfSubagent?: boolean }) {
  const [isBusy, run] = useAction();
  const respond = (sending: Promise<unknown>) =>
    run(async () => {
      // Another client may have been first.
      await sending.catch((error: Error) => isKind(error, "already-decided") || Promise.reject(error));
      refresh();
    });
  const whose = isOfSubagent && <span className="badge">{t("Subagent")}</span>;
  if (event.type === "approval/asked") {
    const { id: approvalId, toolName } = event.data;
    return (
      <fieldset className="card ask" disabled={isBusy} aria-label={t("Approval")}>
        <h3>
          <ShieldAlert /> {t("Allow {tool}?", { tool: toolName })} {whose}
        </h3>
        <Approval
          {...event.data}
          decide={(outcome) => respond(call("approval/respond", { sessionId, approvalId, outcome }))}
        />
      </fieldset>
    );
  }
  if (event.type !== "question/asked") return null;
  const { id: questionId, questions } = event.data;
  return (
    <fieldset className="card ask" disabled={isBusy} aria-label={t("Question")}>
      <h3>
        <MessageCircleQuestion /> {questions[0]?.header ?? t("Question")} {whose}
      </h3>
      <Questions
        questions={questions}
        answer={(answers) => respond(call("question/respond", { sessionId, questionId, answers }))}
      />
    </fieldset>
  );
}

function Approval(props: protocol.ApprovalAsked & { decide: (outcome: protocol.Outcome) => void }) {
  const { reason, command, diff, grant, decide } = props;
  const [isNew, setNew] = useState(true);
  useEffect(() => void setTimeout(setNew, UNREAD_MS, false), []);
  return (
    <>
      <p>{visible(reason)}</p>
      {command && <Output text={command} language="bash" />}
      {diff && <Diff lines={ofPatch(diff)} />}
      {!command && !diff && props.arguments !== undefined && <Output text={pretty(props.arguments)} language="json" />}
      <footer>
        <span className="faint grow grant">{grant && t("For the session: {grant}", { grant: visible(grant) })}</span>
        <button className="button" onClick={() => decide("rejected")}>
          {t("Reject")}
        </button>
        {grant && (
          <button className="button" disabled={isNew} onClick={() => decide("allowed-for-session")}>
            {t("Allow for this session")}
          </button>
        )}
        <button className="button primary" disabled={isNew} onClick={() => decide("allowed-once")}>
          {t("Allow once")}
        </button>
      </footer>
    </>
  );
}

function Questions({
  questions,
  answer,
}: {
  questions: protocol.Question[];
  answer: (answers?: protocol.Answer[]) => void;
}) {
  const read = (form: FormData) =>
    questions.map(({ id }, at) => ({
      id,
      selected: form.getAll(`choice-${at}`) as string[],
      custom: (form.get(`custom-${at}`) as string).trim() || undefined,
    }));
  return (
    <form action={(form) => answer(read(form))}>
      {questions.map(({ question, options = [], multiSelect }, at) => (
        <div key={at} className="question">
          <Markdown text={question} />
          {options.map(({ label, description }, key) => (
            <label key={key} className="option">
              <input type={multiSelect ? "checkbox" : "radio"} name={`choice-${at}`} value={label} />
              <span>
                {label} <span className="faint">{description}</span>
              </span>
            </label>
          ))}
          <input
            type="text"
            name={`custom-${at}`}
            aria-label={t("Your own answer")}
            placeholder={t("Your own answer")}
          />
        </div>
      ))}
      <footer>
        <button type="button" className="button" onClick={() => answer()}>
          {t("Decline")}
        </button>
        <button className="button primary">{t("Answer")}</button>
      </footer>
    </form>
  );
}
