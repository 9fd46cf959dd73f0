// The agent's browser: its pictures one way, and the person's mouse and keys the other.

import { connect, fits } from "./api.js";
import { blank, button, fill, h, iconButton, notify, sentence, visible } from "./dom.js";
import { IS_MAC, takeText } from "./keys.js";

/**
 * @typedef {{tab: number, title: string, url: string, current?: true, crashed?: true}} Tab
 * @typedef {{tabs: Tab[], url: string | null, back: boolean, forward: boolean}} Listing
 */

/** A Mac's Command does what Control does in the sandbox.
 * @param {MouseEvent | KeyboardEvent} event */
const modifiersOf = (event) =>
  Number(event.altKey) + 2 * Number(event.ctrlKey || event.metaKey) + 8 * Number(event.shiftKey);

/** @returns {import("./api.js").View} */
export function browserView() {
  /** @type {import("./api.js").Connection | undefined} */
  let connection;
  const send = (/** @type {unknown} */ message) => connection?.send(message);
  let [size, url, isShown, awaitsCopy] = [[1, 1], "", false, false];

  const [strip, bar] = [
    h("div", { className: "strip", role: "group", ariaLabel: "The browser's tabs" }),
    h("div", { role: "status" }),
  ];
  const address = h("input", {
    className: "grow",
    ariaLabel: "Address",
    placeholder: "localhost:3000",
    spellcheck: false,
  });
  const back = iconButton("back", "Back", () => send("back"));
  const forward = iconButton("forward", "Forward", () => send("forward"));
  const toolbar = h(
    "form",
    "toolbar",
    back,
    forward,
    iconButton("reload", "Reload", () => send("reload")),
    address,
  );
  const canvas = h("canvas", { role: "img", ariaLabel: "The page in the agent's browser", width: 0, height: 0 });
  const field = h("textarea", { ariaLabel: "Type into the page", className: "keys" });
  const hint = "The agent uses this browser too, and acts on the tab that you choose. Alt+Shift+2 leaves the page.";
  const question = h("div", { role: "alert" });
  const running = h(
    "div",
    { className: "column", hidden: true },
    strip,
    toolbar,
    question,
    h("div", "stage", canvas, field),
    h("footer", {}, hint),
  );
  const start = button(
    "Start the browser",
    () => {
      start.disabled = true;
      fill(bar);
      send("start");
    },
    "primary",
  );
  const about = h(
    "p",
    {},
    "It starts when the agent first uses it, and then shows here. You can click and type in it.",
  );
  const stopped = Object.assign(blank("browser", "The browser is not running", about, start), { hidden: true });
  const element = h("section", {}, bar, stopped, running);

  /** @param {Listing} listing */
  function list({ tabs, ...history }) {
    const drawTab = (/** @type {Tab} */ { tab: id, title, url, current, crashed }) => {
      const name = (crashed ? "Crashed: " : "") + (url === "about:blank" ? "New tab" : title || url);
      const onclick = () => send({ select: id });
      const choose = h(
        "button",
        { type: "button", className: "name", ariaCurrent: String(Boolean(current)), onclick },
        visible(name),
      );
      return h(
        "div",
        "tab",
        choose,
        iconButton("close", `Close ${name}`, () => send({ close: id })),
      );
    };
    fill(
      strip,
      ...tabs.map(drawTab),
      iconButton("plus", "Open a tab", () => send("open")),
    );
    const next = (history.url ?? tabs.find(({ current }) => current)?.url ?? "").replace(/^about:blank$/, "");
    if (address.value === url || document.activeElement !== address) address.value = next;
    [url, back.disabled, forward.disabled] = [next, !history.back, !history.forward];
  }

  /** @param {{kind: string, message: string, text: string} | null} dialog */
  function ask(dialog) {
    if (!dialog) return fill(question);
    const text = h("input", { ariaLabel: "Your answer", value: dialog.text, hidden: dialog.kind !== "prompt" });
    const answer = (/** @type {boolean} */ accepts) => () => send({ answer: [accepts, text.value] });
    const said = dialog.kind === "beforeunload" ? "Leave this page?" : dialog.message;
    const buttons = [
      dialog.kind !== "alert" && button("Cancel", answer(false), "small"),
      button("OK", answer(true), "small primary"),
    ];
    fill(
      question,
      h("div", "notice warn", h("span", "grow", h("b", {}, "The page says: "), visible(said)), text, ...buttons),
    );
  }

  /** @type {(picture: string, sides: number[]) => Promise<void>} */
  async function draw(picture, sides) {
    const bitmap = await createImageBitmap(
      new Blob([Uint8Array.from(atob(picture), (letter) => letter.charCodeAt(0))]),
    );
    size = sides;
    Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
    canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
    bitmap.close();
  }

  /** @param {any} message */
  function onMessage(message) {
    if (message.stopped || message.tabs) {
      [stopped.hidden, running.hidden, start.disabled] = [!message.stopped, !message.tabs, false];
    }
    if (message.tabs) list(message);
    if ("dialog" in message) ask(message.dialog);
    // A picture that cannot be read leaves the last one up.
    if ("picture" in message) Promise.allSettled([draw(message.picture, message.size)]).then(() => send("next"));
    if (message.error) notify(bar, "bad", visible(sentence(message.error)));
    if (message.copied && awaitsCopy) navigator.clipboard?.writeText(message.copied);
    if ("copied" in message) awaitsCopy = false;
  }

  /** The browser makes pictures, and stays up, only while somebody can see them. */
  function reconcile() {
    if (isShown && !document.hidden) {
      connection ??= connect("browser", onMessage, () => {
        connection = undefined;
      });
    } else {
      connection?.close();
      connection = undefined;
    }
  }

  /** @type {(type: string, event: MouseEvent, delta?: number[]) => void} */
  function point(type, event, [deltaX, deltaY] = [0, 0]) {
    const box = canvas.getBoundingClientRect();
    const [x, y] = [
      ((event.clientX - box.left) * size[0]) / box.width,
      ((event.clientY - box.top) * size[1]) / box.height,
    ];
    const isClick = type === "mousePressed" || type === "mouseReleased";
    const button = isClick
      ? (["left", "middle", "right"][event.button] ?? "none")
      : event.buttons & 1
        ? "left"
        : "none";
    const clickCount = isClick ? Math.min(event.detail, 3) : 0;
    send({
      mouse: { type, x, y, button, buttons: event.buttons, clickCount, deltaX, deltaY, modifiers: modifiersOf(event) },
    });
  }
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onmousedown = (event) => {
    event.preventDefault();
    Object.assign(field.style, {
      left: `${canvas.offsetLeft + event.offsetX}px`,
      top: `${canvas.offsetTop + event.offsetY}px`,
    });
    field.focus({ preventScroll: true });
    point("mousePressed", event);
  };
  canvas.onmouseup = (event) => point("mouseReleased", event);
  canvas.onmousemove = (event) => point("mouseMoved", event);
  canvas.oncontextmenu = (event) => event.preventDefault();
  const onWheel = (/** @type {WheelEvent} */ event) => {
    event.preventDefault();
    point(
      "mouseWheel",
      event,
      [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1)),
    );
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });

  field.onkeydown = field.onkeyup = (event) => {
    const { key, code, keyCode } = event;
    const [isDown, isCommand] = [event.type === "keydown", IS_MAC ? event.metaKey : event.ctrlKey && !event.altKey];
    if (event.isComposing || keyCode === 229 || key === "Dead" || (isCommand && key.toLowerCase() === "v")) return;
    event.preventDefault();
    if (isDown && isCommand && (key === "c" || key === "x")) {
      awaitsCopy = true;
      send("copy");
    }
    const typed = key === "Enter" ? "\r" : [...key].length === 1 && !isCommand ? key : "";
    // Alt, or Control with Alt, may be how the character is typed.
    const modifiers =
      typed && typed !== "\r" && (IS_MAC || event.ctrlKey) ? 8 * Number(event.shiftKey) : modifiersOf(event);
    const type = isDown ? (typed ? "keyDown" : "rawKeyDown") : "keyUp";
    send({ key: { type, key, code, text: isDown ? typed : "", modifiers, windowsVirtualKeyCode: keyCode } });
  };
  const insert = (/** @type {string} */ text) =>
    fits(text) ? send({ text }) : notify(bar, "bad", "A paste can have up to 1 MiB.");
  takeText(field, insert, insert);

  address.onfocus = () => address.select();
  toolbar.onsubmit = (event) => {
    event.preventDefault();
    if (!address.value.trim()) return;
    fill(bar);
    send({ go: address.value.trim() });
    field.focus({ preventScroll: true });
  };
  document.addEventListener("visibilitychange", reconcile);
  const setShown = (/** @type {boolean} */ shown) => () => {
    isShown = shown;
    reconcile();
  };
  /** @param {import("./audit.js").Entry[]} records */
  function notice(records) {
    for (const { kind, data, context_id } of records) {
      if (kind === "download") notify(bar, "good", "Downloaded to the sandbox's ", visible(String(data.path)));
      else if (kind === "page.load" && data.status && context_id !== "console") fill(bar);
    }
  }
  return { element, show: setShown(true), hide: setShown(false), update: reconcile, notice };
}
