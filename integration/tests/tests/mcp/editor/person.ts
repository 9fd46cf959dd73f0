// A person at the editor, for `person.ts CONSOLE_LINK`. Each line of input is an action, and "done" follows it.

/// <reference lib="dom" />

import { execSync } from "node:child_process";
import { createInterface } from "node:readline";
import { chromium, type Page } from "playwright-core";

const [origin, key] = process.argv[2].split("/#key=");
const answer = await fetch(`${origin}/console/api/origin/editor`, { headers: { authorization: `Bearer ${key}` } });
const { host } = (await answer.json()) as { host: string };
const executablePath = execSync("command -v chromium-headless-shell || command -v chromium", { encoding: "utf8" });
const browser = await chromium.launch({ executablePath: executablePath.trim() });
const context = await browser.newContext({ colorScheme: "dark" });
context.setDefaultTimeout(55_000);
const pages: Page[] = [];

const actions: Record<string, (page: Page, text: string) => Promise<unknown>> = {
  async open() {
    pages.unshift(await context.newPage());
    pages[0].on("dialog", (dialog) => dialog.accept());
    await pages[0].goto(`http://${host}:${new URL(origin).port}/`);
    await pages[0].locator(".monaco-workbench.vs-dark").waitFor();
  },
  see: (page, text) => page.locator(".monaco-workbench").getByText(text).first().waitFor(),
  type: (page, text) => page.keyboard.type(text),
  press: (page, text) => page.keyboard.press(text),
  // Every page of a headless browser has the focus, so it only hears of its return.
  async switch() {
    pages.reverse();
    await pages[0].evaluate(async () => {
      document.hasFocus = () => false;
      dispatchEvent(new Event("blur"));
      // VS Code takes a blur in only after this turn.
      await new Promise((resolve) => setTimeout(resolve));
      document.hasFocus = () => true;
      dispatchEvent(new Event("focus"));
    });
  },
  // The page gets no chance to say goodbye.
  async crash(page) {
    const crashed = page.waitForEvent("crash");
    (await context.newCDPSession(page)).send("Page.crash").catch(() => {});
    await crashed;
    pages.shift();
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, ...words] = line.split(" ");
  await actions[action](pages[0], words.join(" "));
  console.log("done");
}
await browser.close();
