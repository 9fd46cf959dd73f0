// The text that a page shows, as Markdown.
import { Output, attribute, childrenOf, cut, drawnText, isInline, squeeze, styleIfDrawn, tagOf } from "./dom.js";

const MARKS = new Map(Object.entries({ b: "**", strong: "**", i: "*", em: "*", code: "`", del: "~~", s: "~~" }));
const SILENT = new Set(["select", "textarea", "svg", "video", "audio"]);
/** Surrounds the number of a frame. The page's own are taken out. */
const FRAME = "\0";

/** @type {Element[]} */
let frameElements = [];

/** @param {string} text */
const paragraph = (text) => `\n\n${text}\n\n`;
/** @param {string} url */
const linkTo = (url) =>
  url.startsWith("data:") ? "data:" : cut(url, 2000).replaceAll(")", "%29").replaceAll(" ", "%20");

/** @param {Node} node @param {CSSStyleDeclaration} style */
function inside(node, style) {
  /** @type {string[]} */
  const pieces = [];
  const keepsSpaces = style.whiteSpace.startsWith("pre");
  let breaks = 0;
  for (const child of childrenOf(node)) {
    let text = child instanceof Element ? convert(child) : "";
    if (child instanceof Text && style.visibility === "visible") {
      text = (keepsSpaces ? child.data : child.data.replace(/\s+/g, " ")).replaceAll(FRAME, "");
    }
    if (keepsSpaces) {
      pieces.push(text);
      continue;
    }
    // Between blocks, the wider gap counts and spaces do not.
    const core = text.replace(/^\n+/, "");
    breaks = Math.max(breaks, text.length - core.length);
    if (breaks > 0 && !core.trim()) continue;
    const body = core.endsWith("\n") ? core.trimEnd() : core;
    if (breaks > 0) pieces.push((pieces.pop() ?? "").trimEnd(), "\n".repeat(Math.min(breaks, 2)));
    if (body) pieces.push(breaks > 0 || pieces.at(-1)?.endsWith(" ") ? body.trimStart() : body);
    breaks = core.endsWith("\n\n") ? 2 : Number(core.endsWith("\n"));
  }
  return pieces.join("") + "\n".repeat(Math.min(breaks, 2));
}

/** @param {Element} list */
function listOf(list) {
  let number = list instanceof HTMLOListElement ? list.start : undefined;
  const items = childrenOf(list).flatMap((item) => {
    const text = item instanceof Element ? convert(item).trim() : "";
    if (!text) return [];
    const mark = number === undefined ? "- " : `${number++}. `;
    return mark + text.replace(/\n(?=.)/g, `\n${" ".repeat(mark.length)}`);
  });
  return items.join("\n");
}

/** @param {HTMLTableElement} table */
function tableOf(table) {
  const cellText = (/** @type {Element} */ cell) => squeeze(convert(cell)).replaceAll("|", "\\|");
  const cellsOf = (/** @type {HTMLTableRowElement} */ row) =>
    [...row.cells]
      .filter(styleIfDrawn)
      .flatMap((cell) => [cellText(cell), ...Array(Math.min(cell.colSpan, 50) - 1).fill("")]);
  // The rows of a table that is laid out as a grid have no box.
  const isDrawn = (/** @type {Element} */ row) => styleIfDrawn(row) && styleIfDrawn(row.parentElement ?? row);
  const rows = [...table.rows].filter(isDrawn).map(cellsOf);
  const width = rows.reduce((most, row) => Math.max(most, row.length), 0);
  if (width === 0) return "";
  const head = Array.from({ length: width }, (_, at) => rows[0][at] ?? "");
  const lines = [head, head.map(() => "---"), ...rows.slice(1)].map((row) => `| ${row.join(" | ")} |`);
  return (table.caption ? `${convert(table.caption).trim()}\n\n` : "") + lines.join("\n");
}

/** @param {Element} element @returns {string} */
function convert(element) {
  const [style, tag] = [styleIfDrawn(element), tagOf(element)];
  if (!style || SILENT.has(tag)) return "";
  if (tag === "br") return "\n";
  if (tag === "hr") return paragraph("---");
  if (tag === "iframe" || tag === "frame") return paragraph(`${FRAME}${frameElements.push(element) - 1}${FRAME}`);
  if (tag === "ul" || tag === "ol")
    return element.closest("li") ? `\n${listOf(element)}\n` : paragraph(listOf(element));
  if (element instanceof HTMLImageElement) return element.alt && `![${squeeze(element.alt)}](${linkTo(element.src)})`;
  // One that holds another only lays the page out.
  if (element instanceof HTMLTableElement && !element.querySelector("table")) return paragraph(tableOf(element));
  if (element instanceof HTMLPreElement) {
    const code = drawnText(element).replaceAll(FRAME, "").trimEnd();
    const fence = "`".repeat((code.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3));
    return paragraph(`${fence}\n${code}\n${fence}`);
  }
  const text = inside(element, style);
  const core = text.trim();
  if (!core) return isInline(style) ? text : "\n";
  if (/^h[1-6]$/.test(tag)) return paragraph(`${"#".repeat(Number(tag[1]))} ${squeeze(core)}`);
  if (tag === "blockquote") return paragraph(core.replace(/^/gm, "> "));
  if (tag === "p") return paragraph(core);
  const mark = MARKS.get(tag);
  let marked = mark && !core.includes("\n") ? mark + core + mark : core;
  if (element instanceof HTMLAnchorElement && attribute(element, "href") && element.protocol !== "javascript:") {
    marked = `[${squeeze(core)}](${linkTo(element.href)})`;
  }
  const start = text.length - text.trimStart().length;
  const whole = text.slice(0, start) + marked + text.slice(start + core.length);
  return isInline(style) ? whole : style.display.startsWith("inline") ? ` ${whole} ` : `\n${whole.replace(/^ /, "")}\n`;
}

/** @param {Element} root */
export function markdown(root) {
  const output = new Output();
  for (const [at, piece] of convert(root).split(FRAME).entries()) {
    if (at % 2 === 0) output.add(piece.trim());
    else if (frameElements[Number(piece)]) output.addFrame(frameElements[Number(piece)], "");
  }
  frameElements = [];
  return output;
}
