// Keeps `navigator.onLine` true in a new document, until the server's override has reached its process.
/// <reference lib="dom" />

export function enter() {
  if (navigator.onLine) return;
  Object.defineProperty(navigator, "onLine", { configurable: true, value: true });
  addEventListener("online", () => Reflect.deleteProperty(navigator, "onLine"), { once: true });
}
