// What stands in for content: while it loads, when there is none, and when it fails.

import type { UseQueryResult } from "@tanstack/react-query";
import {
  CircleAlert,
  CircleCheck,
  Info,
  type LucideIcon,
  SearchX,
  TriangleAlert,
} from "lucide-react";
import { Component, type ReactNode } from "react";
import { Refusal } from "../api/client";
import { visible } from "./format";
import { Prose } from "./values";

const ICONS = { info: Info, good: CircleCheck, warn: TriangleAlert, bad: CircleAlert };

export function Notice({
  tone,
  title,
  children,
}: {
  tone: keyof typeof ICONS;
  title?: string;
  children?: ReactNode;
}) {
  const Icon = ICONS[tone];
  return (
    <div className="notice" data-tone={tone} role={tone === "bad" ? "alert" : "status"}>
      <Icon />
      <div className="grow stack tight">
        {title && <strong>{visible(title)}</strong>}
        {children}
      </div>
    </div>
  );
}

export function Problem({ error, children }: { error: Error | null; children?: ReactNode }) {
  if (!error) return null;
  const isRefusal = error instanceof Refusal;
  return (
    <Notice tone="bad">
      <Prose strong text={isRefusal ? error.message : "The publisher does not answer"} />
      {children || <Prose text={isRefusal ? error.hint : "Check the connection, and try again."} />}
    </Notice>
  );
}

export function Waiting() {
  return (
    <div className="empty waiting" role="status">
      Loading…
    </div>
  );
}

export function Empty({
  icon: Icon = SearchX,
  title,
  children,
}: {
  icon?: LucideIcon;
  title: string;
  children?: ReactNode;
}) {
  return (
    <div className="empty">
      <Icon />
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

/** What was read last stays on screen while a refresh fails, under a notice unless `quiet`. */
export function Loaded<T>({
  query,
  quiet,
  children,
}: {
  query: Pick<UseQueryResult<T>, "data" | "error"> & { refetch: () => unknown };
  quiet?: boolean;
  children: (data: T) => ReactNode;
}) {
  const { data, error } = query;
  return (
    <>
      {error && !(quiet && data) && (
        <div className="failure stack tight">
          <Problem error={error} />
          <button type="button" onClick={() => query.refetch()}>
            Try again
          </button>
        </div>
      )}
      {data === undefined ? !error && <Waiting /> : children(data)}
    </>
  );
}

export class Boundary extends Component<{ children: ReactNode }, { error?: unknown }> {
  state: { error?: unknown } = {};

  static getDerivedStateFromError(error: unknown) {
    return { error };
  }

  render() {
    if (!this.state.error) return this.props.children;
    return (
      <div className="failure">
        <Notice tone="bad" title="This part of the console has failed">
          <Prose text={`${this.state.error}. If the publisher was upgraded, reload the page.`} />
        </Notice>
      </div>
    );
  }
}
