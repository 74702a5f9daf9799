"""The probe on a bare Cortex-M3 in QEMU, and `record --probe`."""

import contextlib
import os
import pty
import random
import re
import signal
import socket
import subprocess
import threading
import tty
import zlib
from pathlib import Path

import pytest
from firmware import images
from support import STINT, events, named, refusal, stint, stint_json

SHARES = {"audio": 70, "control": 20, "display": 10}


@pytest.fixture(scope="module")
def elf():
    return images.example()


@pytest.fixture(scope="module")
def sent(elf):
    """About 2.4 s of the example."""
    return images.capture(elf, 24_000)


def record(data, elf, *options, status=0):
    Path("capture").write_bytes(data)
    return stint("record", "--probe", "capture", "--elf", elf, *options, status=status)


def tried(name, *flags):
    """Records a trial, and gives its counters."""
    elf = images.trial(name, "capture", *flags)
    stint("record", "--probe", "capture", "--elf", elf)
    counters = {}
    for event in events("trace.stint", "COUNTER"):
        counters.setdefault(event["data"], []).append(event["value"])
    return counters


def chunks(data):
    """Splits an undamaged stream."""
    while len(data) >= 12:
        size = int.from_bytes(data[4:7], "little") + 12
        if size <= len(data):
            yield data[:size]
        data = data[size:]


def assert_shares(values):
    total = sum(values[name] for name in SHARES)
    for name, share in SHARES.items():
        assert abs(100 * values[name] / total - share) < 2, values


@contextlib.contextmanager
def server(serve):
    """Gives the ADDRESS of a loopback port whose first caller is passed to `serve`."""
    def accept():
        with listener.accept()[0] as caller, contextlib.suppress(OSError):
            serve(caller)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_the_example_reads_70_20_10_by_task_and_function(elf):
    stint("record", "--probe", images.over_serial(elf), "--elf", elf, "-d", "2s")
    report = stint_json("report")
    assert (report["source"], report["exact"], report["lost"]) == ("probe", True, 0)
    assert 2.0e9 <= report["duration_ns"] < 2.1e9
    threads = {name: named(report["threads"], name) for name in SHARES}
    assert_shares({name: thread["run_ns"] for name, thread in threads.items()})
    assert_shares({name: thread["samples"] for name, thread in threads.items()})
    # The last runs from RAM, 512 MB from the others.
    for name, function in zip(SHARES, ("filter_block", "update_pid", "draw_digits")):
        assert threads[name]["functions"][0]["name"] == function
        assert abs(threads[name]["switches"] - report["duration_ns"] / 1e7) <= 1


@pytest.mark.parametrize("flags", [[], ["-O0"], ["-O2", "-mcpu=cortex-m0"],
                                   ["-fno-omit-frame-pointer", "-g0"]], ids=str)
def test_stacks_reach_the_entry(flags):
    elf = images.example(*flags)
    record(images.capture(elf, 8000), elf)
    assert stint_json("report")["cut_percent"] < 5
    stacks = {tuple(event["stack"]) for event in events("trace.stint", "SAMPLE")}
    for leaf in ("filter_block", "draw_digits"):
        assert {stack for stack in stacks if stack[-1] == leaf} == {
            ("Reset_Handler", "main", "run_frame", leaf)}


def test_the_example_fits_115200_baud(elf, sent):
    record(sent, elf)
    assert len(sent) / stint_json("report")["duration_ns"] * 1e9 < 11520


def test_without_stacks_a_caller_is_given_only_where_the_link_register_holds_it():
    elf = images.example(images.NO_STACKS)
    record(images.capture(elf, 8000), elf)
    stacks = {tuple(event["stack"]) for event in events("trace.stint", "SAMPLE")}
    assert {stack for stack in stacks if stack[-1] == "filter_block"} == {
        ("[cut]", "run_frame", "filter_block")}
    assert {stack for stack in stacks if stack[-1] == "main"} == {("[cut]", "main")}


