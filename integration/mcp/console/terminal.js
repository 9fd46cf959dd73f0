// The terminal: it draws the rows that the server sends, and sends back what the person does.

import { connect, fits } from "./api.js";
import { button, confirmed, fill, h, notify, sentence } from "./dom.js";
import { IS_MAC, mouseReport, sequenceOf, takeText } from "./keys.js";
import { drawRow, selectedText } from "./rows.js";

/**
 * @typedef {object} Frame
 * @property {boolean} first
 * @property {boolean} cleared
 * @property {import("./rows.js").Row[]} history
 * @property {number} height
 * @property {[number, import("./rows.js").Row][]} rows
 * @property {[column: number, row: number, visible: boolean]} cursor
 * @property {boolean} alternate
 * @property {boolean} application
 * @property {number} mouse
 */

const HISTORY_ROWS = 5000;
const [MAX_COLUMNS, MAX_ROWS] = [500, 200];

/** @returns {import("./api.js").View} */
export function terminalView() {
  const [past, screen, cursor] = [h("div"), h("div"), h("div", "cursor")];
  const field = h("textarea", { ariaLabel: "Terminal input", className: "keys" });
  const ruler = h("span", { className: "ruler", ariaHidden: "true" }, "0".repeat(100));
  const scroller = h(
    "div",
    { className: "terminal", tabIndex: -1 },
    past,
    h("div", "screen", screen, cursor, field, ruler),
  );
  const [bar, dimensions] = [h("div", { role: "status" }), h("span")];
  const restart = async () => {
    if (
      await confirmed(
        "Restart the terminal?",
        "Restart",
        h("p", {}, "This ends its shell and all that it has started."),
      )
    )
      attach(true);
  };
  const keys = IS_MAC ? "⌘C copies a selection, ⌘V pastes" : "Ctrl+C copies a selection, Ctrl+Shift+V pastes";
  const hints = h("span", "grow", `Your own shell in the sandbox. ${keys}, Alt+Shift+1 leaves.`);
  const element = h(
    "section",
    {},
    scroller,
    bar,
    h("footer", {}, hints, dimensions, button("Restart", restart, "small")),
  );

  /** @type {import("./api.js").Connection | undefined} */
  let connection;
  /** @type {Frame | undefined} */
  let last;
  let [size, wheeled] = [[80, 24], 0];
  let [follows, isOpened, hasEnded, isElsewhere] = [true, false, false, false];

  const cell = () => ({
    width: ruler.getBoundingClientRect().width / 100,
    height: ruler.getBoundingClientRect().height,
  });
  const toEnd = () => follows && scroller.scrollTo(0, scroller.scrollHeight);

  function measure() {
    if (element.hidden || !scroller.clientHeight) return;
    const columns = Math.min(MAX_COLUMNS, Math.floor(screen.clientWidth / cell().width));
    const rows = Math.min(MAX_ROWS, Math.floor(scroller.clientHeight / cell().height));
    const next = [Math.max(columns, 2), Math.max(rows, 2)];
    if (String(next) !== String(size)) connection?.send({ size: next });
    size = next;
    dimensions.textContent = size.join(" × ");
    scroller.style.setProperty("--height", `${scroller.clientHeight}px`);
    toEnd();
  }

  /** @param {Frame} frame */
  function draw(frame) {
    // The frames before that were meant for an earlier page.
    if (!last && !frame.first) return;
    last = frame;
    if (frame.cleared) fill(past);
    const added = frame.history.slice(-HISTORY_ROWS).map(drawRow);
    for (let surplus = past.childElementCount + added.length - HISTORY_ROWS; surplus > 0; surplus--)
      past.firstChild?.remove();
    past.append(...added);
    past.hidden = frame.alternate;
    const height = Math.min(frame.height, MAX_ROWS);
    while (screen.lastChild && screen.childElementCount > height) screen.lastChild.remove();
    while (screen.childElementCount < height) screen.append(drawRow([false, []]));
    for (const [at, row] of frame.rows.slice(0, MAX_ROWS)) screen.children.item(at)?.replaceWith(drawRow(row));
    for (const { style } of [cursor, field]) {
      style.left = `${Number(frame.cursor[0])}ch`;
      style.top = `${Number(frame.cursor[1])}lh`;
    }
    cursor.hidden = !frame.cursor[2] || hasEnded;
    toEnd();
    requestAnimationFrame(() => connection?.send("next"));
  }

  /** @type {(text: string, label: string, restarts: boolean) => void} */
  function offer(text, label, restarts) {
    fill(
      bar,
      h(
        "div",
        "notice warn",
        h("span", "grow", text),
        button(label, () => attach(restarts), "small"),
      ),
    );
  }

  /** @param {{frame?: string, ended?: number | null, elsewhere?: true, error?: string}} message */
  function onMessage({ frame, ended, elsewhere, error }) {
    if (frame) return draw(JSON.parse(frame));
    isElsewhere = Boolean(elsewhere);
    hasEnded = !elsewhere;
    cursor.hidden = true;
    if (elsewhere) offer("The terminal is open in another tab.", "Use it here", false);
    else if (error) offer(sentence(error), "Try again", true);
    else if (ended === null)
      offer("The shell was stopped, as it is when the sandbox restarts.", "Start a new shell", true);
    else offer(`The shell has ended with status ${ended}.`, "Start a new shell", true);
  }

  /** @param {boolean} restarts */
  function attach(restarts) {
    connection?.close();
    isOpened = true;
    [connection, last, hasEnded, isElsewhere, follows] = [undefined, undefined, false, false, true];
    fill(bar);
    measure();
    connection = connect("terminal", onMessage, () => {
      connection = undefined;
    });
    connection.send({ size, restart: restarts });
    if (restarts) field.focus();
  }

  /** @param {{keys: string} | {paste: string}} input */
  function send(input) {
    if (hasEnded) return "keys" in input && input.keys === "\r" && attach(true);
    if (!fits("keys" in input ? input.keys : input.paste)) return notify(bar, "bad", "A paste can have up to 1 MiB.");
    connection?.send(input);
    follows = true;
    toEnd();
  }

  takeText(
    field,
    (keys) => send({ keys }),
    (paste) => send({ paste }),
  );
  scroller.onscroll = () => {
    if (!element.hidden) follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 4;
  };
  scroller.oncopy = (event) => {
    event.preventDefault();
    event.clipboardData?.setData("text/plain", selectedText(scroller));
  };
  scroller.onkeydown = (event) => {
    if (event.isComposing || event.keyCode === 229 || ["Control", "Shift", "Alt", "Meta"].includes(event.key)) return;
    const [key, isCommand] = [event.key.toLowerCase(), IS_MAC ? event.metaKey : event.ctrlKey];
    if (isCommand && key === "c" && (event.shiftKey || selectedText(scroller))) {
      event.preventDefault();
      // Unlike the clipboard's API, this works on a page that is not secure.
      if (selectedText(scroller)) document.execCommand("copy");
      getSelection()?.removeAllRanges();
      return field.focus({ preventScroll: true });
    }
    if (event.shiftKey && (key === "pageup" || key === "pagedown")) {
      event.preventDefault();
      return scroller.scrollBy(0, (key === "pageup" ? -0.9 : 0.9) * scroller.clientHeight);
    }
    field.focus({ preventScroll: true });
    const isPaste = event.shiftKey && (key === "insert" || (isCommand && key === "v"));
    const keys = isPaste ? undefined : sequenceOf(event, Boolean(last?.application));
    if (keys) {
      event.preventDefault();
      send({ keys });
    }
  };

  /** Tells a program that has asked for the mouse. With Shift, the mouse selects as usual.
   * @type {(event: MouseEvent, button: number) => boolean} */
  function report(event, button) {
    if (!last?.mouse || event.shiftKey) return false;
    const { left, top } = screen.getBoundingClientRect();
    const at = [(event.clientX - left) / cell().width, (event.clientY - top) / cell().height];
    const [column, row] = at.map((cells, axis) => Math.max(0, Math.min(size[axis] - 1, Math.floor(cells))));
    event.preventDefault();
    send({ keys: mouseReport(event, button, column, row) });
    return true;
  }
  scroller.onmousedown = (event) => void report(event, event.button);
  scroller.onmousemove = (event) => void (event.buttons === 1 && Number(last?.mouse) > 1000 && report(event, 32));
  scroller.onmouseup = (event) => {
    if (report(event, event.button) || !selectedText(scroller)) field.focus({ preventScroll: true });
  };
  const onWheel = (/** @type {WheelEvent} */ event) => {
    if (!last?.alternate || event.ctrlKey) return;
    event.preventDefault();
    wheeled += event.deltaMode ? event.deltaY : event.deltaY / cell().height;
    const lines = Math.trunc(wheeled);
    wheeled -= lines;
    if (lines && !report(event, lines < 0 ? 64 : 65)) {
      send({
        keys: `\x1b${last.application ? "O" : "["}${lines < 0 ? "A" : "B"}`.repeat(Math.min(Math.abs(lines), MAX_ROWS)),
      });
    }
  };
  scroller.addEventListener("wheel", onWheel, { passive: false });
  new ResizeObserver(measure).observe(scroller);

  return {
    element,
    focus: () => field.focus({ preventScroll: true }),
    show: () => (connection || isElsewhere ? measure() : attach(false)),
    update() {
      if (!connection && !hasEnded && !isElsewhere && element.checkVisibility() && isOpened) attach(false);
    },
  };
}
