// The column of lane names. Only those in sight are in the document.

import { button, el, fill } from "../dom";
import { duration } from "../format";
import { View } from "../view";
import { Group, Lane } from "./lanes";

function foldButton(view: View, group: Group): HTMLElement {
  const flip = (): void => {
    const others = view.now.flipped.filter((key) => key !== group.key);
    view.set({
      flipped: others.length < view.now.flipped.length ? others : [...others, group.key],
    });
  };
  const fold = button("fold", flip);
  fold.setAttribute("aria-expanded", String(!group.folded));
  fold.setAttribute("aria-label", `Fold ${group.name}`);
  fold.hidden = group.key === "chain";
  return fold;
}

function nameOf(view: View, lane: Lane): HTMLElement {
  const { group, thread } = lane;
  const picked = thread && view.now.threads.includes(thread.index);
  const label = el("button", "label", el("span", "name", lane.name), el("span", "note", lane.note));
  const kind = thread && lane.kind !== "thread" ? "detail" : lane.kind;
  const row = el(
    "div",
    `lane ${kind}${picked ? " picked" : ""}`,
    group && foldButton(view, group),
    label,
  );
  Object.assign(row.style, { top: `${lane.top}px`, height: `${lane.height}px` });
  const threads = group?.threads ?? (thread ? [thread] : []);
  label.disabled = !threads.length;
  label.addEventListener("click", (event) =>
    view.pickThreads(
      threads.map((each) => each.index),
      event.ctrlKey || event.metaKey || event.shiftKey,
    ),
  );
  label.title = lane.name;
  if (thread)
    label.title = `${thread.name}: tid ${thread.tid}, pid ${thread.pid}, ran for ${duration(thread.run_ns)}`;
  return row;
}

export function showNames(view: View, column: HTMLElement, lanes: Lane[]): void {
  fill(column, ...lanes.map((lane) => nameOf(view, lane)));
}
