// The column of lane names. Only those in sight are in the document, so none of them takes the
// focus: the lanes as a whole have it, and keys.ts moves a cursor among them.

import { byId, el, fill } from "../dom";
import { duration } from "../format";
import { View } from "../view";
import { Group, Lane, Layout, threadsOf } from "./lanes";

function foldMark(layout: Layout, group: Group): HTMLElement {
  const fold = el("span", group.folded ? "fold" : "fold open");
  fold.addEventListener("click", () => layout.flip(group));
  return Object.assign(fold, { hidden: group.key === "chain", title: `Fold ${group.name}` });
}

function nameOf(view: View, layout: Layout, lane: Lane): HTMLElement {
  const { group, thread } = lane;
  const threads = threadsOf(lane);
  const picked = thread !== undefined && view.now.threads.includes(thread.index);
  const label = el("span", "label", el("span", "name", lane.name), el("span", "note", lane.note));
  const kind = thread && lane.kind !== "thread" ? "detail" : lane.kind;
  const row = el("div", `lane ${kind}`, group && foldMark(layout, group), label);
  Object.assign(row.style, { top: `${lane.top}px`, height: `${lane.height}px` });
  row.classList.toggle("picked", picked);
  row.classList.toggle("pickable", threads.length > 0);
  row.setAttribute("role", "option");
  row.setAttribute("aria-selected", String(picked));
  if (lane.key === view.now.lane) row.id = "cursor";
  label.addEventListener("click", (event) => {
    view.set({ lane: lane.key });
    if (threads.length) view.pickThreads(threads, event.ctrlKey || event.metaKey || event.shiftKey);
  });
  label.title = lane.name;
  if (thread)
    label.title = `${thread.name}: tid ${thread.tid}, pid ${thread.pid}, ran for ${duration(thread.run_ns)}`;
  return row;
}

export function showNames(view: View, layout: Layout, lanes: Lane[]): void {
  fill(byId("names"), ...lanes.map((lane) => nameOf(view, layout, lane)));
}
