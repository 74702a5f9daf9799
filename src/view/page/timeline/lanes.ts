// Which lanes there are, and in what order.

import { append, busierFirst, Model, Place, Thread } from "../data/model";
import { Track } from "../data/track";
import { count, valueLabel } from "../format";
import { View } from "../view";

const HEIGHTS: Partial<Record<string, number>> = {
  group: 22,
  cpu: 22,
  thread: 26,
  heap: 40,
  counter: 32,
  irq: 16,
  "irq-rate": 24,
};
const SLICE_HEIGHT = 18;
const MOST_LEVELS = 32;
/** The tracks under a thread's own lane, and what each is called. */
const DETAILS = {
  span: "spans",
  mark: "marks",
  hold: "holds",
  call: "calls",
  syscall: "system calls",
};

export interface Lane {
  /** It stays the same as the lanes are arranged anew. */
  key: string;
  /** "group", "thread", or the kind of its track. */
  kind: string;
  name: string;
  note: string;
  top: number;
  height: number;
  track?: Track;
  /** The thread that it is about. */
  thread?: Thread;
  group?: Group;
}

export interface Group {
  key: string;
  name: string;
  note: string;
  folded: boolean;
  threads: Thread[];
  /** Lanes that come before the threads'. */
  lanes: Lane[];
}

function lane(kind: string, name: string, more: Partial<Lane>): Lane {
  const key = [
    kind,
    more.group?.key ?? more.thread?.index ?? more.track?.owner,
    more.track?.level ?? 0,
  ].join(".");
  return { key, kind, name, note: "", top: 0, height: HEIGHTS[kind] ?? SLICE_HEIGHT, ...more };
}

function group(key: string, name: string, more: Partial<Group>): Group {
  return { key, name, note: "", folded: false, threads: [], lanes: [], ...more };
}

function isDrawn(model: Model, thread: Thread): boolean {
  const kinds = ["thread", "sample", "wait", ...Object.keys(DETAILS)];
  return kinds.some((kind) => model.track(kind, thread.index));
}

function threadLanes(model: Model, thread: Thread): Lane[] {
  const track = model.track("thread", thread.index);
  const note = thread.priority === "normal" ? "" : thread.priority;
  const lanes = [lane("thread", model.threadLabel(thread.index), { thread, track, note })];
  for (const [kind, name] of Object.entries(DETAILS))
    for (const [i, detail] of model.tracks(kind, thread.index).slice(0, MOST_LEVELS).entries())
      lanes.push(lane(kind, i ? "" : name, { thread, track: detail }));
  return lanes;
}

function trackLanes(model: Model, kind: string, name: (owner: number) => string): Lane[] {
  return model.tracks(kind).map((track, i, all) => {
    const repeats = i > 0 && all[i - 1].owner === track.owner;
    const most = model.series.get(track)?.most;
    const note = most === undefined ? "" : `≤ ${valueLabel(kind, most)}`;
    return lane(kind, repeats ? "" : name(track.owner), { track, note });
  });
}

function systemGroups(model: Model): Group[] {
  const named = (id: number): string => model.text(id);
  const cpus = trackLanes(model, "cpu", (cpu) => `CPU ${cpu}`);
  const irqs = [
    ...trackLanes(model, "irq", (cpu) => `on CPU ${cpu}`),
    ...trackLanes(model, "irq-rate", named),
  ];
  const values = [
    ...trackLanes(model, "heap", () => "heap"),
    ...trackLanes(model, "counter", named),
  ];
  return [
    group("cpus", "CPUs", { lanes: cpus, folded: cpus.length > 16 }),
    group("irqs", "Interrupts", { lanes: irqs, folded: irqs.length > 8 }),
    group("values", "Counters", { lanes: values }),
  ];
}

/** A group for each process, the recorded program first and then the busiest. */
function threadGroups(model: Model): Group[] {
  const processes = new Map<number, Thread[]>();
  const kernel = group("kernel", "Kernel threads", {});
  const single = group("single", "Other processes", {});
  const quiet = group("quiet", "Never ran", { folded: true });
  for (const thread of [...model.threads.values()].sort(busierFirst)) {
    if (!isDrawn(model, thread)) continue;
    const unchanging = model.track("thread", thread.index)?.rows === 1;
    if (unchanging && !thread.run_ns && !thread.traced) quiet.threads.push(thread);
    else if (thread.kernel) kernel.threads.push(thread);
    else append(processes, thread.pid, thread);
  }
  const groups: Group[] = [];
  const recorded = group("recorded", "Recorded processes", {});
  for (const [pid, threads] of processes) {
    const name = model.isFirmware ? "Tasks" : threads[0].process || "Threads";
    const alone = threads[0].traced ? recorded : single;
    if (threads.length === 1 && !alone.threads.length) groups.push(alone);
    if (threads.length === 1) alone.threads.push(threads[0]);
    else
      groups.push(
        group(`p${pid}`, name, { threads, note: pid > 0 && !model.isFirmware ? `pid ${pid}` : "" }),
      );
  }
  for (const each of [recorded, single, kernel, quiet]) each.note = count(each.threads.length);
  return [...groups, kernel, quiet];
}

