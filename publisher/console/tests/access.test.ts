// Signing in, and what a browser is kept from.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { test } from "node:test";
import { browse, click, follow, hasStatus, inspect, sees, signIn } from "./browser.ts";
import { api, asAdmin, launch, listen, run, token, url } from "./site.ts";

const QUESTION = 'human ask:\n  instructions: "Go on?"\nworkflow w:\n  entry: ask\n  ask -> done\n';

test("a token signs in, stays out of reach, and signs out", () =>
  browse(
    url,
    async (page) => {
      const policy = (await page.goto("/console/bots"))?.headers()["content-security-policy"];
      assert.match(policy ?? "", /^default-src 'none'; script-src 'self'; style-src 'self';/);
      await page.getByLabel("Token").fill("wrong");
      await click(page, "Sign in");
      await sees(page, "the token is not valid");
      await inspect(page, "sign-in");
      await page.getByLabel("Token").fill(token);
      await click(page, "Sign in");
      await page.getByRole("heading", { name: "Bots" }).waitFor();
      const reachable =
        "[document.cookie, localStorage.length, sessionStorage.length, location.href]";
      assert.deepEqual(await page.evaluate(reachable), ["", 0, 0, `${url}/console/bots`]);

      await page.keyboard.press("Tab");
      await page.keyboard.press("Enter");
      assert.equal(await page.evaluate("document.activeElement.tagName"), "MAIN");
      await click(page, "Switch between light and dark");
      await page.reload();
      assert.equal(await page.evaluate("document.documentElement.style.colorScheme"), "dark");
      await click(page, "Sign out");
      await page.getByLabel("Token").waitFor();
      assert.equal((await page.request.get("/api/runs")).status(), 401);
    },
    { expected: /status of 401/ },
  ));

test("only files whose names hold a hash are cached", async () => {
  const page = await fetch(`${url}/console/runs/deep/link`);
  const [script = ""] = /\/console\/assets\/[^"]+\.js/.exec(await page.text()) ?? [];
  assert.equal(page.headers.get("cache-control"), "no-cache");
  assert.match((await fetch(url + script)).headers.get("cache-control") ?? "", /immutable/);
  assert.equal((await fetch(`${url}/console/assets/gone.js`)).status, 404);
});

test("a viewer is offered no change, and is signed out with its token", () =>
  browse(
    url,
    async (page) => {
      const id = await run({ source: QUESTION });
      await signIn(page, (await api("tokens", { name: "viewer", role: "view" })).token);
      const pages = await page
        .getByRole("navigation", { name: "Pages" })
        .getByRole("link")
        .allInnerTexts();
      assert.deepEqual(
        pages.map((name) => name.split("\n")[0]),
        ["Runs", "Inbox", "Bots", "Schedules"],
      );
      assert.equal(await page.getByText("Launch a run").count(), 0);
      await page.goto("/console/fleet");
      await sees(page, "your role may not open it");
      await page.goto(`/console/runs/${id}`);
      await sees(page, "Go on?");
      assert.equal(await page.getByRole("button", { name: /Answer|Cancel|Fork/ }).count(), 0);
      await api("tokens/viewer", undefined, "DELETE");
      await page.getByLabel("Token", { exact: true }).waitFor();
    },
    { expected: /status of 401|net::ERR_/ },
  ));

test("a token that is limited to a bot launches that one", () =>
  browse(url, async (page) => {
    await signIn(
      page,
      (await api("tokens", { name: "ci", role: "launch", bots: ["link-check"] })).token,
    );
    await follow(page, "Launch a run");
    await page.getByLabel("Bot").selectOption("link-check");
    assert.deepEqual(await page.getByLabel("Bot").getByRole("option").allInnerTexts(), [
      "Choose…",
      "link-check",
    ]);
    await click(page, "Launch");
    await hasStatus(page, "completed");
  }));

test("the platform's admin changes tenant", () =>
  asAdmin(async (page) => {
    const id = await launch({ bot: "link-check" });
    await api("tenants", { name: "reports" });
    await page.reload();
    await page.getByLabel("Tenant").selectOption("reports");
    await sees(page, "No runs yet");
    await page.goto(`/console/runs/${id}`);
    await page.getByRole("alert").waitFor();
    await inspect(page, "run-absent");
  }, /status of 404/));

test("a page of another origin cannot use the sign-in", () =>
  asAdmin(async (page) => {
    const id = await run({ source: QUESTION });
    // Another port is the same site, so the browser does send the cookie.
    const html = `<form method="post" action="${url}/api/runs/${id}/cancel"><button>Go</button></form>`;
    const port = await listen(
      createServer((_, reply) => reply.setHeader("Content-Type", "text/html").end(html)),
    );
    const other = await page.context().newPage();
    await other.goto(`http://127.0.0.1:${port}/`);
    await click(other, "Go");
    await sees(other, "another site cannot use a browser's sign-in");
    assert.equal((await api(`runs/${id}`)).status, "paused");
  }));
