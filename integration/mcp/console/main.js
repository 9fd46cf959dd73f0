// The page's frame: its tabs, its theme, and the connection that tells whether the server is there.

import { connect, credential, request, takeCredential, Unknown } from "./api.js";
import { auditView } from "./audit.js";
import { browserView } from "./browser.js";
import { changesView } from "./changes.js";
import { blank, fill, h, icon, iconButton, sentence } from "./dom.js";
import { editorView, previewsView } from "./frames.js";
import { terminalView } from "./terminal.js";

/** @import { State, View } from "./api.js" */

const RETRY_MS = 1000;
/** The server speaks every second, and a tunnel can die without a word. */
const SILENCE_MS = 20_000;

function lockOut() {
  const why = credential()
    ? "This tab has the link of an earlier server. Each start prints a new one."
    : "The link has the console's credential, which an agent's token cannot replace.";
  const how = h(
    "pre",
    {},
    "$ aio-mcp console\n",
    h("b", {}, `${location.origin}/#key=…`),
  );
  fill(document.body, h("main", {}, blank("lock", "Open the link that the server has printed", h("p", {}, why), how)));
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("theme", root.dataset.theme);
}

/** @param {{name: import("./dom.js").Icon, label: string, view: View, badge?: HTMLElement}[]} pages */
function tabsFor(pages) {
  let shown = -1;
  const tabs = pages.map(({ name, label, view, badge }, at) => {
    const onclick = (/** @type {MouseEvent} */ event) => select(at, event.detail > 0);
    const properties = {
      type: /** @type {const} */ ("button"),
      role: "tab",
      ariaLabel: label,
      title: `Alt+Shift+${at + 1}`,
      onclick,
    };
    const tab = h("button", properties, icon(name), h("span", "label", label), badge);
    Object.assign(view.element, { id: name, role: "tabpanel", ariaLabel: label });
    tab.setAttribute("aria-controls", name);
    return tab;
  });
  /** @type {(chosen: number, enters: boolean) => void} */
  function select(chosen, enters) {
    pages.forEach(({ view }, at) => {
      view.element.hidden = at !== chosen;
      Object.assign(tabs[at], { ariaSelected: String(at === chosen), tabIndex: at === chosen ? 0 : -1 });
    });
    if (chosen !== shown) {
      pages[shown]?.view.hide?.();
      pages[chosen].view.show?.();
    }
    shown = chosen;
    sessionStorage.setItem("view", String(chosen));
    if (enters) pages[chosen].view.focus?.();
    else tabs[chosen].focus();
  }
  const list = h("nav", { role: "tablist", ariaLabel: "Views" }, ...tabs);
  list.onkeydown = (event) => {
    const next = { ArrowLeft: shown - 1, ArrowRight: shown + 1, Home: 0, End: -1 }[event.key];
    if (next !== undefined) select((next + tabs.length) % tabs.length, false);
  };
  // The terminal and the browser take Tab for themselves, so this is also the way out of them.
  const onKey = (/** @type {KeyboardEvent} */ event) => {
    const digit = /^Digit([1-6])$/.exec(event.code)?.[1];
    if (digit && event.altKey && event.shiftKey && !event.ctrlKey) {
      event.preventDefault();
      event.stopPropagation();
      select(Number(digit) - 1, false);
    }
  };
  addEventListener("keydown", onKey, true);
  return { list, select };
}

/** @param {State} first */
function build(first) {
  const [pending, ports] = [h("span", "badge"), h("span", "badge quiet")];
  const [changes, audit] = [changesView(first, pending), auditView()];
  /** @type {Parameters<typeof tabsFor>[0]} */
  const pages = [
    { name: "terminal", label: "Terminal", view: terminalView() },
    { name: "browser", label: "Browser", view: browserView() },
    { name: "editor", label: "Editor", view: editorView() },
    { name: "previews", label: "Previews", view: previewsView(), badge: ports },
    { name: "changes", label: "Changes", view: changes, badge: pending },
    { name: "audit", label: "Audit log", view: audit },
  ];
  const tabs = tabsFor(pages);
  const [status, banner] = [h("span", { role: "status" }), h("div", { role: "alert" })];
  const name = h("h1", { title: `Sandbox ${first.sandbox}` }, first.project ?? first.sandbox);
  const brand = h("div", "brand", h("img", { src: "/console/icon.svg", alt: "AIO Sandbox" }), name);
  const end = h("div", "end", status, iconButton("theme", "Switch between light and dark", switchTheme));
  document.title = `${name.textContent} · AIO Sandbox`;
  fill(
    document.body,
    h("header", {}, brand, tabs.list, end),
    banner,
    h("main", {}, ...pages.map(({ view }) => view.element)),
  );

  /** @type {(text: string, kind: string) => void} */
  function setStatus(text, kind) {
    if (status.textContent !== text) Object.assign(status, { textContent: text, className: `status ${kind}` });
  }
  /** @param {State} state */
  function update(state) {
    setStatus(state.running ? "Running" : "Stopped", state.running ? "good" : "warn");
    fill(banner);
    ports.textContent = state.ports.length ? String(state.ports.length) : "";
    for (const { view } of pages) view.update?.(state);
  }
  function follow() {
    let [silence, isHistory] = [0, true];
    const lose = () => {
      live.close();
      clearTimeout(silence);
      setStatus("Offline", "bad");
      if (!banner.firstChild) fill(banner, h("div", "notice bad", "The server does not answer. Reconnecting…"));
      setTimeout(() => reach(follow), RETRY_MS);
    };
    /** @param {{state?: State, records?: import("./audit.js").Entry[], skipped: number}} message */
    const onMessage = ({ state, records, skipped }) => {
      clearTimeout(silence);
      silence = window.setTimeout(lose, SILENCE_MS);
      if (state) update(state);
      if (records?.length) audit.add(records, skipped);
      if (records && !isHistory) for (const { view } of pages) view.notice?.(records);
      isHistory = false;
    };
    const live = connect("live", onMessage, lose);
  }
  tabs.select(Number(sessionStorage.getItem("view")) || 0, true);
  update(first);
  follow();
}

/** Waits for the server.
 * @type {(then: (state: State) => void, onFailure?: (error: unknown) => void) => void} */
function reach(then, onFailure) {
  request("state").then(then, (error) => {
    if (error instanceof Unknown) return lockOut();
    onFailure?.(error);
    setTimeout(() => reach(then, onFailure), RETRY_MS);
  });
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
takeCredential();
addEventListener("hashchange", () => takeCredential() && location.reload());
if (credential()) {
  const wait = (/** @type {string} */ why) =>
    fill(document.body, h("main", {}, blank("reload", "Connecting…", h("p", {}, why))));
  wait("");
  reach(build, (error) => wait(sentence(error)));
} else {
  lockOut();
}
