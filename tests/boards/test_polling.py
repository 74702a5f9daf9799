"""What `poll` and `mem` achieve on kernels without tracing."""

import re

import guest
import pytest
from support import AWKWARD_NAMES, ROOT, events, named, stint, stint_csv, stint_json
from truth import family
from truth.survey import survey


def on(*names):
    return pytest.mark.parametrize("board", guest.boards(*names), ids=str)


def check_honest(result, least=0.99):
    print(result)
    assert result.score.edges_honest >= least, result
    assert result.score.median_uncertainty_ns <= result.period_ns, result
    assert not result.report["exact"]
    assert 0.8 < result.report["placed_switches"] / result.report["kernel_switches"] < 1.05, result
    assert result.outcome.peak_resident_kb < 2048


def check_near_exact(result, time_right=0.99, cpu=0.05):
    check_honest(result)
    assert result.score.time_right >= time_right, result
    assert result.score.edges_close >= 0.90, result
    assert result.score.runs_seen >= 0.95 and result.score.short_runs_seen >= 0.95, result
    assert result.cpu <= cpu, result


def used_memory(result):
    return result.report["source"] == "mem"


@on("ppc-bare", "arm-bare")
def test_bare_without_dev_mem(board, tmp_path):
    result = survey(board, tmp_path, seed=101)
    check_honest(result)
    assert result.report["source"] == "poll"
    assert result.score.time_right >= 0.93 and result.cpu <= 0.10, result
    assert min(result.score.time_right_by_name.values()) >= 0.88, "threads are told apart"
    assert re.search(r"\d+ switches placed; the kernel counted \d+",
                     stint("report", "t.stint").stdout)


@on("ppc-bare", "arm-bare")
@pytest.mark.parametrize("workload", [
    "workers", *(pytest.param(name, marks=pytest.mark.wide) for name in ("forks", "pipeline"))])
def test_the_default_on_a_busy_board(board, workload, tmp_path):
    family.record(board, family.WORKLOADS[workload], tmp_path, seed=106, milliseconds=1500)
    result = family.score(tmp_path)
    assert result.source == "mem" and result.time_right >= 0.98, result
    assert result.cpu["stint-poller"] <= 0.055 and result.unknown <= 0.03, result
    # Where tasks cannot be mapped, a burst of forks outruns the reads and is pieced together later.
    assert result.edges_honest >= (0.99 if board.arch == "ppc32" else 0.98), result


@on("arm-bare")
def test_an_idle_board_is_cheap_to_send_and_polls_are_folded(board, tmp_path):
    run = board.run(["stint-agent record -a -d 10s -o t.stint"], [board.agent()])
    assert "/dev/mem" in run[0].stderr and "--source poll" in run[0].stderr
    assert run.save("t.stint", tmp_path).stat().st_size <= 30_000
    folded, whole = (stint("switches", "t.stint", *more).stdout for more in ([], ["--polls"]))
    polls = int(re.search(r"(\d+) of stint's own polls are left out", folded)[1])
    assert "stint-poller" not in folded and whole.count("stint-poller") >= 2 * polls - 1 > 2000
    assert len(stint_csv("switches", "t.stint")) == whole.count("\n") - 1


@on("ppc-debug", "arm-debug")
def test_sched_debug(board, tmp_path):
    result = survey(board, tmp_path, seed=102, milliseconds=3000)
    check_near_exact(result, time_right=0.97, cpu=0.07)
    assert result.report["exactly_timed_switches"] > 0.8 * result.report["switches"]


@on("pc-dual")
def test_two_cpus(board, tmp_path):
    result = survey(board, tmp_path, seed=109)
    check_near_exact(result, time_right=0.97, cpu=0.07)
    assert {row["cpu"] for row in stint_csv("switches", "t.stint")
            if row["next_name"].startswith("s")} == {"0", "1"}


@on("pc-dual-nodebug")
def test_two_cpus_without_sched_debug(board, tmp_path):
    result = survey(board, tmp_path, seed=110)
    check_honest(result, 0.98)  # runs of a guest with two CPUs differ by most of a percent
    assert result.score.time_right >= 0.90 and result.cpu <= 0.10, result


@on("arm-coarse")
@pytest.mark.parametrize("source, least", [("poll", 0.85), ("auto", 0.94)])
def test_coarse_accounting(board, source, least, tmp_path):
    result = survey(board, tmp_path, source, seed=104)
    check_honest(result)
    assert used_memory(result) == (source == "auto")
    assert result.score.time_right >= least and result.cpu <= 0.10, result
    # The workload's own measure of what it lost, which includes interrupts and kernel threads.
    assert result.score.taken <= 0.13, result


@on("ppc-lowres", "arm-lowres")
@pytest.mark.parametrize("source, least", [("poll", 0.65), ("auto", 0.95)])
def test_coarse_timers(board, source, least, tmp_path):
    result = survey(board, tmp_path, source, seed=105, milliseconds=2000)
    check_honest(result)
    assert used_memory(result) == (source == "auto")
    assert result.score.time_right >= least, result


