// The tools that open, read, change and save one file.

import { access, constants } from "node:fs/promises";
import * as vscode from "vscode";
import { cannot, MAX_FILE_BYTES, withLf } from "./disk.js";
import {
  checkSurvives,
  editorOf,
  isUnsaved,
  load,
  nameOf,
  placeOf,
  positionIn,
  replaceText,
  revert,
  show,
} from "./documents.js";
import { flush, isInConflict, moveTo } from "./mirror.js";

const MAX_SELECTION_BYTES = 1000;

/** @param {vscode.TextDocument} document */
async function describe(document) {
  const editor = editorOf(document);
  return {
    path: nameOf(document.uri),
    language: document.languageId,
    lines: document.lineCount,
    dirty: isUnsaved(document),
    changed_on_disk: await isInConflict(document),
    encoding: document.encoding,
    line_ending: document.eol === vscode.EndOfLine.CRLF ? "crlf" : "lf",
    cursor: editor && placeOf(editor.selection.active),
  };
}

/**
 * The longest start of `text` that takes at most `bytes` as JSON.
 * @param {string} text
 * @param {number} bytes
 */
export function fitting(text, bytes) {
  let [length, left] = [0, bytes];
  for (const character of text) {
    left -= Buffer.byteLength(JSON.stringify(character)) - 2;
    if (left < 0) break;
    length += character.length;
  }
  return text.slice(0, length);
}

/** @param {{path: string, line?: number, column?: number, encoding?: string}} params */
export async function open({ path, line, column, encoding }) {
  const document = await load(path, encoding);
  const position = (line ?? column) && positionIn(document, line ?? 1, column ?? 1);
  const editor = await show(document);
  if (position) moveTo(editor, position);
  return describe(document);
}

/** @param {{path: string, start_line?: number, start_column?: number, end_line?: number, bytes: number}} params */
export async function get({ path, start_line = 1, start_column = 1, end_line = Infinity, bytes }) {
  const document = await load(path);
  const range = editorOf(document)?.selection;
  const selection = range?.isEmpty === false && {
    start: placeOf(range.start),
    end: placeOf(range.end),
    text: fitting(withLf(document.getText(range)), MAX_SELECTION_BYTES),
  };
  const start = positionIn(document, start_line, start_column);
  const end = new vscode.Position(Math.min(end_line, document.lineCount, start.line + bytes), 0);
  const rest = withLf(document.getText(new vscode.Range(start, end)));
  let content = fitting(rest, bytes - (selection ? MAX_SELECTION_BYTES : 0));
  let next;
  if (content.length < rest.length) {
    content = content.slice(0, content.lastIndexOf("\n") + 1) || content;
    const lines = content.split("\n").length - 1;
    next = { start_line: start_line + lines, start_column: lines ? 1 : start.character + 1 + content.length };
  }
  return { ...(await describe(document)), content, selection: selection || undefined, next };
}

/** @typedef {{content?: string, old?: string, new?: string, start_line?: number, end_line?: number}} Change */

/**
 * @param {vscode.TextDocument} document
 * @param {Change} change
 */
function changedText(document, change) {
  const [text, name] = [withLf(document.getText()), nameOf(document.uri)];
  const piece = withLf(change.new ?? change.content ?? "");
  if (change.old !== undefined) {
    const old = withLf(change.old);
    const at = text.indexOf(old);
    if (at < 0) throw new Error(`"old" is not in ${name}; vscode_get_content shows the text as the editor has it`);
    const again = text.indexOf(old, at + 1);
    if (again >= 0) {
      const [first, second] = [at, again].map((offset) => text.slice(0, offset).split("\n").length);
      throw new Error(`"old" is in ${name} more than once, first at lines ${first} and ${second}; give more of it`);
    }
    return text.slice(0, at) + piece + text.slice(at + old.length);
  }
  // The document's own mark is no part of its text, and is written at the save.
  if (change.start_line === undefined) return document.encoding === "utf8" ? piece : piece.replace(/^\ufeff/, "");
  const [first, last] = [change.start_line, change.end_line ?? change.start_line];
  positionIn(document, Math.max(first, last), 1);
  const lines = text.split(/(?<=\n)/);
  const hadEnd = last < document.lineCount || text.endsWith("\n");
  const ending = piece && !piece.endsWith("\n") && hadEnd ? "\n" : "";
  return lines.slice(0, first - 1).join("") + piece + ending + lines.slice(last).join("");
}

/** @param {{path: string} & Change} params */
export async function set({ path, ...change }) {
  const document = await load(path);
  const editor = await show(document);
  flush();
  const [version, text] = [document.version, changedText(document, change)];
  if (Buffer.byteLength(text) > MAX_FILE_BYTES) throw new Error(`${path} would be over the editor's limit of 8M`);
  await checkSurvives(document, text, change.old !== undefined || change.start_line !== undefined);
  if (document.version !== version) throw new Error(`${path} is being typed in, so nothing was changed; try again`);
  const start = await replaceText(document, text);
  if (start) editor.revealRange(new vscode.Range(start, start), vscode.TextEditorRevealType.InCenterIfOutsideViewport);
  return describe(document);
}

/** @param {vscode.TextDocument} document */
export async function checkNoConflict(document) {
  if (await isInConflict(document)) {
    throw new Error(
      `${nameOf(document.uri)} was changed or removed on the disk after the unsaved changes began, or the sandbox ` +
        "or the server has restarted since, so it was not saved; vscode_save_file with overwrite replaces it, and " +
        "the command workbench.action.files.revert drops the changes",
    );
  }
}

/** @param {{path: string, overwrite: boolean}} params */
export async function save({ path, overwrite }) {
  const document = await load(path);
  if (document.isUntitled) throw new Error(`${path} has no file yet; write its text with file_write`);
  if (!document.isDirty) return { ...(await describe(document)), saved: false };
  if (!overwrite) await checkNoConflict(document);
  const exists = await access(path, constants.W_OK).then(
    () => true,
    (error) => error.code !== "ENOENT" && cannot("save", path)(error),
  );
  if (exists && (await isInConflict(document))) {
    // VS Code would ask a person, unless the changes are made on top of the newer file.
    const text = document.getText();
    await revert(document);
    flush();
    await replaceText(document, text);
  }
  if (document.isDirty && !(await document.save())) {
    throw new Error(`VS Code could not save ${path}, whose disk may be full; the changes are still in the editor`);
  }
  return { ...(await describe(document)), saved: true };
}
