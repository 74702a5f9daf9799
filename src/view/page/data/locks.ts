// Each lock's waits, holds and takings in a range, in all and by site.

import { Tally } from "./lengths";
import { itemOf, Model, Scope } from "./model";
import { Track } from "./track";

export class LockSums {
  readonly waits: Tally;
  readonly holds: Tally;
  /** Its lengths are counts, so their sum is how often the lock was taken. */
  readonly takings: Tally;
  timeouts = 0;

  /** `track` and `row` are the first that it is of. */
  constructor(
    scope: Scope,
    readonly track: Track,
    readonly row: number,
  ) {
    [this.waits, this.holds, this.takings] = [0, 0, 0].map(() => new Tally(scope));
  }
}

/** `keyOf` gives, for a track, what tells its rows apart; a row with key -1 is left out. */
function sumBy(
  model: Model,
  scope: Scope,
  kinds: string[],
  keyOf: (track: Track) => (row: number) => number,
): Map<number, LockSums> {
  const sums = new Map<number, LockSums>();
  for (const track of kinds.flatMap((kind) => model.tracksIn(kind, scope))) {
    const [keyAt, counts, timeouts] = [
      keyOf(track),
      track.column("count"),
      track.column("timeout"),
    ];
    track.each(scope, (row, length) => {
      const key = keyAt(row);
      if (key < 0) return;
      const own = itemOf(sums, key, () => new LockSums(scope, track, row));
      if (track.kind === "take") own.takings.add(track, row, counts[row]);
      else (track.kind === "wait" ? own.waits : own.holds).add(track, row, length);
      if (timeouts[row] && track.end[row] <= scope.end) own.timeouts++;
    });
  }
  return sums;
}

/** By lock. */
export function sumLocks(model: Model, scope: Scope): Map<number, LockSums> {
  return sumBy(model, scope, ["wait", "hold", "take"], (track) => {
    const locks = track.column("lock");
    return (row) => locks[row];
  });
}

/** One lock's sums by where it was waited for and where its holder took it, or else by where it
 * was taken. */
export function sumSites(model: Model, scope: Scope, lock: number, ofWaits: boolean): LockSums[] {
  const sums = sumBy(model, scope, ofWaits ? ["wait"] : ["hold", "take"], (track) => {
    const [locks, stacks, sites] = ["lock", "stack", "site"].map((name) => track.column(name));
    return (row) =>
      locks[row] === lock ? stacks[row] * model.stacks.caller.length + sites[row] : -1;
  });
  return [...sums.values()];
}
