// `console-views.ts LINK VIEW...` checks those views of the console, beside an agent that has AIO_MCP_TOKEN.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { setTimeout } from "node:timers/promises";
import type { Locator, Page } from "playwright-core";
import { reviewAndApply, show, visit } from "./console.ts";

const [link, ...chosen] = process.argv.slice(2);
const { origin } = new URL(link);
const MARKUP = "<img src=x onerror=alert(1)>";

async function agent(name: string, input: object = {}) {
  const version = "2026-07-28";
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": version,
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const response = await fetch(`${origin}/mcp`, {
    method: "POST",
    headers: {
      Authorization: `Bearer ${process.env.AIO_MCP_TOKEN}`,
      Accept: "application/json, text/event-stream",
      "Content-Type": "application/json",
      "MCP-Protocol-Version": version,
      "Mcp-Method": "tools/call",
      "Mcp-Name": name,
    },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: input, _meta } }),
  });
  const text = await response.text();
  return JSON.parse(text.slice(text.indexOf("{"))).result.structuredContent;
}

async function run(command: string): Promise<string> {
  const result = await agent("shell_execute", { command });
  assert.equal(result.exit_code, 0, result.stderr);
  return result.stdout;
}

async function until(what: string, holds: () => Promise<unknown>) {
  for (const deadline = Date.now() + 40_000; !(await holds()); await setTimeout(30)) {
    assert(Date.now() < deadline, `never: ${what}`);
  }
}

const sees = (within: Locator, text: string | RegExp) =>
  within.getByText(text).filter({ visible: true }).first().waitFor();
const press = (within: Locator | Page, name: string) => within.getByRole("button", { name, exact: true }).click();

async function paste(page: Page, text: string) {
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.evaluate((text) => navigator.clipboard.writeText(text), text);
  await page.keyboard.press("Shift+Insert");
}

/** A development server: a page with a script at an absolute path, and a WebSocket that says one thing. */
async function serveSite() {
  const page = `<!doctype html><title>Shop</title><body style="margin:0;height:3000px">
    <input style="display:block;width:100%;height:200px"><a style="display:block;height:200px" href="/moved">On</a>
    <p id="told"></p><script src="/assets/app.js"></script>`;
  const script = `new WebSocket("ws://" + location.host + "/hot").onmessage = (event) => { told.textContent = event.data; };`;
  const server = `
import base64, hashlib, http.server
class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        key = self.headers["Sec-WebSocket-Key"]
        if key:
            proof = base64.b64encode(hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
            text = ("hot for " + self.headers["Origin"]).encode()
            head = b"HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\nSec-WebSocket-Accept: %s\\r\\n\\r\\n"
            self.wfile.write(head % proof + bytes([129, len(text)]) + text)
            return self.rfile.read(1)
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "http://localhost:3000/second")
        self.send_header("X-Frame-Options", "DENY")
        self.send_header("Content-Type", "text/javascript" if ".js" in self.path else "text/html")
        self.end_headers()
        self.wfile.write((${JSON.stringify(script)} if ".js" in self.path else ${JSON.stringify(page)}).encode())
http.server.ThreadingHTTPServer(("127.0.0.1", 3000), Site).serve_forever()`;
  await agent("file_write", { path: "/tmp/site.py", content: server });
  await agent("shell_execute", { command: "python3 /tmp/site.py", background: true });
  await until("the site listens", async () => (await agent("sandbox_context")).ports.listening.includes(3000));
}

