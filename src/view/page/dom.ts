// Making elements. Text only ever becomes text nodes, so a name from a trace cannot be markup.

export type Child = Node | string | false | undefined;

export function el<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = "",
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  if (className) element.className = className;
  fill(element, ...children);
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

export function button(className: string, act: () => void, ...children: Child[]): HTMLElement {
  const element = el("button", className, ...children);
  element.addEventListener("click", act);
  return element;
}

/** A button that is one of a set, or that is on or off. */
export function toggle(label: string, on: boolean, act: () => void): HTMLElement {
  const element = button("toggle", act, label);
  element.setAttribute("aria-pressed", String(on));
  return element;
}

export function byId(id: string): HTMLElement {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** Gives the focus back, if `rebuild` takes it, to what has the same key or the same position. */
export function keepingFocus(within: HTMLElement, rebuild: () => void): void {
  const focused = document.activeElement as HTMLElement | null;
  if (!focused || !within.contains(focused)) return rebuild();
  const path: number[] = [];
  for (let at = focused; at !== within && at.parentElement; at = at.parentElement)
    path.unshift([...at.parentElement.children].indexOf(at));
  rebuild();
  if (within.contains(document.activeElement)) return;
  const keyed = [...within.querySelectorAll<HTMLElement>("[data-key]")];
  const placed = path.reduce<Element | undefined>((at, index) => at?.children[index], within);
  const same = keyed.find((each) => each.dataset.key === focused.dataset.key) ?? placed;
  (same as HTMLElement | undefined)?.focus({ preventScroll: true });
  if (!within.contains(document.activeElement)) within.focus({ preventScroll: true });
}

/** Makes a list one stop for Tab, in which the arrow and page keys move the focus. */
export function rove(items: HTMLElement[], back = "ArrowUp", on = "ArrowDown"): void {
  const steps = { [back]: -1, [on]: 1, PageUp: -8, PageDown: 8, Home: -Infinity, End: Infinity };
  let stop = items[0];
  for (const [index, item] of items.entries()) {
    item.tabIndex = index ? -1 : 0;
    item.addEventListener("focus", () => {
      stop.tabIndex = -1;
      (stop = item).tabIndex = 0;
    });
    item.addEventListener("keydown", (event) => {
      if (!(event.key in steps) || event.altKey) return;
      event.preventDefault();
      items[Math.min(Math.max(index + steps[event.key], 0), items.length - 1)].focus();
    });
  }
}

/** Whether a key is for the page as a whole: not typed into a box, and not the browser's. */
export function isShortcut(event: KeyboardEvent): boolean {
  const typed = event.target instanceof HTMLInputElement;
  return !typed && !event.defaultPrevented && !event.ctrlKey && !event.metaKey && !event.altKey;
}

/** Sizes a canvas for the screen and clears it. Drawing is then in CSS pixels. */
export function prepare(
  canvas: HTMLCanvasElement,
  width: number,
  height: number,
): CanvasRenderingContext2D {
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down || !canvas.style.width) {
    Object.assign(canvas, { width: across, height: down });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  const context = contextOf(canvas);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.textBaseline = "middle";
  return context;
}

export function contextOf(canvas: HTMLCanvasElement): CanvasRenderingContext2D {
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser cannot draw on a canvas");
  return context;
}

const widths = new Map<string, number>();

/** Draws as much of a label as fits. Widths are remembered, so keep to one font. */
export function drawLabel(
  context: CanvasRenderingContext2D,
  text: string,
  x: number,
  y: number,
  room: number,
): void {
  let width = widths.get(text);
  if (width === undefined) widths.set(text, (width = context.measureText(text).width));
  const fitting = Math.floor((text.length * room) / width) - 2;
  if (width <= room) context.fillText(text, x, y);
  else if (fitting >= 3) context.fillText(`${text.slice(0, fitting)}…`, x, y, room);
}
