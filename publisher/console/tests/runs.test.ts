// What people do with runs.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { test } from "node:test";
import {
  browse,
  click,
  follow,
  hasStatus,
  inspect,
  node,
  region,
  sees,
  signIn,
} from "./browser.ts";
import { api, asAdmin, catalog, launch, listen, run, speaker, store, token, url } from "./site.ts";

test("a run is launched from a form and watched live", () =>
  asAdmin(async (page) => {
    await sees(page, "No runs yet");
    await inspect(page, "runs-empty");
    const { port, line } = await speaker();
    await follow(page, "Launch a run");
    await page.getByLabel("Bot").selectOption("echo");
    await page.getByLabel("Preset").selectOption("french");
    await page.getByLabel("port").fill(`${port}`);
    await page.getByText("Labels, budget and more").click();
    await page.getByLabel("Labels").fill("team=docs");
    await click(page, "Launch");

    await node(page, "listen", "running").click();
    await node(page, "greet", "not_run").waitFor();
    (await line).write("first words\n");
    await sees(region(page, "Logs"), "first words");
    (await line).end();
    await node(page, "greet", "completed").click();
    await sees(region(page, "Input"), "bonjour");
    await sees(region(page, "Output"), "bonjour");
    await hasStatus(page, "completed");

    await page.goto("/console/runs?label=team%3Ddocs&status=failed");
    await sees(page, "No run matches");
    await page.getByLabel("Status").selectOption("completed");
    await page.getByRole("link", { name: "echo" }).waitFor();
    assert.match(page.url(), /label=team%3Ddocs&status=completed$/);
    await launch({ bot: "link-check", labels: { team: "docs" } });
    await page.getByRole("link", { name: "link-check" }).waitFor();
  }));

test("a question is answered after an edit, and each attempt keeps its own story", () =>
  asAdmin(async (page) => {
    await page.goto("/console/launch?bot=release-notes");
    await page.getByLabel("version").waitFor();
    await inspect(page, "launch");
    const id = await run({ bot: "release-notes", labels: { team: "docs", release: "2.4.0" } });
    const file = `${catalog}/release-notes/main.bot`;
    const original = readFileSync(file, "utf8");
    const edited = original
      .replace("publish -> done", "publish -> announce -> done")
      .replace("max_cost_usd: 0.25", "max_cost_usd: 0.5");
    writeFileSync(file, `${edited}\ntool announce:\n  command: "echo 'Thanks!' >> NOTES.md"\n`);

    await page.getByRole("link", { name: "Inbox" }).click();
    await sees(page, "Publish them?");
    await inspect(page, "inbox");
    await page.getByLabel("approved").selectOption("true");
    await page.getByLabel("comment").fill("Reads well");
    await click(page, "Answer");
    await click(page, "Use the new code");
    await sees(page, "Nothing waits for you");
    writeFileSync(file, original);
    assert.deepEqual((await api(`runs/${id}?wait=60s`)).outputs.approve, {
      approved: true,
      comment: "Reads well",
    });

    await page.goto(`/console/runs/${id}`);
    await node(page, "announce", "completed").waitFor();
    await sees(region(page, "Child runs"), "link-check");
    await inspect(page, "run");
    await node(page, "draft").click();
    await sees(region(page, "Conversation"), "write_file");
    await inspect(page, "run-node");

    const attempt = page.getByLabel("Attempt", { exact: true });
    await attempt.selectOption("1");
    await node(page, "approve", "waiting").waitFor();
    await node(page, "publish", "not_run").waitFor();
    assert.equal(await node(page, "announce").count(), 0);
    await sees(region(page, "Cost"), "of $0.25");
    await sees(region(page, "Tokens"), /^21,550$/);
    await follow(page, "Timeline");
    await sees(page, "draft/write_file");
    await inspect(page, "run-timeline");
    await follow(page, "Source");
    await sees(page, "version: string");
    await inspect(page, "run-source");
    await follow(page, "Logs");
    await sees(page, "found 3 changes");
    await inspect(page, "run-logs");
    assert.equal(await page.getByText("published").count(), 0);

    await follow(page, "Events");
    await attempt.selectOption("2");
    await sees(region(page, "Cost"), "of $0.50");
    await sees(region(page, "Tokens"), /^0$/);
    await sees(page, "run_completed");
    const { events } = await api(`runs/${id}/events?attempt=2`);
    const shown = await page.locator(".line .serial").allInnerTexts();
    assert.deepEqual(
      shown.map(Number),
      events.map((event: { seq: number }) => event.seq),
    );
    await inspect(page, "run-events");
    await follow(page, "Attempts");
    await sees(page, "+  publish -> announce -> done");
    await sees(page, "0.25 → 0.5");
    await inspect(page, "run-attempts");
    await follow(page, "Record");
    await sees(page, "schema_version");
    await inspect(page, "run-record");

    await follow(page, "Files");
    await region(page, "Changes in this attempt")
      .getByRole("button", { name: "latest.md" })
      .click();
    await sees(region(page, "Origin of latest.md"), "link-identity-uncertified");
    await page.getByRole("button", { name: "NOTES.md", exact: true }).first().click();
    await sees(region(page, "Origin of NOTES.md"), "Exact");
    const chain = (await page.locator(".chain > li").allInnerTexts()).join(" ");
    assert.match(
      chain,
      /Modify.*by announce.*Rename NOTES.md from draft.md.*by publish.*Create draft.md.*by draft\/write_file/s,
    );
    await inspect(page, "run-files");
    await attempt.selectOption("1");
    await click(page, "NOTES.md");
    await sees(region(page, "Origin of NOTES.md"), "Exact");

    await page.goto(`/console/runs/${id}?node=links`);
    await region(page, "Child run").getByRole("link", { name: "link-check" }).click();
    await node(page, "probe", "completed").waitFor();
    await sees(region(page, "Overview"), id.slice(-8));
    await inspect(page, "run-child");
  }, /status of 409/));

