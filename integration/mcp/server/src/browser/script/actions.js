// Makes an element ready for an action, or says what it still lacks.
import { Refusal, attribute, cut, describe, drawnText, isChecked, isDisabled, nearest, squeeze } from "./dom.js";
import { roleOf } from "./roles.js";

/** @typedef {{x: number, y: number}} Point */
/** What the server does next: try again, click, or type. @typedef {{lacks?: string, point?: Point, types?: boolean}} Step */

const PICKED = ["color", "date", "datetime-local", "month", "range", "time", "week"];
/** @type {ScrollLogicalPosition[]} */
const ALIGNMENTS = ["center", "end", "start"];

/** Where scripts are off, no callback ever runs. */
export const hasTimers = () => !matchMedia("(scripting: none)").matches;

/** A frame that is out of sight is never drawn. */
const nextFrame = () =>
  new Promise((resolve) => {
    if (!hasTimers()) return resolve(0);
    requestAnimationFrame(resolve);
    setTimeout(resolve, 100);
  });

/** @param {Element} element @returns {DOMRect[]} */
function boxesOf(element) {
  const hasArea = (/** @type {DOMRect} */ box) => box.width > 0 && box.height > 0;
  const style = getComputedStyle(element);
  if (style.visibility !== "visible") return [];
  if (style.display !== "contents")
    return element.checkVisibility() ? [...element.getClientRects()].filter(hasArea) : [];
  const range = new Range();
  range.selectNodeContents(element);
  return [...range.getClientRects()].filter(hasArea);
}

/** The middle of what is in the window. @param {Element} element @returns {Point | undefined} */
function middleOf(element) {
  for (const box of boxesOf(element)) {
    const [left, right] = [Math.max(box.left, 0), Math.min(box.right, innerWidth)];
    const [top, bottom] = [Math.max(box.top, 0), Math.min(box.bottom, innerHeight)];
    if (right > left && bottom > top) return { x: (left + right) / 2, y: (top + bottom) / 2 };
  }
}

/** @param {Element} element @param {Point | undefined} point @returns {Step} */
export function reach(element, point) {
  let hit = point && document.elementFromPoint(point.x, point.y);
  if (!point || !hit) return { lacks: "it cannot be scrolled into view" };
  for (;;) {
    /** @type {Element | null | undefined} */
    const inner = hit.shadowRoot?.elementFromPoint(point.x, point.y);
    if (!inner || inner === hit) break;
    hit = inner;
  }
  const control = nearest(element, (outer) => outer.matches("button, a[href], [role=button]")) ?? element;
  const takesIt = (/** @type {Element} */ outer) =>
    outer === element || outer === control || (outer instanceof HTMLLabelElement && outer.control === element);
  // Slotted text is found as its host.
  const isHost = element.getRootNode() === hit.shadowRoot && element.querySelector("slot") !== null;
  return isHost || nearest(hit, takesIt) ? { point } : { lacks: `it is covered by ${describe(hit)}` };
}

/** @param {Element} element @param {number} attempt */
const scrollTo = (element, attempt) =>
  element.scrollIntoView({ block: ALIGNMENTS[attempt % ALIGNMENTS.length], inline: "center", behavior: "instant" });

/** @param {Element} element @param {{attempt: number, mayBeDisabled?: boolean}} options @returns {Promise<Step>} */
export async function aim(element, options) {
  // A styled checkbox is often hidden, clipped or off the page, and its label takes the click.
  const label =
    element instanceof HTMLInputElement && ["checkbox", "radio"].includes(element.type) && element.labels?.[0];
  const step = await aimAt(element, options);
  return step.lacks && label && !isDisabled(element) && isVisible(label) ? aimAt(label, options) : step;
}

/** @param {Element} element @param {{attempt: number, mayBeDisabled?: boolean}} options @returns {Promise<Step>} */
async function aimAt(element, options) {
  if (!isVisible(element)) return { lacks: "it is not visible" };
  if (!options.mayBeDisabled && isDisabled(element)) return { lacks: "it is not enabled" };
  const isOffScreen = window !== top && options.attempt > 0;
  if (isOffScreen || reach(element, middleOf(element)).lacks) scrollTo(element, options.attempt);
  const place = () => JSON.stringify(element.getBoundingClientRect());
  const before = place();
  await nextFrame();
  // An animation stands still for its first frame.
  if (nearest(element, (outer) => outer.getAnimations().length > 0)) await nextFrame().then(nextFrame);
  if (!element.isConnected) return { lacks: "it keeps being replaced" };
  return place() === before ? reach(element, middleOf(element)) : { lacks: "it is not stable, as it keeps moving" };
}

/** @param {Element} element */
export const isVisible = (element) => boxesOf(element).length > 0;

/** @param {Element} element */
export function measure(element) {
  if (!isVisible(element)) return { lacks: "it is not visible" };
  element.scrollIntoView({ block: "nearest", inline: "nearest", behavior: "instant" });
  const { x, y, width, height } = element.getBoundingClientRect();
  return { point: { x, y }, width, height };
}

/** @param {Element} element */
export const controlOf = (element) => (element instanceof HTMLLabelElement && element.control) || element;

