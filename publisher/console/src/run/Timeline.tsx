// Every operation as a bar on one axis of time, with the steps of agents below their nodes.

import { ChartNoAxesGantt } from "lucide-react";
import { duration, visible } from "../ui/format";
import { useAddress, useNow } from "../ui/hooks";
import { LongList } from "../ui/lists";
import { Empty } from "../ui/states";
import { lookOf, StatusIcon, Tag } from "../ui/values";
import { isStep, type Operation } from "./fold";
import { NodePanel } from "./NodePanel";
import type { View } from "./view";

const TICKS = [0, 0.5, 1];

export function Timeline(view: View) {
  const { operations, events, byNode } = view.story;
  const address = useAddress();
  const node = address.get("node");
  const isLive = operations.some((operation) => operation.status === "running");
  const now = useNow(isLive && 500);
  const [first, last] = [events[0], events.at(-1)];
  if (!first || !last || operations.length === 0) {
    return (
      <div className="card">
        <Empty icon={ChartNoAxesGantt} title="No operation has begun" />
      </div>
    );
  }
  const from = Date.parse(first.at);
  const to = Math.max(from + 1, Date.parse(last.at), isLive ? now : 0);
  const choose = (operation: Operation) => {
    const name = operation.node.split("/")[0] ?? "";
    const whole = byNode.get(name)?.findLast(({ seq }) => seq <= operation.seq);
    address.set({ node: name, operation: `${whole?.seq}` }, true);
  };
  const row = (operation: Operation) => {
    const [start, end] = [
      Date.parse(operation.startedAt),
      operation.end ? Date.parse(operation.end.at) : to,
    ];
    const share = (time: number) => `${(100 * Math.max(0, time - from)) / (to - from)}%`;
    return (
      <button
        type="button"
        className="span"
        data-step={isStep(operation)}
        aria-pressed={!!node && address.get("operation") === `${operation.seq}`}
        onClick={() => choose(operation)}
      >
        <span className="row">
          <StatusIcon of={operation.status} />
          <span className="clip">{visible(operation.node)}</span>
          {operation.files && (
            <Tag tone={operation.files === "gap" ? "warn" : undefined}>
              {operation.files === "gap" ? "gap" : "files"}
            </Tag>
          )}
        </span>
        <span className="track">
          <span
            data-tone={lookOf(operation.status)[0]}
            style={{ left: share(start), right: `calc(100% - ${share(end)})` }}
          />
        </span>
        <span className="note number">{duration(end - start)}</span>
      </button>
    );
  };
  return (
    <div className={node && "split"}>
      <div className="card">
        <div className="span axis note">
          <span>Operation</span>
          <span className="row spread">
            {TICKS.map((tick) => (
              <span key={tick}>{tick ? duration(tick * (to - from)) : "0"}</span>
            ))}
          </span>
          <span className="number">Duration</span>
        </div>
        <LongList label="Operations in order" items={operations} rowPixels={32} follows={isLive}>
          {row}
        </LongList>
      </div>
      {node && <NodePanel key={node} node={node} {...view} />}
    </div>
  );
}
