// Opens the page in Chromium, and checks what must hold whatever it shows.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export const PATIENCE_MS = 60_000;

export const VIEWS = {
  light: { colorScheme: "light", viewport: { width: 1200, height: 800 } },
  dark: { colorScheme: "dark", viewport: { width: 1200, height: 800 } },
  phone: { colorScheme: "light", viewport: { width: 360, height: 740 } },
};

function findChromium() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const candidates = ["chromium", "chromium-browser"].flatMap((name) => folders.map((folder) => join(folder, name)));
  const path = process.env.CHROMIUM || candidates.find((candidate) => existsSync(candidate));
  assert.ok(path, "Chromium is not on PATH: install it, or set CHROMIUM to its path");
  return path;
}

export function launch() {
  return chromium.launch({
    executablePath: findChromium(),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });
}

/** Gives a page, and a list that collects its errors and its requests to anywhere but under `url`. */
export async function watchedPage(browser, url, options = {}) {
  const page = await browser.newPage({ ...VIEWS.light, ...options });
  const home = new URL(".", url).href;
  const problems = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => problems.push(`exception: ${error.stack}`));
  page.on("console", (message) => message.type() === "error" && problems.push(`console: ${message.text()}`));
  page.on("request", (request) => request.url().startsWith(home) || problems.push(`request: ${request.url()}`));
  return { page, problems };
}

export async function waitForDiagnosis(page, diagnosis) {
  await page.locator(`body[data-diagnosis="${diagnosis}"]`).waitFor();
}

export async function show(page, { colorScheme, viewport }) {
  await page.emulateMedia({ colorScheme });
  await page.setViewportSize(viewport);
  // The page hears of its new size, and redraws its charts, with the next frame.
  await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(resolve)));
}

export async function assertSound(page, { colorScheme }) {
  const seen = await page.evaluate(() => ({
    title: document.title,
    name: document.getElementById("diagnosis-name").textContent,
    text: document.body.innerText,
    drawings: [...document.querySelectorAll("svg")].map((drawing) => drawing.outerHTML).join(""),
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    background: getComputedStyle(document.body).backgroundColor,
  }));
  assert.ok(seen.title.startsWith(seen.name), `the title, "${seen.title}", lacks the diagnosis`);
  assert.doesNotMatch(seen.text + seen.drawings, /\b(undefined|null)\b|NaN|Infinity|\[object /);
  assert.equal(seen.overflow, 0, "the page scrolls sideways");
  const isDark = seen.background.match(/\d+/g).every((channel) => channel < 128);
  assert.equal(isDark, colorScheme === "dark", `the background is ${seen.background} in ${colorScheme}`);
}

export async function assertSoundInEveryView(page) {
  for (const view of Object.values(VIEWS)) {
    await show(page, view);
    await assertSound(page, view);
  }
}
