"""The probe's stacks, at waits and allocations, on each CPU other than the Cortex-M."""

from pathlib import Path

import pytest
from firmware import images
from support import events, stint, stint_json


@pytest.mark.parametrize("level", ["-Os", pytest.param("-O0", marks=pytest.mark.wide)])
@pytest.mark.parametrize("cpu", images.CPUS)
def test_waits_and_allocations_have_their_call_sites(cpu, level):
    elf = images.any_cpu(cpu, level)
    Path("capture").write_bytes(images.capture(elf, 12_000))
    stint("record", "--probe", "capture", "--elf", elf)
    allocations = [event["stack"] for event in events("trace.stint", "ALLOC")]
    assert len(allocations) > 12 and allocations == [
        ["_start", "main", *["descend"] * (number % 4 + 1), "make_buffer"]
        for number in range(len(allocations))]
    assert {(*event["stack"], *event["holder_site"])
            for event in events("trace.stint", "WAIT_BEGIN")} == {
        ("_start", "main", "read_config", "write_config")}
    assert "config_lock" in stint("locks").stdout
    leaked = (len(allocations) + 3) // 4
    assert stint_json("heap")["unfreed_bytes"] in (100 * leaked, 100 * leaked + 100)
