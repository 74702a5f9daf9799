"""What the benchmarks share. A file bench_NAME.py has `run() -> Iterator[Figure]`, and is run in a
scratch folder."""

import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Optional, Sequence, TypeVar, Union

ROOT = Path(__file__).resolve().parent.parent
STINT = ROOT / "build/stint"

Command = Sequence[Union[str, int, Path]]
Key = TypeVar("Key")

# perf mounts tracefs where it is missing, so it gets mounts of its own.
PERF: Command = ["unshare", "--mount", "perf"]


@dataclass
class Figure:
    """One result; less is better unless `higher_is_better`."""
    what: str
    unit: str
    ours: float
    peer: str = ""
    theirs: Optional[float] = None
    target: Optional[float] = None  # how many times better than the peer; with none, a bound
    higher_is_better: bool = False


@dataclass
class Run:
    seconds: float
    peak_mb: float
    stdout: str
    stderr: str


def run(command: Command, keep_output: bool = True) -> Run:
    """Runs a command, which must succeed."""
    with tempfile.NamedTemporaryFile("r") as peak:
        begin = time.perf_counter()
        done = subprocess.run(["/usr/bin/time", "-f%M", "-o", peak.name, *map(str, command)],
                              stdout=subprocess.PIPE if keep_output else subprocess.DEVNULL,
                              stderr=subprocess.PIPE, errors="replace")
        seconds = time.perf_counter() - begin
        if done.returncode:
            raise RuntimeError(f"{command} failed: {done.stderr}")
        return Run(seconds, int(peak.read()) / 1000, done.stdout or "", done.stderr)


def fastest(command: Command, rounds: int = 3) -> Run:
    """The quickest of a few runs, whose output is thrown away."""
    return min((run(command, keep_output=False) for _ in range(rounds)), key=lambda r: r.seconds)


def events_written(command: Command) -> int:
    """Runs a command that writes a trace."""
    return int(re.findall(r"wrote \S+ (\d+) events", run(command).stderr)[0])


def medians(measures: dict[Key, Callable[[], float]], rounds: int = 5) -> dict[Key, float]:
    """Takes turns among the measures, so that drift in the machine hits all alike."""
    seen = [{key: measure() for key, measure in measures.items()} for _ in range(rounds)]
    return {key: sorted(one[key] for one in seen)[rounds // 2] for key in measures}


def build(source: str, *flags: str) -> Path:
    """Compiles a source of the checkout into the scratch folder."""
    built = Path(os.getcwd()) / Path(source).stem
    run(["gcc" if source.endswith(".c") else "g++", "-O2", "-g", "-pthread", "-D_GNU_SOURCE",
         f"-I{ROOT}/include", ROOT / source, *flags, "-o", built])
    return built
