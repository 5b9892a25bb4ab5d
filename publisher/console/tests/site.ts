// The cluster that the Rust test has started, as a script sees it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { after } from "node:test";
import type { Page } from "playwright-core";
import { browse, browser, setting, signIn } from "./browser.ts";

export const url = setting("BOTFERRY_URL");
export const token = setting("BOTFERRY_TOKEN");
export const catalog = setting("BOTFERRY_CATALOG");

cpSync(`${import.meta.dirname}/bots`, catalog, { recursive: true });
after(() => browser.close());

export async function api(path: string, body?: object, method = body ? "POST" : "GET") {
  const response = await fetch(`${url}/api/${path}`, {
    method,
    headers: { Authorization: `Bearer ${token}` },
    body: JSON.stringify(body),
  });
  const text = await response.text();
  assert.ok(response.ok, text);
  return JSON.parse(text || "null");
}

/** Puts a bot of one file into the catalog. */
export function store(name: string, source: string) {
  mkdirSync(`${catalog}/${name}`, { recursive: true });
  writeFileSync(`${catalog}/${name}/main.bot`, source);
}

export async function launch(request: object): Promise<string> {
  return (await api("runs", request)).run_id;
}

/** Returns once the run has paused or ended. */
export async function run(request: object): Promise<string> {
  const id = await launch(request);
  await api(`runs/${id}?wait=60s`);
  return id;
}

export function asAdmin(visit: (page: Page) => Promise<void>, expected?: RegExp) {
  return browse(url, (page) => signIn(page, token).then(() => visit(page)), { expected });
}

export async function listen(server: Server): Promise<number> {
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return (server.address() as AddressInfo).port;
}

/** What a run of the bot `echo` connects to. */
export async function speaker() {
  const server = createServer((socket) => socket.unref().on("error", () => {}));
  const line = once(server, "connection").then(([socket]) => socket as Socket);
  return { port: await listen(server), line };
}
