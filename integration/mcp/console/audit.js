// This sandbox's records in the audit log, as they are written.

import { request } from "./api.js";
import { blank, button, count, h, sentence, visible } from "./dom.js";

/**
 * @typedef {{seq: number, time: string, event: string} & Record<string, any>} Entry
 * @typedef {{record: Entry, text: string, row?: HTMLElement}} Kept
 */

const MAX_KEPT = 5000;
const MAX_SHOWN = 500;
const KINDS = {
  call: "Calls",
  result: "Results",
  event: "Events",
  network: "Network",
  job: "Jobs",
  console: "Console",
  server: "Server",
  policy: "Policy",
};
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** The fields that speak for themselves, and come first. */
const MAIN = ["change", "command", "url", "path", "files"];

/** @type {(value: unknown) => string} */
function spell(value) {
  if (Array.isArray(value)) return value.map(spell).join(", ");
  if (!value || typeof value !== "object") return value === false ? "" : String(value ?? "");
  const fields = Object.entries(value).map(([name, field]) => ({
    name,
    text: spell(field),
    isMain: MAIN.includes(name) && typeof field !== "number",
  }));
  fields.sort((one, other) => Number(other.isMain) - Number(one.isMain));
  return fields.flatMap(({ name, text, isMain }) => (text ? [isMain ? text : `${name}: ${text}`] : [])).join("  ");
}

/** One line of what a record says.
 * @param {Entry} record */
function gistOf(record) {
  const parts = ["destination", "message", "arguments", "data", "reason", "error", "result"].map((field) =>
    spell(record[field]),
  );
  return parts.filter(Boolean).join("  ·  ").slice(0, 300).replaceAll("\n", " ↵ ");
}

/** @returns {import("./api.js").View & {add: (records: Entry[], skipped: number) => void}} */
export function auditView() {
  /** @type {Kept[]} */
  let kept = [];
  let [newest, hasDropped] = [{ seq: 0, time: "" }, false];
  const option = (/** @type {string[]} */ [value, label = value]) => h("option", { value }, label);
  const kind = h("select", { ariaLabel: "Kind" }, ...[["", "All kinds"], ...Object.entries(KINDS)].map(option));
  const tool = h("select", { ariaLabel: "Tool" }, option(["", "All tools"]));
  const denied = h("input", { type: "checkbox" });
  const search = h("input", {
    type: "search",
    className: "grow",
    ariaLabel: "Text or id",
    placeholder: "Filter by text or id",
    spellcheck: false,
  });
  const [rows, total] = [h("div"), h("span", "grow")];
  const empty = blank(
    "audit",
    "No records",
    h("p", {}, "Calls, connections and events show here as they happen, if they match the filters."),
  );
  const scroller = h("div", "records", rows, empty);
  const toolbar = h(
    "div",
    { className: "toolbar", oninput: () => draw(true) },
    search,
    kind,
    tool,
    h("label", {}, denied, "Denied only"),
  );
  const element = h(
    "section",
    {},
    toolbar,
    scroller,
    h("footer", {}, total, h("span", {}, h("code", {}, "aio-mcp audit"), " has the whole log")),
  );

  /** @type {(record: Entry) => Promise<HTMLElement>} */
  async function detailsOf(record) {
    const only = (/** @type {string} */ id) => () => {
      [search.value, kind.value, tool.value, denied.checked] = [id, "", "", false];
      draw(true);
    };
    const links = ["request", "context", "trace"].map(
      (name) => record[`${name}_id`] && button(`Only this ${name}`, only(record[`${name}_id`]), "small"),
    );
    const whole = record.shortened ? request(`record/${record.seq}`) : Promise.resolve(record);
    const text = await whole.then(({ format, prev, hash, ...fields }) => JSON.stringify(fields, null, 2), sentence);
    return h("div", "details", h("pre", {}, visible(text)), h("div", "chips", ...links));
  }

  /** @param {Entry} record */
  function drawRow(record) {
    const fault = ["denied", "invalid"].includes(record.verdict)
      ? record.verdict
      : (record.error ?? record.data?.error) && "failed";
    const took = typeof record.duration_ms === "number" && `${Math.round(record.duration_ms).toLocaleString("en")} ms`;
    const cells = [
      h("time", { dateTime: record.time, title: record.time }, CLOCK.format(new Date(record.time))),
      h("span", { className: "kind", title: record.event }, record.event),
      h("b", {}, visible(String(record.tool ?? record.kind ?? ""))),
      h("span", "gist", visible(gistOf(record))),
      fault ? h("span", "tag bad", fault) : h("span", "counts", took),
    ];
    const row = h("details", {}, h("summary", {}, ...cells));
    row.dataset.event = record.event;
    row.addEventListener("toggle", async () => row.append(await detailsOf(record)), { once: true });
    return row;
  }

  /** @param {boolean} toEnd */
  function draw(toEnd) {
    // The records are searched as JSON, which escapes quotes and backslashes.
    const wanted = JSON.stringify(search.value.trim()).slice(1, -1).toLowerCase();
    const matches = kept.filter(
      ({ record, text }) =>
        (!kind.value || record.event === kind.value) &&
        (!tool.value || record.tool === tool.value) &&
        (!denied.checked || record.verdict === "denied") &&
        text.includes(wanted),
    );
    const shown = matches.slice(-MAX_SHOWN).map((entry) => {
      entry.row ??= drawRow(entry.record);
      return entry.row;
    });
    // A row that stays is not touched, so that it keeps the focus and a selection.
    const stays = new Set(/** @type {Element[]} */ (shown));
    for (const row of [...rows.children]) if (!stays.has(row)) row.remove();
    shown.forEach((row, at) => {
      if (rows.children[at] !== row) rows.insertBefore(row, rows.children[at] ?? null);
    });
    empty.hidden = shown.length > 0;
    const of = `${hasDropped ? "the last " : ""}${count(kept.length, "record")}`;
    const limit = matches.length > MAX_SHOWN ? `, of which the newest ${MAX_SHOWN} are shown` : "";
    total.textContent = `${matches.length < kept.length ? `${matches.length} of ${of}` : of}${limit}`.replace(
      /^t/,
      "T",
    );
    if (toEnd) scroller.scrollTo(0, scroller.scrollHeight);
  }

  return {
    element,
    show: () => draw(true),
    add(records, skipped) {
      // A new connection repeats the recent ones. A new log starts its numbers again.
      const fresh = records.filter(({ seq, time }) => seq > newest.seq || time > newest.time);
      newest = fresh.at(-1) ?? newest;
      hasDropped ||= skipped > 0 || kept.length + fresh.length > MAX_KEPT;
      const added = fresh.map((record) => ({
        record,
        text: JSON.stringify({ ...record, prev: 0, hash: 0 }).toLowerCase(),
      }));
      kept = [...(skipped && fresh.length === records.length ? [] : kept), ...added].slice(-MAX_KEPT);
      for (const { tool: name, verdict } of fresh) {
        const isNew =
          verdict && verdict !== "invalid" && name && ![...tool.options].some(({ value }) => value === name);
        if (isNew)
          tool.add(
            option([name]),
            [...tool.options].find(({ value }) => value > name),
          );
      }
      if (!element.hidden) draw(scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40);
    },
  };
}
