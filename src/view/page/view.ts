// What the reader is looking at. Every part of the page follows this, and so does the URL.

import { findMatches, isOfThreads, Match } from "./data/matches";
import { Link, Model, Place, Scope, Stall } from "./data/model";
import { Range } from "./data/track";
import { readTheme, Theme } from "./theme";

const LEAST_WINDOW_NS = 50;
/** Browsers refuse a page that rewrites its address too often. */
const SAVE_DELAY_MS = 300;

export interface Choices {
  /** The time across the timeline. */
  window: Range;
  /** The selection, which the panels sum: this range, or else all; these threads, or else all. */
  range: Range | undefined;
  threads: number[];
  /** What they sum instead, so that going to one of their rows leaves the other rows there. */
  summed: Range | undefined;
  /** The key of the lane that the selection was made in, and that the arrow keys move from. */
  lane: string;
  /** The stall's place in the list, and that of the selected link in its chain, from 1; or 0. */
  stall: number;
  link: number;
  tab: string;
  search: string;
  /** Which of the things that the text matches is meant. */
  match: number;
  wall: boolean;
  calls: boolean;
  inverted: boolean;
  /** The kind of track that the histogram is of. */
  latency: string;
  /** What the rows of Threads, Heap and Cache are of; the first choice if it is not one of them. */
  by: string;
  /** Groups of lanes that are folded or unfolded, against their default. */
  flipped: string[];
  scroll: number;
  /** "light", "dark", or "" for the system's. */
  scheme: string;
}

type Choice = keyof Choices;

export class View {
  now: Choices;
  theme: Theme;
  /** Brings a place's lane into sight; the timeline sets this. */
  reveal: (place: Place) => void = () => undefined;
  private found?: { sought: string; matches: Match[] };
  private readonly watchers: { choices: Choice[]; follow: () => void }[] = [];
  private readonly changed = new Set<Choice>();
  private saving = 0;

