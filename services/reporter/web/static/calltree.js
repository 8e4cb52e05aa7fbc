// A flame graph's frames, and the sums over them.

/** @typedef {number} FrameID A place in preorder. 0 stands for all. */
/** @typedef {number} FunctionID An index of the names. */

export class CallTree {
  /** @param {import("./types.js").Flame} flame */
  constructor(flame) {
    const n = flame.depth.length;
    this.flame = flame;
    this.compared = flame.base_self.length > 0;
    this.caller = new Int32Array(n);
    /** A frame's callees, and all of theirs, come before this one. */
    this.end = new Int32Array(n);
    this.total = Float64Array.from(flame.self);
    this.baseTotal = this.compared ? Float64Array.from(flame.base_self) : this.total;
    /** @type {FrameID[]} */
    const path = [];
    for (let i = 0; i < n; i++) {
      this.caller[i] = i && path[flame.depth[i] - 1];
      path[flame.depth[i]] = i;
      this.end[i] = i + 1;
    }
    for (let i = n - 1; i > 0; i--) {
      const caller = this.caller[i];
      this.total[caller] += this.total[i];
      if (this.compared) this.baseTotal[caller] += this.baseTotal[i];
      if (this.end[i] > this.end[caller]) this.end[caller] = this.end[i];
    }
  }

  /** @param {FrameID} i */
  name(i) {
    return this.flame.names[this.flame.function[i]];
  }

  /** @param {FrameID} i */
  share(i) {
    return this.total[i] / (this.total[0] || 1);
  }

  /** @param {FrameID} i */
  baseShare(i) {
    return this.baseTotal[i] / (this.baseTotal[0] || 1);
  }

  /**
   * Both sides count, so that what only the base has can be seen too.
   * @param {FrameID} i
   */
  width(i) {
    return this.share(i) + this.baseShare(i);
  }

  /**
   * By how many standard errors a frame's share differs from that in the base.
   * @param {FrameID} i
   */
  score(i) {
    const [a, b] = [this.total[0], this.baseTotal[0]];
    const pooled = (this.total[i] + this.baseTotal[i]) / (a + b);
    return (this.share(i) - this.baseShare(i)) / Math.sqrt(pooled * (1 - pooled) * (1 / a + 1 / b)) || 0;
  }

  /** @param {FrameID} i */
  callees(i) {
    const all = [];
    for (let callee = i + 1; callee < this.end[i]; callee = this.end[callee]) all.push(callee);
    return all;
  }

  /**
   * The frames from the root down to this one.
   * @param {FrameID} i
   */
  path(i) {
    const frames = [i];
    while (i) frames.push((i = this.caller[i]));
    return frames.reverse();
  }

  /**
   * Names a frame in a URL, by a hash of each name on its path, so that more samples do not move it.
   * @param {FrameID} i
   */
  key(i) {
    return this.path(i).slice(1).map((frame) => hash(this.name(frame))).join("");
  }

  /**
   * Follows a key as far as it leads.
   * @param {string} key
   */
  find(key) {
    let at = 0;
    for (const step of key.match(/.{6}/g) ?? []) {
      const callee = this.callees(at).find((frame) => hash(this.name(frame)) === step);
      if (callee === undefined) break;
      at = callee;
    }
    return at;
  }

  /**
   * The functions whose names hold a text, and the share of the samples that are in any of them.
   * @param {string} text
   */
  search(text) {
    const wanted = text.toLowerCase();
    const functions = this.flame.names.map((name, f) => f > 0 && name.toLowerCase().includes(wanted));
    /** How many matching frames come before each. */
    const before = new Int32Array(this.end.length + 1);
    let [share, counted] = [0, 0];
    for (let i = 0; i < this.end.length; i++) {
      const matches = functions[this.flame.function[i]];
      before[i + 1] = before[i] + Number(matches);
      if (matches && i >= counted) [share, counted] = [share + this.share(i), this.end[i]];
    }
    return { before, share };
  }

  /**
   * The shares of all samples in which a function is called by, and calls, each other one. A sample counts once for each, however it recurs.
   * @param {string} name
   */
  neighbours(name) {
    const isIt = this.flame.names.map((other, f) => f > 0 && other === name);
    /** @type {Map<string, {share: number, counted: FrameID}>[]} */
    const [callers, callees] = [new Map(), new Map()];
    /** @type {(sums: typeof callers, other: string, call: FrameID) => void} */
    const add = (sums, other, call) => {
      const sum = sums.get(other) ?? { share: 0, counted: 0 };
      if (call >= sum.counted && this.total[call]) sums.set(other, { share: sum.share + this.share(call), counted: this.end[call] });
    };
    for (let i = 1; i < this.end.length; i++) {
      if (this.caller[i] && isIt[this.flame.function[i]]) add(callers, this.name(this.caller[i]), i);
      if (isIt[this.flame.function[this.caller[i]]]) add(callees, this.name(i), i);
    }
    const sorted = (/** @type {typeof callers} */ sums) => Array.from(sums, ([name, { share }]) => ({ name, share })).sort((a, b) => b.share - a.share);
    return { callers: sorted(callers), callees: sorted(callees) };
  }
}

/**
 * Six characters of FNV-1a.
 * @param {string} text
 */
export function hash(text) {
  let sum = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) sum = Math.imul(sum ^ text.charCodeAt(i), 0x01000193);
  return (sum >>> 1).toString(36).padStart(6, "0");
}
