// The list of issues.
import { get, live, triage, url } from "./api.js";
import { fill, h, toast } from "./dom.js";
import { count, number, token } from "./format.js";
import { here, param, pick } from "./route.js";
import { badge, bars, command, empty, field, incomplete, labelFilter, menu, table, time } from "./widgets.js";

/** @typedef {import("./types.js").Issue} Issue */
/** @typedef {import("./types.js").IssuePage} IssuePage */

const hour = 3600e3;
const filters = ["search", "service", "kind", "state", "release", "label", "since"];
const firstPage = { after: "" };

/** @param {Issue} issue */
export const badges = (issue) => [
  badge(token(issue.kind), token(issue.kind)),
  issue.state !== "STATE_OPEN" && badge(token(issue.state), token(issue.state)),
  issue.provisional && badge("needs symbols", "warn"),
];

const graphSpan = () => (param("graph") === "14d" ? { steps: 14, step: 24 * hour, until: Date.now() } : { steps: 24, step: hour, until: Date.now() });

/** @type {import("./types.js").ViewMaker} */
export async function issuesView(signal) {
  /** @returns {Promise<IssuePage>} */
  const load = () => get("issues", { ...pick(...filters, "sort", "after"), periods_since: param("graph") === "14d" ? "14d" : "24h" }, signal);
  const [notices, list, below] = [h("div"), h("div"), h("div")];
  /** @type {Map<string, Issue>} */
  const chosen = new Map();
  let page = await load();

  const refresh = async () => {
    const before = page;
    page = await load();
    if (JSON.stringify(page) === JSON.stringify(before)) return;
    const focused = document.activeElement?.id;
    draw(new Set(before.issues.map((issue) => issue.id)));
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  };
  const actions = bulkActions(chosen, refresh);
  // The toolbar is never replaced, so that a menu stays open while issues arrive.
  const section = h("section", { class: "card flush issues" }, actions.element, list);

  /** @param {Set<string>} [known] Those that were shown before. */
  function draw(known) {
    for (const id of chosen.keys()) if (!page.issues.some((issue) => issue.id === id)) chosen.delete(id);
    actions.update();
    const rows = page.issues.map((issue) => cells(issue, chosen, actions.update, known !== undefined && !known.has(issue.id)));
    section.hidden = rows.length === 0;
    fill(notices, incomplete(page.missing), losses(page.losses));
    fill(list, table([["", "pick"], ["Issue", "title"], [param("graph") === "14d" ? "14 days" : "24 hours", "graph"], ["Count", "amount"], ["Last seen", "amount seen"], ["First seen", "amount age"]], rows));
    fill(below, rows.length === 0 ? nothing() : pager(page));
  }
  draw();
  live(pick("service", "kind"), refresh, signal);
  return { title: "Issues", content: h("div", {}, h("h1", {}, "Issues"), filterBar(), notices, section, below) };
}

function filterBar() {
  return h("div", { class: "filters", role: "search" },
    field("search", "Search titles, services and IDs", firstPage, "search"),
    menu("state", "State", [["", "Any state"], ["open", "Open"], ["resolved", "Resolved"], ["muted", "Muted"]], firstPage),
    menu("kind", "Kind", [["", "Any kind"], ["crash", "Crashes"], ["race", "Races"], ["sanitizer", "Sanitizer findings"]], firstPage),
    menu("since", "Last seen", [["", "Any time"], ["1h", "Last hour"], ["24h", "Last 24 hours"], ["7d", "Last 7 days"], ["30d", "Last 30 days"]], firstPage),
    field("service", "Service", firstPage), field("release", "Release", firstPage), labelFilter(firstPage));
}

/**
 * @param {Issue} issue
 * @param {Map<string, Issue>} chosen
 * @param {() => void} changed
 * @param {boolean} arrived
 */
function cells(issue, chosen, changed, arrived) {
  const toggle = () => {
    if (!chosen.delete(issue.id)) chosen.set(issue.id, issue);
    changed();
  };
  return [
    h("input", { type: "checkbox", id: `pick-${issue.id}`, checked: chosen.has(issue.id), "aria-label": `Select ${issue.title}`, onchange: toggle }),
    [h("a", { id: `open-${issue.id}`, class: arrived && "arrived", href: `/issues/${issue.id}` }, issue.title),
      h("div", { class: "row muted" }, badges(issue), h("span", { class: "service" }, issue.service), h("code", {}, issue.id.slice(0, 8)))],
    bars(issue.breakdown.periods, graphSpan()).element, number(issue.count), time(issue.last_seen), time(issue.first_seen),
  ];
}

/**
 * @param {Map<string, Issue>} chosen
 * @param {() => Promise<void>} refresh
 */
function bulkActions(chosen, refresh) {
  const act = async (/** @type {string} */ action) => {
    // The one with the most occurrences keeps its ID.
    const ids = [...chosen.values()].sort((a, b) => Number(b.count) - Number(a.count)).map((issue) => issue.id);
    try {
      await (action === "merge" ? triage(ids[0], action, { ids: ids.slice(1) }) : Promise.all(ids.map((id) => triage(id, action))));
      toast(`${count(ids.length, "issue")} ${action.replace(/e?$/, "ed")}.`);
      chosen.clear();
      for (const box of document.querySelectorAll("input")) box.checked = false;
      update();
      await refresh();
    } catch (error) {
      toast(/** @type {Error} */ (error).message);
    }
  };
  const buttons = ["Resolve", "Mute", "Reopen", "Merge"].map((text) => h("button", { id: `all-${text.toLowerCase()}`, onclick: () => act(text.toLowerCase()) }, text));
  const update = () => buttons.forEach((button) => (button.disabled = chosen.size < (button.id === "all-merge" ? 2 : 1)));
  return {
    update,
    element: h("div", { class: "toolbar" }, buttons, h("span", { class: "grow" }),
      menu("graph", "Graph", [["", "Graph: 24 hours"], ["14d", "Graph: 14 days"]]),
      menu("sort", "Order", [["", "Sort: last seen"], ["first_seen", "Sort: first seen"], ["count", "Sort: count"]], firstPage)),
  };
}

/** @param {IssuePage} page */
const pager = (page) => h("div", { class: "row pager" },
  param("after") !== "" && h("a", { class: "button", href: here(firstPage) }, "First page"),
  page.next !== "" && h("a", { class: "button", id: "next", href: here({ after: page.next }) }, "Next page"));

/** @param {Record<string, number>} all */
const losses = (all) => Object.keys(all).length > 0 &&
  h("div", { class: "notice" }, "Some events were dropped, so counts may be too low. ", h("a", { href: "/fleet" }, "See the losses."));

function nothing() {
  if ([...filters, "after"].some(param)) return empty("No issues match", h("a", { class: "button", href: url("/issues") }, "Clear the filters"));
  return empty("No issues yet", h("p", {}, "Run a program, and its crashes, races and sanitizer findings appear here as they happen."),
    command("stackyard run -- ./your-program"), h("p", {}, "Or read them from a core or a log."), command("stackyard ingest FILE"));
}
