// Finds, opens, reloads and changes VS Code's documents.

import { existsSync } from "node:fs";
import * as vscode from "vscode";
import { decode, fallbackEncoding, read, realPathOf, textOnDisk, withLf } from "./disk.js";

/** The languages of the documents whose files are gone. @type {WeakMap<vscode.TextDocument, string>} */
const removed = new WeakMap();

/**
 * What the server calls a document: its path, or `untitled:` and a name. Other kinds have no name.
 * @param {vscode.Uri} uri
 */
export function nameOf(uri) {
  if (uri.scheme === "untitled") return `untitled:${uri.path}`;
  return uri.scheme === "file" ? uri.fsPath : undefined;
}

/** @param {string} name */
export function uriOf(name) {
  const title = name.match(/^untitled:(.*)/s)?.[1];
  return title ? vscode.Uri.from({ scheme: "untitled", path: title }) : vscode.Uri.file(name);
}

/** @param {string} name */
export function loaded(name) {
  return vscode.workspace.textDocuments.find((document) => nameOf(document.uri) === name);
}

/**
 * VS Code does not always tell an extension that a new file is dirty.
 * @param {vscode.TextDocument} document
 */
export function isUnsaved(document) {
  return document.isUntitled ? document.getText() !== "" : document.isDirty;
}

export function openNames() {
  const inputs = vscode.window.tabGroups.all.flatMap((group) => group.tabs).map((tab) => tab.input);
  return [...new Set(inputs.flatMap((input) => (input instanceof vscode.TabInputText && nameOf(input.uri)) || []))];
}

/** The editor of the active tab. VS Code's own idea of it is the output panel while that has the focus. */
export function activeEditor() {
  const { activeTextEditor, visibleTextEditors, tabGroups } = vscode.window;
  if (activeTextEditor && nameOf(activeTextEditor.document.uri)) return activeTextEditor;
  const { viewColumn } = tabGroups.activeTabGroup;
  return visibleTextEditors.find((editor) => editor.viewColumn === viewColumn && nameOf(editor.document.uri));
}

/** @param {vscode.TextDocument} document */
export function editorOf(document) {
  const { activeTextEditor, visibleTextEditors } = vscode.window;
  return [activeTextEditor, ...visibleTextEditors].find((editor) => editor?.document === document);
}

/** @param {vscode.Position} position */
export function placeOf(position) {
  return { line: position.line + 1, column: position.character + 1 };
}

/**
 * A column past the end of its line is that end.
 * @param {vscode.TextDocument} document
 * @param {number} line
 * @param {number} column
 */
export function positionIn(document, line, column) {
  if (line > document.lineCount) {
    throw new Error(`there is no line ${line}: ${nameOf(document.uri)} ends at line ${document.lineCount}`);
  }
  return document.validatePosition(new vscode.Position(line - 1, column - 1));
}

/**
 * One file has one document, by whichever link a person or a tool has opened it first.
 * @param {{path?: string}} params
 */
export async function locate({ path }) {
  const editor = activeEditor();
  const given = path ?? (editor && nameOf(editor.document.uri));
  if (!given) throw new Error("no text file is active in the editor; give a path, or call vscode_open_file");
  const real = await realPathOf(given);
  for (const name of path ? openNames() : [given]) {
    if ((await realPathOf(name)) === real) return { path: name, real };
  }
  return { path: real, real };
}

/** @param {vscode.TextDocument} document */
export function show(document) {
  return vscode.window.showTextDocument(document, { preview: false, viewColumn: editorOf(document)?.viewColumn });
}

/**
 * Takes the disk's text in place of the document's. VS Code does that only for the active editor.
 * @param {vscode.TextDocument} document
 */
export async function revert(document) {
  const before = activeEditor()?.document;
  await show(document);
  if (vscode.window.activeTextEditor?.document !== document) {
    throw new Error(`cannot reload ${nameOf(document.uri)}, as another editor has taken the focus; try again`);
  }
  const command = document.isUntitled ? "revertAndCloseActiveEditor" : "files.revert";
  await vscode.commands.executeCommand(`workbench.action.${command}`);
  if (before && before !== document && !before.isClosed) await show(before);
}

/**
 * VS Code keeps a removed file's document, and a language server would take the file to be there still.
 * @param {vscode.TextDocument} document
 */
async function trackRemoval(document) {
  const [exists, language] = [existsSync(document.uri.fsPath), removed.get(document)];
  if (exists === (language === undefined)) return;
  if (exists) removed.delete(document);
  else removed.set(document, document.languageId);
  await vscode.languages.setTextDocumentLanguage(document, language ?? "plaintext");
}

