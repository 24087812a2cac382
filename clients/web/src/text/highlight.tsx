// Loaded when the first code is shown.

import bash from "highlight.js/lib/languages/bash";
import cpp from "highlight.js/lib/languages/cpp";
import css from "highlight.js/lib/languages/css";
import diff from "highlight.js/lib/languages/diff";
import go from "highlight.js/lib/languages/go";
import ini from "highlight.js/lib/languages/ini";
import java from "highlight.js/lib/languages/java";
import json from "highlight.js/lib/languages/json";
import python from "highlight.js/lib/languages/python";
import rust from "highlight.js/lib/languages/rust";
import sql from "highlight.js/lib/languages/sql";
import typescript from "highlight.js/lib/languages/typescript";
import xml from "highlight.js/lib/languages/xml";
import yaml from "highlight.js/lib/languages/yaml";
import { createLowlight } from "lowlight";
import { memo, type ReactNode } from "react";

const lowlight = createLowlight({
  bash,
  cpp,
  css,
  diff,
  go,
  ini,
  java,
  json,
  python,
  rust,
  sql,
  typescript,
  xml,
  yaml,
});
lowlight.registerAlias({ bash: "shell", cpp: "c", typescript: ["js", "jsx", "javascript"] });

function render(nodes: ReturnType<typeof lowlight.highlight>["children"]): ReactNode {
  return nodes.map((node, at) =>
    node.type === "element" ? (
      <span key={at} className={(node.properties.className as string[]).join(" ")}>
        {render(node.children)}
      </span>
    ) : (
      node.type === "text" && node.value
    ),
  );
}

export default memo(function Highlighted({ text, language }: { text: string; language: string }) {
  return lowlight.registered(language) ? render(lowlight.highlight(language, text).children) : text;
});