/** -1 for a place that is of no thread. */
function threadOf({ track, thread }: Place): number {
  const ofSystem = !track || ["cpu", "irq", "irq-rate", "heap", "counter"].includes(track.kind);
  return ofSystem ? (thread ?? -1) : track.owner;
}

/** The threads that its name stands for. */
export function threadsOf({ group: own, thread }: Lane): number[] {
  return (own?.threads ?? (thread ? [thread] : [])).map(({ index }) => index);
}

export class Layout {
  lanes: Lane[] = [];
  height = 0;
  /** Each shown thread's own lane. */
  readonly ofThread = new Map<number, Lane>();
  private readonly groups: Group[];

  constructor(private readonly view: View) {
    this.groups = [...systemGroups(view.model), ...threadGroups(view.model)];
  }

  /** The chain of the chosen stall comes first, so that it is seen together among any number. */
  arrange(): void {
    const { model, stall } = this.view;
    const chain = new Set(
      stall ? [stall.thread, ...stall.chain.flatMap((link) => [link.thread, link.rival])] : [],
    );
    const found = this.view.sought("thread");
    const chained = [...chain].flatMap((index) => model.threads.get(index) ?? []);
    this.lanes = [];
    this.height = 0;
    this.ofThread.clear();
    this.add(
      group("chain", "Chain of causes", {}),
      chained.filter((one) => isDrawn(model, one)),
      false,
    );
    for (const each of this.groups) {
      const threads = each.threads.filter(
        (thread) => !chain.has(thread.index) && (!found || found.has(thread.index)),
      );
      const searched = found !== undefined && threads.length > 0;
      this.add(each, threads, !searched && this.isFolded(each));
    }
  }

  private add(from: Group, threads: Thread[], folded: boolean): void {
    if (!threads.length && !from.lanes.length) return;
    const lanes = [lane("group", from.name, { note: from.note, group: { ...from, folded } })];
    const own = (thread: Thread): Lane[] => threadLanes(this.view.model, thread);
    for (const each of folded ? lanes : lanes.concat(from.lanes, threads.flatMap(own))) {
      each.top = this.height;
      this.height += each.height;
      this.lanes.push(each);
      if (each.kind === "thread" && each.thread) this.ofThread.set(each.thread.index, each);
    }
  }

  /** A place's own lane or else its thread's, unless that is hidden. */
  laneOf(place: Place): Lane | undefined {
    const { track, begin, end } = place;
    const isOwn = ({ track: drawn }: Lane): boolean => {
      if (track?.kind !== "return") return drawn === track;
      if (drawn?.kind !== "call" || drawn.owner !== track.owner) return false;
      const row = drawn.firstFrom(end);
      return drawn.end[row] === end && drawn.begin[row] >= begin;
    };
    return (track && this.lanes.find(isOwn)) ?? this.ofThread.get(threadOf(place));
  }

  groupOf(place: Place): Group | undefined {
    const { track } = place;
    return this.groups.find(
      ({ lanes, threads }) =>
        lanes.some((each) => track && each.track === track) ||
        threads.some(({ index }) => index === threadOf(place)),
    );
  }

  flip({ key }: Group): void {
    const { flipped } = this.view.now;
    const others = flipped.filter((each) => each !== key);
    this.view.set({ flipped: others.length < flipped.length ? others : [...others, key] });
  }

  isFolded(each: Group): boolean {
    return each.folded !== this.view.now.flipped.includes(each.key);
  }

  get cursor(): Lane | undefined {
    const { lane: key } = this.view.now;
    return key ? this.lanes.find((each) => each.key === key) : undefined;
  }

  /** The lanes that show between two heights. */
  between(top: number, bottom: number): Lane[] {
    return this.lanes.filter((each) => each.top + each.height > top && each.top <= bottom);
  }
}
