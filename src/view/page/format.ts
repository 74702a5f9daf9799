// Numbers as people read them.

import { Range } from "./data/track";

type Unit = [size: number, name: string];

const TIME_UNITS: Unit[] = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
const SIZE_UNITS: Unit[] = [
  [1e9, "GB"],
  [1e6, "MB"],
  [1e3, "kB"],
  [1, "B"],
];

function unitFor(value: number, units: Unit[]): Unit {
  return units.find(([size]) => value >= size) ?? units[units.length - 1];
}

function threeDigits(value: number, units: Unit[]): string {
  const [size, name] = unitFor(Number(Math.abs(value).toPrecision(3)), units);
  const scaled = Math.abs(value / size);
  const decimals = size === 1 || scaled >= 99.95 ? 0 : scaled >= 9.995 ? 1 : 2;
  // toFixed() alone would round some halves down, where the commands round them up.
  const digits = Math.round(value / (size / 10 ** decimals));
  return `${(digits / 10 ** decimals).toFixed(decimals)} ${name}`;
}

export function duration(ns: number): string {
  return threeDigits(ns, TIME_UNITS);
}

export function bytes(size: number): string {
  return threeDigits(size, SIZE_UNITS);
}

const grouped = new Intl.NumberFormat("en-US");

export function count(number: number): string {
  return grouped.format(number);
}

export function counted(number: number, noun: string): string {
  return `${count(number)} ${noun}${number === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

export function percent(share: number): string {
  return `${(share * 100).toFixed(1)}%`;
}

/** A moment in seconds, with the digits that tell apart moments `step` ns from each other. */
export function moment(ns: number, step: number): string {
  const decimals = Math.min(Math.max(9 - Math.floor(Math.log10(step)), 0), 9);
  const digits = (ns / 1e9).toFixed(decimals > 6 ? 9 : decimals);
  return `${decimals > 6 ? digits.replace(/(\d{3})(\d{3})$/, " $1 $2") : digits} s`;
}

/** A moment as the commands take it, to the nanosecond. */
export function seconds(ns: number): string {
  return `${(ns / 1e9).toFixed(9).replace(/\.?0+$/, "")}s`;
}

/** The options that choose a range of a page that starts `offset` into its trace. */
export function rangeOptions({ begin, end }: Range, offset: number): string {
  return `--from ${seconds(offset + begin)} --to ${seconds(offset + end)}`;
}

/** The least of 1, 2, 5, 10, 20... that is at least `least`. */
export function roundStep(least: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** A value of a kind of track. */
export function valueLabel(kind: string, value: number): string {
  return kind === "heap" ? bytes(value) : count(value) + (kind === "irq-rate" ? "/s" : "");
}
