// Loads the trace and starts each part of the page.

import { loadModel, Model, State } from "./data/model";
import { Cover } from "./data/track";
import { byId, el, fill, isShortcut } from "./dom";
import { counted, duration } from "./format";
import { followPanels, PANELS } from "./panels/panels";
import { notice, pageFilters } from "./panels/absent";
import { followTimeBox } from "./time";
import { followKeys } from "./timeline/keys";
import { fidelity, followStalls } from "./panels/words";
import { followSearch } from "./search";
import { followInput } from "./timeline/input";
import { Timeline } from "./timeline/timeline";
import { View } from "./view";

function showHeader(model: Model): void {
  const { file, facts, cpus } = model.manifest;
  const filters = pageFilters(model);
  const [seen, full] = fidelity(model);
  const parts = [
    duration(model.manifest.duration),
    counted(cpus, "CPU"),
    [facts.system, facts.machine].filter(Boolean).join(" "),
    facts.source,
  ];
  document.title = `${file} · stint`;
  fill(byId("title"), el("b", "", file), el("span", "", parts.filter(Boolean).join(" · ")));
  fill(byId("fidelity"), el("span", full ? "pill" : "pill doubtful", seen));
  fill(byId("filters"), filters && `only ${filters}`);
  Object.assign(byId("filters"), { hidden: !filters, title: `Made with ${filters}` });
}

/** The legend keeps to what this trace has. */
function trimLegend(model: Model): void {
  const anyCpuHas = (style: number): boolean =>
    model.tracks("cpu").some((cpu) => cpu.cover(model.whole, new Cover(1)).of(style)[0] > 1e-4);
  const has: Partial<Record<string, boolean>> = {
    blur: model.tracks("thread").some((track) => track.most("blur") > 0),
    missed: model.tracks("span").some((track) => track.most("late") > 0),
    failed: model.tracks("syscall").some((track) => track.most("style") > 0),
    unknown: anyCpuHas(State.Unknown),
    others: anyCpuHas(State.Ready),
  };
  for (const item of byId("legend").querySelectorAll<HTMLElement>("[data-needs]")) {
    const needs = item.dataset.needs ?? "";
    item.hidden = !(has[needs] ?? model.tracks(needs).length);
  }
}

function followShortcuts(view: View): void {
  const help = byId("help") as HTMLDialogElement;
  const stalls = view.model.manifest.stalls.length;
  const flipScheme = (): void =>
    view.set({ scheme: document.documentElement.dataset.scheme === "dark" ? "light" : "dark" });
  const actions: Partial<Record<string, () => void>> = {
    "?": () => (help.open ? help.close() : help.showModal()),
    "/": () => byId("search").focus(),
    "0": () => view.set({ window: view.model.whole }),
    f: () => view.zoomTo(view.now.range ?? view.model.whole),
    g: () => byId("time").focus(),
    l: () => byId("lanes").focus(),
    n: () => view.showStall(Math.min(view.now.stall + 1, stalls)),
    p: () => view.showStall(Math.min(Math.max(view.now.stall - 1, 1), stalls)),
    t: flipScheme,
    escape: () =>
      help.open
        ? help.close()
        : view.set({ range: undefined, threads: [], stall: 0, search: "", lane: "" }),
  };
  for (const [i, panel] of PANELS.slice(0, 9).entries())
    actions[i + 1] = () => view.set({ tab: panel.key });
  addEventListener("keydown", (event) => {
    const act = isShortcut(event) && actions[event.key.toLowerCase()];
    if (!act) return;
    event.preventDefault();
    act();
  });
  byId("scheme").addEventListener("click", flipScheme);
  byId("open-help").addEventListener("click", () => help.showModal());
  help.addEventListener("click", () => help.close());
}

async function start(): Promise<void> {
  const model = await loadModel();
  const view = new View(model);
  if (!location.hash && model.manifest.stalls.length) view.showStall(1);
  showHeader(model);
  trimLegend(model);
  followStalls(view);
  followPanels(view);
  const timeline = new Timeline(view);
  followInput(timeline);
  followKeys(timeline);
  followSearch(view);
  followTimeBox(view);
  followShortcuts(view);
  view.begin();
  const advice = [
    "Record for longer, or run ",
    el("code", "", "stint doctor"),
    " to see what the target allows.",
  ];
  fill(
    byId("status"),
    !timeline.layout.lanes.length && notice("This trace has nothing to draw.", ...advice),
  );
}

start()
  .catch((error: unknown) =>
    fill(byId("status"), notice("This page cannot be shown.", String(error))),
  )
  .finally(() => document.body.removeAttribute("aria-busy"));
