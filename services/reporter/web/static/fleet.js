// Nodes, lag, losses, and modules without symbols.
import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { bytes, count, number, percent, seconds, shortRelease, token } from "./format.js";
import { symbolLevels } from "./issue.js";
import { badge, card, command, fewFirst, incomplete, meter, stat, table, time } from "./widgets.js";

/** @typedef {import("./types.js").Status} Status */
/** @typedef {import("./types.js").Member} Member */
/** @typedef {import("./types.js").ModuleSymbols} ModuleSymbols */

/** @type {(all: (string | number)[]) => number} */
const sum = (all) => all.map(Number).reduce((a, b) => a + b, 0);

/** @type {import("./types.js").ViewMaker} */
export async function fleetView(signal) {
  /** @type {{status: Status, embedded: boolean, missing: string[]}} */
  const { status, embedded, missing } = await get("status", {}, signal);
  // The status must show while the symbolizer is down.
  const symbols = card("Modules without symbols", h("p", { class: "muted" }, "Asking…"));
  /** @param {import("./dom.js").Child} content */
  const say = (content) => fill(symbols, symbols.firstChild, content);
  get("modules", {}, signal).then(({ modules }) => say(lacking(modules)), (error) => say(h("p", { class: "bad" }, error.message)));
  return {
    title: "Fleet",
    content: h("div", {}, h("h1", {}, "Fleet"), incomplete(missing), glance(status, embedded), h("div", { class: "columns" },
      h("div", {}, nodes(status.members, embedded), losses(status), symbols),
      h("aside", {}, lag(status), storage(status)))),
  };
}

/**
 * @param {Status} status
 * @param {boolean} embedded
 */
function glance({ members, partitions, queued, dead_letters, losses }, embedded) {
  const runners = members.filter((m) => m.role === "runner");
  /** @type {(label: string, n: number) => HTMLElement} */
  const alarm = (label, n) => stat(label, number(n), n ? "bad" : "");
  const answering = partitions.filter((p) => !p.missing);
  return h("dl", { class: "card stats" },
    !embedded && [stat("Nodes", number(runners.filter((m) => !m.silent).length)), alarm("Silent", members.filter((m) => m.silent).length),
      alarm("Cannot capture cores", runners.filter((m) => m.cores_problem && !m.silent).length)],
    stat("Partitions", `${answering.length} of ${partitions.length}`, answering.length < partitions.length ? "bad" : ""),
    stat("Queued messages", number(queued)), stat("Lag", answering.length ? seconds(Math.max(...answering.map((p) => p.lag_seconds))) : "unknown"),
    alarm("Losses", sum(Object.values(losses))), alarm("Dead letters", Number(dead_letters)));
}

/**
 * @param {Member[]} members
 * @param {boolean} embedded
 */
function nodes(members, embedded) {
  if (members.length === 0) {
    return card("Nodes", h("p", { class: "muted" }, embedded ? "All runs in one process, on this machine. In a fleet, each node is listed here that runs:" : "None has been heard from. Each node is listed here that runs:"),
      command("stackyard serve runner --nats URL --creds runner.nk --tls-ca ca.pem"));
  }
  const troubles = (/** @type {Member} */ m) => [m.cores_problem && `Cannot capture cores: ${m.cores_problem}`, ...m.problems].filter(Boolean);
  const rank = (/** @type {Member} */ m) => (m.silent ? 0 : troubles(m).length ? 1 : m.role === "runner" ? 3 : 2);
  return card("Nodes and services", fewFirst([...members].sort((a, b) => rank(a) - rank(b)), 25, (some) => table(
    ["Node", ["Role", "wide"], ["State", "amount"], ["Spooled", "amount wide"], ["Heard from", "amount wide"]],
    some.map((m) => [
      [m.node, h("span", { class: "muted narrow" }, ` ${m.role}`), !m.silent && troubles(m).map((text) => h("div", { class: "muted small trouble" }, text))], m.role,
      m.silent ? badge("silent", "crash") : troubles(m).length ? badge("limited", "warn") : badge("up", "resolved"), m.role === "runner" && bytes(m.spooled_bytes), time(m.time),
    ]))));
}

/** @param {Status} status */
function losses({ losses, dead_letters }) {
  const rows = Object.entries(losses).map(([what, n]) => [what, number(n)]);
  return card("Losses", rows.length ? table(["What was dropped", ["Count", "amount"]], rows) : h("p", { class: "muted" }, "None is reported."),
    dead_letters !== "0" && [h("p", {}, `${count(dead_letters, "message")} could not be processed, and can be replayed.`), command("stackyard dead-letters list")]);
}

/** @param {ModuleSymbols[]} modules */
function lacking(modules) {
  const wanted = modules.filter((m) => m.wanted_by.length > 0);
  if (wanted.length === 0) return h("p", { class: "muted" }, "No crash or profile lacks any.");
  return [fewFirst(wanted, 10, (some) => table(["Module", "Build", "Has", "Wanted by"], some.map((m) =>
    [h("code", {}, m.name), h("code", { title: m.id }, shortRelease(m.id)), symbolLevels[token(m.symbols)], m.wanted_by.join(", ")]))), command("stackyard symbols upload PATH")];
}

/** @param {Status} status */
function lag({ partitions }) {
  const worst = [...partitions].sort((a, b) => Number(b.missing) - Number(a.missing) || b.lag_seconds - a.lag_seconds);
  return card("Partitions", fewFirst(worst, 8, (some) => table(["Name", ["Waiting", "amount"], ["Stored", "amount"]], some.map((p) => [
    `${p.service} ${p.number}`, p.missing ? badge("no owner", "crash") : p.lag === "0" ? "0" : `${number(p.lag)}, for ${seconds(p.lag_seconds)}`, !p.missing && bytes(p.store_bytes),
  ]))));
}

/** @param {Status} status */
function storage({ streams }) {
  const full = (/** @type {import("./types.js").Stream} */ s) => Number(s.bytes) / (Number(s.max_bytes) || Infinity);
  const worst = [...streams].sort((a, b) => Number(b.problem !== "") - Number(a.problem !== "") || full(b) - full(a));
  return card("Streams", fewFirst(worst, 8, (some) => h("ul", {}, some.map((s) => meter(
    [s.name.replace(/^(OBJ_)?STACKYARD_/, "").replaceAll("_", " ").toLowerCase(), s.problem !== "" && h("span", { class: "bad" }, `: ${s.problem}`)], full(s), `${bytes(s.bytes)} · ${percent(full(s))}`)))));
}
