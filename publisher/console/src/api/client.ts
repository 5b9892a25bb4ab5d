// The public API, typed from its OpenAPI document. The browser adds the cookie; no token is here.

import createClient from "openapi-fetch";
import { parse } from "./json";
import type { components, operations, paths } from "./schema";

export type Schemas = components["schemas"];
export type OperationId = keyof operations;

/** The most that a page of any list holds. */
export const PAGE_ITEMS_MAX = 1000;

export const api = createClient<paths>({ headers: { "Botferry-Console": "1" } });

api.use({
  async onResponse({ response }) {
    if (!response.ok || response.status === 204) return;
    const text = await response.text();
    // The client calls `json` only for a reply that has a length, which a proxy may have removed.
    const whole = new Response(null, { headers: { "Content-Length": `${text.length}` } });
    return Object.assign(whole, { json: async () => parse(text) });
  },
});

export class Refusal extends Error {
  readonly status: number;
  readonly code: string;
  readonly hint?: string | null;

  /** A proxy's refusal has a body of its own. */
  constructor(status: number, body?: Partial<Schemas["ApiError"]>) {
    super(body?.error ?? `the server answered with status ${status}`);
    this.status = status;
    this.code = body?.error_code ?? "";
    this.hint = body?.hint;
  }
}

export function isRefusal(error: unknown, code: string): boolean {
  return error instanceof Refusal && error.code === code;
}

/** Whether asking again cannot help. */
export function isFinal(error: unknown): boolean {
  return error instanceof Refusal && error.status <= 500 && error.status !== 429;
}

export async function answer<T>(
  request: Promise<{ data?: T; error?: Schemas["ApiError"]; response: Response }>,
): Promise<T> {
  const { data, error, response } = await request;
  if (!response.ok) throw new Refusal(response.status, error);
  return data as T;
}

export const ofRun = (id: string) => ({ params: { path: { id } } });
export const named = (name: string) => ({ params: { path: { name } } });
