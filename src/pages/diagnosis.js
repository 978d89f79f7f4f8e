// Whose fault it is: the first card, the masthead, and the tab's title and icon.

import { TONE_SHAPES, badge, byId, html, icon, patch, stat } from "./dom.js";
import { clock, count, duration, rate, sum } from "./format.js";

/**
 * @import { Child, Tone } from "./dom.js"
 * @import { Feed, Status } from "./feed.js"
 * @typedef {Pick<Status, "diagnosis" | "sentence" | "evidence" | "next_step">} Verdict
 */

/** @type {Record<string, {name: string, tone: Tone}>} */
const LOOKS = {
  healthy: { name: "Healthy", tone: "good" },
  provider: { name: "Provider", tone: "bad" },
  kafka: { name: "Kafka", tone: "bad" },
  capacity: { name: "Capacity", tone: "warn" },
  "bad-input": { name: "Bad input", tone: "warn" },
  restoring: { name: "Restoring", tone: "info" },
  paused: { name: "Paused", tone: "info" },
  "no-answer": { name: "No answer", tone: "silent" },
};

/** @type {(diagnosis: string) => {name: string, tone: Tone}} */
const lookOf = (diagnosis) => LOOKS[diagnosis] ?? { name: diagnosis, tone: "warn" };

/**
 * @param {Feed} feed
 * @returns {Verdict}
 */
function verdictOf({ status, failure, ageMs }) {
  if (status && !failure) return status;
  const evidence = failure ? [failure] : [];
  // Old good news is left out, lest a glance take it for the present.
  if (status && status.diagnosis !== "healthy") {
    evidence.push(`Its last diagnosis was ${lookOf(status.diagnosis).name}: ${status.sentence}`);
  }
  const age = status ? ` The data below is ${duration(ageMs)} old, from ${clock(status.time_ms)}.` : "";
  return {
    diagnosis: "no-answer",
    sentence: `This instance does not answer.${age}`,
    evidence,
    next_step: "Check that it runs and can be reached. The `status` command shows the whole group.",
  };
}

/**
 * Text between backticks is a command. A backtick without a partner stays as it is.
 * @param {string} text
 */
function withCommands(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", "", part) : part));
}

/** @param {Element} element */
function isSelected(element) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(element, true);
}

/** @param {Verdict} verdict */
function renderExplanation({ diagnosis, sentence, evidence, next_step }) {
  const isNews = document.body.dataset.diagnosis !== diagnosis;
  const nextStep = next_step ? [html("h3", "", "Next step"), html("p", "", ...withCommands(next_step))] : [];
  /** @type {[Element, Child[]][]} */
  const parts = [
    [byId("sentence"), withCommands(sentence)],
    [byId("evidence"), evidence.map((line) => html("li", "", ...withCommands(line)))],
    [byId("next-step"), nextStep],
  ];
  // Figures change each second, which would undo a selection before it is copied. Only a new diagnosis may.
  const free = parts.filter(([element]) => isNews || !isSelected(element));
  for (const [element, children] of free) patch(element, ...children);
  byId("held").hidden = free.length === parts.length;
}

/** @param {Tone} tone */
function renderFavicon(tone) {
  const { outline, mark } = TONE_SHAPES[tone];
  const colour = getComputedStyle(byId("diagnosis")).getPropertyValue("--tone");
  const image = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><path d="${outline}" fill="${colour}"/>
    <path d="${mark}" fill="none" stroke="#fff" stroke-width="2" stroke-linecap="round"/></svg>`;
  const address = `data:image/svg+xml,${encodeURIComponent(image)}`;
  if (byId("favicon").getAttribute("href") !== address) byId("favicon").setAttribute("href", address);
}

/** @param {Feed} feed */
function vitals({ status, failure, livePoint }) {
  if (failure || !status?.application) return null;
  return html(
    "dl",
    "",
    stat("Records a second", rate(livePoint && sum(livePoint.streams, ({ finished }) => finished))),
    stat("Lag", count(status.lag)),
    stat("Oldest undecided", duration(status.oldest_undecided_ms)),
    stat("Dead letters waiting", count(status.letters.waiting)),
  );
}

/** @param {Feed} feed */
function freshness({ status, failure, ageMs }) {
  if (!status || failure) return [badge("silent", status ? `No answer for ${duration(ageMs)}` : "No answer")];
  return [
    status.paused && status.diagnosis !== "paused" && badge("info", "Paused"),
    !status.ready && badge("info", "Not ready"),
    html("span", "note", `Updated ${clock(status.time_ms)}`),
  ];
}

/** @param {Feed} feed */
export function renderDiagnosis(feed) {
  const verdict = verdictOf(feed);
  const { name, tone } = lookOf(verdict.diagnosis);
  const application = feed.lastStarted?.application ?? "umavez";

  renderExplanation(verdict);
  document.body.dataset.diagnosis = verdict.diagnosis;
  document.title = `${name} · ${application}`;
  byId("diagnosis").className = tone;
  renderFavicon(tone);
  patch(byId("diagnosis-icon"), icon(tone));
  patch(byId("diagnosis-name"), name);
  patch(byId("application"), application);
  patch(byId("freshness"), ...freshness(feed));
  patch(byId("vitals"), vitals(feed));
}
