// Values as people read them.

import type { Schemas } from "../api/client";
import { stringify } from "../api/json";

/** Control characters but tab and line ends, and the marks that reorder text. */
const INVISIBLE = /(?![\t\n]|\r\n)[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

/** React keeps markup as text. This does the same for what would hide or disguise text. */
export function visible(text: string): string {
  return text.replace(INVISIBLE, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x20
      ? String.fromCharCode(0x2400 + code)
      : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

export function plain(value: unknown): string {
  return typeof value === "string" ? value : stringify(value);
}

export function words(name: string): string {
  return name.charAt(0).toUpperCase() + name.slice(1).replace(/[_-]/g, " ");
}

/** Ids start with the time, so their ends tell them apart. */
export const shortId = (id: string) => id.slice(-8);
export const shortDigest = (digest: string) => digest.replace("sha256:", "").slice(0, 12);

const counter = new Intl.NumberFormat("en");
export const count = (number: number) => counter.format(number);
export const some = (number: number, noun: string) =>
  `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function bytes(size: number): string {
  if (size < 1024) return `${size} B`;
  return size < 1 << 20
    ? `${(size / 1024).toFixed(1)} KiB`
    : `${(size / (1 << 20)).toFixed(1)} MiB`;
}

export const dollars = (amount: number) =>
  `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`;

/** A cost that nobody reported is unknown, and never zero. */
export function cost(usage?: Schemas["Tally"]): string {
  if (usage?.unpriced_reports)
    return usage.known_cost_usd ? `≥ ${dollars(usage.known_cost_usd)}` : "Unknown";
  return usage?.tokens || usage?.known_cost_usd ? dollars(usage.known_cost_usd ?? 0) : "–";
}

export function duration(milliseconds: number): string {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 1) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

const relative = new Intl.RelativeTimeFormat("en");
const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
] as const;

export function fromNow(milliseconds: number): string {
  const unit = UNITS.find(([, length]) => Math.abs(milliseconds) >= length);
  if (unit) return relative.format(Math.trunc(milliseconds / unit[1]), unit[0]);
  return milliseconds > 5000 ? "within a minute" : "just now";
}

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
export const dateTime = (at: string) => dates.format(new Date(at));
export const timeOfDay = (at: string) => clock.format(new Date(at));

/** A budget by the names that a launch uses, with each cap as text. */
export function caps(budget: Record<string, unknown> = {}): Record<string, string> {
  const text = (cap: unknown) => {
    if (typeof cap !== "object" || cap === null) return plain(cap);
    return "millis" in cap ? duration(Number(cap.millis)) : Object.values(cap).join();
  };
  return Object.fromEntries(Object.entries(budget).map(([name, cap]) => [name, text(cap)]));
}
