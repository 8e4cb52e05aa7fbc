// The URL is the only state that a view has.
import { url } from "./api.js";

/** @param {string} name */
export const param = (name) => new URLSearchParams(location.search).get(name) ?? "";

/**
 * @param {...string} names
 * @returns {Record<string, string[]>}
 */
export const pick = (...names) => Object.fromEntries(names.map((name) => [name, new URLSearchParams(location.search).getAll(name)]));

/**
 * This view's URL, with some parameters changed.
 * @param {import("./api.js").Params} changes
 */
export const here = (changes) => url(location.pathname, { ...pick(...new URLSearchParams(location.search).keys()), ...changes });

/**
 * @param {string} to
 * @param {"push" | "replace"} how
 */
export function go(to, how = "push") {
  history[how === "push" && to !== location.pathname + location.search ? "pushState" : "replaceState"](null, "", to);
  dispatchEvent(new Event("popstate"));
}

/** Shows this view anew. */
export const reload = () => dispatchEvent(new Event("reload"));
