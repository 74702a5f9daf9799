// What each thread, process, program or interrupt took.

import { append, FIRST_REAL_THREAD, Model, Scope, State, Thread } from "../data/model";
import { IrqSums, sumIrqs, sumUsage, Usage } from "../data/usage";
import { Child } from "../dom";
import { percent } from "../format";
import { View } from "../view";
import { missing, nothingHere, remark } from "./absent";
import { byTools, longestLeads, Panel, spreadColumns, timeColumn } from "./parts";
import { table, TableColumn } from "./table";

/** A thread, or all those of a process or of the processes of one name. */
interface Row extends Usage {
  first: Thread;
  threads: Thread[];
}

const threadCount = { title: "Threads", value: (row: Row) => row.threads.length };

const GROUPINGS: Record<
  string,
  { key: (thread: Thread) => number | string; columns: TableColumn<Row>[] }
> = {
  Threads: {
    key: (thread) => thread.index,
    columns: [
      { title: "Thread", value: (row) => row.first.name },
      { title: "Process", value: (row) => row.first.process },
      { title: "Priority", value: (row) => row.first.priority },
      { title: "TID", value: (row) => row.first.tid, format: String },
    ],
  },
  Processes: {
    key: (thread) => thread.leader,
    columns: [
      { title: "Process", value: (row) => row.first.process },
      { title: "PID", value: (row) => row.first.pid, format: String },
      threadCount,
    ],
  },
  Programs: {
    key: (thread) => thread.process,
    columns: [
      { title: "Program", value: (row) => row.first.process },
      { title: "Processes", value: (row) => new Set(row.threads.map(({ leader }) => leader)).size },
      threadCount,
    ],
  },
};

function tookPart({ states, switches, waits }: Usage): boolean {
  return states[State.Running].sum + switches + waits.count > 0;
}

/** A thread that only slept is left out, as by the command, unless it was asked for. */
function sumRows(model: Model, scope: Scope, by: string, sought?: Set<number>): Row[] {
  const groups = new Map<number | string, Row[]>();
  for (const index of model.threadsIn(scope)) {
    const first = model.threads.get(index);
    if (!first || index < FIRST_REAL_THREAD || (sought && !sought.has(index))) continue;
    const row = { first, threads: [first], ...sumUsage(model, [index], scope) };
    if (tookPart(row) || (by === "Threads" && (sought || scope.threads.length)))
      append(groups, GROUPINGS[by].key(first), row);
  }
  return [...groups.values()].map((rows) => {
    const threads = rows.map(({ first }) => first);
    if (rows.length === 1) return rows[0];
    return {
      ...rows[0],
      threads,
      ...sumUsage(
        model,
        threads.map(({ index }) => index),
        scope,
      ),
    };
  });
}

function usageTable(view: View, by: string): Child {
  const { model, scope } = view;
  const time = (title: string, state: number) =>
    timeColumn(title, (row: Row) => row.states[state].sum);
  const busy = (row: Row): number => row.states[State.Running].sum / (scope.end - scope.begin);
  return table<Row>(view, {
    name: by.toLowerCase(),
    columns: [
      ...GROUPINGS[by].columns,
      { ...time("Running", State.Running), share: busy },
      { title: "CPU %", value: busy, format: percent },
      { title: "Switches", value: (row) => row.switches },
      time("Ready", State.Ready),
      ...spreadColumns<Row>(model, (row) => row.waits, "Worst wait"),
      time("Sleeping", State.Sleeping),
      time("Blocked", State.Blocked),
    ],
    rows: sumRows(model, scope, by, view.sought("thread")),
    place: ({ states }) =>
      [State.Ready, State.Running, State.Blocked, State.Sleeping]
        .map((state) => states[state].longest)
        .find(Boolean),
    pick: (row, adding) =>
      view.pickThreads(
        row.threads.map(({ index }) => index),
        adding,
      ),
    details: {
      key: (row) => GROUPINGS[by].key(row.first),
      of: ({ states }) => [
        longestLeads(view, {
          "Longest wait for a CPU": states[State.Ready],
          "Longest stint": states[State.Running],
          "Longest sleep": states[State.Sleeping],
          "Longest block": states[State.Blocked],
        }),
      ],
    },
  });
}

function irqTable(view: View): Child {
  const keeps = view.keeps("interrupt");
  const rows = sumIrqs(view.model, view.scope).filter((row) => keeps(row.name));
  const length = view.scope.end - view.scope.begin;
  return table<IrqSums>(view, {
    name: "interrupts",
    columns: [
      { title: "Interrupt", value: (row) => view.model.text(row.name) },
      { title: "Count", value: (row) => row.count },
      {
        ...timeColumn<IrqSums>("Time", (row) => row.time || undefined),
        share: (row) => row.time / length,
      },
      timeColumn("Worst", (row) => (row.time ? row.timed.most : undefined)),
    ],
    rows: rows.sort((a, b) => b.count - a.count),
    place: (row) => row.timed.longest ?? row.counted.longest,
  });
}

export const threadsPanel: Panel = {
  key: "threads",
  title: "Threads",
  sums: true,
  show(view, tools) {
    const { model } = view;
    const offered = [
      ...(model.tracks("thread").length
        ? Object.keys(GROUPINGS).slice(0, model.isFirmware ? 1 : 3)
        : []),
      ...(model.tracks("irq").length + model.tracks("irq-rate").length ? ["Interrupts"] : []),
    ];
    if (!offered.length) return [missing(view, "switches", "context switches")];
    const by = byTools(view, tools, offered);
    if (by === "Interrupts")
      return [
        irqTable(view) ||
          nothingHere(view, "interrupts", (scope) => sumIrqs(model, scope).length > 0),
      ];
    return [
      usageTable(view, by) ||
        nothingHere(view, "threads that ran", (scope) => sumRows(model, scope, by).length > 0),
      !model.has("wakeups") &&
        remark("Ready leaves out the wait after a wakeup, since the trace has no wakeups."),
    ];
  },
};
