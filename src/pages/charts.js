// Which charts there are, the time they span, and the cursor that they share.

import { byId, html, patch } from "./dom.js";
import { KEPT_MS, POINT_INTERVAL_MS } from "./feed.js";
import { clock, count, duration, latency, rate, sum } from "./format.js";
import { BAND_NAMES, legend, plot, timeAtOffset } from "./plot.js";

/**
 * @import { External, ExternalRates, Feed, Point, StreamRates } from "./feed.js"
 * @import { Band, Chart, Timeline } from "./plot.js"
 */

const LEAST_SPAN_MS = 60_000;
const LISTED_BANDS = 3;

/** @type {(key: keyof StreamRates) => (point: Point) => number} */
const ofAllStreams = (key) => (point) => sum(point.streams, (rates) => rates[key]);

const RARE_LAYER = { isStacked: true, isRare: true };

/** @type {Chart[]} */
const RECORD_CHARTS = [
  {
    title: "Records a second",
    format: rate,
    series: [
      { label: "Written", look: "blue", valueAt: ofAllStreams("written"), isStacked: true },
      { label: "Duplicates", look: "violet dotted", valueAt: ofAllStreams("duplicates"), ...RARE_LAYER },
      { label: "Skipped", look: "grey dashed", valueAt: ofAllStreams("skipped"), ...RARE_LAYER },
      { label: "Dead letters", look: "red", valueAt: ofAllStreams("letters"), isHatched: true, ...RARE_LAYER },
      { label: "Of all these, redriven", look: "green dashed", valueAt: ofAllStreams("redriven"), isRare: true },
    ],
  },
  {
    title: "Lag",
    format: count,
    series: [{ label: "Records", look: "blue", valueAt: (point) => point.lag, isStacked: true }],
  },
  {
    title: "Dead letters waiting",
    format: count,
    series: [{ label: "Letters", look: "amber", valueAt: (point) => point.letters_waiting, isStacked: true }],
  },
];

/**
 * @param {External} external
 * @param {number} index
 * @returns {Chart[]}
 */
function providerCharts({ name }, index) {
  /** @type {(key: keyof ExternalRates) => (point: Point) => number | null | undefined} */
  const of = (key) => (point) => point.externals[index]?.[key];
  return [
    {
      title: `${name}: latency in ms`,
      format: latency,
      series: [{ label: "Latency", look: "blue", valueAt: of("latency_ms") }],
    },
    {
      title: `${name}: errors a second`,
      format: rate,
      series: [
        { label: "Failed", look: "red", valueAt: of("failed"), isHatched: true, ...RARE_LAYER },
        { label: "Throttled", look: "amber dashed", valueAt: of("throttled"), ...RARE_LAYER },
      ],
    },
  ];
}

/** @param {Feed} feed */
function bandsOf({ points, livePoint, nowMs }) {
  /** @type {Band[]} */
  const bands = [];
  points.forEach((point, index) => {
    const previous = points[index - 1];
    const last = bands.at(-1);
    if (previous && point.followsGap) bands.push({ kind: "gap", fromMs: previous.time_ms, toMs: point.time_ms });
    if (!point.is_outage) return;
    if (last && previous?.is_outage && !point.followsGap) last.toMs = point.time_ms;
    else bands.push({ kind: "outage", fromMs: point.time_ms - POINT_INTERVAL_MS, toMs: point.time_ms });
  });
  const newest = points.at(-1);
  if (newest && !livePoint && nowMs > newest.time_ms) bands.push({ kind: "gap", fromMs: newest.time_ms, toMs: nowMs });
  return bands;
}

/** @param {Band} band */
function bandEntry({ kind, fromMs, toMs }) {
  return html("li", kind, html("b", "", BAND_NAMES[kind]), ` ${clock(fromMs)} to ${clock(toMs)}`);
}

export class Charts {
  #feed;
  #container = byId("charts");
  /** @type {number | null} The time that the user points at. */
  #pickedMs = null;

