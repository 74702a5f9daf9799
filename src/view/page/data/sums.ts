// Sums over a range of time. They clip rows to it as the command line's --from and --to do.

import { Flag, Model, State, STYLE_NOTABLE } from "./model";
import { lowerBound, Range, STYLE_MASK, STYLES, Track } from "./track";

/** Calls `take` for each row in a range, with the length of it that is inside. */
export function eachRow(
  track: Track | undefined,
  range: Range,
  take: (row: number, length: number) => void,
): void {
  if (!track) return;
  const [first, stop] = track.within(range);
  for (let row = first; row < stop; row++) take(row, track.overlap(row, range));
}

export interface ThreadSums {
  /** The time in each state. */
  states: Float64Array;
  switches: number;
  worstWait: number;
}

export function sumThread(model: Model, thread: number, range: Range): ThreadSums {
  const sums = { states: new Float64Array(STYLES), switches: 0, worstWait: 0 };
  const track = model.track("thread", thread);
  const [first, stop] = track?.within(range) ?? [0, 0];
  for (let row = first; track && row < stop; row++) {
    const [style, length] = [track.style[row], track.overlap(row, range)];
    sums.states[style & STYLE_MASK] += length;
    if (style & Flag.Switched && track.end[row] <= range.end) sums.switches++;
    if ((style & STYLE_MASK) === State.Ready && length > sums.worstWait) sums.worstWait = length;
  }
  return sums;
}

export interface Cost {
  samples: number;
  weight: number;
}

/** A thread's cost at each stack; stack 0 is time whose stack was not seen. */
export function sumStacks(
  model: Model,
  thread: number,
  range: Range,
  wall: boolean,
): Map<number, Cost> {
  const costs = new Map<number, Cost>();
  const add = (stack: number, samples: number, weight: number): void => {
    const cost = costs.get(stack);
    if (!cost) costs.set(stack, { samples, weight });
    else [cost.samples, cost.weight] = [cost.samples + samples, cost.weight + weight];
  };
  const [samples, waits] = [model.track("sample", thread), model.track("off-cpu", thread)];
  if (samples) {
    const [stacks, weights] = [samples.column("stack"), samples.column("weight")];
    eachRow(samples, range, (row) => add(stacks[row], 1, weights[row]));
  }
  if (!wall || !model.threads.get(thread)?.profiled) return costs;

  const { states } = sumThread(model, thread, range);
  let unseen = states.subarray(State.Ready).reduce((sum, time) => sum + time);
  let room = 0;
  const rooms = new Map<number, number>();
  eachRow(waits, range, (row, length) => {
    if (!waits || !length) return;
    const [stack, own] = [waits.column("stack")[row], waits.column("room")[row]];
    unseen -= length;
    room += own;
    if (waits.style[row] === STYLE_NOTABLE) return;
    add(stack, 1, length);
    rooms.set(stack, (rooms.get(stack) ?? 0) + own);
  });
  const shared = Math.min(Math.max(unseen, 0), room);
  for (const [stack, own] of rooms) if (own) add(stack, 0, Math.floor((shared / room) * own));
  if (unseen > shared && !model.manifest.filters.some(([option]) => option === "--called-by"))
    add(0, 0, unseen - shared);
  return costs;
}

export interface LockSums {
  holds: number;
  held: number;
  waits: number;
  waited: number;
  worstWait: number;
}

export function sumLocks(
  model: Model,
  wanted: (thread: number) => boolean,
  range: Range,
): Map<number, LockSums> {
  const sums = new Map<number, LockSums>();
  for (const track of [...model.tracks("hold"), ...model.tracks("wait")]) {
    const locks = track.column("lock");
    eachRow(wanted(track.owner) ? track : undefined, range, (row, length) => {
      let own = sums.get(locks[row]);
      if (!own)
        sums.set(locks[row], (own = { holds: 0, held: 0, waits: 0, waited: 0, worstWait: 0 }));
      if (track.kind === "hold") {
        own.holds++;
        own.held += length;
      } else {
        own.waits++;
        own.waited += length;
        own.worstWait = Math.max(own.worstWait, length);
      }
    });
  }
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

export interface Bucket {
  count: number;
  /** Its longest row. */
  length: number;
  track: Track;
  row: number;
}

/** What a histogram of latency can be of: a kind of track, and which styles count. */
export const LATENCIES = {
  "Waits for a CPU": { kind: "thread", styles: [State.Ready] },
  "Waits for a lock": { kind: "wait", styles: [STYLE_NOTABLE] },
  Spans: { kind: "span", styles: [0, STYLE_NOTABLE] },
  Interrupts: { kind: "irq", styles: [0] },
};

/** Empty buckets are missing. */
export function sumLengths(
  tracks: Track[],
  styles: number[],
  range: Range,
): (Bucket | undefined)[] {
  const buckets: (Bucket | undefined)[] = [];
  const mask = styles.reduce((bits, style) => bits | (1 << style), 0);
  for (const track of tracks)
    eachRow(track, range, (row, length) => {
      if (!((mask >> (track.style[row] & STYLE_MASK)) & 1)) return;
      const index = lowerBound(BUCKET_EDGES, length + 0.5, 1) - 1;
      const bucket = (buckets[index] ??= { count: 0, length, track, row });
      bucket.count++;
      if (length > bucket.length) Object.assign(bucket, { length, track, row });
    });
  return buckets;
}
