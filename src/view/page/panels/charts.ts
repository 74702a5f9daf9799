// The panels that are charts: the histogram of latency, and the heap over time.

import { Bucket, BUCKET_EDGES, BUCKETS_IN_DECADE, LATENCIES, sumLengths } from "../data/sums";
import { button, el, prepare, toggle } from "../dom";
import { bytes, count, counted, duration, percent } from "../format";
import { drawTicks } from "../timeline/axis";
import { Scene } from "../timeline/scene";
import { fact, heading, hideTooltip, showTooltip } from "../tooltip";
import { View } from "../view";
import { missing, nothingHere, Panel } from "./parts";

const LEAST_BUCKETS = 16;

function edgeOf(index: number): string {
  return duration(BUCKET_EDGES[index] ?? Infinity).replace(/\.0+ /, " ");
}

function goTo(view: View, bucket: Bucket): void {
  view.zoomTo(bucket.track.rangeOf(bucket.row));
  view.reveal(bucket.track);
}

/** Heights are logarithmic, since the rare long wait is the one that matters. */
function histogram(view: View, buckets: (Bucket | undefined)[], total: number): HTMLElement {
  const tallest = Math.max(...Array.from(buckets, (bucket) => bucket?.count ?? 0));
  const used = buckets.findIndex(Boolean);
  const first = Math.max(
    Math.min(used, Math.floor((used + buckets.length - LEAST_BUCKETS) / 2)),
    0,
  );
  const chart = el("div", "histogram");
  const labelEvery = BUCKETS_IN_DECADE / (buckets.length - first > 2 * LEAST_BUCKETS ? 2 : 3);
  let shorter = 0;
  for (let index = first; index < Math.max(buckets.length, first + LEAST_BUCKETS); index++) {
    const bucket = buckets[index];
    const slot = el(
      "div",
      "slot",
      (index - 1) % labelEvery === 0 && el("span", "edge", edgeOf(index)),
    );
    chart.append(slot);
    if (!bucket) continue;
    const share = (shorter += bucket.count) / total;
    const bar = button("bar", () => goTo(view, bucket), el("span", "", count(bucket.count)));
    bar.style.height = `${(Math.log(bucket.count + 1) / Math.log(tallest + 1)) * 100}%`;
    bar.addEventListener("pointerleave", hideTooltip);
    bar.addEventListener("pointermove", (event) =>
      showTooltip(event, [
        heading(count(bucket.count), `from ${edgeOf(index)} to ${edgeOf(index + 1)}`),
        fact("No longer", percent(share)),
        fact("Longest", `${duration(bucket.length)}; click to go there`),
      ]),
    );
    slot.append(bar);
  }
  return chart;
}

export const latencyPanel: Panel = {
  key: "latency",
  title: "Latency",
  sums: true,
  show(view, body, tools) {
    const offered = Object.entries(LATENCIES).filter(
      ([, { kind }]) => view.model.tracks(kind).length,
    );
    if (!offered.length) return body.append(missing(view, "switches", "context switches"));
    const [, chosen] = offered.find(([, { kind }]) => kind === view.now.latency) ?? offered[0];
    for (const [title, { kind }] of offered)
      tools.append(toggle(title, kind === chosen.kind, () => view.set({ latency: kind })));
    const tracks = view.model
      .tracks(chosen.kind)
      .filter((track) => track.kind === "irq" || view.includes(track.owner));
    const buckets = sumLengths(tracks, chosen.styles, view.scope);
    const worst = buckets[buckets.length - 1];
    if (!worst) return body.append(nothingHere());
    const total = buckets.reduce((sum, bucket) => sum + (bucket?.count ?? 0), 0);
    const whose = chosen.kind === "irq" ? "" : ` (${view.model.threadLabel(worst.track.owner)})`;
    const link = button("link", () => goTo(view, worst), duration(worst.length) + whose);
    const summary = el(
      "p",
      "summary",
      `${count(total)} in all; the longest is `,
      link,
      ". Both scales are logarithmic.",
    );
    body.append(el("div", "chart", summary, histogram(view, buckets, total)));
  },
};

export const heapPanel: Panel = {
  key: "heap",
  title: "Heap",
  sums: true,
  show(view, body) {
    const { model, scope, theme } = view;
    const all = [...model.series.values()].filter(({ track }) => track.kind === "heap");
    if (!all.length) return body.append(missing(view, "heap", "allocations"));
    const heaps = all
      .map((series) => ({ series, peak: series.peak(scope) }))
      .filter(({ peak }) => peak > 0)
      .sort((a, b) => b.peak - a.peak);
    if (!heaps.length) return body.append(nothingHere());
    const [width, height] = [body.clientWidth - 32, Math.max(body.clientHeight - 48, 80)];
    for (const { series, peak } of heaps.slice(0, 20)) {
      const canvas = el("canvas", "sizes");
      const scene = new Scene(view, prepare(canvas, width, height), scope, width);
      drawTicks(scene, height);
      scene.area(series, theme.accent, 24, height - 25, peak);
      canvas.addEventListener("pointerleave", hideTooltip);
      canvas.addEventListener("pointermove", (event) => {
        const size = Math.max(series.at(scope.begin + event.offsetX / scene.scale), 0);
        showTooltip(event, [heading(bytes(size), "allocated")]);
      });
      const [name, last] = [
        model.threadName(series.track.owner),
        Math.max(series.at(scope.end), 0),
      ];
      const text = `${name}: ${bytes(peak)} at most (${counted(peak, "byte")}), and ${bytes(last)} at the end.`;
      body.append(el("p", "summary", text), canvas);
    }
  },
};
