// What the instance says, and what the page remembers of it.

/**
 * @typedef {object} Letters The times are ages.
 * @property {number} waiting
 * @property {number} from_outage
 * @property {number | null} oldest_waiting_ms
 * @property {number} parked
 * @property {number | null} oldest_parked_ms
 *
 * @typedef {Record<"written" | "filtered" | "duplicates" | "tombstones" | "keyless" | "erased" | "transient_letters"
 *   | "permanent_letters" | "redriven" | "republished" | "cache_hits" | "fallbacks" | "stored" | "late" | "routed"
 *   | "timers", number>} Tally
 *
 * @typedef {{kind: string, name: string | null}} Step
 *
 * @typedef {{input: string, joined: string[], outputs: string[], dead_letters: string, steps: Step[], tally: Tally}}
 *   Stream
 *
 * @typedef {object} Task
 * @property {string} input
 * @property {number} partition
 * @property {"restoring" | "running" | "leaving"} state
 * @property {number} lag
 * @property {number} unfinished
 * @property {number | null} oldest_undecided_ms
 * @property {Letters} letters
 *
 * @typedef {object} External
 * @property {string} name
 * @property {"closed" | "open" | "half-open"} breaker
 * @property {number} calls_in_flight
 * @property {number} slots
 * @property {Record<"paid" | "weight" | "in_doubt" | "repeated" | "abandoned", number>} bill
 * @property {number} spent_today
 * @property {number | null} cap_per_hour
 * @property {number | null} cap_per_day
 * @property {boolean} is_capped
 *
 * @typedef {object} Status
 * @property {string} diagnosis
 * @property {string} sentence
 * @property {string[]} evidence
 * @property {string | null} next_step
 * @property {string} application Empty until the instance has started.
 * @property {number} time_ms
 * @property {boolean} ready
 * @property {boolean} paused
 * @property {number} lag
 * @property {number} unfinished
 * @property {number | null} oldest_undecided_ms
 * @property {Letters} letters
 * @property {Tally} tally
 * @property {Stream[]} streams
 * @property {Task[]} tasks
 * @property {External[]} externals
 *
 * @typedef {Record<"finished" | "written" | "duplicates" | "skipped" | "letters" | "redriven" | "cache_hits", number>}
 *   StreamRates
 *
 * @typedef {{answered: number, failed: number, throttled: number, latency_ms: number | null}} ExternalRates
 *
 * @typedef {object} Point
 * @property {number} time_ms
 * @property {boolean} is_outage
 * @property {number} lag
 * @property {number} letters_waiting
 * @property {StreamRates[]} streams
 * @property {ExternalRates[]} externals
 * @property {boolean} [followsGap] Set by the page.
 */

export const POINT_INTERVAL_MS = 1000;
export const KEPT_MS = 10 * 60 * 1000;
const TIMEOUT_MS = 4000;
/** A busy instance may take a point late, which is no gap. */
const GAP_MS = 3000;
/** After an unanswered poll less will do, so that a quick restart shows too. */
const GAP_AFTER_SILENCE_MS = 1200;

/** @param {string} url */
async function fetchJson(url) {
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`The answer was HTTP ${response.status}.`);
  return response.json();
}

/** @param {unknown} error */
function explain(error) {
  if (error instanceof DOMException) return `No answer came within ${TIMEOUT_MS / 1000} s.`;
  if (error instanceof SyntaxError) return "The answer was not a status.";
  if (error instanceof TypeError || !(error instanceof Error)) return "The connection failed.";
  return error.message;
}

/** @param {Status} status */
function shapeOf({ application, streams, externals }) {
  return JSON.stringify([application, streams.map(({ input }) => input), externals.map(({ name }) => name)]);
}

export class Feed {
  /** @type {Status | null} The last answer. */
  status = null;
  /** @type {Status | null} The last answer that had a topology, which a restarting instance lacks. */
  lastStarted = null;
  /** @type {Point[]} */
  points = [];
  /** @type {string | null} Why the last poll failed, if it did. */
  failure = null;
  /** By the browser's clock. */
  #answeredAt = 0;
  #wasSilent = false;

  get ageMs() {
    return Math.max(0, Date.now() - this.#answeredAt);
  }

  /** By the instance's clock, which dates the points and may differ from the browser's. */
  get nowMs() {
    return this.status ? this.status.time_ms + (this.failure ? this.ageMs : 0) : Date.now();
  }

  /** The newest point, unless it is too old to pass for the present. */
  get livePoint() {
    const point = this.points.at(-1);
    return point && !this.failure && this.nowMs - point.time_ms <= GAP_MS ? point : undefined;
  }

  async poll() {
    try {
      this.#acceptStatus(await fetchJson("status"));
    } catch (error) {
      this.failure = explain(error);
      this.#wasSilent = true;
      return;
    }
    const last = this.points.at(-1);
    // The diagnosis holds without the history, whose absence shows as a gap in the charts.
    this.#acceptPoints(await fetchJson(last ? `history?since=${last.time_ms}` : "history").catch(() => []));
  }

  /** @param {Status} status */
  #acceptStatus(status) {
    if (typeof status?.diagnosis !== "string") throw new SyntaxError();
    if (status.application) {
      // Points know streams and externals by position, so they mean nothing under another topology.
      if (this.lastStarted && shapeOf(this.lastStarted) !== shapeOf(status)) this.points = [];
      this.lastStarted = status;
    }
    // Points from the future, left by a clock that was set back, would hide every new one.
    const isKept = (/** @type {Point} */ { time_ms }) =>
      time_ms > status.time_ms - KEPT_MS && time_ms <= status.time_ms + GAP_MS;
    this.points = this.points.filter(isKept);
    this.status = status;
    this.failure = null;
    this.#answeredAt = Date.now();
  }

  /** @param {Point[]} points */
  #acceptPoints(points) {
    for (const point of points) {
      const last = this.points.at(-1);
      const gapMs = this.#wasSilent ? GAP_AFTER_SILENCE_MS : GAP_MS;
      this.points.push({ ...point, followsGap: last !== undefined && point.time_ms - last.time_ms > gapMs });
      this.#wasSilent = false;
    }
  }
}
