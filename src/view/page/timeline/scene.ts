// What drawing one picture across a range of time needs.

import { Model } from "../data/model";
import { Series } from "../data/series";
import { Range } from "../data/track";
import { contextOf } from "../dom";
import { Colour, Theme, veiled } from "../theme";
import { View } from "../view";

export class Scene {
  readonly model: Model;
  readonly theme: Theme;
  /** Pixels for each nanosecond. */
  readonly scale: number;

  constructor(
    readonly view: View,
    readonly context: CanvasRenderingContext2D,
    readonly window: Range,
    readonly width: number,
  ) {
    this.model = view.model;
    this.theme = view.theme;
    this.scale = width / (window.end - window.begin);
    context.font = view.theme.font;
  }

  /** Kept near the picture, since a canvas draws far-off coordinates badly. */
  x(time: number): number {
    return Math.min(Math.max((time - this.window.begin) * this.scale, -20), this.width + 20);
  }

  fill(style: string | CanvasPattern, range: Range, top: number, height: number, least = 1): void {
    const left = this.x(range.begin);
    this.context.fillStyle = style;
    this.context.fillRect(left, top, Math.max(this.x(range.end) - left, least), height);
  }

  line(style: string, time: number, top: number, height: number): void {
    this.context.fillStyle = style;
    this.context.fillRect(Math.round(this.x(time)), top, 1, height);
  }

  /** A value over time, as an area. */
  area(series: Series, colour: Colour, top: number, height: number, most = series.most): void {
    const { context, window, width } = this;
    const level = (value: number): number =>
      top +
      height * (1 - (Math.max(value, series.least) - series.least) / (most - series.least || 1));
    const outline = new Path2D();
    context.fillStyle = veiled(colour, 0.25);
    let last = level(-Infinity);
    let since = 0;
    outline.moveTo(0, last);
    for (let x = 0; x <= width; x++) {
      const begin = window.begin + x / this.scale;
      const y = Math.round(level(series.peak({ begin, end: begin + 1 / this.scale })));
      if (y === last && x < width) continue;
      context.fillRect(since, last, x - since, top + height - last);
      outline.rect(since, last, x - since, 1);
      outline.rect(x, Math.min(y, last), 1, Math.abs(y - last));
      [last, since] = [y, x];
    }
    context.fillStyle = colour.css;
    context.fill(outline);
  }
}

const hatchings = new Map<string, CanvasPattern | null>();

/** Diagonal lines, which always mean that something is not known. */
export function hatching(colour: Colour): CanvasPattern | string {
  if (!hatchings.has(colour.css)) {
    const tile = contextOf(
      Object.assign(document.createElement("canvas"), { width: 6, height: 6 }),
    );
    tile.fillStyle = veiled(colour, 0.7);
    for (let i = 0; i < 6; i++) tile.fillRect(i, 5 - i, 1, 1);
    hatchings.set(colour.css, tile.createPattern(tile.canvas, "repeat"));
  }
  return hatchings.get(colour.css) ?? colour.css;
}
