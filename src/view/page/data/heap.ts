// The heap in a range. The track says what each change does to which figure, so this adds them up.

import { itemOf, Model, Place, Scope } from "./model";
import { Effect, heldChanges, Series } from "./series";
import { Range, Track } from "./track";

const FIGURES = [
  "allocations",
  "allocated",
  "shortLived",
  "peak",
  "growth",
  "unfreedBlocks",
  "unfreed",
  "lost",
  "lostBlocks",
  "indirectlyLost",
  "indirectlyLostBlocks",
  "possiblyLost",
  "possiblyLostBlocks",
  "reachable",
  "reachableBlocks",
] as const;

/** `enum block_reach`, less its first, which gather_heap.c puts in a row's effects. */
export const REACHES = ["lost", "indirectlyLost", "possiblyLost", "reachable"] as const;
const REACH_IS_USUAL = 64;
const REACH_SHIFT = 7;

type Reach = (typeof REACHES)[number];

function reachIn(effects: number): Reach {
  return REACHES[(effects >> REACH_SHIFT) - 1];
}

export type Figure = (typeof FIGURES)[number];

/** The blocks that were allocated at a stack, or at several that begin alike. */
export interface Site extends Record<Figure, number> {
  stack: number;
  origins: number[];
}

interface Holder extends Site {
  held: number;
  /** The least that it held in each part of the range so far, the latest first. */
  least: number[];
}

export interface HeapSums extends Record<Figure, number> {
  peakTime: number;
  sites: Site[];
}

function noFigures(): Record<Figure, number> {
  return Object.fromEntries(FIGURES.map((figure) => [figure, 0])) as Record<Figure, number>;
}

function addFigures(sum: Record<Figure, number>, more: Site): void {
  for (const figure of FIGURES) sum[figure] += more[figure];
}

/** A block belongs to the thread that allocated it. */
function originsIn(model: Model, { threads }: Scope): boolean[] {
  const wanted = new Set(threads);
  return Array.from(model.origins.thread, (thread) => !wanted.size || wanted.has(thread));
}

/** What the scope's threads hold over time. */
export function heldSeries(model: Model, heap: Track, scope: Scope): Series {
  const all = model.series.get(heap);
  if (all && !scope.threads.length) return all;
  const [wanted, origins, changeAt] = [
    originsIn(model, scope),
    heap.column("origin"),
    heldChanges(heap),
  ];
  return new Series(heap, (row) => (wanted[origins[row]] ? changeAt(row) : 0));
}

/** Gives a row's effects in a range, where a block from before it counts only as held. */
function effectsIn(heap: Track, range: Range): (row: number) => number {
  const [effects, ages] = [heap.column("effects"), heap.column("age")];
  return (row) =>
    heap.begin[row] - ages[row] < range.begin
      ? effects[row] & (Effect.Holds | Effect.LetsGo)
      : effects[row];
}

/** The row after the change that first brought the most bytes. */
function rowAfterPeak(heap: Track, range: Range, holders: (Holder | undefined)[]): number {
  const [first, stop] = heap.within(range);
  const [origins, changeAt] = [heap.column("origin"), heldChanges(heap)];
  let after = first;
  for (let row = first, gained = 0, most = 0; row < stop; row++) {
    if (holders[origins[row]]) gained += changeAt(row);
    if (gained > most) [most, after] = [gained, row + 1];
  }
  return after;
}

/** Bytes a second, as analysis/heap.h defines growth. */
function growthOf(model: Model, range: Range, least: number[]): number {
  const { parts, least_rises: leastRises } = model.manifest.heap;
  const rises = least.slice(0, parts - 2).map((bytes, i) => bytes - least[i + 1]);
  if (!rises[0] || rises.some((rise) => rise < 0) || rises.filter(Boolean).length < leastRises)
    return 0;
  const partSeconds = (range.end - range.begin + 1) / 1e9 / parts;
  return Math.max(Math.floor((least[0] - least[parts - 2]) / ((parts - 2) * partSeconds)), 1);
}

/** Each origin's site, unless the scope leaves the origin out. */
function holdersIn(model: Model, scope: Scope): (Holder | undefined)[] {
  const bySite = new Map<number, Holder>();
  return originsIn(model, scope).map((wanted, origin) => {
    if (!wanted) return undefined;
    const holder = itemOf(bySite, model.origins.site[origin], (): Holder => {
      const stack = model.origins.stack[origin];
      return { ...noFigures(), stack, origins: [], held: 0, least: [0] };
    });
    holder.origins.push(origin);
    return holder;
  });
}

