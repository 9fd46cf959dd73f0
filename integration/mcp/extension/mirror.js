// Tells the server this window's open files and unsaved text, and takes over those of other windows.

import { mkdir, mkdtemp, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import * as vscode from "vscode";
import { decode, digest, read, textOnDisk } from "./disk.js";
import {
  activeEditor,
  isUnsaved,
  load,
  loaded,
  nameOf,
  openNames,
  placeOf,
  replaceText,
  revert,
  show,
  uriOf,
} from "./documents.js";
import { messageOf, STATE, send } from "./link.js";

/** @typedef {{text: string | null, base: string, encoding: string}} Draft */
/** @typedef {{path: string, line: number, column: number}} Cursor */

const MAX_DRAFT_BYTES = 15 << 20;
const MAX_OPEN_FILES = 100;
const DELAY_MS = 150;

/** The digest of each document's text when it last had no unsaved changes. @type {Map<string, string>} */
const bases = new Map();
/** The version of each unsaved document that the server has. @type {Map<string, number>} */
const told = new Map();
/** @type {Set<vscode.TextDocument>} */
const changed = new Set();
/** Their changes come from the server, and must not go back. @type {Set<string>} */
const adopting = new Set();
/** Newer files that a save under way is about to replace. @type {Map<string, Buffer>} */
const endangered = new Map();
let lastView = "";
/** @type {NodeJS.Timeout | undefined} */
let timer;

/** @param {string} text */
function warn(text) {
  send("note", text);
  vscode.window.showWarningMessage(text);
}

/** @param {vscode.TextDocument} document */
function tell(document) {
  const path = nameOf(document.uri);
  if (!path || adopting.has(path)) return;
  if (document.isClosed || !isUnsaved(document)) {
    if (document.isClosed) bases.delete(path);
    else bases.set(path, digest(document.getText()));
    if (told.delete(path)) send("draft", { path, draft: null });
  } else if (told.get(path) !== document.version) {
    told.set(path, document.version);
    const text = document.getText();
    const fits = Buffer.byteLength(JSON.stringify(text)) <= MAX_DRAFT_BYTES;
    const draft = { text: fits ? text : null, base: bases.get(path) ?? "", encoding: document.encoding };
    send("draft", { path, draft });
  }
}

export function cursor() {
  const editor = activeEditor();
  return editor && { path: nameOf(editor.document.uri), ...placeOf(editor.selection.active) };
}

export function flush() {
  clearTimeout(timer);
  timer = undefined;
  changed.forEach(tell);
  changed.clear();
  tellView();
}

function tellView() {
  const view = { active: cursor(), open: openNames().slice(-MAX_OPEN_FILES), focused: vscode.window.state.focused };
  if (JSON.stringify(view) !== lastView) send("view", view);
  lastView = JSON.stringify(view);
}

/**
 * A change arrives before the news that it has made its document dirty, so neither is judged at once.
 * @param {vscode.TextDocument} [document]
 */
function flushSoon(document) {
  if (timer && !document) return;
  if (document) changed.add(document);
  clearTimeout(timer);
  timer = setTimeout(flush, DELAY_MS);
}

/**
 * Whether the file has been changed or removed since the unsaved changes began. With an empty base, it may have been.
 * @param {vscode.TextDocument} document
 */
export async function isInConflict(document) {
  if (!document.isDirty || document.isUntitled) return false;
  const text = await textOnDisk(document);
  return text === undefined || ![bases.get(document.uri.fsPath), digest(document.getText())].includes(digest(text));
}

/**
 * VS Code misses a newer file of the same size, and an extension cannot stop a person's save.
 * @param {vscode.TextDocument} document
 */
async function beforeSave(document) {
  const path = document.uri.fsPath;
  endangered.delete(path);
  const bytes = document.uri.scheme === "file" && (await read(path).catch(() => undefined));
  if (!bytes) return;
  const onDisk = digest(await decode(bytes, document.encoding));
  if (onDisk !== bases.get(path) && onDisk !== digest(document.getText())) endangered.set(path, bytes);
}

/** @param {vscode.TextDocument} document */
async function afterSave(document) {
  if (document.uri.scheme !== "file") return;
  const path = document.uri.fsPath;
  const lost = endangered.get(path);
  endangered.delete(path);
  tell(document);
  send("saved", path);
  if (!lost) return;
  try {
    await mkdir(join(STATE, "replaced"), { recursive: true });
    const copy = join(await mkdtemp(join(STATE, "replaced/")), basename(path));
    await writeFile(copy, lost);
    warn(`A save in the editor replaced a newer version of ${path}. That version is kept as ${copy}.`);
  } catch (error) {
    warn(`A save in the editor replaced a newer version of ${path}, which could not be kept: ${messageOf(error)}`);
  }
}

/**
 * @param {string} path
 * @param {Draft} draft
 */
async function take(path, { text, base, encoding }) {
  if (text === null) return;
  let document;
  try {
    document = path.startsWith("untitled:")
      ? await vscode.workspace.openTextDocument(uriOf(path))
      : await load(path, encoding.startsWith("utf") || loaded(path)?.isDirty ? undefined : encoding);
  } catch (error) {
    const { uri } = await vscode.workspace.openTextDocument({ content: text });
    send("draft", { path, draft: null });
    return warn(`The unsaved text of ${path} is now in ${nameOf(uri)} (${messageOf(error)}).`);
  }
  const wasDirty = document.isDirty;
  await replaceText(document, text);
  if (!isUnsaved(document)) return send("draft", { path, draft: null });
  bases.set(path, base);
  told.set(path, document.version);
  if (!wasDirty && (await isInConflict(document))) {
    const why = base ? "has changed on the disk" : "may have been restored";
    vscode.window.showWarningMessage(`${path} ${why} since its unsaved changes began. A save replaces it.`);
  }
}

/**
 * No draft means that another window has saved or reverted the file.
 * @param {{path: string, draft: Draft | null}} params
 */
export async function adopt({ path, draft }) {
  const known = loaded(path);
  // What has just been typed here is newer, and is on its way to the server.
  if (known && isUnsaved(known) && told.get(path) !== known.version) return;
  adopting.add(path);
  try {
    if (draft) await take(path, draft);
    else if (told.delete(path) && known) await revert(known);
  } finally {
    adopting.delete(path);
    flushSoon(loaded(path));
  }
}

/**
 * A file that has gone meanwhile is left out.
 * @param {{open: string[], active: Cursor | null}} params
 */
export async function restore({ open, active }) {
  const present = openNames();
  for (const name of open.filter((name) => !present.includes(name) && name !== active?.path)) {
    await load(name).then(
      ({ uri }) => vscode.commands.executeCommand("vscode.open", uri, { background: true, preview: false }),
      () => {},
    );
  }
  const document = active && (await load(active.path).catch(() => undefined));
  if (!document) return;
  const position = document.validatePosition(new vscode.Position(active.line - 1, active.column - 1));
  moveTo(await show(document), position);
  lastView = "";
}

/**
 * @param {vscode.TextEditor} editor
 * @param {vscode.Position} position
 */
export function moveTo(editor, position) {
  editor.selection = new vscode.Selection(position, position);
  editor.revealRange(editor.selection, vscode.TextEditorRevealType.InCenterIfOutsideViewport);
}

export function follow() {
  const { workspace, window } = vscode;
  workspace.textDocuments.forEach(tell);
  workspace.onDidOpenTextDocument(tell);
  workspace.onDidChangeTextDocument(({ document }) => nameOf(document.uri) && flushSoon(document));
  // A change of language closes a document and opens it again.
  workspace.onDidCloseTextDocument(flushSoon);
  workspace.onWillSaveTextDocument((event) => event.waitUntil(beforeSave(event.document)));
  workspace.onDidSaveTextDocument(afterSave);
  window.onDidChangeWindowState(tellView);
  window.onDidChangeActiveTextEditor(() => flushSoon());
  window.onDidChangeTextEditorSelection(() => flushSoon());
  window.tabGroups.onDidChangeTabs(() => flushSoon());
}
