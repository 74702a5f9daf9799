// A table that sorts both ways. Each row leads to its moment, and may open to show more.

import { Place } from "../data/model";
import { button, Child, el, fill, keepingFocus, rove } from "../dom";
import { count } from "../format";
import { View } from "../view";

const ROWS_AT_FIRST = 200;

export interface TableColumn<Row> {
  title: string;
  /** Nothing for what is not known. */
  value: (row: Row) => number | string | undefined;
  format?: (value: number) => string;
  /** From 0 to 1, for a bar behind the figure. The first such column is the one sorted by. */
  share?: (row: Row) => number;
  /** For text that may take all the room that is left. */
  wide?: boolean;
}

export interface Table<Row> {
  /** Tables of one name share their order. */
  name: string;
  columns: TableColumn<Row>[];
  rows: Row[];
  place: (row: Row) => Place | undefined;
  /** What a row shows when it is opened; it stays open while there is a row with its key. */
  details?: { key: (row: Row) => number | string; of: (row: Row) => Child[]; openFirst?: boolean };
  /** More to do on a click. */
  pick?: (row: Row, adding: boolean) => void;
  rowsAtFirst?: number;
}

/** These outlive a table, by its name. */
const orders = new Map<string, { title: string; rising: boolean }>();
const openKeys = new Map<string, string>();

const alphabet = new Intl.Collator("en", { numeric: true });

function cell<Row>(column: TableColumn<Row>, row: Row): HTMLElement {
  const value = column.value(row);
  if (value === undefined) return el("td");
  if (typeof value === "string")
    return Object.assign(el("td", column.wide ? "text wide" : "text", value), { title: value });
  const figure = el("td", value ? "" : "zero", (column.format ?? count)(value));
  figure.dataset.value = String(value);
  if (column.share) figure.style.setProperty("--share", `${Math.min(column.share(row), 1) * 100}%`);
  return figure;
}

/** What is not known comes last either way. */
function sorted<Row>(rows: Row[], by: TableColumn<Row> | undefined, rising: boolean): Row[] {
  const valued = rows.map((row) => ({ row, value: by?.value(row) }));
  valued.sort(({ value: a }, { value: b }) => {
    if (a === undefined || b === undefined)
      return Number(a === undefined) - Number(b === undefined);
    const order = typeof a === "number" ? a - Number(b) : alphabet.compare(a, String(b));
    return rising ? order : -order;
  });
  return valued.map(({ row }) => row);
}

function head<Row>({ name, columns, rows }: Table<Row>, again: () => void): [HTMLElement, Row[]] {
  const order = orders.get(name);
  const chosen = columns.find(({ title }) => title === order?.title);
  const by = chosen ?? columns.find(({ share }) => share);
  const rising = Boolean(chosen && order?.rising);
  const titles = columns.map((column) => {
    const textual = typeof column.value(rows[0]) === "string";
    const sort = (): void => {
      orders.set(name, { title: column.title, rising: column === by ? !rising : textual });
      again();
    };
    const title = el("th", textual ? "text" : "", button("", sort, column.title));
    if (column === by) title.setAttribute("aria-sort", rising ? "ascending" : "descending");
    return title;
  });
  rove(
    titles.map((title) => title.firstChild as HTMLElement),
    "ArrowLeft",
    "ArrowRight",
  );
  return [el("thead", "", el("tr", "", ...titles)), sorted(rows, by, rising)];
}

function body<Row>(view: View, spec: Table<Row>, rows: Row[]): HTMLElement {
  const { name, columns, details } = spec;
  const holder = el("td");
  const opened = el("tr", "details", Object.assign(holder, { colSpan: columns.length }));
  const open = (index: number): void => {
    opened.previousElementSibling?.setAttribute("aria-expanded", "false");
    opened.remove();
    if (index < 0 || !details) return;
    fill(holder, el("div", "", ...details.of(rows[index])));
    lines[index].after(opened);
    lines[index].setAttribute("aria-expanded", "true");
  };
  const lines = rows.map((row, index) => {
    const line = el("tr", "row", ...columns.map((column) => cell(column, row)));
    const key = `${name} ${details?.key(row) ?? index}`;
    const act = (event: MouseEvent | KeyboardEvent): void => {
      // A row that was open from the start, or that the reader has since left, leads on as well.
      const closes = openKeys.get(name) === key && view.now.range === ledTo;
      openKeys.set(name, closes ? "" : key);
      open(closes ? -1 : index);
      spec.pick?.(row, event.ctrlKey || event.metaKey || event.shiftKey);
      view.goTo(spec.place(row));
      ledTo = view.now.range;
      if (opened.isConnected)
        for (const each of [opened, line]) each.scrollIntoView({ block: "nearest" });
    };
    line.dataset.key = key;
    if (details) line.setAttribute("aria-expanded", "false");
    line.addEventListener("click", act);
    line.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      act(event);
    });
    return line;
  });
  let ledTo = view.now.range;
  const element = el("tbody", "", ...lines);
  const openKey = openKeys.get(name);
  rove(lines);
  open(
    openKey === undefined && details?.openFirst
      ? 0
      : lines.findIndex((line) => line.dataset.key === openKey),
  );
  return element;
}

/** Nothing if there are no rows. */
export function table<Row>(view: View, spec: Table<Row>): Child {
  if (!spec.rows.length) return false;
  const element = el("table");
  let limit = spec.rowsAtFirst ?? ROWS_AT_FIRST;
  const show = (): void => {
    const [titles, rows] = head(spec, () => keepingFocus(element, show));
    const showMore = (): void => {
      const next = limit;
      limit *= 5;
      show();
      element.querySelectorAll<HTMLElement>(":scope > tbody > .row")[next].focus();
    };
    const more = button("link", showMore, `Show more of the ${count(rows.length)}`);
    fill(
      element,
      titles,
      body(view, spec, rows.slice(0, limit)),
      rows.length > limit && el("caption", "", more),
    );
  };
  element.dataset.name = spec.name;
  show();
  return element;
}
