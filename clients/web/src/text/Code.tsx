import { lazy, Suspense, useState } from "react";
import { Boundary } from "../ui/Boundary";
import { CopyButton } from "../ui/buttons";
import { count, visible } from "./format";
import { t } from "./translate";

const MOST_HIGHLIGHTED = 20_000;
const MOST_UNASKED = 100_000;

const Highlighted = lazy(() => import("./highlight"));

interface Props {
  text: string;
  language?: string;
}

export function Output({ text, language }: Props) {
  const [isWhole, setWhole] = useState(false);
  const isCut = !isWhole && text.length > MOST_UNASKED;
  const shown = visible(isCut ? text.slice(0, MOST_UNASKED) : text);
  return (
    <pre className="output">
      {language && shown.length < MOST_HIGHLIGHTED ? (
        <Boundary fallback={shown}>
          <Suspense fallback={shown}>
            <Highlighted text={shown} language={language} />
          </Suspense>
        </Boundary>
      ) : (
        shown
      )}
      {isCut && (
        <button className="more" onClick={() => setWhole(true)}>
          {t("Show all {n} characters", { n: count(text.length) })}
        </button>
      )}
    </pre>
  );
}

export function CodeBlock({ text, language }: Props) {
  return (
    <figure className="code">
      <figcaption>
        {language || "text"}
        <CopyButton text={text} />
      </figcaption>
      <Output text={text} language={language} />
    </figure>
  );
}
