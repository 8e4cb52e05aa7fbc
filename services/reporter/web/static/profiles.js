// Chooses samples, and what to compare them with.
import { get, url } from "./api.js";
import { explorer } from "./explorer.js";
import { h } from "./dom.js";
import { count, local, number, percent, seconds, shortRelease } from "./format.js";
import { go, here, param, pick } from "./route.js";
import { timelineView } from "./timeline.js";
import { card, command, empty, incomplete, labelFilter, menu, stat, table } from "./widgets.js";

/** @typedef {import("./types.js").Timeline} Timeline */
/** @typedef {import("./types.js").Profile} Profile */

/** @type {[string, string][]} */
const spans = [["5m", "Last 5 minutes"], ["", "Last hour"], ["6h", "Last 6 hours"], ["24h", "Last 24 hours"], ["7d", "Last 7 days"], ["30d", "Last 30 days"]];
const noRanges = { since: "", until: "", base_since: "", base_until: "", zoom: "" };

/** @type {import("./types.js").ViewMaker} */
export async function profilesView(signal) {
  const selected = () => JSON.stringify(pick("service", "release", "label", "span", "since", "until", "compare", "base_release", "base_since", "base_until"));
  const loadedFor = selected();
  const filter = pick("service", "release", "label");
  const span = { since: param("span") || "1h", ...spanAround(rangeOf("")) };
  const query = { ...filter, since: param("since") || span.since, until: param("until") || span.until };
  const byTime = param("compare") === "time";
  const base = byTime ? pick("base_since", "base_until") : param("release") ? pick("base_release") : {};
  /** @type {[Timeline, import("./types.js").ProfileAnswer]} */
  const [timeline, answer] = await Promise.all([get("timeline", { ...filter, ...span }, signal), get("profile", { ...query, ...base, limit: 1000 }, signal)]);
  if (!location.search && Object.keys(timeline.services).length === 0) await widen(signal);
  const { profile } = answer;
  const lacksBase = profile.base?.samples === "0";
  const graph = profile.samples !== "0" && !lacksBase ? explorer(answer, signal) : undefined;

  /** @type {(title: string, prefix: string) => HTMLElement} */
  const rangeCard = (title, prefix) => card(title, timelineView(timeline, `${prefix}timeline`, rangeOf(prefix), (range) => go(here({
    [`${prefix}since`]: range && new Date(range.since).toISOString(), [`${prefix}until`]: range && new Date(range.until).toISOString(),
  }))));
  const download = (/** @type {string} */ format) => h("a", { class: "button", download: true, href: url("/api/v1/profile", { ...query, ...base, format }) }, `↓ ${format}`);
  const branches = h("div");
  // This takes longer, and most services have none.
  get("branches", query, signal).then(({ modules }) => modules.length > 0 && branches.append(branchTable(modules, query)), () => {});

  return {
    title: `Profiles${param("service") && ` of ${param("service")}`}`,
    update: () => graph !== undefined && selected() === loadedFor && graph.update(),
    content: h("div", {},
      h("div", { class: "heading" }, h("h1", {}, "Profiles"), graph && h("div", { class: "row" }, download("pprof"), download("folded"))),
      filterBar(timeline), incomplete([...new Set([...timeline.missing, ...answer.missing])]),
      Object.keys(timeline.services).length > 0 && h("div", { class: byTime ? "pair" : "" }, byTime && rangeCard("Base", "base_"), rangeCard(byTime ? "Compared with it" : "CPU time", "")),
      graph ? [totals(profile), graph.element] : answer.missing.length === 0 && nothing(lacksBase && profile.samples !== "0"), branches),
  };
}

/**
 * Goes to the shortest span that has samples, if any has.
 * @param {AbortSignal} signal
 */
async function widen(signal) {
  for (const span of ["6h", "24h", "7d", "30d"]) {
    if (Object.keys((await get("timeline", { since: span, steps: 1 }, signal)).services).length > 0) return go(here({ span }), "replace");
  }
}

/** @param {string} prefix */
function rangeOf(prefix) {
  const [since, until] = [Date.parse(param(`${prefix}since`)), Date.parse(param(`${prefix}until`))];
  return since < until ? { since, until } : undefined;
}

/**
 * A link to a range still shows it on the timeline when the last hour has moved on.
 * @param {import("./timeline.js").Range | undefined} range
 * @returns {{since?: string, until?: string}}
 */
