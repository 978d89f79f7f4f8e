// The figures under the charts: partitions, dead letters and money.

import { badge, byId, html, meter, patch, stat } from "./dom.js";
import { count, duration, weight } from "./format.js";

/** @import { External, Status, Task } from "./feed.js" */

const FIRST_ROWS = 20;
const STATES = ["restoring", "leaving", "running"];

/** @type {(one: Task, other: Task) => number} */
const worstFirst = (one, other) =>
  STATES.indexOf(one.state) - STATES.indexOf(other.state) ||
  other.lag - one.lag ||
  (other.oldest_undecided_ms ?? 0) - (one.oldest_undecided_ms ?? 0) ||
  other.letters.waiting - one.letters.waiting ||
  other.letters.parked - one.letters.parked ||
  one.input.localeCompare(other.input) ||
  one.partition - other.partition;

/** @type {(value: number | null, format?: typeof count) => Element} */
const numberCell = (value, format = count) => html("td", value ? "number" : "number zero", format(value));

/**
 * @param {Task[]} tasks
 * @param {boolean} namesTopics
 */
function partitionTable(tasks, namesTopics) {
  /** @type {(label: string, classes?: string) => Element} */
  const heading = (label, classes = "") => html("th", { scope: "col", class: classes }, label);
  const headings = html(
    "tr",
    "",
    heading("Partition"),
    heading("State"),
    heading("Lag", "number"),
    html("td", "share"),
    ...["Oldest undecided", "Unfinished", "Letters waiting", "Parked"].map((label) => heading(label, "number")),
  );
  const worstLag = Math.max(...tasks.map(({ lag }) => lag));
  const rows = tasks.map((task) =>
    html(
      "tr",
      "",
      html("th", { scope: "row" }, namesTopics && html("span", "topic", `${task.input} `), String(task.partition)),
      html("td", "", task.state === "running" ? task.state : badge("info", task.state)),
      numberCell(task.lag),
      html("td", "share", meter(task.lag, worstLag)),
      numberCell(task.oldest_undecided_ms, duration),
      numberCell(task.unfinished),
      numberCell(task.letters.waiting),
      numberCell(task.letters.parked),
    ),
  );
  return html("table", "", html("thead", "", headings), html("tbody", "", ...rows));
}

/** @param {Task[]} tasks */
function partitionSummary(tasks) {
  const counts = STATES.flatMap((state) => {
    const inState = tasks.filter((task) => task.state === state).length;
    return inState ? [`${count(inState)} ${state}`] : [];
  });
  return counts.join(", ") + (tasks.length > 1 ? " · worst first" : "");
}

/**
 * @param {Status} status
 * @param {boolean} showsAll
 */
export function renderPartitions({ tasks, streams }, showsAll) {
  const shown = tasks.toSorted(worstFirst).slice(0, showsAll ? tasks.length : FIRST_ROWS);
  const none = html("p", "empty", "This instance has no partitions now.");
  patch(byId("partitions"), shown.length ? partitionTable(shown, streams.length > 1) : none);
  patch(byId("partitions-summary"), partitionSummary(tasks));

  const button = byId("all-partitions");
  button.hidden = tasks.length <= FIRST_ROWS;
  button.setAttribute("aria-expanded", String(showsAll));
  patch(button, showsAll ? `Show the worst ${FIRST_ROWS}` : `Show all ${count(tasks.length)}`);
}

/** @param {Status} status */
export function letterStats({ letters }) {
  return html(
    "dl",
    "stats",
    stat("Waiting", count(letters.waiting), "To be redriven"),
    stat("Oldest waiting", duration(letters.oldest_waiting_ms)),
    stat("Waiting from an outage", count(letters.from_outage), "Need only a redrive"),
    stat("Parked", count(letters.parked), "Permanent failures"),
    stat("Oldest parked", duration(letters.oldest_parked_ms)),
  );
}

/** @param {External} external */
function capsOf({ cap_per_hour, cap_per_day }) {
  const caps = [
    cap_per_hour !== null && `${weight(cap_per_hour)} an hour`,
    cap_per_day !== null && `${weight(cap_per_day)} a day`,
  ].filter(Boolean);
  return caps.length ? `The group’s cap: ${caps.join(", ")}` : "No cap";
}

/** @param {External} external */
export function moneyCard(external) {
  const { name, bill, spent_today, is_capped } = external;
  const head = html(
    "div",
    "card-head",
    html("h3", "name", name),
    is_capped && badge("warn", "At its cap: no call starts"),
    html("span", "note", capsOf(external)),
  );
  const stats = html(
    "dl",
    "stats",
    stat("Spent today", weight(spent_today), "The day in UTC"),
    stat("Spent in all", weight(bill.weight), `On ${count(bill.paid)} paid ${bill.paid === 1 ? "call" : "calls"}`),
    stat("Calls in doubt", count(bill.in_doubt), "Sent, no answer kept"),
    stat("Repeated", count(bill.repeated), "May be billed twice"),
    stat("Abandoned", count(bill.abandoned), "Given up at a stop"),
  );
  return html("div", "card", head, stats);
}
