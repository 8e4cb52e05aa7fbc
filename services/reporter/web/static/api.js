/** @typedef {Record<string, string | string[] | number | null | undefined>} Params */

export class APIError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * Leaves out what is empty.
 * @param {string} path
 * @param {Params} params
 */
export function url(path, params = {}) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(params)) {
    for (const value of [values].flat()) if (value) query.append(name, String(value));
  }
  return query.size ? `${path}?${query}` : path;
}

/** @param {Response} response */
async function read(response) {
  if (response.ok) return response.json();
  const text = await response.text();
  throw new APIError(response.headers.get("Content-Type") === "application/json" ? JSON.parse(text).error : text, response.status);
}

/**
 * @param {string} route
 * @param {Params} params
 * @param {AbortSignal} signal
 * @returns {Promise<any>}
 */
export const get = async (route, params, signal) => read(await fetch(url(`/api/v1/${route}`, params), { signal }));

/**
 * @param {import("./types.js").IssueID} id
 * @param {string} action
 * @param {{for?: string, ids?: string[]}} details
 */
export const triage = async (id, action, details = {}) =>
  read(await fetch(`/api/v1/issues/${encodeURIComponent(id)}/${action}`, { method: "POST", body: JSON.stringify(details) }));

/**
 * Calls refresh soon after a report of an issue, and at most every few seconds. A hidden tab does not
 * listen, as a browser has only six connections for all tabs.
 * @param {Params} filter
 * @param {() => Promise<void>} refresh
 * @param {AbortSignal} signal
 */
export function live(filter, refresh, signal) {
  /** @type {EventSource | undefined} */
  let source;
  let timer = 0;
  let last = 0;
  const soon = () => {
    timer ||= setTimeout(async () => {
      [timer, last] = [0, Date.now()];
      await refresh().catch(() => {}); // the next report tries again
    }, Math.max(100, last + 2000 - Date.now()));
  };
  const listen = () => {
    source?.close();
    if (signal.aborted) clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    source = new EventSource(url("/api/v1/reports", filter));
    source.onopen = soon; // for what came while nobody listened
    source.onmessage = (event) => JSON.parse(event.data).issue && soon();
    source.onerror = () => source?.readyState === EventSource.CLOSED && setTimeout(listen, 5000);
  };
  document.addEventListener("visibilitychange", listen, { signal });
  signal.addEventListener("abort", listen);
  listen();
}
