// The heap: its size over time, who held it at the peak, what grows, what leaks, and its misuse.

import {
  Figure,
  heldSeries,
  HeapSums,
  mergeSites,
  placeOfBlock,
  REACHES,
  Site,
  sumHeap,
} from "../data/heap";
import { Place, Scope } from "../data/model";
import { Track } from "../data/track";
import { Child, el, prepare } from "../dom";
import { bytes, count, counted, duration } from "../format";
import { drawTicks } from "../timeline/axis";
import { Scene } from "../timeline/scene";
import { fact, heading, hideTooltip, showTooltip } from "../tooltip";
import { View } from "../view";
import { missing, notes, nothingHere, unseenRemarks } from "./absent";
import { byTools, findings, lead, momentText, Panel, stackParts, titled } from "./parts";
import { table, TableColumn } from "./table";

const CHART_HEIGHT = 76;
const STACKS_SHOWN = 3;
/** How many frames tell sites apart: as `stint heap` does, and with --lines and --stacks. */
const DEPTHS: Record<string, number> = { "Two callers": 3, Lines: 1, "Whole stacks": Infinity };

const COLUMNS = {
  allocations: { title: "Allocations", format: count },
  allocated: { title: "Allocated", format: bytes },
  shortLived: { title: "Short-lived", format: count },
  peak: { title: "Held", format: bytes },
  growth: { title: "A second", format: bytes },
  unfreedBlocks: { title: "Blocks", format: count },
  unfreed: { title: "Unfreed", format: bytes },
  lost: { title: "Lost", format: bytes },
  lostBlocks: { title: "Lost blocks", format: count },
  possiblyLost: { title: "Possibly lost", format: bytes },
};
type Shown = keyof typeof COLUMNS;

const REACH_WORDS = ["lost", "lost through those", "possibly lost", "still reachable"];

function chart(view: View, heap: Track, peak: number, width: number): HTMLElement {
  const { model, scope } = view;
  const series = heldSeries(model, heap, scope);
  const canvas = el("canvas", "sizes");
  const scene = new Scene(view, prepare(canvas, width, CHART_HEIGHT), scope, width);
  const timeAt = (event: MouseEvent): number =>
    Math.round(scope.begin + event.offsetX / scene.scale);
  drawTicks(scene, CHART_HEIGHT);
  scene.area(series, view.theme.accent, 22, CHART_HEIGHT - 23, peak);
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("pointermove", (event) =>
    showTooltip(event, [
      heading(bytes(Math.max(series.at(timeAt(event)), 0)), "held"),
      fact("At", momentText(model, timeAt(event))),
    ]),
  );
  canvas.addEventListener("click", (event) =>
    view.goTo({ track: heap, begin: timeAt(event), end: timeAt(event) }),
  );
  return canvas;
}

function summary(view: View, sums: HeapSums, peak: Place): HTMLElement {
  const figure = (name: Figure, text: string): HTMLElement => {
    const element = Object.assign(el("b", "", text), { title: count(sums[name]) });
    Object.assign(element.dataset, { figure: name, value: sums[name] });
    return element;
  };
  const reaches = REACHES.filter((reach) => sums[`${reach}Blocks`]);
  const { notices } = view.model.manifest.heap;
  return el(
    "p",
    "summary",
    notices.length + view.model.manifest.unseen.length > 0 && "Of what was seen: ",
    figure("allocations", counted(sums.allocations, "allocation")),
    " of ",
    figure("allocated", bytes(sums.allocated)),
    " in all; peak ",
    figure("peak", bytes(sums.peak)),
    ` (${counted(sums.peak, "byte")}) `,
    lead(view, peak, `at ${momentText(view.model, sums.peakTime)}`),
    "; ",
    figure("unfreed", bytes(sums.unfreed)),
    " in ",
    figure("unfreedBlocks", counted(sums.unfreedBlocks, "block")),
    " not freed.",
    reaches.length > 0 && " At exit: ",
    reaches.length > 0 && !sums.lostBlocks && "nothing lost, ",
    ...reaches.flatMap((reach, i) => [
      figure(reach, bytes(sums[reach])),
      " in ",
      figure(`${reach}Blocks`, counted(sums[`${reach}Blocks`], "block")),
      ` ${REACH_WORDS[REACHES.indexOf(reach)]}${i + 1 < reaches.length ? ", " : "."}`,
    ]),
  );
}