test("a run is paused, resumed, cancelled, retried and forked", () =>
  asAdmin(async (page) => {
    const [first, second] = [await speaker(), await speaker()];
    const id = await launch({ bot: "echo", vars: { port: first.port } });
    await page.goto(`/console/runs/${id}`);
    await node(page, "listen", "running").waitFor();
    await click(page, "Pause");
    await hasStatus(page, "paused");
    await click(page, "Resume");
    await hasStatus(page, "running");
    await click(page, "Cancel");
    await click(page, "Cancel the run");
    await hasStatus(page, "cancelled");

    await click(page, "Fork");
    await page.getByLabel("port").fill(`${second.port}`);
    await inspect(page, "run-fork");
    await page.getByLabel("port").press("Enter");
    (await second.line).end();
    await sees(page, "Fork of");
    await hasStatus(page, "completed");

    await page.goto(
      `/console/runs/${await run({ bot: "nightly-backup", labels: { env: "production" } })}`,
    );
    await node(page, "upload", "failed").waitFor();
    await inspect(page, "run-failed");
    await click(page, "Retry");
    await sees(page, "Retry of");

    await page.goto(`/console/runs/${await run({ bot: "release-notes", preset: "launch_day" })}`);
    await node(page, "approve", "waiting").waitFor();
    await inspect(page, "run-paused");
    await page.goto("/console/runs");
    await sees(page, "nightly-backup");
    await inspect(page, "runs");
  }));

test("a failed run resumes on mended code, and its large integers keep their digits", () =>
  asAdmin(async (page) => {
    const write = (command: string) =>
      store(
        "mended",
        `tool first:\n  command: "true"\ntool count:\n  command: |\n    ${command}\nworkflow w:\n  entry: first\n  first -> count\n  count -> done\n`,
      );
    write("exit 1");
    await page.goto(`/console/runs/${await run({ bot: "mended" })}`);
    write(`echo '{"id": 9007199254740993, "ids": [-9007199254740995, 1.5]}'`);
    await click(page, "Resume");
    await inspect(page, "run-resume");
    await page.getByRole("dialog").getByRole("button", { name: "Resume", exact: true }).click();
    await click(page, "Use the new code");
    await node(page, "count", "completed").click();
    await node(page, "first", "ran_earlier").waitFor();
    await sees(region(page, "Output"), /^9007199254740993$/);
    await sees(region(page, "Output"), "[ -9007199254740995, 1.5 ]");
  }, /status of 409/));

