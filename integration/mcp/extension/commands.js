// Runs VS Code's commands, with JSON for their arguments and results.

import * as vscode from "vscode";
import { activeEditor, load, refreshAll } from "./documents.js";
import { checkNoConflict, fitting } from "./editing.js";
import { messageOf } from "./link.js";
import { cursor } from "./mirror.js";

const MAX_VALUES = 10_000;

/**
 * @param {string} _key
 * @param {unknown} value
 */
function revive(_key, value) {
  if (typeof value === "string") return value.startsWith("file:///") ? vscode.Uri.file(value.slice(7)) : value;
  if (typeof value !== "object" || !value || Object.keys(value).length !== 2) return value;
  const { line, character, start, end } = /** @type {Record<string, unknown>} */ (value);
  if (typeof line === "number" && typeof character === "number") return new vscode.Position(line, character);
  return start instanceof vscode.Position && end instanceof vscode.Position ? new vscode.Range(start, end) : value;
}

/**
 * A result may be one of VS Code's own objects, with cycles and no end.
 * @param {unknown} result
 * @param {number} bytes
 */
function bounded(result, bytes) {
  let values = 0;
  /** @type {(this: Record<string, unknown>, key: string, value: unknown) => unknown} */
  function plain(key, value) {
    if (++values > MAX_VALUES) return undefined;
    const original = this[key];
    if (original instanceof vscode.Uri) return original.toString(true);
    return original instanceof vscode.Range ? { start: original.start, end: original.end } : value;
  }
  try {
    const text = JSON.stringify(result, plain) ?? "null";
    const fits = values <= MAX_VALUES && Buffer.byteLength(text) <= bytes;
    return fits ? { result: JSON.parse(text) } : { result: fitting(text, bytes), truncated: true };
  } catch {
    return { result: "(an object that cannot be written as JSON)", truncated: true };
  }
}

/** @param {string} command */
async function unknown(command) {
  const words = command.toLowerCase().split(/[^a-z]+/);
  const score = (/** @type {string} */ name) =>
    words.reduce((sum, word) => sum + (name.toLowerCase().includes(word) ? word.length : 0), 0) - name.length / 100;
  const near = (await vscode.commands.getCommands(true)).filter((name) => score(name) > 2);
  const best = near.sort((one, other) => score(other) - score(one)).slice(0, 5);
  return new Error(`VS Code has no command ${command}${best.length ? `; the nearest are ${best.join(", ")}` : ""}`);
}

/** @param {{command: string, saves: string[]}} params */
export async function prepare({ command, saves }) {
  await refreshAll();
  for (const path of saves) await checkNoConflict(await load(path));
  // Commands such as `undo` go to whatever has the keyboard.
  if (activeEditor() && !command.includes(".")) {
    await vscode.commands.executeCommand("workbench.action.focusActiveEditorGroup");
  }
}

/** @param {{command: string, args: unknown[], bytes: number}} params */
export async function run({ command, args, bytes }) {
  let result;
  try {
    result = await vscode.commands.executeCommand(command, ...JSON.parse(JSON.stringify(args), revive));
  } catch (error) {
    if (messageOf(error) === `command '${command}' not found`) throw await unknown(command);
    if (messageOf(error) === "Canceled") throw new Error(`${command} was cancelled, or has closed or reloaded the window`);
    throw new Error(`${command} failed: ${messageOf(error)}`);
  }
  // What the command has done to the editors is reported after its result.
  await ping().catch(() => {});
  return { ...bounded(result, bytes), active: cursor() };
}

/** Only a window whose page is there answers. */
export async function ping() {
  await vscode.commands.executeCommand("setContext", "aioSandbox", true);
}
