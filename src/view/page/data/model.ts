// The trace as src/view/ describes it. Names are already escaped to one printable line.

import { Series } from "./series";
import { Range, Track, TrackEntry } from "./track";
import { Column, ColumnPlace, readColumn, unpack } from "./unpack";

/** A thread row's style is an `enum thread_state`; a CPU row's says the same of the CPU. */
export const State = { Unknown: 0, Running: 1, Ready: 2, Sleeping: 3, Blocked: 4, Stopped: 5 };
/** `enum row_flag` */
export const Flag = { Switched: 8, Iowait: 16, WokenFromIrq: 32 };
/** A span that missed its deadline, or a wait for a lock that a thread can hold. */
export const STYLE_NOTABLE = 1;
export const FIRST_REAL_THREAD = 2;

export interface Thread {
  index: number;
  name: string;
  tid: number;
  pid: number;
  process: string;
  priority: string;
  traced: boolean;
  kernel: boolean;
  run_ns: number;
  /** Whether stacks were taken of it, so that its unseen waits count as wall-clock time. */
  profiled: boolean;
}

export interface Link extends Range {
  thread: number;
  /** The thread that ran instead, or 0. */
  rival: number;
  text: string;
  /** How it leads to the next link. */
  lead: string;
}

export interface Stall extends Range {
  thread: number;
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
  findings: Partial<Record<string, { list: { title: string }[] }>>;
  filters: [option: string, value: string][];
  stacks: Table;
  tracks: TrackEntry[];
}

/** Stacks form a tree; each has its innermost frame, whose names index the strings. */
export type Stacks = Record<"caller" | "name" | "module" | "file" | "line" | "kernel", Column>;

export class Model {
  readonly whole: Range;
  readonly stacks: Stacks;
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
    const { rows, columns } = manifest.stacks;
    const read = (name: string): Column => readColumn(bytes, rows, columns[name]);
    this.stacks = {
      caller: read("caller"),
      name: read("name"),
      module: read("module"),
      file: read("file"),
      line: read("line"),
      kernel: read("kernel"),
    };
    manifest.tracks.sort((a, b) => a.owner - b.owner || a.level - b.level);
    for (const entry of manifest.tracks) {
      const track = new Track(bytes, entry);
      append(this.byKind, entry.kind, track);
      append(this.byOwner, `${entry.kind} ${entry.owner}`, track);
      if (["heap", "counter", "irq-rate"].includes(entry.kind))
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

export function append<Key, Item>(lists: Map<Key, Item[]>, key: Key, item: Item): void {
  const list = lists.get(key);
  if (list) list.push(item);
  else lists.set(key, [item]);
}

export async function loadModel(): Promise<Model> {
  const { bytes, manifest } = await unpack();
  return new Model(manifest as Manifest, bytes);
}
