// The keys on the timeline: moving the window, and going from lane to lane and from bar to bar.

import { Range, Track } from "../data/track";
import { isShortcut } from "../dom";
import { hideTooltip, showTooltip } from "../tooltip";
import { describeAt } from "./describe";
import { pan, zoom } from "./input";
import { Lane, threadsOf } from "./lanes";
import { Timeline } from "./timeline";

const KEY_MS_TO_DOUBLE = 180;
const LINE_PX = 40;

/** W, A, S and D move for as long as they are held. They go by position, whatever the layout. */
function followMoveKeys(timeline: Timeline): void {
  const { view } = timeline;
  const held = new Set<string>();
  let pointer: MouseEvent | undefined;
  let moving = false;
  const move = (elapsedMs: number): void => {
    const way = (plus: string, minus: string): number =>
      ((Number(held.has(plus)) - Number(held.has(minus))) * elapsedMs) / KEY_MS_TO_DOUBLE;
    const { window } = view.now;
    pan(view, window, (way("KeyD", "KeyA") * (window.end - window.begin)) / 4);
    const about = pointer ? timeline.timeAt(pointer) : (window.begin + window.end) / 2;
    zoom(view, about, 2 ** way("KeyS", "KeyW"));
  };
  const keepMoving = (since: number): void => {
    requestAnimationFrame((now) => {
      moving = held.size > 0;
      if (!moving) return;
      move(Math.min(Math.max(now - since, 0), 100));
      keepMoving(now);
    });
  };
  timeline.plot.addEventListener("pointermove", (event) => (pointer = event));
  timeline.plot.addEventListener("pointerleave", () => (pointer = undefined));
  addEventListener("keyup", (event) => held.delete(event.code));
  addEventListener("blur", () => held.clear());
  addEventListener("keydown", (event) => {
    if (!isShortcut(event) || event.repeat || !/^Key[WASD]$/.test(event.code)) return;
    held.add(event.code);
    hideTooltip();
    move(40); // a tap may be over before the next frame
    if (!moving) keepMoving(performance.now());
    moving = true;
  });
}

/** How far a key moves down, given how far a line is. */
function descent({ height }: Timeline, key: string, line: number): number | undefined {
  const page = Math.max(height - LINE_PX, LINE_PX);
  const pixels = {
    ArrowUp: -line,
    ArrowDown: line,
    PageUp: -page,
    PageDown: page,
    Home: -1e9,
    End: 1e9,
  };
  return (pixels as Partial<Record<string, number>>)[key];
}

function moveCursor(timeline: Timeline, key: string): void {
  const { layout, view, height } = timeline;
  const { cursor, lanes } = layout;
  const { scroll } = view.now;
  const by = descent(timeline, key, 0) ?? 0;
  const step = cursor ? Number(key === "ArrowDown") - Number(key === "ArrowUp") : 0;
  const [reached] = layout.between(Math.max((cursor?.top ?? scroll) + by, 0), Infinity);
  const lane = lanes[lanes.indexOf(reached ?? lanes[lanes.length - 1]) + step];
  if (!lane) return;
  hideTooltip();
  view.set({
    lane: lane.key,
    scroll: Math.min(Math.max(scroll + by, lane.top + lane.height - height), lane.top),
  });
}

/** The row after or before a range, which is the selection. Rows that stand in for a switch that
 * was not seen have no length, and are passed over. */
function rowBeside(track: Track, from: Range, way: number): number {
  const isBeyond = (row: number): boolean =>
    way > 0 ? track.begin[row] > from.begin : track.begin[row] < from.begin;
  const isEmpty = (row: number): boolean =>
    ["thread", "cpu"].includes(track.kind) && track.end[row] === track.begin[row];
  let row = Math.min(track.firstFrom(from.begin), track.rows - 1);
  while (row >= 0 && row < track.rows && (!isBeyond(row) || isEmpty(row))) row += way;
  return row < track.rows ? row : -1;
}