/** @param {Element} element */
function announce(element) {
  element.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
  element.dispatchEvent(new Event("change", { bubbles: true }));
}

/** @param {Element} element @param {string[]} wanted @returns {Step} */
export function choose(element, wanted) {
  if (!(element instanceof HTMLSelectElement)) {
    throw new Refusal(`it is ${describe(element)}, not a <select>; click it, and then click the option`);
  }
  if (wanted.length !== 1 && !element.multiple) throw new Refusal("it takes exactly one option");
  if (!isVisible(element)) return { lacks: "it is not visible" };
  if (isDisabled(element)) return { lacks: "it is not enabled" };
  const options = [...element.options];
  const chosen = new Set();
  for (const name of wanted) {
    const option =
      options.find(({ value }) => value === name) ??
      options.find(({ label }) => squeeze(label) === squeeze(name)) ??
      options.find(({ label }) => squeeze(label).toLowerCase() === squeeze(name).toLowerCase());
    const names = options.slice(0, 20).map(({ label }) => `"${cut(label, 30)}"`);
    if (!option) return { lacks: `it has no option "${cut(name, 80)}" among ${names.join(", ")}` };
    if (isDisabled(option)) return { lacks: `its option "${cut(name, 80)}" is not enabled` };
    chosen.add(option);
  }
  element.focus();
  element.selectedIndex = -1;
  for (const option of chosen) option.selected = true;
  announce(element);
  return {};
}

/** @param {Element} element */
export const isToggle = (element) => ["checkbox", "radio", "switch", "menuitemcheckbox"].includes(roleOf(element));

/** @param {Element} element @param {{value: string, attempt: number}} options @returns {Step | Promise<Step>} */
function toggle(element, options) {
  const isOn = /^(true|on|yes|1|checked)$/i.test(options.value);
  if (!isOn && !/^(false|off|no|0|unchecked|)$/i.test(options.value)) throw new Refusal("it takes true or false");
  if (isOn === isChecked(element)) return {};
  if (!isOn && roleOf(element) === "radio") throw new Refusal("a radio button goes off only when another is chosen");
  return aim(element, options);
}

/** @param {Element} element @returns {Step} */
export function focus(element) {
  if (!isVisible(element) && element !== document.body) return { lacks: "it is not visible" };
  if (isDisabled(element)) return { lacks: "it is not enabled" };
  const isEditable = (/** @type {Element | null} */ inner) => inner instanceof HTMLElement && inner.isContentEditable;
  const holder = isEditable(element) ? nearest(element, (inner) => !isEditable(inner.parentElement)) : element;
  if (!(holder instanceof HTMLElement || holder instanceof SVGElement)) return { lacks: "it takes no focus" };
  const hadFocus = holder.matches(":focus");
  holder.focus();
  if (!hadFocus && (holder instanceof HTMLInputElement || holder instanceof HTMLTextAreaElement)) {
    if (holder.selectionStart !== null) holder.selectionStart = holder.value.length;
  }
  const hasFocus = holder === document.body || holder.matches(":focus-within");
  return hasFocus ? {} : { lacks: "it takes no focus; a modal dialog may be in front of it" };
}

/** @param {Element} element @param {{value: string, attempt: number}} options @returns {Step | Promise<Step>} */
export function fill(element, options) {
  const { value } = options;
  if (element instanceof HTMLSelectElement) return choose(element, [value]);
  if (isToggle(element)) return toggle(element, options);
  const isField = element instanceof HTMLInputElement || element instanceof HTMLTextAreaElement;
  if (isField && element.type === "file") throw new Refusal("it takes files; use browser_upload");
  if (isField ? roleOf(element) === "button" : !(element instanceof HTMLElement && element.isContentEditable)) {
    throw new Refusal(`it is ${describe(element)}, which is not editable`);
  }
  if ((isField && element.readOnly) || attribute(element, "aria-readonly") === "true") {
    return { lacks: "it is not editable, as it is read-only" };
  }
  const isPicked = isField && PICKED.includes(element.type);
  if (isField && value && (isPicked || element.type === "number")) {
    const trial = /** @type {HTMLInputElement} */ (element.cloneNode());
    trial.value = value;
    if (trial.value.toLowerCase() !== value.toLowerCase()) {
      throw new Refusal(`an input of type ${element.type} does not take that value`);
    }
  }
  const focused = focus(element);
  if (focused.lacks) return focused;
  if (isPicked) {
    element.value = value;
    announce(element);
    return {};
  }
  if (isField) element.select();
  else getSelection()?.selectAllChildren(element);
  return { types: true };
}

/** What a field holds, unless that is a password. @param {Element} element */
export function heldBy(element) {
  if (element instanceof HTMLSelectElement) return Array.from(element.selectedOptions, ({ label }) => label).join(", ");
  if (isToggle(element)) return String(isChecked(element));
  if (element.matches("[type=password], [autocomplete*=password]")) return undefined;
  const isField = element instanceof HTMLInputElement || element instanceof HTMLTextAreaElement;
  return isField ? element.value : element instanceof HTMLElement ? drawnText(element) : undefined;
}
