// How long things took: their number, sum, longest and percentiles, and histograms of them.

import { itemOf, Model, Scope, State } from "./model";
import { Hit, lowerBound, Range, STYLE_MASK, Track } from "./track";

export class Tally {
  count = 0;
  sum = 0;
  most?: number;
  longest?: Range & Hit;

  /** The lengths are those of rows cut to `range`, or else of whole rows. */
  constructor(private readonly range?: Range) {}

  add(track: Track, row: number, length: number): void {
    this.count++;
    this.sum += length;
    if (this.most !== undefined && length <= this.most) return;
    this.most = length;
    this.longest = track.placeOf(row, this.range);
  }
}

/** The value that would be at `index` if they were sorted. It moves them about. */
function select(values: number[], index: number): number {
  for (let [low, high] = [0, values.length - 1]; low < high;) {
    const pivot = values[low + Math.floor(Math.random() * (high - low))];
    let [left, right] = [low, high];
    while (left <= right) {
      while (values[left] < pivot) left++;
      while (values[right] > pivot) right--;
      if (left > right) break;
      const moved = values[left];
      values[left++] = values[right];
      values[right--] = moved;
    }
    if (index > right) low = left;
    if (index < left) high = right;
  }
  return values[index];
}

export class Lengths extends Tally {
  private least = Infinity;
  private readonly values: number[] = [];

  override add(track: Track, row: number, length: number): void {
    super.add(track, row, length);
    if (length < this.least) this.least = length;
    this.values.push(length);
  }

  /** The commands keep a histogram, so this is rounded to the middle of one of its buckets. */
  percentile(model: Model, share: number): number | undefined {
    const rank = Math.ceil(share * this.count);
    if (this.most === undefined || rank >= this.count) return this.most;
    const value = select(this.values, rank - 1);
    let width = 1;
    while (value >= 2 * width * model.manifest.percentile_steps) width *= 2;
    const middle = value - (value % width) + Math.floor((width - 1) / 2);
    return Math.min(Math.max(middle, this.least), this.most);
  }
}

/** The length that a row counts with in a range, or -1 if it does not count. */
type Measure = (row: number) => number;

/** Something that takes time. */
export interface Timed {
  title: string;
  /** Of its tracks. */
  kind: string;
  /** What the names of its rows are of. */
  noun: string;
  /** Whether one that the range cuts counts in full. */
  whole?: boolean;
  measure(model: Model, track: Track, range: Range): Measure;
}

export const READY_WAITS: Timed = {
  title: "Waits for a CPU",
  kind: "thread",
  noun: "thread",
  measure: (_, track, range) => (row) =>
    (track.style[row] & STYLE_MASK) === State.Ready &&
    (track.end[row] > range.begin || track.begin[row] === range.begin)
      ? track.overlap(row, range)
      : -1,
};

const LOCK_WAITS: Timed = {
  title: "Waits for a lock",
  kind: "wait",
  noun: "lock",
  measure(model, track, range) {
    const locks = track.column("lock");
    return (row) => (model.manifest.locks[locks[row]].for_work ? -1 : track.overlap(row, range));
  },
};

/** One that the range cuts is left out. */
export const CALLS: Timed = {
  title: "Calls",
  kind: "return",
  noun: "function",
  measure(_, track, range) {
    const lasted = track.column("lasted");
    return (row) => (track.end[row] - lasted[row] < range.begin ? -1 : lasted[row]);
  },
};

/** One counts where it returns. */
export const SYSCALLS: Timed = {
  title: "System calls",
  kind: "syscall",
  noun: "system call",
  whole: true,
  measure(_, track, range) {
    const [earlier, untimed] = [track.column("earlier"), track.column("untimed")];
    return (row) =>
      untimed[row] || track.end[row] > range.end
        ? -1
        : earlier[row] + track.end[row] - track.begin[row];
  },
};

/** One that another interrupts is in pieces, and counts with its last. */
const INTERRUPTS: Timed = {
  title: "Interrupts",
  kind: "irq",
  noun: "interrupt",
  measure(_, track, range) {
    const [earlier, resumed] = [track.column("earlier"), track.column("resumed")];
    return (row) =>
      resumed[row + 1] && track.begin[row + 1] <= range.end
        ? -1
        : earlier[row] + track.overlap(row, range);
  },
};

export const TIMED: Timed[] = [
  READY_WAITS,
  LOCK_WAITS,
  {
    title: "Spans",
    kind: "span",
    noun: "span",
    measure: (_, track, range) => (row) => track.overlap(row, range),
  },
  CALLS,
  SYSCALLS,
  INTERRUPTS,
];

/** The column that tells a track's rows apart, by name and colour. */
export function keyColumn(kind: string): string {
  const keys: Partial<Record<string, string>> = {
    cpu: "thread",
    hold: "lock",
    wait: "lock",
    return: "function",
  };
  return keys[kind] ?? "name";
}

/** `key` is the row's name or lock or, for a thread's state, the thread. */
function eachLength(
  model: Model,
  timed: Timed,
  scope: Scope,
  take: (key: number, track: Track, row: number, length: number) => void,
): void {
  for (const track of model.tracksIn(timed.kind, scope)) {
    const measure = timed.measure(model, track, scope);
    const keys = track.kind === "thread" ? undefined : track.column(keyColumn(track.kind));
    const [first, stop] = track.within(scope);
    for (let row = first; row < stop; row++) {
      const length = measure(row);
      if (length >= 0) take(keys ? keys[row] : track.owner, track, row, length);
    }
  }
}

export function sumLengths(model: Model, timed: Timed, scope: Scope): Map<number, Lengths> {
  const sums = new Map<number, Lengths>();
  const make = (): Lengths => new Lengths(timed.whole ? undefined : scope);
  eachLength(model, timed, scope, (key, track, row, length) =>
    itemOf(sums, key, make).add(track, row, length),
  );
  return sums;
}

export const BUCKETS_IN_DECADE = 6;
/** Where each bucket of a histogram begins: 0, 100 ns, 150 ns, and so on for a year. */
export const BUCKET_EDGES = Float64Array.from({ length: 90 }, (_, bucket) => {
  const [decade, step] = [
    Math.floor((bucket - 1) / BUCKETS_IN_DECADE),
    (bucket - 1) % BUCKETS_IN_DECADE,
  ];
  return bucket && [100, 150, 200, 300, 500, 700][step] * 10 ** decade;
});

/** Of one key, or of all. Empty buckets are missing. */
export function sumBuckets(
  model: Model,
  timed: Timed,
  scope: Scope,
  only?: number,
): (Tally | undefined)[] {
  const buckets: (Tally | undefined)[] = [];
  eachLength(model, timed, scope, (key, track, row, length) => {
    if (only !== undefined && key !== only) return;
    const index = lowerBound(BUCKET_EDGES, length + 0.5, 1) - 1;
    (buckets[index] ??= new Tally(timed.whole ? undefined : scope)).add(track, row, length);
  });
  return buckets;
}
