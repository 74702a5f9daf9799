// Draws the lanes. States differ in height as well as in colour, so they read without colour.

import { keyColumn } from "../data/lengths";
import { Flag, State, STYLE_NOTABLE } from "../data/model";
import { Cover, STYLE_MASK, Track } from "../data/track";
import { drawLabel } from "../dom";
import { Colour, hueOf } from "../theme";
import { rowName } from "./describe";
import { Lane } from "./lanes";
import { hatching, Scene } from "./scene";
import { Strips } from "./strips";

const RUNNING_HEIGHT = 18;
const LEAST_LABEL_PX = 28;
const LEAST_ARROW_PX = 30;
const ALWAYS_OPAQUE = 1e30;

export interface Arrow {
  from: number;
  to: number;
  time: number;
  holds: boolean;
}

export class Painter {
  /** Between threads, for the rows of the last picture that were wide enough. */
  arrows: Arrow[] = [];
  private readonly cover: Cover;
  private readonly strips: Strips;
  private readonly colours: Uint32Array;
  /** What goes on top of the strips. */
  private details: (() => void)[] = [];

  constructor(readonly columns: number) {
    this.cover = new Cover(columns);
    this.strips = new Strips(columns);
    this.colours = new Uint32Array(columns);
  }

  paint(scene: Scene, lanes: Lane[]): void {
    this.arrows = [];
    this.details = [];
    for (const lane of lanes) {
      const series = lane.track && scene.model.series.get(lane.track);
      if (lane.kind === "thread" && lane.thread) this.thread(scene, lane, lane.thread.index);
      else if (lane.kind === "cpu" && lane.track) this.cpu(scene, lane, lane.track);
      else if (lane.kind === "mark" && lane.track) this.marks(scene, lane, lane.track);
      else if (series) scene.area(series, scene.theme.accent, lane.top + 3, lane.height - 5);
      else if (lane.track) this.slices(scene, lane, lane.track);
    }
    this.strips.flush(scene.context, scene.width);
    for (const draw of this.details) draw();
  }

  /** A bar for one style of the covered track, in the middle of the lane. */
  private bar(
    lane: Lane,
    style: number,
    colour: Colour | Uint32Array,
    height: number,
    gain = 1,
  ): void {
    const pixel = colour instanceof Uint32Array ? colour : colour.pixel;
    this.strips.add(
      this.cover.of(style),
      pixel,
      lane.top + (lane.height - height) / 2,
      height,
      gain,
    );
  }

  /** A colour for each column, by the name of the row that was picked there. */
  private hues(scene: Scene, track: Track): Uint32Array {
    const keys = track.column(keyColumn(track.kind));
    const { picks } = this.cover;
    for (let x = 0; x < this.columns; x++)
      if (picks[x] >= 0) this.colours[x] = hueOf(scene.theme, keys[picks[x]]).pixel;
    return this.colours;
  }

  /** Where an inferred edge of the covered track may really lie is paler, and has a line above. */
  private doubts(scene: Scene, lane: Lane, track: Track): void {
    if (!track.most("blur")) return;
    const { columns } = this;
    const blur = track.column("blur");
    const scale = (scene.scale * columns) / scene.width;
    const reach = new Int32Array(columns); // how far the doubts that start in each column go
    const mark = (row: number): void => {
      const [x, radius] = [(track.begin[row] - scene.window.begin) * scale, blur[row] * scale];
      const from = Math.max(Math.round(x - radius), 0);
      if (radius >= 1 && from < columns)
        reach[from] = Math.max(reach[from], Math.min(Math.round(x + radius), columns));
    };
    for (const row of this.cover.picks) {
      if (row >= 0) mark(row);
      if (row >= 0 && row + 1 < track.rows) mark(row + 1);
    }
    const doubted = new Float32Array(columns);
    for (let x = 0, until = 0; x < columns; x++) {
      until = Math.max(until, reach[x]);
      doubted[x] = Number(x < until);
    }
    this.strips.add(doubted, scene.theme.paper.pixel, lane.top + 3, lane.height - 5, 0.05);
    this.strips.add(doubted, scene.theme.faint.pixel, lane.top + 1, 1, 0.5);
  }

