"""load.cc on real kernels: always from the files in recorded/, and also built and run in QEMU for
each tree that is given (see kernels.py)."""

import re
import socket
from functools import partial

import pytest
from firmware import images, kernels
from firmware.kernels import BUILDS, trees
from firmware.test_gdb import samples
from support import events, named, stint, stint_json

FUNCTIONS = {"audio": "dsp::Filter<16>::run(unsigned int)",
             "control": "Motor::steer(unsigned int) const",
             "display": "draw(char const*, unsigned int)"}
SHARES = {"audio": 70, "control": 20, "display": 10}
WAKEUP_FROM_IRQ = 1
# These are from a probe that sent no stacks. Those below are resolved, since stacks need the ELF.
RECORDED = ["freertos.probe", "ecos.probe"]
WITH_STACKS = ["threadx.stint", "ecos-arm9.stint", *BUILDS]


@pytest.fixture(scope="module")
def trace(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("kernel") / "trace.stint"
    if request.param in BUILDS:
        return kernels.record(BUILDS[request.param](), path)
    if request.param.endswith(".stint"):
        return images.HERE / "recorded" / request.param
    stint("record", "--probe", images.HERE / "recorded" / request.param, "-o", path)
    return path


def pytest_generate_tests(metafunc):
    if "trace" in metafunc.fixturenames:
        test = metafunc.function.__name__
        names = WITH_STACKS + ([] if re.search("stack|site", test) else RECORDED)
        # On PowerPC the tick samples, and the load keeps step with it.
        names = [name for name in names if not ("samples" in test and "powerpc" in name)]
        metafunc.parametrize("trace", names, indirect=True, scope="module")


def assert_functions(trace):
    threads = stint_json("report", trace)["threads"]
    for name, function in FUNCTIONS.items():
        assert named(threads, name)["functions"][0]["name"] == function


def assert_shares(trace, measure, points=2):
    threads = stint_json("report", trace)["threads"]
    values = {name: named(threads, name)[measure] for name in SHARES}
    for name, share in SHARES.items():
        assert abs(100 * values[name] / sum(values.values()) - share) < points, values


def test_the_load_reads_within_2_points_by_time(trace):
    assert_shares(trace, "run_ns")


def test_the_load_reads_within_2_points_by_samples(trace):
    assert_shares(trace, "samples")


def test_switches_equal_the_kernels_own_count(trace):
    assert stint_json("report", trace)["lost"] == 0
    seen, to_threads, differences = 0, 0, []
    for event in events(trace, "SWITCH", "COUNTER"):
        seen += event["kind"] == "SWITCH"
        to_threads += event["kind"] == "SWITCH" and event["next_tid"] != 0
        if event["kind"] == "COUNTER" and event["data"] != "stack":
            differences.append(
                event["value"] - (to_threads if event["data"] == "switches to threads" else seen))
    assert seen > 500 and len(differences) >= 4 and len(set(differences)) == 1


def test_why_explains_the_inversion(trace):
    stalls = stint_json("why", trace, "--thread", "alarm")["stalls"]
    inversions = [stall for stall in stalls if stall["duration_ns"] > 30e6]
    assert inversions and all("inversion" in stall["cause"] for stall in inversions)
    assert {stall["culprit"]["name"] for stall in inversions} == {"indexer"}
    assert "held by logger" in stint("why", trace, "--thread", "alarm").stdout


def test_no_interrupt_seems_to_last_a_tick(trace):
    irqs = stint_json("report", trace)["irqs"]
    assert all((irq["worst_ns"] or 0) < 500_000 for irq in irqs)


def test_inheritance_shows_in_the_holders_priority(trace):
    threads = stint_json("report", trace)["threads"]
    logger, alarm = (named(threads, name)["tid"] for name in ("logger", "alarm"))
    priorities = {logger: set(), alarm: set()}
    for switch in events(trace, "SWITCH"):
        priorities.get(switch["next_tid"], set()).add(switch["next_prio"])
    assert priorities[alarm] < priorities[logger]


def test_brief_tasks_at_one_address_are_each_named(trace):
    jobs = [thread for thread in stint_json("report", trace)["threads"] if "job" in thread["name"]]
    assert len(jobs) >= 4 and {job["name"] for job in jobs} == {"odd job", "even job"}
    assert all(1.0e6 < job["run_ns"] < 1.2e6 for job in jobs)


def test_samples_have_whole_stacks(trace):
    assert_functions(trace)
    assert stint_json("report", trace)["cut_percent"] < 5
    callers = {sample["stack"][-2].split("(")[0] for sample in events(trace, "SAMPLE")
               if sample["stack"][-1] == FUNCTIONS["audio"]}
    assert callers == {"filter"}


def test_the_inversion_has_its_call_sites(trace):
    said = stint("why", trace, "--thread", "alarm").stdout
    assert re.search(r"config_lock in kernel_lock \(kernel.cc?:\d+\) < raise_alarm", said)
    assert re.search(r"held by logger .*, taken in kernel_lock \(kernel.cc?:\d+\)", said)
    assert re.search(r"indexer .* ran, in crunch \(load.cc:\d+\) < every", said)


def test_the_deepest_stack_is_what_the_kernel_measures(trace):
    audio = named(stint_json("report", trace)["stack_use"], "audio")
    depths = [(event["kind"], event.get("used", event.get("value")))
              for event in events(trace, "COUNTER", "STACK_USE")
              if event["data"] == "stack" or event["tid"] == audio["tid"]]
    # Both only ever grow, so each must lie between its neighbours. The kernel's also counts what
    # aligning the stack's top takes, which is less than 16 bytes.
    assert len(depths) > 9 and all(b > a - 16 for (_, a), (_, b) in zip(depths, depths[1:]))
    last = [depth for kind, depth in depths if kind == "STACK_USE"][-1]
    assert 100 < last == audio["used_bytes"] < audio["size_bytes"] / 2
    assert re.search(r"STACK OF .*\n(.*\n)*audio ", stint("report", trace).stdout)


def test_the_heap_has_the_site_of_the_leak(trace):
    rounds = sum(event["data"] == "stack" for event in events(trace, "COUNTER"))
    unfreed = stint("heap", trace).stdout.split("Never freed:")[1].split("\n\n")[0]
    [blocks] = re.findall(r"(\d+)  (?:kernel_allocate .* < )?remember ", unfreed)
    assert rounds - 1 <= int(blocks) <= rounds and "  keep_house" not in unfreed


def each(name, builds):
    """Runs a test for each of these, and leaves it out if there is none."""
    return pytest.mark.parametrize(name, builds.values(), ids=builds) if builds else lambda _: None


@each("build", {
    **{f"freertos {tree.name}": partial(kernels.freertos, tree, "-DWRITE=NULL")
       for tree in trees("FREERTOS")},
    **{f"threadx {tree.name}": partial(kernels.threadx, tree, "-DWRITE=NULL")
       for tree in trees("THREADX")},
    **{f"ecos {tree.name}": partial(kernels.ecos, tree, "i386", "RING") for tree in trees("ECOS")}})
def test_a_stub_finds_the_task_through_the_elfs_types(build):
    elf = build()
    with images.with_stub(elf) as address:
        stint("record", "--gdb", address, "--elf", elf, "-d", "5s")
        # QEMU stops at devices far more often than their share, so only who runs what is known.
        assert {sample[1:] for sample in samples() if sample[2] in FUNCTIONS.values()} == set(
            FUNCTIONS.items())
        stint("record", "--gdb", address, "--elf", elf, "--ring", "-d", "2s")
    assert_functions("trace.stint")
    assert_shares("trace.stint", "run_ns")


@each("tree", {tree.name: tree for tree in trees("FREERTOS")})
def test_in_tickless_idle_an_interrupt_wakes_at_once_and_ends_no_other(tree):
    elf = kernels.freertos(tree, "-DconfigUSE_TICKLESS_IDLE=1", load="freertos/wakeups.c")
    stint("record", "--probe", images.over_serial(elf), "--elf", elf, "-d", "1s")
    listener = named(stint_json("report")["threads"], "listener")["tid"]
    slow_handler = 26
    seen = [event for event in events("trace.stint", "IRQ_ENTER", "IRQ_EXIT", "MARK", "WAKEUP")
            if event["kind"] == "MARK" or event.get("irq") == slow_handler
            or event.get("woken_tid") == listener and event["time_ns"] > 10e6]
    assert len(seen) > 60
    for enter, mark, wakeup, end in zip(*[iter(seen)] * 4):
        assert [event["kind"] for event in (enter, mark, wakeup, end)] == [
            "IRQ_ENTER", "MARK", "WAKEUP", "IRQ_EXIT"]
        assert wakeup["flags"] & WAKEUP_FROM_IRQ and end["time_ns"] - enter["time_ns"] > 500_000


@each("tree", {tree.name: tree for tree in trees("FREERTOS")})
def test_with_its_sender_the_probe_fits_4_kb_and_with_no_stacks_2(tree):
    sizes = images.footprint(kernels.freertos(tree, images.NO_STACKS, "-DCLOCK=board_clock"))
    assert 1000 < sizes["code"] <= 2048 and 100 < sizes["ram"] <= 128
    assert images.footprint(kernels.freertos(
        tree, "-DSTINT_PROBE_RTT=4096", "-DWRITE=stint_rtt_write"))["code"] <= 4096


@each("tree", {tree.name: tree for tree in trees("ECOS")})
def test_ecos_over_tcp_serves_one_host_after_another(tree):
    elf = kernels.ecos(tree, "i386", "TCP")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with images.with_stub(elf, "-device", "rtl8139,netdev=net,romfile=", "-netdev",
                          f"user,id=net,restrict=on,hostfwd=tcp:{address}-:7468"):
        # QEMU hangs up on those who call before eCos listens.
        assert any(not stint("record", "--probe", address, "-d", "0.1s", status=None).returncode
                   for _ in range(200))
        stint("record", "--probe", address, "--elf", elf, "-d", "3s")
    assert_functions("trace.stint")
    assert_shares("trace.stint", "run_ns")
