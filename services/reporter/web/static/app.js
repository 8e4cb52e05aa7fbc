// Shows the view that the URL names.
import { APIError } from "./api.js";
import { fill, h, plain } from "./dom.js";
import { fleetView } from "./fleet.js";
import { issueView } from "./issue.js";
import { issuesView } from "./issues.js";
import { profilesView } from "./profiles.js";
import { go, reload } from "./route.js";
import { empty } from "./widgets.js";

/** @typedef {import("./types.js").View} View */

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/** @type {{path: string, view?: View, leave: AbortController}} */
let shown = { path: "", leave: new AbortController() };

/** @returns {import("./types.js").ViewMaker} */
function maker() {
  const [, first, second] = location.pathname.split("/");
  return { profiles: profilesView, fleet: fleetView }[first] ?? (second ? issueView : issuesView);
}

async function show() {
  const samePath = shown.path === location.pathname;
  shown.leave.abort();
  const next = (shown = { path: location.pathname, view: /** @type {View | undefined} */ (undefined), leave: new AbortController() });
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = (next.path === "/" ? "/issues" : next.path).startsWith(link.getAttribute("href") ?? "") ? "page" : null;
  }
  main.ariaBusy = "true";
  const view = await maker()(next.leave.signal).catch(failure);
  if (next.leave.signal.aborted) return;
  next.view = view;
  // A filter keeps the keyboard while its results are replaced.
  const focused = document.activeElement?.id;
  fill(main, view.content).ariaBusy = null;
  document.title = `${plain(view.title)} · Stackyard`;
  (samePath && focused ? document.getElementById(focused) ?? main : main).focus({ preventScroll: true });
  if (!samePath) scrollTo(0, 0);
}

/**
 * @param {Error} error
 * @returns {View}
 */
function failure(error) {
  if (error instanceof APIError && error.status === 401) return { title: "Sign in", content: signIn() };
  const title = error instanceof APIError ? { 400: "That query cannot be read", 404: "Not found" }[error.status] ?? "No answer" : "Stackyard cannot be reached";
  const again = error instanceof APIError && error.status < 429
    ? h("a", { class: "button", href: `/${location.pathname.split("/")[1]}` }, "Start over")
    : h("button", { onclick: reload }, "Try again");
  return { title, content: empty(title, h("p", { role: "alert" }, error.message), again) };
}

function signIn() {
  const field = h("input", { type: "password", id: "token", required: true, autocomplete: "current-password", "aria-label": "Token", placeholder: "Token" });
  const complaint = h("p", { role: "alert", class: "bad" });
  const submit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const response = await fetch("/login", { method: "POST", headers: { Authorization: `Bearer ${field.value.trim()}` } }).catch(() => null);
    if (response?.ok) reload();
    else fill(complaint, "That is not the token.");
  };
  return empty("Sign in", h("p", {}, "Paste the content of the file that this server got as ", h("code", {}, "--token-file"), "."),
    h("form", { class: "row", onsubmit: submit }, field, h("button", { class: "primary" }, "Sign in")), complaint);
}

addEventListener("popstate", () => (shown.path === location.pathname && shown.view?.update?.()) || show());
addEventListener("reload", show);

addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  if (!link || link.hasAttribute("download") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (link.hash) main.focus();
  else go(link.pathname + link.search);
});

// "/" goes to the search, and j and k go through a list.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || (event.target instanceof Element && event.target.matches("input:not([type=checkbox]), select"))) return;
  /** @type {HTMLElement[]} */
  const rows = Array.from(main.querySelectorAll(".title a"));
  const at = rows.findIndex((row) => row.closest("tr")?.contains(document.activeElement));
  const target = { "/": /** @type {HTMLElement | null} */ (main.querySelector("input[type=search]")), j: rows[at + 1], k: rows[at - 1] }[event.key];
  if (!target) return;
  event.preventDefault();
  target.focus();
});

show();
