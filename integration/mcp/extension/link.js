// The connection to aio-mcp: one JSON object a line, each way.

import { connect } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";

/** The folder of this editor's state, which the extension is two levels below. */
export const STATE = join(import.meta.dirname, "../..");

const socket = connect(join(STATE, "server.sock"));
// The server has gone or has dropped this window, and a host that nobody can reach only takes memory.
socket.on("error", () => {}).on("close", () => process.kill(process.pid, "SIGKILL"));

/**
 * @param {"hello" | "reply" | "view" | "draft" | "saved" | "note"} kind
 * @param {unknown} body
 */
export function send(kind, body) {
  // Half of a surrogate pair is not JSON to the server.
  const line = JSON.stringify({ [kind]: body }, (_, value) =>
    typeof value === "string" ? Buffer.from(value).toString() : value,
  );
  socket.write(`${line}\n`);
}

/** @param {unknown} error */
export function messageOf(error) {
  return (error instanceof Error ? error.message : String(error)).slice(0, 1000);
}

/**
 * Requests run side by side, so that one that waits for a person holds up no other.
 * @param {Record<string, (params: never) => unknown>} methods
 * @param {() => void} beforeReply
 */
export function serve(methods, beforeReply) {
  createInterface({ input: socket }).on("line", async (line) => {
    const { id, method, params } = JSON.parse(line);
    let outcome;
    try {
      outcome = { result: (await methods[method](/** @type {never} */ (params))) ?? {} };
    } catch (error) {
      outcome = { error: messageOf(error) };
    }
    beforeReply();
    send("reply", { id, ...outcome });
  });
}
