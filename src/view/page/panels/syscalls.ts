// System calls: how many, how long and which failed.

import { SYSCALLS } from "../data/lengths";
import { sumSyscalls, SyscallSums } from "../data/usage";
import { Child, el } from "../dom";
import { count, counted, duration, percent } from "../format";
import { View } from "../view";
import { missing, nothingHere } from "./absent";
import { histogram } from "./latency";
import { lead, longestLead, Panel, spreadColumns, timeColumn } from "./parts";
import { table } from "./table";

function details(view: View, { name, errors }: SyscallSums): Child[] {
  const failures = [...errors]
    .sort(([, a], [, b]) => b.count - a.count)
    .map(
      ([error, { longest, count: times }]) =>
        longest &&
        lead(view, longest, `${view.model.text(error) || "another error"} ×${count(times)}`),
    );
  return [
    errors.size > 0 && el("p", "leads", "Failed with", ...failures),
    histogram(view, SYSCALLS, name),
  ];
}

export const syscallsPanel: Panel = {
  key: "syscalls",
  title: "System calls",
  sums: true,
  show(view) {
    const { model } = view;
    if (!model.tracks("syscall").length) return [missing(view, "syscalls", "system calls")];
    const all = sumSyscalls(model, view.scope);
    const time = all.reduce((sum, row) => sum + row.lengths.sum, 0);
    const share = (row: SyscallSums): number => row.lengths.sum / (time || 1);
    const keeps = view.keeps("system call");
    const rows = table<SyscallSums>(view, {
      name: "syscalls",
      columns: [
        { title: "Call", value: (row) => model.text(row.name) },
        { title: "Calls", value: (row) => row.calls.count },
        {
          title: "Errors",
          value: (row) => [...row.errors.values()].reduce((sum, each) => sum + each.count, 0),
        },
        { ...timeColumn<SyscallSums>("Time", (row) => row.lengths.sum), share },
        { title: "Share", value: share, format: percent },
        ...spreadColumns<SyscallSums>(model, (row) => row.lengths),
      ],
      rows: all.filter((row) => keeps(row.name)),
      place: (row) => row.lengths.longest ?? row.calls.longest,
      details: { key: (row) => row.name, of: (row) => details(view, row) },
    });
    if (!rows)
      return [nothingHere(view, "system calls", (scope) => sumSyscalls(model, scope).length > 0)];
    const slowest = all.reduce((a, b) => ((b.lengths.most ?? 0) > (a.lengths.most ?? 0) ? b : a));
    const calls = all.reduce((sum, row) => sum + row.calls.count, 0);
    const longest = longestLead(view, slowest.lengths);
    const summary = el(
      "p",
      "summary",
      `${counted(calls, "call")} took ${duration(time)}, sleep included`,
      longest && `; the slowest is ${model.text(slowest.name)}, with `,
      longest,
      ".",
    );
    return [summary, rows];
  },
};
