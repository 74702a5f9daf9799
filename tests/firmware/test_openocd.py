"""The real OpenOCD, on a model of a Cortex-M's debug port: sampling, its threads, and RTT."""

import contextlib
import re
import socket
import subprocess
from pathlib import Path

import pytest
from firmware import images
from firmware.debug_port import board
from firmware.test_gdb import LOADS, TASKS, record_until, samples, stacks
from support import events, named, refusal, stint, stint_json, wait_until

OPENOCD = ["openocd", "-c", "bindto 127.0.0.1", "-c", "telnet_port disabled", "-c",
           "tcl_port disabled"]
STUB = ("|exec openocd -c 'bindto 127.0.0.1' -c 'telnet_port disabled' -c 'tcl_port disabled' "
        "-c 'gdb_port pipe' -c 'log_output openocd.log' -f board.cfg 2>/dev/null")


def test_it_samples_whole_stacks_and_leaves_the_target_running():
    elf = images.example(probe=False)
    with board(elf, [LOADS[:2]], rtos="hwthread") as [core]:
        record_until(6, "--gdb", STUB, "--elf", elf)
        assert core.halts >= 6 and not core.is_halted
    assert set(stacks()) == {("Reset_Handler", "main", "run_frame", leaf) for leaf in LOADS[:2]}
    assert {name for _, name, _ in samples()} == {"main"}


def test_its_own_list_of_threads_is_started_by_symbols():
    elf = images.bare_metal("lookalike.c", "-g0")
    with board(elf, [LOADS], rtos="ThreadX") as [core]:
        record_until(6, "--gdb", STUB, "--elf", elf)
        assert not core.is_halted
    assert {sample[1:] for sample in samples()} == TASKS
    assert "asleep" in {event["data"] for event in events("trace.stint", "THREAD")}


def test_of_several_cores_the_one_that_it_stops_shows_its_task():
    elf = images.bare_metal("lookalike.c", "-DZEPHYR")
    with board(elf, [LOADS, LOADS], rtos="hwthread") as cores:
        said = record_until(6, "--gdb", STUB, "--elf", elf)
        assert not cores[0].is_halted and cores[1].halts == 0
    assert set(samples()) == {(0, *task) for task in TASKS}
    assert "does not stop every core" in said


def assert_example(least_ns):
    report = stint_json("report")
    assert report["lost"] == 0 and least_ns <= report["duration_ns"] < least_ns + 0.6e9
    audio, control = (named(report["threads"], name)["run_ns"] for name in ("audio", "control"))
    assert 3.3 < audio / control < 3.7
    assert ("Reset_Handler", "main", "run_frame", "filter_block") in stacks()


@pytest.mark.parametrize("is_shared, ticks_before", [(False, 0), (True, 150)],
                         ids=["its own block from boot", "a shared block, later"])
def test_rtt_is_recorded_in_one_command_without_a_halt(is_shared, ticks_before):
    elf = images.example("-DSTINT_PROBE_RTT=4096", *(
        ["-Wl,--wrap=board_start", f"{images.HERE}/application_rtt.c"] if is_shared else []))
    with board(elf, ticks_before=ticks_before) as [core]:
        stint("record", "--openocd", "board.cfg", "--elf", elf, "-d", "1s")
        assert core.halts == 0
    assert_example(1e9)
    assert is_shared or stint_json("report")["cut_percent"] < 5


def test_rtt_goes_on_after_a_reset():
    elf = images.example("-DSTINT_PROBE_RTT=4096")
    with board(elf) as [core]:
        core.machine.resets_at = 60
        said = stint("record", "--openocd", "board.cfg", "--elf", elf, "-d", "1s").stderr
    assert "was reset" in said
    assert [thread["name"] for thread in stint_json("report")["threads"]].count("audio") == 2


def test_openocds_own_rtt_server_finds_and_serves_the_channel():
    elf = images.example("-DSTINT_PROBE_RTT=4096")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    block = images.address_of(elf, "stint_rtt_block")
    with board(elf, ticks_before=10) as [core], images.running(
            [*OPENOCD, "-c", "gdb_port disabled", "-c", "log_output log", "-f", "board.cfg", "-c",
             f'init; rtt setup {block - 64} 256 "SEGGER RTT"; rtt start; rtt polling_interval 5;'
             f"echo [rtt channels]; rtt server start {port} 0"], stderr=subprocess.DEVNULL):
        wait_until(lambda: Path("log").exists() and "for rtt conn" in Path("log").read_text())
        stint("record", "--probe", f"127.0.0.1:{port}", "--elf", elf, "-d", "1s")
        assert core.halts == 0
    assert "0: stint 4096" in Path("log").read_text()
    assert_example(1e9)


def test_what_keeps_rtt_from_working_is_said():
    elf = images.example("-DSTINT_PROBE_RTT=4096")
    assert "needs --elf" in refusal("record", "--openocd", "board.cfg", status=2)
    assert "STINT_PROBE_RTT" in refusal("record", "--openocd", "x", "--elf", images.example())
    for configuration, built, words in [
            ("missing.cfg", elf, "missing.cfg(.|\n)*OpenOCD ended"),
            ("board.cfg", images.example("-DSTINT_PROBE_RTT=4096", "-O2"), "does not match"),
            ("-f board.cfg -c init -c halt", elf, "is halted")]:
        with contextlib.nullcontext() if "missing" in words else board(elf):
            said = stint("record", "--openocd", configuration, "--elf", built, status=1).stderr
        assert re.search(words, said), said
    assert not Path("trace.stint").exists()
