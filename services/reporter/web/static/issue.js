// One issue, by its latest occurrence.
import { get, live, triage, url } from "./api.js";
import { h, toast } from "./dom.js";
import { baseName, count, hex, local, number, shortRelease, token } from "./format.js";
import { badges } from "./issues.js";
import { reload } from "./route.js";
import { stackView } from "./stack.js";
import { bars, card, command, copy, fewFirst, incomplete, meter, stat, table, time } from "./widgets.js";

/** @typedef {import("./types.js").Issue} Issue */
/** @typedef {import("./types.js").IssueAnswer} IssueAnswer */

const hour = 3600e3;
/** @type {Record<string, string>} */
export const symbolLevels = { none: "none", exports: "exports only", functions: "functions only", lines: "files and lines" };

/** @type {import("./types.js").ViewMaker} */
export async function issueView(signal) {
  /** @type {IssueAnswer} */
  const answer = await get(`issues/${location.pathname.split("/")[2]}`, {}, signal);
  const { issue } = answer;
  // Its names come without a reload. A count that goes up does not move the page under its reader.
  if (issue.provisional) {
    live({ service: issue.service }, async () => {
      if (!(await get(`issues/${issue.id}`, {}, signal)).issue.provisional) reload();
    }, signal);
  }
  return {
    title: issue.title,
    content: h("article", {},
      h("div", { class: "heading" },
        h("div", {}, h("h1", {}, issue.title), h("div", { class: "row muted" }, badges(issue),
          h("a", { href: url("/issues", { service: issue.service }) }, issue.service), h("code", {}, issue.id),
          issue.muted_until && `until ${local(issue.muted_until)}`)),
        actions(answer)),
      incomplete(answer.missing),
      h("div", { class: "columns" },
        h("div", {}, cause(answer), missingSymbols(answer), stacks(answer), details(answer)),
        h("aside", {}, overTime(issue), tallies(issue), related(issue)))),
  };
}

/**
 * @param {string} id
 * @param {string} action
 * @param {{for?: string, ids?: string[]}} details
 */
const act = (id, action, details = {}) => triage(id, action, details).then(reload, (error) => toast(error.message));

/** @param {IssueAnswer} answer */
function actions({ issue, text }) {
  /** @type {(label: string, id: string, ...content: import("./dom.js").Child[]) => HTMLElement[]} */
  const popover = (label, id, ...content) => [
    h("button", { id, popovertarget: `${id}-menu` }, label, " ▾"), h("div", { id: `${id}-menu`, class: "popover", popover: true, ontoggle: (event) => event.target.querySelector("input, button").focus() }, ...content),
  ];
  const other = h("input", { id: "merge-id", required: true, placeholder: "Another issue's ID", "aria-label": "The ID of the issue to merge into this one", spellcheck: "false" });
  const merge = (/** @type {Event} */ event) => {
    event.preventDefault();
    act(issue.id, "merge", { ids: other.value.split(/[\s,]+/).filter(Boolean) });
  };
  const open = issue.state === "STATE_OPEN";
  return h("div", { class: "row" },
    h("button", { id: "settle", class: "primary", onclick: () => act(issue.id, open ? "resolve" : "reopen") }, open ? "Resolve" : "Reopen"),
    popover("Mute", "mute", [["1h", "For an hour"], ["24h", "For a day"], ["7d", "For a week"], ["", "Until reopened"]].map(([span, label]) =>
      h("button", { class: "quiet", onclick: () => act(issue.id, "mute", { for: span }) }, label))),
    popover("Merge", "merge", h("form", { class: "row", onsubmit: merge }, other, h("button", {}, "Merge into this"))),
    h("button", { id: "copy", onclick: () => copy(text) }, "Copy as text"));
}

/** @param {IssueAnswer} answer */
function cause({ issue: { latest }, meaning, cause }) {
  const where = `Last seen ${local(latest.time)}, on ${latest.origin.node || "an unknown node"}, in release ${shortRelease(latest.origin.release)}.`;
  return card("What happened", meaning !== "" && h("p", { class: "lead" }, meaning), cause.map((line) => h("p", {}, line)), latest.message !== "" && h("pre", {}, latest.message),
    h("p", { class: "muted" }, where), latest.diagnostics.map((note) => h("p", { class: "muted" }, `Note: ${note}`)));
}

/** @param {IssueAnswer} answer */
function missingSymbols({ issue: { latest }, stacks, why_provisional }) {
  const own = latest.stacks.filter((_, i) => stacks[i].key).flatMap((stack) => stack.frames).filter((frame) => !frame.runtime && !frame.line);
  const lacking = latest.modules.filter((m) => m.id && token(m.symbols) !== "lines" && own.some((frame) => frame.module_id === m.id));
  if (lacking.length === 0) return why_provisional.length > 0 && h("div", { class: "notice" }, why_provisional.map((line) => h("p", {}, line)));
  return h("div", { class: "notice" }, h("strong", {}, "Symbols are missing."),
    lacking.map((m) => h("p", {}, h("code", {}, baseName(m.path)), " has no files and lines. Its build is ", h("code", {}, m.id), ".")),
    h("p", {}, "Upload the debug file, or the binary from before it was stripped, and what is counted already gets its names."),
    why_provisional.slice(1).map((line) => h("p", {}, line)), command("stackyard symbols upload PATH"));
}

