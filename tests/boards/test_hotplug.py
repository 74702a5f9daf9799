"""CPUs that go offline and come online during a recording."""

import guest
import pytest
from support import events, stint_json

BOARD = guest.BOARDS["pc-dual"]
OFFLINE, ONLINE = (f"write /sys/devices/system/cpu/cpu1/online {state}" for state in (0, 1))
ROUNDS = 500
PINGPONG = ["sleep 0.03", f"pingpong {ROUNDS} 1"]
# A recorder that is stopped meanwhile finds every CPU online again, as it does after a suspend.
SUSPEND = ["kill -19 $!", OFFLINE, ONLINE, "kill -18 $!"]
SOURCES = {"ftrace": "-e switches,wakeups", "perf": "-e switches,wakeups,stacks -F 1000"}


@pytest.fixture(scope="module")
def run():
    commands = [OFFLINE]
    for source, options in SOURCES.items():
        reopening = ["sleep 0.4"] if source == "perf" else []  # the gap that the manual states
        commands += [f"stint-agent -a --source {source} {options} -o {source} &",
                     f"await {source}", "sleep 0.03", ONLINE, *PINGPONG, *SUSPEND, *reopening,
                     *PINGPONG, OFFLINE, "sleep 0.2", "kill -2 $!", "wait"]
    return BOARD.run(commands, [BOARD.agent(), BOARD.build("tests/programs/pingpong.c")])


@pytest.mark.parametrize("source", SOURCES)
def test_programs_on_a_cpu_that_came_online_are_recorded(run, source, tmp_path):
    trace = run.save(source, tmp_path)
    report = stint_json("report", trace)
    pongs = [thread for thread in report["threads"] if thread["name"] == "pong"]
    assert report["cpus"] == 2 and [pong["switches"] >= ROUNDS for pong in pongs] == [True, True]
    # Whoever was last seen on the CPU does not keep it while it is offline.
    assert all(thread["run_ns"] < 0.02e9 for thread in report["threads"]
               if thread["name"].startswith(("migration/", "cpuhp/")))
    if source == "ftrace":
        assert report["exact"]
    else:
        assert not report["exact"] and {gap["cpu"] for gap in events(trace, "LOSS")} == {1}
        assert {pong["tid"] for pong in pongs} <= {each["tid"] for each in events(trace, "SAMPLE")}
