// The status page of one instance: polls it, and shows what it says.

import { Charts } from "./charts.js";
import { renderDiagnosis } from "./diagnosis.js";
import { byId, patch } from "./dom.js";
import { Feed } from "./feed.js";
import { clock } from "./format.js";
import { letterStats, moneyCard, renderPartitions } from "./tables.js";
import { streamCards } from "./topology.js";

const POLL_INTERVAL_MS = 1000;

const feed = new Feed();
const charts = new Charts(feed);
let showsAllPartitions = false;

function render() {
  renderDiagnosis(feed);
  const { status, failure, livePoint } = feed;
  if (!status) return;

  for (const id of ["topology-section", "partitions-section", "letters-section"]) byId(id).hidden = !status.application;
  byId("money-section").hidden = status.externals.length === 0;
  for (const note of document.querySelectorAll(".as-of")) patch(note, failure && `As of ${clock(status.time_ms)}`);

  patch(byId("topology"), ...streamCards(status, livePoint));
  renderPartitions(status, showsAllPartitions);
  patch(byId("letters"), letterStats(status));
  patch(byId("money"), ...status.externals.map(moneyCard));
  // Last, since the rest may bring a scroll bar, which changes their width.
  charts.render();
}

async function pollAndRender() {
  const startedAt = performance.now();
  try {
    await feed.poll();
    render();
  } finally {
    setTimeout(pollAndRender, Math.max(0, startedAt + POLL_INTERVAL_MS - performance.now()));
  }
}

byId("all-partitions").addEventListener("click", () => {
  showsAllPartitions = !showsAllPartitions;
  render();
  if (!showsAllPartitions) byId("all-partitions").scrollIntoView({ block: "nearest" });
});

pollAndRender();
