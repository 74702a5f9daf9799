// What each stack cost in a range, and where on the timeline that was.

import { Tally } from "./lengths";
import { itemOf, Model, Place, Scope, State, STYLE_NOTABLE } from "./model";
import { Range, STYLE_MASK, Track } from "./track";
import { timeWaited } from "./usage";

/** Samples; those and the time off the CPU; or exact calls. */
export type Clock = "cpu" | "wall" | "calls";

export interface Cost {
  /** Or calls. */
  samples: number;
  weight: number;
}

/** Stack 0 is time whose stack was not seen. */
export interface StackCost extends Cost {
  thread: number;
  stack: number;
}

type Add = (stack: number, samples: number, weight: number) => void;

/** Samples that are further apart than so many periods are not of one run. */
const RUN_GAP = 3;

function addSamples(model: Model, thread: number, range: Range, add: Add): void {
  const samples = model.track("sample", thread);
  if (!samples) return;
  const [stacks, weights] = [samples.column("stack"), samples.column("weight")];
  samples.each(range, (row) => add(stacks[row], 1, weights[row]));
}

/** The thread's unseen waits fill the room that analysis/profile.h gives each seen one. */
function addWaits(model: Model, thread: number, range: Range, add: Add): void {
  if (!model.threads.get(thread)?.profiled) return;
  let unseen = timeWaited(model, thread, range);
  let room = 0;
  const rooms = new Map<number, number>();
  for (const waits of model.tracks("off-cpu", thread)) {
    const [stacks, own] = [waits.column("stack"), waits.column("room")];
    waits.each(range, (row, length) => {
      if (!length) return;
      unseen -= length;
      room += own[row];
      if (waits.style[row] === STYLE_NOTABLE) return;
      add(stacks[row], 0, length);
      rooms.set(stacks[row], (rooms.get(stacks[row]) ?? 0) + own[row]);
    });
  }
  const shared = Math.min(Math.max(unseen, 0), room);
  for (const [stack, own] of rooms) if (own) add(stack, 0, Math.floor((shared / room) * own));
  if (unseen > shared && !model.manifest.filters.some(([option]) => option === "--called-by"))
    add(0, 0, unseen - shared);
}

function addCalls(model: Model, thread: number, range: Range, add: Add): void {
  for (const entries of model.tracks("entry", thread)) {
    const stacks = entries.column("stack");
    entries.each(range, (row) => add(stacks[row], 1, 0));
  }
  for (const charges of model.tracks("charge", thread)) {
    const [stacks, selves] = [charges.column("stack"), charges.column("self")];
    charges.each(range, (row, length) => {
      const isCut = length < charges.end[row] - charges.begin[row];
      const waited = isCut ? timeWaited(model, thread, charges.placeOf(row, range)) : 0;
      const self = Math.min(selves[row], length - waited);
      if (self > 0) add(stacks[row], 0, self);
    });
  }
}

export function sumStacks(model: Model, scope: Scope, clock: Clock): StackCost[] {
  const adders = { cpu: [addSamples], wall: [addSamples, addWaits], calls: [addCalls] }[clock];
  return model.threadsIn(scope).flatMap((thread) => {
    const costs = new Map<number, StackCost>();
    for (const adder of adders)
      adder(model, thread, scope, (stack, samples, weight) => {
        const cost = itemOf(costs, stack, () => ({ thread, stack, samples: 0, weight: 0 }));
        cost.samples += samples;
        cost.weight += weight;
      });
    // As for the commands, a call that a coarse clock left no time has a nanosecond.
    for (const cost of costs.values()) cost.weight ||= 1;
    return [...costs.values()];
  });
}

export interface FrameSums {
  /** One of the stacks that end in it. */
  stack: number;
  self: Cost;
  total: Cost;
  /** So that a function that recurs counts once. */
  lastCounted?: Cost;
}

/** Sums by function, or by whatever `keyOf` tells apart. It leaves out a frame that has no key. */
export function sumFrames<Key>(
  model: Model,
  costs: StackCost[],
  keyOf: (stack: number) => Key | undefined,
): FrameSums[] {
  const sums = new Map<Key, FrameSums>();
  const add = (sum: Cost, more: Cost): void => {
    sum.samples += more.samples;
    sum.weight += more.weight;
  };
  for (const cost of costs)
    for (const stack of model.framesOf(cost.stack)) {
      const key = keyOf(stack);
      if (key === undefined) continue;
      const own = itemOf(sums, key, (): FrameSums => ({
        stack,
        self: { samples: 0, weight: 0 },
        total: { samples: 0, weight: 0 },
      }));
      if (stack === cost.stack) add(own.self, cost);
      if (own.lastCounted !== cost) add(own.total, (own.lastCounted = cost));
    }
  return [...sums.values()];
}

interface Weighed extends Place {
  weight: number;
}

function heaviestRun(model: Model, samples: Track, range: Range, wanted: Set<number>): Weighed {
  const [stacks, weights] = [samples.column("stack"), samples.column("weight")];
  const timed = model.manifest.counter === "time";
  let [best, run] = [0, 0].map(() => ({ track: samples, begin: 0, end: 0, weight: 0 }));
  samples.each(range, (row) => {
    const time = samples.begin[row];
    if (!wanted.has(stacks[row]) || (timed && time - run.end > RUN_GAP * weights[row]))
      run.weight = 0;
    if (!wanted.has(stacks[row])) return;
    if (!run.weight) run = { ...run, begin: time };
    run.end = time;
    run.weight += weights[row];
    if (run.weight > best.weight) best = { ...run };
  });
  return best;
}

function longestRow(track: Track, range: Range, test: (row: number) => boolean): Weighed[] {
  const tally = new Tally(range);
  track.each(range, (row, length) => test(row) && tally.add(track, row, length));
  return tally.longest ? [{ ...tally.longest, weight: tally.most ?? 0 }] : [];
}

function longestUnseenWait(model: Model, states: Track, range: Range): Weighed[] {
  const seen = model.track("off-cpu", states.owner);
  return longestRow(
    states,
    range,
    (row) =>
      (states.style[row] & STYLE_MASK) >= State.Ready &&
      (seen?.rowNear((states.begin[row] + states.end[row]) / 2, 0) ?? -1) < 0,
  );
}

/** The longest stretch that a thread spent in any of these stacks. */
export function placeOfStacks(
  model: Model,
  range: Range,
  clock: Clock,
  costs: StackCost[],
): Place | undefined {
  const byThread = new Map<number, Set<number>>();
  for (const { thread, stack } of costs) itemOf(byThread, thread, () => new Set()).add(stack);
  const kinds = {
    cpu: ["sample"],
    wall: ["sample", "off-cpu", "thread"],
    calls: ["charge", "entry"],
  };
  const places = [...byThread].flatMap(([thread, wanted]) =>
    kinds[clock]
      .flatMap((kind) => model.tracks(kind, thread))
      .flatMap((track) => {
        const stacks = track.column("stack");
        if (track.kind === "sample")
          return [heaviestRun(model, track, range, wanted)].filter((run) => run.weight);
        if (track.kind !== "thread")
          return longestRow(track, range, (row) => wanted.has(stacks[row]));
        return wanted.has(0) ? longestUnseenWait(model, track, range) : [];
      }),
  );
  return places.sort((a, b) => b.weight - a.weight)[0];
}
