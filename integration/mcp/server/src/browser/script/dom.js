// Reads the DOM. These files are joined into one script, which runs in a world that the page cannot reach.
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />

/** A form's fields hide its own properties, so those are read from the prototype.
 * @template {object} T @template {keyof T} K @param {T} prototype @param {K} name @returns {(node: T) => T[K]} */
const getter = (prototype, name) => (node) => /** @type {T[K]} */ (Reflect.get(prototype, name, node));

const firstChild = getter(Node.prototype, "firstChild");
const nextSibling = getter(Node.prototype, "nextSibling");
const parentNode = getter(Node.prototype, "parentNode");
const shadowOf = getter(Element.prototype, "shadowRoot");
const slotOf = getter(Element.prototype, "assignedSlot");
export const tagOf = getter(Element.prototype, "localName");

/** The browser's id for the frame in each `iframe`. @type {WeakMap<Element, string>} */
export const frameIds = new WeakMap();
/** The most characters that one frame's text may have. */
export const MAX_TEXT = 4_000_000;

/** An error whose message is for the agent. */
export class Refusal extends Error {}

/** @param {Element} element @param {string} name */
export const attribute = (element, name) => Element.prototype.getAttribute.call(element, name);

/** @param {string} text */
export const squeeze = (text) => text.replace(/\s+/g, " ").trim();

/** @param {string} text @param {number} most */
export const cut = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** As they are drawn: through shadow roots and slots. @param {Node} node @returns {Node[]} */
export function childrenOf(node) {
  const assigned = node instanceof HTMLSlotElement ? node.assignedNodes() : [];
  if (assigned.length > 0) return assigned;
  const children = [];
  const holder = (node instanceof Element && shadowOf(node)) || node;
  for (let child = firstChild(holder); child; child = nextSibling(child)) children.push(child);
  if (node instanceof HTMLDetailsElement && !node.open) {
    return children.filter((child) => child instanceof Element && tagOf(child) === "summary");
  }
  return children;
}

/** The nearest of the element and those that it is drawn in.
 * @param {Element | null} element @param {(element: Element) => boolean} isIt */
export function nearest(element, isIt) {
  while (element && !isIt(element)) {
    const parent = slotOf(element) ?? parentNode(element);
    element = parent instanceof ShadowRoot ? parent.host : parent instanceof Element ? parent : null;
  }
  return element;
}

/** The document and every open shadow root in it. */
export function roots() {
  /** @type {(Document | ShadowRoot)[]} */
  const found = [document];
  for (const root of found) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_ELEMENT);
    for (let node = walker.nextNode(); node; node = walker.nextNode()) {
      const shadow = shadowOf(/** @type {Element} */ (node));
      if (shadow) found.push(shadow);
    }
  }
  return found;
}

const UNREAD = new Set(["script", "style", "noscript", "template", "head", "datalist"]);

/** Nothing, if neither it nor anything in it is drawn. @param {Element} element */
export function styleIfDrawn(element) {
  if (UNREAD.has(tagOf(element))) return undefined;
  const style = getComputedStyle(element);
  return style.display === "none" ? undefined : style;
}

/** @param {CSSStyleDeclaration} style */
export const isInline = ({ display }) => display === "inline" || display === "contents";

/** @param {Element} element */
export function isDisabled(element) {
  return (
    Element.prototype.matches.call(element, ":disabled") ||
    nearest(element, (outer) => attribute(outer, "aria-disabled") === "true") !== null
  );
}

/** @param {Element} element */
export function isChecked(element) {
  const isNative = element instanceof HTMLInputElement && ["checkbox", "radio"].includes(element.type);
  return isNative ? element.checked : attribute(element, "aria-checked") === "true";
}

/** With its line breaks. @param {HTMLElement} element */
// biome-ignore lint/performance/useDomNodeTextContent: what is drawn is wanted
export const drawnText = (element) => element.innerText;

/** For errors, as in `<button id="go"> "Send"`. @param {Element} element */
export function describe(element) {
  const name = ["id", "name", "class"].find((name) => attribute(element, name));
  const detail = name ? ` ${name}="${cut(attribute(element, name) ?? "", 40)}"` : "";
  const text = cut(squeeze(String(element.textContent).slice(0, 400)), 40);
  return `<${cut(tagOf(element), 40)}${detail}>${text && ` "${text}"`}`;
}

/** Lines of text, with the places of the frames among them. */
export class Output {
  /** @type {(string | {frame: string, indent: string})[]} */
  parts = [];
  size = 0;

  /** @param {string} line */
  add(line) {
    if (this.size <= MAX_TEXT) this.parts.push(line.slice(0, MAX_TEXT + 1));
    this.size += line.length + 1;
  }

  /** @param {Element} element @param {string} indent */
  addFrame(element, indent) {
    const frame = frameIds.get(element);
    if (frame) this.parts.push({ frame, indent });
  }
}
