// The cards of the pending changes. Each only shows what it is given, and says what the person has clicked.

import { drawHistory, drawPatch, remarksOf, sizeOf, statusOf, tagsOf, totalOf } from "./diff.js";
import { button, count, fill, h, iconButton, sentence, visible } from "./dom.js";

/**
 * @import { Change, Repository, Total } from "./diff.js"
 *
 * @typedef {object} Deeds
 * @property {() => Promise<Change | undefined>} readWhole With more of its lines, unless it has changed since.
 * @property {() => void} apply
 * @property {() => void} discard
 */

/** @type {(change: Change, box: HTMLInputElement, isUnfolded: boolean, deeds: Deeds) => HTMLElement} */
export function fileCard(change, box, isUnfolded, { readWhole, apply, discard }) {
  const content = h("div");
  let isWhole = false;
  async function showAll() {
    const whole = await readWhole();
    if (!whole) return;
    isWhole = true;
    Object.assign(change, whole);
    setFolded(false);
  }
  /** @param {boolean} isFolded */
  function setFolded(isFolded) {
    fold.ariaExpanded = String(!isFolded);
    const more = isWhole ? ' Use "aio-run diff".' : button("Show them", showAll, "small");
    const missing =
      change.unshown === "unread"
        ? "Its lines are not shown: it is too large or not readable, or there was too much before it."
        : change.left_out > 0 && `${count(change.left_out, "more line")} not shown.`;
    const rest = missing && h("div", "remark", missing, more);
    fill(content, ...(isFolded ? [] : [drawPatch(change.lines), rest]));
  }
  const fold = iconButton("down", `Show the content of ${change.name}`, () => setFolded(fold.ariaExpanded === "true"));
  setFolded(!isUnfolded);

  const ways = change.conflict
    ? [button("Keep the host's", discard, "small"), button("Take the sandbox's", apply, "small")]
    : [change.held && change.held !== "unfit" && button("Apply this file", apply, "small")];
  const [name, remarks] = [h("h3", "grow", visible(change.name)), remarksOf(change)];
  return h(
    "article",
    { ariaLabel: change.name },
    h("header", {}, box, statusOf(change), name, ...tagsOf(change), sizeOf(change), fold),
    remarks && h("div", "remark", h("span", "grow", visible(sentence(remarks))), ...ways),
    content,
  );
}

/** Its line in the list of files, which leads to its card.
 * @type {(change: Change, card: HTMLElement) => HTMLElement} */
export function entryFor(change, card) {
  const cut = change.name.lastIndexOf("/") + 1;
  const folder = h("small", {}, visible(change.name.slice(0, cut)));
  const name = h("span", "grow", visible(change.name.slice(cut)), " ", folder);
  const onclick = () => card.scrollIntoView();
  return h("button", { type: "button", title: change.name, onclick }, statusOf(change), name, ...tagsOf(change));
}

/** @param {number} files Those that are too many to list. */
export const restCard = (files) =>
  h("article", {}, h("div", "remark", `And ${count(files, "more file")}, which "aio-run diff" shows.`));

/** @type {(repositories: Repository[], box?: HTMLInputElement | null, total?: Total) => HTMLElement} */
export function gitCard(repositories, box, total) {
  const head = h("header", {}, box, h("h3", "grow", "Git's own data"), total && h("span", "counts", totalOf(total)));
  const caveat = h("p", "muted", "The patches show the work tree. A commit or the index can hold other content.");
  return h("article", { ariaLabel: "Git's own data" }, head, ...repositories.map(drawHistory), caveat);
}

/** @type {(ignored: Total | undefined, areListed: boolean, toggle: () => void) => HTMLElement} */
export function ignoredCard(ignored, areListed, toggle) {
  const total = ignored?.files ? `: ${totalOf(ignored)}` : "";
  const text = h("span", "grow muted", `Git-ignored files stay pending unless you choose them${total}.`);
  return h("article", {}, h("header", {}, text, button(areListed ? "Sum them up" : "List them", toggle, "small")));
}
