// Tables for pages of the API, and a list that draws only the rows in view.

import type { UseInfiniteQueryResult } from "@tanstack/react-query";
import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useEffect, useRef } from "react";
import { visible } from "./format";
import { Loaded } from "./states";

/** A `minor` column gives way on a phone, and a `number` is set to the right. */
export type Column<T> = [
  title: string,
  cell: (row: T) => ReactNode,
  look?: "minor" | "number" | "minor number",
];

export function Table<T>({
  rows,
  keyOf,
  columns,
  empty,
  isChosen,
}: {
  rows: T[];
  keyOf: (row: T) => string | number;
  columns: Column<T>[];
  empty?: ReactNode;
  isChosen?: (row: T) => boolean;
}) {
  if (rows.length === 0) return empty;
  const shown = (cell: ReactNode) => (typeof cell === "string" ? visible(cell) : cell);
  return (
    <table>
      <thead>
        <tr>
          {columns.map(([title, , look]) => (
            <th key={title} className={look}>
              {title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={keyOf(row)} data-chosen={isChosen?.(row)}>
            {columns.map(([title, cell, look]) => (
              <td key={title} className={look}>
                {shown(cell(row))}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** Says so whenever the list goes on. */
export function Paged<T>({
  query,
  children,
}: {
  query: UseInfiniteQueryResult<T[]>;
  children: (items: T[]) => ReactNode;
}) {
  return (
    <Loaded query={query}>
      {(items) => (
        <>
          {children(items)}
          {query.hasNextPage && (
            <div className="more">
              <button
                type="button"
                disabled={query.isFetchingNextPage}
                onClick={() => query.fetchNextPage()}
              >
                Load more
              </button>
            </div>
          )}
        </>
      )}
    </Loaded>
  );
}

/** Within this of the end, a reader is taken to be following it. */
const END_PIXELS = 40;

export function LongList<T>({
  label,
  items,
  rowPixels,
  follows,
  children,
}: {
  label: string;
  items: T[];
  /** An estimate: rows are measured. */
  rowPixels: number;
  /** Keeps to the end as rows come, until the reader scrolls away. */
  follows?: boolean;
  children: (item: T, index: number) => ReactNode;
}) {
  const scroller = useRef<HTMLElement>(null);
  const isAtEnd = useRef(true);
  const rows = useVirtualizer({
    count: items.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => rowPixels,
    overscan: 10,
  });
  useEffect(() => {
    if (follows && isAtEnd.current && items.length) rows.scrollToIndex(items.length - 1);
  }, [follows, items.length, rows]);
  return (
    <section
      className="long"
      ref={scroller}
      aria-label={label}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
      tabIndex={0}
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        isAtEnd.current = scrollHeight - scrollTop - clientHeight < END_PIXELS;
      }}
    >
      <div style={{ height: rows.getTotalSize() }}>
        {rows.getVirtualItems().map(({ index, start }) => (
          <div key={index} data-index={index} ref={rows.measureElement} style={{ top: start }}>
            {children(items[index] as T, index)}
          </div>
        ))}
      </div>
    </section>
  );
}
