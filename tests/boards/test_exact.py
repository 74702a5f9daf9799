"""The sources that see every switch, on boards: ftrace and perf."""

import guest
import known_states
import pytest
from support import events, stint, stint_json
from truth import truth

EVENTS = "-e switches,wakeups,irqs"
TRACING = "/debug/tracing"
SETTINGS = " ".join(f"{TRACING}/{name}" for name in ("tracing_on", "set_event", "trace_clock",
                                                     "current_tracer"))
# On 2.6 the tracer is only in debugfs; the 6.1 guest has tracefs alone.
MOUNT = ["mount debugfs /debug", f"mount tracefs {TRACING}"]
PINGPONG = "tests/programs/pingpong.c"
IRQ_SOFT, IRQ_TIMERS = 0x10000, 0x2ffff

on_ftrace = pytest.mark.parametrize("board", guest.boards("pc-ftrace"), ids=str)


def switches_between_counts(trace):
    """The kernel's count of switches, and the trace's over the same time."""
    found = events(trace, "SWITCH", "SWITCH_COUNT")
    counts = [event for event in found if event["kind"] == "SWITCH_COUNT"]
    first, last = found.index(counts[0]), found.index(counts[-1])
    return counts[-1]["total"] - counts[0]["total"], last - first + 1 - len(counts)


@pytest.mark.parametrize("board", guest.boards("ppc-perf", "pc-ftrace"), ids=str)
def test_every_switch_is_caught(board, tmp_path):
    run = board.run([f"stint-agent {EVENTS} -o truth.stint -- workload 31 1000 truth.log",
                     f"stint-agent {EVENTS} -o storm.stint -- pingpong 10000 0"],
                    [board.agent(), board.build(truth.SOURCE), board.build(PINGPONG)])
    for name in ("truth.stint", "storm.stint"):
        trace = run.save(name, tmp_path)
        report = stint_json("report", trace)
        assert (report["source"], report["exact"], report["lost"]) == (board.kind, True, 0)
        counted, recorded = switches_between_counts(trace)
        # The recorder can be preempted between reading the count and reading the clock.
        assert counted > 300 and abs(counted - recorded) <= 4
    score = truth.score(tmp_path / "truth.stint", run.save("truth.log", tmp_path))
    assert score.time_right >= 0.995 and score.runs_seen == 1


@on_ftrace
def test_ftrace_perf_and_the_kernels_text_have_the_right_states(board, tmp_path):
    """With KERNEL, the recordings that this leaves in tmp_path are for test_old_kernels.py."""
    sources = ["ftrace", "perf"]
    record = "stint-agent -e switches,wakeups --source"
    commands = ["sleep 2"]  # an older x86 kernel counts jiffies until it has measured its TSC
    for source in sources:
        commands += [f"{record} {source} -o {source}-states.raw -- states",
                     f"{record} {source} -o {source}.raw -- workload 31 400 {source}.truth"]
    commands += [*MOUNT, f"write {TRACING}/buffer_size_kb 256",
                 f"write {TRACING}/set_event 'sched_switch sched_wakeup'", "states",
                 f"write {TRACING}/tracing_on 0", f"cat {TRACING}/trace"]
    run = board.run(commands, [board.agent(), board.build(truth.SOURCE),
                               board.build(known_states.SOURCE)], check=False)
    (tmp_path / "states.txt").write_text(run[-1].stdout)
    stint("import", "states.txt")
    known_states.check("trace.stint")
    for source in sources:
        known_states.check(run.save(f"{source}-states.raw", tmp_path))
        score = truth.score(*(run.save(f"{source}.{kind}", tmp_path) for kind in ("raw", "truth")))
        assert score.time_right >= 0.995 and score.runs_seen == 1


@pytest.mark.parametrize("board", guest.boards("pc-dual"), ids=str)
def test_the_rings_of_two_cpus_are_both_read(board, tmp_path):
    run = board.run(["stint-agent -a -e switches --buffer 4096 -o t.stint &", "await t.stint",
                     "sleep 1", "pingpong 1000 0 &", "pingpong 1000 1", "wait $3", "kill -2 $0",
                     "wait"], [board.agent(), board.build(PINGPONG)])
    trace = run.save("t.stint", tmp_path)
    switches = events(trace, "SWITCH")
    assert stint_json("report", trace)["exact"]
    for cpu in range(board.cpus):
        own = [switch for switch in switches if switch["cpu"] == cpu]
        assert len(own) >= 2000
        assert all(one["next_tid"] == later["tid"] for one, later in zip(own, own[1:]))


