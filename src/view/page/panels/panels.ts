// The tabs under the timeline, and which panel is open.

import { button, byId, el, fill, keepingFocus } from "../dom";
import { counted, duration, rangeOptions } from "../format";
import { onDrag } from "../timeline/input";
import { hideTooltip } from "../tooltip";
import { View } from "../view";
import { wholeName } from "./absent";
import { cachePanel, racesPanel } from "./checks";
import { flamePanel } from "./flame";
import { functionsPanel } from "./functions";
import { heapPanel } from "./heap";
import { latencyPanel } from "./latency";
import { locksPanel } from "./locks";
import { Panel } from "./parts";
import { syscallsPanel } from "./syscalls";
import { threadsPanel } from "./threads";
import { aboutPanel, whyPanel } from "./words";

export const PANELS = [
  whyPanel,
  flamePanel,
  functionsPanel,
  threadsPanel,
  locksPanel,
  latencyPanel,
  heapPanel,
  syscallsPanel,
  racesPanel,
  cachePanel,
  aboutPanel,
];
/** While a range is being dragged, sums that take longer than this wait for a pause. */
const QUICK_MS = 6;
const PAUSE_MS = 120;
const SPLITTER_STEP_PX = 40;

function openPanel({ model, now }: View): Panel {
  const hasStacks = ["sample", "off-cpu", "entry"].some((kind) => model.tracks(kind).length);
  const usual = model.manifest.stalls.length ? whyPanel : hasStacks ? flamePanel : threadsPanel;
  // A finding is what a recording with checks was made for.
  const withFindings = PANELS.find(({ key }) => key !== "locks" && model.manifest.findings[key]);
  return PANELS.find((panel) => panel.key === now.tab) ?? withFindings ?? usual;
}

/** What the panels sum, each part with a way to clear it. */
function showScope(view: View): void {
  const { model, scope } = view;
  const { range, summed, threads, search } = view.now;
  const chip = (text: string, clear: () => void): HTMLElement =>
    Object.assign(button("chip", clear, text), { title: "Clear this" });
  const who =
    threads.length === 1 ? model.threadLabel(threads[0]) : counted(threads.length, "thread");
  const isPart = scope.end - scope.begin < model.whole.end;
  const selected = range && summed ? range.end - range.begin : 0;
  fill(
    byId("scope"),
    isPart
      ? chip(duration(scope.end - scope.begin), () =>
          view.set(summed ? { summed: model.whole } : { range: undefined }),
        )
      : el("span", "", `Whole ${wholeName(model)}`),
    isPart && el("span", "options", rangeOptions(scope, model.manifest.offset)),
    threads.length ? chip(who, () => view.set({ threads: [] })) : el("span", "", "All threads"),
    search && chip(`“${search}”`, () => view.set({ search: "" })),
    selected > 1 &&
      button(
        "link",
        () => view.set({ summed: undefined }),
        `Sum the selected ${duration(selected)}`,
      ),
  );
}

function followSplitter(): void {
  const splitter = byId("splitter");
  const moveTo = (y: number): void => {
    document.body.style.setProperty("--panel-height", `${innerHeight - y}px`);
  };
  onDrag(splitter, () => (move) => moveTo(move.clientY));
  splitter.addEventListener("keydown", (event) => {
    const way = Number(event.key === "ArrowDown") - Number(event.key === "ArrowUp");
    if (!way) return;
    event.preventDefault();
    moveTo(byId("panels").offsetTop + way * SPLITTER_STEP_PX);
  });
}

export function followPanels(view: View): void {
  const [section, body, tools] = [byId("panels"), byId("panel"), byId("tools")];
  const tabs = PANELS.map((panel) =>
    button("tab", () => view.set({ tab: panel.key }), panel.title),
  );
  fill(byId("tabs"), ...tabs);
  let tookMs = 0;
  let waiting = 0;
  let shown: Panel | undefined;
  let shownFor = "";
  const scopeKey = (): string => JSON.stringify([view.scope, view.now.search, view.now.match]);
  const fillPanel = (): void => {
    const panel = openPanel(view);
    const scroll = panel === shown ? body.scrollTop : 0;
    for (const [i, tab] of tabs.entries())
      tab.setAttribute("aria-pressed", String(PANELS[i] === panel));
    byId("toolbar").hidden = !panel.sums;
    showScope(view);
    fill(tools);
    fill(body, ...panel.show(view, tools, body.clientWidth));
    body.scrollTop = scroll;
    shown = panel;
  };
  const show = (): void => {
    const began = performance.now();
    clearTimeout(waiting);
    if (body.matches(":hover, :focus-within")) hideTooltip();
    keepingFocus(section, fillPanel);
    body.removeAttribute("aria-busy");
    shownFor = scopeKey();
    tookMs = performance.now() - began;
  };
  const showSoon = (): void => {
    if (tookMs < QUICK_MS) return show();
    clearTimeout(waiting);
    body.setAttribute("aria-busy", "true");
    waiting = setTimeout(show, PAUSE_MS);
  };
  view.watch(
    ["tab", "stall", "threads", "wall", "calls", "by", "inverted", "latency", "scheme"],
    show,
  );
  view.watch(["range", "summed", "search", "match"], () => {
    keepingFocus(section, () => showScope(view));
    if (shownFor !== scopeKey()) showSoon();
  });
  addEventListener("resize", showSoon);
  followSplitter();
}
