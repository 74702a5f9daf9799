// What the panels share: a sortable table, and the words for what a trace lacks.

import { button, Child, el, fill, toggle } from "../dom";
import { count, duration } from "../format";
import { View } from "../view";

const ROWS_AT_A_TIME = 200;

export interface Panel {
  key: string;
  title: string;
  /** Whether it sums the selection, and so says what that is. */
  sums: boolean;
  /** Fills `body`, which is empty and has its size, and may add to `tools`. */
  show(view: View, body: HTMLElement, tools: HTMLElement): void;
}

export interface TableColumn<Row> {
  title: string;
  value: (row: Row) => number | string;
  format?: (value: number) => string;
  /** From 0 to 1, for a bar behind the figure. */
  share?: (row: Row) => number;
}

/** The column that each table is sorted by, which outlives the table. */
const sortedBy = new Map<string, string>();

function cell<Row>(column: TableColumn<Row>, row: Row): HTMLElement {
  const value = column.value(row);
  if (typeof value === "string") return Object.assign(el("td", "text", value), { title: value });
  const figure = el("td", value ? "" : "zero", (column.format ?? count)(value));
  figure.dataset.value = String(value);
  if (column.share) figure.style.setProperty("--share", `${Math.min(column.share(row), 1) * 100}%`);
  return figure;
}

export function table<Row>(
  name: string,
  columns: TableColumn<Row>[],
  rows: Row[],
  pick?: (row: Row, event: MouseEvent) => void,
): HTMLElement {
  const element = el("table", pick ? "pickable" : "");
  const line = (row: Row): HTMLElement => {
    const cells = el("tr", "", ...columns.map((column) => cell(column, row)));
    cells.addEventListener("click", (event) => pick?.(row, event));
    return cells;
  };
  const show = (limit: number): void => {
    const by =
      columns.find((column) => column.title === sortedBy.get(name)) ??
      columns.find((column) => column.share);
    rows.sort((one, other) => {
      const [a, b] = [by?.value(one) ?? 0, by?.value(other) ?? 0];
      return typeof a === "number" ? Number(b) - a : a.localeCompare(String(b));
    });
    const titles = columns.map((column) => {
      const sort = (): void => {
        sortedBy.set(name, column.title);
        show(limit);
      };
      const textual = typeof column.value(rows[0]) === "string";
      return el(
        "th",
        textual ? "text" : "",
        button(column === by ? "sorted" : "", sort, column.title),
      );
    });
    const more =
      rows.length > limit &&
      el(
        "caption",
        "",
        button("link", () => show(limit * 5), `Show more of the ${count(rows.length)}`),
      );
    fill(
      element,
      more,
      el("thead", "", el("tr", "", ...titles)),
      el("tbody", "", ...rows.slice(0, limit).map(line)),
    );
  };
  if (!rows.length) return nothingHere();
  show(ROWS_AT_A_TIME);
  return element;
}

export function notice(title: string, ...children: Child[]): HTMLElement {
  return el("div", "notice", el("b", "", title), el("p", "", ...children));
}

export function nothingHere(): HTMLElement {
  return notice("Nothing here.", "Try a wider range, other threads or another search.");
}

/** Says that the trace has none of a class of events, and how to get them. */
export function missing(view: View, events: string, what: string): HTMLElement {
  if (view.model.has(events))
    return notice(`No ${what}.`, "They were being recorded, but there were none.");
  if (view.model.isFirmware)
    return notice(
      `This trace has no ${what}.`,
      "What the probe records is set by ",
      el("code", "", "stint_probe_config.events"),
    );
  const command = el("code", "", `stint record -e +${events} -- COMMAND`);
  return notice(`This trace has no ${what}.`, "Record them with ", command);
}

/** Whether the weights are of wall-clock time, and the buttons that choose. */
export function clockTools(view: View, tools: HTMLElement): boolean {
  const { model, now } = view;
  if (model.manifest.counter !== "time" || !model.has("switches")) return false;
  tools.append(
    toggle("On CPU", !now.wall, () => view.set({ wall: false })),
    toggle("Wall clock", now.wall, () => view.set({ wall: true })),
  );
  return now.wall;
}

export function weightFormat(view: View): (weight: number) => string {
  const { counter } = view.model.manifest;
  return counter === "time" ? duration : (weight) => `${count(weight)} ${counter}`;
}

export function hasStacks(view: View): boolean {
  return view.model.tracks("sample").length + view.model.tracks("off-cpu").length > 0;
}

export function selectedThreads(view: View): number[] {
  return [...view.model.threads.keys()].filter((thread) => view.includes(thread));
}
