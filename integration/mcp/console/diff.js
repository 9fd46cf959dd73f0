// Draws one pending change: a file's patch, or git's new commits.

import { byteSize, count, h, visible } from "./dom.js";

/**
 * @typedef {string | number[]} Path One that is not UTF-8 comes as bytes.
 * @typedef {{type: string, mode: string, size: number}} Side
 * @typedef {{files: number, deleted: number, bytes: number}} Total
 *
 * @typedef {object} Change
 * @property {Path} path
 * @property {string} name
 * @property {"added" | "modified" | "deleted"} status
 * @property {Side | null} old
 * @property {Side | null} new
 * @property {number | null} insertions
 * @property {number | null} deletions
 * @property {"protected" | "config" | "ignored" | "unfit" | null} held A new repository's "config" is made safe.
 * @property {"binary" | "unread" | null} unshown Why its lines do not show its content.
 * @property {string | null} conflict
 * @property {string | null} remarks
 * @property {string[]} lines
 * @property {number} left_out
 * @property {string} digest
 *
 * @typedef {object} Repository
 * @property {Path} repository
 * @property {{name: string, old: string | null, new: string | null}[]} refs
 * @property {{id: string, subject: string}[]} commits
 * @property {string | null} error
 */

const HELD = { protected: "Protected", config: "Protected", ignored: "Git-ignored", unfit: "Cannot be applied" };
const MAX_COMMITS = 1000;

export const textOf = (/** @type {Path} */ path) =>
  typeof path === "string" ? path : new TextDecoder().decode(Uint8Array.from(path));

/** The half of a digest that does not depend on whether the file was read. */
export const stampOf = (/** @type {{digest: string}} */ { digest }) => digest.split("-")[0];

/** @param {Change} change */
export const statusOf = ({ status }) =>
  h("span", { className: `letter ${status}`, title: status, role: "img", ariaLabel: status }, status[0].toUpperCase());

/** @param {Change} change */
export const tagsOf = ({ held, conflict }) => [
  held && h("span", "tag warn", HELD[held]),
  conflict && h("span", "tag bad", "Conflict"),
];

/** @type {(insertions: number, deletions: number) => HTMLElement} */
export const lineCounts = (insertions, deletions) =>
  h(
    "span",
    "counts",
    insertions > 0 && h("span", "added", `+${insertions}`),
    deletions > 0 && h("span", "deleted", `−${deletions}`),
  );

/** @param {Change} change */
export function sizeOf(change) {
  if (change.insertions !== null) return lineCounts(change.insertions, change.deletions ?? 0);
  return h(
    "span",
    "counts",
    [change.old, change.new].flatMap((side) => (side ? [byteSize(side.size)] : [])).join(" → "),
  );
}

/** What its lines do not say.
 * @param {Change} change */
export function remarksOf(change) {
  const side = change.new ?? change.old;
  const remarks = [
    side?.type === "link" && "a symbolic link",
    change.status === "added" && side?.type === "file" && side.mode.endsWith("5") && "executable",
    side?.type === "file" && side.size === 0 && "an empty file",
    change.remarks,
  ];
  return remarks.filter(Boolean).join("; ");
}

/** @param {string[]} lines */
export function drawPatch(lines) {
  const patch = h("div", "patch");
  let [before, after] = [0, 0];
  for (const line of lines) {
    const hunk = /^@@ -(\d+),\d+ \+(\d+),/.exec(line);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    const kind = { "+": "added", "-": "deleted", " ": "same" }[line[0]];
    if (!kind) {
      patch.append(h("div", hunk ? "hunk" : "aside", line));
      continue;
    }
    const numbers = [kind === "added" ? "" : before++, kind === "deleted" ? "" : after++];
    const margin = [...numbers, line[0]].map((text) => h("span", "margin", String(text)));
    patch.append(h("div", `line ${kind}`, ...margin, visible(line.slice(1))));
  }
  return patch;
}

/** @param {Repository} repository */
export function drawHistory({ repository, refs, commits, error }) {
  const short = (/** @type {string | null} */ id) => h("code", {}, visible(id?.slice(0, 10) ?? ""));
  const drawRef = (/** @type {Repository["refs"][0]} */ ref) => {
    const move =
      ref.old && ref.new ? [" moves from ", short(ref.old), " to "] : [ref.new ? " is new, at " : " is deleted, from "];
    return h("li", {}, h("b", {}, visible(ref.name)), ...move, short(ref.new ?? ref.old));
  };
  const news =
    commits.length > 0 &&
    `: ${commits.length === MAX_COMMITS ? "at least " : ""}${count(commits.length, "new commit")}`;
  return h(
    "ul",
    "history",
    h("li", "muted", visible(textOf(repository)), news),
    error && h("li", "deleted", "Its commits cannot be listed: ", visible(error)),
    ...commits.map(({ id, subject }) => h("li", {}, short(id), " ", visible(subject))),
    ...refs.slice(0, MAX_COMMITS).map(drawRef),
    refs.length > MAX_COMMITS &&
      h("li", "muted", `And ${count(refs.length - MAX_COMMITS, "more ref")}, which "aio-run diff" lists`),
  );
}

/** @param {Total} total */
export const totalOf = ({ files, deleted, bytes }) =>
  `${count(files, "file")}, ${byteSize(bytes)}${deleted ? `, ${deleted} deleted` : ""}`;
