// Draws a terminal's rows, and reads a selection of them back.

import { h } from "./dom.js";

/**
 * @typedef {number | string | null} Colour
 * @typedef {[text: string, cells: number, foreground: Colour, background: Colour, style: number]} Run
 * @typedef {[wraps: boolean, runs: Run[]]} Row
 */

const STYLES = ["bold", "faint", "italic", "underline", "strike"];
const INVERSE = 1 << 5;

/** @param {Colour} colour */
function css(colour) {
  if (typeof colour !== "number") return /^#[0-9a-f]{6}$/.test(colour ?? "") ? String(colour) : "";
  if (colour < 16) return `var(--ansi-${colour})`;
  const cube = [36, 6, 1].map((step) => Math.floor((colour - 16) / step) % 6).map((level) => level && 55 + 40 * level);
  return `rgb(${(colour < 232 ? cube : Array(3).fill(10 * colour - 2312)).join(" ")})`;
}

/** @param {Run} run */
function drawRun([text, cells, foreground, background, style]) {
  const isAscii = String(text) <= "~\x7f";
  if (isAscii && foreground === null && background === null && !style) return String(text);
  const span = h("span", STYLES.filter((_, bit) => style & (1 << bit)).join(" "), String(text));
  const [front, back] = [css(foreground), css(background)];
  span.style.color = style & INVERSE ? back || "var(--surface)" : front;
  span.style.backgroundColor = style & INVERSE ? front || "var(--text)" : back;
  if (!isAscii) span.classList.add(cells > 1 ? "wide" : "narrow");
  return span;
}

/** @param {Row} row */
export const drawRow = ([wraps, runs]) => h("div", wraps ? "row wraps" : "row", ...runs.slice(0, 500).map(drawRun));

/** The selected text of `rows`, in which a line that has wrapped is whole again.
 * @param {HTMLElement} rows */
export function selectedText(rows) {
  const selection = getSelection();
  if (!selection || selection.isCollapsed) return "";
  const range = selection.getRangeAt(0);
  const touched = [...rows.querySelectorAll(".row")].filter((row) => range.intersectsNode(row));
  const parts = touched.map((row, at) => {
    const part = new Range();
    part.selectNodeContents(row);
    if (row.contains(range.startContainer)) part.setStart(range.startContainer, range.startOffset);
    if (row.contains(range.endContainer)) part.setEnd(range.endContainer, range.endOffset);
    return row.matches(".wraps") || at === touched.length - 1 ? String(part) : `${String(part).trimEnd()}\n`;
  });
  return parts.join("");
}
