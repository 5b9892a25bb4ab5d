// The pages for operators. The cluster has a canary of epoch 1, and a dead letter.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { click, follow, inspect, region, sees, setting } from "./browser.ts";
import { api, asAdmin, catalog } from "./site.ts";

test("a bot shows its tier and versions, and rolls back", () =>
  asAdmin(async (page) => {
    for (const note of ["first", "second"]) {
      writeFileSync(`${catalog}/release-notes/README.md`, note);
      execFileSync(setting("BOTFERRY_PROGRAM"), ["bots", "push", `${catalog}/release-notes`]);
    }
    await follow(page, "Bots");
    await sees(page.getByRole("row", { name: "release-notes" }), /^team$/);
    await inspect(page, "bots");
    await follow(page, "release-notes");
    await sees(page, "audience=customers");
    await inspect(page, "bot");
    await click(page, "Make current");
    await click(page, "Make it current");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    assert.equal((await api("bots/release-notes")).version, 1);
  }));

test("a schedule shows its next times and its occurrences", () =>
  asAdmin(async (page) => {
    await api("schedules", {
      name: "weekly-links",
      cron: "0 6 * * 1",
      time_zone: "Europe/Paris",
      launch: { bot: "link-check" },
    });
    await follow(page, "Schedules");
    await sees(page, "Europe/Paris");
    await inspect(page, "schedules");
    await follow(page, "weekly-links");
    await region(page, "Next times").getByRole("row").nth(5).waitFor();
    await click(page, "Run now");
    await region(page, "Occurrences").getByRole("link").waitFor();
    await inspect(page, "schedule");
    await click(page, "Pause");
    await sees(page, "Next times, once resumed");
  }));

test("a dead letter is read and dropped", () =>
  asAdmin(async (page) => {
    await follow(page, "Dead letters");
    await page.getByRole("checkbox").check();
    await inspect(page, "dead-letters");
    await page.getByRole("button", { name: "malformed" }).click();
    await sees(page, "<b>garbage</b>");
    await page.keyboard.press("Escape");
    await click(page, "Replay");
    await sees(page, "Refused: 1");
    await click(page, "Choose all");
    await click(page, "Drop");
    await click(page, "Drop for good");
    await sees(page, "No dead letters");
  }));

test("an epoch is promoted, and the audit log says so", () =>
  asAdmin(async (page) => {
    await follow(page, "Fleet");
    await sees(page, "botferry rollout promote 1");
    await region(page, "Throughput").locator("canvas").waitFor();
    await inspect(page, "fleet");
    await click(page, "Promote epoch 1…");
    await sees(page, "covered");
    await inspect(page, "promote");
    await page.getByLabel("The mark never falls").check();
    await click(page, "Promote");
    await sees(region(page, "Mark"), "Epoch 1");
    await sees(region(page, "Processes"), "retired");
    assert.equal((await api("rollout")).mark, 1);

    await follow(page, "Audit log");
    await sees(page, "schedule.created");
    await inspect(page, "audit");
    await page.getByLabel("Action").fill("rollout.promoted");
    await page.getByText("schedule.created").waitFor({ state: "detached" });
    await sees(page, "rollout.promoted");
  }));
