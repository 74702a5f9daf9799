// A value over time, such as the heap's size. It is drawn by its peaks, so no spike is lost.

import { Range, Track } from "./track";
import { unzigzag } from "./unpack";

const FAN = 16;

/** `enum heap_effect` */
export const Effect = {
  Holds: 1,
  LetsGo: 2,
  Allocates: 4,
  AddsUnfreed: 8,
  DropsUnfreed: 16,
  EndsShortLife: 32,
};

type Changes = (row: number) => number;

/** What each row of the heap's track adds to the bytes that are held. */
export function heldChanges(heap: Track): Changes {
  const [effects, sizes] = [heap.column("effects"), heap.column("size")];
  return (row) =>
    effects[row] & Effect.Holds ? sizes[row] : effects[row] & Effect.LetsGo ? -sizes[row] : 0;
}

function counterChanges(counter: Track): Changes {
  const changes = counter.column("change");
  return (row) => unzigzag(changes[row]);
}

export class Series {
  readonly least: number;
  readonly most: number;
  /** The values, then the greatest of every FAN of those, and so on. */
  private readonly levels: Float64Array[];

  constructor(
    readonly track: Track,
    changeAt = counterChanges(track),
  ) {
    let level = new Float64Array(track.rows);
    let least = 0;
    for (let row = 0, value = 0; row < track.rows; row++) {
      level[row] = value += changeAt(row);
      if (value < least) least = value;
    }
    this.levels = [level];
    while (level.length > 1) {
      const above = new Float64Array(Math.ceil(level.length / FAN)).fill(-Infinity);
      for (let i = 0; i < level.length; i++) {
        const parent = Math.floor(i / FAN);
        if (level[i] > above[parent]) above[parent] = level[i];
      }
      this.levels.push((level = above));
    }
    this.least = least;
    this.most = level[0];
  }

  /** The greatest value of rows `first` to before `stop`. */
  private peakOf(first: number, stop: number): number {
    let peak = -Infinity;
    for (let depth = 0; first < stop; depth++, first /= FAN, stop /= FAN) {
      const level = this.levels[depth];
      while (first < stop && first % FAN) peak = Math.max(peak, level[first++]);
      while (first < stop && stop % FAN) peak = Math.max(peak, level[--stop]);
    }
    return peak;
  }

  /** The greatest value held during a range; -Infinity before the first. */
  peak(range: Range): number {
    const [first, stop] = this.track.within(range);
    return this.peakOf(Math.max(first - 1, 0), stop);
  }

  at(time: number): number {
    const [, stop] = this.track.within({ begin: time, end: time });
    return stop ? this.levels[0][stop - 1] : -Infinity;
  }
}