/** Selects the next bar of a lane, or adds it to the selection, and describes it. With no selection
 * in this lane, that is the bar at the selection's start, or else at the window's edge. */
function stepBar(timeline: Timeline, lane: Lane, way: number, adding: boolean): void {
  const { view, plot } = timeline;
  const { range, window } = view.now;
  const track = lane.track ?? (lane.thread && view.model.track("sample", lane.thread.index));
  if (!track) return;
  const inSight = range && range.end >= window.begin && range.begin <= window.end;
  const from = inSight && adding && way > 0 ? { ...range, begin: range.end - 1 } : range;
  const edge = inSight ? range.begin + 0.5 : way > 0 ? window.begin : window.end;
  const nearest = track.rowNear(edge, Infinity);
  const isOnBar =
    inSight &&
    (adding || (track.begin[nearest] === range.begin && track.end[nearest] <= range.end));
  const row = isOnBar && from ? rowBeside(track, from, way) : nearest;
  if (row < 0) return;
  const bar = track.rangeOf(row);
  const grown = {
    begin: Math.min(bar.begin, range?.begin ?? Infinity),
    end: Math.max(bar.end, range?.end ?? 0),
  };
  if (adding && inSight) view.set({ range: grown });
  else if (bar.end > bar.begin) view.set({ range: bar });
  else view.select(bar);
  if (bar.end <= window.begin || bar.begin >= window.end)
    pan(view, window, (way > 0 ? bar.begin : bar.end) - (window.begin + window.end) / 2);
  const shown = track.placeOf(row, view.now.window);
  const middle = (shown.begin + shown.end) / 2;
  const { left, top } = plot.getBoundingClientRect();
  showTooltip(
    {
      clientX: left + (middle - view.now.window.begin) / timeline.grain,
      clientY: top + lane.top + lane.height / 2 - view.now.scroll,
    },
    describeAt(view.model, lane, middle, 0),
  );
}

/** Whether the key was one for the lanes, which have the focus. */
function takeLaneKey(timeline: Timeline, event: KeyboardEvent): boolean {
  const { view, layout } = timeline;
  const { key } = event;
  const lane = layout.cursor;
  const way = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
  const adding = event.ctrlKey || event.metaKey || event.shiftKey;
  if (descent(timeline, key, 0) !== undefined) moveCursor(timeline, key);
  else if (!way && key !== "Enter" && key !== " ") return false;
  else if (!lane) moveCursor(timeline, "ArrowDown");
  else if (lane.group && (key !== "Enter" || !threadsOf(lane).length)) {
    if (!way || lane.group.folded === way > 0) layout.flip(lane.group);
  } else if (way) stepBar(timeline, lane, way, adding);
  else if (threadsOf(lane).length) view.pickThreads(threadsOf(lane), adding);
  return true;
}

export function followKeys(timeline: Timeline): void {
  const { view, scroller } = timeline;
  followMoveKeys(timeline);
  scroller.addEventListener("blur", hideTooltip);
  scroller.addEventListener("keydown", (event) => {
    const isBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && event.key !== "Enter");
    if (event.key === "Escape") hideTooltip();
    if (!isBrowsers && takeLaneKey(timeline, event)) event.preventDefault();
  });
  // Where the focus is on nothing that scrolls, these keys are for the timeline too.
  addEventListener("keydown", (event) => {
    if (!isShortcut(event) || (event.target as Element).closest("#panel, dialog")) return;
    const down = descent(timeline, event.key, LINE_PX);
    const way = Number(event.key === "ArrowRight") - Number(event.key === "ArrowLeft");
    const { window, scroll } = view.now;
    if (down) view.set({ scroll: Math.max(scroll + down, 0) });
    if (way) pan(view, window, (way * (window.end - window.begin)) / 8);
    if (down ?? way) event.preventDefault();
  });
}
