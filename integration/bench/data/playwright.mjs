// Does with Playwright what aio-mcp's browser tools do. Usage: playwright.mjs BROWSER
// It reads a call a line, and prints a line with its `result` and its milliseconds, which leave out this pipe.

import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const browser = await chromium.launch({ executablePath: process.argv[2] });
const page = await browser.newPage({ viewport: { width: 1280, height: 720 } });
page.setDefaultTimeout(120_000);

/** @type {Record<string, (given: Record<string, string>) => Promise<unknown>>} */
const tools = {
  browser_navigate: async ({ url }) => (await page.goto(url))?.status(),
  browser_click: ({ target }) => page.click(target),
  browser_fill: ({ target, value }) => page.fill(target, value),
  browser_press: ({ key }) => page.keyboard.press(key),
  browser_evaluate: ({ expression }) => page.evaluate(expression),
  browser_snapshot: () => page.locator("body").ariaSnapshot(),
  browser_content: () => page.content(),
  browser_screenshot: () => page.screenshot(),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { tool, given } = JSON.parse(line);
  const began = performance.now();
  const result = await tools[tool](given);
  const ms = performance.now() - began;
  console.log(JSON.stringify({ ms, result: Buffer.isBuffer(result) ? result.toString("base64") : result }));
}
await browser.close();
