// How long waits, spans, calls and interrupts took: a histogram, and a table by name.

import {
  BUCKET_EDGES,
  BUCKETS_IN_DECADE,
  CALLS,
  Lengths,
  sumBuckets,
  sumLengths,
  Tally,
  Timed,
  TIMED,
} from "../data/lengths";
import { button, Child, el, rove, toggle } from "../dom";
import { count, duration, percent } from "../format";
import { nameOfKey } from "../timeline/describe";
import { addTooltip, fact, heading } from "../tooltip";
import { View } from "../view";
import { missing, nothingHere } from "./absent";
import { longestLead, Panel, spreadColumns, timeColumn } from "./parts";
import { table } from "./table";

const LEAST_BUCKETS = 16;

function edgeOf(index: number): string {
  return duration(BUCKET_EDGES[index] ?? Infinity).replace(/\.0+ /, " ");
}

/** Heights are logarithmic, since the rare long wait is the one that matters. */
function bars(view: View, buckets: (Tally | undefined)[], total: number): HTMLElement {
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
    const bar = button("bar", () => view.goTo(bucket.longest), el("span", "", count(bucket.count)));
    bar.style.height = `${(Math.log(bucket.count + 1) / Math.log(tallest + 1)) * 100}%`;
    addTooltip(bar, () => [
      heading(count(bucket.count), `from ${edgeOf(index)} to ${edgeOf(index + 1)}`),
      fact("No longer", percent(share)),
      fact("Longest", `${duration(bucket.most ?? 0)}; click to go there`),
    ]);
    slot.append(bar);
  }
  rove([...chart.querySelectorAll("button")], "ArrowLeft", "ArrowRight");
  return chart;
}

/** Of all, or of those with one key. Nothing if there are none. */
export function histogram(view: View, timed: Timed, only?: number): Child {
  const buckets = sumBuckets(view.model, timed, view.scope, only);
  const worst = buckets[buckets.length - 1];
  if (!worst) return false;
  const total = buckets.reduce((sum, bucket) => sum + (bucket?.count ?? 0), 0);
  const summary = el(
    "p",
    "summary",
    `${count(total)} in all; the longest is `,
    longestLead(view, worst),
    ". Both scales are logarithmic.",
  );
  return el("div", "chart", summary, bars(view, buckets, total));
}

function byName(view: View, timed: Timed): Child {
  const { model, scope } = view;
  const keeps = view.keeps(timed.noun);
  const rows = [...sumLengths(model, timed, scope)].filter(([key]) =>
    keeps(timed === CALLS ? model.stacks.name[key] : key),
  );
  const all = rows.reduce((sum, [, lengths]) => sum + lengths.sum, 0) || 1;
  type Row = [key: number, lengths: Lengths];
  return table<Row>(view, {
    name: `latency of ${timed.kind}`,
    columns: [
      {
        title: timed.noun.replace(/./, (first) => first.toUpperCase()),
        value: ([key]) => nameOfKey(model, timed.kind, key),
      },
      { title: "Count", value: ([, lengths]) => lengths.count },
      {
        ...timeColumn<Row>("Time", ([, lengths]) => lengths.sum),
        share: ([, lengths]) => lengths.sum / all,
      },
      ...spreadColumns<Row>(model, ([, lengths]) => lengths),
    ],
    rows,
    place: ([, lengths]) => lengths.longest,
    details: { key: ([key]) => key, of: ([key]) => [histogram(view, timed, key)] },
    rowsAtFirst: 20,
  });
}

export const latencyPanel: Panel = {
  key: "latency",
  title: "Latency",
  sums: true,
  show(view, tools) {
    const { model } = view;
    const offered = TIMED.filter(({ kind }) => model.tracks(kind).length);
    if (!offered.length) return [missing(view, "switches", "context switches")];
    const chosen = offered.find(({ kind }) => kind === view.now.latency) ?? offered[0];
    for (const { title, kind } of offered)
      tools.append(toggle(title, kind === chosen.kind, () => view.set({ latency: kind })));
    const chart = histogram(view, chosen);
    if (chart) return [chart, byName(view, chosen)];
    const what = chosen.title.replace(/./, (first) => first.toLowerCase());
    return [nothingHere(view, what, (scope) => sumBuckets(model, chosen, scope).length > 0)];
  },
};
