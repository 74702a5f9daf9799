// What threads, interrupts and system calls took of a range.

import { Lengths, READY_WAITS, sumLengths, SYSCALLS, Tally } from "./lengths";
import { Flag, itemOf, Model, Scope, State, STYLE_NOTABLE } from "./model";
import { Range, STYLE_MASK, STYLES } from "./track";

export interface Usage {
  /** By state. */
  states: Tally[];
  waits: Lengths;
  switches: number;
}

/** Of some threads together. */
export function sumUsage(model: Model, threads: number[], range: Range): Usage {
  const states = Array.from({ length: STYLES }, () => new Tally(range));
  const usage = { states, waits: new Lengths(range), switches: 0 };
  for (const track of threads.flatMap((thread) => model.tracks("thread", thread))) {
    const waitAt = READY_WAITS.measure(model, track, range);
    track.each(range, (row, length) => {
      const style = track.style[row];
      if (length) states[style & STYLE_MASK]?.add(track, row, length);
      if (style & Flag.Switched && track.end[row] <= range.end) usage.switches++;
      if (waitAt(row) >= 0) usage.waits.add(track, row, length);
    });
  }
  return usage;
}

/** How long a thread is known to have been off the CPU. */
export function timeWaited(model: Model, thread: number, range: Range): number {
  const track = model.track("thread", thread);
  let waited = 0;
  track?.each(range, (row, length) => {
    const state = track.style[row] & STYLE_MASK;
    if (state >= State.Ready && state <= State.Stopped) waited += length;
  });
  return waited;
}

export interface IrqSums {
  name: number;
  count: number;
  time: number;
  /** Its longest, and the longest of the polls' intervals by how many were counted in it. */
  timed: Tally;
  counted: Tally;
}

export function sumIrqs(model: Model, range: Range): IrqSums[] {
  const sums = new Map<number, IrqSums>();
  const of = (name: number): IrqSums =>
    itemOf(sums, name, () => ({
      name,
      count: 0,
      time: 0,
      timed: new Tally(range),
      counted: new Tally(),
    }));
  for (const track of model.tracks("irq")) {
    const [names, resumed, earlier] = ["name", "resumed", "earlier"].map((name) =>
      track.column(name),
    );
    track.each(range, (row, length) => {
      const own = of(names[row]);
      own.count += 1 - resumed[row];
      own.time += length;
      own.timed.add(track, row, earlier[row] + length);
    });
  }
  for (const track of model.tracks("irq-rate")) {
    const counts = track.column("count");
    track.each(range, (row) => {
      if (!counts[row]) return;
      of(track.owner).count += counts[row];
      of(track.owner).counted.add(track, row, counts[row]);
    });
  }
  return [...sums.values()];
}

export interface SyscallSums {
  name: number;
  /** Those whose entry was not seen count here, but have no length. */
  calls: Tally;
  lengths: Lengths;
  /** By the error's name. */
  errors: Map<number, Tally>;
}

export function sumSyscalls(model: Model, scope: Scope): SyscallSums[] {
  const sums = new Map<number, SyscallSums>();
  const lengths = sumLengths(model, SYSCALLS, scope);
  for (const track of model.tracksIn("syscall", scope)) {
    const [names, errors] = [track.column("name"), track.column("error")];
    track.each(scope, (row) => {
      if (track.end[row] > scope.end) return;
      const [name, length] = [names[row], track.end[row] - track.begin[row]];
      const own = itemOf(sums, name, () => ({
        name,
        calls: new Tally(),
        lengths: lengths.get(name) ?? new Lengths(),
        errors: new Map<number, Tally>(),
      }));
      own.calls.add(track, row, length);
      if (track.style[row] === STYLE_NOTABLE)
        itemOf(own.errors, errors[row], () => new Tally()).add(track, row, length);
    });
  }
  return [...sums.values()];
}
