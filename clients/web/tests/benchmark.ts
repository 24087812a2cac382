// Times a session of 100,000 events: `DSH_BIN=target/release/dsh npm run benchmark`. DSH_EVENTS sets another size.

import type { Page } from "@playwright/test";
import { longSession } from "./long";
import { box, expect, test } from "./world";

const EVENTS = Number(process.env.DSH_EVENTS ?? 100_000);
const [RUNS, FRAMES, PIXELS_A_FRAME] = [5, 600, 100];

const quantile = (values: number[], share: number) =>
  values.toSorted((a, b) => a - b)[Math.floor(share * (values.length - 1))]!.toFixed(0);

/** Milliseconds from the start of the navigation to the frame after `text` is on the screen. */
function shownAt({ selector, text }: { selector: string; text: string }): Promise<number> {
  return new Promise(function look(resolve) {
    const isShown = (it: Element) =>
      it.textContent.includes(text) &&
      it.getBoundingClientRect().top < innerHeight &&
      it.checkVisibility({ visibilityProperty: true });
    const isDone = Array.from(document.querySelectorAll(selector)).some(isShown);
    requestAnimationFrame(() => (isDone ? resolve(performance.now()) : look(resolve)));
  });
}

/** The time of each frame, while it scrolls upward. */
function scroll(page: Page): Promise<number[]> {
  return page.locator(".scroller").evaluate(
    async (list, [frames, pixels]) => {
      const times: number[] = [];
      while (times.length <= frames) {
        times.push(await new Promise(requestAnimationFrame));
        list.scrollBy(0, -pixels);
      }
      return times.slice(1).map((time, at) => time - times[at]!);
    },
    [FRAMES, PIXELS_A_FRAME] as const,
  );
}

test("a long session", async ({ browser, world }) => {
  test.setTimeout(0);
  const turns = await longSession(world, "long", EVENTS);
  for (const [view, selector] of [
    ["work", ".entry"],
    ["trajectory", ".row"],
  ] as const) {
    const opened: number[] = [];
    for (let run = 1; run <= RUNS; run++) {
      // The browser's cache is empty, and the daemon has not loaded the session.
      await (await world.client()).call("session/close", { sessionId: "long" });
      const page = await browser.newPage();
      await page.goto(world.at(`/s/long/${view}`), { waitUntil: "commit" });
      opened.push(await page.evaluate(shownAt, { selector, text: `answer ${turns}` }));
      if (run === RUNS) {
        console.log(`${view}: opens in ${quantile(opened, 0.5)} ms (median; worst ${quantile(opened, 1)})`);
        if (view === "trajectory") {
          await expect(page.locator(".toolbar")).not.toContainText(" of ", { timeout: 0 });
          console.log(
            `${view}: has the whole log after ${await page.evaluate(() => Math.round(performance.now()))} ms`,
          );
        }
        const frames = await scroll(page);
        const [median, slow, worst] = [0.5, 0.95, 1].map((share) => quantile(frames, share));
        console.log(`${view}: a frame takes ${median} ms (median; 95th percentile ${slow}, worst ${worst})`);
      }
      await page.close();
    }
  }
});

test("a long answer", async ({ page, world }) => {
  await world.script([[...Array.from({ length: 50_000 }, (_, at) => (at % 50 ? "ab " : "\n\n")), "Finished"]]);
  await page.goto(world.url);
  await box(page).fill("Go");
  const began = await page.evaluate(() => performance.now());
  await box(page).press("Enter");
  const ended = await page.evaluate(shownAt, { selector: ".markdown > :last-child", text: "Finished" });
  console.log(`an answer of 50,000 deltas is on the screen after ${Math.round(ended - began)} ms`);
});