function spanAround(range) {
  if (!range || param("span") || Date.now() - range.since < 3600e3) return {};
  const margin = Math.max(1800e3, range.until - range.since);
  return { since: new Date(range.since - margin).toISOString(), until: new Date(range.until + margin).toISOString() };
}

/** @param {Timeline} timeline */
function filterBar(timeline) {
  /** @type {(amounts: Record<string, number>, label: (name: string) => string) => [string, string][]} */
  const options = (amounts, label) => Object.keys(amounts).filter(Boolean).sort((a, b) => amounts[b] - amounts[a]).map((name) => [name, label(name)]);
  const compare = param("compare");
  return h("div", { class: "filters" },
    menu("service", "Service", [["", "All services"], ...options(timeline.services, (name) => name)], { release: "", base_release: "", zoom: "", function: "" }),
    param("service") !== "" && menu("release", "Release", [["", "All releases"], ...options(timeline.releases, shortRelease)]),
    menu("span", "Span of time", spans, noRanges), labelFilter({}), h("span", { class: "grow" }),
    menu("compare", "Comparison", [["", "No comparison"], ["time", "Compare two ranges"], ["release", "Compare two releases"]], { base_since: "", base_until: "", base_release: "" }),
    compare === "release" && (param("release") ? menu("base_release", "The base's release", [["", "Choose the base"], ...options(timeline.releases, (name) => `Base: ${shortRelease(name)}`)]) : h("span", { class: "muted" }, "Choose a service and a release first.")));
}

/** @param {Profile} profile */
function totals(profile) {
  const { quality, base } = profile;
  const part = (/** @type {string} */ n) => percent(Number(n) / Number(profile.samples));
  const lacking = [...new Set([...quality.missing_symbols, ...base?.quality.missing_symbols ?? []].map((m) => m.name))];
  return [
    h("dl", { class: "card stats" },
      stat("CPU time", seconds(profile.cpu_seconds)), stat("Samples", number(profile.samples)), base && stat("In the base", count(base.samples, "sample")),
      stat("Truncated stacks", part(quality.truncated)), stat("Without a name", part(quality.unnamed)), stat("Lost samples", number(quality.lost), quality.lost === "0" ? "" : "bad"),
      stat("Not sampled", seconds(quality.unsampled_seconds)), stat("First to last sample", h("span", { title: `${local(profile.start)} to ${local(profile.end)}` }, seconds((Date.parse(profile.end) - Date.parse(profile.start)) / 1000)))),
    lacking.length > 0 && h("div", { class: "notice" }, h("p", {}, `Symbols are missing for ${lacking.join(", ")}. Upload them, and these samples get their names.`), command("stackyard symbols upload PATH")),
  ];
}

/**
 * @param {import("./types.js").BranchProfile[]} modules
 * @param {import("./api.js").Params} query
 */
const branchTable = (modules, query) => card("Branch profiles for BOLT", table(
  ["Module", ["Stacks", "amount"], ["Edges", "amount"], ["Mismatching", "amount"], ["Out of range", "amount"], ["Continuity", "amount"], ["Flow gap", "amount"], ["", "amount"]],
  modules.map((m) => [
    [h("code", { title: m.module_id }, m.module), m.problem !== "" && h("div", { class: "muted" }, `No edges: ${m.problem}`)], number(m.samples),
    ...(m.problem ? [] : [number(m.edges), ...[m.mismatching_share, m.out_of_range_share, m.continuity, m.flow_gap].map(percent),
      h("a", { class: "button", download: true, href: url(`/api/v1/branches/${encodeURIComponent(m.module_id)}`, query) }, "↓ fdata")]),
  ])));

/** @param {boolean} inBase */
function nothing(inBase) {
  if (inBase) return empty("The base has no samples", h("p", {}, "Choose another range, or another release."));
  if (["service", "label", "since"].some(param)) return empty("No samples match", h("a", { class: "button", href: url("/profiles", pick("span")) }, "Clear the filters"));
  return empty(location.search ? "No samples in this span of time" : "No samples yet", h("p", {}, "Sample a program as it runs."), command("stackyard run --profile -- ./your-program"),
    h("p", {}, "Or all that a machine does."), command("stackyard serve runner"));
}
