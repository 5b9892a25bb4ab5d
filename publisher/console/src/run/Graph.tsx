// The workflow with each node's state. Nodes are buttons in reading order, on a sheet that scrolls.

import { Maximize, Minus, Plus } from "lucide-react";
import { type PointerEvent, useLayoutEffect, useMemo, useRef, useState } from "react";
import type { Schemas } from "../api/client";
import { count, visible } from "../ui/format";
import { useAddress } from "../ui/hooks";
import { Empty, Problem, Waiting } from "../ui/states";
import { Elapsed, lookOf, StatusIcon } from "../ui/values";
import { foremost, type Story } from "./fold";
import { lay, NODE } from "./layout";
import { NodePanel } from "./NodePanel";
import { Overview } from "./Overview";
import { useWorkflow, type View } from "./view";

/** The layout blocks the page, for longer than in proportion. Real bots have under a hundred. */
const DRAWN_NODES_MAX = 1000;
/** Smaller than this, names cannot be read. */
const FIRST_SCALE_MIN = 0.75;
const SCALE_MAX = 2;
const ZOOM_STEP = 1.25;

export function GraphTab(view: View) {
  const node = useAddress().get("node");
  const { data, error } = useWorkflow(view.run, view.code);
  const graph = data?.graph;
  const declared = new Set(graph?.nodes.map((node) => node.name));
  // Nodes that ran and that this code lacks, or all of them if the code is lost.
  const observed = [...view.story.byNode]
    .filter(([name]) => !declared.has(name))
    .map(([name, [first]]) => ({ name, kind: `${first?.kind}, observed` }));
  const nodes = [...(graph?.nodes ?? []), ...observed];
  const shape = `${data?.plan} ${observed.length}`;
  return (
    <>
      <Problem error={error} />
      <div className="split">
        <div className="card graph">
          {!data && !error ? (
            <Waiting />
          ) : nodes.length > DRAWN_NODES_MAX ? (
            <Empty title={`${count(nodes.length)} nodes are too many to draw`}>
              The timeline has every operation.
            </Empty>
          ) : (
            nodes.length > 0 && (
              <Sheet key={shape} nodes={nodes} edges={graph?.edges ?? []} story={view.story} />
            )
          )}
        </div>
        {node ? <NodePanel key={node} node={node} {...view} /> : <Overview {...view} />}
      </div>
    </>
  );
}

function stateOf({ name, kind }: Schemas["DrawnNode"], story: Story): string {
  if (kind === "done" && story.hasCompleted) return "completed";
  return (
    foremost(story.byNode.get(name))?.status ??
    (story.earlier.has(name) ? "ran_earlier" : "not_run")
  );
}

function drag({ buttons, pointerType, movementX, movementY, currentTarget }: PointerEvent) {
  if (buttons === 1 && pointerType === "mouse") currentTarget.scrollBy(-movementX, -movementY);
}

/** Laid out once: another shape needs another `key`. */
function Sheet({
  story,
  ...drawing
}: Pick<Schemas["Drawing"], "nodes" | "edges"> & { story: Story }) {
  const address = useAddress();
  const [{ size, nodes, edges }] = useState(() => lay(drawing));
  const viewport = useRef<HTMLDivElement>(null);
  const [zoom, setZoom] = useState<number>();
  const [room, setRoom] = useState(size);
  const whole = Math.min(1, room.width / size.width, room.height / size.height);
  const scale = zoom ?? Math.max(FIRST_SCALE_MIN, whole);
  useLayoutEffect(() => {
    const { clientWidth: width, clientHeight: height } = viewport.current as HTMLElement;
    setRoom({ width, height });
  }, []);
  useLayoutEffect(() => {
    const port = viewport.current as HTMLElement;
    const focal =
      port.querySelector<HTMLElement>("[aria-pressed=true]") ??
      port.querySelector<HTMLElement>(
        ".node:is([data-state=running], [data-state=waiting], [data-state=failed])",
      ) ??
      port.querySelector<HTMLElement>(".node");
    if (focal)
      port.scrollTo(
        (focal.offsetLeft + NODE.width / 2) * scale - room.width / 2,
        focal.offsetTop * scale - room.height / 2,
      );
  }, [scale, room]);
  const lines = useMemo(
    () => (
      <svg {...size} aria-hidden="true">
        <marker
          id="arrow"
          viewBox="0 0 8 8"
          refX="8"
          refY="4"
          markerWidth="5"
          markerHeight="5"
          orient="auto"
        >
          <path d="M0 0L8 4L0 8z" />
        </marker>
        {edges.map(({ index, path, repeats }) => (
          <path
            key={index}
            className="edge"
            d={path}
            strokeDasharray={repeats ? "4 4" : undefined}
            markerEnd="url(#arrow)"
          />
        ))}
        {edges
          .filter((edge) => edge.text)
          .map(({ index, x, y, text, label }) => (
            <text key={index} x={x} y={y}>
              <title>{visible(label)}</title>
              {visible(text)}
            </text>
          ))}
      </svg>
    ),
    [size, edges],
  );
  return (
    <>
      <div className="viewport" ref={viewport} onPointerMove={drag}>
        <div style={{ width: size.width * scale, height: size.height * scale }}>
          <div className="sheet" style={{ ...size, scale: `${scale}` }}>
            {lines}
            {nodes.map((node) => {
              const [state, operations] = [stateOf(node, story), story.byNode.get(node.name) ?? []];
              const [shown, isChosen] = [foremost(operations), address.get("node") === node.name];
              return (
                <button
                  key={node.name}
                  type="button"
                  className="node"
                  data-state={state}
                  data-tone={lookOf(state)[0]}
                  aria-pressed={isChosen}
                  title={visible(node.name)}
                  style={{ ...NODE, left: node.x - NODE.width / 2, top: node.y - NODE.height / 2 }}
                  onClick={() => address.set({ node: isChosen ? "" : node.name }, true)}
                >
                  <StatusIcon of={state} />
                  <span className="grow">
                    <span className="clip strong">{visible(node.name)}</span>
                    <span className="clip note">
                      {node.kind === node.name ? "end" : node.kind}
                      {state === "ran_earlier" && " · ran earlier"}
                      {shown && state !== "waiting" && (
                        <>
                          {" "}
                          · <Elapsed from={shown.startedAt} to={shown.end?.at} />
                        </>
                      )}
                    </span>
                  </span>
                  {operations.length > 1 && (
                    <span className="tag">×{count(operations.length)}</span>
                  )}
                </button>
              );
            })}
          </div>
        </div>
      </div>
      <div className="zoom">
        <button
          type="button"
          aria-label="Zoom in"
          onClick={() => setZoom(Math.min(SCALE_MAX, scale * ZOOM_STEP))}
        >
          <Plus />
        </button>
        <button
          type="button"
          aria-label="Zoom out"
          onClick={() => setZoom(Math.max(whole, scale / ZOOM_STEP))}
        >
          <Minus />
        </button>
        <button type="button" aria-label="Show the whole graph" onClick={() => setZoom(whole)}>
          <Maximize />
        </button>
      </div>
    </>
  );
}
