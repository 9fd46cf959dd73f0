// The extension that carries out aio-mcp's editor tools. Each window of VS Code runs one.

import * as vscode from "vscode";
import { ping, prepare, run } from "./commands.js";
import { locate, refreshVisible as refresh } from "./documents.js";
import { get, open, save, set } from "./editing.js";
import { inspect } from "./inspect.js";
import * as languages from "./languages.js";
import { send, serve } from "./link.js";
import { adopt, flush, follow, restore } from "./mirror.js";

export async function activate() {
  follow();
  languages.follow();
  serve({ ping, adopt, restore, refresh, locate, open, get, set, save, prepare, run, inspect }, flush);
  // The page's own address tells the server's window from a person's.
  const callback = vscode.Uri.from({ scheme: vscode.env.uriScheme, authority: "aio-sandbox.bridge" });
  send("hello", (await vscode.env.asExternalUri(callback)).authority);
}

export function deactivate() {
  flush();
}
