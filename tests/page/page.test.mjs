import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtemp, readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { VIEWS, assertSoundInEveryView, launch, waitForDiagnosis, watchedPage } from "./browser.mjs";
import { NOW_MS, OUTAGE, external, externalRates, letters, points, serve } from "./fixture.mjs";
import { status, stream, streamRates, tally, task } from "./fixture.mjs";

const AFTER_AN_OUTAGE = [...points(-119, -60), ...points(-59, -48, OUTAGE), ...points(-47, 0)];
const STARTING = { diagnosis: "restoring", application: "", ready: false, streams: [], tasks: [], externals: [] };

let browser;

/** Runs `check` on the page of an instance in that state. No test may leave an error or a request elsewhere. */
function pageTest(name, { browserOptions, ...state }, check) {
  test(name, async (context) => {
    const instance = await serve(state);
    context.after(instance.close);
    const options = { timezoneId: "UTC", ...browserOptions };
    const { page, problems } = await watchedPage(browser, instance.url, options);
    context.after(() => page.close());
    await page.goto(instance.url);
    await waitForDiagnosis(page, instance.fault ? "no-answer" : instance.status.diagnosis);

    let hadFault = Boolean(instance.fault);
    const fail = (fault) => {
      hadFault = true;
      instance.fault = fault;
    };
    const text = async (selector) => (await page.locator(selector).first().innerText()).replace(/\s+/g, " ");
    const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
    await check({ page, instance, fail, text, sees });

    // The browser itself logs each request that fails.
    const isExpected = (problem) => hadFault && problem.startsWith("console: Failed to load resource");
    assert.deepEqual(problems.filter((problem) => !isExpected(problem)), []);
  });
}