  private cpu(scene: Scene, lane: Lane, track: Track): void {
    const { wide } = track.cover(scene.window, this.cover, State.Sleeping);
    this.bar(lane, State.Sleeping, scene.theme.rule, 2);
    this.bar(lane, State.Ready, scene.theme.sleeping, RUNNING_HEIGHT);
    this.bar(lane, State.Running, this.hues(scene, track), RUNNING_HEIGHT);
    this.doubts(scene, lane, track);
    hatch(scene, this.cover.of(State.Unknown), lane.top + 2, RUNNING_HEIGHT);
    this.details.push(() => {
      const busy = wide.filter((row) => track.style[row] === State.Running);
      labels(scene, lane, track, busy, scene.theme["on-light"]);
    });
  }

  private thread(scene: Scene, lane: Lane, index: number): void {
    const { model, theme } = scene;
    const { track } = lane;
    const wide = track?.cover(scene.window, this.cover).wide ?? [];
    if (track) {
      this.bar(lane, State.Sleeping, theme.sleeping, 2);
      this.bar(lane, State.Stopped, theme.faint, 4);
      this.bar(lane, State.Blocked, theme.blocked, 6);
      this.bar(lane, State.Ready, theme.ready, 12);
      this.bar(lane, State.Running, theme.running, RUNNING_HEIGHT, 1.5);
      this.doubts(scene, lane, track);
      this.wakeArrows(scene, track, wide);
    }
    const samples = model.track("sample", index);
    if (samples) {
      const shares = samples.cover(scene.window, this.cover).of(0);
      if (track)
        this.strips.add(shares, theme.faint.pixel, lane.top + lane.height - 3, 2, ALWAYS_OPAQUE);
      else this.bar(lane, 0, theme.running, RUNNING_HEIGHT, ALWAYS_OPAQUE);
    }
    const waits = model.track("wait", index);
    if (waits) this.waits(scene, lane, waits);
    if (track) this.details.push(() => stateDetails(scene, lane, track, wide));
  }

  /** Waits for a lock show only where the thread is off the CPU and not ready. */
  private waits(scene: Scene, lane: Lane, waits: Track): void {
    const shares = this.cover.of(STYLE_NOTABLE);
    let asleep: Float32Array | undefined;
    if (lane.track) {
      lane.track.cover(scene.window, this.cover);
      const ready = this.cover.of(State.Ready);
      asleep = this.cover.of(State.Running).map((running, x) => 0.999 - running - ready[x]);
    }
    const wide = waits.cover(scene.window, this.cover).wide;
    asleep?.forEach((share, x) => (shares[x] = Math.min(shares[x], share)));
    this.bar(lane, STYLE_NOTABLE, scene.theme.lock, 14);
    const locked = wide.filter((row) => (waits.style[row] & STYLE_MASK) === STYLE_NOTABLE);
    const holders = waits.column("holder");
    for (const row of locked)
      if (holders[row] && widthOf(scene, waits, row) >= LEAST_ARROW_PX)
        this.arrows.push({
          from: holders[row],
          to: waits.owner,
          time: waits.begin[row],
          holds: true,
        });
    this.details.push(() =>
      labels(scene, lane, waits, locked, scene.theme["on-dark"], "waits for "),
    );
  }

  private wakeArrows(scene: Scene, track: Track, wide: number[]): void {
    const wakers = track.column("waker");
    for (const row of wide) {
      const style = track.style[row];
      const slept = (style & STYLE_MASK) !== State.Ready && !(style & Flag.WokenFromIrq);
      if (slept && wakers[row] && widthOf(scene, track, row) >= LEAST_ARROW_PX)
        this.arrows.push({
          from: wakers[row],
          to: track.owner,
          time: track.end[row],
          holds: false,
        });
    }
  }

  private slices(scene: Scene, lane: Lane, track: Track): void {
    const { theme } = scene;
    const { wide } = track.cover(scene.window, this.cover);
    const [holds, irqs] = [track.kind === "hold", track.kind === "irq"];
    const colour = holds ? theme.hold : irqs ? theme.irq : this.hues(scene, track);
    this.bar(lane, 0, colour, lane.height - 2, 2);
    this.bar(lane, STYLE_NOTABLE, theme.missed, lane.height - 2, ALWAYS_OPAQUE);
    this.details.push(() => {
      labels(
        scene,
        lane,
        track,
        wide,
        irqs ? theme.paper : theme["on-light"],
        holds ? "holds " : "",
      );
      for (const row of track.kind === "span" ? wide : [])
        if ((track.style[row] & STYLE_MASK) === STYLE_NOTABLE) overrun(scene, lane, track, row);
    });
  }

