// The parts that several views have.
import { fill, h, sized, toast } from "./dom.js";
import { ago, count, local, number } from "./format.js";
import { go, here, param, pick } from "./route.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @param {string} title
 * @param {...Child} children
 */
export const empty = (title, ...children) => h("section", { class: "card empty" }, h("h2", {}, title), ...children);

/**
 * @param {Child} title
 * @param {...Child} children
 */
export const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), ...children);

/**
 * @param {string} text
 * @param {string} tone
 */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {string} at */
export const time = (at) => h("time", { datetime: at, title: local(at) }, ago(at));

/**
 * @param {string} label
 * @param {Child} value
 * @param {string} tone
 */
export const stat = (label, value, tone = "") => h("div", { class: `stat ${tone}` }, h("dt", {}, label), h("dd", {}, value));

/** @param {string} text */
export async function copy(text) {
  if (navigator.clipboard && await navigator.clipboard.writeText(text).then(() => true, () => false)) return toast("Copied.");
  // Off loopback and without TLS, a browser keeps its clipboard to itself.
  const area = h("textarea", { readonly: true, rows: 16, "aria-label": "Text to copy" }, text);
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { onclose: () => dialog.remove() }, h("p", {}, "Press Ctrl-C, and then Escape."), area);
  document.body.append(dialog);
  dialog.showModal();
  area.select();
}

/** @param {string} text It must hold nothing of a program's, as people paste it into a shell. */
export const command = (text) =>
  h("div", { class: "command" }, h("code", {}, text), h("button", { class: "quiet", "aria-label": `Copy ${text}`, onclick: () => copy(text) }, "Copy"));

/** @param {string[]} lines What an answer lacks. */
export const incomplete = (lines) =>
  lines.length > 0 && h("div", { class: "notice bad", role: "alert" }, h("strong", {}, "This is not the whole answer."), lines.slice(0, 5).map((line) => h("p", {}, line)),
    lines.length > 5 && h("p", {}, `And ${lines.length - 5} more.`));

/**
 * @param {(string | [string, string])[]} heads Each may have a class, which its cells get too.
 * @param {Child[][]} rows
 */
export function table(heads, rows) {
  const columns = heads.map((head) => (typeof head === "string" ? [head, undefined] : head));
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([text, kind]) => h("th", { class: kind, scope: "col" }, text)))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell, i) => h("td", { class: columns[i][1] }, cell)))))));
}

/**
 * A line of text over a bar.
 * @param {Child} label
 * @param {number} share
 * @param {string} amount
 */
export const meter = (label, share, amount) =>
  sized(h("li", { class: "meter" }, h("span", {}, label), h("span", { class: "muted" }, amount)), { share });

/**
 * Occurrences in the so many steps that end with the one which holds a time.
 * @param {import("./types.js").Period[]} periods
 * @param {{steps: number, step: number, until: number}} span In milliseconds.
 */
export function bars(periods, { steps, step, until }) {
  const start = (Math.floor(until / step) + 1 - steps) * step;
  const counts = new Array(steps).fill(0);
  for (const period of periods) {
    const i = Math.floor((Date.parse(period.start) - start) / step);
    if (i >= 0 && i < steps) counts[i] += Number(period.count);
  }
  const most = Math.max(1, ...counts);
  const label = `${count(counts.reduce((a, b) => a + b), "occurrence")} since ${local(start)}`;
  const element = h("div", { class: "bars", role: "img", "aria-label": label },
    counts.map((n, i) => sized(h("i", { class: n ? "some" : "", title: `${number(n)} from ${local(start + i * step)}` }), { share: n / most })));
  return { element, start, most };
}

/**
 * A menu for one parameter of the URL.
 * @param {string} name
 * @param {string} label
 * @param {[string, string][]} options Values with their texts.
 * @param {import("./api.js").Params} reset What a change of it makes stale.
 */
export function menu(name, label, options, reset = {}) {
  const value = param(name);
  const all = options.some(([known]) => known === value) ? options : [...options, [value, value]];
  /** @type {HTMLSelectElement} */
  const select = h("select", { id: `filter-${name}`, "aria-label": label, onchange: () => go(here({ ...reset, [name]: select.value })) },
    all.map(([known, text]) => h("option", { value: known, selected: known === value }, text)));
  return select;
}

// A field that is half filled changes once more as its view is left.
const isLeaving = () => document.querySelector("main[aria-busy]") !== null;

/**
 * A field for one parameter, which takes effect on Enter or when it is left.
 * @param {string} name
 * @param {string} label
 * @param {import("./api.js").Params} reset
 * @param {string} type
 */
export function field(name, label, reset, type = "text") {
  const apply = () => !isLeaving() && input.value !== param(name) && go(here({ ...reset, [name]: input.value.trim() }));
  const input = h("input", { id: `filter-${name}`, type, value: param(name), placeholder: label, "aria-label": label, spellcheck: "false", onchange: apply });
  input.setSelectionRange(input.value.length, input.value.length);
  return input;
}

/**
 * The labels that are filtered by, each of which can be removed, and a field for one more.
 * @param {import("./api.js").Params} reset
 */
export function labelFilter(reset) {
  const { label: labels } = pick("label");
  const add = () => {
    const [key] = input.value.trim().split("=");
    if (!isLeaving() && input.reportValidity() && key) go(here({ ...reset, label: [...labels.filter((label) => !label.startsWith(`${key}=`)), input.value.trim()] }));
  };
  const input = h("input", { id: "filter-label", placeholder: "label=value", "aria-label": "Label", pattern: "[^=]+=.*", title: "Such as pod=api-0", spellcheck: "false", onchange: add });
  return [input, ...labels.map((label) =>
    h("a", { class: "chip", href: here({ ...reset, label: labels.filter((other) => other !== label) }), "aria-label": `Remove the filter ${label}` }, label, " ×"))];
}

/**
 * Shows the first so many, and a button for the rest.
 * @template T
 * @param {T[]} items
 * @param {number} first
 * @param {(some: T[]) => Child} render
 */
export function fewFirst(items, first, render) {
  const box = h("div", { tabindex: -1 });
  const all = () => fill(box, render(items)).focus({ preventScroll: true });
  return fill(box, render(items.slice(0, first)), items.length > first && h("button", { class: "quiet", onclick: all }, `Show ${number(items.length - first)} more`));
}
