// The flame graph: callers above what they call or, inverted, below.

import { itemOf, Scope } from "../data/model";
import { Clock, placeOfStacks, StackCost, sumStacks } from "../data/stacks";
import { byId, Child, drawLabel, el, prepare, toggle } from "../dom";
import { count, percent } from "../format";
import { Colour, hueOf, veiled } from "../theme";
import { fact, heading, hideTooltip, showTooltip } from "../tooltip";
import { View } from "../view";
import { noStacks, nothingHere } from "./absent";
import { clockTools, Panel, weightFormat } from "./parts";

const ROW_HEIGHT = 18;
const MOST_DEPTH = 400;
const LEAST_BOX_PX = 0.5;
const LINES_SHOWN = 3;

interface Node {
  name: string;
  /** A stack that ends in its function; none for a thread, or for all. */
  stack?: number;
  parent?: Node;
  depth: number;
  /** Those whose path ends here. */
  costs: StackCost[];
  total: number;
  children: Map<number | string, Node>;
}

interface Box {
  node: Node;
  x: number;
  width: number;
}

function newNode(name: string, parent?: Node, stack?: number): Node {
  const depth = parent ? parent.depth + 1 : 0;
  return { name, stack, parent, depth, costs: [], total: 0, children: new Map() };
}

/** A stack's frames in the order of the graph's rows. */
function pathOf({ model, now }: View, stack: number): number[] {
  return now.inverted
    ? model.framesOf(stack, MOST_DEPTH)
    : model.framesOf(stack).reverse().slice(0, MOST_DEPTH);
}

/** Threads of one name, such as a pool's, share a branch. */
function buildTree(view: View, clock: Clock): Node {
  const { model } = view;
  const root = newNode("all");
  for (const cost of sumStacks(model, view.scope, clock)) {
    const name = model.threadName(cost.thread);
    let node = view.now.inverted ? root : itemOf(root.children, name, () => newNode(name, root));
    for (const stack of pathOf(view, cost.stack)) {
      const parent = node;
      node = itemOf(parent.children, model.functionKey(stack), () =>
        newNode(model.functionAt(stack), parent, stack),
      );
    }
    node.costs.push(cost);
    for (let above: Node | undefined = node; above; above = above.parent)
      above.total += cost.weight;
  }
  return root;
}

function costsUnder(node: Node, costs: StackCost[] = []): StackCost[] {
  for (const cost of node.costs) costs.push(cost);
  for (const child of node.children.values()) costsUnder(child, costs);
  return costs;
}

function heaviestFirst(node: Node): Node[] {
  return [...node.children.values()].sort((a, b) => b.total - a.total);
}

/** `focus` and its callers fill the width. */
function layOut(focus: Node, width: number): Box[] {
  const boxes: Box[] = [];
  const place = (node: Node, x: number): void => {
    const own = (node.total / focus.total) * width;
    if (own < LEAST_BOX_PX) return;
    boxes.push({ node, x, width: own });
    for (const child of heaviestFirst(node)) {
      place(child, x);
      x += (child.total / focus.total) * width;
    }
  };
  for (let node = focus.parent; node; node = node.parent) boxes.push({ node, x: 0, width });
  place(focus, 0);
  return boxes;
}

/** A test of whether the search is for a node's function; nothing if it is for none. */
function soughtBy(view: View): ((node: Node) => boolean) | undefined {
  const names = view.sought("function");
  return names && (({ stack }) => stack !== undefined && names.has(view.model.stacks.name[stack]));
}

function matchedWeight(node: Node, isSought: (node: Node) => boolean): number {
  if (isSought(node)) return node.total;
  return [...node.children.values()].reduce(
    (sum, child) => sum + matchedWeight(child, isSought),
    0,
  );
}

function colourOf({ theme, model }: View, { stack }: Node): Colour {
  if (!stack || model.functionAt(stack) === "[cut]") return theme.plain;
  return model.stacks.kernel[stack] ? theme.kernel : hueOf(theme, model.stacks.name[stack]);
}

function draw(
  view: View,
  canvas: HTMLCanvasElement,
  boxes: Box[],
  width: number,
  cursor?: Node,
): void {
  const { theme } = view;
  const isSought = soughtBy(view);
  const depth = boxes.reduce((most, box) => Math.max(most, box.node.depth), 0);
  const context = prepare(canvas, width, (depth + 1) * ROW_HEIGHT);
  context.font = theme.font;
  for (const { node, x, width: own } of boxes) {
    const faded = isSought && !isSought(node);
    const y = node.depth * ROW_HEIGHT;
    context.fillStyle = veiled(colourOf(view, node), faded ? 0.2 : 1);
    context.fillRect(x, y, Math.max(own - 1, LEAST_BOX_PX), ROW_HEIGHT - 1);
    context.fillStyle = (faded ? theme.faint : theme["on-light"]).css;
    if (own > 24) drawLabel(context, node.name, x + 5, y + ROW_HEIGHT / 2, own - 8);
    if (node !== cursor) continue;
    context.strokeStyle = theme.ink.css;
    context.strokeRect(x + 0.5, y + 0.5, Math.max(own - 2, 1), ROW_HEIGHT - 2);
  }
}