test("a child's question waits with its root", () =>
  asAdmin(async (page) => {
    store(
      "asker",
      'human ask:\n  instructions: "Go on?"\nworkflow w:\n  entry: ask\n  ask -> done\n',
    );
    store(
      "parent",
      'subbot inner:\n  source: "../asker/main.bot"\nworkflow w:\n  entry: inner\n  inner -> done\n',
    );
    await page.goto(`/console/runs/${await run({ bot: "parent" })}`);
    await follow(page, "asker");
    await node(page, "ask", "waiting").waitFor();
  }));

test("markup and terminal escapes appear as text, and files only download", () =>
  asAdmin(async (page) => {
    const markup = "<img src=x onerror=alert(1)>";
    const [text, shown] = [`${markup}\u001b[31m\u202e`, `${markup}␛[31m\\u202e`];
    const id = await run({ bot: "hostile", vars: { text }, labels: { note: markup } });
    await page.goto(`/console/runs/${id}`);
    await sees(region(page, "constructor asks, in hostile"), shown);
    await page.locator("svg text", { hasText: "<b>guard</b>" }).waitFor();
    await node(page, "__proto__", "completed").click();
    await region(page, "Output").getByRole("button", { name: "more characters" }).click();
    await sees(region(page, "Output"), `xxx${shown}`);
    for (const [tab, place] of [
      ["Logs", "Lines of the log"],
      ["Events", "Events in order"],
      ["Files", "Changes, oldest first"],
    ] as const) {
      await follow(page, tab);
      await sees(region(page, place), shown);
      assert.equal(await page.locator("main :is(img, b, script)").count(), 0);
    }

    const link = page.getByRole("link", { name: `Download ${shown}.html` });
    const [download] = await Promise.all([page.waitForEvent("download"), link.click()]);
    assert.match(readFileSync(await download.path(), "utf8"), /^<script>/);
    const address = (await link.getAttribute("href")) ?? "";
    await assert.rejects(page.goto(address), /Download is starting/);
    const headers = (await page.request.get(address)).headers();
    assert.deepEqual(
      [headers["x-content-type-options"], headers["content-security-policy"]],
      ["nosniff", "default-src 'none'; sandbox"],
    );
  }));

test("a dropped connection loses and repeats no event", async () => {
  const open = new Set<Socket>();
  let isCut = false;
  const proxy = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(Number(new URL(url).port), "127.0.0.1");
    for (const socket of [near, far]) open.add(socket.unref().on("error", () => {}));
    near.pipe(far).pipe(near);
  });
  const origin = `http://127.0.0.1:${await listen(proxy)}`;
  const { port, line } = await speaker();
  const id = await launch({ bot: "echo", vars: { port } });
  await browse(
    origin,
    async (page) => {
      await signIn(page, token);
      await page.goto(`/console/runs/${id}/events`);
      (await line).write("before\n");
      await sees(page, "listen: before");
      isCut = true;
      for (const socket of open) socket.destroy();
      await sees(page, "The connection is lost");
      (await line).end("meanwhile\n");
      await api(`runs/${id}?wait=60s`);
      isCut = false;
      await sees(page, "run_completed");
      await hasStatus(page, "completed");
      const { events } = await api(`runs/${id}/events`);
      const shown = await page.locator(".line .serial").allInnerTexts();
      assert.deepEqual(
        shown.map(Number),
        events.map((event: { seq: number }) => event.seq),
      );
      assert.equal(await page.getByText("The connection is lost").count(), 0);
    },
    { expected: /net::ERR_/ },
  );
});

test("a journal of many pages is shown to its last event", () =>
  asAdmin(async (page) => {
    const source =
      'compute step:\n  expr:\n    n: "1"\nworkflow w:\n  entry: step\n  step -> step as again(2600)\n  step -> done\n';
    await page.goto(`/console/runs/${await run({ source })}/events?find=run_completed`);
    await sees(page, "1 of 5,205 events");
    await page.locator('[data-seq="5205"]').waitFor();
  }));
