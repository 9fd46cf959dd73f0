// Files as they are on the disk at this moment, which VS Code learns of late or never.

import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import { readFile, realpath, stat } from "node:fs/promises";
import * as vscode from "vscode";

export const MAX_FILE_BYTES = 8 << 20;

/** @type {Record<string, string>} */
const CAUSES = {
  ENOENT: "there is no such file; file_write makes one",
  ENOTDIR: "a part of its path is not a folder",
  EACCES: "permission is denied",
  EROFS: "it is on a read-only file system",
  ELOOP: "its links form a loop",
  ENAMETOOLONG: "its name is too long",
};

/**
 * @param {string} action
 * @param {string} path
 * @returns {(error: NodeJS.ErrnoException) => never}
 */
export function cannot(action, path) {
  return (error) => {
    throw new Error(`cannot ${action} ${path}: ${CAUSES[error.code ?? ""] ?? error.message}`);
  };
}

/** @param {string} path */
export function realPathOf(path) {
  return realpath(path).catch(() => path);
}

/** @param {string} text */
export function withLf(text) {
  return text.replace(/\r\n?/g, "\n");
}

/** @param {string} text */
export function digest(text) {
  return createHash("sha256").update(withLf(text)).digest("hex");
}

/** @param {Buffer} bytes */
function isUtf16(bytes) {
  return ["fffe", "feff"].includes(bytes.toString("hex", 0, 2));
}

/**
 * Refuses whatever is not a text file of a size that the tools take.
 * @param {string} path
 */
export async function read(path) {
  const status = await stat(path).catch(cannot("open", path));
  if (!status.isFile()) {
    throw new Error(`${path} is ${status.isDirectory() ? "a folder; file_list shows it" : "not a regular file"}`);
  }
  if (status.size > MAX_FILE_BYTES) {
    throw new Error(`${path} has ${status.size} bytes, over the editor's limit of 8M; file_read takes it in pages`);
  }
  const bytes = await readFile(path).catch(cannot("read", path));
  if (bytes.includes(0) && !isUtf16(bytes)) {
    throw new Error(`${path} is a binary file, and the editor's tools take only text`);
  }
  return bytes;
}

/**
 * An encoding that keeps every byte, for a file that VS Code would damage by taking it for UTF-8.
 * @param {Buffer} bytes
 */
export function fallbackEncoding(bytes) {
  if (isUtf8(bytes) || isUtf16(bytes)) return undefined;
  const unassigned = [0x81, 0x8d, 0x8f, 0x90, 0x9d];
  return unassigned.some((byte) => bytes.includes(byte)) ? "iso88591" : "windows1252";
}

/**
 * @param {Buffer} bytes
 * @param {string} encoding
 */
export async function decode(bytes, encoding) {
  if (encoding.startsWith("utf8") && !isUtf16(bytes)) return new TextDecoder().decode(bytes);
  return await vscode.workspace.decode(bytes, { encoding });
}

/**
 * Nothing if the file is gone, or is no longer one that the tools take.
 * @param {vscode.TextDocument} document
 */
export async function textOnDisk(document) {
  const bytes = await read(document.uri.fsPath).catch(() => undefined);
  return bytes && (await decode(bytes, document.encoding));
}
