"""Raw recordings of the truth workload, made by the exact sources on Linux 2.6.35 in QEMU.

tests/boards/test_exact.py makes them, given such a kernel as KERNEL.
"""

from pathlib import Path

import pytest
from support import stint_json
from truth import truth

RECORDINGS = Path(__file__).parent / "recordings"


@pytest.mark.parametrize("source", ["perf", "ftrace"])
def test_a_big_endian_recording_reads_exactly(source):
    trace = RECORDINGS / f"2.6.35-ppc-{source}.raw"
    report = stint_json("report", trace)
    assert (report["source"], report["exact"], report["lost"]) == (source, True, 0)
    score = truth.score(trace, RECORDINGS / f"2.6.35-ppc-{source}.truth")
    assert score.time_right >= 0.995 and score.runs_seen == 1
