// The style sheet's colours, for drawing on a canvas.

export interface Colour {
  css: string;
  /** As a pixel of an ImageData, with no alpha. */
  pixel: number;
}

const NAMES = [
  "paper",
  "shade",
  "rule",
  "ink",
  "faint",
  "accent",
  "alarm",
  "running",
  "ready",
  "sleeping",
  "blocked",
  "lock",
  "hold",
  "missed",
  "irq",
  "kernel",
  "plain",
  "on-dark",
  "on-light",
] as const;
const HUES = 10;

type Named = Record<(typeof NAMES)[number], Colour>;
export type Theme = Named & { hues: Colour[]; font: string };

export function readTheme(): Theme {
  const style = getComputedStyle(document.documentElement);
  const read = (name: string): Colour => {
    const hex = style.getPropertyValue(`--${name}`).trim().slice(1);
    const full = hex.length === 3 ? hex.replace(/./g, "$&$&") : hex;
    const [red, green, blue] = [0, 2, 4].map((at) => parseInt(full.slice(at, at + 2), 16));
    return { css: `#${full}`, pixel: red | (green << 8) | (blue << 16) };
  };
  return {
    ...(Object.fromEntries(NAMES.map((name) => [name, read(name)])) as Named),
    hues: Array.from({ length: HUES }, (_, i) => read(`hue-${i}`)),
    font: `11px ${style.fontFamily}`,
  };
}

export function hueOf(theme: Theme, key: number): Colour {
  return theme.hues[key % HUES];
}

/** A colour with an opacity from 0 to 1. */
export function veiled(colour: Colour, opacity: number): string {
  return (
    colour.css +
    Math.round(opacity * 255)
      .toString(16)
      .padStart(2, "0")
  );
}
