// Above the lanes: the whole trace in small, and the time axis with its measuring ruler.

import { Link, State } from "../data/model";
import { Cover, Range, Track } from "../data/track";
import { counted, duration, moment, roundStep } from "../format";
import { veiled } from "../theme";
import { hatching, Scene } from "./scene";

export const OVERVIEW_HEIGHT = 34;
export const AXIS_HEIGHT = 38;
const TICK_SPACING_PX = 110;

/** Round moments of the trace, which may have begun before the page does. */
export function ticks(scene: Scene): { times: number[]; step: number } {
  const { offset } = scene.model.manifest;
  const step = roundStep(TICK_SPACING_PX / scene.scale);
  const first = Math.floor((scene.window.begin + offset) / step) * step - offset;
  const length = Math.min(Math.ceil((scene.window.end - first) / step), 100);
  return { times: Array.from({ length }, (_, i) => first + i * step), step };
}

/** A link of a chain may account for only pieces of its range. */
export function piecesText({ pieces, total, begin, end }: Link): string {
  if (total >= end - begin) return "";
  const framed = pieces.reduce((sum, piece) => sum + piece.end - piece.begin, 0);
  const how = framed === total ? counted(pieces.length, "piece") : "pieces";
  return `${duration(total)} in ${how}, over ${duration(end - begin)}`;
}

function drawRuler(scene: Scene, range: Range): void {
  const { context, theme } = scene;
  const [left, right] = [
    Math.max(scene.x(range.begin), 0),
    Math.min(scene.x(range.end), scene.width),
  ];
  if (left > right) return;
  const y = AXIS_HEIGHT - 10;
  const { link } = scene.view;
  scene.fill(theme.accent.css, range, y, 1);
  for (const piece of link?.pieces ?? []) scene.fill(theme.accent.css, piece, y - 2, 5);
  for (const edge of [range.begin, range.end]) scene.line(theme.accent.css, edge, y - 5, 15);
  const length = range.end - range.begin;
  const text =
    (link && piecesText(link)) ||
    (length > 1 ? duration(length) : moment(scene.model.manifest.offset + range.begin, 1));
  context.font = `bold ${theme.font}`;
  const width = context.measureText(text).width + 12;
  const beside = right + width + 4 < scene.width ? right + 4 : left - width - 4;
  const x = right - left > width + 8 ? (left + right - width) / 2 : beside;
  context.fillRect(x, y - 7, width, 15);
  context.fillStyle = theme.paper.css;
  context.fillText(text, x + 6, y + 1);
}

export function drawTicks(scene: Scene, height: number): void {
  const { context, theme, model } = scene;
  const { times, step } = ticks(scene);
  for (const time of times) {
    const x = (time - scene.window.begin) * scene.scale;
    scene.line(theme.rule.css, time, 4, height);
    context.fillStyle = theme.faint.css;
    if (x >= -1) context.fillText(moment(time + model.manifest.offset, step), x + 5, 11);
  }
}

export function drawAxis(scene: Scene): void {
  drawTicks(scene, AXIS_HEIGHT);
  if (scene.view.now.range) drawRuler(scene, scene.view.now.range);
}

/** For each column, shares of all the CPUs' time. */
export interface Load {
  busy: Float32Array;
  unknown: Float32Array;
}

/** Without switches, the load is where there are samples. */
export function measureLoad(scene: Scene): Load {
  const cover = new Cover(Math.ceil(scene.width / 2));
  const sum = (tracks: Track[], styles: number[]): Float32Array => {
    const sums = new Float32Array(cover.columns);
    for (const track of tracks) {
      track.cover(scene.window, cover);
      for (const style of styles) cover.of(style).forEach((share, x) => (sums[x] += share));
    }
    return sums;
  };
  const cpus = scene.model.tracks("cpu");
  if (!cpus.length) {
    const samples = sum(scene.model.tracks("sample"), [0]);
    const most = Math.max(...samples, 1e-30);
    return { busy: samples.map((each) => each / most), unknown: samples.map(() => 0) };
  }
  const busy = sum(cpus, [State.Running, State.Ready]).map((each) => each / cpus.length);
  const idle = sum(cpus, [State.Sleeping]);
  return { busy, unknown: busy.map((share, x) => 1 - share - idle[x] / cpus.length) };
}

export function drawOverview(scene: Scene, { busy, unknown }: Load): void {
  const { context, theme, model, view } = scene;
  const room = OVERVIEW_HEIGHT - 9;
  const pitch = scene.width / busy.length;
  context.fillStyle = veiled(theme.running, 0.6);
  for (const [x, share] of busy.entries())
    if (share > 0) context.fillRect(x * pitch, OVERVIEW_HEIGHT, pitch, -Math.max(share * room, 1));
  // One path, since each separate fill with a pattern is slow.
  context.beginPath();
  for (const [x, share] of unknown.entries())
    if (share * room >= 1)
      context.rect(x * pitch, OVERVIEW_HEIGHT - busy[x] * room, pitch, -share * room);
  context.fillStyle = hatching(theme.faint);
  context.fill();
  for (const stall of model.manifest.stalls) scene.fill(theme.alarm.css, stall, 3, 3, 3);
  const { window } = view.now;
  const veil = veiled(theme.shade, 0.6);
  scene.fill(veil, { begin: 0, end: window.begin }, 7, OVERVIEW_HEIGHT, 0);
  scene.fill(veil, { begin: window.end, end: Infinity }, 7, OVERVIEW_HEIGHT, 0);
  const left = Math.round(scene.x(window.begin));
  context.strokeStyle = theme.accent.css;
  context.strokeRect(
    left + 0.5,
    0.5,
    Math.max(Math.round(scene.x(window.end)) - left - 1, 1),
    OVERVIEW_HEIGHT - 1,
  );
}
