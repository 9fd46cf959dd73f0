// An element's role and name, as assistive technology has them.
import { attribute, childrenOf, isInline, squeeze, styleIfDrawn, tagOf } from "./dom.js";

/** @param {string} text @returns {Map<string, string>} */
const table = (text) => new Map(text.split(/\s+/).map((pair) => [pair.split(":")[0], pair.split(":").at(-1) ?? ""]));
/** @param {string} text */
const words = (text) => new Set(text.split(/\s+/));

const TAG_ROLES = table(`article aside:complementary blockquote button canvas dialog fieldset:group form h1:heading
  h2:heading h3:heading h4:heading h5:heading h6:heading iframe frame:iframe img li:listitem main meter nav:navigation
  ol:list ul:list option progress:progressbar summary:button table td:cell th:columnheader tr:row textarea:textbox
  video audio header:banner footer:contentinfo`);
const INPUT_ROLES = table(`button submit:button reset:button image:button file:button checkbox radio range:slider
  number:spinbutton search:searchbox`);

export const CONTROLS = words(`button checkbox combobox link listbox menuitem menuitemcheckbox menuitemradio option
  radio searchbox slider spinbutton switch tab textbox treeitem`);
export const NAMED_BY_TEXT = words(`button checkbox heading link menuitem menuitemcheckbox menuitemradio option radio
  switch tab`);

/** @param {Element} element */
export function roleOf(element) {
  const given = attribute(element, "role")?.trim().split(/\s/, 1)[0];
  if (given && /^[a-z-]{1,30}$/.test(given) && !["none", "presentation", "generic"].includes(given)) return given;
  if (element instanceof HTMLInputElement) return INPUT_ROLES.get(element.type) ?? "textbox";
  if (element instanceof HTMLSelectElement) return element.multiple || element.size > 1 ? "listbox" : "combobox";
  if (tagOf(element) === "a") return attribute(element, "href") === null ? "" : "link";
  if (["", "true", "plaintext-only"].includes(attribute(element, "contenteditable") ?? "false")) return "textbox";
  const role = TAG_ROLES.get(tagOf(element)) ?? "";
  return given && !CONTROLS.has(role) ? "" : role;
}

/** Each element's labels. Asking the elements would take a walk of the document for each.
 * @type {Map<Element, Element[]>} */
const labels = new Map();

/** @param {(Document | ShadowRoot)[]} roots */
export function findLabels(roots) {
  labels.clear();
  for (const label of roots.flatMap((root) => [...root.querySelectorAll("label")])) {
    const { control } = label;
    if (control && !labels.get(control)?.push(label)) labels.set(control, [label]);
  }
}

/** @param {Node} node @returns {string} */
function textIn(node) {
  let text = "";
  for (const child of childrenOf(node)) {
    if (child instanceof Text) text += child.data;
    if (!(child instanceof Element) || ["select", "textarea", "input"].includes(tagOf(child))) continue;
    const style = styleIfDrawn(child);
    if (style?.visibility !== "visible" || attribute(child, "aria-hidden") === "true") continue;
    const own = attribute(child, "aria-label") || attribute(child, "alt");
    text += own ? ` ${own} ` : isInline(style) && tagOf(child) !== "br" ? textIn(child) : ` ${textIn(child)} `;
  }
  return text;
}

/** @param {Element} element @param {boolean} byText */
export function nameOf(element, byText) {
  const ids = attribute(element, "aria-labelledby")?.split(/\s+/) ?? [];
  const root = () => /** @type {Document} */ (Node.prototype.getRootNode.call(element));
  const isButton = element instanceof HTMLInputElement && ["button", "submit", "reset"].includes(element.type);
  const sources = [
    () =>
      ids
        .flatMap((id) => root().getElementById(id) ?? [])
        .map(textIn)
        .join(" "),
    () => attribute(element, "aria-label"),
    () => labels.get(element)?.map(textIn).join(" "),
    () => (isButton ? element.value || element.type : attribute(element, "alt")),
    () => (byText ? textIn(element) : ""),
    () => attribute(element, "title"),
    () => attribute(element, "placeholder"),
  ];
  for (const source of sources) {
    const name = squeeze(source() ?? "");
    if (name) return name;
  }
  return "";
}
