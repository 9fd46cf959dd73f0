// The page as an outline of roles, names and refs.
import {
  MAX_TEXT,
  Output,
  attribute,
  childrenOf,
  cut,
  isChecked,
  isInline,
  roots,
  squeeze,
  styleIfDrawn,
  tagOf,
} from "./dom.js";
import { CONTROLS, NAMED_BY_TEXT, findLabels, nameOf, roleOf } from "./roles.js";
import { refOf } from "./targets.js";

/** @typedef {{role: string, head: string, element: Element, items: Item[], isPlain: boolean}} Entry */
/** Text, where a line break ends a block. @typedef {Entry | string} Item */

const OPTIONS_SHOWN = 50;
const NAME_LENGTH = 300;
const LEAVES = new Set(["input", "textarea", "select", "iframe", "frame", "img", "video", "audio"]);
const WITH_REF = new Set(["iframe", "img", "canvas", "video", "audio", "heading", "table", "form", "dialog", "main"]);
const CELLS = new Set(["cell", "gridcell", "columnheader", "rowheader"]);

/** @param {Element} element @param {string} role */
function statesOf(element, role) {
  const states = [];
  if (role === "heading") states.push(`level=${cut(attribute(element, "aria-level") ?? tagOf(element).slice(1), 2)}`);
  if (!CONTROLS.has(role)) return states;
  if (element instanceof HTMLInputElement && (role === "textbox" ? element.type !== "text" : element.type === "file")) {
    states.push(`type=${element.type}`);
  }
  if (isChecked(element)) states.push("checked");
  if (element.matches(":disabled, [aria-disabled=true]")) states.push("disabled");
  if (element.matches("[readonly], [aria-readonly=true]")) states.push("readonly");
  if (element.matches("[aria-expanded=true], details[open] > summary")) states.push("expanded");
  if (element.matches(":required, [aria-required=true]")) states.push("required");
  if (element.matches(":user-invalid, [aria-invalid=true]")) states.push("invalid");
  states.push(...["selected", "pressed"].filter((name) => attribute(element, `aria-${name}`) === "true"));
  if (element.matches(":focus")) states.push("focused");
  return states;
}

/** @param {Element} element @returns {string} */
function contentOf(element) {
  if (element instanceof HTMLInputElement) {
    if (element.type === "password") return element.value && "(hidden)";
    if (element.type === "file") return Array.from(element.files ?? [], (file) => file.name).join(", ");
    return ["checkbox", "radio", "button", "submit", "reset", "image"].includes(element.type) ? "" : element.value;
  }
  if (element instanceof HTMLSelectElement) {
    const shown = [...element.options].filter((option, at) => at < OPTIONS_SHOWN || option.selected);
    const names = shown.map((option) => JSON.stringify(cut(option.label, 80)) + (option.selected ? " [selected]" : ""));
    const more = element.options.length - shown.length;
    return names.join(", ") + (more > 0 ? `, and ${more} more` : "");
  }
  return element instanceof HTMLTextAreaElement ? element.value : "";
}

/** @param {Element} element */
function addressOf(element) {
  if (!(element instanceof HTMLAnchorElement) || element.protocol === "javascript:") return "";
  const isNear = element.origin === location.origin && element.href.startsWith(`${element.origin}/`);
  return element.href && ` -> ${cut(isNear ? element.href.slice(element.origin.length) : element.href, 150)}`;
}

/** @param {Element} element @param {Item[]} items @param {boolean} isInControl */
function collect(element, items, isInControl) {
  const style = styleIfDrawn(element);
  if (!style || attribute(element, "aria-hidden") === "true") return;
  const [tag, isShown] = [tagOf(element), style.visibility === "visible"];
  let role = isShown ? roleOf(element) : "";
  const reacts = () => style.cursor === "pointer" || attribute(element, "onclick") !== null;
  const isControl = CONTROLS.has(role) || (isShown && !isInControl && tag !== "label" && reacts());
  if (isControl) role ||= "clickable";
  if (role === "img" && !isControl && (isInControl || attribute(element, "alt") === "")) return;

  const inner = role ? [] : items;
  const gap = tag === "br" || !isInline(style) ? (style.display.startsWith("inline-") ? " " : "\n") : "";
  inner.push(gap);
  if (LEAVES.has(tag)) inner.push(isShown ? cut(contentOf(element), 2000) : "");
  for (const child of LEAVES.has(tag) ? [] : childrenOf(element)) {
    if (child instanceof Element) collect(child, inner, isInControl || isControl || (tag === "label" && reacts()));
    else if (child instanceof Text && isShown) inner.push(tag === "pre" ? child.data : child.data.replace(/\s+/g, " "));
  }
  inner.push(gap);
  if (!role) return;

  const byText = NAMED_BY_TEXT.has(role);
  const name = nameOf(element, byText);
  const hasRef = isControl || WITH_REF.has(role);
  const marks = [...statesOf(element, role), ...(hasRef ? [`ref=${refOf(element)}`] : [])];
  const quoted = name ? [JSON.stringify(cut(name, NAME_LENGTH))] : [];
  const head = [role, ...quoted, ...marks.map((mark) => `[${mark}]`)].join(" ");
  const isLabelled = attribute(element, "aria-label") || attribute(element, "aria-labelledby");
  const isTextInName = byText && !LEAVES.has(tag) && !isLabelled && name.length <= NAME_LENGTH;
  const rest = isTextInName ? inner.filter((item) => typeof item !== "string") : inner;
  items.push({ role, head: head + addressOf(element), element, items: rest, isPlain: !hasRef && !name });
}

/** Joins the pieces of text into lines. @param {Item[]} items @returns {Item[]} */
function joined(items) {
  /** @type {Item[]} */
  const result = [];
  let text = "";
  for (const item of [...items, undefined]) {
    if (typeof item === "string") {
      text += item;
      continue;
    }
    for (const line of text.split("\n").map(squeeze)) if (line) result.push(line);
    text = "";
    if (item) result.push(item);
  }
  return result;
}

/** @param {Item} item */
const isTextCell = (item) =>
  typeof item !== "string" &&
  CELLS.has(item.role) &&
  item.isPlain &&
  item.items.every((part) => typeof part === "string");

/** @param {Item[]} items @param {string} indent @param {Output} output */
function print(items, indent, output) {
  for (const item of items) {
    if (output.size > MAX_TEXT) return;
    if (typeof item === "string") {
      output.add(`${indent}- text: ${item}`);
      continue;
    }
    let inner = joined(item.items);
    if (item.role === "row" && inner.length > 0 && inner.every(isTextCell)) {
      inner = [inner.map((cell) => joined(/** @type {Entry} */ (cell).items).join(" ")).join(" | ")];
    }
    if (inner.length === 1 && typeof inner[0] === "string") {
      output.add(`${indent}- ${item.head}: ${inner[0]}`);
    } else if (inner.length === 1 && item.isPlain && (item.role === "listitem" || CELLS.has(item.role))) {
      print(inner, indent, output);
    } else if (inner.length > 0 || !item.isPlain || CELLS.has(item.role)) {
      output.add(`${indent}- ${item.head}`);
      print(inner, `${indent}  `, output);
      output.addFrame(item.element, `${indent}  `);
    }
  }
}

/** @param {Element} root */
export function outline(root) {
  /** @type {Item[]} */
  const items = [];
  const output = new Output();
  findLabels(roots());
  collect(root, items, false);
  findLabels([]);
  print(joined(items), "", output);
  return output;
}
