// The trace as src/view/ describes it. Names are already escaped to one printable line.

import { heldChanges, Series } from "./series";
import { Range, Track, TrackEntry } from "./track";
import { Column, ColumnPlace, readColumn, unpack } from "./unpack";

/** A thread row's style is an `enum thread_state`; a CPU row's says the same of the CPU. */
export const State = { Unknown: 0, Running: 1, Ready: 2, Sleeping: 3, Blocked: 4, Stopped: 5 };
/** `enum row_flag` */
export const Flag = { Switched: 8, Iowait: 16, WokenFromIrq: 32 };
/** See track.h. */
export const STYLE_NOTABLE = 1;
export const FIRST_REAL_THREAD = 2;

export interface Thread {
  index: number;
  name: string;
  tid: number;
  pid: number;
  /** Its process's name, and the index of that one's main thread. */
  process: string;
  leader: number;
  priority: string;
  traced: boolean;
  kernel: boolean;
  run_ns: number;
  /** Whether stacks were taken of it, so that its unseen waits count as wall-clock time. */
  profiled: boolean;
}

/** What a panel sums: a range, and these threads or, if there are none, all. */
export interface Scope extends Range {
  threads: number[];
}

/** A stretch or a moment on the timeline, in the lane of a track or else of a thread. */
export interface Place extends Range {
  track?: Track;
  thread?: number;
}

export interface Link extends Range {
  thread: number;
  /** How much of its range it accounts for, and which parts; of very many, only some. */
  total: number;
  pieces: Range[];
  /** The thread that ran instead, or 0. */
  rival: number;
  text: string;
  /** How it leads to the next link. */
  lead: string;
}

export interface Stall extends Range {
  thread: number;
  /** "at 1.225 s" */
  when: string;
  length: number;
  cause: string;
  culprit: string;
  /** How many there are of its kind, if it is the worst of them; else 0. */
  count: number;
  headline: string;
  symptom: string;
  split: string;
  remedy: string;
  chain: Link[];
}

export interface Lock {
  name: string;
  type: string;
  process: string;
  /** How many locks have the name. */
  instances: number;
  /** Whether waiting for it is waiting for work, and not contention. */
  for_work: boolean;
}

/** The first of `count` that are alike. Each part is a line, with a stack under it or 0. */
export interface Finding {
  title: string;
  detail: string;
  thread: number;
  time: number;
  count: number;
  parts: { text: string; stack: number }[];
}

interface Table {
  rows: number;
  columns: Partial<Record<string, ColumnPlace>>;
}

export interface Manifest {
  file: string;
  duration: number;
  /** How far into the trace the page starts. */
  offset: number;
  ends_early: boolean;
  cpus: number;
  exact: boolean;
  cut: boolean;
  lost: number;
  /** Switches that must have happened, though the kernel reported neither them nor a loss. */
  missed: number;
  /** The classes that were recorded, with commas between. */
  events: string;
  /** What the samples' weights count: "time", "page-faults"... */
  counter: string;
  facts: Partial<Record<string, string>>;
  notices: string[];
  /** Where the lines of text are that columns refer to, and their size. */
  strings: [offset: number, size: number];
  states: string[];
  threads: Thread[];
  locks: Lock[];
  stalls: Stall[];
  stall_count: number;
  /** What the trace lacks for a full explanation of stalls. */
  lacks: string[];
  /** What keeps the list of stalls from being an all-clear, or "". */
  doubt: string;
  /** A line for each program that ran without the preload library. */
  unseen: string[];
  /** By panel; a list has only the first of very many. */
  findings: Partial<Record<string, { list: Finding[]; count: number }>>;
  /** Whether the time of exact calls leaves out their waits. */
  calls_on_cpu: boolean;
  /** The functions that were to be traced, and could not be. */
  untraced: [name: string, reason: string][];
  /** By class of events, what the checkers could not see. */
  unchecked: Record<"races" | "accesses" | "cache", string[]>;
  /** The caches that were simulated, and whether there is a last level. */
  cache: { shapes: string; has_last: boolean };
  /** These are the constants of analysis/histogram.h and analysis/heap.h. */
  percentile_steps: number;
  heap: {
    notices: string[];
    steps: number;
    parts: number;
    least_rises: number;
    short_life: number;
  };
  filters: [option: string, value: string][];
  stacks: Table;
  origins: Table;
  tracks: TrackEntry[];
}

/** Stacks form a tree; each has its innermost frame, whose names index the strings. */
const STACK_COLUMNS = ["caller", "name", "bare", "module", "file", "line", "kernel"] as const;
/** Where heap blocks come from. `site` is a number for the whole stack, of which `stack` is the
 * program's own part. */
const ORIGIN_COLUMNS = ["thread", "site", "stack"] as const;

function readTable<Name extends string>(
  bytes: Uint8Array,
  { rows, columns }: Table,
  names: readonly Name[],
): Record<Name, Column> {
  const read = names.map((name) => [name, readColumn(bytes, rows, columns[name])]);
  return Object.fromEntries(read) as Record<Name, Column>;
}

export class Model {
  readonly whole: Range;
  readonly stacks: Record<(typeof STACK_COLUMNS)[number], Column>;
  readonly origins: Record<(typeof ORIGIN_COLUMNS)[number], Column>;
  readonly threads: Map<number, Thread>;
  readonly series = new Map<Track, Series>();
  readonly strings: string[];
  private readonly byName = new Map<string, Thread[]>();
  private readonly byKind = new Map<string, Track[]>();
  private readonly byOwner = new Map<string, Track[]>();

