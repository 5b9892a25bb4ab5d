// Where a graph's nodes and edges go.

import { Graph, layout } from "@dagrejs/dagre";
import type { Schemas } from "../api/client";

export const NODE = { width: 184, height: 46 };
const LABEL_CHARS_MAX = 28;
const LABEL_CHAR_PIXELS = 6.5;

type Point = { x: number; y: number };

/** Straight at both ends, and rounded at each bend between. */
function pathThrough(points: Point[]): string {
  const pieces = points.map(({ x, y }, index) => {
    const next = points[index + 1];
    if (index === 0 || !next) return `${index ? "L" : "M"}${x},${y}`;
    return `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
  });
  return pieces.join(" ");
}

export function lay({ nodes, edges }: Pick<Schemas["Drawing"], "nodes" | "edges">) {
  const graph = new Graph({ multigraph: true });
  graph.setGraph({ ranksep: 30, nodesep: 28, marginx: 24, marginy: 24 });
  // By number, since the library keeps names as the keys of plain objects.
  const ids = new Map(nodes.map((node, index) => [node.name, `n${index}`]));
  for (const id of ids.values()) graph.setNode(id, { ...NODE });
  const placed = edges.map((edge, index) => {
    const text =
      edge.label.length > LABEL_CHARS_MAX ? `${edge.label.slice(0, LABEL_CHARS_MAX)}…` : edge.label;
    const place = {
      width: text.length * LABEL_CHAR_PIXELS,
      height: text ? 16 : 0,
      labelpos: "c",
      x: 0,
      y: 0,
      points: [] as Point[],
    };
    // A loop's edge goes in backwards, so that the flow keeps its direction.
    const [from = "", to = ""] = (edge.repeats ? [edge.to, edge.from] : [edge.from, edge.to]).map(
      (name) => ids.get(name),
    );
    graph.setEdge(from, to, place, `e${index}`);
    return { ...edge, index, text, place };
  });
  layout(graph);
  return {
    size: { width: graph.graph().width ?? 0, height: graph.graph().height ?? 0 },
    nodes: nodes
      .map((node, index) => ({ ...node, ...(graph.node(`n${index}`) as Point) }))
      .sort((a, b) => a.y - b.y || a.x - b.x),
    edges: placed.map(({ place: { x, y, points }, ...edge }) => ({
      ...edge,
      x,
      y,
      path: pathThrough(edge.repeats ? points.toReversed() : points),
    })),
  };
}
