"""load.cc on real eCos and FreeRTOS: always from the captures in recorded/, and also built and run
in QEMU for each tree that is given (see images.py)."""

import socket

import pytest
from firmware import images
from support import events, named, stint, stint_json

FUNCTIONS = {"audio": "dsp::Filter<16>::run(unsigned int)",
             "control": "Motor::steer(unsigned int) const",
             "display": "draw(char const*, unsigned int)"}
SHARES = {"audio": 70, "control": 20, "display": 10}
TREES = [name for name, tree in (("freertos", images.FREERTOS), ("ecos", images.ECOS)) if tree]


def image(kernel, ring=False):
    if kernel == "ecos":
        return images.ecos("RING" if ring else "SERIAL")
    return images.freertos("-DWRITE=NULL") if ring else images.freertos()


@pytest.fixture(scope="module", params=["recorded freertos", "recorded ecos", *TREES])
def trace(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("kernel") / "trace.stint"
    if request.param in TREES:
        elf = image(request.param)
        stint("record", "--probe", images.over_serial(elf), "--elf", elf, "-d", "6s", "-o", path)
        assert_functions(path)
    else:
        stint("record", "--probe", images.HERE / f"recorded/{request.param.split()[1]}.probe",
              "-o", path)
    return path


def assert_functions(trace):
    threads = stint_json("report", trace)["threads"]
    for name, function in FUNCTIONS.items():
        assert named(threads, name)["functions"][0]["name"] == function


def assert_shares(trace, measure, points=2):
    threads = stint_json("report", trace)["threads"]
    values = {name: named(threads, name)[measure] for name in SHARES}
    for name, share in SHARES.items():
        assert abs(100 * values[name] / sum(values.values()) - share) < points, values


@pytest.mark.parametrize("measure", ["run_ns", "samples"])
def test_the_load_reads_within_2_points(trace, measure):
    assert_shares(trace, measure)


def test_switches_equal_the_kernels_own_count(trace):
    assert stint_json("report", trace)["lost"] == 0
    seen, differences = 0, []
    for event in events(trace, "SWITCH", "COUNTER"):
        seen += event["kind"] == "SWITCH"
        if event["kind"] == "COUNTER":
            differences.append(event["value"] - seen)
    assert seen > 500 and len(differences) >= 4 and len(set(differences)) == 1


def test_why_explains_the_inversion(trace):
    stalls = stint_json("why", trace, "--thread", "alarm")["stalls"]
    inversions = [stall for stall in stalls if stall["duration_ns"] > 30e6]
    assert inversions and all("inversion" in stall["cause"] for stall in inversions)
    assert {stall["culprit"]["name"] for stall in inversions} == {"indexer"}
    assert "held by logger" in stint("why", trace, "--thread", "alarm").stdout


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


if TREES:
    @pytest.mark.parametrize("kernel", TREES)
    def test_a_stub_finds_the_task_through_the_elfs_types(kernel):
        elf = image(kernel, ring=True)
        with images.with_stub(elf) as address:
            stint("record", "--gdb", address, "--elf", elf, "-d", "5s")
            assert_functions("trace.stint")
            stint("record", "--gdb", address, "--elf", elf, "--ring", "-d", "2s")
        assert_functions("trace.stint")
        assert_shares("trace.stint", "run_ns")


if images.FREERTOS:
    def test_the_probe_with_its_sender_fits_2_kb_of_code_and_128_bytes_of_ram():
        sizes = images.footprint(images.freertos())
        assert 1000 < sizes["code"] <= 2048 and 100 < sizes["ram"] <= 128


if images.ECOS:
    def test_ecos_over_tcp_serves_one_host_after_another():
        elf = images.ecos("TCP")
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
