// Builds the page's elements. Text only ever becomes text nodes.
/// <reference lib="dom" />

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties Or only its classes.
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  return fill(element, ...children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  return parent;
}

const ICONS = {
  terminal: "M3 4h18v16H3zM7 9l3 3-3 3M13 15h4",
  browser: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M3 12h18M12 3c-5 5-5 13 0 18M12 3c5 5 5 13 0 18",
  editor: "M8 7l-5 5 5 5M16 7l5 5-5 5M13.5 5l-3 14",
  previews: "M3 4h18v12H3zM8 20h8M12 16v4",
  changes: "M12 3v10M7 8h10M7 19h10",
  audit: "M9 6h12M9 12h12M9 18h12M4 6h1M4 12h1M4 18h1",
  back: "M19 12H5M11 6l-6 6 6 6",
  forward: "M5 12h14M13 6l6 6-6 6",
  reload: "M19.5 14a8 8 0 1 1-1.5-7.5L20 9M20 4v5h-5",
  outside: "M14 4h6v6M20 4l-9 9M18 14v6H4V6h6",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 12l5 5 9-10",
  down: "M6 9l6 6 6-6",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
};

/** @typedef {keyof typeof ICONS} Icon */

/** @param {Icon} name */
export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.ariaHidden = "true";
  path.setAttribute("d", ICONS[name]);
  return fill(svg, path);
}

/** @type {(label: string, onclick: () => void, kind?: string) => HTMLButtonElement} */
export const button = (label, onclick, kind = "") =>
  h("button", { type: "button", className: `button ${kind}`, onclick }, label);

/** @type {(name: Icon, label: string, onclick: () => void) => HTMLButtonElement} */
export const iconButton = (name, label, onclick) =>
  h("button", { type: "button", className: "plain", title: label, ariaLabel: label, onclick }, icon(name));

/** What a view shows when it has nothing else.
 * @type {(name: Icon, title: string, ...rest: Child[]) => HTMLElement} */
export const blank = (name, title, ...rest) => h("div", "blank", icon(name), h("h2", {}, title), ...rest);

/** @type {(number: number, noun: string) => string} */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function byteSize(bytes) {
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${"KMGTPE"[power - 1]}iB` : `${bytes} B`;
}

/** @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}

// The second half is how `aio-run diff` has spelt out a character that reorders text.
const UNSEEN = /((?![\t\n ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]|\\xe2\\x8[01]\\xa[6-9a-e])/u;
const MAX_MARKS = 200;

/** Text of the sandbox's, with a mark for each character that is invisible or reorders its neighbours.
 * @param {string} text */
export function visible(text) {
  const code = (/** @type {string} */ part) => `U+${part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
  const parts = text.split(UNSEEN).map((part, at) => (at % 2 === 0 || part.startsWith("\\") ? part : code(part)));
  const marked = parts
    .slice(0, 2 * MAX_MARKS)
    .map((part, at) => (at % 2 ? h("mark", { title: "An invisible character" }, part) : part));
  return h("bdi", { dir: "ltr" }, ...marked, parts.slice(2 * MAX_MARKS).join(""));
}

/** Makes `bar` say something, with a button that clears it.
 * @type {(bar: HTMLElement, kind: "good" | "warn" | "bad", ...content: Child[]) => void} */
export function notify(bar, kind, ...content) {
  fill(
    bar,
    h(
      "div",
      `notice ${kind}`,
      h("div", "grow", ...content),
      iconButton("close", "Dismiss", () => fill(bar)),
    ),
  );
}

/** Asks before something that cannot be undone.
 * @type {(title: string, yes: string, ...content: Child[]) => Promise<boolean>} */
export function confirmed(title, yes, ...content) {
  const cancel = button("Cancel", () => dialog.close());
  const buttons = h(
    "footer",
    {},
    cancel,
    button(yes, () => dialog.close("yes"), "danger"),
  );
  const dialog = h("dialog", { ariaLabel: title }, h("h2", {}, title), ...content, buttons);
  document.body.append(dialog);
  dialog.showModal();
  cancel.focus();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
