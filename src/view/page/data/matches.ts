// What a search's text names, and where those things are on the timeline.

import { keyColumn } from "./lengths";
import { busierFirst, FIRST_REAL_THREAD, itemOf, Model, State, Thread } from "./model";
import { Hit, STYLE_MASK, Track } from "./track";

/** Things of one sort that the text names in full, or that have it in their names. */
export interface Match {
  noun: string;
  exact: boolean;
  /** Threads, for those and for processes; locks; or else strings. */
  keys: Set<number>;
  names: string[];
}

/** Each sort of thing, and the kinds of track that it shows in. */
const TRACKS: Record<string, string[]> = {
  thread: ["thread"],
  process: ["thread"],
  span: ["span"],
  mark: ["mark"],
  lock: ["wait", "hold"],
  function: ["call", "sample", "off-cpu"],
  "system call": ["syscall"],
  interrupt: ["irq"],
};

/** Its key, its name, and what else names it when that is typed in full. */
type Thing = [key: number, name: string, ...aliases: string[]];

const things = new Map<string, Thing[]>();

function listThings(model: Model, noun: string): Thing[] {
  const threads = [...model.threads.values()]
    .filter(({ index }) => index >= FIRST_REAL_THREAD)
    .sort(busierFirst);
  const aliases = ({ name, tid }: Thread): string[] => [
    name,
    `${tid}`,
    `${name} ${tid}`,
    `${name} [${tid}]`,
  ];
  if (noun === "thread")
    return threads.map((one) => [one.index, model.threadLabel(one.index), ...aliases(one)]);
  if (noun === "process") return threads.map((one) => [one.index, one.process, `pid ${one.pid}`]);
  if (noun === "lock") return model.manifest.locks.map((lock, key) => [key, lock.name]);
  const bare = new Map<number, number>();
  for (const track of model.tracks(TRACKS[noun][0]))
    for (const name of track.column("name")) bare.set(name, name);
  if (noun === "function")
    model.stacks.name.forEach((name, stack) => stack && bare.set(name, model.stacks.bare[stack]));
  return [...bare].map(([name, short]) => [name, model.text(name), model.text(short)]);
}

export function isOfThreads({ noun }: Match): boolean {
  return TRACKS[noun][0] === "thread";
}

/** The best come first: whole names, and then what is in the selected threads. */
export function findMatches(model: Model, text: string, selected: number[]): Match[] {
  const wanted = text.trim().toLowerCase();
  const matches = Object.keys(wanted ? TRACKS : {}).flatMap((noun) => {
    const all = itemOf(things, noun, () => listThings(model, noun));
    const named = (thing: Thing): boolean =>
      thing.some((name) => typeof name === "string" && name.toLowerCase() === wanted);
    const [exact, partial] = [
      all.filter(named),
      all.filter(([, name]) => name.toLowerCase().includes(wanted)),
    ];
    return [exact, partial.every(named) ? [] : partial].map((found) => ({
      noun,
      exact: found === exact,
      keys: new Set(found.map(([key]) => key)),
      names: [...new Set(found.map(([, name]) => name))],
    }));
  });
  const elsewhere = (match: Match): boolean =>
    isOfThreads(match) && selected.length > 0 && !selected.some((one) => match.keys.has(one));
  const rank = (match: Match): number => (match.exact ? 0 : elsewhere(match) ? 2 : 1);
  // A process of one thread has that thread's name, and is not another thing to find.
  const repeats = ({ noun, exact, keys }: Match): boolean =>
    noun === "process" &&
    matches.some(
      (other) =>
        other.noun === "thread" &&
        other.exact === exact &&
        [...keys].every((key) => other.keys.has(key)),
    );
  return matches
    .filter((match) => match.keys.size && !repeats(match))
    .sort((a, b) => rank(a) - rank(b));
}

/** The rows in which a match shows, in order of time and then of track. */
export class Occurrences {
  /** Whether they are only those of the selected threads. */
  readonly keptToSelection: boolean;
  private readonly tests = new Map<Track, (row: number) => boolean>();

  /** A thread that is asked for by name is found even while another is selected. */
  constructor(model: Model, match: Match, selected: number[]) {
    const { noun, keys } = match;
    const among = selected.filter((thread) => !isOfThreads(match) || keys.has(thread));
    const scope = {
      ...model.whole,
      threads: among.length || !isOfThreads(match) ? among : [...keys],
    };
    this.keptToSelection = among.length > 0 && noun !== "interrupt";
    const through = model.stacksThrough(
      (stack) => noun === "function" && keys.has(model.stacks.name[stack]),
    );
    // Without switches, samples are all that shows of a thread.
    const kinds = isOfThreads(match) && !model.tracks("thread").length ? ["sample"] : TRACKS[noun];
    for (const track of kinds.flatMap((kind) => model.tracksIn(kind, scope))) {
      const [stacks, own] = [track.column("stack"), track.column(keyColumn(track.kind))];
      const runs = (row: number): boolean =>
        (track.style[row] & STYLE_MASK) === State.Running && track.end[row] > track.begin[row];
      if (isOfThreads(match)) this.tests.set(track, track.kind === "thread" ? runs : () => true);
      else if (noun === "function" && track.kind !== "call")
        this.tests.set(track, (row) => through[stacks[row]] > 0);
      else this.tests.set(track, (row) => keys.has(own[row]));
    }
  }

  /** How many there are, in all or up to one of them. */
  count(upTo?: Hit): number {
    let count = 0;
    for (const [track, test] of this.tests)
      for (let row = 0; row < track.rows; row++) {
        if (upTo && this.order({ track, row }, upTo) > 0) break;
        if (test(row)) count++;
      }
    return count;
  }

  /** The first after a time or another of them or, with `way` -1, the last before it. */
  next(from: Hit | number, way: number): Hit | undefined {
    const time = typeof from === "number" ? from : from.track.begin[from.row];
    let best: Hit | undefined;
    for (const [track, test] of this.tests) {
      const [first, stop] = track.within({ begin: time, end: time });
      for (let row = way > 0 ? first : stop - 1; row >= 0 && row < track.rows; row += way) {
        const hit = { track, row };
        if (best && this.order(hit, best) * way > 0) break;
        const beyond = typeof from === "number" ? track.begin[row] - time : this.order(hit, from);
        if (beyond * way > 0 && test(row)) best = hit;
      }
    }
    return best;
  }

  private order({ track, row }: Hit, other: Hit): number {
    return (
      track.begin[row] - other.track.begin[other.row] ||
      track.owner - other.track.owner ||
      track.level - other.track.level ||
      track.kind.localeCompare(other.track.kind) ||
      row - other.row
    );
  }
}
