"""The harness itself: each board boots, and is the kind of kernel that its name says."""

import guest
import pytest


@pytest.mark.parametrize("board", guest.boards("ppc-bare", "arm-coarse"), ids=str)
def test_commands_and_files_cross_both_ways(board):
    content = bytes(range(1, 128)) * 5000
    run = board.run(["kind", "cat given", "write made 'two words'", "sleep 9 &", "kill -15 $!",
                     "wait", "nobody cat /dev/mem"], {"given": content}, check=False)
    assert run[0].stdout == board.kind + "\n"
    assert run[1].stdout == content.decode()
    assert run.files == {"made": b"two words"}
    assert run[3].status == 128 + 15
    assert run[6].status != 0 and "denied" in run[6].stderr
