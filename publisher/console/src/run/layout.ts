// Where a graph's nodes and edges go.

import { Graph, layout } from "@dagrejs/dagre";
import type { Schemas } from "../api/client";

export const NODE = { width: 184, height: 46 };
const LABEL_CHARS_MAX = 28;
const LABEL_CHAR_PIXELS = 6.5;
const LOOP_PIXELS = 34;
const MARGIN = 24;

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

/** The library leaves room for an edge from a node to itself, but gives no path that is of use. */
function loopBeside({ x, y }: Point, labelWidth: number) {
  const side = x + NODE.width / 2;
  const path = `M${side},${y - 10} c${LOOP_PIXELS},-14 ${LOOP_PIXELS},34 0,20`;
  return { x: side + LOOP_PIXELS + labelWidth / 2, y, path };
}

export function lay({ nodes, edges }: Pick<Schemas["Drawing"], "nodes" | "edges">) {
  const graph = new Graph({ multigraph: true });
  graph.setGraph({ ranksep: 30, nodesep: 28, marginx: MARGIN, marginy: MARGIN });
  // By number, since the library keeps names as the keys of plain objects.
  const ids = new Map(nodes.map((node, index) => [node.name, `n${index}`]));
  const idOf = (name: string) => ids.get(name) ?? "";
  const centreOf = (name: string) => graph.node(idOf(name)) as Point;
  for (const id of ids.values()) graph.setNode(id, { ...NODE });
  const loops = Map.groupBy(
    edges.filter((edge) => edge.from === edge.to),
    (edge) => edge.from,
  );
  const joined = [...loops].map(([from, alike]) => ({
    from,
    to: from,
    repeats: true,
    label: alike.map((edge) => edge.label).join("; "),
  }));
  const placed = [...edges.filter((edge) => edge.from !== edge.to), ...joined].map(
    (edge, index) => {
      const text =
        edge.label.length > LABEL_CHARS_MAX
          ? `${edge.label.slice(0, LABEL_CHARS_MAX)}…`
          : edge.label;
      const width = text.length * LABEL_CHAR_PIXELS;
      const place = {
        width,
        height: text ? 16 : 0,
        labelpos: "c",
        x: 0,
        y: 0,
        points: [] as Point[],
      };
      // A loop's edge goes in backwards, so that the flow keeps its direction.
      const [from, to] = edge.repeats ? [edge.to, edge.from] : [edge.from, edge.to];
      graph.setEdge(idOf(from), idOf(to), place, `e${index}`);
      return { ...edge, index, text, width, place };
    },
  );
  layout(graph);
  const drawn = placed.map(({ place: { x, y, points }, ...edge }) => {
    if (edge.from === edge.to) return { ...edge, ...loopBeside(centreOf(edge.from), edge.width) };
    return { ...edge, x, y, path: pathThrough(edge.repeats ? points.toReversed() : points) };
  });
  const { width = 0, height = 0 } = graph.graph();
  return {
    size: {
      width: drawn.reduce((most, edge) => Math.max(most, edge.x + edge.width / 2 + MARGIN), width),
      height,
    },
    nodes: nodes
      .map((node) => ({ ...node, ...centreOf(node.name) }))
      .sort((a, b) => a.y - b.y || a.x - b.x),
    edges: drawn,
  };
}
