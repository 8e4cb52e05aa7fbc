// A profile's flame graph and its functions. Zoom, search and the chosen function need no new query.
import { CallTree } from "./calltree.js";
import { fill, h } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { baseName, percent, points } from "./format.js";
import { go, here, param } from "./route.js";
import { card, fewFirst, meter, table } from "./widgets.js";

/** @typedef {import("./types.js").FunctionCost} FunctionCost */

/**
 * @param {import("./types.js").ProfileAnswer} answer
 * @param {AbortSignal} signal
 */
export function explorer({ profile, flame }, signal) {
  const tree = new CallTree(flame);
  const graph = new FlameGraph(tree, (frame) => go(here({ zoom: tree.key(frame) })), signal);
  /** @type {HTMLInputElement} */
  const search = h("input", {
    id: "search", type: "search", placeholder: "Search functions", "aria-label": "Search functions", spellcheck: "false",
    oninput: () => go(here({ search: search.value }), "replace"),
  });
  const reset = h("button", { id: "reset", onclick: () => go(here({ zoom: "" })) }, "Zoom out");
  const [matched, top, neighbours] = [h("span", { id: "matched", role: "status" }), h("div"), h("div", { id: "neighbours" })];
  /** @type {{text?: string, name?: string, before?: Int32Array}} */
  const shown = {};

  function update() {
    const [text, name] = [param("search"), param("function") || (profile.functions[0]?.function ?? "")];
    if (text !== shown.text) {
      const found = text ? tree.search(text) : undefined;
      [shown.text, shown.before, search.value] = [text, found?.before, text];
      fill(matched, found && `${percent(found.share)} of the samples match`);
      const functions = profile.functions.filter((f) => f.function.toLowerCase().includes(text.toLowerCase()));
      fill(top, functions.length ? fewFirst(functions, 15, (some) => topTable(some, tree.compared)) : h("p", { class: "muted" }, "None of the top functions matches."));
    }
    if (name !== shown.name) fill(neighbours, neighbourCard(tree, (shown.name = name)));
    const root = tree.find(param("zoom"));
    reset.disabled = root === 0;
    graph.show(root, shown.before);
    return true;
  }
  update();
  const legend = tree.compared
    ? [["rose", "Larger share than in the base"], ["fell", "Smaller"], ["same", "Within noise"]]
    : [["own", "Programs"], ["library", "Libraries"], ["kernel", "Kernel"]];
  return {
    update,
    element: h("div", {},
      h("section", { class: "card" },
        h("div", { class: "filters" }, h("h2", {}, "Flame graph"), search, reset, matched, h("span", { class: "grow" }),
          legend.map(([tone, text]) => h("span", { class: `legend ${tone}` }, text))),
        graph.element),
      h("div", { class: "columns" }, card(tree.compared ? "Largest changes" : "Top functions", top), neighbours)),
  };
}

/** @param {string} name */
const functionButton = (name) => h("button", { class: "link mono", title: name, onclick: () => go(here({ function: name })) }, withoutTemplates(name));

/**
 * Template arguments would push a long name's own end out of sight.
 * @param {string} name
 */
const withoutTemplates = (name) => (name.length > 60 ? name.replace(/<.*>(?=::)/, "<…>") : name);

/**
 * @param {FunctionCost[]} functions
 * @param {boolean} compared
 */
function topTable(functions, compared) {
  const name = (/** @type {FunctionCost} */ f) =>
    h("div", {}, functionButton(f.function), h("span", { class: "muted small" }, [f.file && baseName(f.file) + (f.line ? `:${f.line}` : ""), f.module].filter(Boolean).join(" · ")));
  if (!compared) return table([["Function", "function"], ["Self", "amount"], ["Total", "amount"]], functions.map((f) => [name(f), percent(f.self_share), percent(f.total_share)]));
  return table([["Function", "function"], ["Base", "amount"], ["Self", "amount"], ["Change", "amount"]], functions.map((f) => {
    const change = f.self_share - f.base_self_share;
    const tone = f.significant ? (change > 0 ? "bad" : "better") : "muted";
    return [name(f), percent(f.base_self_share), percent(f.self_share), h("span", { class: tone, title: f.significant ? "Beyond noise" : "Within noise" }, points(change))];
  }));
}

/**
 * @param {CallTree} tree
 * @param {string} name
 */
function neighbourCard(tree, name) {
  const { callers, callees } = tree.neighbours(name);
  const most = Math.max(callers[0]?.share ?? 0, callees[0]?.share ?? 0);
  /** @type {(title: string, all: typeof callers) => import("./dom.js").Child} */
  const part = (title, all) => [h("h3", {}, title), all.length === 0 ? h("p", { class: "muted" }, "None was sampled.")
    : fewFirst(all, 8, (some) => h("ul", {}, some.map((other) => meter(functionButton(other.name), other.share / most, percent(other.share)))))];
  return card(["Around ", h("code", {}, name)], part("Called by", callers), part("Calls", callees));
}
