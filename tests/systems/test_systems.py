"""The main job on systems that others made. The truth is what dvr.c plants, and prints."""

import re
from pathlib import Path

import pytest

import systems
from planted_locks import function, functions
from support import named, stint, stint_json, wait_until

pytestmark = pytest.mark.other_cpus

DVR = "tests/systems/dvr.c"
FRAMES, FLUSHES, LEAK_BYTES, STATUS = 50, 2, 100, 7
THREADS = {"capture", "encoder", "writer", "journal"}
RUN = f"dvr {FRAMES} {STATUS}"
COMMANDS = {
    "untraced": RUN,
    "doctor": "stint-agent doctor",
    "default": f"stint-agent record -o default -- {RUN}",
    "locks": f"stint-agent record -e +locks,+heap -o locks -- {RUN}",
    "ptrace": f"stint-agent record --sampler ptrace -F 200 -o ptrace -- {RUN}",
    "script": "stint-agent record -e +heap -o script -- sh -c 'echo a b | cut -c 3; exit 5'",
    "daemon": "dvr 100000 &",
    "settle": "sleep 0.3",
    "running": "stint-agent record -o running -p dvr -d 1s",
    "all": "stint-agent record -o all -a -d 1s",
}


class Visit:
    """One boot of a system, in which all of COMMANDS have run."""

    def __init__(self, system, folder):
        self.folder = folder
        dvr = system.build(DVR)
        self.run = system.run(list(COMMANDS.values()), [*system.stint_files(), dvr], check=False,
                              timeout=800)
        self.outcomes = dict(zip(COMMANDS, self.run))
        (folder / "outcomes").write_text("\n".join(map(str, self.run)))
        self.names = system.names(dvr)

    def read(self, command, trace, *options):
        assert trace in self.run.files, self.outcomes[trace]
        return stint_json(command, self.run.save(trace, self.folder), *self.names, *options)


@pytest.fixture(scope="module", params=systems.systems("armhf", "arm64-rt"), ids=str)
def visit(request, tmp_path_factory):
    return Visit(request.param, tmp_path_factory.mktemp(request.param.name))


def check_one_program(threads):
    own = [named(threads, name) for name in THREADS]
    assert len({thread["pid"] for thread in own}) == 1
    assert own[0]["pid"] not in [thread["tid"] for thread in own]


def check_explained(why):
    """A frame takes the encoder a few milliseconds, so only the planted waits cost it a period."""
    stalls = [stall for stall in why["stalls"]
              if stall["thread"]["name"] == "encoder" and stall["duration_ns"] > 40e6]
    assert len(stalls) == FLUSHES, why
    for stall in stalls:
        assert (stall["cause"], stall["culprit"]["name"]) == ("lock", "journal")
        assert "config_lock" in str(stall["chain"])
        assert 70e6 < stall["duration_ns"] < 130e6


def test_programs_behave_as_they_do_untraced(visit):
    outcomes = visit.outcomes
    untraced = outcomes["untraced"]
    assert untraced.stdout.startswith(f"{FRAMES} frames, {FLUSHES} flushes")
    for name in "default", "locks", "ptrace":
        assert (outcomes[name].stdout, outcomes[name].status) == (untraced.stdout, STATUS), name
        assert "preload library" not in outcomes[name].stderr
    assert (outcomes["script"].stdout, outcomes["script"].status) == ("b\n", 5)


def test_doctor(visit):
    doctor = visit.outcomes["doctor"]
    source = visit.read("report", "default")["source"]
    assert doctor.status == 0 and f"from {source}" in doctor.stdout


@pytest.mark.parametrize("trace", ["default", "locks"])
def test_the_lock_and_its_holder_are_named(visit, trace):
    result = visit.read("locks", trace)
    lock = named(result["locks"], "config_lock")
    assert (lock["acquisitions"], lock["waits"]) == (FRAMES + FLUSHES, FLUSHES)
    assert result["findings"] == [] and result["lost"] == 0
    site, = lock["wait_sites"]
    assert "load_settings" in functions(site["stack"]) and "encoder" in functions(site["stack"])
    check_explained(visit.read("why", trace))


def test_the_leak_is_named(visit):
    heap = visit.read("heap", "locks")
    leak, = [site for site in heap["sites"] if function(site["function"]) == "remember_frame"]
    assert (leak["allocations"], leak["unfreed_bytes"]) == (FRAMES, FRAMES * LEAK_BYTES)
    assert heap["findings"] == []
    assert visit.read("heap", "script")["allocations"] > 0


@pytest.mark.parametrize("trace", ["default", "ptrace", "running"])
def test_threads_and_whole_stacks(visit, trace):
    report = visit.read("report", trace)
    check_one_program(report["threads"])
    assert report["lost"] == 0
    wall = visit.read("report", trace, "--wall")
    assert wall["cut_percent"] <= 1
    for name in "encode_frame", "take", "sleep_until":
        assert named(wall["functions"], name)["total_percent"] > 0


def test_the_whole_system(visit):
    report = visit.read("report", "all")
    check_one_program(report["threads"])
    assert named(report["threads"], "capture")["switches"] >= 20
    assert {"syslogd", "sh"} <= {thread["name"] for thread in report["threads"]}


@pytest.mark.parametrize("system", systems.systems("armhf"), ids=str)
def test_over_the_console(system):
    dvr = system.build(DVR)
    system.agent()
    link = ["--serial", "line", "--keep-agent", *system.names(dvr)]
    with system.boot(["console sh -i"], {"/bin/dvr": dvr}, serial="unix:line,server=on,wait=on",
                     real_time=True, timeout=800):
        wait_until(Path("line").exists)
        with systems.Console("line") as console:
            console.expect(b"# ")
        done = stint("record", *link, "--", *RUN.split(), status=STATUS)
        assert done.stdout.startswith(f"{FRAMES} frames, {FLUSHES} flushes")
        with systems.Console("line") as console:
            console.type("dvr 100000 & sleep 1; echo up$?")
            console.expect(b"up0")
        stacks = stint("stack", "dvr", *link).stdout
        top = stint_json("top", "-p", "dvr", "-d", "1s", *link)
    check_explained(stint_json("why", "trace.stint"))
    assert re.search(r"config_lock.*\n.*held by journal.*flush_log", stint("why").stdout)
    assert all(re.search(rf"^ +{name} ", stacks, re.MULTILINE) for name in THREADS), stacks
    assert "[cut]" not in stacks
    assert THREADS <= set(re.findall(r"\w+", str(top)))
