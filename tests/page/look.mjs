// Looks at the page of a running instance: waits for a diagnosis, checks the page, and prints its text.
// With a folder, it also saves light.png, dark.png and phone.png there.

import assert from "node:assert/strict";
import { join } from "node:path";
import { PATIENCE_MS, VIEWS, assertSound, launch, show, watchedPage } from "./browser.mjs";

const [url, diagnosis, folder] = process.argv.slice(2);
if (!url || !diagnosis) {
  console.error("usage: node look.mjs URL DIAGNOSIS [FOLDER]");
  process.exit(2);
}

/** Runs in the page. It then stops the polling, so that the checks see that moment even if the instance moves on. */
function freezeOnceShown({ selector, patienceMs }) {
  return new Promise((resolve, reject) => {
    const check = () => {
      if (!document.querySelector(selector)) return;
      window.fetch = () => new Promise(() => {});
      resolve();
    };
    new MutationObserver(check).observe(document, { attributes: true, childList: true, subtree: true });
    setTimeout(() => reject(new Error(`the page never showed ${selector}`)), patienceMs);
    check();
  });
}

async function look(page) {
  const selector = `body[data-diagnosis="${diagnosis}"] ${diagnosis === "provider" ? ".band.outage text" : ""}`;
  await page.goto(url);
  try {
    await page.evaluate(freezeOnceShown, { selector, patienceMs: PATIENCE_MS });
  } finally {
    console.log(await page.locator("body").innerText());
  }
  for (const [name, view] of Object.entries(VIEWS)) {
    await show(page, view);
    if (folder) await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true });
    await assertSound(page, view);
  }
}

const browser = await launch();
try {
  const { page, problems } = await watchedPage(browser, url);
  await look(page).catch((error) => problems.push(error.message));
  assert.deepEqual(problems, []);
} finally {
  await browser.close();
}
