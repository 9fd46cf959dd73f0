// A person at the console. As a program, `console.ts LINK` reviews the pending changes, prints them, and applies them.

import { execSync } from "node:child_process";
import { chromium, type Page } from "playwright-core";

/** Opens `link` in a headless browser. A fault of the page's own scripts fails the visit. */
export async function visit(link: string, use: (page: Page) => Promise<void>) {
  const executablePath = execSync("command -v chromium-headless-shell || command -v chromium", {
    encoding: "utf8",
  }).trim();
  const browser = await chromium.launch({ executablePath });
  try {
    const context = await browser.newContext({ viewport: { width: 1280, height: 760 } });
    context.setDefaultTimeout(40_000);
    const page = await context.newPage();
    const faults: Error[] = [];
    page.on("pageerror", (error) => error.stack?.includes("/console/") && faults.push(error));
    await page.goto(link);
    await use(page).catch((error) => faults.push(error));
    if (faults.length) throw new AggregateError(faults, await page.locator("body").innerText());
  } finally {
    await browser.close();
  }
}

export async function show(page: Page, name: string) {
  await page.getByRole("tab", { name }).click();
  const view = page.getByRole("tabpanel", { name });
  await view.and(page.locator(":not([aria-busy=true])")).waitFor();
  return view;
}

/** Returns the text of the diff, and then of the outcome. */
export async function reviewAndApply(page: Page) {
  const view = await show(page, "Changes");
  await view.getByRole("article").first().waitFor();
  const diff = await view.locator(".cards").innerText();
  await view.getByRole("button", { name: "Apply all" }).click();
  const outcome = await view.getByRole("status").first().locator(".notice").innerText();
  if (!outcome.startsWith("Applied")) throw new Error(outcome);
  return `${diff}\n${outcome}`;
}

if (import.meta.main) {
  await visit(process.argv[2], async (page) => console.log(await reviewAndApply(page)));
}
