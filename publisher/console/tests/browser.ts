// A headless Chromium that reaches only loopback, and fails a test at any error of a page.

import assert from "node:assert/strict";
import axe from "axe-core";
import { type BrowserContextOptions, chromium, type Page } from "playwright-core";

const PATIENCE_MS = 60_000;

export function setting(name: string): string {
  return process.env[name] ?? assert.fail(`${name} is not set: run the tests with tests/run`);
}

export const browser = await chromium.launch({
  executablePath: `${setting("BOTFERRY_TEST_TOOLS")}/../chromium`,
  args: ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});

/** `expected` matches the errors that the test means to cause. */
export async function browse(
  origin: string,
  visit: (page: Page) => Promise<void>,
  { expected, ...options }: BrowserContextOptions & { expected?: RegExp } = {},
) {
  const context = await browser.newContext({
    baseURL: origin,
    viewport: { width: 1360, height: 900 },
    reducedMotion: "reduce",
    ...options,
  });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const errors: string[] = [];
  page.on("console", (message) => {
    if (message.type() === "error" && !expected?.test(message.text()))
      errors.push(`${message.text()} at ${message.location().url}`);
  });
  page.on("pageerror", (error) => errors.push(`${error.stack}`));
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== origin) errors.push(`a request for ${request.url()}`);
  });
  try {
    await visit(page);
    assert.deepEqual(errors, []);
  } catch (error) {
    console.error(page.url(), errors, (await page.locator("body").innerText()).slice(0, 2000));
    throw error;
  } finally {
    await context.close();
  }
}

export async function signIn(page: Page, token: string) {
  await page.goto("/");
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Runs" }).waitFor();
}

export const click = (page: Page, name: string) =>
  page.getByRole("button", { name, exact: true }).click();
export const follow = (page: Page, name: string) =>
  page.getByRole("link", { name, exact: true }).click();
export const region = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
export const sees = (page: Pick<Page, "getByText">, text: string | RegExp) =>
  page.getByText(text).filter({ visible: true }).first().waitFor();
export const node = (page: Page, name: string, state = "") =>
  page.locator(`.node[title="${name}"]${state && `[data-state="${state}"]`}`);
export const hasStatus = (page: Page, status: string) =>
  page.locator(`.heading [data-status="${status}"]`).waitFor();

const LOOKS = [
  { name: "wide", width: 1360, height: 900, colorScheme: "light" },
  { name: "narrow", width: 390, height: 844, colorScheme: "dark" },
] as const;

/**
 * Holds what is on screen to axe's rules, wide in light and narrow in dark. If SCREENSHOTS names a
 * directory, pictures of both go there.
 */
export async function inspect(page: Page, name: string) {
  await page.getByText("Loading…").first().waitFor({ state: "detached" });
  if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe.source);
  for (const { colorScheme, width, height, name: look } of LOOKS.toReversed()) {
    await page.setViewportSize({ width, height });
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate<axe.AxeResults>(
      "axe.run({resultTypes: ['violations']})",
    );
    const serious = violations.filter(
      ({ impact }) => impact === "serious" || impact === "critical",
    );
    if (process.env.SCREENSHOTS)
      await page.screenshot({
        path: `${process.env.SCREENSHOTS}/${name}-${look}.png`,
        fullPage: true,
        caret: "initial",
      });
    assert.deepEqual(
      serious.map(
        ({ id, nodes }) => `${name}, ${look}: ${id} ${nodes[0]?.html} ${nodes[0]?.failureSummary}`,
      ),
      [],
    );
    assert.ok(
      await page.evaluate("document.documentElement.scrollWidth <= innerWidth"),
      `${name}, ${look}: it scrolls sideways`,
    );
  }
}
