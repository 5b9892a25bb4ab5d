// For the benchmark: `measure.ts RUN NODE TEXT ROUNDS` prints the milliseconds of each round, from
// asking for a run's page with an empty cache until it has the whole journal and a click on NODE has
// shown TEXT.

import { browse, browser, node, region, sees, setting } from "./browser.ts";

const [id, name = "", text = "", rounds] = process.argv.slice(2);
for (let round = 0; round < Number(rounds); round++) {
  await browse(setting("BOTFERRY_URL"), async (page) => {
    const headers = {
      Authorization: `Bearer ${setting("BOTFERRY_TOKEN")}`,
      "Botferry-Console": "1",
      Origin: setting("BOTFERRY_URL"),
    };
    await page.request.post("/api/sign-in", { headers });
    const began = performance.now();
    await page.goto(`/console/runs/${id}`, { waitUntil: "commit" });
    const appears = (selector: string) =>
      page.waitForFunction((it) => document.querySelector(it), selector);
    await appears('.node[title="done"][data-state="completed"]');
    await node(page, name).dispatchEvent("click");
    await appears('[aria-label="Output"]');
    console.log(performance.now() - began);
    await sees(region(page, name), text);
  });
}
await browser.close();
