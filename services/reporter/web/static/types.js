// The API's answers, as far as the pages read them. 64-bit numbers of pkg/events are decimal strings.

/** @typedef {string} Count */
/** @typedef {string} IssueID */
/** @typedef {{value: string, count: Count}} Tally */
/** @typedef {{start: string, seconds: number, count: Count}} Period */
/** @typedef {{periods: Period[], nodes: Tally[], releases: Tally[], labels: Tally[], callers: Tally[], sites: Tally[],
 *   relatives: {service: string, issue_id: IssueID, count: Count}[]}} Breakdown */
/** @typedef {{function: string, file: string, line: number, module: string, module_id: string, address: string, runtime_address: string,
 *   inlined: boolean, runtime: boolean, culprit: boolean, signal_trampoline: boolean, omitted_after: number, found_by: string}} Frame */
/** @typedef {{frames: Frame[], role: string, identical_threads: object[]}} Stack */
/** @typedef {{id: string, path: string, load_bias: string, symbols: string}} Module */
/** @typedef {{time: string, message: string, stacks: Stack[], modules: Module[], registers: Record<string, string>, diagnostics: string[],
 *   origin: {node: string, release: string}}} Occurrence */
/** @typedef {{id: IssueID, service: string, kind: string, state: string, title: string, culprit: string, count: Count, first_seen: string,
 *   last_seen: string, provisional: boolean, merged_ids: IssueID[], muted_until: string | null, latest: Occurrence, breakdown: Breakdown}} Issue */
/** @typedef {{issues: Issue[], next: string, losses: Record<string, number>, missing: string[]}} IssuePage */
/** @typedef {{heading: string, early_end: string, key: boolean}} StackText */
/** @typedef {{issue: Issue, meaning: string, cause: string[], stacks: StackText[], why_provisional: string[], text: string, missing: string[]}} IssueAnswer */

/** @typedef {{id: string, name: string, symbols: string, wanted_by: string[]}} ModuleSymbols */
/** @typedef {{truncated: Count, lost: Count, unnamed: Count, unsampled_seconds: number, missing_symbols: ModuleSymbols[]}} Quality */
/** @typedef {{function: string, module: string, file: string, line: number, self_share: number, total_share: number,
 *   base_self_share: number, significant: boolean}} FunctionCost */
/** @typedef {{start: string, end: string, samples: Count, cpu_seconds: number, quality: Quality}} Totals */
/** @typedef {Totals & {functions: FunctionCost[], base: Totals | null}} Profile */
/** @typedef {{names: string[], modules: string[], function: number[], depth: number[], self: number[], base_self: number[], sample_seconds: number}} Flame */
/** @typedef {{profile: Profile, flame: Flame, missing: string[]}} ProfileAnswer */
/** @typedef {{start: string, end: string, step_seconds: number, cpu_seconds: number[], services: Record<string, number>,
 *   releases: Record<string, number>, missing: string[]}} Timeline */
/** @typedef {{module: string, module_id: string, samples: Count, edges: number, functions: number, mismatching_share: number,
 *   out_of_range_share: number, continuity: number, flow_gap: number, problem: string}} BranchProfile */

/** @typedef {{role: string, node: string, time: string, silent: boolean, cores_problem: string, problems: string[], spooled_bytes: Count}} Member */
/** @typedef {{service: string, number: number, missing: boolean, lag: Count, lag_seconds: number, store_bytes: Count}} Partition */
/** @typedef {{name: string, bytes: Count, max_bytes: Count, problem: string}} Stream */
/** @typedef {{members: Member[], partitions: Partition[], streams: Stream[], queued: Count, dead_letters: Count, losses: Record<string, Count>}} Status */

/**
 * A view's content. `signal` ends when the view is left. `update`, if it returns true, has taken a change of the URL without a new view.
 * @typedef {{title: string, content: Node, update?: () => boolean}} View
 * @typedef {(signal: AbortSignal) => Promise<View>} ViewMaker
 */

export {};
