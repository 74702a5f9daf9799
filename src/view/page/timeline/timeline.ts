// Keeps the timeline's canvases and names in step with the view.

import { Place } from "../data/model";
import { byId, prepare } from "../dom";
import { View } from "../view";
import { AXIS_HEIGHT, drawAxis, drawOverview, Load, measureLoad, OVERVIEW_HEIGHT } from "./axis";
import { Lane, Layout } from "./lanes";
import { showNames } from "./names";
import { drawArrows, drawBackground, drawChain, drawLosses, drawSelection } from "./overlay";
import { Painter } from "./paint";
import { Scene } from "./scene";

const DENSE_ROWS = 100_000;

export class Timeline {
  readonly layout: Layout;
  readonly plot = byId("plot") as HTMLCanvasElement;
  readonly axis = byId("axis") as HTMLCanvasElement;
  readonly overview = byId("overview") as HTMLCanvasElement;
  width = 1;
  height = 1;
  readonly scroller = byId("lanes");
  private shown: Lane[] = [];
  private painter?: Painter;
  private load?: Load;

  constructor(readonly view: View) {
    this.layout = new Layout(view);
    this.measure();
    view.reveal = (place) => this.reveal(place);
    const arranging = ["stall", "search", "match", "flipped"] as const;
    const naming = [...arranging, "scroll", "threads", "lane"] as const;
    view.watch([...arranging], () => this.arrange());
    view.watch([...naming], () => this.scroll());
    view.watch([...naming, "window", "range", "scheme"], () => this.draw());
    this.scroller.addEventListener("scroll", () => view.set({ scroll: this.scroller.scrollTop }));
    new ResizeObserver(() => {
      if (!this.measure()) return;
      this.scroll();
      this.draw();
    }).observe(this.scroller);
  }

  /** Whether the size has changed. */
  private measure(): boolean {
    const width = Math.max(this.scroller.clientWidth - byId("names").offsetWidth, 1);
    const height = Math.max(this.scroller.clientHeight, 1);
    const changed = width !== this.width || height !== this.height;
    if (width !== this.width) this.load = undefined;
    [this.width, this.height] = [width, height];
    return changed;
  }

  private arrange(): void {
    this.layout.arrange();
    byId("names").style.height = `${this.layout.height}px`;
  }

  private scroll(): void {
    const { now } = this.view;
    // Setting it needlessly would stop a smooth scroll that is under way.
    if (this.scroller.scrollTop !== now.scroll) this.scroller.scrollTop = now.scroll;
    now.scroll = this.scroller.scrollTop;
    this.shown = this.layout.between(now.scroll, now.scroll + this.height);
    showNames(this.view, this.layout, this.shown);
  }

  /** With this many rows in sight, a sharp screen's extra columns cost time and show no more. */
  private isDense(): boolean {
    const ranges = this.shown.map((lane) => lane.track?.within(this.view.now.window) ?? [0, 0]);
    return ranges.reduce((rows, [first, stop]) => rows + stop - first, 0) > DENSE_ROWS;
  }

  private draw(): void {
    const { view, width, height, layout, shown } = this;
    const { window, scroll } = view.now;
    const columns = Math.ceil(width * (this.isDense() ? 1 : Math.min(devicePixelRatio, 2)));
    if (this.painter?.columns !== columns) this.painter = new Painter(columns);

    const scene = new Scene(view, prepare(this.plot, width, height), window, width);
    scene.context.translate(0, -Math.round(scroll));
    drawBackground(scene, shown, scroll, height);
    this.painter.paint(scene, shown);
    drawLosses(scene, scroll, height);
    drawSelection(
      scene,
      shown.find(({ key }) => key === view.now.lane),
      scroll,
      height,
    );
    drawChain(scene, layout, view.stall?.chain ?? []);
    drawArrows(scene, layout, shown, this.painter.arrows);

    drawAxis(new Scene(view, prepare(this.axis, width, AXIS_HEIGHT), window, width));
    const whole = new Scene(
      view,
      prepare(this.overview, width, OVERVIEW_HEIGHT),
      view.model.whole,
      width,
    );
    drawOverview(whole, (this.load ??= measureLoad(whole)));
    drawLosses(whole, 0, OVERVIEW_HEIGHT);
  }

  /** Nanoseconds for each pixel. */
  get grain(): number {
    const { window } = this.view.now;
    return (window.end - window.begin) / this.width;
  }

  timeAt(event: MouseEvent): number {
    const x = event.clientX - this.plot.getBoundingClientRect().left;
    return this.view.now.window.begin + x * this.grain;
  }

  laneAt(event: MouseEvent): Lane | undefined {
    const down = event.clientY - this.plot.getBoundingClientRect().top;
    const y = down + this.view.now.scroll;
    return down < 0
      ? undefined
      : this.shown.find((lane) => y >= lane.top && y < lane.top + lane.height);
  }

  /** A search that hides the place's lane is ended, and its group is unfolded. */
  private reveal(place: Place): void {
    const { layout, view } = this;
    const group = layout.groupOf(place);
    this.arrange();
    if (group && !layout.laneOf(place)) {
      if (view.sought("thread") && group.threads.length) view.set({ search: "" });
      if (layout.isFolded(group)) layout.flip(group);
      this.arrange();
    }
    const lane = layout.laneOf(place);
    view.set({ lane: lane?.key ?? "" });
    if (
      lane &&
      (lane.top < view.now.scroll || lane.top + lane.height > view.now.scroll + this.height)
    )
      view.set({ scroll: Math.max(lane.top - this.height / 3, 0) });
  }
}
