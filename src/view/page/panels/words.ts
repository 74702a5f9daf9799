// The parts of the page that are sentences: the stalls, why one happened, and the trace's facts.

import { Link, Model, Stall } from "../data/model";
import { button, byId, el, fill, rove } from "../dom";
import { count, counted, duration } from "../format";
import { piecesText } from "../timeline/axis";
import { View } from "../view";
import { missing, notice, pageFilters, remark, unseenRemarks } from "./absent";
import { Panel } from "./parts";

function stallButton(view: View, stall: Stall, place: number): HTMLElement {
  const { model } = view;
  const { length } = stall;
  const longest = Math.max(...model.manifest.stalls.map((each) => each.length));
  const times = stall.count > 1 && el("i", "", ` ×${count(stall.count)}`);
  const item = button(
    "stall",
    () => view.showStall(place),
    el("span", "", el("b", "", model.threadLabel(stall.thread)), times),
    el("b", "length", duration(length)),
    el("span", "cause", stall.cause, stall.culprit && el("i", "", ` · ${stall.culprit}`)),
    el("span", "when", stall.when),
  );
  item.style.setProperty("--share", `${(length / longest) * 100}%`);
  return item;
}

function noStalls(view: View): HTMLElement {
  if (!view.model.has("switches") && !view.model.has("waits"))
    return missing(view, "switches", "context switches");
  const { doubt } = view.model.manifest;
  if (doubt) return notice("No stalls were found.", `But ${doubt}.`);
  return notice("No stalls.", "No thread was kept waiting for long, and no deadline was missed.");
}

export function followStalls(view: View): void {
  const { stalls, stall_count: all } = view.model.manifest;
  const items = stalls.map((stall, i) => stallButton(view, stall, i + 1));
  fill(
    byId("stall-count"),
    all > stalls.length ? `${stalls.length} of ${count(all)}` : all > 0 && count(all),
  );
  fill(byId("stalls"), ...(items.length ? items : [noStalls(view)]));
  rove(items);
  items[stalls.findIndex((stall) => !stall.count)]?.before(el("h3", "", "More of these kinds"));
  view.watch(["stall"], () => {
    for (const [i, item] of items.entries())
      item.setAttribute("aria-pressed", String(i + 1 === view.now.stall));
    items[view.now.stall - 1]?.scrollIntoView({ block: "nearest" });
  });
}

function linkItem(view: View, link: Link, depth: number): HTMLElement {
  const go = (): void => {
    view.set({ range: { begin: link.begin, end: link.end }, link: depth + 1 });
    view.zoomTo(link);
    view.reveal(link);
    view.set({ lane: "" }); // its pieces are framed already
  };
  const words = el(
    "span",
    "",
    el("b", "", view.model.threadLabel(link.thread)),
    ` ${link.text}`,
    piecesText(link) && el("small", "", piecesText(link)),
    link.lead && el("i", "", link.lead),
  );
  const item = el("li", "", button("step", go, el("span", "badge", String(depth + 1)), words));
  item.style.setProperty("--depth", String(depth));
  return item;
}

function explanation(view: View, stall: Stall): HTMLElement {
  return el(
    "div",
    "why",
    el("h2", "", stall.headline),
    stall.symptom && el("p", "aside", stall.symptom),
    el("ol", "", ...stall.chain.map((link, depth) => linkItem(view, link, depth))),
    stall.split && el("p", "aside", `In all: ${stall.split}`),
    stall.remedy && el("p", "advice", el("b", "", "Try"), stall.remedy),
  );
}

export const whyPanel: Panel = {
  key: "why",
  title: "Why",
  sums: false,
  show(view) {
    const { stalls, lacks } = view.model.manifest;
    const choose = notice(
      "Choose a stall on the left.",
      "Its chain of causes shows here and on the timeline.",
    );
    return [
      view.stall ? explanation(view, view.stall) : stalls.length ? choose : noStalls(view),
      ...lacks.map((text) => remark(`This trace has ${text}.`)),
    ];
  },
};

/** How far the timeline can be trusted, in a few words; and whether that is fully. */
export function fidelity(model: Model): [string, boolean] {
  const { exact, lost, missed, cut } = model.manifest;
  if (lost) return [`${counted(lost, "event")} lost`, false];
  if (cut) return ["cut short", false];
  if (!model.has("switches")) return ["no switches", false];
  if (missed) return [`${count(missed)} of the switches not reported`, false];
  return exact ? ["every switch", true] : ["some switches inferred", false];
}

export const aboutPanel: Panel = {
  key: "about",
  title: "About",
  sums: false,
  show(view) {
    const { manifest } = view.model;
    const facts = {
      file: manifest.file,
      length: duration(manifest.duration),
      "made with": pageFilters(view.model) || "no filters",
      seen: fidelity(view.model)[0],
      ...manifest.facts,
    };
    const rows = Object.entries(facts).map(([key, value]) =>
      el("div", "", el("dt", "", key), el("dd", "", value)),
    );
    return [
      ...manifest.notices.map(remark),
      ...unseenRemarks(view.model),
      el("dl", "facts", ...rows),
    ];
  },
};
