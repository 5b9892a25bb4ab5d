// Small views of one value. Whatever a bot or its user wrote is shown as text.

import {
  Ban,
  Check,
  Circle,
  Clock,
  LoaderCircle,
  type LucideIcon,
  Pause,
  TimerOff,
  TriangleAlert,
  X,
} from "lucide-react";
import { type ReactNode, useMemo, useState } from "react";
import { Link } from "wouter";
import { stringify } from "../api/json";
import { count, dateTime, duration, fromNow, plain, shortId, visible, words } from "./format";
import { useNow } from "./hooks";

/** A browser lays this much out at once. The rest is one click away. */
const SHOWN_CHARS_MAX = 20_000;

const LOOKS: Record<string, [tone: string, LucideIcon]> = {
  queued: ["idle", Clock],
  pending: ["idle", Clock],
  running: ["info", LoaderCircle],
  paused: ["warn", Pause],
  waiting: ["warn", Pause],
  completed: ["good", Check],
  launched: ["good", Check],
  active: ["good", Check],
  exact: ["good", Check],
  stale: ["warn", Clock],
  gap: ["warn", TriangleAlert],
  missed: ["warn", TimerOff],
  failed: ["bad", X],
  refused: ["bad", X],
  timed_out: ["bad", TimerOff],
  cancelled: ["idle", Ban],
};

export const lookOf = (status: string) => LOOKS[status] ?? (["idle", Circle] as const);

export function Status({ of }: { of: string }) {
  const [tone, Icon] = lookOf(of);
  return (
    <span className="pill" data-tone={tone} data-status={of}>
      <Icon />
      {words(of)}
    </span>
  );
}

export function StatusIcon({ of }: { of: string }) {
  const [tone, Icon] = lookOf(of);
  return (
    <span className="dot" data-tone={tone} data-status={of} role="img" aria-label={words(of)}>
      <Icon />
    </span>
  );
}

export function Tag({ tone, children }: { tone?: string; children: string }) {
  return (
    <span className="tag" data-tone={tone}>
      {visible(children)}
    </span>
  );
}

export function Tags({ of }: { of: Record<string, unknown> }) {
  return (
    <span className="tags">
      {Object.entries(of).map(([name, value]) => (
        <Tag key={name}>{`${name}=${plain(value)}`}</Tag>
      ))}
    </span>
  );
}

/** A message, whose backticks mark code. */
export function Prose({ text, strong }: { text?: string | null; strong?: boolean }) {
  if (!text) return null;
  const parts = visible(text).split(/`([^`\n]+)`/);
  return (
    <p className={strong ? "prose strong" : "prose"}>
      {parts.map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}
    </p>
  );
}

export function Time({ at }: { at: string }) {
  const now = useNow(20_000);
  return (
    <time dateTime={at} title={dateTime(at)}>
      {fromNow(Date.parse(at) - now)}
    </time>
  );
}

/** Without an end, it counts up. */
export function Elapsed({ from, to }: { from?: string | null; to?: string | null }) {
  const now = useNow(!!from && !to && 1000);
  return from ? duration((to ? Date.parse(to) : now) - Date.parse(from)) : "–";
}

export function RunLink({ id }: { id: string }) {
  return (
    <Link className="mono" href={`/runs/${id}`} title={id}>
      {shortId(id)}
    </Link>
  );
}

/** Text as it is, and anything else as JSON. */
export function Code({ value }: { value: unknown }) {
  const [isWhole, setWhole] = useState(false);
  const text = useMemo(() => (typeof value === "string" ? value : stringify(value, 2)), [value]);
  const hidden = isWhole ? 0 : text.length - SHOWN_CHARS_MAX;
  return (
    <div className="code">
      <pre>{visible(hidden > 0 ? text.slice(0, SHOWN_CHARS_MAX) : text)}</pre>
      {hidden > 0 && (
        <button type="button" onClick={() => setWhole(true)}>
          Show {count(hidden)} more characters
        </button>
      )}
    </div>
  );
}

/** An object field by field, so that its texts keep their lines. */
export function Fields({ of }: { of: unknown }) {
  const isObject = typeof of === "object" && of !== null && !Array.isArray(of);
  if (!isObject || Object.keys(of).length === 0) return <Code value={of} />;
  return (
    <dl className="fields">
      {Object.entries(of).map(([name, value]) => (
        <div key={name}>
          <dt>{visible(name)}</dt>
          <dd>
            <Code value={value} />
          </dd>
        </div>
      ))}
    </dl>
  );
}

/** Named values. Those that are absent are left out. */
export function Facts({ of }: { of: Record<string, ReactNode> }) {
  const facts = Object.entries(of).filter(([, value]) => value || value === 0);
  return (
    <dl className="facts">
      {facts.map(([name, value]) => (
        <div key={name}>
          <dt>{visible(name)}</dt>
          <dd>{typeof value === "string" ? visible(value) : value}</dd>
        </div>
      ))}
    </dl>
  );
}
