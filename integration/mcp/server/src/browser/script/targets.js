// Finds the elements that a ref or a selector names.
import { Refusal, childrenOf, roots, squeeze, styleIfDrawn } from "./dom.js";

/** @type {WeakMap<Element, number>} */
const refs = new WeakMap();
/** @type {Map<number, WeakRef<Element>>} */
const referred = new Map();
const collected = new FinalizationRegistry((/** @type {number} */ ref) => referred.delete(ref));
/** The server sets it, so that no two documents use one number. */
export const counter = { next: 1 };

/** @param {Element} element */
export function refOf(element) {
  let ref = refs.get(element);
  if (ref === undefined) {
    ref = counter.next++;
    refs.set(element, ref);
    referred.set(ref, new WeakRef(element));
    collected.register(element, ref);
  }
  return `e${ref}`;
}

/** @param {string} path */
function byXPath(path) {
  const nodes = document.evaluate(path, document, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
  const all = Array.from({ length: nodes.snapshotLength }, (_, at) => nodes.snapshotItem(at));
  return [...new Set(all.flatMap((node) => (node instanceof Element ? node : (node?.parentElement ?? []))))];
}

/** The innermost elements whose text is `wanted`, or else has it in any case. @param {string} wanted */
function byText(wanted) {
  /** @type {[Element[], Element[]]} */
  const [exact, partial] = [[], []];
  const lower = wanted.toLowerCase();
  /** Its text, unless that has matched already. @param {Node} node @returns {string} */
  const visit = (node) => {
    if (node instanceof Text) return node.data;
    if (!(node instanceof Element) || !styleIfDrawn(node)) return "";
    const isButton = node instanceof HTMLInputElement && ["button", "submit", "reset"].includes(node.type);
    const text = isButton ? node.value : childrenOf(node).map(visit).join("");
    const plain = squeeze(text);
    if (!plain.toLowerCase().includes(lower)) return text;
    (plain === wanted ? exact : partial).push(node);
    return "\0";
  };
  visit(document.documentElement);
  return exact.length > 0 ? exact : partial;
}

/** @typedef {{ref: number} | {css: string} | {xpath: string} | {text: string}} Target */

/** @param {Target} target @returns {Element[]} */
export function find(target) {
  if ("ref" in target) {
    const element = referred.get(target.ref)?.deref();
    return element?.isConnected ? [element] : [];
  }
  if ("text" in target) return byText(squeeze(target.text));
  try {
    return "xpath" in target
      ? byXPath(target.xpath)
      : roots().flatMap((root) => [...root.querySelectorAll(target.css)]);
  } catch {
    const kind = "xpath" in target ? "an XPath that selects elements" : "a CSS selector";
    throw new Refusal(`it is not ${kind}; give a ref from browser_snapshot, CSS, XPath or text=WORDS`);
  }
}