/** The whole stacks that a row sums, the largest first. */
function stacksOf(view: View, sums: HeapSums, row: Site, figure: Figure): Child[] {
  const origins = new Set(row.origins);
  const own = sums.sites.filter((site) => site[figure] && origins.has(site.origins[0]));
  const stacks = mergeSites(view.model, own, Infinity).sort((a, b) => b[figure] - a[figure]);
  const parts = stacks.slice(0, STACKS_SHOWN).map((site) => {
    const threads = new Set(site.origins.map((origin) => view.model.origins.thread[origin]));
    const whose =
      threads.size > 1 ? counted(threads.size, "thread") : view.model.threadLabel([...threads][0]);
    const amount = figure === "shortLived" ? counted(site[figure], "block") : bytes(site[figure]);
    const rate = figure === "growth" ? " a second" : "";
    return { text: `${amount}${rate}, by ${whose}`, stack: site.stack };
  });
  const more = stacks.length - parts.length;
  return [
    stackParts(view.model, parts),
    more > 0 && el("p", "leads", `and ${counted(more, "other stack")}`),
  ];
}

function siteTables(view: View, heap: Track, sums: HeapSums, depth: number, peak: Place): Child[] {
  const { model, scope } = view;
  const sites = mergeSites(model, sums.sites, depth);
  const column = (figure: Shown): TableColumn<Site> => ({
    ...COLUMNS[figure],
    value: (row) => row[figure],
  });
  const section = (title: string, figure: Shown, ...others: Shown[]): Child[] =>
    titled(
      title,
      table<Site>(view, {
        name: `heap ${figure}`,
        columns: [
          { ...column(figure), share: (row) => row[figure] / sums[figure] },
          ...others.map(column),
          { title: "Site < callers", value: (row) => model.chainAt(row.stack, depth), wide: true },
        ],
        rows: sites.filter((site) => site[figure]),
        place: (row) => (figure !== "peak" && placeOfBlock(heap, scope, row, figure)) || peak,
        details: { key: (row) => row.stack, of: (row) => stacksOf(view, sums, row, figure) },
        rowsAtFirst: 5,
      }),
    );
  return [
    ...section("Held at the peak", "peak", "allocations"),
    ...section("Still growing", "growth", "unfreed"),
    ...section("Lost", "lost", "lostBlocks"),
    ...section("Possibly lost", "possiblyLost", "allocations"),
    ...section("Never freed", "unfreed", "unfreedBlocks"),
    ...section(
      `Freed within ${duration(model.manifest.heap.short_life).replace(".00", "")}`,
      "shortLived",
      "allocations",
      "allocated",
    ),
  ];
}

export const heapPanel: Panel = {
  key: "heap",
  title: "Heap",
  sums: true,
  show(view, tools, width) {
    const { model, scope } = view;
    const heap = model.track("heap", 0);
    const notices = notes([...model.manifest.heap.notices, ...model.manifest.unchecked.accesses]);
    const found = findings(view, "heap");
    if (!heap) return [...found, ...notices, missing(view, "heap", "allocations")];
    const depth = DEPTHS[byTools(view, tools, Object.keys(DEPTHS))];
    const sums = sumHeap(model, heap, scope);
    const isUsed = ({ peak, allocations }: HeapSums): boolean => peak + allocations > 0;
    const has = (other: Scope): boolean => isUsed(sumHeap(model, heap, other));
    if (!isUsed(sums)) return [nothingHere(view, "allocations", has), ...found];
    const peak = { track: heap, begin: sums.peakTime, end: sums.peakTime };
    return [
      summary(view, sums, peak),
      ...notices,
      ...unseenRemarks(model),
      chart(view, heap, sums.peak, width - 32),
      ...found,
      ...siteTables(view, heap, sums, depth, peak),
    ];
  },
};
