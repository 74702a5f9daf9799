// Above the lanes: the whole trace in small, and the time axis with its measuring ruler.

import { State } from "../data/model";
import { Cover, Range } from "../data/track";
import { duration, moment, roundStep } from "../format";
import { veiled } from "../theme";
import { Scene } from "./scene";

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

function drawRuler(scene: Scene, range: Range): void {
  const { context, theme } = scene;
  const [left, right] = [
    Math.max(scene.x(range.begin), 0),
    Math.min(scene.x(range.end), scene.width),
  ];
  if (left > right) return;
  const y = AXIS_HEIGHT - 10;
  scene.fill(theme.accent.css, range, y, 1);
  for (const edge of [range.begin, range.end]) scene.line(theme.accent.css, edge, y - 5, 15);
  const text = duration(range.end - range.begin);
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

/** How busy the CPUs are in each column; without switches, where there are samples. */
export function measureLoad(scene: Scene): Float32Array {
  const cpus = scene.model.tracks("cpu");
  const tracks = cpus.length ? cpus : scene.model.tracks("sample");
  const cover = new Cover(Math.ceil(scene.width / 2));
  const load = new Float32Array(cover.columns);
  for (const track of tracks) {
    const shares = track.cover(scene.window, cover).of(cpus.length ? State.Running : 0);
    shares.forEach((share, x) => (load[x] += share));
  }
  const full = cpus.length || Math.max(...load, 1e-30);
  return load.map((sum) => sum / full);
}

export function drawOverview(scene: Scene, load: Float32Array): void {
  const { context, theme, model, view } = scene;
  const room = OVERVIEW_HEIGHT - 9;
  const pitch = scene.width / load.length;
  context.fillStyle = veiled(theme.running, 0.6);
  for (const [x, share] of load.entries())
    if (share > 0) context.fillRect(x * pitch, OVERVIEW_HEIGHT, pitch, -Math.max(share * room, 1));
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