  constructor(
    readonly manifest: Manifest,
    bytes: Uint8Array,
  ) {
    this.whole = { begin: 0, end: Math.max(manifest.duration, 1) };
    const [offset, size] = manifest.strings;
    this.strings = new TextDecoder().decode(bytes.subarray(offset, offset + size)).split("\n");
    this.threads = new Map(manifest.threads.map((thread) => [thread.index, thread]));
    for (const thread of manifest.threads) append(this.byName, thread.name, thread);
    this.stacks = readTable(bytes, manifest.stacks, STACK_COLUMNS);
    this.origins = readTable(bytes, manifest.origins, ORIGIN_COLUMNS);
    manifest.tracks.sort((a, b) => a.owner - b.owner || a.level - b.level);
    for (const entry of manifest.tracks) {
      const track = new Track(bytes, entry);
      append(this.byKind, entry.kind, track);
      append(this.byOwner, `${entry.kind} ${entry.owner}`, track);
      if (entry.kind === "heap") this.series.set(track, new Series(track, heldChanges(track)));
      else if (["counter", "irq-rate"].includes(entry.kind))
        this.series.set(track, new Series(track));
    }
  }

  /** All tracks of a kind, or those of one owner by level. */
  tracks(kind: string, owner?: number): Track[] {
    const found =
      owner === undefined ? this.byKind.get(kind) : this.byOwner.get(`${kind} ${owner}`);
    return found ?? [];
  }

  track(kind: string, owner: number): Track | undefined {
    return this.tracks(kind, owner)[0];
  }

  /** The tracks of a kind that a scope has. Interrupts are of no thread, so it has them all. */
  tracksIn(kind: string, { threads }: Scope): Track[] {
    if (!threads.length || kind.startsWith("irq")) return this.tracks(kind);
    return threads.flatMap((thread) => this.tracks(kind, thread));
  }

  threadsIn({ threads }: Scope): number[] {
    return threads.length ? threads : [...this.threads.keys()];
  }

  get isFirmware(): boolean {
    return this.manifest.facts.source === "probe";
  }

  has(events: string): boolean {
    return this.manifest.events.split(",").includes(events);
  }

  text(id: number): string {
    return this.strings[id];
  }

  threadName(index: number): string {
    return this.threads.get(index)?.name ?? "";
  }

  /** The name, with the tid if another thread has that name too. */
  threadLabel(index: number): string {
    const thread = this.threads.get(index);
    const shared = (this.byName.get(this.threadName(index))?.length ?? 0) > 1;
    return thread && shared ? `${thread.name} ${thread.tid}` : this.threadName(index);
  }

  functionAt(stack: number): string {
    return this.text(this.stacks.name[stack]);
  }

  /** What tells one function from another. */
  functionKey(stack: number): number {
    return this.stacks.module[stack] * this.strings.length + this.stacks.name[stack];
  }

  /** What tells one line of source from another. */
  lineKey(stack: number): string {
    return `${this.functionKey(stack)} ${this.stacks.file[stack]} ${this.stacks.line[stack]}`;
  }

  /** A stack and its callers, innermost first. Stack 0 is its own one frame. */
  framesOf(stack: number, most = Infinity): number[] {
    const frames = [stack];
    while (frames.length < most && (stack = this.stacks.caller[stack])) frames.push(stack);
    return frames;
  }

  /** For each stack, whether any of its frames passes a test. */
  stacksThrough(test: (stack: number) => boolean): Uint8Array {
    const { caller } = this.stacks;
    const through = new Uint8Array(caller.length);
    for (let stack = 1; stack < caller.length; stack++)
      through[stack] = through[caller[stack]] || Number(test(stack));
    through[0] = Number(test(0));
    return through;
  }

  /** "flush_log (log.c:41) < main (main.c:9)": at most `most` frames, and none beyond main. */
  chainAt(stack: number, most = 1): string {
    const texts: string[] = [];
    for (const frame of this.framesOf(stack, most)) {
      const name = this.text(this.stacks.bare[frame]);
      texts.push(this.stacks.line[frame] ? `${name} (${this.placeAt(frame)})` : name);
      if (name === "main") break;
    }
    return texts.join(" < ");
  }

  /** The innermost function outside the kernel, which says more than `schedule` does. */
  userFunctionAt(stack: number): string {
    let outer = stack;
    while (outer && this.stacks.kernel[outer]) outer = this.stacks.caller[outer];
    return this.functionAt(outer || stack);
  }

  /** "codec.c:12", or else the module. */
  placeAt(stack: number): string {
    const { file, line, module } = this.stacks;
    const name = this.text(file[stack] || module[stack]);
    return file[stack] && line[stack] ? `${name}:${line[stack]}` : name;
  }
}

/** The recorded program's threads come before all others. */
export function busierFirst(a: Thread, b: Thread): number {
  return Number(b.traced) - Number(a.traced) || b.run_ns - a.run_ns;
}

export function append<Key, Item>(lists: Map<Key, Item[]>, key: Key, item: Item): void {
  itemOf(lists, key, () => []).push(item);
}

/** The item for a key, which is made if it is new. */
export function itemOf<Key, Item>(items: Map<Key, Item>, key: Key, make: () => Item): Item {
  let item = items.get(key);
  if (item === undefined) items.set(key, (item = make()));
  return item;
}

export async function loadModel(): Promise<Model> {
  const { bytes, manifest } = await unpack();
  return new Model(manifest as Manifest, bytes);
}
