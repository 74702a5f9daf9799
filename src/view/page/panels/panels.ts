// The tabs under the timeline, and which panel is open.

import { button, byId, el, fill } from "../dom";
import { counted, duration } from "../format";
import { onDrag } from "../timeline/input";
import { hideTooltip } from "../tooltip";
import { View } from "../view";
import { heapPanel, latencyPanel } from "./charts";
import { flamePanel } from "./flame";
import { hasStacks, Panel } from "./parts";
import { functionsPanel, locksPanel, threadsPanel } from "./tables";
import { aboutPanel, whyPanel } from "./words";

export const PANELS = [
  whyPanel,
  flamePanel,
  functionsPanel,
  threadsPanel,
  locksPanel,
  latencyPanel,
  heapPanel,
  aboutPanel,
];
/** While a range is being dragged, sums that take longer than this wait for a pause. */
const QUICK_MS = 6;
const PAUSE_MS = 120;

function openPanel(view: View): Panel {
  const usual = view.model.manifest.stalls.length
    ? whyPanel
    : hasStacks(view)
      ? flamePanel
      : threadsPanel;
  return PANELS.find((panel) => panel.key === view.now.tab) ?? usual;
}

function showScope(view: View): void {
  const { range, threads } = view.now;
  const chip = (text: string, clear: () => void): HTMLElement =>
    Object.assign(button("chip", clear, text), { title: "Clear this selection" });
  const who =
    threads.length === 1 ? view.model.threadLabel(threads[0]) : counted(threads.length, "thread");
  fill(
    byId("scope"),
    range
      ? chip(duration(range.end - range.begin), () => view.set({ range: undefined }))
      : el("span", "", "Whole trace"),
    threads.length ? chip(who, () => view.set({ threads: [] })) : el("span", "", "All threads"),
  );
}

export function followPanels(view: View): void {
  const [body, tools] = [byId("panel"), byId("tools")];
  const tabs = PANELS.map((panel) =>
    button("tab", () => view.set({ tab: panel.key }), panel.title),
  );
  fill(byId("tabs"), ...tabs);
  let tookMs = 0;
  let waiting = 0;
  let shownFor = "";
  const scopeKey = (): string => JSON.stringify([view.now.range, view.now.search]);
  const show = (): void => {
    const [panel, began] = [openPanel(view), performance.now()];
    for (const [i, tab] of tabs.entries())
      tab.setAttribute("aria-pressed", String(PANELS[i] === panel));
    byId("toolbar").hidden = !panel.sums;
    clearTimeout(waiting);
    hideTooltip();
    showScope(view);
    fill(body);
    fill(tools);
    panel.show(view, body, tools);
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
  view.watch(["tab", "stall", "threads", "wall", "inverted", "latency", "scheme"], show);
  view.watch(["range", "search"], () => {
    if (shownFor !== scopeKey()) showSoon();
  });
  addEventListener("resize", showSoon);
  onDrag(byId("splitter"), () => (move) => {
    document.body.style.setProperty("--panel-height", `${innerHeight - move.clientY}px`);
    showSoon();
  });
}