/** Where a node's time was in its function, the hottest line first. */
function linesOf(view: View, node: Node): [place: string, weight: number][] {
  const lines = new Map<string, number>();
  for (const { stack, weight } of node.stack ? costsUnder(node) : []) {
    const place = view.model.placeAt(pathOf(view, stack)[node.depth - (view.now.inverted ? 1 : 2)]);
    lines.set(place, (lines.get(place) ?? 0) + weight);
  }
  return [...lines].sort(([, a], [, b]) => b - a);
}

function describe(view: View, clock: Clock, root: Node, node: Node): Child[] {
  const format = weightFormat(view, clock);
  const sum = (of: "weight" | "samples"): number =>
    view.now.inverted ? 0 : node.costs.reduce((all, cost) => all + cost[of], 0);
  const lines = linesOf(view, node);
  return [
    heading(format(node.total), node.name),
    fact("Share", percent(node.total / root.total)),
    fact("Self", sum("weight") > 0 && format(sum("weight"))),
    fact("Calls", clock === "calls" && sum("samples") > 0 && count(sum("samples"))),
    ...lines
      .slice(0, LINES_SHOWN)
      .map(([place, weight], i) =>
        fact(
          i ? "" : "In",
          lines.length > 1 ? `${place} (${percent(weight / node.total)})` : place,
        ),
      ),
  ];
}

/** The box that an arrow key leads to, if there is one. */
function boxBeside(boxes: Box[], from: Box, key: string): Box | undefined {
  const row = boxes.filter(({ node }) => node.depth === from.node.depth);
  if (key === "ArrowUp") return boxes.find(({ node }) => node === from.node.parent);
  if (key === "ArrowDown") return boxes.find(({ node }) => node.parent === from.node);
  return row[row.indexOf(from) + (key === "ArrowLeft" ? -1 : 1)];
}

/** A click or Enter fills the width with a box, and goes to the longest stretch spent in it. */
function graph(view: View, clock: Clock, root: Node, width: number): HTMLElement {
  const canvas = Object.assign(el("canvas", "flame"), { tabIndex: 0 });
  const descriptions = new Map<Node, Child[]>();
  const described = (node: Node): Child[] =>
    itemOf(descriptions, node, () => describe(view, clock, root, node));
  let boxes = layOut(root, width);
  let cursor = boxes[0];
  const boxAt = ({ offsetX, offsetY }: MouseEvent): Box | undefined =>
    boxes.find(
      ({ node, x, width: own }) =>
        node.depth === Math.floor(offsetY / ROW_HEIGHT) && offsetX >= x && offsetX < x + own,
    );
  const showCursor = (): void => {
    draw(view, canvas, boxes, width, cursor.node);
    const [panel, down] = [byId("panel"), cursor.node.depth * ROW_HEIGHT];
    panel.scrollTop = Math.min(
      Math.max(panel.scrollTop, down + 2 * ROW_HEIGHT - panel.clientHeight),
      down,
    );
    const { left, top } = canvas.getBoundingClientRect();
    const at = {
      clientX: left + cursor.x + Math.min(cursor.width / 2, 200),
      clientY: top + down + ROW_HEIGHT / 2,
    };
    showTooltip(at, described(cursor.node));
  };
  const enter = (node: Node): void => {
    boxes = layOut(node, width);
    cursor = boxes.find((box) => box.node === node) ?? boxes[0];
    draw(view, canvas, boxes, width);
    if (node !== root) view.goTo(placeOfStacks(view.model, view.scope, clock, costsUnder(node)));
  };
  canvas.setAttribute("aria-label", "Flame graph; the arrow keys move in it");
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("pointermove", (event) => {
    const box = boxAt(event);
    showTooltip(event, box ? described(box.node) : []);
  });
  canvas.addEventListener("click", (event) => enter(boxAt(event)?.node ?? root));
  canvas.addEventListener("focus", () => canvas.matches(":focus-visible") && showCursor());
  canvas.addEventListener("blur", () => {
    hideTooltip();
    draw(view, canvas, boxes, width);
  });
  canvas.addEventListener("keydown", (event) => {
    if (event.key === "Enter" || event.key === " ") enter(cursor.node);
    else if (event.key.startsWith("Arrow") && !event.altKey)
      cursor = boxBeside(boxes, cursor, event.key) ?? cursor;
    else return;
    event.preventDefault();
    showCursor();
  });
  draw(view, canvas, boxes, width);
  return canvas;
}

export const flamePanel: Panel = {
  key: "flame",
  title: "Flame graph",
  sums: true,
  show(view, tools, width) {
    const { inverted } = view.now;
    const clock = clockTools(view, tools);
    if (!clock) return [noStacks(view)];
    const [root, isSought] = [buildTree(view, clock), soughtBy(view)];
    const has = (scope: Scope): boolean => sumStacks(view.model, scope, clock).length > 0;
    tools.append(toggle("Inverted", inverted, () => view.set({ inverted: !inverted })));
    if (!root.total) return [nothingHere(view, clock === "calls" ? "calls" : "samples", has)];
    if (isSought)
      tools.prepend(
        el("span", "matched", `${percent(matchedWeight(root, isSought) / root.total)} matches`),
      );
    return [graph(view, clock, root, width - 16)];
  },
};
