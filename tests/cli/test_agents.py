"""The static agent of each CPU, under qemu-user."""

import os
import re
import subprocess
from pathlib import Path

import cross
import pytest
from support import events, stint_json

pytestmark = pytest.mark.other_cpus

# Arithmetic, and where there may be no FPU at all, loads and stores too.
FLOATING_POINT = {
    "ppc32": r"f\w+|lf[sd]\w*|stf[sd]\w*|e[fv]\w+",
    "armv5": r"v\w+\S*",
    "i386": r"f\w\w+|\w+\s.*%x?mm\d.*",
    "mips": r"\w+\.[sd]|[ls][wd]c1|[mc][ft]c1",
    "mipsel": r"\w+\.[sd]|[ls][wd]c1|[mc][ft]c1",
    "aarch64": r"f(?!mov)\w+|[su]cvtf",
    "riscv64": r"f\w+\.[sd]\S*",
    "x86_64": r"f\w\w+|(add|sub|mul|div|u?comi)[sp][sd]|cvt\w+",
}
MODELS = {
    "ppc32": ["603", "750", "405ep", "440ep", "e500v2"],
    "armv5": ["arm926", "arm946", "cortex-a9"],
    "i386": ["486", "pentium"],
    "mips": ["4Kc", "24Kf"],
    "mipsel": ["4Kc", "24Kf"],
    "aarch64": ["cortex-a53"],
    "riscv64": ["sifive-u54"],
    "x86_64": ["qemu64"],
}


def record(arch, model, *emulator_options):
    cpu = str(min(os.sched_getaffinity(0)))
    subprocess.run(["taskset", "-c", cpu, *cross.emulator(arch, model), *emulator_options,
                    cross.agent(arch), "--source", "poll", "-e", "switches", "-o", "t.stint", "--",
                    "sleep", "0.3"], check=True)
    report = stint_json("report", "t.stint")
    assert report["source"] == "poll" and report["duration_ns"] >= 300_000_000
    # The emulator can take longer to translate the first polls than the command takes to start.
    assert any(thread["data"] == "sleep" for thread in events("t.stint", "THREAD"))


@pytest.mark.parametrize("arch, model", [(arch, model) for arch in cross.CPUS
                                         for model in MODELS[arch][1:]])
def test_it_runs_on_each_model(arch, model):
    record(arch, model)


@pytest.mark.parametrize("arch", cross.CPUS)
def test_it_runs_on_the_oldest_model_without_floating_point(arch):
    record(arch, MODELS[arch][0], "-d", "in_asm", "-D", "executed")
    instructions = re.findall(r"^0x\w+:\s+(?:[0-9a-f]{2,8} )*\s*([a-z].*)$",
                              Path("executed").read_text(errors="replace"), re.MULTILINE)
    assert len(instructions) > 5000
    assert not [text for text in instructions if re.match(rf"({FLOATING_POINT[arch]})(\s|$)", text)]


@pytest.mark.parametrize("arch", cross.CPUS)
def test_it_is_one_static_file(arch):
    headers = subprocess.run(["readelf", "-l", cross.agent(arch)], capture_output=True, text=True)
    assert "LOAD" in headers.stdout and not re.search("INTERP|DYNAMIC", headers.stdout)


@pytest.mark.parametrize("arch", cross.CPUS)
def test_it_is_at_most_350_000_bytes(arch):
    assert cross.agent(arch).stat().st_size <= 350_000
