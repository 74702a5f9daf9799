import pytest

import guest
from heap_support import (CALL_COUNTS, CALL_PATHS, CALLS, PLANTED, call_counts, call_paths,
                          check_double_free, check_planted, functions_in, sum_of)
from support import named, program, stint_json

SYSTEMS = {"armv5": ("arm-linux-gnueabi", "ld-linux.so.3"),
           "ppc32": ("powerpc-linux-gnu", "ld.so.1")}


@pytest.mark.parametrize("board", guest.boards("arm-bare", "ppc-bare", "arm-lowres"), ids=str)
def test_heap_and_calls(board, tmp_path):
    triple, loader = SYSTEMS[board.arch]
    planted = program(PLANTED, "-funwind-tables", compiler=f"{triple}-gcc")
    calls = program(CALLS, "-finstrument-functions", compiler=f"{triple}-gcc")
    files = {f"/lib/{name}": f"/usr/{triple}/lib/{name}"
             for name in (loader, "libc.so.6", "libgcc_s.so.1")}
    files.update({path.name: path
                  for path in (*board.stint_files(calls=True), planted, calls)})
    run = board.run(["stint-agent record -e heap -o all.stint -- ./planted",
                     "stint-agent record -e heap -o double.stint -- ./planted double",
                     "stint-agent record -e heap -o threads.stint -- ./planted threads",
                     "stint-agent record -e switches,calls -o calls.stint -- ./calls"],
                    files=files, check=False)
    assert [command.status for command in run] == [0, 128 + 6, 0, 0]
    names = ["--sysroot", f"/usr/{triple}", "--debug-dir", planted.parent,
             "--debug-dir", calls.parent]

    def heap_of(name):
        return stint_json("heap", run.save(f"{name}.stint", tmp_path), *names)

    heap = heap_of("all")
    check_planted(heap)
    assert functions_in(heap["sites"][0]["stack"])[:2] == ["leak_small", "main"]
    check_double_free(heap_of("double"))
    heap = heap_of("threads")
    assert heap["findings"] == []
    assert [sum_of(heap, "trade", key) for key in ("allocations", "unfreed_bytes")] == [80000, 0]

    trace = run.save("calls.stint", tmp_path)
    report = stint_json("report", trace, *names)
    assert call_counts(report) == CALL_COUNTS
    assert call_paths(trace, *names) == CALL_PATHS
    assert named(report["calls"], "nap")["total_ns"] < 25e6
    assert named(report["calls"], "spin")["self_ns"] == pytest.approx(100e6, rel=0.25)
