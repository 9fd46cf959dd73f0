// Diagnostics, symbols, definitions and references, as flat lists of places.

import * as vscode from "vscode";
import { read, realPathOf } from "./disk.js";
import { activeEditor, load, loaded, nameOf, openNames, placeOf, positionIn, refreshAll } from "./documents.js";
import { ask, askTypeScript, awaitReport, catchUpTypeScript, serversOf, TYPESCRIPT } from "./languages.js";

/** @typedef {{path: string, line: number, column: number, text: string, kind?: string, detail?: string}} Item */
/** @typedef {{path?: string, line?: number, column?: number, query?: string}} Question */

const MAX_ITEMS = 2000;
const MAX_PROJECTS = 8;
const MAX_TEXT = 500;
const SEVERITIES = ["error", "warning", "information", "hint"];

/**
 * @param {vscode.Uri} uri
 * @param {vscode.Position} position
 */
function at(uri, position) {
  return { path: nameOf(uri) ?? uri.toString(true), ...placeOf(position) };
}

/** @param {vscode.TextDocument} document */
function noServer({ languageId }) {
  return `no language server for ${languageId} is installed in the editor`;
}

/**
 * @param {vscode.TextDocument} document
 * @param {string} what
 */
async function readyServers(document, what) {
  const servers = await serversOf(document);
  if (!servers.length) throw new Error(`${noServer(document)}, so it has no ${what} for ${nameOf(document.uri)}`);
  if (TYPESCRIPT.includes(document.languageId)) await catchUpTypeScript(document);
  return servers;
}

/**
 * @param {vscode.TextDocument} document
 * @param {string[]} remarks
 * @returns {Promise<Item[]>}
 */
async function diagnosticsOf(document, remarks) {
  const [path, isTypeScript] = [nameOf(document.uri) ?? "", TYPESCRIPT.includes(document.languageId)];
  const items = [];
  if (isTypeScript) {
    const found = [...(await askTypeScript(document, "syntactic")), ...(await askTypeScript(document, "semantic"))];
    for (const { start, text, category, code } of found) {
      items.push({ path, line: start.line, column: start.offset, text, kind: category, detail: `ts ${code}` });
    }
  } else if (!(await awaitReport(document))) {
    remarks.push(`No language server has reported on ${path} as it is now, so it may have problems that are not listed.`);
  }
  for (const { range, message, severity, source, code } of vscode.languages.getDiagnostics(document.uri)) {
    if ((isTypeScript && source === "ts") || severity === vscode.DiagnosticSeverity.Hint) continue;
    const detail = [source, typeof code === "object" ? code.value : code].filter(Boolean).join(" ") || undefined;
    items.push({ ...at(document.uri, range.start), text: message, kind: SEVERITIES[severity], detail });
  }
  return items.sort((one, other) => one.line - other.line || one.column - other.column);
}

/**
 * @param {Question} question
 * @param {string[]} remarks
 */
async function diagnostics({ path }, remarks) {
  if (path) {
    const document = await load(path);
    await readyServers(document, "diagnostics");
    return diagnosticsOf(document, remarks);
  }
  const [served, unserved] = [/** @type {vscode.TextDocument[]} */ ([]), new Set()];
  for (const name of openNames()) {
    const document = await load(name).catch(() => undefined);
    if (document && (await serversOf(document)).length) served.push(document);
    else if (document) unserved.add(document.languageId);
  }
  if (unserved.size) remarks.push(`No language server is installed for ${[...unserved].join(", ")}.`);
  remarks.push(`Only open files are checked, and ${served.length} were. Give a path to check another.`);
  const script = served.find(({ languageId }) => TYPESCRIPT.includes(languageId));
  if (script) await catchUpTypeScript(script);
  return (await Promise.all(served.map((document) => diagnosticsOf(document, remarks)))).flat();
}

/**
 * @param {vscode.SymbolInformation & Partial<vscode.DocumentSymbol>} symbol
 * @param {vscode.Uri} uri
 * @param {string} [parent]
 * @returns {Item[]}
 */
function flattened(symbol, uri, parent) {
  const { start } = symbol.selectionRange ?? symbol.location.range;
  const kind = vscode.SymbolKind[symbol.kind].toLowerCase();
  const children = /** @type {(typeof symbol)[]} */ (symbol.children ?? []);
  const own = { ...at(uri, start), text: symbol.name, kind, detail: parent || symbol.containerName || undefined };
  return [own, ...children.flatMap((child) => flattened(child, uri, symbol.name))];
}

/**
 * A server knows a project only once one of its files is loaded.
 * @param {string[]} remarks
 */
