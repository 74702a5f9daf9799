// The one tooltip, which follows the pointer or the focus.

import { Model } from "./data/model";
import { byId, Child, el, fill } from "./dom";

const MOST_FRAMES = 12;
const OFFSET_PX = 14;

export function showTooltip(at: { clientX: number; clientY: number }, children: Child[]): void {
  const tooltip = byId("tooltip");
  tooltip.hidden = !children.some(Boolean);
  fill(tooltip, ...children);
  const place = (pointer: number, size: number, room: number): number =>
    pointer + OFFSET_PX + size < room
      ? pointer + OFFSET_PX
      : Math.max(pointer - OFFSET_PX - size, 0);
  const x = place(at.clientX, tooltip.offsetWidth, innerWidth);
  const y = place(at.clientY, tooltip.offsetHeight, innerHeight);
  tooltip.style.transform = `translate(${x}px, ${y}px)`;
}

export function hideTooltip(): void {
  byId("tooltip").hidden = true;
}

export function addTooltip(element: HTMLElement, describe: () => Child[]): void {
  element.addEventListener("pointermove", (event) => showTooltip(event, describe()));
  element.addEventListener("focus", () => {
    const { right, top } = element.getBoundingClientRect();
    showTooltip({ clientX: right, clientY: top }, describe());
  });
  for (const type of ["pointerleave", "blur"]) element.addEventListener(type, hideTooltip);
}

export function heading(figure: string, what: string): HTMLElement {
  return el("div", "heading", el("b", "", figure), ` ${what}`);
}

/** Nothing if there is no value. */
export function fact(name: string, value: string | false): Child {
  return value && el("div", "fact", el("span", "", name), el("span", "", value));
}

/** A stack, innermost frame first. */
export function stackList(model: Model, stack: number, most = MOST_FRAMES): Child {
  const frames: HTMLElement[] = [];
  let hidden = 0;
  for (; stack; stack = model.stacks.caller[stack]) {
    if (frames.length === most) hidden++;
    else
      frames.push(el("div", "frame", model.functionAt(stack), el("i", "", model.placeAt(stack))));
  }
  if (hidden) frames.push(el("div", "frame", el("i", "", `and ${hidden} more`)));
  return frames.length > 0 && el("div", "stack", ...frames);
}
