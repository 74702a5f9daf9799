// Misses in the simulated caches. A thread reports its counts about five times a second.

import { Tally } from "./lengths";
import { itemOf, Model, Place, Scope } from "./model";

export interface Misses {
  /** A stack in the code, or the string that names the data. */
  of: number;
  /** Its lengths are the counts of the reports. */
  misses: Tally;
  last: number;
  accesses: number;
  fetch: number;
}

/** `keyOf` tells apart the stacks of "cache-code", or the names of "cache-data". */
export function sumMisses(
  model: Model,
  scope: Scope,
  kind: string,
  keyOf: (of: number) => number | string,
): Misses[] {
  const sums = new Map<number | string, Misses>();
  for (const track of model.tracksIn(kind, scope)) {
    const names = [kind === "cache-code" ? "stack" : "name", "misses", "last", "accesses", "fetch"];
    const [ofs, misses, last, accesses, fetch] = names.map((name) => track.column(name));
    track.each(scope, (row) => {
      const of = ofs[row];
      const own = itemOf(sums, keyOf(of), () => ({
        of,
        misses: new Tally(),
        last: 0,
        accesses: 0,
        fetch: 0,
      }));
      own.misses.add(track, row, misses[row]);
      own.last += last[row];
      own.accesses += accesses[row];
      own.fetch += fetch[row];
    });
  }
  return [...sums.values()];
}

/** The records of one report are written within this time of each other. */
const REPORT_NS = 10e6;

/** The time that the report with the most misses is of. */
export function placeOfMisses(model: Model, { misses: { longest } }: Misses): Place | undefined {
  if (!longest) return undefined;
  const { track, end } = longest;
  const before = track.firstFrom(end - REPORT_NS) - 1;
  const born = model.track("thread", track.owner)?.begin[0] ?? 0;
  return { track, begin: Math.min(before < 0 ? born : track.end[before], end), end };
}