const checks: Record<string, (page: Page) => Promise<void>> = {
  async entrance(page) {
    await page.getByRole("tab", { name: "Terminal" }).waitFor();
    assert.equal(page.url(), `${origin}/`);
    assert.deepEqual(await page.context().cookies(), []);
    const other = await page.context().newPage();
    await other.goto(origin);
    await sees(other.locator("main"), "Open the link that the server has printed");
    await other.close();
    await sees(await show(page, "Browser"), "The browser is not running");
    await page.keyboard.press("ArrowRight");
    await page.getByRole("tab", { name: "Editor", selected: true }).waitFor();
    await assert.rejects(page.evaluate("document.body.innerHTML = 'x'"), /TrustedHTML/);
    assert.doesNotMatch(await run("cat /proc/[0-9]*/cmdline || true"), /chrom|code-server/);
  },

  async terminal(page) {
    const view = await show(page, "Terminal");
    const row = (text: string | RegExp) => view.locator(".row").filter({ hasText: text }).first();
    const enter = async (command: string, outcome: string | RegExp) => {
      await page.keyboard.insertText(command);
      await page.keyboard.press("Enter");
      await row(outcome).waitFor();
    };
    await row(/[$#]/).waitFor();
    await page.keyboard.type("PS1='> '; LC_ALL=C.UTF-8; kept=4; cat README");
    await enter("", /^hello$/);
    writeFileSync("README", "edited on the host\n");
    await enter("cat README", /^edited on the host$/);
    await enter(`printf '\\e[38;2;1;2;3mtinted\\e[m %s\\n' '${MARKUP}'`, `tinted ${MARKUP}`);
    assert.equal(
      await view.getByText("tinted", { exact: true }).evaluate((span) => getComputedStyle(span).color),
      "rgb(1, 2, 3)",
    );
    assert.equal(await view.locator("img").count(), 0);
    await enter("IFS=';' read -sr -p $'\\e[6n' -d R _ column; echo at=$column", /^at=1$/);

    await page.setViewportSize({ width: 900, height: 600 });
    await sees(view, /^1[01]\d × \d+$/);
    const [columns, rows] = (await view.getByText(/^\d+ × \d+$/).innerText()).split(" × ");
    await enter("stty size", new RegExp(`^${rows} ${columns}$`));

    const cdp = await page.context().newCDPSession(page);
    await page.keyboard.type("echo =");
    await cdp.send("Input.imeSetComposition", { text: "nihao", selectionStart: 5, selectionEnd: 5 });
    await enter("你好", /^=你好$/);
    await paste(page, "echo one$kept\n\x1b[201~echo two$kept");
    await row("[201~echo two").waitFor();
    assert.equal(await row(/^one4$/).count(), 0, "a paste has run before Enter");
    await enter("", /^one4$/);

    await enter("clear; printf 'x%.0s' {1..150}; echo", /^x{20,50}$/);
    await view.locator(".screen").evaluate((screen) => getSelection()?.selectAllChildren(screen.children[0]));
    await page.keyboard.press("Control+c");
    assert.match(await page.evaluate(() => navigator.clipboard.readText()), /^x{150}\n>/);

    await enter("yes flood", /^flood$/);
    assert.equal(await run("echo served"), "served\n");
    await page.keyboard.press("Control+c");
    await enter("seq 6000", /^6000$/);
    await row(/^1500$/).waitFor();
    assert((await view.locator(".row").count()) <= 5000 + Number(rows));

    await enter("clear; seq 500 | less", /^:$/);
    await page.keyboard.press("Shift+G");
    await row(/^500$/).waitFor();
    await page.reload();
    await row("(END)").waitFor();
    await page.keyboard.press("q");
    await row(/^> *$/).waitFor();
    await show(page, "Audit log");
    await show(page, "Terminal");
    await enter("echo kept$kept", /^kept4$/);

    await page.keyboard.type("exit 7\n");
    await sees(view, "The shell has ended with status 7.");
    await press(view, "Start a new shell");
    await row("kept4").waitFor({ state: "detached" });
    await enter('echo "new[$kept]"', /new\[\]$/);
    const other = await page.context().newPage();
    await other.goto(link);
    await sees(view, "The terminal is open in another tab.");
    await other.close();
    await page.setViewportSize({ width: 1280, height: 760 });
  },

  async previews(page) {
    await serveSite();
    const view = await show(page, "Previews");
    await press(view, "3000");
    const body = view.frameLocator("iframe").locator("body");
    await sees(body, "hot for http://localhost:3000");
    await body.getByRole("link").click();
    await until("the redirect stays in the preview", async () =>
      page.frames().some((frame) => /\.localhost:\d+\/second$/.test(frame.url())),
    );
    await sees(body, "hot for");
    const attempts = await body.evaluate(async (_, origin) => {
      const works = (attempt: () => unknown) => Promise.try(attempt).then(Boolean, () => false);
      return {
        own: await works(() => fetch("/")),
        storage: await works(() => parent.sessionStorage),
        navigate: await works(() => Object.assign(parent, { location: "/" })),
        popup: await works(() => open("/")),
        host: await works(() => fetch(`${origin}/healthz`, { mode: "no-cors" })),
        referrer: document.referrer.startsWith(origin),
      };
    }, origin);
    assert.deepEqual(attempts, {
      own: true,
      storage: false,
      navigate: false,
      popup: false,
      host: false,
      referrer: false,
    });

    const [tab] = await Promise.all([
      page.context().waitForEvent("page"),
      view.getByRole("link", { name: "Open in a tab" }).click(),
    ]);
    await sees(tab.locator("body"), "hot for");
    assert.deepEqual(await tab.evaluate(() => [opener, sessionStorage.length]), [null, 0]);
    await tab.close();
    await view.getByRole("textbox").fill("3999/admin");
    await page.keyboard.press("Enter");
    await sees(body, "cannot reach the sandbox's port 3999");
  },

  async audit(page) {
    const view = await show(page, "Audit log");
    const rows = view.locator("summary");
    await run(`: '${MARKUP}\u202e' pad  "the" ${"pad ".repeat(1000)} the-end`);
    await agent("file_read", { path: "/no/such/file" });
    await agent("package_install", { names: ["jq"] });
    await sees(view, `${MARKUP}U+202E`);
    assert.equal(await view.locator("img").count(), 0);
    await sees(view, /^denied$/);
    await view.getByLabel("Denied only").check();
    assert.match((await rows.allInnerTexts()).join("|"), /^[^|]*package_install[^|]*$/);
    await view.getByLabel("Denied only").uncheck();
    await view.getByLabel("Kind").selectOption("result");
    await view.getByLabel("Tool").selectOption("file_read");
    assert.match((await rows.allInnerTexts()).join("|"), /^[^|]*\/no\/such\/file[^|]*failed$/);
    await view.getByLabel("Kind").selectOption("");
    await view.getByLabel("Tool").selectOption("");
    await view.getByLabel("Text or id").fill('PAD  "THE');
    await rows.click();
    await sees(view, "the-end");
    await press(view, "Only this request");
    assert.equal(await rows.count(), 2);
  },

  async changes(page) {
    await run(`echo '${MARKUP}' > '<b>.txt'; printf 'a\u200bb\\n' > hidden; printf '\\0\\1' > blob; seq 1200 > long
      echo run > .envrc; echo theirs > src/main.txt; echo gone > unwanted`);
    writeFileSync("src/main.txt", "ours\n");
    const view = await show(page, "Changes");
    const card = (name: string) => view.getByRole("article", { name, exact: true });
    const confirm = (name: string) => press(page.getByRole("dialog"), name);
    await sees(card("<b>.txt"), MARKUP);
    await sees(card("hidden"), "aU+200Bb");
    await sees(card("blob"), "Binary file, 0 to 2 bytes");
    await sees(card(".envrc"), /^Protected$/);
    await sees(card("long"), "201 more lines not shown");
    await press(card("long"), "Show them");
    await sees(card("long"), /^1200$/);

    await press(view, "Apply all");
    await sees(page.getByRole("dialog"), "The content of these has not been shown:");
    await confirm("Apply");
    await sees(view, "Conflict in src/main.txt: the host has edited it since");
    await press(card("src/main.txt"), "Take the sandbox's");
    await confirm("Overwrite");
    await sees(view, "Applied 1 file.");
    assert.equal(readFileSync("src/main.txt", "utf8"), "theirs\n");

    await card("hidden").getByRole("checkbox").check();
    await run("echo swapped > hidden");
    await sees(view, "The sandbox has changed more since this was shown.");
    await press(view, "Apply 1 chosen");
    await sees(view, "Nothing was applied, as the changes are no longer those that you saw.");
    await sees(card("hidden"), "swapped");
    assert(!existsSync("hidden"));

    await card("unwanted").getByRole("checkbox").check();
    await press(view, "Discard 1 chosen");
    await confirm("Cancel");
    await run("test -e unwanted");
    await press(view, "Discard 1 chosen");
    await confirm("Discard");
    await card("unwanted").waitFor({ state: "detached" });
    await run(`test ! -e unwanted; rm long blob; git init -q --template= inner; git -C inner config core.fsmonitor evil
      mkdir -m 777 inner/.git/hooks; echo hook > inner/.git/hooks/pre-push`);

    const rest = () => view.and(page.locator(":not([aria-busy=true])")).waitFor();
    await press(view, "Refresh");
    await press(card("inner/.git/config"), "Apply this file");
    await sees(page.getByRole("dialog"), "not in a safe form");
    await confirm("Cancel");
    await card("inner/.git/hooks").getByRole("checkbox").check();
    await press(view, "Apply 1 chosen");
    await sees(page.getByRole("dialog"), "inner/.git/hooks/pre-push");
    await confirm("Cancel");
    await rest();
    await card("Git's own data").getByRole("checkbox").check();
    await press(view, "Apply 2 chosen");
    await sees(view, "generated, with only settings that run nothing");
    assert(!readFileSync("inner/.git/config", "utf8").includes("evil") && !existsSync("inner/.git/hooks/pre-push"));
    await rest();

    await show(page, "Audit log");
    assert.match(await reviewAndApply(page), /swapped.*Applied 2 files\..*Held back \.envrc/s);
    assert.deepEqual(["hidden", ".envrc", "unwanted"].map(existsSync), [true, false, false]);
  },

  async browser(page) {
    await serveSite();
    const view = await show(page, "Browser");
    await sees(view, "The browser is not running");
    await agent("browser_navigate", { url: "data:text/html,<title>Red</title><body bgcolor=red>" });
    const [canvas, address] = [view.locator("canvas"), view.getByRole("textbox", { name: "Address" })];
    const pixel = () =>
      canvas.evaluate((canvas: HTMLCanvasElement) => [
        ...(canvas.getContext("2d")?.getImageData(300, 300, 1, 1).data ?? []),
      ]);
    const isRed = () => pixel().then(([red, green]) => red > 200 && green < 50);
    const isAt = (url: string) => until(url, async () => (await address.inputValue()) === url);
    const holds = (expression: string) =>
      until(expression, async () =>
        JSON.stringify(await agent("browser_evaluate", { expression: `(${expression}) ? "yes" : "no"` }))?.includes(
          '"yes"',
        ),
      );
    const go = async (url: string) => {
      await address.fill(url);
      await address.press("Enter");
    };
    await until("the agent's page shows", isRed);
    await go("localhost:3000");
    await isAt("http://localhost:3000/");
    await holds("document.readyState == 'complete' && document.title == 'Shop'");
    await until("the new page shows", async () => !(await isRed()));
    await canvas.click({ position: { x: 100, y: 50 } });
    await page.keyboard.type("Tea!x");
    await page.keyboard.press("Backspace");
    await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
    await page.evaluate(() => navigator.clipboard.writeText(" 茶"));
    await page.keyboard.press("Control+v");
    await holds("document.querySelector('input').value == 'Tea! 茶'");
    await canvas.click({ position: { x: 100, y: 250 } });
    await isAt("http://localhost:3000/second");
    await holds("document.readyState == 'complete'");
    await until("the page scrolls", async () => {
      await page.mouse.wheel(0, 300);
      return JSON.stringify(await agent("browser_evaluate", { expression: "scrollY > 0 ? 'yes' : 'no'" })).includes(
        '"yes"',
      );
    });
    await press(view, "Back");
    await isAt("http://localhost:3000/");

    await holds("document.readyState == 'complete' && (onclick = () => { window.answer = prompt('Name?'); })");
    await canvas.click({ position: { x: 100, y: 50 } });
    await sees(view, "Name?");
    await view.getByLabel("Your answer").fill("Ada");
    await press(view, "OK");
    await view.getByText("Name?").waitFor({ state: "detached" });
    await holds("window.answer == 'Ada'");

    await go("file:///etc/passwd");
    await view.locator(".notice.bad").waitFor();
    await holds("location.port == 3000");
    await press(view, "Open a tab");
    await holds("location.href == 'about:blank'");
    await press(view, "Shop");
    await holds("location.port == 3000");
    await press(view, "Close New tab");
    await view.getByText("New tab").waitFor({ state: "detached" });

    // The sandbox has its own list of processes, in which these are the agent's browser's.
    await run("kill -KILL $(grep -la -e '--type=[r]enderer' /proc/[0-9]*/cmdline | cut -d/ -f3)");
    await sees(view, "Crashed");
    await go("data:text/html,<body bgcolor=red>");
    await until("a page shows after a crash", isRed);
    await run("echo beside > new");
    await sees(page.getByRole("tab", { name: "Changes" }), "new");
    assert.match(await reviewAndApply(page), /beside.*Applied 1 file/s);
  },

  async editor(page) {
    const view = await show(page, "Editor");
    const window = view.frameLocator("iframe").locator(".monaco-workbench");
    await sees(window, "README");
    await agent("vscode_open_file", { path: "README" });
    await sees(window.locator(".view-lines"), "hello");
    assert.equal(await (await show(page, "Previews")).locator(".chip").count(), 0);
    await agent("file_write", { path: "notes.md", content: "# Rendered" });
    await agent("vscode_open_file", { path: "notes.md" });
    await show(page, "Editor");
    await agent("vscode_run_command", { command: "markdown.showPreview" });
    await view
      .frameLocator("iframe")
      .frameLocator("iframe.webview")
      .frameLocator("#active-frame")
      .getByRole("heading", { name: "Rendered" })
      .waitFor();
  },

  /** As through `ssh -L`, which has another port, and which breaks. It follows `previews`. */
  async tunnel(page) {
    const sockets: Socket[] = [];
    const tunnel = createServer((near) => {
      const far = connect(Number(new URL(link).port), "127.0.0.1");
      for (const socket of [near, far]) sockets.push(socket.on("error", () => socket.destroy()).unref());
      near.pipe(far).pipe(near);
    }).unref();
    await new Promise<void>((listens) => tunnel.listen(0, "127.0.0.1", listens));
    const other = await page.context().newPage();
    await other.goto(`http://localhost:${(tunnel.address() as AddressInfo).port}/${new URL(link).hash}`);
    const previews = await show(other, "Previews");
    await press(previews, "3000");
    await sees(previews.frameLocator("iframe").locator("body"), "hot for");
    const terminal = await show(other, "Terminal");
    await sees(terminal.locator(".screen"), /[$#]/);
    await other.keyboard.type("echo $((6 * 7)); until test -e /tmp/go; do sleep 0.1; done; echo back-$?\n");
    await sees(terminal, /^42$/);
    for (const socket of sockets) socket.destroy();
    await sees(other.getByRole("alert"), "Reconnecting…");
    await run("touch /tmp/go");
    await sees(terminal, /^back-0$/);
    await sees(other.getByRole("status"), "Running");
    await other.close();
  },

  async outage(page) {
    process.kill(Number(process.env.SERVER_PID), "SIGTERM");
    await sees(page.getByRole("alert"), "The server does not answer. Reconnecting…");
    console.log("offline");
    await sees(page.locator("main"), "This tab has the link of an earlier server.");
  },
};

await visit(link, async (page) => {
  for (const name of chosen) await checks[name](page);
});