/**
 * Reloads a document that has no unsaved changes, if the disk has other text.
 * @param {vscode.TextDocument} document
 */
export async function refresh(document) {
  if (document.uri.scheme !== "file" || document.isDirty) return;
  await trackRemoval(document);
  const text = await textOnDisk(document);
  if (text === undefined || document.isDirty) return;
  // VS Code gives all lines one ending, so a file with several kinds never equals its document.
  const isMixed = /\r(?!\n)/.test(text) || (text.includes("\r\n") && /(?<!\r)\n/.test(text));
  if (isMixed ? withLf(text) !== withLf(document.getText()) : text !== document.getText()) await revert(document);
}

export async function refreshAll() {
  for (const document of vscode.workspace.textDocuments) await refresh(document);
}

export async function refreshVisible() {
  for (const { document } of vscode.window.visibleTextEditors) await refresh(document);
}

/**
 * The document with its unsaved changes, or else with what the disk has now.
 * @param {string} name
 * @param {string} [encoding]
 */
export async function load(name, encoding) {
  const [uri, known] = [uriOf(name), loaded(name)];
  if (known?.isDirty && encoding && encoding !== known.encoding) {
    throw new Error(`${name} has unsaved changes, so it cannot be opened in another encoding`);
  }
  if (known && (known.isDirty || known.isUntitled)) return known;
  if (uri.scheme === "untitled") throw new Error(`${name} is not open`);
  const bytes = await read(name);
  let document = await vscode.workspace.openTextDocument(uri, { encoding });
  if (encoding && document.encoding !== encoding) {
    throw new Error(`${name} cannot be opened as ${encoding}, which is not one of VS Code's encodings, or not the file's`);
  }
  const fallback = !encoding && document.encoding === "utf8" && fallbackEncoding(bytes);
  if (fallback) document = await vscode.workspace.openTextDocument(uri, { encoding: fallback });
  await refresh(document);
  return document;
}

/**
 * Refuses an edit whose save would damage the text, or the rest of the file.
 * @param {vscode.TextDocument} document
 * @param {string} text
 * @param {boolean} isPatch
 */
export async function checkSurvives(document, text, isPatch) {
  const [name, { encoding }] = [nameOf(document.uri), document];
  if (!encoding.startsWith("utf")) {
    const bytes = Buffer.from(await vscode.workspace.encode(text, { encoding }));
    if ((await decode(bytes, encoding)) !== text) {
      throw new Error(`${name} is in ${encoding}, which lacks some of these characters`);
    }
  }
  const onDisk = isPatch && !document.isDirty && !document.isUntitled && (await textOnDisk(document));
  if (onDisk && onDisk !== document.getText()) {
    throw new Error(`${name} mixes line endings, and VS Code would change them all; use file_edit`);
  }
}

/**
 * Makes one step of the undo history, which spans only what differs, so that the cursor stays.
 * @param {vscode.TextDocument} document
 * @param {string} wanted
 */
export async function replaceText(document, wanted) {
  const old = document.getText();
  const text = withLf(wanted).replaceAll("\n", document.eol === vscode.EndOfLine.CRLF ? "\r\n" : "\n");
  if (text === old) return;
  const shorter = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === text[head]) head++;
  if (head > 0 && /[\r\ud800-\udbff]/.test(old[head - 1])) head--;
  while (tail < shorter - head && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  if (tail > 0 && /^(\r\n|[\ud800-\udbff].)/s.test(old.slice(-1 - tail).slice(0, 2)) && tail < old.length) tail--;
  const range = new vscode.Range(document.positionAt(head), document.positionAt(old.length - tail));
  if (!(await replaceRange(document, range, text.slice(head, text.length - tail)))) {
    throw new Error(`VS Code did not take the edit of ${nameOf(document.uri)}: it is read-only, or has just changed`);
  }
  return range.start;
}

/**
 * @param {vscode.TextDocument} document
 * @param {vscode.Range} range
 * @param {string} text
 * @returns {Promise<boolean>}
 */
async function replaceRange(document, range, text) {
  const editor = editorOf(document);
  if (editor) return editor.edit((edit) => edit.replace(range, text));
  // VS Code narrows a workspace edit to the code units that differ, which tears emoji apart.
  if (!range.isEmpty && /[\ud800-\udbff]/.test(text)) {
    const start = new vscode.Range(range.start, range.start);
    return (await replaceRange(document, range, "")) && replaceRange(document, start, text);
  }
  const edit = new vscode.WorkspaceEdit();
  edit.replace(document.uri, range, text);
  return vscode.workspace.applyEdit(edit);
}
