// What the reader is looking at. Every part of the page follows this, and so does the URL.

import { Model, Stall, Thread } from "./data/model";
import { Range, Track } from "./data/track";
import { readTheme, Theme } from "./theme";

const LEAST_WINDOW_NS = 50;
/** Browsers refuse a page that rewrites its address too often. */
const SAVE_DELAY_MS = 300;

export interface Choices {
  /** The time across the timeline. */
  window: Range;
  /** What the panels sum: this range, or else all; these threads, or else all. */
  range: Range | undefined;
  threads: number[];
  /** The stall's place in the list, from 1; or 0. */
  stall: number;
  tab: string;
  search: string;
  wall: boolean;
  inverted: boolean;
  /** The kind of track that the histogram is of. */
  latency: string;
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
  /** Scrolls a track's lane into sight; the timeline sets this. */
  reveal: (track: Track) => void = () => undefined;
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

  get scope(): Range {
    return this.now.range ?? this.model.whole;
  }

  includes(thread: number): boolean {
    return !this.now.threads.length || this.now.threads.includes(thread);
  }

  matches(text: string): boolean {
    return text.toLowerCase().includes(this.now.search.toLowerCase());
  }

  /** Whether a search is under way, and is for this thread. */
  finds(thread: Thread): boolean {
    const { search } = this.now;
    const named = this.matches(thread.name) || this.matches(thread.process);
    return search !== "" && (named || search === String(thread.tid));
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
    Object.assign(this.now, change);
    if (change.window) this.now.window = this.bounded(change.window);
    for (const choice of Object.keys(change)) this.changed.add(choice as Choice);
  }

  /** Fills the timeline with a range, and a margin. */
  zoomTo(range: Range): void {
    const margin = (range.end - range.begin) * 0.2;
    this.set({ window: { begin: range.begin - margin, end: range.end + margin } });
  }

  /** Stretches the window by a factor, keeping one moment where it is. */
  zoomAbout(time: number, wanted: number): void {
    const { begin, end } = this.now.window;
    const factor = Math.max(wanted, LEAST_WINDOW_NS / (end - begin));
    const stretched = (edge: number): number => time + (edge - time) * factor;
    this.set({ window: { begin: stretched(begin), end: stretched(end) } });
  }

  showStall(place: number): void {
    this.set({ stall: place, tab: "why", scroll: 0 });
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
    const { window, range, threads, flipped, scroll, ...plain } = this.now;
    const span = (of?: Range): string =>
      of ? `${Math.round(of.begin)}-${Math.round(of.end)}` : "";
    const values = {
      window: span(window),
      range: span(range),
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
      threads: list("threads")
        .map(Number)
        .filter((index) => this.model.threads.has(index)),
      stall: Number(text("stall")) || 0,
      tab: text("tab"),
      search: text("search"),
      wall: given.has("wall"),
      inverted: given.has("inverted"),
      latency: text("latency"),
      flipped: list("flipped"),
      scroll: Number(text("scroll")) || 0,
      scheme: ["light", "dark"].includes(text("scheme")) ? text("scheme") : "",
    };
  }
}
