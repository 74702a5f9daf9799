// What the panels share.

import { Lengths, Tally } from "../data/lengths";
import { Finding, Model, Place } from "../data/model";
import { Clock } from "../data/stacks";
import { button, Child, el, toggle } from "../dom";
import { count, duration, moment } from "../format";
import { stackList } from "../tooltip";
import { View } from "../view";
import { remark } from "./absent";
import { table, TableColumn } from "./table";

const MOST_FRAMES = 64;

export interface Panel {
  key: string;
  title: string;
  /** Whether it sums the selection, and so says what that is. */
  sums: boolean;
  /** Returns the panel's contents, and may add to `tools`. `width` is that of the panel. */
  show(view: View, tools: HTMLElement, width: number): Child[];
}

/** Adds a button for each of some titles, and returns the one that is chosen. */
export function byTools(view: View, tools: HTMLElement, titles: string[]): string {
  const chosen = titles.find((title) => title === view.now.by) ?? titles[0];
  for (const by of titles) tools.append(toggle(by, by === chosen, () => view.set({ by })));
  return chosen;
}

/** Adds the buttons that choose what stacks weigh, and returns the choice; nothing if the page has
 * no stacks. */
export function clockTools(view: View, tools: HTMLElement): Clock | undefined {
  const { model, now } = view;
  const isTimed = model.manifest.counter === "time";
  const sampled = model.tracks("sample").length + model.tracks("off-cpu").length > 0;
  const offered = (
    [
      ["cpu", isTimed ? "On CPU" : "Samples", sampled],
      ["wall", "Wall clock", sampled && isTimed && model.has("switches")],
      ["calls", "Exact calls", model.tracks("entry").length + model.tracks("charge").length > 0],
    ] as const
  ).filter(([, , has]) => has);
  const wanted = now.calls ? "calls" : now.wall ? "wall" : "cpu";
  const chosen = (offered.find(([clock]) => clock === wanted) ?? offered[0])?.[0];
  for (const [clock, title] of offered)
    tools.append(
      toggle(title, clock === chosen, () =>
        view.set({ wall: clock === "wall", calls: clock === "calls" }),
      ),
    );
  return chosen;
}

export function weightFormat({ model }: View, clock: Clock): (weight: number) => string {
  const { counter } = model.manifest;
  return counter === "time" || clock === "calls"
    ? duration
    : (weight) => `${count(weight)} ${counter}`;
}

export function timeColumn<Row>(
  title: string,
  value: (row: Row) => number | undefined,
): TableColumn<Row> {
  return { title, value, format: duration };
}

export function spreadColumns<Row>(
  model: Model,
  of: (row: Row) => Lengths | undefined,
  worst = "Worst",
): TableColumn<Row>[] {
  return [
    timeColumn("Median", (row) => of(row)?.percentile(model, 0.5)),
    timeColumn("P99", (row) => of(row)?.percentile(model, 0.99)),
    timeColumn(worst, (row) => of(row)?.most),
  ];
}

export function momentText(model: Model, time: number): string {
  return moment(model.manifest.offset + time, 1000);
}

export function lead(view: View, place: Place, text: string): HTMLElement {
  return button("link", () => view.goTo(place), text);
}

/** "50.0 ms (encoder)", which leads to the longest. */
export function longestLead(view: View, { longest, most }: Tally): Child {
  if (!longest) return false;
  const whose =
    longest.track.kind === "irq" ? "" : ` (${view.model.threadLabel(longest.track.owner)})`;
  return lead(view, longest, duration(most ?? 0) + whose);
}

/** A line of "Longest wait 50.0 ms (encoder)" and the like, for those that there are. */
export function longestLeads(view: View, tallies: Record<string, Tally>): HTMLElement {
  const leads = Object.entries(tallies).map(
    ([title, tally]) => tally.longest && el("span", "", `${title} `, longestLead(view, tally)),
  );
  return el("p", "leads", ...leads);
}

/** Stacks side by side, each under a line. */
export function stackParts(model: Model, parts: Finding["parts"]): HTMLElement {
  const each = parts.map(({ text, stack }) =>
    el("div", "", el("b", "", text), stackList(model, stack, MOST_FRAMES)),
  );
  return el("div", "parts", ...each);
}

export function titled(title: string, content: Child): Child[] {
  return content ? [el("h3", "", title), content] : [];
}

/** A panel's findings. They are of the whole page, so that no selection hides one. */
export function findings(view: View, panel: string, rowsAtFirst = 5): Child[] {
  const { model } = view;
  const { list, count: all } = model.manifest.findings[panel] ?? { list: [], count: 0 };
  const what = (finding: Finding): string =>
    finding.detail.replace(/,$/, "") || finding.parts.map(({ text }) => text).join("; ");
  const rows = table<Finding>(view, {
    name: `${panel} findings`,
    columns: [
      { title: "Finding", value: (row) => row.title },
      { title: "What", value: what, wide: true },
      { title: "Times", value: (row) => row.count },
      { title: "First at", value: (row) => row.time, format: (time) => momentText(model, time) },
    ],
    rows: list,
    place: ({ time, thread }) => ({ begin: time, end: time, thread }),
    details: {
      key: (row) => list.indexOf(row),
      of: (row) => [row.detail && el("p", "", what(row)), stackParts(model, row.parts)],
      openFirst: true,
    },
    rowsAtFirst,
  });
  return [
    ...titled("Findings, in the whole page", rows),
    all > list.length &&
      remark(`These are the first ${count(list.length)} of ${count(all)}; stint ${panel} has all.`),
  ];
}