  constructor(readonly model: Model) {
    this.now = this.fromFragment();
    this.theme = this.applyScheme();
    addEventListener("hashchange", () => this.set(this.fromFragment()));
    addEventListener("blur", () => this.save()); // the reader may be off to copy the address
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
      this.set({ scheme: this.now.scheme }),
    );
  }

  get stall(): Stall | undefined {
    return this.model.manifest.stalls[this.now.stall - 1];
  }

  get link(): Link | undefined {
    return this.stall?.chain[this.now.link - 1];
  }

  get scope(): Scope {
    const { begin, end } = this.now.summed ?? this.now.range ?? this.model.whole;
    return { begin, end, threads: this.now.threads };
  }

  get matches(): Match[] {
    const { search, threads } = this.now;
    const sought = JSON.stringify([search, threads]);
    if (this.found?.sought !== sought)
      this.found = { sought, matches: findMatches(this.model, search, threads) };
    return this.found.matches;
  }

  get match(): Match | undefined {
    return this.matches[this.now.match] ?? this.matches[0];
  }

  /** The keys of what a search keeps among things of one sort; nothing if it is for another. */
  sought(noun: string): Set<number> | undefined {
    const { match } = this;
    if (!match) return undefined;
    if (noun === "thread") return isOfThreads(match) ? match.keys : undefined;
    if (match.noun === noun) return match.keys;
    return match.exact ? undefined : this.matches.find((other) => other.noun === noun)?.keys;
  }

  /** Whether the search, if there is one, leaves a thing in. */
  keeps(noun: string): (key: number) => boolean {
    const sought = this.sought(noun);
    return (key) => sought?.has(key) ?? true;
  }

  /** Calls `follow` at the beginning, and in each frame in which one of the choices was set. */
  watch(choices: Choice[], follow: () => void): void {
    this.watchers.push({ choices, follow });
  }

  begin(): void {
    this.changed.clear();
    for (const { follow } of this.watchers) follow();
    this.saveSoon();
  }

  set(change: Partial<Choices>): void {
    if (!this.changed.size) requestAnimationFrame(() => this.announce());
    if ("range" in change) change = { summed: undefined, link: 0, ...change };
    if ("search" in change) change = { match: 0, ...change };
    Object.assign(this.now, change);
    if (change.window) this.now.window = this.bounded(change.window);
    for (const choice of Object.keys(change)) this.changed.add(choice as Choice);
  }

  /** Fills the timeline with a range, and a margin. */
  zoomTo(range: Range, marginShare = 0.2): void {
    const margin = (range.end - range.begin) * marginShare;
    this.set({ window: { begin: range.begin - margin, end: range.end + margin } });
  }

  /** Selects a place, and leaves the panels as they are. A moment becomes one nanosecond. */
  select(place: Range): void {
    const begin = Math.min(place.begin, this.model.whole.end - 1);
    const summed = this.now.summed ?? this.now.range ?? this.model.whole;
    this.set({ range: { begin, end: Math.max(place.end, begin + 1) }, summed });
  }

  /** Selects a place and brings it into sight, in a window of at most `around` for a moment. */
  goTo(place: Place | undefined, around = Infinity): void {
    if (!place) return;
    const { window } = this.now;
    const margin = Math.min(window.end - window.begin, this.model.whole.end / 10, around) / 2;
    this.select(place);
    if (place.end > place.begin) this.zoomTo(place);
    else this.set({ window: { begin: place.begin - margin, end: place.end + margin } });
    this.reveal(place);
  }

  /** Stretches the window by a factor, keeping one moment where it is. */
  zoomAbout(time: number, wanted: number): void {
    const { begin, end } = this.now.window;
    const factor = Math.max(wanted, LEAST_WINDOW_NS / (end - begin));
    const stretched = (edge: number): number => time + (edge - time) * factor;
    this.set({ window: { begin: stretched(begin), end: stretched(end) } });
  }

  showStall(place: number): void {
    this.set({ stall: place, tab: "why", scroll: 0, lane: "" });
    const stall = this.stall;
    if (!stall) return;
    this.set({ range: { begin: stall.begin, end: stall.end } });
    this.zoomTo(stall);
  }

  /** Selects these threads alone or, `adding`, as well. Doing it again undoes it. */
  pickThreads(picked: number[], adding: boolean): void {
    const others = this.now.threads.filter((thread) => !picked.includes(thread));
    const already = this.now.threads.length - others.length === picked.length;
    if (adding) this.set({ threads: already ? others : [...others, ...picked] });
    else this.set({ threads: already && !others.length ? [] : picked });
  }

  private bounded(window: Range): Range {
    const whole = this.model.whole.end;
    const length = Math.min(Math.max(window.end - window.begin, LEAST_WINDOW_NS), whole);
    const begin = Math.min(Math.max((window.begin + window.end - length) / 2, 0), whole - length);
    return { begin, end: begin + length };
  }

  private applyScheme(): Theme {
    const dark = matchMedia("(prefers-color-scheme: dark)").matches;
    document.documentElement.dataset.scheme = this.now.scheme || (dark ? "dark" : "light");
    return readTheme();
  }

  private announce(): void {
    const changed = new Set(this.changed);
    this.changed.clear();
    if (changed.has("scheme")) this.theme = this.applyScheme();
    for (const { choices, follow } of this.watchers)
      if (choices.some((choice) => changed.has(choice))) follow();
    this.saveSoon();
  }

  private saveSoon(): void {
    clearTimeout(this.saving);
    this.saving = setTimeout(() => this.save(), SAVE_DELAY_MS);
  }

  private save(): void {
    history.replaceState(null, "", this.toFragment());
  }

  private toFragment(): string {
    const { window, range, summed, threads, flipped, scroll, ...plain } = this.now;
    const span = (of?: Range): string =>
      of ? `${Math.round(of.begin)}-${Math.round(of.end)}` : "";
    const values = {
      window: span(window),
      range: span(range),
      summed: span(summed),
      threads: threads.join("."),
      flipped: flipped.join("."),
      scroll: Math.round(scroll),
      ...plain,
    };
    const given = Object.entries(values).filter(([, value]) => value);
    return `#${new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString()}`;
  }

  private fromFragment(): Choices {
    const given = new URLSearchParams(location.hash.slice(1));
    const text = (key: Choice): string => given.get(key) ?? "";
    const list = (key: Choice): string[] => text(key).split(".").filter(Boolean);
    const span = (key: Choice): Range | undefined => {
      const [begin, last] = text(key).split("-").map(Number);
      const end = Math.min(last, this.model.whole.end);
      return begin < end ? { begin, end } : undefined;
    };
    return {
      window: this.bounded(span("window") ?? this.model.whole),
      range: span("range"),
      threads: [...new Set(list("threads").map(Number))].filter((index) =>
        this.model.threads.has(index),
      ),
      summed: span("summed"),
      lane: text("lane"),
      stall: Number(text("stall")) || 0,
      link: Number(text("link")) || 0,
      tab: text("tab"),
      search: text("search"),
      match: Number(text("match")) || 0,
      wall: given.has("wall"),
      calls: given.has("calls"),
      by: text("by"),
      inverted: given.has("inverted"),
      latency: text("latency"),
      flipped: list("flipped"),
      scroll: Number(text("scroll")) || 0,
      scheme: ["light", "dark"].includes(text("scheme")) ? text("scheme") : "",
    };
  }
}
