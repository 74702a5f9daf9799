// The search box. Lanes, tables and the flame graph follow its text by themselves; here, Enter
// goes from one thing of that name on the timeline to the next.

import { State } from "./data/model";
import { STYLE_MASK, Track } from "./data/track";
import { byId } from "./dom";
import { Hit, keyColumn, nameOfKey } from "./timeline/describe";
import { View } from "./view";

const KINDS = ["span", "mark", "wait", "hold", "call", "irq", "thread", "sample"];

function remembering(test: (key: number) => boolean): (key: number) => boolean {
  const known: (boolean | undefined)[] = [];
  return (key) => (known[key] ??= test(key));
}

/** Makes a test of a track's rows against the search, or nothing if none can pass. */
function matchers(view: View): (track: Track) => ((row: number) => boolean) | undefined {
  const { model } = view;
  const { caller } = model.stacks;
  const inStack = new Uint8Array(caller.length);
  for (let stack = 1; stack < caller.length; stack++)
    inStack[stack] = inStack[caller[stack]] || Number(view.matches(model.functionAt(stack)));
  return (track) => {
    if (track.kind === "thread") {
      const runs = (row: number): boolean => (track.style[row] & STYLE_MASK) === State.Running;
      return view.matches(model.threadName(track.owner)) ? runs : undefined;
    }
    const keys = track.column(track.kind === "sample" ? "stack" : keyColumn(track));
    if (track.kind === "sample") return (row) => inStack[keys[row]] > 0;
    const named = remembering((key) => view.matches(nameOfKey(model, track, key)));
    return (row) => named(keys[row]);
  };
}

/** The match that begins soonest after `time` or, with `way` -1, before it. */
function nextMatch(view: View, time: number, way: number): Hit | undefined {
  const matcherFor = matchers(view);
  let best: Hit | undefined;
  let nearest = Infinity;
  for (const track of KINDS.flatMap((kind) => view.model.tracks(kind))) {
    const matches = matcherFor(track);
    const start = Math.min(track.firstFrom(time), track.rows - 1);
    for (let row = start; matches && row >= 0 && row < track.rows; row += way) {
      const distance = (track.begin[row] - time) * way;
      if (distance >= nearest) break;
      if (distance > 0 && matches(row)) [best, nearest] = [{ track, row }, distance];
    }
  }
  return best;
}

function goTo(view: View, { track, row }: Hit): void {
  const range = track.rangeOf(row);
  const { window } = view.now;
  const margin =
    range.end > range.begin ? (range.end - range.begin) * 2 : (window.end - window.begin) / 2;
  view.set({
    range: { begin: range.begin, end: Math.max(range.end, range.begin + 1) },
    window: { begin: range.begin - margin, end: range.end + margin },
  });
  view.reveal(track);
}

export function followSearch(view: View): void {
  const box = byId("search") as HTMLInputElement;
  view.watch(["search"], () => {
    box.value = view.now.search;
    box.classList.remove("fruitless");
  });
  box.addEventListener("input", () => view.set({ search: box.value, scroll: 0 }));
  box.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      view.set({ search: "" });
      box.blur();
    } else if (event.key === "Enter" && box.value) {
      const way = event.shiftKey ? -1 : 1;
      const wrapped = way > 0 ? -1 : view.model.whole.end + 1;
      const hit =
        nextMatch(view, view.now.range?.begin ?? wrapped, way) ?? nextMatch(view, wrapped, way);
      box.classList.toggle("fruitless", !hit);
      if (hit) goTo(view, hit);
    }
  });
}
