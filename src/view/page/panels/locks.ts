// Locks: who waited for each, behind whom, and where; and the faults that they show.

import { LockSums, sumLocks, sumSites } from "../data/locks";
import { Lock, Model, Place } from "../data/model";
import { Child } from "../dom";
import { View } from "../view";
import { missing, nothingHere, unseenRemarks } from "./absent";
import { findings, longestLeads, Panel, stackParts, timeColumn, titled } from "./parts";
import { table, TableColumn } from "./table";

const CALLERS_SHOWN = 3;

interface Row {
  index: number;
  lock: Lock;
  sums: LockSums;
}

function placeOf({ waits, holds, takings }: LockSums): Place | undefined {
  return waits.longest ?? holds.longest ?? takings.longest;
}

/** A column of the longest wait. */
function ofWorstWait({ waits: { longest } }: LockSums, column: string): number {
  return longest ? longest.track.column(column)[longest.row] : 0;
}

function siteText(model: Model, stack: number, most = 1): string {
  return stack ? model.chainAt(stack, most) : "";
}

function stackOf({ track, row }: LockSums, column: string): number {
  return track.column(column)[row];
}

function waitColumns<Of>(view: View, sums: (row: Of) => LockSums): TableColumn<Of>[] {
  const length = view.scope.end - view.scope.begin;
  return [
    { title: "Waits", value: (row) => sums(row).waits.count },
    {
      ...timeColumn<Of>("Waited", (row) => sums(row).waits.sum),
      share: (row) => sums(row).waits.sum / length,
    },
    timeColumn("Worst wait", (row) => sums(row).waits.most),
  ];
}

function holdColumns<Of>(model: Model, sums: (row: Of) => LockSums): TableColumn<Of>[] {
  if (!model.has("locks")) return [];
  return [
    timeColumn("Held", (row) => (sums(row).holds.count ? sums(row).holds.sum : undefined)),
    timeColumn("Longest hold", (row) => sums(row).holds.most),
  ];
}

function waitSites(view: View, { index, lock }: Row): Child {
  const { model } = view;
  const [other, where] = lock.for_work ? ["Woken by", "Woken in"] : ["Behind", "Which took it in"];
  return table<LockSums>(view, {
    name: "wait sites",
    columns: [
      { title: "Waited in", value: (row) => siteText(model, stackOf(row, "stack"), CALLERS_SHOWN) },
      ...waitColumns<LockSums>(view, (row) => row),
      { title: "Waiter", value: (row) => model.threadLabel(row.waits.longest?.track.owner ?? 0) },
      { title: other, value: (row) => otherText(model, row) },
      { title: where, value: (row) => siteText(model, stackOf(row, "site")) },
    ],
    rows: sumSites(model, view.scope, index, true),
    place: placeOf,
    details: {
      key: (row) => `${index} ${stackOf(row, "stack")} ${stackOf(row, "site")}`,
      of: (row) => {
        const parts = [
          { text: "Waited in", stack: stackOf(row, "stack") },
          { text: where, stack: stackOf(row, "site") },
        ];
        return [
          stackParts(
            model,
            parts.filter(({ stack }) => stack),
          ),
        ];
      },
    },
    rowsAtFirst: 5,
  });
}

function takeSites(view: View, { index }: Row): Child {
  const { model } = view;
  const holder = ({ holds: { longest } }: LockSums): string =>
    longest ? model.threadLabel(longest.track.owner) : "";
  return table<LockSums>(view, {
    name: "take sites",
    columns: [
      { title: "Taken in", value: (row) => siteText(model, stackOf(row, "stack")) },
      { title: "Taken", value: (row) => row.takings.sum },
      ...holdColumns<LockSums>(model, (row) => row),
      ...(model.has("locks") ? [{ title: "Holder", value: holder }] : []),
    ],
    rows: sumSites(model, view.scope, index, false).sort(
      (a, b) => b.holds.sum - a.holds.sum || b.takings.sum - a.takings.sum,
    ),
    place: placeOf,
    rowsAtFirst: 5,
  });
}

function otherText(model: Model, sums: LockSums): string {
  const other = ofWorstWait(sums, "holder");
  return other ? model.threadLabel(other) : "";
}

function lockTable(view: View, all: Row[], forWork: boolean): Child {
  const { model } = view;
  const hasSeveral = all.some(({ lock }) => lock.process !== all[0].lock.process);
  const label = ({ lock }: Row): string =>
    lock.name +
    (lock.instances > 1 ? ` x${lock.instances}` : "") +
    (hasSeveral ? ` in ${lock.process}` : "");
  return table<Row>(view, {
    name: forWork ? "waited on" : "locks",
    columns: [
      { title: forWork ? "Waited on" : "Lock", value: label },
      { title: "Type", value: (row) => row.lock.type },
      forWork
        ? { title: "Timeouts", value: (row) => row.sums.timeouts }
        : { title: "Taken", value: (row) => row.sums.takings.sum },
      ...waitColumns<Row>(view, (row) => row.sums),
      { title: forWork ? "Woken by" : "Behind", value: (row) => otherText(model, row.sums) },
      ...(forWork ? [] : holdColumns<Row>(model, (row) => row.sums)),
    ],
    rows: all.filter(
      ({ lock, sums }) => lock.for_work === forWork && (!forWork || sums.waits.count),
    ),
    place: (row) => placeOf(row.sums),
    details: {
      key: (row) => row.index,
      of: (row) => [
        longestLeads(view, { "Longest wait": row.sums.waits, "Longest hold": row.sums.holds }),
        waitSites(view, row),
        takeSites(view, row),
      ],
    },
    rowsAtFirst: 20,
  });
}

export const locksPanel: Panel = {
  key: "locks",
  title: "Locks",
  sums: true,
  show(view) {
    const { model } = view;
    const found = findings(view, "locks");
    if (!["wait", "hold", "take"].some((kind) => model.tracks(kind).length))
      return [
        ...found,
        missing(view, model.has("waits") ? "waits" : "locks", "locks or waits for them"),
      ];
    const keeps = view.keeps("lock");
    const rows = [...sumLocks(model, view.scope)]
      .filter(([index]) => keeps(index))
      .map(([index, sums]) => ({ index, lock: model.manifest.locks[index], sums }))
      .sort((a, b) => b.sums.takings.sum - a.sums.takings.sum);
    const [held, idle] = [lockTable(view, rows, false), lockTable(view, rows, true)];
    return [
      ...found,
      ...(found.some(Boolean) ? titled("Locks", held) : [held]),
      ...titled("Waits for work, and not for a lock", idle),
      !held && !idle && nothingHere(view, "locks", (scope) => sumLocks(model, scope).size > 0),
      held && !model.has("locks") && missing(view, "locks", "holds, only waits"),
      ...unseenRemarks(model),
    ];
  },
};