async function loadProjects(remarks) {
  const projects = await vscode.workspace.findFiles("**/{ts,js}config.json", "**/node_modules/**", MAX_PROJECTS + 1);
  if (projects.length > MAX_PROJECTS) remarks.push(`Only ${MAX_PROJECTS} TypeScript projects and the open files' were loaded.`);
  const folders = projects.slice(0, MAX_PROJECTS).map((uri) => vscode.Uri.joinPath(uri, ".."));
  for (const folder of [...folders, ...(vscode.workspace.workspaceFolders ?? []).map(({ uri }) => uri)]) {
    for (const glob of ["src/**/*.{ts,tsx}", "**/*.{ts,tsx,mts}", "**/*.{js,jsx,mjs}"]) {
      const [uri] = await vscode.workspace.findFiles(new vscode.RelativePattern(folder, glob), "**/node_modules/**", 1);
      if (uri && (await load(uri.fsPath).catch(() => undefined))) break;
    }
  }
  const documents = vscode.workspace.textDocuments.filter(({ uri }) => uri.scheme === "file");
  const servers = await Promise.all(documents.map(serversOf));
  const script = documents.find(({ languageId }) => TYPESCRIPT.includes(languageId));
  if (script) await catchUpTypeScript(script);
  const languages = new Set(documents.filter((_, index) => servers[index].length).map(({ languageId }) => languageId));
  if (!languages.size) throw new Error("no language server runs for this project's files; file_search finds text");
  remarks.push(`Only the language servers for ${[...languages].join(", ")} were asked.`);
  return servers.flat();
}

/**
 * @param {Question} question
 * @param {string[]} remarks
 */
async function symbols({ path, query = "" }, remarks) {
  if (!path) {
    /** @type {vscode.SymbolInformation[]} */
    const found = await ask(await loadProjects(remarks), "vscode.executeWorkspaceSymbolProvider", query);
    return found.flatMap((symbol) => flattened(symbol, symbol.location.uri));
  }
  const document = await load(path);
  /** @type {vscode.SymbolInformation[]} */
  const found = await ask(await readyServers(document, "symbols"), "vscode.executeDocumentSymbolProvider", document.uri);
  const items = found.flatMap((symbol) => flattened(symbol, document.uri));
  const wanted = items.filter(({ text }) => text.toLowerCase().includes(query.toLowerCase()));
  return wanted.sort((one, other) => one.line - other.line || one.column - other.column);
}

/**
 * @param {vscode.TextDocument} document
 * @param {Question} question
 */
function positionOf(document, { line, column, query }) {
  if (query && !column) {
    const start = positionIn(document, line ?? 1, 1);
    const text = line ? document.lineAt(start).text : document.getText();
    const word = new RegExp(`(?<![\\w$])${query.replace(/[^\w]/g, "\\$&")}(?![\\w$])`);
    const offset = text.search(word);
    if (offset < 0) throw new Error(`${query} is not in ${line ? `line ${line} of ` : ""}${nameOf(document.uri)}`);
    return document.positionAt(document.offsetAt(start) + offset);
  }
  if (line && column) return positionIn(document, line, column);
  const editor = activeEditor();
  if (line || column || editor?.document !== document) {
    throw new Error("say which symbol is meant: give line and column, or its name as query");
  }
  return editor.selection.active;
}

/**
 * @param {string} what
 * @param {string} command
 * @returns {(question: Question, remarks: string[]) => Promise<Item[]>}
 */
function places(what, command) {
  return async (question, remarks) => {
    const document = await load(question.path ?? "");
    const position = positionOf(document, question);
    /** @type {(vscode.Location | vscode.LocationLink)[]} */
    const found = await ask(await readyServers(document, what), command, document.uri, position);
    if (!found.length) remarks.push(`The server for ${document.languageId} has no ${what} here, or offers none at all.`);
    const items = found.map((place) =>
      "uri" in place
        ? at(place.uri, place.range.start)
        : at(place.targetUri, (place.targetSelectionRange ?? place.targetRange).start),
    );
    items.sort((one, other) => one.path.localeCompare(other.path) || one.line - other.line);
    let file = { path: "", lines: [""] };
    const quoted = [];
    for (const [index, item] of items.entries()) {
      if (item.path !== file.path && index < MAX_ITEMS) {
        const text = loaded(item.path)?.getText() ?? String(await read(item.path).catch(() => ""));
        file = { path: item.path, lines: text.split("\n") };
      }
      quoted.push({ ...item, text: file.lines[item.line - 1]?.trim() ?? "" });
    }
    return quoted;
  };
}

const KINDS = {
  diagnostics,
  symbols,
  definitions: places("definitions", "vscode.executeDefinitionProvider"),
  references: places("references", "vscode.executeReferenceProvider"),
};

/** @param {{kind: keyof typeof KINDS} & Question} params */
export async function inspect({ kind, ...question }) {
  await refreshAll();
  /** @type {string[]} */
  const remarks = [];
  const found = await KINDS[kind](question, remarks);
  if (found.length > MAX_ITEMS) remarks.push(`Only the first ${MAX_ITEMS} of ${found.length} are listed.`);
  const items = found
    .slice(0, MAX_ITEMS)
    .map((item) => ({ ...item, text: item.text.slice(0, MAX_TEXT), detail: item.detail?.slice(0, 100) }));
  const paths = [...new Set(items.map(({ path }) => path))];
  const real = Object.fromEntries(await Promise.all(paths.map(async (path) => [path, await realPathOf(path)])));
  return { items, real, remarks };
}
