// The editor and the previews: pages of the sandbox's, each in a frame on an origin of its own.

import { request } from "./api.js";
import { blank, button, fill, h, icon, iconButton, sentence } from "./dom.js";

/** @import { View } from "./api.js" */

/** @param {string} name "editor", or a port */
async function originOf(name) {
  const port = location.port || "80";
  if (location.protocol !== "http:" || !["localhost", "127.0.0.1", "[::1]"].includes(location.hostname)) {
    throw new Error(
      "what the sandbox serves has names below localhost, which keeps it apart from this page. From another machine, " +
        `forward the server's port, as with "ssh -L ${port}:127.0.0.1:${port} ${location.hostname}", and open the link at localhost`,
    );
  }
  return `http://${(await request(`origin/${name}`)).host}:${port}`;
}

/** It can neither lead the console elsewhere, nor open a window or a dialog over it.
 * @type {(title: string, src: string) => HTMLIFrameElement} */
function frame(title, src) {
  const element = h("iframe", { title, referrerPolicy: "no-referrer" });
  element.sandbox.add("allow-scripts", "allow-same-origin", "allow-forms", "allow-downloads");
  return Object.assign(element, { src });
}

const outsideLink = () =>
  h(
    "a",
    { className: "button small", target: "_blank", rel: "noopener noreferrer", hidden: true },
    icon("outside"),
    "Open in a tab",
  );

/** @returns {View} */
export function editorView() {
  const [body, link] = [h("div", "column"), outsideLink()];
  const about = h("span", "grow", "VS Code runs in the sandbox, and the agent's editor tools act on this window.");
  const footer = h("footer", { hidden: true }, about, button("Reload", open, "small"), link);
  async function open() {
    try {
      link.href = await originOf("editor");
      footer.hidden = link.hidden = false;
      fill(body, frame("VS Code", link.href));
    } catch (error) {
      fill(body, blank("editor", "The editor cannot be shown", h("p", {}, sentence(error)), button("Try again", open)));
    }
  }
  const why = h(
    "p",
    {},
    "It runs in the sandbox, on the files as the agent has them. What you save joins the pending changes.",
  );
  fill(body, blank("editor", "VS Code", why, button("Open the editor", open, "primary")));
  // A click on its tab starts it, but not an arrow key that passes by.
  return { element: h("section", {}, body, footer), focus: () => void (link.hidden && open()) };
}

/** @returns {View} */
export function previewsView() {
  const [chips, body, link] = [
    h("div", { className: "chips", role: "group", ariaLabel: "Listening ports" }),
    h("div", "column"),
    outsideLink(),
  ];
  const address = h("input", {
    className: "grow",
    ariaLabel: "Port and path",
    placeholder: "A port, such as 3000 or 3000/admin",
    spellcheck: false,
  });
  const toolbar = h(
    "form",
    "toolbar",
    chips,
    address,
    iconButton("reload", "Reload", () => open(address.value)),
    link,
  );
  const note = h(
    "footer",
    {},
    "A preview is the sandbox's code, in your own browser. It loads only from its port and from hosts that the sandbox is allowed. Logins and dialogs need a tab.",
  );
  const element = h("section", {}, toolbar, body, note);
  /** @type {number[] | undefined} */
  let ports;
  let shown = 0;

  function list() {
    const chip = (/** @type {number} */ port) =>
      Object.assign(
        button(String(port), () => open(String(port)), "chip"),
        { ariaPressed: String(port === shown) },
      );
    fill(chips, ...(ports ?? []).slice(0, 50).map(chip));
    if (shown) return;
    const [title, how] = ports?.length
      ? ["Choose a port", "Its page opens here, with WebSockets and hot reload."]
      : [
          "Nothing listens in the sandbox yet",
          "Start a server in the terminal, or have the agent start one. Its port then shows above.",
        ];
    fill(body, blank("previews", title, h("p", {}, how)));
  }

  /** @param {string} typed */
  async function open(typed) {
    const [, port, path = "/"] =
      /^(?:(?:http:\/\/)?(?:localhost|127\.0\.0\.1))?:?(\d+)([/?#].*)?$/.exec(typed.trim()) ?? [];
    try {
      if (!port) throw new Error("type a port, and a path if you like: 3000 or 3000/admin");
      link.href = (await originOf(String(Number(port)))) + path;
      [shown, link.hidden, address.value] = [Number(port), false, `localhost:${port}${path}`];
      fill(body, frame(`Preview of port ${port}`, link.href));
    } catch (error) {
      [shown, link.hidden] = [-1, true];
      fill(body, blank("previews", "The preview cannot be shown", h("p", {}, sentence(error))));
    }
    for (const chip of chips.children) chip.ariaPressed = String(chip.textContent === String(shown));
  }

  toolbar.onsubmit = (event) => {
    event.preventDefault();
    open(address.value);
  };
  return {
    element,
    update(state) {
      if (ports && String(state.ports) === String(ports)) return;
      ports = state.ports;
      list();
    },
  };
}
