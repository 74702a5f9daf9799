"""Every command that reads a trace, on real programs at three sizes. Needs root.

WIDE_TRACES=FOLDER keeps the traces there for the next run, and WIDE_ALL=1 prints every timing on
standard error."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator

import harness
from harness import ROOT, STINT, Command, Figure

SMALL, USUAL, TEN_TIMES = 1, 10, 100
DUCKDB = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stint/duckdb/bin/duckdb"
SOURCES = " ".join(shlex.quote(str(path)) for path in sorted((ROOT / "src/base").glob("*.c")))


@dataclass
class Load:
    name: str
    process: str  # for the filters to pick
    command: Callable[[int], Command]


LOADS = [
    Load("a parallel compile", "cc1", lambda size: [
        "sh", "-c", f"for i in $(seq 100); do ls {SOURCES}; done 2>/dev/null | head -{size // 2 + 1}"
        f" | xargs -P8 -n1 gcc -O2 -D_GNU_SOURCE -I{ROOT}/src -c -o /dev/null"]),
    Load("sysbench", "sysbench", lambda size: [
        "sysbench", "threads", "--threads=32", "--thread-yields=20", f"--events={size * 400}",
        "--time=0", "run"]),
    Load("DuckDB with 64 threads", "duckdb", lambda size: [
        DUCKDB, "-c", "set threads=64; " + "create or replace table t as select hash(i) % 50000 as k,"
        " i::text as v from range(250000) r(i); select count(*) from (select k, max(v) from t"
        " group by k);" * (size // 3 + 1)]),
    Load("short processes", "true", lambda size: [
        "sh", "-c", f"seq {size * 30} | xargs -P8 -n1 /bin/true"]),
]


def run() -> Iterator[Figure]:
    yield from ()
