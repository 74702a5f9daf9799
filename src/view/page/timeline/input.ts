// The pointer on the timeline.

import { Range } from "../data/track";
import { byId, fill } from "../dom";
import { moment } from "../format";
import { hideTooltip, showTooltip } from "../tooltip";
import { View } from "../view";
import { describeAt, hitAt } from "./describe";
import { Timeline } from "./timeline";

const SNAP_PX = 5;
const LEAST_DRAG_PX = 3;
const WHEEL_PX_TO_DOUBLE = 250;
const WHEEL_LINE_PX = 30;
/** A drag across less of the overview is a click that slipped. */
const LEAST_WINDOW_PX = 8;

export function zoom(view: View, about: number, factor: number): void {
  const { begin, end } = view.now.window;
  view.zoomAbout(Math.min(Math.max(about, begin), end), factor);
}

export function pan(view: View, from: Range, by: number): void {
  view.set({ window: { begin: from.begin + by, end: from.end + by } });
}

/** Calls the function that `start` returns for each move of a drag, or `click` if there was none. */
export function onDrag(
  element: HTMLElement,
  start: (down: PointerEvent) => (move: PointerEvent) => void,
  click?: (event: PointerEvent) => void,
  isDrag = (across: number, down: number) => Math.hypot(across, down) >= LEAST_DRAG_PX,
): void {
  element.addEventListener("pointerdown", (down) => {
    if (down.button) return;
    const follow = start(down);
    let moved = false;
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (move) => {
      moved ||= isDrag(move.clientX - down.clientX, move.clientY - down.clientY);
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
    timeline.view.set({ range: time === anchor ? undefined : range, lane: "" });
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
  timeline.view.set({
    range: range && range.end > range.begin ? range : undefined,
    lane: lane?.key ?? "",
  });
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
      else if (Math.abs(move.clientX - down.clientX) >= LEAST_WINDOW_PX)
        view.set({ window: { begin: Math.min(anchor, time), end: Math.max(anchor, time) } });
    };
  };
  const centre = (click: PointerEvent): void => {
    const { window } = view.now;
    pan(view, window, timeAt(click) - (window.begin + window.end) / 2);
  };
  onDrag(overview, start, centre, (across) => Math.abs(across) >= LEAST_WINDOW_PX);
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

/** The corner beside the axis has the time under the pointer. */
function followPointerTime(timeline: Timeline): void {
  const corner = byId("pointer");
  const hint = (): void => fill(corner, "Drag the axis to measure");
  for (const canvas of [timeline.plot, timeline.axis]) {
    canvas.addEventListener("pointerleave", hint);
    canvas.addEventListener("pointermove", (event) => {
      const time = timeline.view.model.manifest.offset + Math.max(timeline.timeAt(event), 0);
      fill(corner, `Pointer at ${moment(time, timeline.grain)}`);
    });
  }
  hint();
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
  plot.addEventListener("dblclick", () => view.zoomTo(view.now.range ?? view.model.whole));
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
  followPointerTime(timeline);
}
