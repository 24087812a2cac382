import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { defineConfig, type Plugin } from "vite";

/** Leaves what `dsh web` serves: index.html, and NAME.gz for each /assets/NAME. */
const compress: Plugin = {
  name: "compress",
  writeBundle({ dir = "dist" }) {
    const assets = join(dir, "assets");
    for (const name of readdirSync(assets)) {
      writeFileSync(join(dir, `${name}.gz`), gzipSync(readFileSync(join(assets, name)), { level: 9 }));
    }
    rmSync(assets, { recursive: true });
  },
};

export default defineConfig({
  plugins: [compress],
  // The SDK's source, so that building the page needs no Python to generate its types.
  resolve: { alias: { "dshd/browser": join(import.meta.dirname, "../typescript/src/browser.ts") } },
  build: {
    modulePreload: { polyfill: false },
    reportCompressedSize: false,
    // Libraries mark their modules "use client", which means nothing where there is no server rendering.
    rolldownOptions: { onLog: (level, log, report) => log.code === "MODULE_LEVEL_DIRECTIVE" || report(level, log) },
  },
});