  private marks(scene: Scene, lane: Lane, track: Track): void {
    const { picks } = track.cover(scene.window, this.cover);
    this.bar(lane, 0, scene.theme.ink, lane.height - 6, ALWAYS_OPAQUE);
    scene.context.fillStyle = scene.theme.ink.css;
    for (const row of picks) {
      if (row < 0) continue;
      const x = scene.x(track.begin[row]);
      const room = scene.x(row + 1 < track.rows ? track.begin[row + 1] : Infinity) - x;
      if (room >= LEAST_LABEL_PX)
        drawLabel(scene.context, rowName(scene.model, track, row), x + 4, middleOf(lane), room - 8);
    }
  }
}

export function middleOf(lane: Lane): number {
  return lane.top + lane.height / 2;
}

function widthOf(scene: Scene, track: Track, row: number): number {
  return (track.end[row] - track.begin[row]) * scene.scale;
}

function label(scene: Scene, lane: Lane, track: Track, row: number, text: () => string): void {
  const left = Math.max(scene.x(track.begin[row]), 0);
  const room = Math.min(scene.x(track.end[row]), scene.width) - left;
  if (room >= LEAST_LABEL_PX)
    drawLabel(scene.context, text(), left + 5, middleOf(lane) + 0.5, room - 8);
}

/** Names the rows, and parts those that touch. */
function labels(
  scene: Scene,
  lane: Lane,
  track: Track,
  rows: number[],
  ink: Colour,
  prefix = "",
): void {
  for (const row of rows)
    if (track.kind !== "cpu" && track.begin[row] - track.end[row - 1] < 1 / scene.scale)
      scene.line(scene.theme.paper.css, track.begin[row], lane.top + 1, lane.height - 2);
  scene.context.fillStyle = ink.css;
  for (const row of rows)
    label(scene, lane, track, row, () => prefix + rowName(scene.model, track, row));
}

/** A stint is named by the function sampled nearest to its middle. */
function stateDetails(scene: Scene, lane: Lane, track: Track, wide: number[]): void {
  const { model, theme, context } = scene;
  const samples = model.track("sample", track.owner);
  const functionIn = (row: number): string => {
    const half = (track.end[row] - track.begin[row]) / 2;
    const sample = samples?.rowNear(track.begin[row] + half, half) ?? -1;
    return samples && sample >= 0 ? model.userFunctionAt(samples.column("stack")[sample]) : "";
  };
  for (const row of wide) {
    const state = track.style[row] & STYLE_MASK;
    if (state !== State.Running && state !== State.Ready) continue;
    context.fillStyle = (state === State.Ready ? theme["on-light"] : theme["on-dark"]).css;
    label(
      scene,
      lane,
      track,
      row,
      () =>
        (state === State.Running && functionIn(row)) ||
        (widthOf(scene, track, row) > 56 ? rowName(model, track, row) : ""),
    );
  }
}

/** Marks where a span's deadline passed, and underlines the time after it. */
function overrun(scene: Scene, lane: Lane, track: Track, row: number): void {
  const end = track.end[row];
  const late = { begin: Math.max(end - track.column("late")[row], track.begin[row]), end };
  const { context, theme } = scene;
  scene.fill(theme.alarm.css, late, lane.top + 1, lane.height - 2);
  const left = Math.max(scene.x(late.begin), 0);
  const room = Math.min(scene.x(end), scene.width) - left;
  context.fillStyle = theme["on-dark"].css;
  const text = `${rowName(scene.model, track, row)}: past its deadline`;
  if (room >= LEAST_LABEL_PX) drawLabel(context, text, left + 5, middleOf(lane) + 0.5, room - 8);
}

/** Hatches the columns that have any share. */
export function hatch(
  scene: Scene,
  shares: Float32Array,
  top: number,
  height: number,
  colour = scene.theme.faint,
): void {
  const pixels = scene.width / shares.length;
  scene.context.fillStyle = hatching(colour);
  for (let x = 0; x < shares.length; x++) {
    const from = x;
    while (shares[x] > 0) x++;
    if (x > from) scene.context.fillRect(from * pixels, top, (x - from) * pixels, height);
  }
}
