// The pointer and the keys on the timeline.

import { Range } from "../data/track";
import { byId } from "../dom";
import { hideTooltip, showTooltip } from "../tooltip";
import { View } from "../view";
import { describeAt, hitAt } from "./describe";
import { Timeline } from "./timeline";

const SNAP_PX = 5;
const LEAST_DRAG_PX = 3;
const WHEEL_PX_TO_DOUBLE = 250;
const WHEEL_LINE_PX = 30;
const KEY_MS_TO_DOUBLE = 180;

function zoom(view: View, about: number, factor: number): void {
  const { begin, end } = view.now.window;
  view.zoomAbout(Math.min(Math.max(about, begin), end), factor);
}

function pan(view: View, from: Range, by: number): void {
  view.set({ window: { begin: from.begin + by, end: from.end + by } });
}

/** Calls the function that `start` returns for each move of a drag, or `click` if there was none. */
export function onDrag(
  element: HTMLElement,
  start: (down: PointerEvent) => (move: PointerEvent) => void,
  click?: (event: PointerEvent) => void,
): void {
  element.addEventListener("pointerdown", (down) => {
    if (down.button) return;
    const follow = start(down);
    let moved = false;
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (move) => {
      moved ||=
        Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) >= LEAST_DRAG_PX;
      if (moved) follow(move);
    };
    element.onlostpointercapture = () => {
      element.onpointermove = null;
      if (!moved) click?.(down);
    };
  });
}

/** The pointer's time, or the edge of a row if one is close. */
function snapped(timeline: Timeline, event: MouseEvent): number {
  const { model } = timeline.view;
  const time = Math.min(Math.max(timeline.timeAt(event), 0), model.whole.end);
  const slack = SNAP_PX * timeline.grain;
  const lane = timeline.laneAt(event);
  const hit = lane && hitAt(model, lane, time, slack);
  const edges = hit ? [hit.track.begin[hit.row], hit.track.end[hit.row]] : [];
  edges.sort((a, b) => Math.abs(a - time) - Math.abs(b - time));
  return Math.abs(edges[0] - time) <= slack ? edges[0] : Math.round(time);
}

function selecting(timeline: Timeline, down: PointerEvent): (move: PointerEvent) => void {
  const anchor = snapped(timeline, down);
  return (move) => {
    const time = snapped(timeline, move);
    const range = { begin: Math.min(anchor, time), end: Math.max(anchor, time) };
    timeline.view.set({ range: time === anchor ? undefined : range });
  };
}

function panning(timeline: Timeline, down: PointerEvent): (move: PointerEvent) => void {
  const { window, scroll } = timeline.view.now;
  return (move) => {
    pan(timeline.view, window, (down.clientX - move.clientX) * timeline.grain);
    timeline.view.set({ scroll: scroll + down.clientY - move.clientY });
  };
}

function selectRow(timeline: Timeline, event: MouseEvent): void {
  const lane = timeline.laneAt(event);
  const hit = lane && hitAt(timeline.view.model, lane, timeline.timeAt(event), 2 * timeline.grain);
  const range = hit?.track.rangeOf(hit.row);
  timeline.view.set({ range: range && range.end > range.begin ? range : undefined });
}

/** A drag in the overview moves the window if it starts inside it, and else draws a new one. */
function followOverview(timeline: Timeline): void {
  const { view, overview } = timeline;
  const timeAt = (event: MouseEvent): number =>
    ((event.clientX - overview.getBoundingClientRect().left) / timeline.width) *
    view.model.whole.end;
  const start = (down: PointerEvent) => {
    const { window } = view.now;
    const anchor = timeAt(down);
    const zoomed = window.end - window.begin < view.model.whole.end;
    return (move: PointerEvent): void => {
      const time = timeAt(move);
      if (zoomed && anchor >= window.begin && anchor <= window.end)
        pan(view, window, time - anchor);
      else view.set({ window: { begin: Math.min(anchor, time), end: Math.max(anchor, time) } });
    };
  };
  onDrag(overview, start, (click) => {
    const { window } = view.now;
    pan(view, window, timeAt(click) - (window.begin + window.end) / 2);
  });
}

function followWheel(timeline: Timeline, event: WheelEvent): void {
  const { view } = timeline;
  const [across, down] = [event.deltaX, event.deltaY].map((by) =>
    event.deltaMode ? by * WHEEL_LINE_PX : by,
  );
  event.preventDefault();
  hideTooltip();
  if (event.shiftKey) view.set({ scroll: view.now.scroll + (down || across) });
  else if (Math.abs(across) > Math.abs(down)) pan(view, view.now.window, across * timeline.grain);
  else zoom(view, timeline.timeAt(event), 2 ** (down / WHEEL_PX_TO_DOUBLE));
}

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

export function isShortcut(event: KeyboardEvent): boolean {
  return (
    !(event.target instanceof HTMLInputElement) && !event.ctrlKey && !event.metaKey && !event.altKey
  );
}

export function followInput(timeline: Timeline): void {
  const { view, plot, axis } = timeline;
  onDrag(
    plot,
    (down) => (down.shiftKey ? selecting : panning)(timeline, down),
    (click) => selectRow(timeline, click),
  );
  onDrag(
    axis,
    (down) => selecting(timeline, down),
    () => view.set({ range: undefined }),
  );
  plot.addEventListener("dblclick", () => view.zoomTo(view.scope));
  for (const canvas of [plot, axis])
    canvas.addEventListener("wheel", (event) => followWheel(timeline, event), { passive: false });
  plot.addEventListener("pointermove", (event) => {
    const lane = event.buttons ? undefined : timeline.laneAt(event);
    showTooltip(
      event,
      lane ? describeAt(view.model, lane, timeline.timeAt(event), 2 * timeline.grain) : [],
    );
  });
  plot.addEventListener("pointerleave", hideTooltip);
  byId("fit").addEventListener("click", () => view.set({ window: view.model.whole }));
  followOverview(timeline);
  followMoveKeys(timeline);
}
