// Draws one chart of time as SVG, at its size in pixels so that the text is never scaled.

import { html, svg } from "./dom.js";
import { clock, clockMinute, compact, duration, sum } from "./format.js";

/**
 * @import { Point } from "./feed.js"
 * @import { Format } from "./format.js"
 *
 * @typedef {object} Series
 * @property {string} label
 * @property {string} look The class that gives its colour and its dashes.
 * @property {(point: Point) => number | null | undefined} valueAt
 * @property {boolean} [isStacked] It lies on the stacked series before it.
 * @property {boolean} [isHatched]
 * @property {boolean} [isRare] Its line is left out where it is zero.
 *
 * @typedef {{title: string, format: Format, series: Series[]}} Chart
 *
 * @typedef {{kind: "outage" | "gap", fromMs: number, toMs: number}} Band
 *
 * @typedef {object} Timeline What the charts share.
 * @property {number} fromMs
 * @property {number} toMs
 * @property {Point[]} points
 * @property {Band[]} bands
 * @property {Point | undefined} shown The point whose values the legends give.
 * @property {boolean} isPicked Whether the user chose that point.
 *
 * @typedef {{width: number, bottom: number, x: (timeMs: number) => number, y: (value: number) => number}} Frame
 *
 * @typedef {{timeMs: number, base: number, top: number}} Sample
 */

const MARGIN = { left: 40, right: 4, top: 20, bottom: 22 };
const TIME_STEPS_MS = [10, 15, 30, 60, 120, 300].map((seconds) => seconds * 1000);
const TIME_LABEL_WIDTH = 52;
/** SVG cannot wrap or measure text before it is shown, so labels are placed by this estimate. */
const CHARACTER_WIDTH = 6.5;

export const BAND_NAMES = { outage: "Outage", gap: "No data" };

/** @type {(value: number, least: number, most: number) => number} */
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/** @type {(x: number, y: number, text: string) => Element} */
const centredText = (x, y, text) => svg("text", { x, y, "text-anchor": "middle" }, text);

/**
 * @param {number} offset From the plot's left edge.
 * @param {number} width
 * @param {Timeline} timeline
 */
export function timeAtOffset(offset, width, { fromMs, toMs }) {
  return fromMs + ((offset - MARGIN.left) / (width - MARGIN.left - MARGIN.right)) * (toMs - fromMs);
}

/**
 * Round values from zero to at least `most`.
 * @param {number} most
 */
function valueTicks(most) {
  const leastStep = Math.max(1, most / 4);
  const power = 10 ** Math.floor(Math.log10(leastStep));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= leastStep) ?? 10);
  return Array.from({ length: Math.max(1, Math.ceil(most / step)) + 1 }, (_, index) => index * step);
}

/**
 * @param {Chart} chart
 * @param {Series} series
 * @param {Point} point
 * @returns {Sample | null}
 */
function sampleOf(chart, series, point) {
  const value = series.valueAt(point);
  if (typeof value !== "number") return null;
  const below = series.isStacked ? chart.series.slice(0, chart.series.indexOf(series)) : [];
  const base = sum(below, (other) => (other.isStacked && other.valueAt(point)) || 0);
  return { timeMs: point.time_ms, base, top: base + value };
}

/**
 * The stretches that can each be drawn without lifting the pen.
 * @param {Chart} chart
 * @param {Series} series
 * @param {Point[]} points
 */
function runsOf(chart, series, points) {
  /** @type {Sample[][]} */
  const runs = [[]];
  points.forEach((point, index) => {
    const neighbours = points.slice(Math.max(0, index - 1), index + 2);
    const sample = !series.isRare || neighbours.some(series.valueAt) ? sampleOf(chart, series, point) : null;
    if (!sample || point.followsGap) runs.push([]);
    if (sample) runs.at(-1)?.push(sample);
  });
  return runs.filter((run) => run.length > 0);
}

/**
 * @param {Series} series
 * @param {Sample[][]} runs
 * @param {Frame} frame
 */
function drawSeries({ look, isStacked, isHatched }, runs, { x, y }) {
  /** @type {(run: Sample[], edge: "base" | "top") => string} */
  const trace = (run, edge) => run.map((sample) => `${x(sample.timeMs)},${y(sample[edge])}`).join(" ");
  const area = isStacked && runs.map((run) => `M${trace(run, "top")} ${trace(run.toReversed(), "base")}z`).join("");
  // With the `h0`, a lone sample shows as a dot.
  const line = runs.map((run) => `M${trace(run, "top")}h0`).join("");
  return svg(
    "g",
    `series ${look}`,
    area && svg("path", { class: "area", d: area }),
    area && isHatched && svg("path", { class: "hatch", d: area }),
    svg("path", { class: "line", d: line }),
  );
}

/**
 * @param {number[]} ticks
 * @param {Frame} frame
 */
function drawValueAxis(ticks, { width, y }) {
  const marks = ticks.flatMap((value) => [
    svg("path", { class: value ? "grid" : "baseline", d: `M${MARGIN.left},${y(value)}H${width - MARGIN.right}` }),
    svg("text", { x: MARGIN.left - 7, y: y(value) + 4, "text-anchor": "end" }, compact(value)),
  ]);
  return svg("g", "", ...marks);
}

/**
 * @param {Timeline} timeline
 * @param {Frame} frame
 */
