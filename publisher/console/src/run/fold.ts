// From events to what happened, within one attempt or the whole run.
//
// An attempt's events run from its opening `seq` to just before the next attempt's, so clocks play
// no part. It has the operations that ended within it, and those that were open at its end.

import type { Schemas } from "../api/client";
import type { Event } from "./journal";

export interface Operation {
  /** Of its first event. */
  seq: number;
  node: string;
  kind: string;
  status: Schemas["OperationStatus"];
  startedAt: string;
  given?: Schemas["Given"];
  end?: Schemas["Event_operation_ended"];
  childId?: string;
  /** Whether it changed files, and whether the origin of all is known. */
  files?: "recorded" | "gap";
}

export interface Story {
  events: Event[];
  operations: Operation[];
  /** Without the steps of agents, which are named `NODE/STEP`. */
  byNode: Map<string, Operation[]>;
  /** Nodes that ended in an earlier attempt, or in the run that this one continues. */
  earlier: Set<string>;
  childIds: string[];
  hasCompleted: boolean;
}

export const isStep = (operation: Operation) => ["turn", "tool_call"].includes(operation.kind);

export function fold(
  run: Schemas["RunDetail"],
  journal: Event[],
  first: number,
  next: number,
): Story {
  const events: Event[] = [];
  const all: Operation[] = [];
  const byKey = new Map<string, Operation>();
  const childIds = new Set<string>();
  let isRunning = false;
  const begin = (
    { node, kind, key }: Schemas["Event_operation_started"]["data"],
    seq: number,
    startedAt: string,
  ) => {
    const operation: Operation = { seq, node, kind, startedAt, status: "running" };
    all.push(operation);
    byKey.set(key, operation);
    return operation;
  };
  for (const event of journal) {
    if (event.seq >= next) break;
    if (event.seq >= first) events.push(event);
    if (event.type.startsWith("run_"))
      isRunning = ["run_started", "run_resumed"].includes(event.type);
    switch (event.type) {
      case "operation_started":
        begin(event.data, event.seq, event.at);
        break;
      case "operation_input":
        Object.assign(byKey.get(event.data.key) ?? {}, { given: event.data });
        break;
      case "operation_ended": {
        const open = byKey.get(event.data.key);
        const operation =
          open && !open.end ? open : begin(event.data, event.seq, event.data.started_at);
        operation.end = event;
        operation.status = event.data.status;
        break;
      }
      case "child_started":
        Object.assign(all.findLast((it) => it.kind === "subbot" && !it.childId && !it.end) ?? {}, {
          childId: event.data.child_run_id,
        });
        break;
      case "file_provenance":
      case "file_provenance_gap":
        for (const operation of event.data.cause.operations.flatMap(
          ({ key }) => byKey.get(key) ?? [],
        )) {
          operation.files =
            event.type === "file_provenance" ? (operation.files ?? "recorded") : "gap";
        }
    }
    if ("child_run_id" in event.data && event.seq >= first)
      childIds.add(event.data.child_run_id as string);
  }
  const isEarlier = (operation: Operation) => !!operation.end && operation.end.seq < first;
  const operations = all.filter((operation) => !isEarlier(operation));
  const relation = run.lineage?.relation;
  // Only a root's journal tells of pauses.
  if (relation === "delegation") isRunning = run.status === "running";
  if (!isRunning || next < Infinity) {
    for (const operation of operations) if (!operation.end) operation.status = "waiting";
  }
  const earlier = new Set(all.filter(isEarlier).map((operation) => operation.node));
  // What a run took over with another's checkpoint is in its outputs, and not in its journal.
  if (relation && relation !== "delegation" && relation !== "replay") {
    const own = new Set(journal.map(({ data }) => "node" in data && data.node));
    for (const node of Object.keys(run.outputs ?? {})) if (!own.has(node)) earlier.add(node);
  }
  return {
    events,
    operations,
    byNode: Map.groupBy(
      operations.filter((it) => !isStep(it)),
      (it) => it.node,
    ),
    earlier,
    childIds: [...childIds],
    hasCompleted: events.some((event) => event.type === "run_completed"),
  };
}

/** The operation that stands for a node: one that is open, or else its latest. */
export function foremost(operations: Operation[] = []): Operation | undefined {
  return operations.find((operation) => !operation.end) ?? operations.at(-1);
}

export type Line = Schemas["Log"] & { at: string };

/** A process's output comes in pieces that may end within a line. */
export function linesOf(events: Event[]): Line[] {
  const lines: Line[] = [];
  const unfinished = new Map<string, Line>();
  for (const event of events) {
    if (event.type === "operation_started") {
      for (const stream of ["stdout", "stderr"]) unfinished.delete(`${stream} ${event.data.node}`);
    }
    if (event.type !== "log") continue;
    const { stream, text } = event.data;
    const source = `${stream} ${event.data.node}`;
    const parts = text.split(/\r?\n/);
    for (const [index, part] of parts.entries()) {
      const isLast = index === parts.length - 1;
      if (isLast && !part) break;
      let line = unfinished.get(source);
      if (!line) {
        line = { ...event.data, text: "", at: event.at };
        lines.push(line);
      }
      line.text += part;
      if (isLast && stream.startsWith("std")) unfinished.set(source, line);
      else unfinished.delete(source);
    }
  }
  return lines;
}
