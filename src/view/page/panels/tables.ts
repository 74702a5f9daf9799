// The panels that are tables: functions, threads and locks.

import { FIRST_REAL_THREAD, State } from "../data/model";
import { Cost, sumLocks, sumStacks, sumThread } from "../data/sums";
import { el } from "../dom";
import { duration, percent } from "../format";
import { View } from "../view";
import {
  clockTools,
  hasStacks,
  missing,
  Panel,
  selectedThreads,
  table,
  weightFormat,
} from "./parts";

interface FunctionSums {
  /** One of the stacks that end in it. */
  stack: number;
  self: Cost;
  total: Cost;
  /** So that a function that recurs counts once. */
  lastCounted?: Cost;
}

function sumFunctions(view: View, wall: boolean): FunctionSums[] {
  const { model } = view;
  const functions = new Map<number, FunctionSums>();
  const add = (sum: Cost, more: Cost): void => {
    sum.samples += more.samples;
    sum.weight += more.weight;
  };
  for (const thread of selectedThreads(view))
    for (const [leaf, cost] of sumStacks(model, thread, view.scope, wall)) {
      let stack = leaf;
      do {
        const key = model.functionKey(stack);
        const own = functions.get(key) ?? {
          stack,
          self: { samples: 0, weight: 0 },
          total: { samples: 0, weight: 0 },
        };
        functions.set(key, own);
        if (stack === leaf) add(own.self, cost);
        if (own.lastCounted !== cost) add(own.total, (own.lastCounted = cost));
        stack = model.stacks.caller[stack];
      } while (stack);
    }
  return [...functions.values()];
}

export const functionsPanel: Panel = {
  key: "functions",
  title: "Functions",
  sums: true,
  show(view, body, tools) {
    if (!hasStacks(view)) return body.append(missing(view, "stacks", "stacks"));
    const { model } = view;
    const rows = sumFunctions(view, clockTools(view, tools));
    const all = rows.reduce((sum, row) => sum + row.self.weight, 0) || 1;
    const format = weightFormat(view);
    body.append(
      table<FunctionSums>(
        "functions",
        [
          { title: "Function", value: (row) => model.functionAt(row.stack) },
          { title: "Module", value: (row) => model.text(model.stacks.module[row.stack]) },
          {
            title: "Self",
            value: (row) => row.self.weight,
            format,
            share: (row) => row.self.weight / all,
          },
          { title: "Self %", value: (row) => row.self.weight / all, format: percent },
          {
            title: "Total",
            value: (row) => row.total.weight,
            format,
            share: (row) => row.total.weight / all,
          },
          { title: "Total %", value: (row) => row.total.weight / all, format: percent },
          { title: "Samples", value: (row) => row.self.samples },
        ],
        rows.filter((row) => view.matches(model.functionAt(row.stack))),
        (row) => view.set({ search: model.functionAt(row.stack), tab: "flame" }),
      ),
    );
  },
};

export const threadsPanel: Panel = {
  key: "threads",
  title: "Threads",
  sums: true,
  show(view, body) {
    const { model, scope } = view;
    if (!model.tracks("thread").length)
      return body.append(missing(view, "switches", "context switches"));
    const length = scope.end - scope.begin;
    const rows = [...model.threads.values()]
      .filter((thread) => thread.index >= FIRST_REAL_THREAD && view.includes(thread.index))
      .filter((thread) => !view.now.search || view.finds(thread))
      .map((thread) => ({ ...thread, ...sumThread(model, thread.index, scope) }))
      .filter(
        (row) =>
          row.switches + row.states[State.Running] + row.states[State.Ready] > 0 ||
          view.now.threads.length,
      );
    type Row = (typeof rows)[number];
    const time = (title: string, state: number) => ({
      title,
      value: (row: Row) => row.states[state],
      format: duration,
    });
    const busy = (row: Row): number => row.states[State.Running] / length;
    body.append(
      table<Row>(
        "threads",
        [
          { title: "Thread", value: (row) => row.name },
          { title: "Process", value: (row) => row.process },
          { title: "Priority", value: (row) => row.priority },
          { title: "TID", value: (row) => row.tid, format: String },
          { ...time("Running", State.Running), share: busy },
          { title: "CPU %", value: busy, format: percent },
          { title: "Switches", value: (row) => row.switches },
          time("Ready", State.Ready),
          { title: "Worst wait", value: (row) => row.worstWait, format: duration },
          time("Sleeping", State.Sleeping),
          time("Blocked", State.Blocked),
        ],
        rows,
        (row) => view.pickThreads([row.index], false),
      ),
    );
  },
};

export const locksPanel: Panel = {
  key: "locks",
  title: "Locks",
  sums: true,
  show(view, body) {
    const { model, scope } = view;
    if (!model.manifest.locks.length)
      return body.append(
        missing(
          view,
          model.has("waits") && model.has("locks") ? "waits" : "locks",
          "locks or waits for them",
        ),
      );
    const rows = [...sumLocks(model, (thread) => view.includes(thread), scope)]
      .map(([lock, sums]) => ({ ...model.manifest.locks[lock], ...sums }))
      .filter((row) => view.matches(row.name));
    type Row = (typeof rows)[number];
    const holds = [
      { title: "Holds", value: (row: Row) => row.holds },
      { title: "Held", value: (row: Row) => row.held, format: duration },
    ];
    body.append(
      ...(model.manifest.findings.locks?.list ?? []).map((finding) =>
        el("p", "finding", finding.title, ". ", el("code", "", "stint locks"), " has the details."),
      ),
    );
    body.append(
      table<Row>(
        "locks",
        [
          { title: "Lock", value: (row) => row.name },
          { title: "Type", value: (row) => row.type },
          {
            title: "Waited",
            value: (row) => row.waited,
            format: duration,
            share: (row) => row.waited / (scope.end - scope.begin),
          },
          { title: "Waits", value: (row) => row.waits },
          { title: "Worst wait", value: (row) => row.worstWait, format: duration },
          ...(model.has("locks") ? holds : []),
        ],
        rows,
        (row) => view.set({ search: row.name }),
      ),
    );
    if (!model.has("locks")) body.append(missing(view, "locks", "holds, only waits"));
  },
};
