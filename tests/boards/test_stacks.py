"""Sampling on whole systems: by ptrace on bare kernels, and by perf events where there are some."""

import cross
import guest
import pytest
from support import events, named, stint, stint_json

BARE = guest.boards("ppc-bare", "arm-bare")


def report_of(run, trace, program, *options):
    return stint_json("report", run.save(trace, "."), "--debug-dir", program.parent, *options)


def total(report, function):
    return named(report["functions"], function)["total_percent"]


@pytest.mark.parametrize("board", guest.boards("ppc-bare", "arm-bare", "ppc-perf"), ids=str)
def test_shares_of_time(board):
    program = board.build("tests/programs/shares.c")
    run = board.run(["stint-agent record -e stacks -F 1000 -o t.stint -- shares split 1500",
                     "stint-agent record -e stacks -o default.stint -- shares split 1000",
                     "shares split 1000"],
                    files=[board.agent(), program])
    report = report_of(run, "t.stint", program)
    for function, share in {"seventy": 70, "twenty": 20, "ten": 10}.items():
        assert abs(total(report, function) - share) <= 2, function
    assert report["cut_percent"] <= 1
    assert len(run.files["t.stint"]) / report["samples"] < 80
    assert report_of(run, "default.stint", program)["samples"] > 20
    assert run[1].elapsed_us < 1.04 * run[2].elapsed_us


@pytest.mark.parametrize("board", guest.boards("ppc-bare", "arm-bare", "ppc-perf"), ids=str)
def test_where_threads_wait(board):
    program = board.build("tests/programs/shares.c")
    run = board.run(["stint-agent record -o t.stint -- shares waits 3000"],
                    files=[board.agent(), program])
    report = report_of(run, "t.stint", program, "--wall", "--kernel-waits")
    # Without perf events, some of the twelve short naps are looked at and stand for the rest.
    margin = 2 if board.kind == "perf" else 15
    for function, share in {"long_nap": 60, "short_nap": 20, "work": 20}.items():
        assert abs(total(report, function) -
                   share) <= (8 if function == "work" else margin), function
    assert any("sleep" in row["name"] and row["module"] == "[kernel]"
               for row in report["functions"])


@pytest.mark.parametrize("board", guest.boards("ppc-perf"), ids=str)
def test_waits_among_too_many_switches(board):
    """Some stacks are taken at the switch and some by looks, but none twice and none cut."""
    program = board.build("tests/programs/shares.c")
    run = board.run(["stint-agent record -o t.stint -- shares restless 4000"],
                    files=[board.agent(), program])
    report = report_of(run, "t.stint", program, "--wall")
    assert report["cut_percent"] <= 1
    assert total(report, "long_nap") > 55 and 10 < total(report, "short_nap") < 35
    taken = set()
    for event in events("t.stint", "SWITCH", "BLOCKED_AT"):
        if event["kind"] == "SWITCH":
            taken.discard(event["next_tid"])
        elif event["cpu"] >= 0:
            taken.add(event["tid"])
        else:
            assert event["tid"] not in taken
    assert any(wait["period_ns"] for wait in events("t.stint", "BLOCKED_AT"))


@pytest.mark.parametrize("board", BARE, ids=str)
def test_stops_do_not_disturb(board):
    run = board.run([
        "stint-agent record -e switches,stacks -F 1000 -o a.stint -- undisturbed 1000",
        "stint-agent record -e stacks --snapshots 9000 -F 100 -o b.stint -- undisturbed 500",
        "stint-agent record -e stacks -F 1000 -o c.stint -- transfers 100"
    ], files=[board.agent(), board.build("tests/programs/undisturbed.c"),
              board.build("tests/programs/transfers.c")])
    assert len(events(run.save("a.stint", "."), "SAMPLE")) > 50
    assert len(events(run.save("b.stint", "."), "BLOCKED_AT")) > 100


@pytest.mark.parametrize("board", BARE, ids=str)
def test_a_fifo_thread_keeps_its_turn(board):
    run = board.run(["stint-agent record -o t.stint -- fifo_turns"],
                    files=[board.agent(), board.build("tests/programs/fifo_turns.c")])
    assert run[0].stdout == "0 turns were lost\n"