@on_ftrace
def test_interrupts_have_spans_and_names(board, tmp_path):
    run = board.run([f"stint-agent {EVENTS} -o t.stint -- pingpong 20000 0 &",
                     "sleep 0.1", "write /dev/console hello", "wait"],
                    [board.agent(), board.build(PINGPONG)])
    found = events(run.save("t.stint", tmp_path), "IRQ_ENTER", "IRQ_EXIT", "IRQ_NAME")
    names = {event["irq"]: event["data"] for event in found if event["kind"] == "IRQ_NAME"}
    open_irqs, ended = [], set()
    for event in found:
        if event["kind"] == "IRQ_ENTER":
            open_irqs.append(event["irq"])
        elif event["kind"] == "IRQ_EXIT":
            assert open_irqs.pop() == event["irq"]
            ended.add(event["irq"])
    assert not open_irqs and ended <= {*names, IRQ_TIMERS}
    assert any(IRQ_SOFT <= irq < IRQ_TIMERS for irq in ended)
    assert any(irq < IRQ_SOFT for irq in ended) or board.arch == "ppc32"  # its timer is no line


@on_ftrace
def test_times_from_a_clock_that_counts_jiffies_say_so(board, tmp_path):
    run = board.run(["stint-agent -e switches,wakeups -o t.stint -- pingpong 100 0"],
                    [board.agent(), board.build(PINGPONG)], boot_args="clocksource=jiffies")
    found = events(run.save("t.stint", tmp_path), "SWITCH", "WAKEUP")
    assert "clock moves in steps of" in run[0].stderr
    assert len(found) > 300 and all(event["uncertainty_ns"] > 900_000 for event in found)


@on_ftrace
def test_a_paused_reader_counts_what_it_lost(board, tmp_path):
    run = board.run(["stint-agent -a -e switches --buffer 16 -o t.stint &", "await t.stint",
                     "sleep 0.3", "kill -19 $0", "pingpong 5000 0", "kill -18 $0", "sleep 0.3",
                     "kill -2 $0", "wait"], [board.agent(), board.build(PINGPONG)])
    trace = run.save("t.stint", tmp_path)
    report = stint_json("report", trace)
    counted, recorded = switches_between_counts(trace)
    assert report["lost"] > 9000 and not report["exact"]
    # Beside switches, the gap held a few threads' starts and exits.
    assert 0 <= recorded + report["lost"] - counted <= 12
    unknown = [thread for thread in report["threads"] if thread["tid"] == -1]
    assert unknown[0]["run_ns"] > 0.8 * run[4].elapsed_us * 1000


@on_ftrace
def test_the_tracer_is_left_as_it_was_found(board):
    look = [f"cat {SETTINGS}", f"ls {TRACING}/instances"]
    run = board.run([*MOUNT, f"write {TRACING}/tracing_on 0", *look,
                     "stint-agent -a -e switches --source ftrace -d 50ms", *look,
                     "stint-agent -a -e switches --source ftrace -o killed.stint &",
                     "await killed.stint", *look, "kill -9 $!", "sleep 1", *look],
                    [board.agent()], check=False)
    before, after, during, killed = (run[at].stdout + run[at + 1].stdout for at in (3, 6, 10, 14))
    assert run[5].status == 0 and "nop" in before
    assert before == after == killed != during


@on_ftrace
def test_another_user_of_the_tracer_is_not_disturbed(board, tmp_path):
    run = board.run([*MOUNT, f"write {TRACING}/set_event sched:sched_process_fork", "sleep 0",
                     "stint-agent -a -e switches --source ftrace -d 50ms",
                     f"cat {TRACING}/set_event {TRACING}/trace", f"ls {TRACING}/instances",
                     "named-by-kernel -a -e switches --source poll -d 10ms -- sleep 0",
                     f"cat {TRACING}/saved_cmdlines"],
                    {"stint-agent": board.agent(), "named-by-kernel": board.agent()}, check=False)
    has_instances = run[6].status == 0
    assert run[4].status == 0 if has_instances else "in use" in run[4].stderr
    assert run[5].stdout.startswith("sched:sched_process_fork\n")
    assert f"{run[3].pid}\n" in run[5].stdout and "sched_switch" not in run[5].stdout
    assert run[7].status == 0 and "named-by-kernel" in run[8].stdout
