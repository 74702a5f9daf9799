// The words for a panel that has nothing to show. They advise only what can help.

import { Model, Scope } from "../data/model";
import { button, Child, el } from "../dom";
import { seconds } from "../format";
import { View } from "../view";

/** The classes that only the preload library records, on Linux. */
const PRELOADED = ["waits", "locks", "heap", "calls", "races", "accesses", "cache"];
/** Those that the probe can record, and their names in stint_probe.h. */
const PROBED: Partial<Record<string, string>> = {
  switches: "STINT_PROBE_SWITCHES",
  irqs: "STINT_PROBE_IRQS",
  stacks: "STINT_PROBE_SAMPLES",
  waits: "STINT_PROBE_WAITS",
  locks: "STINT_PROBE_LOCKS",
  calls: "STINT_PROBE_CALLS",
};

export function notice(title: string, ...children: Child[]): HTMLElement {
  return el("div", "notice", el("b", "", title), el("p", "", ...children));
}

export function remark(text: string): HTMLElement {
  return el("p", "remark", text);
}

/** The notices of a command, which are clauses. */
export function notes(clauses: string[]): HTMLElement[] {
  return clauses.map((clause) => remark(`Note: ${clause}.`));
}

/** The options that the page was made with, or "". */
export function pageFilters({ manifest }: Model): string {
  const { filters, offset, duration, ends_early: endsEarly } = manifest;
  const quoted = (value: string): string =>
    /^[\w.:/+-]+$/.test(value) ? value : `'${value.replace(/'/g, "'\\''")}'`;
  return [
    offset && `--from ${seconds(offset)}`,
    endsEarly && `--to ${seconds(offset + duration)}`,
    ...filters.map(([option, value]) => `${option} ${quoted(value)}`),
  ]
    .filter(Boolean)
    .join(" ");
}

export function wholeName(model: Model): string {
  return model.manifest.offset || model.manifest.ends_early ? "page" : "trace";
}

/** A line for each program that the preload library did not see. */
export function unseenRemarks(model: Model): HTMLElement[] {
  return model.manifest.unseen.map(remark);
}

function howToRecord(model: Model, events: string): Child[] {
  const source = model.manifest.facts.source ?? "";
  const probed = PROBED[events];
  if (model.isFirmware || source === "gdb") {
    if (!probed) return ["They can be recorded only on Linux."];
    const how = model.isFirmware
      ? "Add "
      : "A debug stub cannot see them. Link in the probe, with ";
    return [how, el("code", "", probed), " in ", el("code", "", "stint_probe_config.events")];
  }
  const how = source.endsWith(" text") ? `It was imported from ${source}. Record` : "Record";
  const rebuilt = ["races", "cache"].includes(events);
  return [
    `${how} them with `,
    el("code", "", `stint record -e +${events} -- COMMAND`),
    rebuilt && ", of a program built with ",
    rebuilt && el("code", "", "stint cc"),
  ];
}

/** Says that the page has none of a class of events, and why. */
export function missing({ model }: View, events: string, what: string): HTMLElement {
  if (!model.has(events))
    return notice(`This trace has no ${what}.`, ...howToRecord(model, events));
  const { unseen, lost } = model.manifest;
  const filters = pageFilters(model);
  if (PRELOADED.includes(events) && unseen.length)
    return notice(`No ${what} were seen.`, unseen.join("\n"));
  if (filters)
    return notice(`No ${what} in this page.`, "It was made with ", el("code", "", filters));
  if (lost)
    return notice(`No ${what} were seen.`, "They were being recorded, but events were lost.");
  return notice(`No ${what}.`, "They were being recorded, but there were none.");
}

export function noStacks(view: View): HTMLElement {
  const events = view.model.has("calls") && !view.model.has("stacks") ? "calls" : "stacks";
  return missing(view, events, events);
}

/** Says that the selection has none, and offers the least change after which `has` finds some. */
export function nothingHere(view: View, what: string, has: (scope: Scope) => boolean): HTMLElement {
  const { scope, model, now } = view;
  const allTime = { summed: now.summed && model.whole, range: now.summed && now.range };
  const isPart = scope.end - scope.begin < model.whole.end;
  const ways = [
    { can: now.search !== "", scope, label: "Clear the search", change: { search: "" } },
    {
      can: isPart,
      scope: { ...scope, ...model.whole },
      label: `Sum the whole ${wholeName(model)}`,
      change: allTime,
    },
    {
      can: now.threads.length > 0,
      scope: { ...scope, threads: [] },
      label: "Sum all threads",
      change: { threads: [] },
    },
    {
      can: isPart && now.threads.length > 0,
      scope: { ...model.whole, threads: [] },
      label: `Sum all threads in the whole ${wholeName(model)}`,
      change: { ...allTime, threads: [] },
    },
  ];
  const way = ways.find((each) => each.can && has(each.scope));
  if (!way) return notice(`No ${what} in this page.`);
  return notice(
    `No ${what} in the selection.`,
    button("link", () => view.set(way.change), way.label),
  );
}
