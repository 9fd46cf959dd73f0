// What a choice of changes takes with it, and what the person is asked before it is applied.

import { textOf } from "./diff.js";
import { count, h, visible } from "./dom.js";

/**
 * @import { Change, Path } from "./diff.js"
 *
 * @typedef {{name: string, paths: Path[], box: HTMLInputElement, change?: Change}} Choice
 */

const MAX_NAMED = 10;
export const PROTECTED = "These are protected, since they can make this machine run code later:";

/** @type {(outer: Choice, inner: Choice) => boolean} */
export const holds = (outer, inner) =>
  outer === inner || outer.paths.some((path) => textOf(inner.paths[0]).startsWith(`${textOf(path)}/`));

/** Applying a folder applies what is in it, apart from what is held back on its own account.
 * @type {typeof holds} */
export const brings = (outer, inner) =>
  holds(outer, inner) && (!inner.change?.held || inner.change.held === outer.change?.held);

/** Naming a path lifts what holds it back, so one that only comes with its folder is not named.
 * @param {Choice[]} which */
export function pathsOf(which) {
  const folders = which.filter(({ change }) => !change || [change.old?.type, change.new?.type].includes("folder"));
  const isBrought = (/** @type {Choice} */ inner) =>
    inner.change && !inner.change.held && folders.some((outer) => outer !== inner && holds(outer, inner));
  return which.filter((choice) => !isBrought(choice)).flatMap(({ paths }) => paths);
}

/** @param {Change} change */
export const isProtected = ({ held }) => held === "protected" || held === "config";

/** @type {(names: string[], total?: number) => HTMLElement} */
export const listOf = (names, total = names.length) =>
  h(
    "ul",
    "names",
    ...names.slice(0, MAX_NAMED).map((name) => h("li", {}, visible(name))),
    total > MAX_NAMED && h("li", {}, `and ${total - MAX_NAMED} more`),
  );

/**
 * @param {Change[]} changes
 * @param {boolean} force
 * @param {number} unlisted How many files beyond those it may take.
 */
export function warningsFor(changes, force, unlisted) {
  /** @type {(text: string, is: (change: Change) => unknown) => HTMLElement[]} */
  const warn = (text, is) =>
    changes.some(is) ? [h("p", {}, text), listOf(changes.filter(is).map(({ name }) => name))] : [];
  return [
    ...warn(PROTECTED, isProtected),
    ...warn("Chosen by name, these come as they are, and not in a safe form:", ({ held }) => held === "config"),
    ...warn("This overwrites what you have since done to:", ({ conflict }) => force && conflict),
    ...warn("Only a part of these has been shown:", ({ left_out }) => left_out),
    ...warn("The content of these has not been shown:", (change) => change.unshown && change.new),
    ...(unlisted ? [h("p", {}, `It takes up to ${count(unlisted, "file")} beyond those listed.`)] : []),
  ];
}
