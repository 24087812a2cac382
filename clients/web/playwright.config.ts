import { execSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

const executablePath = process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim();

export default defineConfig({
  testDir: "tests",
  outputDir: "../../target/playwright",
  reporter: "list",
  workers: 1,
  // Only a failure ever reaches these.
  timeout: 300_000,
  expect: { timeout: Number(process.env.DSH_TEST_PATIENCE_MS ?? 60_000) },
  use: {
    actionTimeout: Number(process.env.DSH_TEST_PATIENCE_MS ?? 60_000),
    launchOptions: { executablePath },
    locale: "en-US",
    screenshot: "only-on-failure",
    viewport: { width: 1280, height: 800 },
  },
  projects: [
    { name: "tests", testMatch: "*.test.ts" },
    { name: "benchmark", testMatch: "benchmark.ts" },
    { name: "screenshots", testMatch: "screenshots.ts" },
  ],
});
