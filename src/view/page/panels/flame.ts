// The flame graph: callers above what they call or, inverted, below.

import { sumStacks } from "../data/sums";
import { drawLabel, el, prepare, toggle } from "../dom";
import { percent } from "../format";
import { Colour, hueOf, veiled } from "../theme";
import { fact, heading, hideTooltip, showTooltip } from "../tooltip";
import { View } from "../view";
import {
  clockTools,
  hasStacks,
  missing,
  nothingHere,
  Panel,
  selectedThreads,
  weightFormat,
} from "./parts";

const ROW_HEIGHT = 18;
const MOST_DEPTH = 400;
const LEAST_BOX_PX = 0.5;

interface Node {
  name: string;
  /** A stack that ends in its function; none for a thread, or for all. */
  stack?: number;
  parent?: Node;
  depth: number;
  self: number;
  total: number;
  children: Map<number | string, Node>;
}

interface Box {
  node: Node;
  x: number;
  width: number;
}

function childOf(parent: Node, key: number | string, name: string, stack?: number): Node {
  let child = parent.children.get(key);
  if (!child) {
    child = {
      name,
      stack,
      parent,
      depth: parent.depth + 1,
      self: 0,
      total: 0,
      children: new Map(),
    };
    parent.children.set(key, child);
  }
  return child;
}

/** Threads of one name, such as a pool's, share a branch. */
function buildTree(view: View, wall: boolean): Node {
  const { model } = view;
  const root: Node = { name: "all", depth: 0, self: 0, total: 0, children: new Map() };
  for (const thread of selectedThreads(view))
    for (const [leaf, { weight }] of sumStacks(model, thread, view.scope, wall)) {
      const path = [leaf];
      for (let stack = leaf; (stack = model.stacks.caller[stack]);) path.push(stack);
      const name = model.threadName(thread);
      let node = view.now.inverted ? root : childOf(root, name, name);
      for (const stack of (view.now.inverted ? path : path.reverse()).slice(0, MOST_DEPTH))
        node = childOf(node, model.functionKey(stack), model.functionAt(stack), stack);
      node.self += weight;
      for (let above: Node | undefined = node; above; above = above.parent) above.total += weight;
    }
  return root;
}

/** `focus` and its callers fill the width. */
function layOut(focus: Node, width: number): Box[] {
  const boxes: Box[] = [];
  const place = (node: Node, x: number): void => {
    const own = (node.total / focus.total) * width;
    if (own < LEAST_BOX_PX) return;
    boxes.push({ node, x, width: own });
    for (const child of [...node.children.values()].sort((a, b) => b.total - a.total)) {
      place(child, x);
      x += (child.total / focus.total) * width;
    }
  };
  for (let node = focus.parent; node; node = node.parent) boxes.push({ node, x: 0, width });
  place(focus, 0);
  return boxes;
}

function matchedWeight(view: View, node: Node): number {
  if (node.parent && view.matches(node.name)) return node.total;
  return [...node.children.values()].reduce((sum, child) => sum + matchedWeight(view, child), 0);
}

function colourOf(view: View, { stack }: Node): Colour {
  const { theme, model } = view;
  if (!stack || model.functionAt(stack) === "[cut]") return theme.plain;
  return model.stacks.kernel[stack] ? theme.kernel : hueOf(theme, model.stacks.name[stack]);
}

function draw(view: View, canvas: HTMLCanvasElement, boxes: Box[], width: number): void {
  const { theme } = view;
  const depth = boxes.reduce((most, box) => Math.max(most, box.node.depth), 0);
  const context = prepare(canvas, width, (depth + 1) * ROW_HEIGHT);
  context.font = theme.font;
  for (const { node, x, width: own } of boxes) {
    const faded = !view.matches(node.name);
    const y = node.depth * ROW_HEIGHT;
    context.fillStyle = veiled(colourOf(view, node), faded ? 0.2 : 1);
    context.fillRect(x, y, Math.max(own - 1, LEAST_BOX_PX), ROW_HEIGHT - 1);
    context.fillStyle = (faded ? theme.faint : theme["on-light"]).css;
    if (own > 24) drawLabel(context, node.name, x + 5, y + ROW_HEIGHT / 2, own - 8);
  }
}

function graph(view: View, root: Node, width: number): HTMLElement {
  const canvas = el("canvas", "flame");
  const format = weightFormat(view);
  let boxes = layOut(root, width);
  const nodeAt = ({ offsetX, offsetY }: MouseEvent): Node | undefined =>
    boxes.find(
      (box) =>
        box.node.depth === Math.floor(offsetY / ROW_HEIGHT) &&
        offsetX >= box.x &&
        offsetX < box.x + box.width,
    )?.node;
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("pointermove", (event) => {
    const node = nodeAt(event);
    showTooltip(
      event,
      node
        ? [
            heading(format(node.total), node.name),
            fact("Share", percent(node.total / root.total)),
            fact("Self", node.self > 0 && !view.now.inverted && format(node.self)),
            fact("In", view.model.placeAt(node.stack ?? 0)),
          ]
        : [],
    );
  });
  canvas.addEventListener("click", (event) => {
    boxes = layOut(nodeAt(event) ?? root, width);
    draw(view, canvas, boxes, width);
  });
  draw(view, canvas, boxes, width);
  return canvas;
}

export const flamePanel: Panel = {
  key: "flame",
  title: "Flame graph",
  sums: true,
  show(view, body, tools) {
    if (!hasStacks(view)) return body.append(missing(view, "stacks", "stacks"));
    const { inverted, search } = view.now;
    const root = buildTree(view, clockTools(view, tools));
    tools.append(toggle("Inverted", inverted, () => view.set({ inverted: !inverted })));
    if (!root.total) return body.append(nothingHere());
    if (search)
      tools.prepend(
        el("span", "matched", `${percent(matchedWeight(view, root) / root.total)} matches`),
      );
    body.append(graph(view, root, body.clientWidth - 16));
  },
};
