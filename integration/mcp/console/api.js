// The console's credential, and the requests that carry it.

/**
 * @typedef {object} State
 * @property {string} sandbox
 * @property {string | null} project
 * @property {string} workspace
 * @property {string} network
 * @property {boolean} running
 * @property {number[]} ports
 * @property {boolean} browser
 * @property {boolean} editor
 * @property {string[]} unsaved
 *
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {(records: import("./audit.js").Entry[]) => void} [notice]
 * @property {() => void} [show]
 * @property {() => void} [hide]
 * @property {() => void} [focus]
 * @property {(state: State) => void} [update] It is called about once a second while the server is there.
 */

/** Moves a link's credential out of the address bar and the history. Returns whether there was one. */
export function takeCredential() {
  const given = /^#key=(\w+)$/.exec(location.hash)?.[1];
  if (given) {
    sessionStorage.setItem("key", given);
    history.replaceState(null, "", "/");
  }
  return Boolean(given);
}

export const credential = () => sessionStorage.getItem("key") ?? "";

/** The server does not know the credential. */
export class Unknown extends Error {}

/** @type {(path: string, body?: object) => Promise<any>} */
export async function request(path, body) {
  const headers = { Authorization: `Bearer ${credential()}` };
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(`/console/api/${path}`, options).catch(() => {
    throw new Error("the server does not answer");
  });
  if (!response.ok) {
    throw new (response.status === 401 ? Unknown : Error)((await response.text()).trim());
  }
  return response.json();
}

/**
 * @param {string} path
 * @param {(message: any) => void} onMessage
 * @param {() => void} onLoss It is not called after `close`.
 */
export function connect(path, onMessage, onLoss) {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/console/api/${path}`, [
    "aio-console",
    credential(),
  ]);
  /** @type {string[]} */
  const early = [];
  socket.onopen = () => {
    for (const text of early.splice(0)) socket.send(text);
  };
  socket.onmessage = (event) => onMessage(JSON.parse(event.data));
  socket.onclose = onLoss;
  return {
    /** @param {unknown} message */
    send(message) {
      if (socket.readyState === WebSocket.CONNECTING) early.push(JSON.stringify(message));
      if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
    },
    close() {
      socket.onmessage = socket.onclose = null;
      socket.close();
    },
  };
}

/** @typedef {ReturnType<typeof connect>} Connection */

/** Whether `text` fits in one message. */
export const fits = (/** @type {string} */ text) => new Blob([JSON.stringify(text)]).size <= 2 ** 20;
