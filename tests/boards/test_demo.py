"""The demo on a PowerPC kernel with no tracing: a big-endian trace, read and shown on the host."""

import guest
import pytest
from support import named, stint, stint_json


@pytest.mark.parametrize("board", guest.boards("ppc-bare"), ids=str)
def test_the_demo_on_a_bare_kernel(board, tmp_path, capsys):
    video = board.build("examples/video.c", flags=["-D_GNU_SOURCE"])
    run = board.run(["stint-agent -o trace.stint -- ./video 1"], files=[board.agent(), video])
    trace = (run.save("trace.stint", tmp_path), "--debug-dir", video.parent, "--process", "video")
    switches = stint("switches", *trace, "--from", "0.2s").stdout.splitlines()
    with capsys.disabled():
        print("", *switches[:8], "", stint("report", *trace, "-n", 6).stdout, sep="\n")
    report = stint_json("report", *trace)
    assert (report["source"], report["exact"]) == ("mem", False)
    assert named(report["threads"], "encoder")["priority"] == "FIFO 50"
    assert named(report["threads"], "camera")["switches"] >= 40
