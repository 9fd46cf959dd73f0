// The pending changes, with apply and discard. What is on the screen is replaced only when the person asks.

import { request } from "./api.js";
import { entryFor, fileCard, gitCard, ignoredCard, restCard } from "./cards.js";
import { brings, holds, isProtected, listOf, PROTECTED, pathsOf, warningsFor } from "./consent.js";
import { lineCounts, stampOf, textOf } from "./diff.js";
import { blank, button, confirmed, count, fill, h, iconButton, notify, sentence, visible } from "./dom.js";

/**
 * @import { Choice } from "./consent.js"
 * @import { Change, Path, Repository, Total } from "./diff.js"
 *
 * @typedef {object} Review
 * @property {Change[]} files
 * @property {{files: number, digest: string} | null} [rest] The files that are too many to list.
 * @property {{folders: Path[], total: Total, digest: string} | null} [git]
 * @property {Repository[]} [repositories]
 * @property {Total} [ignored]
 *
 * @typedef {{path: Path, text: string}} Remark
 */

/** Beyond this many lines, files start folded. */
const UNFOLDED_LINES = 5000;
/** A look pauses the sandbox, so they are at least this far apart, and take a twentieth of its time at most. */
const LEAST_REST_MS = 3000;

/** @type {Record<string, [string, string]>} */
const NO_REVIEW = {
  write: [
    "Changes go straight to the project",
    "This sandbox has --workspace write, so nothing waits for review. Use git to see or undo what it has done.",
  ],
  read: ["The project is read-only", "This sandbox has --workspace read, so it cannot change the project."],
  none: ["This sandbox has no project", "It has --workspace none, so there is nothing to apply."],
};

/** @param {Review} review */
const partsOf = ({ files, rest, git }) => [...files, rest, git].flatMap((part) => part ?? []);

const LOSS =
  "This cannot be undone. It restarts the sandbox, which ends the agent's jobs, the terminal, the browser and the editor.";

/**
 * @param {import("./api.js").State} state
 * @param {HTMLElement} badge
 * @returns {import("./api.js").View}
 */
