// CPU time over time, on which a range is chosen.
import { fill, h, sized } from "./dom.js";
import { local } from "./format.js";

/** @typedef {{since: number, until: number}} Range In Unix milliseconds. */

/**
 * @param {import("./types.js").Timeline} timeline
 * @param {string} id
 * @param {Range | undefined} range
 * @param {(range: Range | undefined) => void} choose
 */
export function timelineView(timeline, id, range, choose) {
  const [start, step, steps] = [Date.parse(timeline.start), timeline.step_seconds * 1000, timeline.cpu_seconds.length];
  const cores = timeline.cpu_seconds.map((s) => s / timeline.step_seconds);
  const most = Math.max(...cores, 1e-9);
  const within = (/** @type {number} */ edge) => Math.min(steps, Math.max(0, edge));
  const shade = h("div", { class: "selection" });
  const caption = h("span", { "aria-live": "polite" });
  // These are edges between steps. The anchor stays where a drag began.
  let [anchor, edge] = range ? [range.since, range.until].map((at) => within((at - start) / step)) : [0, 0];
  let dragging = false;

  const chosen = () => (anchor === edge ? undefined : { since: start + Math.min(anchor, edge) * step, until: start + Math.max(anchor, edge) * step });
  /** @param {Range | undefined} shown */
  const draw = (shown) => {
    sized(shade, { from: Math.min(anchor, edge) / steps, to: Math.max(anchor, edge) / steps }).hidden = anchor === edge;
    fill(caption, shown ? `${local(shown.since)} to ${local(shown.until)}` : "Drag to choose a range");
  };
  const edgeAt = (/** @type {PointerEvent} */ event) => {
    const { left, width } = chart.getBoundingClientRect();
    return within(Math.round((event.clientX - left) / width * steps));
  };
  const press = (/** @type {KeyboardEvent} */ event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.key === "Enter" || event.key === "Escape") return choose(event.key === "Enter" ? chosen() : undefined);
    if (!by) return;
    event.preventDefault();
    if (anchor === edge) [anchor, edge] = [steps, steps - 1];
    else if (event.shiftKey) edge = within(edge + by === anchor ? edge + 2 * by : edge + by);
    else if (within(anchor + by) === anchor + by && within(edge + by) === edge + by) [anchor, edge] = [anchor + by, edge + by];
    draw(chosen());
  };
  const chart = h("div", {
    id, class: "timeline", tabindex: 0, role: "application",
    "aria-label": "CPU time over time. The arrow keys move a range, with Shift they resize it, Enter applies it, and Escape clears it.",
    onpointerdown: (event) => {
      chart.setPointerCapture(event.pointerId);
      [dragging, anchor, edge] = [true, edgeAt(event), edgeAt(event)];
    },
    onpointermove: (event) => {
      if (!dragging) return;
      edge = edgeAt(event);
      draw(chosen());
    },
    onpointerup: () => {
      if (dragging) choose(chosen());
      dragging = false;
    },
    onkeydown: press,
  }, h("div", { class: "bars" }, cores.map((n) => sized(h("i", { class: n ? "some" : "" }), { share: n / most }))), shade);
  draw(range);
  const tick = (/** @type {number} */ i) => local(start + step * steps * i / 4).slice(step * steps > 2 * 86400e3 ? 5 : 11, step * steps > 600e3 ? 16 : 19);
  return h("div", {},
    h("p", { class: "axis" }, h("span", {}, `Up to ${most.toFixed(most < 0.1 ? 3 : 1)} busy cores`), caption),
    chart, h("p", { class: "axis ticks" }, [0, 1, 2, 3, 4].map((i) => h("span", {}, tick(i)))));
}
