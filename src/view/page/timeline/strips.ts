// Draws a lane's bars with one call: as a strip one pixel high, stretched. A column is as opaque
// as its share is large, but never invisible, so a microsecond still shows in an hour.

import { contextOf } from "../dom";

const LEAST_ALPHA = 70;
const MOST_STRIPS = 512;

export class Strips {
  private readonly canvas = document.createElement("canvas");
  private readonly image: ImageData;
  private readonly pixels: Uint32Array;
  private places: { top: number; height: number }[] = [];

  constructor(readonly columns: number) {
    Object.assign(this.canvas, { width: columns, height: MOST_STRIPS });
    this.image = new ImageData(columns, MOST_STRIPS);
    this.pixels = new Uint32Array(this.image.data.buffer);
  }

  /** `colour` is a pixel, or one for each column. `gain` makes small shares stronger. */
  add(
    shares: Float32Array,
    colour: number | Uint32Array,
    top: number,
    height: number,
    gain = 1,
  ): void {
    if (this.places.length === MOST_STRIPS) return;
    const { pixels, columns } = this;
    const start = this.places.length * columns;
    let any = false;
    for (let x = 0; x < columns; x++) {
      const share = shares[x];
      if (share > 0) {
        const alpha = Math.min(LEAST_ALPHA + share * gain * (256 - LEAST_ALPHA), 255);
        pixels[start + x] = (alpha << 24) | (typeof colour === "number" ? colour : colour[x]);
        any = true;
      } else {
        pixels[start + x] = 0;
      }
    }
    if (any) this.places.push({ top, height });
  }

  /** Draws the strips in the order in which they were added, and forgets them. */
  flush(context: CanvasRenderingContext2D, width: number): void {
    contextOf(this.canvas).putImageData(this.image, 0, 0, 0, 0, this.columns, this.places.length);
    context.imageSmoothingEnabled = false;
    for (const [row, { top, height }] of this.places.entries())
      context.drawImage(this.canvas, 0, row, this.columns, 1, 0, top, width, height);
    this.places = [];
  }
}