export function changesView(state, badge) {
  if (state.workspace !== "review") {
    const [title, why] = NO_REVIEW[state.workspace];
    return { element: h("section", {}, blank("changes", title, h("p", {}, why))) };
  }
  /** @type {Review} */
  let review = { files: [] };
  /** @type {Choice[]} */
  let choices = [];
  let [listsIgnored, isBusy, isSuspect, nextLook] = [false, false, true, 0];

  const [summary, bar, drafts, news, body] = [
    h("div", "grow summary"),
    h("div", { role: "status" }),
    h("div", { role: "status" }),
    h("div", { role: "status" }),
    h("div", "review"),
  ];
  const [applyButton, discardButton] = [
    button("", () => apply(chosen()), "primary"),
    button("", () => discard(chosen())),
  ];
  const refreshButton = iconButton("reload", "Refresh", () => work(async () => void fill(bar)));
  const element = h(
    "section",
    {},
    h("div", "toolbar", summary, refreshButton, discardButton, applyButton),
    bar,
    drafts,
    news,
    body,
  );
  const chosen = () => choices.filter(({ box }) => box.checked);

  function setButtons() {
    const which = chosen().length ? `${chosen().length} chosen` : "all";
    Object.assign(applyButton, { textContent: `Apply ${which}`, disabled: isBusy || !choices.length });
    Object.assign(discardButton, {
      textContent: `Discard ${which}`,
      disabled: isBusy || !(choices.length || review.ignored?.files),
    });
    element.ariaBusy = String(isBusy);
  }

  /** @returns {Promise<Review>} */
  async function look() {
    const started = performance.now();
    [isSuspect, nextLook] = [false, Infinity];
    try {
      const found = await request("changes", { ignored: listsIgnored });
      badge.textContent = String(found.files.length + (found.rest?.files ?? 0) || (found.git ? "git" : ""));
      return found;
    } finally {
      nextLook = performance.now() + Math.max(LEAST_REST_MS, 20 * (performance.now() - started));
    }
  }

  /** Does `deed`, and then shows the changes as they are.
   * @param {() => Promise<void>} [deed] */
  async function work(deed) {
    if (isBusy) return;
    const complain = (/** @type {unknown} */ error) => notify(bar, "bad", visible(sentence(error)));
    isBusy = true;
    setButtons();
    await deed?.().catch(complain);
    await look().then(draw, (error) => notify(bar, "bad", visible(sentence(error)), " ", discardUnseenButton()));
    isBusy = false;
    setButtons();
  }

  /** It is taken at the click, since the page may be redrawn behind a question.
   * @param {Choice[]} which */
  const wishFor = (which) => ({
    paths: pathsOf(which),
    ignored: listsIgnored,
    seen: partsOf(review).map(({ digest }) => digest),
  });

  /** @param {string} verb */
  function tellStale(verb) {
    const undone = verb === "apply" ? "applied" : "discarded";
    const why = `Nothing was ${undone}, as the changes are no longer those that you saw.`;
    notify(bar, "warn", why, " Here they are as they stand now. ", verb === "discard" && discardUnseenButton());
  }

  /** @type {(verb: string, wish: object, tell: (answer: any) => unknown) => Promise<void>} */
  const act = (verb, wish, tell) =>
    work(async () => {
      fill(bar);
      const answer = await request(verb, wish);
      if (answer.stale) tellStale(verb);
      else await tell(answer);
    });

  /** @param {Choice[]} which */
  async function apply(which) {
    const changes = which.length
      ? which.flatMap(({ change }) => change ?? [])
      : review.files.filter(({ held }) => !held);
    const force = which.length > 0 && changes.some(({ conflict }) => conflict);
    const wish = { ...wishFor(which), force, agreed: changes.filter(isProtected).map(stampOf) };
    const reachesRest =
      !which.length || which.some(({ change }) => !change || [change.old?.type, change.new?.type].includes("folder"));
    const warnings = warningsFor(changes, force, reachesRest ? (review.rest?.files ?? 0) : 0);
    if (warnings.length && !(await confirmed("Apply these changes?", force ? "Overwrite" : "Apply", ...warnings)))
      return;
    await act("apply", wish, async ({ unasked, ...applied }) => {
      if (!unasked) return tellApplied(applied);
      const names = listOf(unasked.names, unasked.count);
      if (!(await confirmed("Apply what is in these folders too?", "Apply", h("p", {}, PROTECTED), names))) return;
      const answer = await request("apply", { ...wish, agreed: [...wish.agreed, ...unasked.stamps] });
      if (answer.stale) tellStale("apply");
      else tellApplied(answer);
    });
  }

  /** @param {{files: number, git_files: number, ignored: number, held: Remark[], conflicts: Remark[], altered: Remark[]}} applied */
  function tellApplied({ files, git_files, ignored, held, conflicts, altered }) {
    if (files + git_files) for (const { box } of choices) box.checked = false;
    const git = git_files ? `, and ${git_files} of git's own data` : "";
    const outcome = files + git_files ? `Applied ${count(files, "file")}${git}.` : "Nothing was applied.";
    /** @type {(prefix: string, remarks: Remark[]) => string[]} */
    const lines = (prefix, remarks) => remarks.map(({ path, text }) => `${prefix}${textOf(path)}: ${text}`);
    const remarks = [...lines("Conflict in ", conflicts), ...lines("Held back ", held), ...lines("", altered)];
    const rest = [
      conflicts.length > 0 && " Settle each conflict first.",
      ignored > 0 && ` Held back ${count(ignored, "git-ignored file")}.`,
    ];
    notify(
      bar,
      conflicts.length ? "bad" : held.length ? "warn" : "good",
      h("b", {}, outcome),
      ...rest,
      remarks.length > 0 && listOf(remarks),
    );
  }

  /** @param {Choice[]} which */
  async function discard(which) {
    const lost = which.length ? choices.filter((inner) => which.some((outer) => holds(outer, inner))) : choices;
    const [wish, names] = [wishFor(which), lost.map(({ name }) => name)];
    if (!which.length && review.ignored?.files) names.unshift(count(review.ignored.files, "git-ignored file"));
    const title = which.length ? `Discard ${count(lost.length, "change")}?` : "Discard all changes?";
    if (await confirmed(title, "Discard", h("p", {}, LOSS), listOf(names))) await act("discard", wish, tellDiscarded);
  }

  const tellDiscarded = () => notify(bar, "good", h("b", {}, "Discarded."), " The sandbox was restarted.");

  /** For changes that never hold still, or that cannot be shown. */
  function discardUnseenButton() {
    const question = () => confirmed("Discard all changes, also those not shown?", "Discard", h("p", {}, LOSS));
    const onclick = async () => (await question()) && act("discard", { force: true }, tellDiscarded);
    return button("Discard all, unseen", onclick, "small");
  }

  /** @param {Choice} choice */
  const within = (choice) => choices.filter((other) => brings(choice, other));

  /** @type {(name: string, paths: Path[], change?: Change) => Choice} */
  function offer(name, paths, change) {
    const choice = { name, paths, change, box: h("input", { type: "checkbox", ariaLabel: `Choose ${name}` }) };
    choice.box.onchange = () => {
      const others = choice.box.checked ? within(choice) : choices.filter((other) => brings(other, choice));
      for (const { box } of others) box.checked = choice.box.checked;
      setButtons();
    };
    choices.push(choice);
    return choice;
  }

  /** @type {(change: Change, isUnfolded: boolean) => HTMLElement} */
  function drawFile(change, isUnfolded) {
    const choice = offer(change.name, [change.path], change);
    async function readWhole() {
      const found = /** @type {Review} */ (await request("changes", { paths: [change.path], ignored: listsIgnored }));
      const same = found.files.find((file) => stampOf(file) === stampOf(change));
      if (!same) announce();
      return same;
    }
    return fileCard(change, choice.box, isUnfolded, {
      readWhole: () => readWhole().catch((error) => void notify(bar, "bad", sentence(error))),
      apply: () => apply(within(choice)),
      discard: () => discard(within(choice)),
    });
  }

  const toggleIgnored = () =>
    work(async () => {
      listsIgnored = !listsIgnored;
    });

  /** @param {Review} found */
  function draw(found) {
    const before = chosen().map(({ name, change }) => change?.digest ?? name);
    [review, choices] = [found, []];
    const { files, rest, git, repositories = [], ignored } = found;
    let lines = 0;
    const cards = files.map((change) => {
      lines += change.lines.length;
      return drawFile(change, lines <= UNFOLDED_LINES);
    });
    const entries = files.map((change, at) => entryFor(change, cards[at]));
    if (rest) cards.push(restCard(rest.files));
    if (git || repositories.length) {
      const box = git && offer(git.folders.length === 1 ? textOf(git.folders[0]) : "Git's data", git.folders).box;
      cards.push(gitCard(repositories, box, git?.total));
    }
    if (ignored?.files || listsIgnored) cards.push(ignoredCard(ignored, listsIgnored, toggleIgnored));
    for (const { name, change, box } of choices) box.checked = before.includes(change?.digest ?? name);
    const sum = (/** @type {"insertions" | "deletions"} */ field) =>
      files.reduce((total, change) => total + (change[field] ?? 0), 0);
    fill(
      summary,
      h("b", {}, choices.length ? `${count(files.length + (rest?.files ?? 0), "file")} changed` : "Pending changes"),
      lineCounts(sum("insertions"), sum("deletions")),
    );
    const empty =
      !choices.length &&
      blank(
        "check",
        "Nothing to review",
        h("p", {}, "What the sandbox writes to the project waits here until you apply it."),
      );
    fill(
      body,
      files.length > 0 && h("nav", { ariaLabel: "Changed files" }, ...entries),
      h("div", "cards", empty, ...cards),
    );
    fill(news);
    setButtons();
  }

  function announce() {
    if (news.firstChild) return;
    fill(
      news,
      h(
        "div",
        "notice warn",
        h("span", "grow", "The sandbox has changed more since this was shown."),
        button("Show the newest", () => work(), "small"),
      ),
    );
  }

  async function check() {
    const found = await look();
    if (isBusy || String(partsOf(found).map(stampOf)) === String(partsOf(review).map(stampOf))) return;
    if (choices.length) announce();
    else draw(found);
  }

  addEventListener("focus", () => {
    isSuspect = true;
  });
  setButtons();
  return {
    element,
    show: () => void work(),
    notice(records) {
      isSuspect ||= records.some(({ event }) => ["result", "job", "event"].includes(event));
      if (element.hidden && records.some(({ kind }) => kind === "file.change")) badge.textContent = "new";
    },
    update({ unsaved }) {
      const text = unsaved.length ? `The editor has unsaved text, which is not listed here: ${unsaved.join(", ")}` : "";
      if (text !== drafts.textContent) fill(drafts, text && h("div", "notice warn", visible(text)));
      // From another view it looks only once, for the badge, so that watching an agent does not keep pausing it.
      const isDue = nextLook === 0 || (isSuspect && !element.hidden && performance.now() >= nextLook);
      // The next look that the person asks for reports a failure.
      if (isDue && !isBusy && !document.hidden) check().catch(() => {});
    },
  };
}
