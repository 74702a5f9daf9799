// The words for a row of a track: its label, and its tooltip.

import { keyColumn } from "../data/lengths";
import { Flag, Model, State, STYLE_NOTABLE } from "../data/model";
import { Hit, STYLE_MASK, Track } from "../data/track";
import { unzigzag } from "../data/unpack";
import { Child } from "../dom";
import { counted, duration, moment, valueLabel } from "../format";
import { fact, heading, stackList } from "../tooltip";
import { Lane } from "./lanes";

/** `key` is a value of the kind of track's key column. */
export function nameOfKey(model: Model, kind: string, key: number): string {
  const column = keyColumn(kind);
  if (column === "thread" || kind === "thread") return model.threadLabel(key);
  if (column === "function") return model.functionAt(key);
  return column === "lock" ? model.manifest.locks[key].name : model.text(key);
}

export function rowName(model: Model, track: Track, row: number): string {
  if (track.kind === "thread") return model.manifest.states[track.style[row] & STYLE_MASK];
  if (track.kind === "cpu" && track.style[row] === State.Ready) return "threads left out";
  return nameOfKey(model, track.kind, track.column(keyColumn(track.kind))[row]);
}

/** "-2 ENOENT". A number holds an address only roughly, so that is not given. */
function syscallResult(model: Model, track: Track, row: number): string {
  const packed = track.column("result")[row];
  if (!Number.isSafeInteger(packed)) return "a very large number";
  return `${unzigzag(packed)} ${model.text(track.column("error")[row])}`;
}

function timing(model: Model, track: Track, row: number): Child[] {
  const blur = track.column("blur");
  const [before, after] = [blur[row], track.begin[row + 1] === track.end[row] ? blur[row + 1] : 0];
  return [
    fact("At", moment(model.manifest.offset + track.begin[row], 1)),
    fact("Edges", before + after > 0 && `inferred: ± ${duration(before)} and ± ${duration(after)}`),
  ];
}

function describeState(model: Model, track: Track, row: number): Child[] {
  const value = (name: string): number => track.column(name)[row];
  const style = track.style[row];
  const waits = model.track("off-cpu", track.owner);
  const wait = waits?.rowNear((track.begin[row] + track.end[row]) / 2, 0) ?? -1;
  const waker =
    style & Flag.WokenFromIrq
      ? "an interrupt"
      : value("waker") > 0 && model.threadLabel(value("waker"));
  return [
    fact("On", (style & STYLE_MASK) === State.Running && `CPU ${value("cpu")}`),
    fact("For", (style & Flag.Iowait) > 0 && "I/O"),
    fact("Priority", value("priority") > 0 && model.text(value("priority"))),
    fact("Woken by", waker),
    waits &&
      wait >= 0 &&
      (style & STYLE_MASK) !== State.Running &&
      stackList(model, waits.column("stack")[wait]),
  ];
}

function describeRow(model: Model, track: Track, row: number, subject = ""): Child[] {
  const value = (name: string): number => track.column(name)[row];
  const length = value("earlier") + track.end[row] - track.begin[row];
  const name = rowName(model, track, row);
  const titles: Partial<Record<string, string>> = {
    thread: `${subject} ${name}`,
    wait: `${subject} waits for ${name}`,
    hold: `${subject} holds ${name}`,
  };
  const notable = (track.style[row] & STYLE_MASK) === STYLE_NOTABLE;
  return [
    heading(
      track.kind === "mark" ? "mark" : value("untimed") ? "return from" : duration(length),
      titles[track.kind] ?? name,
    ),
    ...timing(model, track, row),
    ...(track.kind === "thread" ? describeState(model, track, row) : []),
    fact(
      notable ? "Held by" : "Ended by",
      value("holder") > 0 && model.threadLabel(value("holder")),
    ),
    fact(notable ? "Taken in" : "Ended in", value("site") > 0 && model.chainAt(value("site"))),
    fact("Result", track.kind === "syscall" && syscallResult(model, track, row)),
    fact(
      "Deadline",
      value("deadline") > 0 && `${duration(value("deadline"))}, ${notable ? "missed" : "met"}`,
    ),
    stackList(model, value("stack")),
  ];
}

/** The row under the pointer. A sleep is explained better by the wait that it is part of. */
export function hitAt(model: Model, lane: Lane, time: number, slack: number): Hit | undefined {
  const near = (track: Track | undefined, within: number): Hit | undefined => {
    const row = track?.rowNear(time, within) ?? -1;
    return track && row >= 0 ? { track, row } : undefined;
  };
  const own = near(lane.track, slack);
  if (lane.kind !== "thread" || !lane.thread) return own;
  const state = own ? own.track.style[own.row] & STYLE_MASK : State.Unknown;
  const awake = state === State.Running || state === State.Ready;
  return (awake ? undefined : near(model.track("wait", lane.thread.index), 0)) ?? own;
}

/** The stack sampled nearest to a time, within the stint if there is one. */
function describeSample(
  model: Model,
  thread: number,
  time: number,
  slack: number,
  hit?: Hit,
): Child[] {
  const samples = model.track("sample", thread);
  const row = samples?.rowNear(time, hit ? Infinity : slack) ?? -1;
  if (!samples || row < 0 || (hit && hit.track.overlap(hit.row, samples.rangeOf(row)) < 0))
    return [];
  const at = moment(model.manifest.offset + samples.begin[row], 1000);
  return [fact("Sampled at", at), stackList(model, samples.column("stack")[row])];
}

function describeLoss(model: Model, time: number, slack: number): Child[] {
  return model.tracks("loss").map((track) => {
    const row = track.rowNear(time, slack);
    if (row < 0) return false;
    const lost = track.column("count")[row];
    const amount = lost ? counted(lost, "event") : "some events";
    return fact("Lost here", `${amount} (${rowName(model, track, row)})`);
  });
}

export function describeAt(model: Model, lane: Lane, time: number, slack: number): Child[] {
  const series = lane.track && model.series.get(lane.track);
  if (series) {
    const value = series.at(time);
    return [value > -Infinity && heading(valueLabel(lane.kind, value), lane.name)];
  }
  const hit = hitAt(model, lane, time, slack);
  const subject = lane.thread && model.threadLabel(lane.thread.index);
  const parts = hit ? describeRow(model, hit.track, hit.row, subject) : [];
  const stint =
    hit &&
    ["cpu", "thread"].includes(hit.track.kind) &&
    (hit.track.style[hit.row] & STYLE_MASK) === State.Running;
  if (lane.kind === "thread" && lane.thread && (stint || !hit))
    parts.push(...describeSample(model, lane.thread.index, time, slack, hit));
  else if (stint)
    parts.push(...describeSample(model, hit.track.column("thread")[hit.row], time, slack, hit));
  return [...parts, ...describeLoss(model, time, slack)];
}
