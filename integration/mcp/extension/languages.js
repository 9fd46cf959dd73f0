// Waits until a document's language server has caught up, since VS Code answers "nothing" before that.

import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import { nameOf, openNames } from "./documents.js";

export const TYPESCRIPT = ["typescript", "typescriptreact", "javascript", "javascriptreact"];
/** Their built-in servers report on every version of a document, even when nothing is wrong. */
const ALWAYS_REPORTING = ["json", "jsonc", "css", "scss", "less", "html"];
/** These start for a language without serving it. */
const HELPERS = /^vscode\.(emmet|npm|extension-editing|configuration-editing|markdown-math|ipynb|terminal-suggest)$|^ms-vscode\.js-debug/;
const SURE_REPORT_MS = 20_000;
const POSSIBLE_REPORT_MS = 3000;
/** Longer than the built-in servers wait after a change, so a report on an older version is not the last. */
const QUIET_MS = 600;

/** @type {WeakMap<vscode.TextDocument, {version: number, at: number}>} */
const reports = new WeakMap();
/** When each extension was first seen to run. @type {Map<string, number>} */
const started = new Map();

/** @param {vscode.TextDocument} document */
function hasTab(document) {
  return openNames().includes(nameOf(document.uri) ?? "");
}

export function follow() {
  vscode.languages.onDidChangeDiagnostics(({ uris }) => {
    const names = new Set(uris.map(String));
    for (const document of vscode.workspace.textDocuments.filter(({ uri }) => names.has(String(uri)))) {
      // A server withdraws its report when the tab closes.
      if (!hasTab(document) && !vscode.languages.getDiagnostics(document.uri).length) reports.delete(document);
      else reports.set(document, { version: document.version, at: Date.now() });
    }
  });
}

/**
 * Starts the extensions that serve the document's language, and returns them.
 * @param {vscode.TextDocument} document
 */
export async function serversOf(document) {
  const event = `onLanguage:${document.languageId}`;
  const servers = vscode.extensions.all.filter(({ id, packageJSON: { main, activationEvents, contributes } }) => {
    const defines = contributes?.languages?.some((/** @type {{id: string}} */ { id }) => id === document.languageId);
    const isForOthers = id === "vscode.typescript-language-features" && !TYPESCRIPT.includes(document.languageId);
    const starts = activationEvents?.includes(event) || (defines && !id.startsWith("vscode."));
    return main && starts && !isForOthers && !HELPERS.test(id);
  });
  for (const server of servers) {
    await server.activate();
    if (!started.has(server.id)) started.set(server.id, Date.now());
  }
  return servers;
}

/**
 * Asks again while another party's server, which may register late, has only just started.
 * @template T
 * @param {vscode.Extension<unknown>[]} servers
 * @param {string} command
 * @param {unknown[]} args
 * @returns {Promise<T[]>}
 */
export async function ask(servers, command, ...args) {
  const others = servers.filter(({ id }) => !id.startsWith("vscode."));
  for (;;) {
    const found = /** @type {T[] | undefined} */ (await vscode.commands.executeCommand(command, ...args)) ?? [];
    if (found.length || others.every(({ id }) => Date.now() - (started.get(id) ?? 0) > SURE_REPORT_MS / 2)) return found;
    await sleep(200);
  }
}

/** @typedef {{line: number, offset: number}} TsPlace */
/** @typedef {{start: TsPlace, text: string, code: number, category: string}} TsDiagnostic */

/**
 * @param {vscode.TextDocument} document
 * @param {"syntactic" | "semantic"} kind
 * @returns {Promise<TsDiagnostic[]>}
 */
export async function askTypeScript(document, kind) {
  const request = [`${kind}DiagnosticsSync`, { file: document.uri }];
  for (const deadline = Date.now() + SURE_REPORT_MS; Date.now() < deadline; await sleep(200)) {
    const answer = await vscode.commands.executeCommand("typescript.tsserverRequest", ...request).then(
      (answer) => /** @type {{body?: TsDiagnostic[]} | undefined} */ (answer),
      () => undefined,
    );
    if (answer?.body) return answer.body;
  }
  throw new Error(`TypeScript's server gives no answer for ${nameOf(document.uri)}; it may have run out of memory`);
}

/**
 * Makes TypeScript read the files that are not open again: its watchers are late, and miss the host's edits.
 * @param {vscode.TextDocument} document
 */
export async function catchUpTypeScript(document) {
  await askTypeScript(document, "syntactic");
  await vscode.commands.executeCommand("typescript.reloadProjects");
  await askTypeScript(document, "syntactic");
}

/**
 * Returns whether a server has reported on the document as it is now.
 * @param {vscode.TextDocument} document
 */
export async function awaitReport(document) {
  // Servers check only what has a tab.
  if (!hasTab(document)) {
    await vscode.commands.executeCommand("vscode.open", document.uri, { background: true, preview: false });
  }
  const deadline = Date.now() + (ALWAYS_REPORTING.includes(document.languageId) ? SURE_REPORT_MS : POSSIBLE_REPORT_MS);
  // The answer comes after the server has taken in the last change.
  await vscode.commands.executeCommand("vscode.executeDocumentSymbolProvider", document.uri);
  for (; Date.now() < deadline; await sleep(50)) {
    const report = reports.get(document);
    if (report?.version === document.version && Date.now() - report.at >= QUIET_MS) return true;
  }
  return false;
}