  /** @param {Feed} feed */
  constructor(feed) {
    this.#feed = feed;
    this.#container.addEventListener("pointerdown", (event) => this.#pickUnder(event));
    this.#container.addEventListener("pointermove", (event) => this.#pickUnder(event));
    // A finger leaves as soon as it is lifted, so its pick stays until a tap elsewhere or a scroll.
    this.#container.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || this.#pick(null));
    this.#container.addEventListener("pointercancel", () => this.#pick(null));
    this.#container.addEventListener("blur", () => this.#pick(null));
    this.#container.addEventListener("keydown", (event) => this.#pickByKey(event));
    addEventListener("resize", () => this.render());
  }

  render() {
    const { lastStarted } = this.#feed;
    byId("charts-section").hidden = !lastStarted;
    if (!lastStarted) return;
    const timeline = this.#timeline();
    const charts = [...RECORD_CHARTS, ...lastStarted.externals.flatMap(providerCharts)];

    patch(byId("charts-title"), `Last ${duration(timeline.toMs - timeline.fromMs)}`);
    patch(byId("bands"), ...timeline.bands.slice(-LISTED_BANDS).map(bandEntry));
    // A plot is drawn to the size of its figure, so the figures must be laid out first.
    if (this.#container.childElementCount !== charts.length) {
      const emptyFigure = () => html("figure", "card", html("figcaption"), html("div", "plot"));
      this.#container.replaceChildren(...charts.map(emptyFigure));
    }
    const sizes = [...this.#container.querySelectorAll(".plot")].map((area) => area.getBoundingClientRect());
    const figures = charts.map((chart, index) => {
      const values = html("ul", "legend", ...legend(chart, timeline.shown));
      const caption = html("figcaption", "", html("h3", "", chart.title), values);
      const size = sizes[index];
      return html("figure", "card", caption, html("div", "plot", size?.width ? plot(chart, timeline, size) : null));
    });
    patch(this.#container, ...figures);
  }

  /** @returns {Timeline} */
  #timeline() {
    const { points: kept, livePoint, nowMs } = this.#feed;
    const newestMs = kept.at(-1)?.time_ms ?? nowMs;
    // A long silence must not push out the last points, which may tell why the instance died.
    const toMs = livePoint ? newestMs : Math.max(newestMs, Math.min(nowMs, newestMs + KEPT_MS / 2));
    const knownMs = toMs - (kept[0]?.time_ms ?? toMs) + POINT_INTERVAL_MS;
    const fromMs = toMs - Math.min(KEPT_MS, Math.max(LEAST_SPAN_MS, knownMs));
    const points = kept.filter(({ time_ms }) => time_ms >= fromMs);
    const bands = bandsOf(this.#feed).filter((band) => band.toMs > fromMs);
    const picked = this.#nearestToPick(points);
    return { fromMs, toMs, points, bands, shown: picked ?? livePoint, isPicked: picked !== undefined };
  }

  /** @param {Point[]} points */
  #nearestToPick(points) {
    const pickedMs = this.#pickedMs;
    if (pickedMs === null) return undefined;
    const distance = (/** @type {Point} */ { time_ms }) => Math.abs(time_ms - pickedMs);
    return points.toSorted((one, other) => distance(one) - distance(other))[0];
  }

  /** @param {number | null} timeMs */
  #pick(timeMs) {
    if (timeMs === this.#pickedMs) return;
    this.#pickedMs = timeMs;
    this.render();
  }

  /** @param {PointerEvent} event */
  #pickUnder({ target, clientX }) {
    const area = target instanceof Element ? target.closest(".plot")?.getBoundingClientRect() : undefined;
    this.#pick(area ? timeAtOffset(clientX - area.left, area.width, this.#timeline()) : null);
  }

  /** @param {KeyboardEvent} event */
  #pickByKey(event) {
    if (event.key === "Escape") this.#pick(null);
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || event.altKey || event.metaKey) return;
    event.preventDefault();
    const { points, shown } = this.#timeline();
    const index = (shown ? points.indexOf(shown) : points.length) + direction * (event.shiftKey ? 10 : 1);
    this.#pick(points[Math.max(0, Math.min(points.length - 1, index))]?.time_ms ?? null);
  }
}
