// For all the JavaScript and TypeScript in the repository. .ci/run runs it from the root.

import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import hooks from "eslint-plugin-react-hooks";
import globals from "globals";
import ts from "typescript-eslint";

export default defineConfig(
  globalIgnores(["target", "clients/typescript/{dist,src/protocol.ts}", "clients/web/dist"]),
  js.configs.recommended,
  { files: ["**/*.ts"], extends: [ts.configs.recommended] },
  {
    files: ["clients/{typescript,web}/**/*.{ts,tsx}"],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
  {
    files: ["clients/web/src/**/*.{ts,tsx}"],
    plugins: { hooks },
    rules: {
      "hooks/rules-of-hooks": "error",
      "hooks/exhaustive-deps": "error",
      // What a model or a tool wrote stays text.
      "no-restricted-syntax": ["error", "[name=/^(dangerouslySetInnerHTML|(inner|outer|insertAdjacent)HTML)$/]"],
    },
  },
  // What the daemon's script engine provides.
  {
    files: ["daemon/**", "bundles/**", "clients/cli/**"],
    languageOptions: { globals: { ...globals["shared-node-browser"], process: "readonly" } },
  },
  // The engine runs text.js and timers.js ahead of the other scripts, in their scope.
  {
    files: ["daemon/**/*.js"],
    ignores: ["**/{text,timers}.js"],
    languageOptions: { globals: { plain: false, show: false, printer: false, timers: false } },
  },
  {
    files: ["daemon/**/{text,timers}.js"],
    rules: { "no-unused-vars": ["error", { varsIgnorePattern: "^(plain|printer|show|timers)$" }] },
  },
  // Plugins pass each other JSON of any shape.
  { files: ["bundles/**/*.d.ts"], rules: { "@typescript-eslint/no-explicit-any": "off" } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
);