// Most of a test's time is spent waiting for the next poll.
describe("the status page", { concurrency: 4 }, () => {
  before(async () => (browser = await launch()));
  after(() => browser?.close());

  pageTest("names each diagnosis, and explains it", {}, async ({ page, instance, text }) => {
    const names = {
      provider: "Provider",
      capacity: "Capacity",
      kafka: "Kafka",
      restoring: "Restoring",
      "bad-input": "Bad input",
      paused: "Paused",
      healthy: "Healthy",
    };
    for (const [diagnosis, name] of Object.entries(names)) {
      const next_step = diagnosis === "healthy" ? null : `Run \`mend ${diagnosis}\`, with a \` to spare.`;
      instance.status = status({ diagnosis, sentence: `It is ${diagnosis}.`, evidence: ["One.", "Two."], next_step });
      await waitForDiagnosis(page, diagnosis);
      assert.equal(await page.title(), `${name} · antifraude-service`);
      const ending = next_step ? ` Next step Run mend ${diagnosis}, with a \` to spare.` : "";
      assert.equal(await text(".verdict"), `${name} It is ${diagnosis}. One. Two.${ending}`);
      assert.deepEqual(await page.locator(".verdict code").allInnerTexts(), next_step ? [`mend ${diagnosis}`] : []);
      await assertSoundInEveryView(page);
    }
  });

  pageTest("says that a hung instance does not answer, and asks once at a time", {}, async (tools) => {
    const { page, fail, text } = tools;
    const unanswered = new Set();
    let most = 0;
    page.on("request", (request) => (most = Math.max(most, unanswered.add(request).size)));
    page.on("response", (response) => unanswered.delete(response.request()));
    page.on("requestfailed", (request) => unanswered.delete(request));
    fail(() => {});
    await waitForDiagnosis(page, "no-answer");
    assert.match(await text("#evidence"), /No answer came within 4 s/);
    assert.ok(most <= 1, `${most} requests overlapped`);
  });

  pageTest("keeps its charts through a restart, and marks the gap", { history: AFTER_AN_OUTAGE }, async (tools) => {
    const { page, instance, fail, text, sees } = tools;
    fail((response) => response.destroy());
    await waitForDiagnosis(page, "no-answer");
    assert.match(await text("#sentence"), /does not answer\. The data below is \d+ m?s old, from 03:12:00/);
    assert.doesNotMatch((await page.title()) + (await text("body")), /healthy|500\/s/i);
    await assertSoundInEveryView(page);

    Object.assign(instance, { fault: null, status: status({ ...STARTING, time_ms: NOW_MS + 8000 }), history: [] });
    await waitForDiagnosis(page, "restoring");
    assert.equal(await page.locator("figure:visible").count(), 5);

    Object.assign(instance, { status: status({ time_ms: NOW_MS + 12_000 }), history: points(10, 12) });
    await sees("#bands", "No data 03:12:00 to 03:12:10");
    await waitForDiagnosis(page, "healthy");
    const chart = page.locator("figure").first();
    assert.deepEqual(await chart.locator(".band text").allTextContents(), ["Outage 12 s", "No data 10 s"]);
    assert.equal((await chart.locator(".plot .line").first().getAttribute("d")).match(/M/g).length, 2);
  });

  const withALatePoint = { history: [...points(-30, -11), ...points(-9, 0)] };
  pageTest("takes 2 s without a point for a gap only if it went unanswered", withALatePoint, async (tools) => {
    const { page, instance, fail, text } = tools;
    fail((response) => response.destroy());
    await waitForDiagnosis(page, "no-answer");
    Object.assign(instance, { fault: null, status: status({ time_ms: NOW_MS + 2000 }), history: points(2, 2) });
    await waitForDiagnosis(page, "healthy");
    assert.equal(await text("#bands"), "No data 03:12:00 to 03:12:02");
  });

  const badGateway = (response) => response.writeHead(502).end();
  pageTest("says so if it never had a status", { fault: badGateway }, async ({ page, fail, text, sees }) => {
    assert.match(await text("#evidence"), /HTTP 502/);
    await assertSoundInEveryView(page);
    fail((response) => response.end("{}"));
    await sees("#evidence", "The answer was not a status.");
  });

  pageTest("shows an instance that has not started", { status: status(STARTING), history: [] }, async (tools) => {
    const { page, instance, sees } = tools;
    assert.equal(await page.locator("section:visible").count(), 1);
    await assertSoundInEveryView(page);
    instance.status = status({ tasks: [] });
    await sees("#partitions", "no partitions");
    await assertSoundInEveryView(page);
  });

  const markup = `<img src=x onerror=alert(1)></svg><script>alert(2)</script>"'&amp;${"w".repeat(200)}`;
  const hostile = status({
    application: markup,
    sentence: markup,
    evidence: [markup],
    next_step: `\`${markup}\``,
    streams: [
      stream({ input: markup, outputs: [markup], dead_letters: markup, steps: [{ kind: "call", name: markup }] }),
      stream({ steps: [{ kind: markup, name: markup }] }),
    ],
    tasks: [task(0, { input: markup })],
    externals: [external({ name: markup })],
  });
  pageTest("shows markup in names as text", { status: hostile }, async ({ page, text }) => {
    assert.equal(await page.locator("body img, body script").count(), 0);
    for (const part of ["h1", "#sentence", "#evidence", "code", "#topology", "#charts", "#partitions", "#money"]) {
      assert.ok((await text(part)).includes(markup), part);
    }
    await assertSoundInEveryView(page);
  });

  const joining = status({
    streams: [
      stream({ joined: ["cards"], outputs: ["approved", "flagged"], tally: tally({ late: 3 }) }),
      stream({ outputs: [] }),
    ],
  });
  pageTest("names every topic of a stream, and its late records", { status: joining }, async ({ page, text }) => {
    assert.match(await text("#topology"), /cards.*approved\s*flagged.*3 late.*no output topic/is);
    await assertSoundInEveryView(page);
  });

  const withoutExternal = {
    status: status({ streams: [stream({ steps: [] })], externals: [] }),
    history: points(-5, 0, { externals: [] }),
  };
  pageTest("has no provider and no money without an external", withoutExternal, async ({ page, text }) => {
    const titles = await page.locator("figure h3").allInnerTexts();
    assert.deepEqual(titles, ["Records a second", "Lag", "Dead letters waiting"]);
    assert.equal(await text("#charts-title"), "Last 1 min");
    assert.doesNotMatch(await text("body"), /Money|Breaker|Calls saved/);
    await assertSoundInEveryView(page);
  });

  const twoOfEach = {
    status: status({
      letters: letters({ waiting: 7, from_outage: 6, oldest_waiting_ms: 90_000, parked: 2, oldest_parked_ms: 72e5 }),
      streams: [stream(), stream({ input: "refunds", steps: [{ kind: "call", name: "summary" }] })],
      tasks: [task(0, { lag: 11 }), task(0, { input: "refunds", lag: 22, letters: letters({ waiting: 7 }) })],
      externals: [
        external({ name: "summary", breaker: "open", spent_today: 0.0042, cap_per_day: 900, is_capped: true }),
        external(),
      ],
    }),
    history: points(-599, 0, {
      streams: [streamRates(), streamRates({ written: 70, duplicates: 0, letters: 3, redriven: 30 })],
      externals: [externalRates({ latency_ms: 1800, failed: 1, throttled: 2 }), externalRates()],
    }),
  };
  pageTest("gives each stream and external its own figures", twoOfEach, async ({ page, text }) => {
    assert.match(await text(".stream"), /Lag 11 500\/s read .* Breaker closed In flight 26 of 64 Latency 52 ms/);
    const refunds = await text(".stream:nth-child(2)");
    assert.match(refunds, /Lag 22 43\/s read .* Breaker open At its cap .* Latency 1,800 ms Errors 3\/s/);
    assert.match(refunds, /70\/s written .* 3\/s failed 30\/s redriven .* Waiting 7/);
    assert.match(await text(".legend"), /^Written 565 /);
    assert.equal(await text("#charts-title"), "Last 10 min");
    assert.equal(await page.locator("figure").count(), 7);
    assert.match(await text("#letters"), /^Waiting 7 .* 1 min 30 s .* outage 6 .* Parked 2 .* 2 h$/);
    assert.match(await text("#money"), /^summary At its cap.* cap: 900 a day Spent today 0.0042 .* risk-score No cap/);
    await assertSoundInEveryView(page);
  });

  const thousand = Array.from({ length: 1000 }, (_, partition) => task(partition, { lag: partition }));
  const crowded = status({ tasks: thousand.with(3, task(3, { state: "restoring" })) });
  pageTest("lists the worst of 1,000 partitions, and all on request", { status: crowded }, async (tools) => {
    const { page, instance, sees } = tools;
    const partitions = page.locator("tbody th");
    assert.equal(await partitions.count(), 20);
    assert.deepEqual((await partitions.allInnerTexts()).slice(0, 3), ["3", "999", "998"]);
    await assertSoundInEveryView(page);

    await page.getByText("Show all 1,000").press("Enter");
    instance.status = status({ tasks: thousand.with(5, task(5, { lag: 123_456 })) });
    await sees("tbody tr:first-child", "123,456");
    assert.equal(await partitions.count(), 1000);
    await page.keyboard.press("Enter");
    assert.equal(await partitions.count(), 20, "the button kept the focus");
  });

  const lagging = (lag) => status({ diagnosis: "capacity", sentence: `Lag is ${lag}.`, evidence: [`${lag} wait.`] });
  pageTest("keeps a selection until the diagnosis changes", { status: lagging(10) }, async (tools) => {
    const { page, instance, text, sees } = tools;
    await page.locator("#sentence").selectText();
    instance.status = lagging(20);
    await sees("#evidence", "20 wait.");
    assert.equal(await page.evaluate(() => getSelection().toString()), "Lag is 10.");
    assert.ok(await page.locator("#held").isVisible());

    instance.status = status({ diagnosis: "kafka", sentence: "Commits fail." });
    await waitForDiagnosis(page, "kafka");
    assert.equal(await text("#sentence"), "Commits fail.");
  });

  const onAPhone = {
    history: AFTER_AN_OUTAGE,
    browserOptions: { ...VIEWS.phone, hasTouch: true, timezoneId: "America/Sao_Paulo" },
  };
  pageTest("gives a moment's values and local time to a mouse, a finger and keys", onAPhone, async (tools) => {
    const { page, text, sees } = tools;
    assert.equal(await text("#bands"), "Outage 00:11:00 to 00:11:12");
    const plot = page.locator(".plot").first();
    const band = await plot.locator(".band rect").boundingBox();
    const position = { x: band.x + band.width / 2 - (await plot.boundingBox()).x, y: 60 };

    await plot.hover({ position });
    await sees(".legend", /Written 0.*Dead letters 495/);
    await page.mouse.move(0, 0);
    await sees(".legend", /Written 495.*Dead letters 0/);

    await plot.tap({ position });
    await sees(".cursor text", "00:11:06");
    await sees(".legend", "Letters 3,000");
    await page.locator("#charts").press("ArrowRight");
    await sees(".cursor text", "00:11:07");
  });

  test("look.mjs prints the page and saves its pictures", async (context) => {
    const history = [...points(-60, -5), ...points(-4, 0, OUTAGE)];
    const instance = await serve({ status: status({ diagnosis: "provider" }), history });
    context.after(instance.close);
    const folder = await mkdtemp(join(tmpdir(), "umavez-page-"));
    context.after(() => rm(folder, { recursive: true }));

    const script = fileURLToPath(new URL("look.mjs", import.meta.url));
    const { stdout } = await promisify(execFile)(process.execPath, [script, instance.url, "provider", folder]);
    assert.match(stdout, /Provider[^]*Outage 5 s/);
    assert.deepEqual((await readdir(folder)).sort(), ["dark.png", "light.png", "phone.png"]);
  });
});