function drawTimeAxis({ fromMs, toMs, shown, isPicked }, { width, bottom, x }) {
  const stepMs = TIME_STEPS_MS.find((ms) => x(fromMs + ms) - x(fromMs) >= 1.3 * TIME_LABEL_WIDTH) ?? toMs - fromMs;
  const label = stepMs < 60_000 ? clock : clockMinute;
  const axis = svg("g");
  for (let timeMs = Math.ceil(fromMs / stepMs) * stepMs; timeMs <= toMs; timeMs += stepMs) {
    axis.append(svg("path", { class: "baseline", d: `M${x(timeMs)},${bottom}v4` }));
    const isCovered = isPicked && shown && Math.abs(x(shown.time_ms) - x(timeMs)) < 1.5 * TIME_LABEL_WIDTH;
    if (isCovered || x(timeMs) + TIME_LABEL_WIDTH / 2 > width) continue;
    axis.append(centredText(x(timeMs), bottom + 17, label(timeMs)));
  }
  return axis;
}

/**
 * @param {Band["kind"]} kind
 * @param {Band[]} bands
 * @param {Frame} frame
 */
function drawBands(kind, bands, { width, bottom, x }) {
  const newestFirst = bands.filter((band) => band.kind === kind).reverse();
  // Each kind has its own line, so that a restart soon after an outage leaves both labelled.
  const labelY = kind === "outage" ? MARGIN.top - 9 : (MARGIN.top + bottom) / 2;
  // When two labels would overlap, the older band goes without.
  let freeUpTo = width - MARGIN.right;
  const drawn = newestFirst.map(({ fromMs, toMs }) => {
    const left = Math.max(MARGIN.left, x(fromMs));
    const span = Math.max(2, x(toMs) - left);
    const label = `${BAND_NAMES[kind]} ${duration(toMs - fromMs)}`;
    const labelWidth = label.length * CHARACTER_WIDTH;
    const labelEnd = Math.min(freeUpTo, left + (span + labelWidth) / 2);
    const isLabelled = labelEnd > left && labelEnd >= labelWidth;
    if (isLabelled) freeUpTo = labelEnd - labelWidth - CHARACTER_WIDTH;
    return svg(
      "g",
      `band ${kind}`,
      svg("rect", { x: left, y: MARGIN.top - 4, width: span, height: bottom - MARGIN.top + 4 }),
      svg("path", { d: `M${left},${MARGIN.top - 4}h${span}` }),
      isLabelled && centredText(labelEnd - labelWidth / 2, labelY, label),
    );
  });
  return svg("g", "", ...drawn);
}

/**
 * @param {Chart} chart
 * @param {Point} point
 * @param {Frame} frame
 */
function drawCursor(chart, point, { width, bottom, x, y }) {
  const at = x(point.time_ms);
  const dots = chart.series.map((series) => {
    const sample = sampleOf(chart, series, point);
    const isDrawn = sample && (!series.isRare || sample.top > sample.base);
    return isDrawn && svg("circle", { class: series.look, cx: at, cy: y(sample.top), r: 3.5 });
  });
  const labelAt = clamp(at, TIME_LABEL_WIDTH / 2, width - TIME_LABEL_WIDTH / 2 - MARGIN.right);
  return svg(
    "g",
    "cursor",
    svg("path", { d: `M${at},${MARGIN.top - 4}V${bottom + 4}` }),
    centredText(labelAt, bottom + 17, clock(point.time_ms)),
    ...dots,
  );
}

/**
 * @param {Chart} chart
 * @param {Timeline} timeline
 * @param {{width: number, height: number}} size
 */
export function plot(chart, timeline, { width, height }) {
  const { fromMs, toMs, points, bands, shown, isPicked } = timeline;
  const layers = chart.series.map((series) => ({ series, runs: runsOf(chart, series, points) }));
  const ticks = valueTicks(Math.max(0, ...layers.flatMap(({ runs }) => runs.flat().map(({ top }) => top))));
  const highest = Math.max(...ticks);
  const bottom = height - MARGIN.bottom;
  const toTenths = (/** @type {number} */ pixels) => Math.round(pixels * 10) / 10;
  /** @type {Frame} */
  const frame = {
    width,
    bottom,
    x: (timeMs) => toTenths(MARGIN.left + ((timeMs - fromMs) / (toMs - fromMs)) * (width - MARGIN.left - MARGIN.right)),
    y: (value) => toTenths(bottom - (value / highest) * (bottom - MARGIN.top)),
  };
  return svg(
    "svg",
    { width, height, role: "img", "aria-label": `${chart.title}, from ${clock(fromMs)} to ${clock(toMs)}` },
    drawBands("outage", bands, frame),
    drawValueAxis(ticks, frame),
    drawTimeAxis(timeline, frame),
    svg("g", "", ...layers.map(({ series, runs }) => drawSeries(series, runs, frame))),
    drawBands("gap", bands, frame),
    isPicked && shown && drawCursor(chart, shown, frame),
  );
}

/**
 * The legend doubles as the readout, where no finger covers it.
 * @param {Chart} chart
 * @param {Point | undefined} point
 */
export function legend({ series, format }, point) {
  return series.map(({ label, look, valueAt, isStacked, isHatched }) => {
    const swatch = svg(
      "svg",
      { class: `swatch series ${look}`, "aria-hidden": "true" },
      isStacked && svg("path", { class: "area", d: "M0,1h16v10H0z" }),
      isHatched && svg("path", { class: "hatch", d: "M0,1h16v10H0z" }),
      svg("path", { class: "line", d: `M0,${isStacked ? 1 : 6}h16` }),
    );
    return html("li", "", swatch, `${label} `, html("b", "", format(point && valueAt(point))));
  });
}
