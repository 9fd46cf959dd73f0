// Keys and the mouse, as a terminal's programs expect them from xterm.

/** @type {Record<string, string>} */
const LETTERS = {
  ArrowUp: "A",
  ArrowDown: "B",
  ArrowRight: "C",
  ArrowLeft: "D",
  End: "F",
  Home: "H",
  F1: "P",
  F2: "Q",
  F3: "R",
  F4: "S",
};
/** @type {Record<string, number>} */
const NUMBERS = {
  Insert: 2,
  Delete: 3,
  PageUp: 5,
  PageDown: 6,
  F5: 15,
  F6: 17,
  F7: 18,
  F8: 19,
  F9: 20,
  F10: 21,
  F11: 23,
  F12: 24,
};
/** @type {Record<string, string>} */
const CONTROLS = { " ": "\0", 2: "\0", 6: "\x1e", "-": "\x1f", "/": "\x1f", "?": "\x7f" };

export const IS_MAC = navigator.userAgent.includes("Mac");

/**
 * What a key sends, or nothing if it is text or the browser's own.
 * @param {KeyboardEvent} event
 * @param {boolean} application The program has asked for the other form of the cursor keys.
 */
export function sequenceOf(event, application) {
  const { key, ctrlKey, altKey, shiftKey } = event;
  if (event.metaKey || event.getModifierState("AltGraph")) return undefined;
  const modifiers = 1 + Number(shiftKey) + 2 * Number(altKey) + 4 * Number(ctrlKey);
  if (key in LETTERS) {
    if (modifiers > 1) return `\x1b[1;${modifiers}${LETTERS[key]}`;
    return `\x1b${application || key.startsWith("F") ? "O" : "["}${LETTERS[key]}`;
  }
  if (key in NUMBERS) return `\x1b[${NUMBERS[key]}${modifiers > 1 ? `;${modifiers}` : ""}~`;
  const prefix = altKey ? "\x1b" : "";
  const named = { Enter: "\r", Escape: "\x1b", Backspace: ctrlKey ? "\b" : "\x7f", Tab: shiftKey ? "\x1b[Z" : "\t" }[
    key
  ];
  if (named) return prefix + named;
  if (key.length !== 1) return undefined;
  if (ctrlKey) {
    // On a layout without Latin letters, the key's place counts.
    const letter = key <= "~" ? key : (/^Key(.)$/.exec(event.code)?.[1] ?? "");
    const control = /[@-_a-z]/.test(letter) ? String.fromCharCode(letter.charCodeAt(0) & 31) : CONTROLS[letter];
    return control && prefix + control;
  }
  // On a Mac, Option types characters.
  return altKey && !IS_MAC ? prefix + key : undefined;
}

/** @type {(event: MouseEvent, button: number, column: number, row: number) => string} */
export function mouseReport(event, button, column, row) {
  const code = button + 8 * Number(event.altKey) + 16 * Number(event.ctrlKey);
  return `\x1b[<${code};${column + 1};${row + 1}${event.type === "mouseup" ? "m" : "M"}`;
}

/** Hands on what is typed, composed or pasted into `field`, which stays empty.
 * @type {(field: HTMLTextAreaElement, onText: (text: string) => void, onPaste: (text: string) => void) => void} */
export function takeText(field, onText, onPaste) {
  const flush = () => {
    if (field.value) onText(field.value);
    field.value = "";
    field.classList.remove("composing");
  };
  Object.assign(field, { spellcheck: false, autocapitalize: "off", autocomplete: "off", wrap: "off" });
  field.addEventListener("compositionstart", () => field.classList.add("composing"));
  field.addEventListener("compositionend", flush);
  field.addEventListener("input", (event) => /** @type {InputEvent} */ (event).isComposing || flush());
  field.addEventListener("paste", (event) => {
    event.preventDefault();
    onPaste(event.clipboardData?.getData("text/plain") ?? "");
  });
}
