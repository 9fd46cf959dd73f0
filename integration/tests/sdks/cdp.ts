// Lets a test drive the CDP endpoint. Usage: cdp.ts http://HOST:PORT
// Each line of input is the body of an async function, as a JSON string. It can use the names in `scope`, and keep
// values in `kept`. Each line of output has its `value` or its `error`.

import { createInterface } from "node:readline";

type Message = { id?: number; method?: string; params?: unknown; result?: unknown; error?: { message: string } };

const origin = process.argv[2];
const endpoint = `${origin.replace("http", "ws")}/cdp`;
const headers = { Authorization: `Bearer ${process.env.AIO_MCP_TOKEN}` };

async function playwright(): Promise<unknown> {
  const { chromium } = await import("playwright-core");
  return chromium.connectOverCDP(origin, { headers });
}

async function puppeteer(options: object): Promise<unknown> {
  const { connect } = await import("puppeteer-core");
  return connect({ headers, ...options });
}

/** A client that does only what it is told. `seen` has all that it has received, in order. */
async function bare(): Promise<unknown> {
  const socket: WebSocket = Reflect.construct(WebSocket, [endpoint, { headers }]);
  const seen: Message[] = [];
  const waiting = new Set<() => void>();
  let lastId = 0;
  socket.onmessage = ({ data }) => {
    seen.push(JSON.parse(data));
    for (const look of waiting) look();
  };
  const closed = new Promise((resolve) => {
    socket.onclose = ({ code, reason }) => resolve(`${code} ${reason}`);
  });
  await new Promise((resolve, reject) => {
    socket.onopen = resolve;
    socket.onerror = () => reject(new Error("the upgrade was refused"));
  });
  const until = (isIt: (message: Message) => boolean) =>
    new Promise<Message>((resolve) => {
      const look = () => {
        const found = seen.findLast(isIt);
        if (found && waiting.delete(look)) resolve(found);
      };
      waiting.add(look);
      look();
    });
  const send = async (method: string, params?: object, sessionId?: string) => {
    const id = ++lastId;
    socket.send(JSON.stringify({ id, method, params, sessionId }));
    const { result, error } = await until((message) => message.id === id);
    if (error) throw new Error(error.message);
    return result;
  };
  return { socket, seen, closed, until, send };
}

const scope = { origin, endpoint, playwright, puppeteer, bare, kept: {} };
const AsyncFunction = bare.constructor;
for await (const line of createInterface({ input: process.stdin })) {
  try {
    const run = Reflect.construct(AsyncFunction, [...Object.keys(scope), JSON.parse(line)]);
    console.log(JSON.stringify({ value: (await run(...Object.values(scope))) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
process.exit();
