import "uplot/dist/uPlot.min.css";
import { useEffect, useRef } from "react";
import uPlot from "uplot";
import { timeOfDay } from "./format";

/** A canvas cannot follow the style sheet, so these colours suit both schemes. */
const INK = "#7d8594";
const GRID = { stroke: "#7d859426", width: 1 };
const HEIGHT = 180;

/** `series` are names and colours. `data` is the times in seconds, and then a list for each. */
export function Plot({
  label,
  series,
  data,
}: {
  label: string;
  series: Record<string, string>;
  data: uPlot.AlignedData;
}) {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(undefined);
  useEffect(() => {
    const target = box.current as HTMLElement;
    const axis = {
      stroke: INK,
      grid: GRID,
      ticks: { show: false },
      font: "11px Inter, sans-serif",
    };
    const clock = (seconds: number) => timeOfDay(new Date(seconds * 1000).toISOString());
    const lines = Object.entries(series).map(([label, stroke]) => ({
      label,
      stroke,
      fill: `${stroke}1f`,
      width: 2,
      points: { show: false },
    }));
    const made = new uPlot(
      {
        width: target.clientWidth,
        height: HEIGHT,
        series: [
          { label: "Time", value: (_, seconds) => (seconds ? clock(seconds) : "--") },
          ...lines,
        ],
        axes: [
          {
            ...axis,
            size: 28,
            space: 90,
            grid: { show: false },
            values: (_, ticks) => ticks.map(clock),
          },
          { ...axis, size: 58 },
        ],
        scales: { y: { range: (_, __, most) => [0, Math.max(5, most * 1.1)] } },
        cursor: { y: false, drag: { x: false } },
      },
      [[]],
      target,
    );
    plot.current = made;
    const sizes = new ResizeObserver(() =>
      made.setSize({ width: target.clientWidth, height: HEIGHT }),
    );
    sizes.observe(target);
    return () => {
      sizes.disconnect();
      made.destroy();
    };
  }, [series]);
  useEffect(() => plot.current?.setData(data), [data]);
  return <div className="plot" ref={box} role="img" aria-label={label} />;
}
