// Times the console in Chromium, and prints the figures as JSON, in ms. See console.py.

import { createRequire } from "node:module";

const [packages, executablePath, url, key] = process.argv.slice(2);
const { chromium } = createRequire(`${packages}/`)("playwright-core");
const KEYS = 100;

const browser = await chromium.launch({ executablePath, args: ["--no-proxy-server"] });
const page = await browser.newPage({ viewport: { width: 1360, height: 800 } });
page.setDefaultTimeout(300_000);
const share = (samples, part) => samples.sort((a, b) => a - b)[Math.floor(samples.length * part)];

await page.goto(`${url}/#/sandboxes/default/changes`);
await page.getByLabel("API key").fill(key);
const began = performance.now();
await page.getByRole("button").click();

/** The time from one frame to the next, while each moves the list by ten rows or so. */
async function scroll(list) {
  const frames = await list.evaluate(async (it) => {
    const gaps = [];
    it.scrollTop = it.scrollHeight / 4;
    for (let last = await new Promise(requestAnimationFrame); gaps.length < 300; ) {
      it.scrollTop += 300;
      const now = await new Promise(requestAnimationFrame);
      gaps.push(now - last);
      last = now;
    }
    return gaps;
  });
  return share(frames, 0.95);
}

await page.getByRole("link", { name: "Timeline" }).click();
await page.getByRole("option").filter({ hasText: "the last event" }).waitFor();
const opening = performance.now() - began;
// The latest part is shown first, and has no undo.
await page.getByRole("button", { name: "Undo from here" }).waitFor();
const timeline = await scroll(page.getByRole("listbox"));

await page.getByRole("link", { name: "Changes" }).click();
await page.getByText("+10000").first().waitFor();
const diff = await scroll(page.getByRole("group", { name: "Diff" }));

await page.getByRole("link", { name: "Terminal" }).click();
const rows = page.locator(".xterm-rows");
await rows.getByText("$").waitFor();
await page.locator(".xterm").click();
// From the key's event to the frame in which the terminal has drawn its echo.
await rows.evaluate((it) => {
  let pressed;
  addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
  globalThis.echo = (count) =>
    new Promise((done) => {
      const observer = new MutationObserver(() => {
        if (it.textContent.split("z").length <= count) return;
        observer.disconnect();
        done(performance.now() - pressed);
      });
      observer.observe(it, { subtree: true, childList: true });
    });
});
const echoes = [];
for (let count = 1; count <= KEYS; count++) {
  await page.evaluate((count) => void (globalThis.next = echo(count)), count);
  // As a person's keys do, these come at any point of a frame.
  await page.waitForTimeout(30 + Math.random() * 17);
  await page.keyboard.press("z");
  echoes.push(await page.evaluate(() => next));
}
console.log(JSON.stringify({ opening, timeline, diff, echo: share(echoes, 0.5) }));
await browser.close();
