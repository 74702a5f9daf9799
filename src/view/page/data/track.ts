// A track is rows in time order that do not overlap, stored by column. Running totals let a
// picture of it cost the same whether a pixel covers one row or a million.

import { Column, ColumnPlace, readColumn, readVarints } from "./unpack";

export interface TrackEntry {
  kind: string;
  owner: number;
  level: number;
  rows: number;
  first: number;
  columns: Partial<Record<string, ColumnPlace>>;
}

/** Nanoseconds since the page's first moment. */
export interface Range {
  begin: number;
  end: number;
}

export interface Hit {
  track: Track;
  row: number;
}

/** The low bits of a row's `style` say how it is drawn and summed; the rest are flags. */
export const STYLE_MASK = 7;
export const STYLES = 6;
/** Rows between running totals. */
const STRIDE = 16;
/** Added to each row's length, so that one of no length still shows. */
const TRACE_NS = 1 / 256;
/** A row that covers this many columns is drawn with its details. */
const WIDE_COLUMNS = 4;

/** What a track looks like across the columns of a picture. */
export class Cover {
  /** For each style in turn, the share of each column that it fills. */
  readonly shares: Float32Array;
  /** A long row of each column, or -1. */
  readonly picks: Int32Array;
  wide: number[] = [];

  constructor(readonly columns: number) {
    this.shares = new Float32Array(columns * STYLES);
    this.picks = new Int32Array(columns);
  }

  of(style: number): Float32Array {
    return this.shares.subarray(style * this.columns, (style + 1) * this.columns);
  }
}

