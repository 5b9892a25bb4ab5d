// The console of `botferry dev`.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { browse, browser, sees, setting } from "./browser.ts";

after(() => browser.close());

test("the printed link signs in once", async () => {
  const link = new URL(setting("CONSOLE_LINK"));
  await browse(link.origin, async (page) => {
    await page.goto(link.href);
    await sees(page, "No runs yet");
    assert.equal(page.url(), `${link.origin}/console/runs`);
  });
  await browse(
    link.origin,
    async (page) => {
      await page.goto(link.href);
      await sees(page, "That link has been used");
    },
    { expected: /status of 401/ },
  );
});
