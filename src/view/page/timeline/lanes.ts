// Which lanes there are, and in what order.

import { append, Model, Thread } from "../data/model";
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
const DETAILS = { span: "spans", mark: "marks", hold: "holds", call: "calls" };

export interface Lane {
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
  return { kind, name, note: "", top: 0, height: HEIGHTS[kind] ?? SLICE_HEIGHT, ...more };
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
  const busiest = [...model.threads.values()].sort(
    (a, b) => Number(b.traced) - Number(a.traced) || b.run_ns - a.run_ns,
  );
  for (const thread of busiest) {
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
    const { model, stall, now } = this.view;
    const chain = new Set(
      stall ? [stall.thread, ...stall.chain.flatMap((link) => [link.thread, link.rival])] : [],
    );
    const found = new Set(
      this.groups.flatMap((each) => each.threads).filter((one) => this.view.finds(one)),
    );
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
        (thread) => !chain.has(thread.index) && (!found.size || found.has(thread)),
      );
      const searched = found.size > 0 && threads.length > 0;
      this.add(each, threads, !searched && each.folded !== now.flipped.includes(each.key));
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

  /** The lanes that show between two heights. */
  between(top: number, bottom: number): Lane[] {
    return this.lanes.filter((each) => each.top + each.height > top && each.top <= bottom);
  }
}