@on("arm-bare")
def test_threads_that_live_for_milliseconds(board, tmp_path):
    result = survey(board, tmp_path, seed=107, milliseconds=1500, load="--brief")
    check_honest(result)
    assert result.score.time_right_by_name["brief"] >= 0.90, result
    lives = {int(line.split()[1]) for line in (tmp_path / "log").read_text().splitlines()
             if " brief " in line}
    names = {thread["tid"]: thread["name"] for thread in result.report["threads"]}
    seen = lives & names.keys()  # one that begins and ends between two polls cannot be
    assert len(seen) >= 0.9 * len(lives) > 18
    assert [names[tid] for tid in seen].count("brief") >= 0.95 * len(seen)
    assert seen <= {event["tid"] for event in events("t.stint", "THREAD_EXIT")}


@on("arm-debug")
def test_without_root_even_mem_falls_back(board, tmp_path):
    result = survey(board, tmp_path, "mem", seed=108, milliseconds=2000, user="nobody")
    assert "cannot read /dev/mem" in result.outcome.stderr
    assert "without real-time priority" in result.outcome.stderr
    assert result.score.time_right >= 0.85 and result.score.edges_honest >= 0.99, result


@on("arm-bare", "arm-debug", "arm-coarse")
@pytest.mark.parametrize("source", ["poll", "mem"])
def test_priorities_states_names_and_interrupts(board, source, tmp_path):
    names = [name.decode("latin-1") for name in AWKWARD_NAMES[:3]] + ["\nprio :5\n"]
    run = board.run([["stint-agent", "record", "-e", "-stacks,-waits", "--source", source,
                      "-o", "t.stint", "--", "poll_scenes", *names]],
                    files=[board.agent(), board.build("tests/programs/poll_scenes.c")])
    report = stint_json("report", run.save("t.stint", tmp_path))
    switches = stint_csv("switches", "t.stint")
    threads = report["threads"]
    assert {"89", "49"} <= {row["next_prio"] for row in switches if row["next_name"] == "holder"}
    assert named(threads, "holder")["priority"] == "FIFO 10"
    assert 100e6 < named(threads, "holder")["run_ns"] < 121e6
    assert 65e6 < named(threads, "starved")["ready_ns"] < 95e6
    main = next(thread for thread in threads if thread["traced"] and thread["blocked_ns"])
    assert 40e6 < main["blocked_ns"] < 75e6
    assert any(event["tid"] == main["tid"] and re.search("fork|clone", event["data"])
               for event in events("t.stint", "WAIT_CHANNEL"))
    assert all(14e6 < named(threads, name)["run_ns"] < 22e6 for name in names)
    assert named(threads, "stint-poller")["priority"] == "FIFO 99"
    assert "FIFO" not in named(threads, "stint-agent")["priority"]
    assert report["irqs"][0]["count"] > 50
    assert named(report["irqs"], "softirq TIMER")["count"] > 0


@on("arm-debug")
def test_the_agent_cannot_starve_the_board(board):
    runaway = board.build("tests/programs/runaway.c", "src/recorder/switches/poll/priority.c",
                          flags=[f"-I{ROOT}/src", "-D_GNU_SOURCE"])
    run = board.run(["runaway spin", "runaway busy", "churn 3 &",
                     "stint-agent record -a -d 2s -o t.stint",
                     "stint-agent record -a -d 500ms -o t.stint --poll-cpu 25 --poll-period 0",
                     "stint-agent record -a -d 1s -o t.stint --poll-cpu 26"],
                    files=[board.agent(), runaway, board.build("tests/programs/churn.c")],
                    check=False)
    assert 90 <= int(run[0].stdout) <= 130
    assert all(90 <= int(taken_ms) <= 220 for taken_ms in run[1].stdout.split())
    assert run[3].status == 0 and run[3].cpu_us < 0.15 * run[3].elapsed_us
    assert run[4].status == 0 and run[4].cpu_us < 0.35 * run[4].elapsed_us
    assert run[5].status != 0 and "at most 25" in run[5].stderr


@on("arm-bare")
def test_memory_is_flat_as_threads_come_and_go(board):
    record = "stint-agent record -a -o /dev/null --poll-period 100ms -d"
    run = board.run(["churn 400 quiet &", f"{record} 30s", f"{record} 5min"],
                    files=[board.agent(), board.build("tests/programs/churn.c")], timeout=800)
    assert run[2].peak_resident_kb <= run[1].peak_resident_kb + 16 < 2048


@on("ppc-bare")
def test_mem_is_found_every_time_while_processes_come_and_go(board):
    starts = ["stint-agent record -e switches -o /dev/null -d 1ms -a"] * 50
    run = board.run(["spawner &", *starts],
                    [board.agent(), board.build("tests/programs/spawner.c")])
    assert [start.stderr for start in run.outcomes[1:] if "from /dev/mem" not in start.stderr] == []
