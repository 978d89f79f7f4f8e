// Each stream as a diagram, with the rates of the last second on its arrows.

import { badge, html, meter } from "./dom.js";
import { count, latency, perSecond, sum } from "./format.js";

/**
 * @import { Child, Tone } from "./dom.js"
 * @import { External, ExternalRates, Point, Status, Stream, Tally } from "./feed.js"
 */

/** @type {Record<External["breaker"], Tone>} */
const BREAKER_TONES = { closed: "good", "half-open": "warn", open: "bad" };

/** @type {[keyof Tally, string][]} */
const TALLY_LABELS = [
  ["written", "written"],
  ["stored", "stored"],
  ["late", "late"],
  ["routed", "routed by id"],
  ["timers", "timers"],
  ["fallbacks", "on a fallback"],
  ["duplicates", "duplicates"],
  ["filtered", "filtered"],
  ["tombstones", "tombstones"],
  ["keyless", "keyless"],
  ["erased", "erased"],
  ["transient_letters", "transient letters"],
  ["permanent_letters", "permanent letters"],
  ["redriven", "redriven"],
  ["republished", "republished"],
  ["cache_hits", "calls saved"],
];

/** @type {(label: string, value: string) => Element} */
const fact = (label, value) => html("div", "fact", html("span", "", label), " ", html("b", "", value));

/** @type {(classes: string, kind: string, name: string | null, ...details: Child[]) => Element} */
const box = (classes, kind, name, ...details) =>
  html("div", `box ${classes}`, html("div", "kind", kind), name && html("div", "name", ...atDots(name)), ...details);

/**
 * Lets a long name break after its dots.
 * @param {string} name
 */
const atDots = (name) => name.split(/(?<=\.)/).flatMap((part) => [part, html("wbr")]);

/** @type {(side: string, topics: string[], ...details: Child[]) => Element} */
const topicsBox = (side, topics, ...details) =>
  box(
    side,
    topics.length === 0 ? `no ${side} topic` : `${side} ${topics.length === 1 ? "topic" : "topics"}`,
    null,
    ...topics.map((topic) => html("div", "name", ...atDots(topic))),
    ...details,
  );

/** @type {(classes: string, rate: number | undefined, label: string) => Element} */
const arrow = (classes, rate, label) =>
  html(
    "div",
    `arrow ${classes} ${rate ? "flowing" : "idle"}`,
    html("span", "shaft"),
    html("span", "flow", html("b", "", perSecond(rate)), " ", html("span", "", label)),
  );

/**
 * @param {External} external
 * @param {ExternalRates | undefined} rates
 */
function callBox({ name, breaker, calls_in_flight, slots, is_capped }, rates) {
  const tone = BREAKER_TONES[breaker];
  return box(
    `call ${tone}`,
    "call",
    name,
    html("div", "badges", badge(tone, `Breaker ${breaker}`), is_capped && badge("warn", "At its cap")),
    fact("In flight", `${count(calls_in_flight)} of ${count(slots)}`),
    meter(calls_in_flight, slots),
    fact("Latency", latency(rates?.latency_ms)),
    fact("Errors", perSecond(rates && rates.failed + rates.throttled)),
  );
}

/**
 * @param {Stream} stream
 * @param {Status} status
 * @param {Point | undefined} point
 */
function stepBoxes({ steps }, { externals }, point) {
  if (steps.length === 0) return [box("", "stateless steps", null)];
  return steps.map(({ kind, name }) => {
    const index = kind === "call" ? externals.findIndex((external) => external.name === name) : -1;
    return externals[index] ? callBox(externals[index], point?.externals[index]) : box("", kind, name);
  });
}

/** @param {Tally} tally */
function totals(tally) {
  const shown = TALLY_LABELS.filter(([key]) => key === "written" || tally[key] > 0);
  const entries = shown.map(([key, label]) => html("span", "", html("b", "", count(tally[key])), ` ${label}`));
  return html("p", "totals", html("span", "", "Since this process started:"), ...entries);
}

/**
 * @param {Status} status
 * @param {Point | undefined} point
 */
export function streamCards(status, point) {
  return status.streams.map((stream, index) => {
    const rates = point?.streams[index];
    const tasks = status.tasks.filter(({ input }) => input === stream.input);
    const has = (/** @type {string} */ kind) => stream.steps.some((step) => step.kind === kind);
    const steps = html(
      "div",
      "steps",
      html("ol", "", ...stepBoxes(stream, status, point).map((step) => html("li", "", step))),
      html(
        "div",
        "dropped",
        has("dedup") && fact("Duplicates", perSecond(rates?.duplicates)),
        fact("Skipped", perSecond(rates?.skipped)),
        has("call") && fact("Calls saved", perSecond(rates?.cache_hits)),
      ),
    );
    const detour = [arrow("failing", rates?.letters, "failed"), arrow("redriving", rates?.redriven, "redriven")];
    const diagram = html(
      "div",
      "diagram",
      topicsBox("input", [stream.input, ...stream.joined], fact("Lag", count(sum(tasks, ({ lag }) => lag)))),
      arrow("reading", rates && Math.max(0, rates.finished - rates.redriven), "read"),
      steps,
      arrow("writing", rates?.written, "written"),
      topicsBox("output", stream.outputs),
      html("div", "detour", ...detour),
      box(
        "dead-letters",
        "dead-letter topic",
        stream.dead_letters,
        fact("Waiting", count(sum(tasks, ({ letters }) => letters.waiting))),
        fact("Parked", count(sum(tasks, ({ letters }) => letters.parked))),
      ),
    );
    return html("div", "card stream", diagram, totals(stream.tally));
  });
}
