// The search box, and the list of what its text matches. Lanes, tables and the flame graph follow
// the chosen match by themselves; here, Enter goes from one of its places to the next.

import { isOfThreads, Match, Occurrences } from "./data/matches";
import { Hit } from "./data/track";
import { byId, el, fill } from "./dom";
import { count, counted } from "./format";
import { View } from "./view";

const NAMES_SHOWN = 3;
/** On each side of a match, in its own lengths: enough to see what led to it. */
const MARGIN = 2;

/** "thread cat" or "12 functions: a, b, c…", and how often it is on the timeline. */
function matchItem(view: View, match: Match, at?: Hit): HTMLElement {
  const { noun, names } = match;
  const places = new Occurrences(view.model, match, view.now.threads);
  const all = counted(places.count(), isOfThreads(match) ? "stint" : "place");
  const number = isOfThreads(match) && noun !== "thread" ? names.length : match.keys.size;
  const item = el(
    "div",
    "match",
    el(
      "span",
      "",
      el("i", "", number > 1 ? `${counted(number, noun)}: ` : `${noun} `),
      names.slice(0, NAMES_SHOWN).join(", ") + (names.length > NAMES_SHOWN ? "…" : ""),
    ),
    el(
      "i",
      "tally",
      at && `${count(places.count(at))} of `,
      all,
      places.keptToSelection && ` in the selected thread${view.now.threads.length > 1 ? "s" : ""}`,
    ),
  );
  item.classList.toggle("chosen", match === view.match);
  return item;
}

export function followSearch(view: View): void {
  const [box, list] = [byId("search") as HTMLInputElement, byId("matches")];
  let at: Hit | undefined;
  const step = (way: number): void => {
    const { match, model, now } = view;
    if (!match) return;
    const places = new Occurrences(model, match, now.threads);
    const wrapped = way > 0 ? -1 : model.whole.end + 1;
    const from = at && at.track.begin[at.row] === now.range?.begin ? at : now.range?.begin;
    at = places.next(from ?? wrapped, way) ?? places.next(wrapped, way);
    const place = at?.track.placeOf(at.row);
    view.goTo(place);
    if (place && place.end > place.begin) view.zoomTo(place, MARGIN);
    showList();
  };
  // While one match is being stepped through, the rest would only hide the timeline.
  const showList = (): void => {
    list.hidden = !view.now.search.trim() || document.activeElement !== box;
    if (list.hidden) return;
    const items = view.matches.flatMap((match, index) => {
      if (at && match !== view.match) return [];
      const item = matchItem(view, match, at);
      item.addEventListener("mousedown", (event) => {
        event.preventDefault(); // the box keeps the focus
        if (match !== view.match) view.set({ match: index });
        step(1);
      });
      return [item];
    });
    fill(list, ...items, !items.length && "Nothing has that in its name.");
  };
  const choose = (way: number): void => {
    const { length } = view.matches;
    at = undefined;
    view.set({ match: (view.now.match + way + length) % length || 0, scroll: 0 });
  };
  view.watch(["search", "match", "threads"], () => {
    box.value = view.now.search;
    showList();
  });
  box.addEventListener("input", () => {
    at = undefined;
    view.set({ search: box.value, scroll: 0 });
  });
  box.addEventListener("focus", () => box.select());
  for (const type of ["focus", "blur"])
    box.addEventListener(type, () => {
      at = undefined;
      showList();
    });
  box.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      view.set({ search: "" });
      byId("lanes").focus();
    } else if (event.key === "Enter") step(event.shiftKey ? -1 : 1);
    else if (event.key === "ArrowDown" || event.key === "ArrowUp")
      choose(event.key === "ArrowUp" ? -1 : 1);
    else return;
    event.preventDefault();
  });
}
