// For each line of input, shows one of the console's screens and prints the seconds. See console.py.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [packages, executablePath, url, key] = process.argv.slice(2);
const { chromium } = createRequire(`${packages}/`)("playwright-core");

const browser = await chromium.launch({ executablePath, args: ["--no-proxy-server"] });
const page = await browser.newPage({ viewport: { width: 1360, height: 800 } });
await page.goto(url);
await page.getByLabel("API key").fill(key);
await page.getByRole("button").click();
await page.getByLabel("API key").waitFor({ state: "detached" });

/** In the page, since Playwright's own waits look only now and then. */
async function follow(texts) {
  const find = (text) =>
    document.evaluate(`//main//*[text()[contains(., "${text}")]]`, document, null, 9).singleNodeValue;
  for (const text of texts) {
    while (!find(text)) {
      if (performance.now() > 60_000) throw new Error(`${text} is not shown`);
      await new Promise(requestAnimationFrame);
    }
    if (text !== texts.at(-1)) find(text).click();
  }
  return performance.now() / 1000;
}

for await (const line of createInterface({ input: process.stdin })) {
  const [route, texts] = JSON.parse(line);
  await page.goto("about:blank");
  await page.goto(`${url}/#/${route}`, { waitUntil: "commit" });
  console.log(await page.evaluate(follow, texts));
}
await browser.close();