/** Returns a function that adds the rows that it has not added yet, up to one. */
function adder(heap: Track, range: Range, holders: (Holder | undefined)[]): (stop: number) => void {
  const [origins, sizes] = [heap.column("origin"), heap.column("size")];
  const [effectsAt, changeAt] = [effectsIn(heap, range), heldChanges(heap)];
  const [unfreed, unfreedBlocks] = [0, 0].map(() => new Float64Array(holders.length));
  const usual: Reach[] = [];
  const addReach = (site: Site, effects: number, row: number): void => {
    const origin = origins[row];
    const add = (reach: Reach, size: number, blocks: number): void => {
      site[reach] += size;
      site[`${reach}Blocks`] += blocks;
    };
    if (effects & REACH_IS_USUAL)
      return add((usual[origin] = reachIn(effects)), unfreed[origin], unfreedBlocks[origin]);
    add(usual[origin], -sizes[row], -1);
    add(reachIn(effects), sizes[row], 1);
  };
  let row = 0;
  return (stop) => {
    for (; row < stop; row++) {
      const site = holders[origins[row]];
      if (!site) continue;
      const effects = effectsAt(row);
      const blocks = effects & Effect.AddsUnfreed ? 1 : effects & Effect.DropsUnfreed ? -1 : 0;
      site.held += changeAt(row);
      if (site.held < site.least[0]) site.least[0] = site.held;
      if (effects & Effect.Allocates) site.allocations++;
      if (effects & Effect.Allocates) site.allocated += sizes[row];
      if (effects & Effect.EndsShortLife) site.shortLived++;
      if (effects >> REACH_SHIFT) addReach(site, effects, row);
      site.unfreedBlocks += blocks;
      site.unfreed += blocks * sizes[row];
      unfreedBlocks[origins[row]] += blocks;
      unfreed[origins[row]] += blocks * sizes[row];
    }
  };
}

export function sumHeap(model: Model, heap: Track, scope: Scope): HeapSums {
  const holders = holdersIn(model, scope);
  const sites = [...new Set(holders)].flatMap((site) => site ?? []);
  const addUpTo = adder(heap, scope, holders);
  const { steps, parts } = model.manifest.heap;
  const partLength = (Math.floor((scope.end - scope.begin) / steps) + 1) * (steps / parts);
  const [[first, stop], peakRow] = [heap.within(scope), rowAfterPeak(heap, scope, holders)];
  for (let part = 1, hasPeaked = false; part <= parts; part++) {
    const next = Math.min(heap.firstFrom(scope.begin + part * partLength), stop);
    if (!hasPeaked && peakRow <= next) {
      addUpTo(peakRow);
      for (const site of sites) site.peak = site.held;
      hasPeaked = true;
    }
    addUpTo(next);
    if (part < parts) for (const site of sites) site.least.unshift(site.held);
  }
  const peakTime = peakRow > first ? heap.begin[peakRow - 1] : scope.begin;
  const sums = { ...noFigures(), peakTime, sites };
  for (const site of sites) {
    site.growth = growthOf(model, scope, site.least);
    addFigures(sums, site);
  }
  return sums;
}

/** Sums the sites whose innermost `depth` lines are the same. */
export function mergeSites(model: Model, sites: Site[], depth: number): Site[] {
  const merged = new Map<string | number, Site>();
  for (const site of sites) {
    const { stack } = site;
    const key =
      depth === Infinity
        ? stack
        : model
            .framesOf(stack, depth)
            .map((frame) => model.lineKey(frame))
            .join();
    const sum = itemOf(merged, key, (): Site => ({ ...noFigures(), stack, origins: [] }));
    addFigures(sum, site);
    for (const origin of site.origins) sum.origins.push(origin);
  }
  return [...merged.values()];
}

/** One of the latest of a site's blocks that counts in a figure: its life if that was short, and else the
 * moment of its allocation. Growth is of unfreed blocks. */
export function placeOfBlock(
  heap: Track,
  range: Range,
  site: Site,
  figure: Figure,
): Place | undefined {
  const [first, stop] = heap.within(range);
  const [origins, ages, sizes] = ["origin", "age", "size"].map((name) => heap.column(name));
  const [all, effectsAt] = [new Set(site.origins), effectsIn(heap, range)];
  const isReach = REACHES.some((reach) => reach === figure);
  // Going backwards, a block is ruled out by its free or its unusual reach before it is met.
  const wanted = isReach ? new Set<number>() : all;
  const ruledOut = new Map<string, number>();
  for (let row = stop - 1; row >= first; row--) {
    if (!all.has(origins[row])) continue;
    const [effects, begin] = [effectsAt(row), heap.begin[row] - ages[row]];
    if (figure === "shortLived") {
      if (effects & Effect.EndsShortLife) return { track: heap, begin, end: heap.end[row] };
    } else if (effects & REACH_IS_USUAL) {
      if (reachIn(effects) === figure) wanted.add(origins[row]);
    } else if (effects >> REACH_SHIFT && reachIn(effects) === figure) {
      return { track: heap, begin, end: begin };
    } else if (
      effects & (Effect.AddsUnfreed | Effect.DropsUnfreed) ||
      (isReach && effects >> REACH_SHIFT)
    ) {
      const block = `${begin} ${origins[row]} ${sizes[row]}`;
      const against = (ruledOut.get(block) ?? 0) + (effects & Effect.AddsUnfreed ? -1 : 1);
      if (against < 0 && wanted.has(origins[row])) return { track: heap, begin, end: begin };
      if (against > 0) ruledOut.set(block, against);
      else ruledOut.delete(block);
    }
  }
  return undefined;
}
