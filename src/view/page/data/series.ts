// A value over time, such as the heap's size. It is drawn by its peaks, so no spike is lost.

import { Range, Track } from "./track";
import { unzigzag } from "./unpack";

const FAN = 16;

export class Series {
  readonly least: number;
  readonly most: number;
  /** The values, then the greatest of every FAN of those, and so on. */
  private readonly levels: Float64Array[];

  constructor(readonly track: Track) {
    const [changes, effects, sizes] = ["change", "effects", "size"].map((name) =>
      track.column(name),
    );
    let level = new Float64Array(track.rows);
    let least = 0;
    for (let row = 0, value = 0; row < track.rows; row++) {
      level[row] = value +=
        unzigzag(changes[row]) + sizes[row] * ((effects[row] & 1) - ((effects[row] >> 1) & 1));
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
