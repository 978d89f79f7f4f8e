// A stand-in for an instance: it serves the real page, with the status and the history that a test gives it.

import { once } from "node:events";
import { readFile, readdir } from "node:fs/promises";
import { createServer } from "node:http";
import { extname } from "node:path";

const PAGES = new URL("../../src/pages/", import.meta.url);
const POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:";
const TYPES = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript" };
/** As behind a proxy, so that an absolute URL in the page fails. */
const PREFIX = "/behind/a/prefix/";

/** 03:12:00 in UTC, and far from the browser's clock. */
export const NOW_MS = Date.UTC(2024, 0, 9, 3, 12);

export function letters(changes) {
  return { waiting: 0, from_outage: 0, oldest_waiting_ms: null, parked: 0, oldest_parked_ms: null, ...changes };
}

export function tally(changes) {
  const skips = { filtered: 0, duplicates: 1204, tombstones: 0, keyless: 0, erased: 0 };
  const deadLetters = { transient_letters: 0, permanent_letters: 0, redriven: 0, republished: 0 };
  const operators = { stored: 0, late: 0, routed: 0, timers: 0 };
  return { written: 118_450, ...skips, ...deadLetters, ...operators, cache_hits: 0, fallbacks: 0, ...changes };
}

export function stream(changes) {
  const input = "compras.autorizadas";
  const steps = [
    { kind: "dedup", name: null },
    { kind: "call", name: "risk-score" },
    { kind: "store", name: "counts" },
  ];
  const topics = { input, joined: [], outputs: ["compras.analisadas"], dead_letters: `${input}.dlq` };
  return { ...topics, steps, tally: tally(), ...changes };
}

export function task(partition, changes) {
  const progress = { lag: 0, unfinished: 0, oldest_undecided_ms: null, letters: letters() };
  return { input: "compras.autorizadas", partition, state: "running", ...progress, ...changes };
}

export function external(changes) {
  const bill = { paid: 118_450, weight: 592.25, in_doubt: 0, repeated: 0, abandoned: 0 };
  const money = { bill, spent_today: 412.5, cap_per_hour: null, cap_per_day: null, is_capped: false };
  return { name: "risk-score", breaker: "closed", calls_in_flight: 26, slots: 64, ...money, ...changes };
}

export function status(changes) {
  return {
    diagnosis: "healthy",
    sentence: "Records are decided as they come.",
    evidence: [],
    next_step: null,
    application: "antifraude-service",
    time_ms: NOW_MS,
    ready: true,
    paused: false,
    lag: 0,
    unfinished: 0,
    oldest_undecided_ms: null,
    letters: letters(),
    tally: tally(),
    streams: [stream()],
    tasks: [task(0), task(1), task(2)],
    externals: [external()],
    ...changes,
  };
}

export function streamRates(changes) {
  const rates = { written: 495, duplicates: 5, skipped: 0, letters: 0, redriven: 0, cache_hits: 0, ...changes };
  return { finished: rates.written + rates.duplicates + rates.skipped + rates.letters, ...rates };
}

export function externalRates(changes) {
  return { answered: 495, failed: 0, throttled: 0, latency_ms: 52.1, ...changes };
}

/** A point for each second from `first` to `last`, which count from `NOW_MS`. */
export function points(first, last, changes) {
  return Array.from({ length: last - first + 1 }, (_, index) => ({
    time_ms: NOW_MS + (first + index) * 1000,
    diagnosis: "healthy",
    is_outage: false,
    lag: 0,
    letters_waiting: 0,
    streams: [streamRates()],
    externals: [externalRates()],
    ...changes,
  }));
}

/** What an outage changes in a point. */
export const OUTAGE = {
  diagnosis: "provider",
  is_outage: true,
  letters_waiting: 3000,
  streams: [streamRates({ written: 0, letters: 495 })],
  externals: [externalRates({ answered: 0, failed: 2, latency_ms: null })],
};

/** Gives the instance, whose `status` and `history` a test may replace. Its `fault` takes over both routes. */
export async function serve(state) {
  const files = await readdir(PAGES);
  const instance = { status: status(), history: points(-119, 0), fault: null, ...state };

  const server = createServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, instance.url);
    const name = pathname.startsWith(PREFIX) && (pathname.slice(PREFIX.length) || "page.html");
    const send = (type, body) => response.writeHead(200, { "content-type": `${type}; charset=utf-8` }).end(body);
    response.setHeader("content-security-policy", POLICY);

    if (files.includes(name)) return send(TYPES[extname(name)], await readFile(new URL(name, PAGES)));
    if (name !== "status" && name !== "history") return response.writeHead(404).end();
    if (instance.fault) return instance.fault(response);
    const recent = instance.history.filter(({ time_ms }) => time_ms > Number(searchParams.get("since"))).slice(-600);
    send("application/json", JSON.stringify(name === "status" ? instance.status : recent));
  });

  await once(server.listen(0, "127.0.0.1"), "listening");
  instance.url = `http://127.0.0.1:${server.address().port}${PREFIX}`;
  instance.close = () => server.close().closeAllConnections();
  return instance;
}
