// What the checkers in a program built with `stint cc` found: data races, and cache misses.

import { Misses, placeOfMisses, sumMisses } from "../data/cache";
import { Scope } from "../data/model";
import { Child, el } from "../dom";
import { count, counted, percent } from "../format";
import { View } from "../view";
import { missing, notes, nothingHere, notice, unseenRemarks } from "./absent";
import { byTools, findings, Panel } from "./parts";
import { table, TableColumn } from "./table";

export const racesPanel: Panel = {
  key: "races",
  title: "Races",
  sums: false,
  show(view) {
    const { model } = view;
    const unchecked = notes(model.manifest.unchecked.races);
    const found = findings(view, "races", 20);
    if (found.some(Boolean)) return [...found, ...unchecked, ...unseenRemarks(model)];
    if (!unchecked.length) return [missing(view, "races", "data races")];
    return [
      notice("No data races in what was seen; not all was."),
      ...unchecked,
      ...unseenRemarks(model),
    ];
  },
};

function missTable(view: View, by: string, rows: Misses[], all: number): Child {
  const { model } = view;
  const share = (row: Misses): number => row.misses.sum / (all || 1);
  const name = ({ of }: Misses): string =>
    by === "Data" ? model.text(of) : by === "Line" ? model.chainAt(of) : model.functionAt(of);
  const ofCode: TableColumn<Misses>[] = [
    { title: "Accesses", value: (row) => row.accesses },
    { title: "Miss rate", value: (row) => row.misses.sum / (row.accesses || 1), format: percent },
    { title: "Fetch misses", value: (row) => row.fetch },
  ];
  const keeps = view.keeps("function");
  return table<Misses>(view, {
    name: "cache",
    columns: [
      { title: by, value: name },
      { title: "Misses", value: (row) => row.misses.sum, share },
      { title: "Share", value: share, format: percent },
      ...(model.manifest.cache.has_last
        ? [{ title: "Last level", value: (row: Misses) => row.last }]
        : []),
      ...(by === "Data" ? [] : ofCode),
    ],
    rows: rows
      .filter(({ of }) => by === "Data" || keeps(model.stacks.name[of]))
      .sort((a, b) => b.accesses - a.accesses),
    place: (row) => placeOfMisses(model, row),
  });
}

export const cachePanel: Panel = {
  key: "cache",
  title: "Cache",
  sums: true,
  show(view, tools) {
    const { model, scope } = view;
    const { cache, unchecked } = model.manifest;
    if (!model.tracks("cache-code").length)
      return unchecked.cache.length
        ? notes(unchecked.cache)
        : [missing(view, "cache", "cache accesses")];
    const by = byTools(view, tools, ["Function", "Line", "Data"]);
    const totalIn = (other: Scope): Misses | undefined =>
      sumMisses(model, other, "cache-code", () => 0)[0];
    const total = totalIn(scope);
    if (!total)
      return [nothingHere(view, "reports of cache accesses", (other) => Boolean(totalIn(other)))];
    const keyOf = (of: number): number | string =>
      by === "Data" ? of : by === "Line" ? model.lineKey(of) : model.functionKey(of);
    const rows = sumMisses(model, scope, by === "Data" ? "cache-data" : "cache-code", keyOf);
    const summary = el(
      "p",
      "summary",
      `${counted(total.accesses, "access")}, ${counted(total.misses.sum, "miss")} `,
      `(${percent(total.misses.sum / (total.accesses || 1))})`,
      cache.has_last && `, ${count(total.last)} in the last level`,
      `. Simulated: ${cache.shapes}.`,
    );
    return [summary, ...notes(unchecked.cache), missTable(view, by, rows, total.misses.sum)];
  },
};
