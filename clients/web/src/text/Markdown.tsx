// Markdown as elements. Nothing here is ever parsed as HTML, so what a model writes stays text.

import { Image } from "lucide-react";
import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { createElement, Fragment, memo, type ReactNode, useDeferredValue, useMemo } from "react";
import { Boundary } from "../ui/Boundary";
import { CodeBlock, Output } from "./Code";

/** A longer text is shown as it is. */
const MOST_CHARACTERS = 200_000;

export const Markdown = memo(function Markdown({ text }: { text: string }) {
  const shown = useDeferredValue(text);
  const plain = <Output text={shown} />;
  if (shown.length > MOST_CHARACTERS) return plain;
  // Nesting can be deeper than the parser's stack.
  return (
    <Boundary fallback={plain}>
      <Blocks text={shown} />
    </Boundary>
  );
});

function Blocks({ text }: { text: string }) {
  const tokens = useMemo(() => Lexer.lex(text, { gfm: true }), [text]);
  return (
    <div className="markdown">
      {tokens.map((token, at) => (
        <Block key={at} token={token} links={Object.keys(tokens.links).length} />
      ))}
    </div>
  );
}

/** While an answer streams only its last block is drawn again, unless a link's definition has come. */
const Block = memo(
  ({ token }: { token: Token; links: number }) => render(token as MarkedToken),
  (before, now) => before.token.raw === now.token.raw && before.links === now.links,
);

function all(tokens: Token[] = []): ReactNode {
  return tokens.map((token, at) => <Fragment key={at}>{render(token as MarkedToken)}</Fragment>);
}

function render(token: MarkedToken): ReactNode {
  switch (token.type) {
    case "text":
      return token.tokens ? all(token.tokens) : decode(token.text);
    case "paragraph":
      return <p>{all(token.tokens)}</p>;
    case "heading":
      return createElement(`h${Math.min(token.depth + 1, 6)}`, null, all(token.tokens));
    case "strong":
    case "em":
    case "del":
    case "blockquote":
      return createElement(token.type, null, all(token.tokens));
    case "br":
    case "hr":
      return createElement(token.type);
    case "codespan":
      return <code>{token.text}</code>;
    case "code":
      return <CodeBlock text={token.text} language={token.lang?.split(/\s/)[0]} />;
    case "list":
      return token.ordered ? <ol start={Number(token.start)}>{all(token.items)}</ol> : <ul>{all(token.items)}</ul>;
    case "list_item":
      return <li className={token.task ? "task" : undefined}>{all(token.tokens)}</li>;
    case "checkbox":
      return <input type="checkbox" checked={token.checked} disabled />;
    case "table":
      return table(token);
    case "link":
      return link(token.href, all(token.tokens));
    // Loading one would tell its host whatever the model put in its address.
    case "image":
      return link(token.href, [<Image key="icon" />, " ", token.text || token.href]);
    case "html":
      return token.block ? <p className="verbatim">{token.raw}</p> : token.raw;
    case "escape":
      return token.text;
    default:
      return null;
  }
}

function link(href: string, label: ReactNode): ReactNode {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return <span title={href}>{label}</span>;
  return (
    <a href={decode(href)} title={href} target="_blank" rel="noopener noreferrer">
      {label}
    </a>
  );
}

function table({ header, rows }: Tokens.Table): ReactNode {
  const row = (cells: Tokens.TableCell[], key: number) => (
    <tr key={key}>
      {cells.map(({ header, align, tokens }, key) =>
        createElement(header ? "th" : "td", { key, style: { textAlign: align ?? "start" } }, all(tokens)),
      )}
    </tr>
  );
  return (
    <table>
      <thead>{row(header, 0)}</thead>
      <tbody>{rows.map(row)}</tbody>
    </table>
  );
}

/** The browser is handed one character reference at a time, and nothing else. */
function decode(text: string): string {
  return text.replace(/&#?\w+;/g, (name) => new DOMParser().parseFromString(name, "text/html").body.textContent || " ");
}
