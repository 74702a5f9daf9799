"""CPUs that go offline and come online during a recording."""

import guest
import pytest
from support import events, named, stint_json

BOARD = guest.BOARDS["pc-dual"]
OFFLINE, ONLINE = (f"write /sys/devices/system/cpu/cpu1/online {state}" for state in (0, 1))
ROUNDS = 500
PINGPONG = f"pingpong {ROUNDS} 1"
# A recorder that is stopped meanwhile finds every CPU online again, as it does after a suspend.
STORIES = {
    "late": ([OFFLINE], ["sleep 0.3", ONLINE]),
    "back": ([], ["kill -19 $!", OFFLINE, ONLINE, "kill -18 $!"]),
}
WAYS = {"ftrace": "--source ftrace -e switches,wakeups",
        "perf": "--source perf -e switches,wakeups,stacks"}


def commands_for(name, options, before, meanwhile):
    return [*before, f"stint-agent -a {options} -o {name} &", f"await {name}", "sleep 0.1",
            *meanwhile, "sleep 0.05", PINGPONG, OFFLINE, "sleep 0.5", "kill -2 $!", "wait", ONLINE]


@pytest.fixture(scope="module")
def run():
    commands = [command for story, parts in STORIES.items() for way, options in WAYS.items()
                for command in commands_for(f"{story}-{way}", options, *parts)]
    return BOARD.run(commands, [BOARD.agent(), BOARD.build("tests/programs/pingpong.c")])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("story", STORIES)
def test_a_program_on_a_cpu_that_came_online_is_recorded(run, story, way, tmp_path):
    trace = run.save(f"{story}-{way}", tmp_path)
    report = stint_json("report", trace)
    assert report["cpus"] == 2 and named(report["threads"], "pong")["switches"] >= ROUNDS
    # Whoever was last seen on the CPU does not keep it while it is offline.
    assert all(thread["run_ns"] < 0.2e9 for thread in report["threads"] if thread["tid"] > 0)
    if way == "ftrace":
        assert report["exact"]
    else:
        assert not report["exact"] and {gap["cpu"] for gap in events(trace, "LOSS")} == {1}
        assert any(sample["cpu"] == 1 for sample in events(trace, "SAMPLE"))