/** @param {IssueAnswer} answer */
function stacks({ issue, stacks: texts }) {
  const all = issue.latest.stacks.map((stack, i) => ({ stack, text: texts[i] }));
  const key = all.filter(({ text }) => text.key);
  const explaining = all.filter(({ stack, text }) => !text.key && stack.role !== "ROLE_UNSPECIFIED");
  /** @param {typeof all} some */
  const views = (some) => some.map(({ stack, text }) => stackView(stack, text));
  return [
    key.length > 0 && card(issue.kind === "KIND_RACE" ? "The two accesses" : "Stack", h("div", { class: key.length > 1 ? "pair" : "" }, views(key))),
    explaining.length > 0 && card("Where it comes from", fewFirst(explaining, 4, views)),
  ];
}

/** @param {IssueAnswer} answer */
function details({ issue: { latest }, stacks: texts }) {
  /** @type {(title: string, n: number, content: () => Node) => HTMLElement | false} */
  const section = (title, n, content) => {
    // A process may have thousands of threads, so each part is made when it is first opened.
    /** @type {HTMLElement} */
    const box = h("details", { class: "card", ontoggle: () => box.children.length === 1 && box.append(content()) },
      h("summary", {}, h("h2", {}, title), h("span", { class: "muted" }, number(n))));
    return n > 0 && box;
  };
  const others = latest.stacks.flatMap((stack, i) => (!texts[i].key && stack.role === "ROLE_UNSPECIFIED" ? [i] : []));
  const registers = Object.entries(latest.registers).sort(([a], [b]) => Number(/\d/.test(a)) - Number(/\d/.test(b)) || a.localeCompare(b, "en", { numeric: true }));
  return [
    section("Other threads", others.reduce((n, i) => n + 1 + latest.stacks[i].identical_threads.length, 0),
      () => fewFirst(others, 20, (some) => some.map((i) => stackView(latest.stacks[i], texts[i])))),
    section("Registers", registers.length, () => h("dl", { class: "registers mono" },
      registers.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, BigInt(value).toString(16).padStart(16, "0")))))),
    section("Modules", latest.modules.length, () => table(["Path", "Load bias", "Build", "Symbols"], latest.modules.map((m) =>
      [h("code", {}, m.path), h("code", {}, hex(m.load_bias)), h("code", { title: m.id }, shortRelease(m.id)), symbolLevels[token(m.symbols)]]))),
  ];
}

/** @param {Issue} issue */
function overTime(issue) {
  const until = Date.parse(issue.last_seen);
  const age = until - Date.parse(issue.first_seen);
  const step = age < 47 * hour ? hour : 24 * hour * Math.ceil(age / (59 * 24 * hour));
  const { element, start, most } = bars(issue.breakdown.periods, { steps: Math.max(step === hour ? 24 : 14, Math.ceil(age / step) + 1), step, until });
  const cut = (/** @type {number} */ at) => local(at).slice(0, step === hour ? 16 : 10);
  return card("Occurrences",
    h("dl", { class: "stats" }, stat("Count", number(issue.count)), stat("First seen", time(issue.first_seen)), stat("Last seen", time(issue.last_seen))),
    h("p", { class: "axis" }, `Up to ${number(most)} in ${step === hour ? "an hour" : count(step / 24 / hour, "day")}`),
    element, h("p", { class: "axis" }, h("span", {}, cut(start)), h("span", {}, cut(until))));
}

/** @param {Issue} issue */
function tallies({ breakdown, count: total, service }) {
  /** @type {(title: string, all: import("./types.js").Tally[], label?: (value: string) => import("./dom.js").Child) => import("./dom.js").Child} */
  const part = (title, all, label = (value) => value || "unknown") => all.length > 0 && [h("h3", {}, title),
    fewFirst(all, 5, (some) => h("ul", {}, some.map(({ value, count }) => meter(label(value), Number(count) / Number(total), number(count)))))];
  return card("Where",
    part("Releases", breakdown.releases, (release) => h("a", { href: url("/issues", { service, release }), title: release }, shortRelease(release))),
    part("Nodes", breakdown.nodes), part("Lines", breakdown.sites), part("Callers", breakdown.callers),
    part("Labels", breakdown.labels, (label) => h("a", { href: url("/issues", { label }) }, label)));
}

/** @param {Issue} issue */
function related({ merged_ids, breakdown: { relatives } }) {
  return [
    relatives.length > 0 && card("The same culprit elsewhere", fewFirst(relatives, 5, (some) => h("ul", {}, some.map((other) =>
      meter(h("a", { href: `/issues/${other.issue_id}` }, other.service), 0, number(other.count)))))),
    merged_ids.length > 0 && card("Includes", fewFirst(merged_ids, 5, (some) => h("ul", {}, some.map((id) => h("li", { class: "row spread" },
      h("code", {}, id), h("button", { class: "quiet", "aria-label": `Unmerge ${id}`, onclick: () => act(id, "unmerge") }, "Unmerge")))))),
  ];
}
