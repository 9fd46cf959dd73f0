// Lets a test make calls through a TypeScript SDK. `tests/mcp/sdks/clients.rs` describes the lines.
// Usage: client.ts auto|VERSION|v1 [URL], where v1 is the SDK's older line.

import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";

type Call = { name: string; arguments: Record<string, unknown> };
type Options = { signal: AbortSignal; onprogress?: (progress: object) => void };
type Connection = {
  version: string | undefined;
  client: { listTools(): Promise<{ tools: { name: string }[] }>; close(): Promise<void> };
  call(call: Call, options: Options): Promise<unknown>;
};

const [mode, url] = process.argv.slice(2);
const identity = { name: "test", version: "1" };
const program = { command: "aio-mcp", args: ["serve"], env: process.env as Record<string, string> };
const http = { requestInit: { headers: { Authorization: `Bearer ${process.env.AIO_MCP_TOKEN}` } } };

type Notification = { method: string; params?: { data?: unknown; _meta?: Record<string, unknown> } };
const events: { kind: string }[] = [];
const arrivals = new EventEmitter();

async function keep({ params }: Notification): Promise<void> {
  const event = params?.data ?? params?._meta?.["aio/event"];
  if (event) events.push(event as { kind: string });
  arrivals.emit("event");
}

async function take(kind: string): Promise<object> {
  for (;;) {
    const at = events.findIndex((event) => event.kind === kind);
    if (at >= 0) return events.splice(at, 1)[0];
    await once(arrivals, "event");
  }
}

async function connect(): Promise<Connection> {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const options = mode === "auto" ? { versionNegotiation: { mode } as const } : { supportedProtocolVersions: [mode] };
  const client = new Client(identity, options);
  client.fallbackNotificationHandler = keep;
  await client.connect(url ? new StreamableHTTPClientTransport(new URL(url), http) : new StdioClientTransport(program));
  if (mode === "auto") await client.listen({ resourceSubscriptions: ["aio://events"] });
  return { version: client.getNegotiatedProtocolVersion(), client, call: client.callTool.bind(client) };
}

async function connectV1(): Promise<Connection> {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const client = new Client(identity);
  client.fallbackNotificationHandler = keep;
  let version: string | undefined;
  if (url) {
    const transport = new StreamableHTTPClientTransport(new URL(url), http);
    await client.connect(transport);
    version = transport.protocolVersion;
  } else {
    // This SDK tells the version only to a transport that asks for it.
    const setProtocolVersion = (agreed: string): void => {
      version = agreed;
    };
    await client.connect(Object.assign(new StdioClientTransport(program), { setProtocolVersion }));
  }
  return { version, client, call: (call, options) => client.callTool(call, undefined, options) };
}

function say(fields: object): void {
  console.log(JSON.stringify(fields));
}

const { version, client, call } = await (mode === "v1" ? connectV1() : connect());
say({ version, tools: (await client.listTools()).tools.map((tool) => tool.name) });
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
for await (const line of lines) {
  const { progress, cancel, event, ...order }: Call & { progress?: boolean; cancel?: boolean; event?: string } =
    JSON.parse(line);
  if (event) {
    say(await take(event));
    continue;
  }
  const control = new AbortController();
  const answer = call(order, { signal: control.signal, onprogress: progress ? say : undefined }).then(
    (result) => ({ result }),
    ({ code, message }) => (control.signal.aborted ? { cancelled: true } : { error: { code, message } }),
  );
  if (cancel) {
    await lines.next();
    control.abort();
  }
  say(await answer);
}
await client.close();
