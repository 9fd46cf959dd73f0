// Adds the token, which the conformance suite cannot send. Host and Origin pass as they are.
// Usage: proxy.ts URL. It prints its own.

import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { pipeline } from "node:stream";

const server = createServer((asked, answer) => {
  const headers = { ...asked.headers, authorization: `Bearer ${process.env.AIO_MCP_TOKEN}` };
  const onward = request(process.argv[2], { method: asked.method, headers }, (reply) => {
    // Piping to a client that has left throws.
    if (answer.destroyed) return void reply.destroy();
    answer.writeHead(reply.statusCode ?? 502, reply.headers).flushHeaders();
    pipeline(reply, answer, () => {});
  });
  asked.pipe(onward).on("error", () => answer.destroy());
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`));
