// Turns what an expression gave into JSON. It runs in the page's own world, where that value lives.
/// <reference lib="dom" />

/** @param {unknown} code */
const bare = (code) =>
  String(code)
    .replace(/^(?:[\s(]|\/\/.*|\/\*[\s\S]*?\*\/)+/, "")
    .replace(/[\s);]/g, "");

/** A promise is awaited. A function is called if it is all of `source`, and not if that only assigns it.
 * @param {unknown} given @param {string} source @param {number} most @param {unknown} element */
export async function enter(given, source, most, element) {
  const result = await (typeof given === "function" && bare(given) === bare(source) ? given(element) : given);
  /** @type {unknown[]} */
  const path = [];
  let room = most;
  /** @param {unknown} value @returns {unknown} */
  const plain = (value) => {
    room -= typeof value === "string" ? value.length + 1 : 1;
    if (typeof value === "string") return value.slice(0, most);
    if (typeof value === "number") return Number.isFinite(value) ? value : String(value);
    if (value === null || value === undefined || typeof value === "boolean") return value ?? null;
    if (typeof value !== "object" || value instanceof RegExp || value instanceof Error) return plain(String(value));
    if (value instanceof Node)
      return plain(value instanceof Element ? value.outerHTML.slice(0, 500) : (value.nodeValue ?? value.nodeName));
    if (value === window) return "[Window]";
    if (path.includes(value)) return "[circular]";
    if (path.length >= 50) return "[too deep]";
    path.push(value);
    const copy = "toJSON" in value && typeof value.toJSON === "function" ? plain(value.toJSON()) : members(value);
    path.pop();
    return copy;
  };
  /** @param {object} value */
  const members = (value) => {
    const isList = Symbol.iterator in value;
    const copies = [];
    for (const member of isList ? /** @type {Iterable<unknown>} */ (value) : Object.entries(value)) {
      if (room < 0) break;
      copies.push(plain(member));
    }
    return isList ? copies : Object.fromEntries(/** @type {[string, unknown][]} */ (copies));
  };
  return JSON.stringify(plain(result));
}
