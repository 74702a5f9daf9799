"""Raw recordings made by the exact sources on old kernels in QEMU, and one kernel's own text.

tests/boards/test_exact.py makes the recordings, given such a kernel as KERNEL. The 4.14 is 4.14.67,
which has the shifted states.
"""

from pathlib import Path

import known_states
import pytest
from support import stint, stint_json
from truth import truth

RECORDINGS = Path(__file__).parent / "recordings"


@pytest.mark.parametrize("source", ["perf", "ftrace"])
@pytest.mark.parametrize("kernel", ["2.6.35-ppc", "3.10-arm", "4.14-i386"])
def test_a_recording_of_the_truth_workload_reads_exactly(kernel, source):
    trace = RECORDINGS / f"{kernel}-{source}.raw"
    report = stint_json("report", trace)
    assert (report["source"], report["exact"], report["lost"]) == (source, True, 0)
    score = truth.score(trace, RECORDINGS / f"{kernel}-{source}.truth")
    assert score.time_right >= 0.995 and score.runs_seen == 1


@pytest.mark.parametrize("source", ["perf", "ftrace"])
@pytest.mark.parametrize("kernel", ["3.10-arm", "4.14-i386"])
def test_a_recording_has_the_right_states(kernel, source):
    known_states.check(RECORDINGS / f"{kernel}-{source}-states.raw")


@pytest.mark.parametrize("kernel", ["3.10-arm", "4.14-i386"])
def test_the_kernels_own_text_has_the_right_states(kernel):
    stint("import", RECORDINGS / f"{kernel}-states.txt.gz")
    known_states.check("trace.stint")
