// The box that has the selected range as the commands' options, and goes to a time that is typed.

import { Range } from "./data/track";
import { byId, fill } from "./dom";
import { rangeOptions, seconds } from "./format";
import { View } from "./view";

const UNITS: Partial<Record<string, number>> = {
  ns: 1,
  us: 1e3,
  µs: 1e3,
  μs: 1e3,
  ms: 1e6,
  s: 1e9,
  m: 6e10,
  min: 6e10,
  h: 3.6e12,
};
/** The page writes a moment with spaces between its nine decimals. */
const TIME = /(\d+\.\d{3} \d{3} \d{3}(?![\d.])|\d+\.?\d*|\.\d+)(?: *(ns|[uµμm]?s|min|m|h))?/g;
/** What may be left when each time is replaced by T. */
const FORMS = /^(at )?T$|^T ?(-|–|to| ) ?T$|^--from[ =]T( --to[ =]T)?$|^--to[ =]T$/;
/** The window around a moment is at most so many times its last digit. */
const WINDOW_DIGITS = 100;

interface Typed extends Range {
  /** What the last digit stands for. */
  grain: number;
}

/** In the trace's time. A bare number has the unit of the one after it, or else is seconds. */
function parse(text: string, whole: Range): Typed | undefined {
  const plain = text.trim().toLowerCase().replace(/\s+/g, " ").replace("..", " - ");
  const form = plain.replace(TIME, "T").replace(/ +/g, " ");
  if (!FORMS.test(form)) return undefined;
  const found = [...plain.matchAll(TIME)];
  const usual = form.startsWith("--") ? undefined : found[found.length - 1][2];
  const times = found.map(([, spaced, name]) => {
    const [digits, unit] = [spaced.replace(/ /g, ""), UNITS[name ?? usual] ?? 1e9];
    return {
      ns: Math.round(Number(digits) * unit),
      grain: unit / 10 ** (digits.split(".")[1] ?? "").length,
    };
  });
  const [first, last] = [times[0], times[times.length - 1]];
  return {
    begin: form.startsWith("--to") ? whole.begin : first.ns,
    end: /^--from[ =]T$/.test(form) ? whole.end : last.ns,
    grain: first.grain,
  };
}

/** Returns what is wrong with the text, or "". */
function goToTyped(view: View, text: string): string {
  const { offset } = view.model.manifest;
  const whole = { begin: offset, end: offset + view.model.whole.end };
  const typed = parse(text, whole);
  if (!typed) return "Write it like 1.5s, 250ms, 1s-2s or --from 1s --to 2s.";
  if (typed.begin > whole.end || typed.end < whole.begin)
    return `This page runs from ${seconds(whole.begin)} to ${seconds(whole.end)}.`;
  if (typed.begin > typed.end) return "That range ends before it begins.";
  const range = {
    begin: Math.max(typed.begin, whole.begin) - offset,
    end: Math.min(typed.end, whole.end) - offset,
  };
  if (range.begin === range.end) {
    view.goTo(range, Math.max(typed.grain, 1) * WINDOW_DIGITS);
  } else {
    view.set({ range, lane: "" });
    view.zoomTo(range);
  }
  return "";
}

export function followTimeBox(view: View): void {
  const [box, fault] = [byId("time") as HTMLInputElement, byId("time-fault")];
  const say = (text: string): void => {
    fill(fault, text);
    fault.hidden = !text;
    box.setAttribute("aria-invalid", String(text !== ""));
  };
  const showRange = (): void => {
    const [{ range }, { offset }] = [view.now, view.model.manifest];
    const isMoment = range && range.end - range.begin <= 1;
    box.value = isMoment ? seconds(offset + range.begin) : range ? rangeOptions(range, offset) : "";
    say("");
  };
  view.watch(["range"], showRange);
  box.addEventListener("focus", () => box.select());
  box.addEventListener("blur", showRange);
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    const wrong = event.key === "Enter" && box.value.trim() ? goToTyped(view, box.value) : "";
    say(wrong);
    if (!wrong) byId("lanes").focus();
  });
}
