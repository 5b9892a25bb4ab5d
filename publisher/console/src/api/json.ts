// JSON whose integers keep every digit. One that a `number` would round becomes a `bigint`.

/** Absent in browsers that give a reviver no source text, where no `bigint` arises. */
const { rawJSON } = JSON as JSON & { rawJSON: (text: string) => unknown };

/** A reviver is slow, so it reads only what may need it. */
const LONG_INTEGER = /[:,[]-?\d{16,}[,\]}]/;

export function parse(text: string): unknown {
  if (!LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source = "" }: { source?: string } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value,
  );
}

export function stringify(value: unknown, indent?: number): string {
  return JSON.stringify(value, (_, it) => (typeof it === "bigint" ? rawJSON(`${it}`) : it), indent);
}
