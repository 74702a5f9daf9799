// What is drawn across the lanes: their background, gaps, arrows, the chain and the selection.

import { Link } from "../data/model";
import { Cover, Range } from "../data/track";
import { veiled } from "../theme";
import { ticks } from "./axis";
import { Lane, Layout } from "./lanes";
import { Arrow, hatch, middleOf } from "./paint";
import { Scene } from "./scene";

/** More than this many would hide the lanes. */
const MOST_ARROWS = 120;
const BADGE_RADIUS = 7.5;
const BADGE_PITCH = 18;

export function drawBackground(scene: Scene, lanes: Lane[], top: number, height: number): void {
  const { context, theme, view, width } = scene;
  for (const time of ticks(scene).times) scene.line(veiled(theme.rule, 0.5), time, top, height);
  for (const lane of lanes) {
    const picked = lane.thread && view.now.threads.includes(lane.thread.index);
    context.fillStyle = picked ? veiled(theme.accent, 0.1) : theme.shade.css;
    if (picked || lane.group) context.fillRect(0, lane.top, width, lane.height);
    context.fillStyle = veiled(theme.rule, lane.group ? 1 : 0.5);
    if (lane.group || lane.kind === "thread") context.fillRect(0, lane.top, width, 1);
  }
}

export function drawLosses(scene: Scene, top: number, height: number): void {
  const losses = scene.model.tracks("loss");
  if (!losses.length) return;
  const cover = new Cover(Math.ceil(scene.width));
  const lost = new Float32Array(cover.columns);
  for (const track of losses)
    track
      .cover(scene.window, cover)
      .of(0)
      .forEach((share, x) => (lost[x] += share));
  hatch(scene, lost, top, height, scene.theme.alarm);
}

/** One from a lane that is out of sight is drawn only to a selected thread. */
export function drawArrows(scene: Scene, layout: Layout, shown: Lane[], arrows: Arrow[]): void {
  const { context, theme } = scene;
  for (const arrow of arrows.length > MOST_ARROWS ? [] : arrows) {
    const [from, to] = [layout.ofThread.get(arrow.from), layout.ofThread.get(arrow.to)];
    if (!from || !to || from === to) continue;
    if (!shown.includes(from) && !scene.view.now.threads.includes(arrow.to)) continue;
    const x = Math.round(scene.x(arrow.time)) + 0.5;
    const down = Math.sign(to.top - from.top);
    const [tail, tip] = [middleOf(from), middleOf(to) - down * 7];
    context.fillStyle = context.strokeStyle = arrow.holds ? theme.lock.css : veiled(theme.ink, 0.7);
    context.setLineDash(arrow.holds ? [3, 2] : []);
    context.beginPath();
    context.moveTo(x, tail);
    context.lineTo(x, tip - down * 5);
    context.stroke();
    context.beginPath();
    context.arc(x, tail, 2, 0, 2 * Math.PI);
    context.moveTo(x, tip);
    context.lineTo(x - 3.5, tip - down * 6);
    context.lineTo(x + 3.5, tip - down * 6);
    context.fill();
  }
  context.setLineDash([]);
}

/** What a link accounts for. */
function piecesOf(link: Link): Range[] {
  return link.pieces.length ? link.pieces : [link];
}

/** Pieces that would touch on the screen share a frame. */
function framePieces(scene: Scene, lane: Lane, pieces: Range[]): void {
  for (let i = 0; i < pieces.length; i++) {
    const left = scene.x(pieces[i].begin);
    while (i + 1 < pieces.length && scene.x(pieces[i + 1].begin) - scene.x(pieces[i].end) < 2) i++;
    const width = Math.max(scene.x(pieces[i].end) - left, 1);
    scene.context.strokeRect(left, lane.top + 2.5, width, lane.height - 5);
  }
}

/** Frames each link of the stall's chain, with the number that it has in the explanation. */
export function drawChain(scene: Scene, layout: Layout, chain: Link[]): void {
  const { context, theme } = scene;
  context.save();
  context.font = `bold ${theme.font}`;
  context.textAlign = "center";
  context.lineWidth = 1.5;
  context.strokeStyle = theme.ink.css;
  const taken = new Set<string>();
  const frames = chain.flatMap((link, i) =>
    [link.thread, link.rival].map((thread) => ({ link, i, thread })),
  );
  for (const { link, i, thread } of frames) {
    const lane = layout.ofThread.get(thread);
    const [left, right] = [scene.x(link.begin), scene.x(link.end)];
    if (!lane || right < 0 || left > scene.width) continue;
    framePieces(scene, lane, piecesOf(link));
    // The number goes inside the frame's far end if there is room, and else after it.
    const way = right - Math.max(left, 0) > 4 * BADGE_PITCH ? -1 : 1;
    let x = Math.round(Math.min(right, scene.width) + way * (BADGE_RADIUS + 6));
    while (taken.has(`${thread} ${x}`)) x += way * BADGE_PITCH;
    taken.add(`${thread} ${x}`);
    context.fillStyle = theme.ink.css;
    context.beginPath();
    context.arc(x, middleOf(lane), BADGE_RADIUS, 0, 2 * Math.PI);
    context.fill();
    context.fillStyle = theme.paper.css;
    context.fillText(String(i + 1), x, middleOf(lane) + 0.5);
  }
  context.restore();
}

/** Fades what is outside the selection, and frames it in the lane where it was made. */
export function drawSelection(
  scene: Scene,
  lane: Lane | undefined,
  top: number,
  height: number,
): void {
  const { context, theme, view } = scene;
  const { range } = view.now;
  if (!range) return;
  const isMoment = range.end - range.begin <= 1;
  const veil = veiled(theme.paper, isMoment ? 0 : 0.45);
  let begin = -Infinity;
  for (const piece of view.link ? piecesOf(view.link) : [range]) {
    scene.fill(veil, { begin, end: piece.begin }, top, height, 0);
    begin = piece.end;
  }
  scene.fill(veil, { begin, end: Infinity }, top, height, 0);
  for (const edge of [range.begin, range.end]) scene.line(theme.accent.css, edge, top, height);
  if (!lane || lane.group) return;
  const left = Math.round(scene.x(range.begin));
  context.strokeStyle = theme.accent.css;
  context.strokeRect(
    left - 1.5,
    lane.top + 0.5,
    Math.round(scene.x(range.end)) - left + 4,
    lane.height - 1,
  );
}
