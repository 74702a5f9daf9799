"""What `doctor` says of each kind of kernel."""

import guest
import pytest

SAYS = {
    "bare": ["from mem", "ftrace: the kernel has no trace events", "CONFIG_FTRACE=y",
             "/dev/mem", "ptrace"],
    "coarse": ["from mem", "accounting in steps of 10.0 ms"],
    "perf": ["from perf: exact", "sampled by perf"],
    "ftrace": ["from ftrace: exact", "each, as a span"],
}


@pytest.mark.parametrize(
    "board", guest.boards("arm-bare", "arm-lowres", "arm-coarse", "ppc-perf", "pc-ftrace"), ids=str)
def test_it_names_the_source_that_record_then_uses(board):
    root, user, _ = run = board.run(["stint-agent doctor", "nobody stint-agent doctor",
                                     "stint-agent -a -d 10ms"], [board.agent()])
    for words in SAYS[board.kind]:
        assert words in root.stdout
    assert ("CONFIG_HIGH_RES_TIMERS=y" in root.stdout) == board.low_resolution
    assert ("CONFIG_FTRACE" in root.stdout) == (board.kind in ("bare", "coarse"))
    if board.kind == "bare":
        assert "from poll" in user.stdout and "CONFIG_SCHED_DEBUG=y" in user.stdout
    assert "run as root" in user.stdout and "run as root" not in root.stdout
    source = SAYS[board.kind][0].split()[1].rstrip(":")
    assert f"source={source}".encode() in run.files["trace.stint"]