/** The first index from `low` on whose value is at least `wanted`. */
export function lowerBound(sorted: Float64Array, wanted: number, low = 0): number {
  let step = 1;
  while (low + step < sorted.length && sorted[low + step] < wanted) step *= 2;
  let high = Math.min(low + step, sorted.length);
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

function readTimes(bytes: Uint8Array, entry: TrackEntry): [Float64Array, Float64Array] {
  const { gap, length } = entry.columns;
  const edges = new Float64Array(entry.rows + 1);
  const end = edges.subarray(1);
  if (length) readVarints(bytes, length[0], end);
  edges[0] = entry.first;
  if (!gap) {
    for (let row = 0; row < end.length; row++) end[row] += edges[row];
    return [edges.subarray(0, entry.rows), end];
  }
  const begin = new Float64Array(entry.rows);
  readVarints(bytes, gap[0], begin);
  for (let row = 0; row < end.length; row++) end[row] += begin[row] += edges[row];
  return [begin, end];
}

export class Track {
  readonly kind: string;
  readonly owner: number;
  readonly level: number;
  readonly rows: number;
  readonly begin: Float64Array;
  readonly end: Float64Array;
  readonly style: Column;
  /** For each stride: where it ends, and each style's time before it. */
  private readonly strideEnds: Float64Array;
  private readonly totals: Float64Array;
  private readonly columns = new Map<string, Column>();

  constructor(
    bytes: Uint8Array,
    private readonly entry: TrackEntry,
  ) {
    this.kind = entry.kind;
    this.owner = entry.owner;
    this.level = entry.level;
    this.rows = entry.rows;
    [this.begin, this.end] = readTimes(bytes, entry);
    for (const [name, place] of Object.entries(entry.columns))
      if (name !== "gap" && name !== "length")
        this.columns.set(name, readColumn(bytes, entry.rows, place));
    this.style = this.column("style");
    this.strideEnds = new Float64Array(Math.floor(this.rows / STRIDE));
    this.totals = new Float64Array((this.strideEnds.length + 1) * STYLES);
    this.addUpStrides();
  }

  private addUpStrides(): void {
    const { begin, end, style, totals, strideEnds } = this;
    for (let stride = 0, row = 0; stride < strideEnds.length; stride++) {
      const at = (stride + 1) * STYLES;
      for (let i = at; i < at + STYLES; i++) totals[i] = totals[i - STYLES];
      for (const stop = row + STRIDE; row < stop; row++)
        totals[at + (style[row] & STYLE_MASK)] += end[row] - begin[row] + TRACE_NS;
      strideEnds[stride] = end[row - 1];
    }
  }

  column(name: string): Column {
    return this.columns.get(name) ?? readColumn(new Uint8Array(0), this.rows);
  }

  /** The largest value in a column. */
  most(name: string): number {
    return this.entry.columns[name]?.[1] ?? 0;
  }

  rangeOf(row: number): Range {
    return { begin: this.begin[row], end: this.end[row] };
  }

  /** The first row that ends at `time` or later. */
  firstFrom(time: number, low = 0): number {
    return lowerBound(this.end, time, low);
  }

  /** The rows that touch a range: the first, and the one after the last. */
  within(range: Range): [number, number] {
    const first = this.firstFrom(range.begin);
    return [first, lowerBound(this.begin, Math.floor(range.end) + 1, first)];
  }

  /** How much of a row is inside a range. */
  overlap(row: number, range: Range): number {
    return Math.min(this.end[row], range.end) - Math.max(this.begin[row], range.begin);
  }

  /** Calls `take` for each row in a range, with the length of it that is inside. */
  each(range: Range, take: (row: number, length: number) => void): void {
    const [first, stop] = this.within(range);
    for (let row = first; row < stop; row++) take(row, this.overlap(row, range));
  }

  /** The part of a row that is inside a range. A return stands for the whole call. */
  placeOf(row: number, range?: Range): Range & Hit {
    const begin = Math.max(
      this.begin[row] - (this.columns.get("lasted")?.[row] ?? 0),
      range?.begin ?? 0,
    );
    return { track: this, row, begin, end: Math.min(this.end[row], range?.end ?? Infinity) };
  }

  /** The row at `time`, or else the nearest within `slack`, or -1. */
  rowNear(time: number, slack: number): number {
    const next = this.firstFrom(time);
    const ahead = next < this.rows ? this.begin[next] - time : Infinity;
    const behind = next > 0 ? time - this.end[next - 1] : Infinity;
    if (Math.min(ahead, behind) > slack) return -1;
    return ahead <= behind ? next : next - 1;
  }

  /** Fills `cover` for a range. Rows of style `dull` are picked only where there is no other. */
  cover(range: Range, cover: Cover, dull = -1): Cover {
    const { begin, end, style, rows } = this;
    const { columns, shares, picks } = cover;
    const step = (range.end - range.begin) / columns;
    shares.fill(0);
    picks.fill(-1);
    cover.wide = [];
    let row = this.firstFrom(range.begin);
    let lastWide = -1;
    for (let x = 0; x < columns && row < rows; x++) {
      const left = range.begin + x * step;
      const right = left + step;
      let longest = -1;
      while (row < rows && begin[row] < right) {
        const own = style[row] & STYLE_MASK;
        const from = begin[row] > left ? begin[row] : left;
        const length = (end[row] < right ? end[row] : right) - from + TRACE_NS;
        shares[own * columns + x] += length / step;
        const merit = own === dull ? 0 : length;
        if (merit > longest) {
          longest = merit;
          picks[x] = row;
        }
        if (row !== lastWide && end[row] - begin[row] >= WIDE_COLUMNS * step)
          cover.wide.push((lastWide = row));
        if (end[row] > right) break;
        if (++row % STRIDE === 0) row = this.skipStrides(row / STRIDE, right, cover, x, step);
      }
    }
    return cover;
  }

  /** Adds the strides from `from` on that end before `right` to a column; returns the next row. */
  private skipStrides(from: number, right: number, cover: Cover, x: number, step: number): number {
    const to = lowerBound(this.strideEnds, right, from);
    for (let style = 0; to > from && style < STYLES; style++)
      cover.shares[style * cover.columns + x] +=
        (this.totals[to * STYLES + style] - this.totals[from * STYLES + style]) / step;
    return to * STRIDE;
  }
}