@pytest.mark.parametrize("board", BARE, ids=str)
def test_a_killed_recorder_leaves_the_program_running(board):
    commands = ["undisturbed 0 ready &", "await ready"]
    for round in range(12):
        commands += [
            "stint-agent record -e stacks --snapshots 9000 -F 1000 -p $0 -o /dev/null &",
            f"sleep {0.04 + round * 0.0013}", f"kill -{2 if round % 4 == 0 else 9} $!", "sleep 0.02"
        ]
    run = board.run([*commands, "kill -15 $0", "wait $0"],
                    files=[board.agent(), board.build("tests/programs/undisturbed.c")])
    assert run[0].status == 0 and "signals" in run[0].stdout


@pytest.mark.parametrize("board", BARE, ids=str)
def test_every_threads_stack(board):
    program = board.build("tests/programs/parked.c")
    run = board.run(["parked 3 2 ready &", "await ready",
                     "stint-agent record -e stacks --snapshots 1 -p $0 -o t.stint", "kill -0 $0"],
                    files=[board.agent(), program])
    stint("resolve", run.save("t.stint", "."), "--debug-dir", program.parent, "-o", "named.stint")
    stacks = [wait["stack"] for wait in events("named.stint", "BLOCKED_AT")]
    workers = [stack[stack.index("worker"):][:4] for stack in stacks if "worker" in stack]
    assert len(stacks) == 5 and workers == [["worker", "descend", "descend", "take_gate"]] * 3


@pytest.mark.parametrize("board", guest.boards("ppc-bare"), ids=str)
def test_many_threads_that_were_already_waiting(board):
    """Each gets its stack, though few of them while the recording lasts."""
    program = board.build("tests/programs/parked.c")
    run = board.run(["parked 60 2 ready &", "await ready",
                     "stint-agent record -p $0 -d 1s -o t.stint", "kill -0 $0"],
                    files=[board.agent(), program])
    report = report_of(run, "t.stint", program, "--wall")
    assert abs(total(report, "take_gate") - 100 * 60 / 62) < 1
    end_ns = events("t.stint", "END")[0]["time_ns"]
    assert max(wait["time_ns"] for wait in events("t.stint", "BLOCKED_AT")) == end_ns
    # No other source may record those last looks.
    assert max(switch["time_ns"] for switch in events("t.stint", "SWITCH")) < end_ns + 15e6
    assert named(stint_json("report", "t.stint")["threads"], "stack-sampler")["run_ns"] < 0.025e9


@pytest.mark.parametrize("board", BARE, ids=str)
def test_the_program_counter_alone(board):
    """Only old kernels show it."""
    program = board.build("tests/programs/shares.c")
    run = board.run(["stint-agent record -e stacks --sampler proc -o t.stint -- shares split 500"],
                    files=[board.agent(), program], check=False)
    if run[0].status:
        assert "does not show where a thread is running" in run[0].stderr
    else:
        report = report_of(run, "t.stint", program)
        assert total(report, "burn") > 90 and report["cut_percent"] == 100


@pytest.mark.parametrize("board", guest.boards("pc-ftrace"), ids=str)
def test_the_whole_system(board):
    """A 32-bit program too, and kernel frames named on the board or from its System.map."""
    program = cross.build("i386", "tests/programs/shares.c")
    run = board.run([
        "shares split 9000 &", "stint-agent record -a -e switches,stacks -F 500 -d 0.5s -o t.stint",
        "stint-agent record -e stacks --sampler ptrace -p $0 -d 0.3s -o stops.stint",
        "stint-agent record -e stacks --sample-on page-faults --buffer 16384 -o faults.stint "
        "-- shares faults 2000",
        "write /proc/sys/kernel/kptr_restrict 2",
        "stint-agent record -o hidden.stint -- shares waits 200"
    ], files=[board.agent(), program])
    for trace in ("t.stint", "stops.stint"):
        assert total(report_of(run, trace, program, "--process", "shares"), "main") > 95
    assert abs(total(report_of(run, "faults.stint", program), "touch_many") - 75) < 3
    hidden = report_of(run, "hidden.stint", program, "--wall", "--kernel-waits")
    assert hidden["unnamed_modules"][0]["module"] == "[kernel]"
    named_by_map = report_of(run, "hidden.stint", program, "--wall", "--kernel-waits",
                             "--kernel-symbols", board.image().parent / "System.map")
    # A wait's frames from /proc end before the scheduler's own, such as do_nanosleep.
    assert total(named_by_map, "hrtimer_nanosleep") > 50
    assert "[kernel]" not in [row["module"] for row in named_by_map["unnamed_modules"]]
