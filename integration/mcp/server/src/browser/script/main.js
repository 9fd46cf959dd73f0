// What the server calls in a frame.
import { aim, choose, controlOf, fill, focus, hasTimers, heldBy, isVisible, measure, reach } from "./actions.js";
import { MAX_TEXT, Output, Refusal, cut, describe, frameIds } from "./dom.js";
import { markdown } from "./markdown.js";
import { outline } from "./snapshot.js";
import { counter, find } from "./targets.js";

/** The element that was found last. @type {Element} */
let held = document.documentElement;
/** @type {Map<string, WeakRef<Element>>} */
const owners = new Map();
/** @type {Event[]} */
let downloads = [];

// A link with `download` gives the debugger no sign until its server has answered.
Reflect.get(window, "navigation")?.addEventListener("navigate", (/** @type {Event} */ event) => {
  if (Reflect.get(event, "downloadRequest") !== null) downloads = [event];
});

/** What the browser has said of a field when it last refused to send a form. @type {string[]} */
let complaints = [];
addEventListener(
  "invalid",
  ({ target, isTrusted }) => {
    const said = isTrusted && target instanceof Element && Reflect.get(target, "validationMessage");
    if (said && complaints.length < 3) complaints.push(`${describe(target)}: ${cut(said, 150)}`);
  },
  true,
);

/** @param {Element} root */
function html(root) {
  const output = new Output();
  const doctype = root === document.documentElement && document.doctype ? `<!DOCTYPE ${document.doctype.name}>` : "";
  output.add(doctype + root.outerHTML);
  return output;
}

const title = () => document.title.slice(0, 300);

const steps = {
  hold: () => ({}),
  aim,
  measure,
  /** @param {Element} element */
  focus: (element) => focus(controlOf(element)),
  /** @param {Element} element @param {{value: string, attempt: number}} options */
  fill: (element, options) => fill(controlOf(element), options),
  /** @param {Element} element @param {{values: string[]}} options */
  choose: (element, { values }) => choose(controlOf(element), values),
  /** @param {Element} element @param {{files: number, attempt: number}} options */
  upload(element, options) {
    held = controlOf(element);
    if (!(held instanceof HTMLInputElement && held.type === "file")) return aim(element, options);
    if (options.files > 1 && !held.multiple) throw new Refusal("it takes one file only");
    return held.disabled ? { lacks: "it is not enabled" } : {};
  },
};

const calls = {
  /** Takes the step if exactly one element matches.
   * @param {{target: import("./targets.js").Target, step: keyof typeof steps | "see" | null, options: never}} order */
  async locate({ target, step, options }) {
    const found = find(target);
    if (step === "see" && found.length > 0) {
      return { count: 1, lacks: found.some(isVisible) ? null : "it is not visible" };
    }
    if (found.length !== 1 || !step || step === "see") {
      return { count: found.length, matches: found.slice(0, 3).map(describe) };
    }
    held = found[0];
    [downloads, complaints] = [[], []];
    return { count: 1, ...(await steps[step](held, options)) };
  },

  held: () => held,

  /** @param {{frame: string}} order @param {Element} owner */
  own({ frame }, owner) {
    frameIds.set(owner, frame);
    owners.set(frame, new WeakRef(owner));
  },

  /** Takes a point of a frame into this document. @param {{frame: string, x: number, y: number}} order */
  lift({ frame, x, y }) {
    const owner = owners.get(frame)?.deref();
    if (!(owner instanceof HTMLElement) || !owner.offsetWidth) return { lacks: "its frame is not visible" };
    const [box, style] = [owner.getBoundingClientRect(), getComputedStyle(owner)];
    const point = {
      x: box.x + ((x + owner.clientLeft + Number.parseFloat(style.paddingLeft)) * box.width) / owner.offsetWidth,
      y: box.y + ((y + owner.clientTop + Number.parseFloat(style.paddingTop)) * box.height) / owner.offsetHeight,
    };
    return { ...reach(owner, point), point };
  },

  /** @param {{format: "outline" | "markdown" | "html", isHeld: boolean, nextRef: number}} order */
  read({ format, isHeld, nextRef }) {
    counter.next = Math.max(counter.next, nextRef);
    const root = isHeld ? held : document.documentElement;
    const output = root ? { outline, markdown, html }[format](root) : new Output();
    return { parts: output.parts, isCut: output.size > MAX_TEXT, nextRef: counter.next, title: title() };
  },

  /** Lets the page's handlers of an action finish. @param {{wantsValue: boolean, mayActivate: boolean}} order */
  async after({ wantsValue, mayActivate }) {
    if (mayActivate && hasTimers()) await new Promise((resolve) => setTimeout(resolve));
    const value = wantsValue ? heldBy(controlOf(held)) : undefined;
    const startsDownload = downloads.splice(0).some((event) => !event.defaultPrevented);
    const invalid = complaints.splice(0).join(" ");
    return { startsDownload, invalid: mayActivate && invalid, value: value && cut(value, 200), title: title() };
  },

  /** @param {{url: string}} order */
  save({ url }) {
    Object.assign(document.createElement("a"), { href: url, download: "" }).click();
  },
};

/** @param {keyof typeof calls} name @param {never} order @param {never} element */
export async function enter(name, order, element) {
  try {
    const result = await calls[name](order, element);
    // JSON is the faster way out for many short lines, and only a second encoding for one long text.
    const isBare = result instanceof Element || Reflect.get(order ?? {}, "format") === "html";
    return isBare ? result : JSON.stringify(result ?? {});
  } catch (error) {
    if (error instanceof Refusal) return JSON.stringify({ refusal: error.message });
    throw error;
  }
}