def test_spans_counters_and_interrupts_have_names_and_times(elf, sent):
    record(sent, elf)
    begin, end = events("trace.stint", "SPAN_BEGIN", "SPAN_END")[2:4]
    assert (begin["data"], begin["deadline_ns"]) == ("filter", 8_000_000)
    assert 4.0e6 < end["time_ns"] - begin["time_ns"] < 4.1e6
    assert [event["value"] for event in events("trace.stint", "COUNTER")[:3]] == [0, 5, 10]
    ticks = [event["time_ns"] for event in events("trace.stint", "IRQ_ENTER")]
    # A sample holds a tick off while it looks at the stack.
    delays = sorted(time_ns - number * 10_000_000 for number, time_ns in enumerate(ticks))
    assert delays[len(delays) * 9 // 10] - delays[0] < 1000 and delays[-1] - delays[0] < 120_000
    assert "SysTick_Handler" in stint("report").stdout


def test_samples_are_out_of_step_with_the_tick(elf, sent):
    record(sent, elf)
    phases = [event["time_ns"] % 1_000_000 // 250_000 for event in events("trace.stint", "SAMPLE")]
    assert all(0.2 < phases.count(quarter) / len(phases) < 0.3 for quarter in range(4))


def test_every_command_takes_the_trace(elf, sent):
    record(sent, elf)
    assert "audio" in stint("switches").stdout
    assert stint_json("why")["stalls"] == []
    stint("view", "-o", "page.html")
    stint("export", "--format", "callgrind", "-o", "calls")
    assert "filter_block" in Path("calls").read_text()


def test_calls_are_counted_exactly():
    elf = images.example("-finstrument-functions", "-DEVENTS=0x9f",
                         "-finstrument-functions-exclude-file-list=src/,include/,board.c")
    record(images.capture(elf, 8000), elf)
    entries = [(event["depth"], event["function"][-1])
               for event in events("trace.stint", "CALL_ENTER")]
    frames = len(events("trace.stint", "SPAN_BEGIN"))
    assert frames > 20 and stint_json("report")["lost"] == 0
    assert abs(entries.count((0, "filter_block")) - frames) <= 1
    assert abs(entries.count((0, "draw_digits")) - frames) <= 1
    assert abs(len(entries) - len(events("trace.stint", "CALL_EXIT"))) <= 3


def test_a_host_that_joins_at_any_byte_gets_the_names(elf, sent):
    for start in (1, 3001, 6789):
        record(sent[start:], elf)
        report = stint_json("report")
        assert report["lost"] == 0 and report["duration_ns"] > 1.4e9
        assert_shares({name: named(report["threads"], name)["run_ns"] for name in SHARES})


def flip(chunk):
    return chunk[:40] + bytes([chunk[40] ^ 4]) + chunk[41:]


@pytest.mark.parametrize("damage", [flip, lambda chunk: chunk[:30] + chunk[31:], lambda _: b""],
                         ids=["flipped", "dropped", "missing"])
def test_damage_costs_only_its_chunk_and_a_second_of_outer_frames(elf, sent, damage):
    parts = list(chunks(sent))
    record(sent, elf)
    whole = events("trace.stint", "SAMPLE")
    victim = max(range(20, 26), key=lambda index: len(parts[index]))
    done = record(b"".join([*parts[:victim], damage(parts[victim]), *parts[victim + 1:]]), elf)
    if damage(parts[victim]):
        assert f"skipped {len(damage(parts[victim]))} damaged" in done.stderr
    [loss] = events("trace.stint", "LOSS")
    assert 20 < loss["count"] < 200 and loss["gap_ns"] < 60e6
    kept = [event for event in whole
            if not loss["time_ns"] - loss["gap_ns"] < event["time_ns"] < loss["time_ns"]]
    # Until the probe next starts its stacks afresh, they may be cut, but never wrong.
    for seen, true in zip(events("trace.stint", "SAMPLE"), kept, strict=True):
        if 0 <= seen["time_ns"] - loss["time_ns"] < 1.1e9 and seen["stack"][0] == "[cut]":
            true = {**true, "stack": ["[cut]", *true["stack"][1 - len(seen["stack"]):]]}
        assert seen == true
    report = stint_json("report")
    assert not report["exact"] and named(report["threads"], "unknown")["run_ns"] == loss["gap_ns"]


def test_foreign_bytes_between_chunks_cost_nothing(elf, sent):
    record(sent, elf)
    whole = stint_json("report")
    # The last is a sound header, of a chunk of 1 MB that never comes.
    header = b"\xf5\x9c\x01\x00\x00\x00\x10"
    noises = [b"printf: hello\r\n", random.Random(1).randbytes(300),
              header + bytes([zlib.crc32(header) & 255])]
    parts = list(chunks(sent))
    noisy = b"".join(noises[index % 3] + part for index, part in enumerate(parts))
    done = record(noisy, elf)
    assert f"skipped {len(noisy) - sum(map(len, parts)) - len(noises[0])} damaged" in done.stderr
    assert stint_json("report") == whole


def test_a_reset_is_a_marked_gap_and_time_goes_on(elf, sent):
    parts_ns = 0
    for part in (sent[:10_000], sent):
        record(part, elf)
        parts_ns += stint_json("report")["duration_ns"]
    done = record(sent[:10_000] + sent, elf)
    assert "reset" in done.stderr
    report = stint_json("report")
    assert len(events("trace.stint", "LOSS")) == 1 and abs(report["duration_ns"] - parts_ns) < 1e6
    assert [thread["name"] for thread in report["threads"]].count("audio") == 2


def test_a_narrow_counter_may_wrap_while_idle():
    tried("narrow clock")
    before, after = events("trace.stint", "MARK")
    assert 100e6 < after["time_ns"] - before["time_ns"] < 101e6


def test_time_is_exact_after_100_hours_at_1_ghz():
    assert tried("long time")["hour"] == [hour * -10**12 for hour in range(100)]
    assert [event["time_ns"] for event in events("trace.stint", "COUNTER")] == [
        hour * 3600 * 10**9 for hour in range(100)]


def test_a_full_ring_counts_what_it_loses():
    tried("full ring")
    losses = events("trace.stint", "LOSS")
    assert len(losses) == 10
    assert len(events("trace.stint", "SWITCH")) + sum(loss["count"] for loss in losses) == 1000
    unknown = named(stint_json("report")["threads"], "unknown")
    assert unknown["run_ns"] == sum(loss["gap_ns"] for loss in losses)


@pytest.mark.parametrize("flags", [[], [images.NO_STACKS]], ids=str)
def test_nested_interrupts_lose_and_disorder_nothing(flags):
    counters = tried("nesting", *flags)
    assert events("trace.stint", "LOSS") == []
    assert counters["loop"] == list(range(3000))
    assert counters["tick"] == list(range(1, counters["ticks"][0] + 1))
    samples = events("trace.stint", "SAMPLE")
    assert [len(samples)] == counters["samples"]
    assert any("SysTick_Handler" in sample["stack"] for sample in samples)


def test_115200_baud_carries_samples_and_switches_and_sheds_interrupts():
    counters = tried("slow line")
    assert [len(events("trace.stint", "SAMPLE"))] == counters["samples"]
    assert len(events("trace.stint", "SWITCH")) > 900
    losses = events("trace.stint", "LOSS")
    assert {loss["classes"] for loss in losses} == {4}
    shed = sum(loss["count"] for loss in losses)
    assert [len(events("trace.stint", "IRQ_ENTER")) + shed] == counters["ticks"]


def changing_stacks(trial):
    """The share of whole stacks, after checking that nothing else is missing."""
    counters = tried(trial)
    stacks = [event["stack"] for event in events("trace.stint", "SAMPLE")]
    assert [len(stacks)] == counters["samples"] and events("trace.stint", "LOSS") == []
    assert len(events("trace.stint", "SWITCH")) > 1450
    for stack in stacks:
        # SysTick's handler ends with a jump into the probe.
        assert re.match(r"\[cut\]|start_task|Reset_Handler|SysTick|stint_probe_", stack[0])
    return sum("[cut]" not in stack for stack in stacks) / len(stacks), stacks


def test_115200_baud_carries_200_whole_stacks_and_500_switches_a_second():
    whole, stacks = changing_stacks("stacks on a line")
    assert whole > 0.99 and len(stacks) > 570 and len(set(map(tuple, stacks))) > 15
    assert os.path.getsize("capture") / 3 < 11520


def test_stacks_are_shed_before_samples_and_switches():
    assert 0.05 < changing_stacks("too many stacks")[0] < 0.95
    assert "cut stacks to keep the switches" in str(stint_json("report")["notices"])


def test_a_stack_deeper_than_the_table_is_cut_and_says_why():
    tried("big frame")
    stacks = [event["stack"] for event in events("trace.stint", "SAMPLE")]
    assert len(stacks) > 30 and {tuple(stack[:3]) for stack in stacks} == {
        ("[cut]", "wait_in_big_frame", "wait_us")}
    assert "STINT_PROBE_STACK_WORDS" in str(stint_json("report")["notices"])


def test_the_systick_clock_keeps_to_a_free_running_timer():
    counters = tried("systick clock")
    assert counters["ticks"][0] > 400 and counters["worst"][0] < 25  # a microsecond


def test_a_clock_that_stops_is_noticed():
    tried("stopping clock")
    assert "stops while the CPU sleeps" in str(stint_json("report")["notices"])


def test_awkward_names_and_a_reused_address():
    tried("names")
    names = [thread["name"] for thread in stint_json("report")["threads"]]
    assert {"a) R 1 (b", "new\nline", "four", "a name of far more than thirty-"} < set(names)
    assert names.count("twice") == 2 and any(re.fullmatch("task 0x2.*", name) for name in names)
    assert "\x1b" not in stint("report").stdout


def test_an_event_costs_at_most_100_instructions():
    counters = tried("costs")
    for event in ("switch", "sample"):
        assert 20 < images.instructions(counters[event][0]) <= 100


def test_without_stacks_the_probe_fits_1801_bytes_of_code_and_128_of_ram():
    sizes = images.footprint(images.example(images.NO_STACKS, "-DCLOCK=board_clock"))
    assert 1000 < sizes["code"] <= 1801 and 100 < sizes["ram"] <= 128


def test_with_everything_the_probe_fits_4_kb_of_code():
    elf = images.example("-DSTINT_PROBE_RTT=4096", "-Wl,--no-gc-sections")
    assert 3000 < images.footprint(elf)["code"] <= 4096


def test_the_folder_of_the_first_release_still_builds():
    images.run("make", "-C", images.EXAMPLE, f"OUT={Path.cwd()}",
               f"PORT={images.PROBE}/ports/cortex-m")
    assert images.footprint("example.elf") == images.footprint(images.example())


def test_a_sample_takes_at_most_7_bytes_with_framing():
    tried("samples alone")
    assert len(events("trace.stint", "SAMPLE")) == 1000
    assert os.path.getsize("capture") <= 7000


def test_it_links_where_inline_means_what_it_did_in_old_compilers():
    assert "stint_probe_poll" in images.run("arm-none-eabi-nm", images.example("-fgnu89-inline"))


def test_nothing_is_left_when_it_is_compiled_out():
    elf = images.example(probe=False)
    symbols = images.run("arm-none-eabi-nm", elf)
    assert "filter_block" in symbols and not re.search("stint|probe|crc", symbols)


@pytest.mark.parametrize("flags, probe, reason", [
    (["-O2"], True, "differs|elsewhere"), ([], False, "has no probe")])
def test_another_build_is_refused(sent, flags, probe, reason):
    done = record(sent, images.example(*flags, probe=probe), status=1)
    assert re.search(f"does not match the target: .*({reason})", done.stderr)
    assert not Path("trace.stint").exists()


def test_one_changed_instruction_in_hot_code_is_noticed(elf, sent):
    address = images.address_of(elf, "filter_block")
    sections = images.run("arm-none-eabi-objdump", "-h", elf)
    text = re.search(r" \.text +\w+ +(\w+) +\w+ +(\w+)", sections)
    image = bytearray(elf.read_bytes())
    image[address + 10 - int(text[1], 16) + int(text[2], 16)] ^= 1
    Path("patched.elf").write_bytes(image)
    assert "differs" in record(sent, "patched.elf", status=1).stderr


def test_what_is_no_probe_is_refused(elf, sent):
    assert "nothing came" in record(b"", elf, status=1).stderr
    assert "baud rate" in record(random.Random(2).randbytes(5000), elf, status=1).stderr
    assert "settings" in record(sent[3000:4000], elf, status=1).stderr
    assert "-e locks" in record(sent, elf, "-e", "+locks", status=1).stderr
    assert "no command" in refusal("record", "--probe", "capture", "--", "true", status=2)
    assert "missing.elf" in refusal("record", "--probe", "capture", "--elf", "missing.elf")
    assert not Path("trace.stint").exists()


def test_over_tcp_a_disconnect_keeps_the_trace(elf, sent):
    with server(lambda caller: caller.sendall(sent)) as address:
        done = stint("record", "--probe", address, "--elf", elf, "-d", "60s", status=1)
    assert "is in the trace" in done.stderr
    assert stint_json("report")["duration_ns"] > 2e9


def test_a_probe_that_falls_silent_ends_the_recording(elf, sent):
    with server(lambda caller: (caller.sendall(sent[:3000]), caller.recv(1))) as address:
        done = stint("record", "--probe", address, "--elf", elf, "-d", "1s", status=1)
    assert "fell silent" in done.stderr
    assert named(stint_json("report")["threads"], "audio")["samples"] > 50


def test_over_a_serial_line_until_ctrl_c(elf, sent):
    far, near = pty.openpty()
    tty.setraw(near)
    os.set_blocking(far, False)
    with images.running([STINT, "record", "--probe", f"{os.ttyname(near)}:115200", "--elf", elf],
                        stderr=subprocess.DEVNULL) as recorder:
        # Bytes from before it opens the line may be thrown away, so it can hear the start twice.
        while not Path("trace.stint").exists() and recorder.poll() is None:
            with contextlib.suppress(BlockingIOError):
                os.write(far, sent[:2000])
            with contextlib.suppress(subprocess.TimeoutExpired):
                recorder.wait(0.05)
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait() == 0
    assert "filter_block" in stint("report").stdout
    os.close(far)
    os.close(near)
