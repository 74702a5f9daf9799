// The table of functions, by samples or by exact calls, and each one's lines of source.

import { CALLS, Lengths, sumLengths } from "../data/lengths";
import { Model, Place, Scope } from "../data/model";
import { Clock, FrameSums, placeOfStacks, StackCost, sumFrames, sumStacks } from "../data/stacks";
import { button, Child, el } from "../dom";
import { counted, duration, percent } from "../format";
import { View } from "../view";
import { noStacks, nothingHere, remark } from "./absent";
import { histogram } from "./latency";
import { clockTools, momentText, Panel, spreadColumns, weightFormat } from "./parts";
import { table, TableColumn } from "./table";

interface Profile {
  view: View;
  clock: Clock;
  costs: StackCost[];
}

function costColumns({ view, clock, costs }: Profile): TableColumn<FrameSums>[] {
  const all = costs.reduce((sum, cost) => sum + cost.weight, 0) || 1;
  const format = weightFormat(view, clock);
  const both = (title: string, of: "self" | "total"): TableColumn<FrameSums>[] => [
    { title, value: (row) => row[of].weight, format, share: (row) => row[of].weight / all },
    { title: `${title} %`, value: (row) => row[of].weight / all, format: percent },
  ];
  const counts = {
    title: clock === "cpu" ? "Samples" : "Calls",
    value: (row: FrameSums) => row.self.samples,
  };
  return [
    ...both("Self", "self"),
    ...both("Total", "total"),
    ...(clock === "wall" ? [] : [counts]),
  ];
}

/** Where the most time at once went to a frame that passes a test: in its own code, if any did. */
function placeOfFrames(
  { view, clock, costs }: Profile,
  test: (stack: number) => boolean,
): Place | undefined {
  const through = view.model.stacksThrough(test);
  const own = costs.filter(({ stack }) => test(stack));
  const wanted = own.length ? own : costs.filter(({ stack }) => through[stack]);
  return placeOfStacks(view.model, view.scope, clock, wanted);
}

function lineTable(profile: Profile, of: number): Child {
  const { model } = profile.view;
  const key = model.functionKey(of);
  const lineOf = (stack: number): string | undefined =>
    model.functionKey(stack) === key ? model.lineKey(stack) : undefined;
  const rows = sumFrames(model, profile.costs, lineOf);
  if (!rows.some(({ stack }) => model.stacks.line[stack]))
    return of > 0 && remark("Its lines are not known: that needs debugging data, as from -g.");
  return table<FrameSums>(profile.view, {
    name: "lines",
    columns: [
      {
        title: "Line",
        value: ({ stack }) => (model.stacks.line[stack] ? model.placeAt(stack) : "not known"),
      },
      ...costColumns(profile),
    ],
    rows: rows.sort((a, b) => b.total.weight - a.total.weight),
    place: (row) => placeOfFrames(profile, (stack) => lineOf(stack) === lineOf(row.stack)),
    rowsAtFirst: 10,
  });
}

/** A function's timed calls, and their key in the track. */
type Calls = [key: number, lengths: Lengths];

function callDetails(view: View, [key, { longest, most = 0 }]: Calls): Child[] {
  if (!longest) return [];
  const { model } = view;
  const [ready, waited] = ["ready", "waited"].map(
    (name) => longest.track.column(name)[longest.row],
  );
  const split = `: ${duration(most - ready - waited)} running, ${duration(ready)} ready and ${duration(waited)} waiting`;
  const when = `The worst began at ${momentText(model, longest.begin)}`;
  return [
    el("p", "", when, model.manifest.calls_on_cpu && split, "."),
    histogram(view, CALLS, key),
  ];
}

function callRemarks({ manifest }: Model): Child[] {
  const { untraced, calls_on_cpu: onCpu } = manifest;
  const title = `${counted(untraced.length, "function")} could not be traced; their time counts as their callers'`;
  const lines = untraced.map(([name, reason]) => `${name}: ${reason}`).join("\n");
  return [
    !onCpu &&
      remark("Self and Total have the calls' waits in them, since the trace has no switches."),
    untraced.length > 0 && el("details", "remark", el("summary", "", title), lines),
  ];
}

function functionDetails(profile: Profile, stack: number, calls?: Calls): Child[] {
  const { view, clock } = profile;
  const toFlame = (): void => {
    view.set({ search: view.model.functionAt(stack), tab: "flame" });
    view.set({
      match: Math.max(
        view.matches.findIndex(({ noun }) => noun === "function"),
        0,
      ),
    });
  };
  return [
    ...(calls ? callDetails(view, calls) : []),
    clock !== "calls" && lineTable(profile, stack),
    stack > 0 && el("p", "leads", button("link", toFlame, "Show it in the flame graph")),
  ];
}

export const functionsPanel: Panel = {
  key: "functions",
  title: "Functions",
  sums: true,
  show(view, tools) {
    const { model, scope } = view;
    const clock = clockTools(view, tools);
    if (!clock) return [noStacks(view), ...(model.has("calls") ? callRemarks(model) : [])];
    const profile = { view, clock, costs: sumStacks(model, scope, clock) };
    const timed = clock === "calls" ? [...sumLengths(model, CALLS, scope)] : [];
    const calls = new Map(timed.map((each) => [model.functionKey(each[0]), each]));
    const callsOf = (row: FrameSums): Calls | undefined => calls.get(model.functionKey(row.stack));
    const keeps = view.keeps("function");
    const rows = table<FrameSums>(view, {
      name: "functions",
      columns: [
        { title: "Function", value: (row) => model.functionAt(row.stack) },
        { title: "Module", value: (row) => model.text(model.stacks.module[row.stack]) },
        ...costColumns(profile),
        ...(clock === "calls" ? spreadColumns<FrameSums>(model, (row) => callsOf(row)?.[1]) : []),
      ],
      rows: sumFrames(model, profile.costs, (stack) => model.functionKey(stack))
        .filter((row) => keeps(model.stacks.name[row.stack]))
        .sort((a, b) => b.total.weight - a.total.weight),
      place: (row) =>
        callsOf(row)?.[1].longest ??
        placeOfFrames(
          profile,
          (stack) => model.functionKey(stack) === model.functionKey(row.stack),
        ),
      details: {
        key: (row) => model.functionKey(row.stack),
        of: (row) => functionDetails(profile, row.stack, callsOf(row)),
      },
    });
    const has = (other: Scope): boolean => sumStacks(model, other, clock).length > 0;
    if (!rows) return [nothingHere(view, clock === "calls" ? "calls" : "samples", has)];
    return [rows, ...(clock === "calls" ? callRemarks(model) : [])];
  },
};
