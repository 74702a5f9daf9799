"""Runs the benchmarks named, or all, and prints each figure beside its peer's as a table."""

import contextlib
import importlib
import sys
import tempfile
from pathlib import Path

from harness import Figure


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def row(figure: Figure) -> str:
    peer = ratio = target = ""
    if figure.theirs is not None:
        better, worse = figure.ours, figure.theirs
        if not figure.higher_is_better:
            better, worse = worse, better
        times = better / worse if worse > 0 else float("inf")
        peer = f"{figure.peer}: {number(figure.theirs)} {figure.unit}"
        ratio = f"{number(times)}x" if worse > 0 else "too small to measure"
        if figure.target is not None:
            target = f"{number(figure.target)}x" + ("" if times >= figure.target else ", **short**")
    elif figure.target is not None:
        met = (figure.ours >= figure.target if figure.higher_is_better
               else figure.ours <= figure.target)
        target = (f"{'at least' if figure.higher_is_better else 'at most'} {number(figure.target)}"
                  + ("" if met else ", **short**"))
    return f"| {figure.what} | {number(figure.ours)} {figure.unit} | {peer} | {ratio} | {target} |"


def main(names: list[str]) -> None:
    modules = [f"bench_{name}" for name in names] or sorted(
        path.stem for path in Path(__file__).parent.glob("bench_*.py"))
    print("| Work | stint | Peer | Ratio | Target |\n|---|---|---|---|---|")
    for module in modules:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            for figure in importlib.import_module(module).run():
                print(row(figure), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
