"""--trace and --trace-kernel on systems that others made."""

import re
import subprocess
from pathlib import Path

import pytest

import cross
import systems
from calls_support import CHORES, PLUGIN, UNAWARE, UNAWARE_FLAGS, check_unaware, counts_in
from support import named, stint, stint_json, wait_until

pytestmark = pytest.mark.other_cpus

TRACING = "/sys/kernel/debug/tracing"
STATE = (f"sh -c 'cd {TRACING}; cat ?probe_events current_tracer set_ftrace_filter; "
         "ls instances 2>&1'")
FEW = "--trace-kernel *sys_umask,do_nanosleep,hrtimer_interrupt"
MANY = "--trace-kernel *sys_umask,do_nanosleep,hrtimer_*,*sys_get*"
RECORD = "stint-agent record"


def killed(options):
    return f"sh -c '(sleep 4; kill -9 $$) & exec {RECORD} -o /tmp/cut {options} -- chores 9000'"


COMMANDS = {
    "mount": "mount debugfs /sys/kernel/debug",
    "before": STATE,
    "doctor": "stint-agent doctor",
    "few": f"{RECORD} -o few {FEW} -- sh -c 'chores 20; cat {TRACING}/kprobe_profile'",
    "many": f"{RECORD} -o many {MANY} -- sh -c 'chores 20; cat {TRACING}/current_tracer'",
    "both": f"{RECORD} -o both {FEW} --trace do_round@20ms,set_mask -- chores 20",
    "typo": f"{RECORD} -o typo --trace-kernel do_nanoslep -- chores 1",
    "static": f"{RECORD} -o static --trace do_round@20ms,set_* -- fixed 20",
    "daemon": "chores 100000 &",
    "settle": "sleep 0.3",
    "running": f"{RECORD} -o running --trace do_round@20ms,set_mask -p chores -d 0.3s",
    "after": STATE,
    "kill few": killed(FEW),
    "settle few": "sleep 2",
    "kill many": killed(MANY),
    "settle many": "sleep 2",
    "kill static": killed("--trace set_mask").replace("chores", "fixed"),
    "settle static": "sleep 2",
    "after kills": STATE,
}


class Visit:
    def __init__(self, system, folder):
        self.folder = folder
        chores = system.build(CHORES)
        static = cross.build(system.arch, CHORES, name="fixed")
        self.run = system.run(list(COMMANDS.values()),
                              [*system.stint_files(calls=True), chores, static], check=False,
                              timeout=800)
        self.outcomes = dict(zip(COMMANDS, self.run))
        (folder / "outcomes").write_text("\n".join(map(str, self.run)))
        self.names = system.names(chores, static)

    def read(self, command, trace):
        assert self.outcomes[trace].status == 0, self.outcomes[trace]
        return stint_json(command, self.run.save(trace, self.folder), *self.names)

    def offers(self, way):
        return way in self.outcomes["doctor"].stdout


def tracing_systems():
    """One that is given needs TRAPS=1 in the environment, if it is a PowerPC."""
    return [systems.from_environment() or pytest.param(
        systems.DEBIAN["amd64"], marks=[pytest.mark.wide, pytest.mark.xdist_group("amd64")])]


@pytest.fixture(scope="module", params=tracing_systems(), ids=str)
def visit(request, tmp_path_factory):
    return Visit(request.param, tmp_path_factory.mktemp(request.param.name))


def refuses(visit, trace, way, reason):
    """On a system without that way, stint must say so. Debian's has them all."""
    if visit.offers(way):
        return False
    assert systems.from_environment()
    assert visit.outcomes[trace].status == 1 and reason in visit.outcomes[trace].stderr
    return True


def missed_deadlines(why):
    return [stall for stall in why["stalls"] if stall["span"] == "do_round"]


@pytest.mark.parametrize("trace", ["few", "many"])
def test_kernel_functions(visit, trace):
    if refuses(visit, trace, "--trace-kernel by", "CONFIG_KPROBE_EVENTS"):
        return
    report = visit.read("report", trace)
    umasks = sum(count for name, count in counts_in(report).items() if name.endswith("sys_umask"))
    assert umasks == 200 and report["lost"] == 0
    assert counts_in(report)["hrtimer_interrupt"] >= 2
    assert named(report["calls"], "do_nanosleep")["worst_waiting_ns"] > 29e6
    told = visit.outcomes[trace].stdout
    if trace == "few" and visit.offers("by kprobes"):
        assert re.findall(r"e\d+ +(\d+) +0", told).count("200") >= 1, told
    if trace == "many" and visit.offers("function-graph"):
        assert told == "function_graph\n"


def test_kernel_functions_lie_inside_the_programs_and_in_chains(visit):
    if refuses(visit, "both", "--trace-kernel by", "CONFIG_KPROBE_EVENTS"):
        return
    stalls = missed_deadlines(visit.read("why", "both"))
    assert [stall["chain"][-1]["traced_call"] for stall in stalls] == ["do_nanosleep"] * 2
    paths = stint("export", visit.folder / "both", *visit.names, "--format", "folded", "--profile",
                  "calls", "-o", "-").stdout
    assert re.search(r"do_round;set_mask;\w*sys_umask ", paths), paths
    assert "'do_nanoslep' matches no function" in visit.outcomes["typo"].stderr


@pytest.mark.parametrize("trace", ["static", "running"])
def test_uprobes(visit, trace):
    if refuses(visit, trace, "by uprobes", "cannot record calls"):
        return
    report = visit.read("report", trace)
    counts = counts_in(report)
    assert abs(counts["set_mask"] - 10 * counts["do_round"]) <= 10 and counts["do_round"] >= 20
    assert trace == "running" or (counts["do_round"], counts["set_mask"]) == (20, 200)
    assert named(report["calls"], "do_round")["worst_waiting_ns"] > 29e6
    assert len(missed_deadlines(visit.read("why", trace))) >= 2


def test_nothing_is_left_even_after_a_kill(visit):
    before = visit.outcomes["before"].stdout
    if visit.offers("--trace-kernel by"):
        assert visit.outcomes["kill few"].status == visit.outcomes["kill many"].status == 128 + 9
    assert (visit.outcomes["after"].stdout, visit.outcomes["after kills"].stdout) == (before,) * 2


@pytest.mark.parametrize("system", systems.systems("armhf"), ids=str)
def test_the_program_cannot_tell(system, tmp_path):
    """Real caches and a real kernel's signal frames, which qemu-user has not."""
    has_libgcc = any(system.root().glob("**/libgcc_s.so.1"))
    unaware = system.build(UNAWARE, [*UNAWARE_FLAGS, *([] if has_libgcc else ["-DWITHOUT_LIBGCC"])])
    plugin = system.build(PLUGIN, last_flags=["-shared", "-fPIC"])
    run = system.run(["unaware ./plugin", f"{RECORD} -e calls -o all -- unaware ./plugin"],
                     [*system.stint_files(calls=True), unaware, plugin], timeout=800)
    report = stint_json("report", run.save("all", tmp_path), *system.names(unaware, plugin))
    check_unaware(run[0].stdout, run[1].stdout, report)


@pytest.mark.parametrize("system", systems.systems(), ids=str)
def test_a_stripped_programs_missed_deadline_is_explained(system):
    dvr = system.build("tests/systems/dvr.c")
    subprocess.run(["llvm-strip", dvr, "-o", "dvr"], check=True)
    system.agent()
    with system.boot(["console sh -i"], {"/bin/dvr": Path("dvr")}, real_time=True, timeout=800,
                     serial="unix:line,server=on,wait=on"):
        wait_until(Path("line").exists)
        with systems.Console("line") as console:
            console.expect(b"# ")
        stint("record", "--serial", "line", *system.names(dvr), "--trace", "load_settings@20ms",
              "--", "dvr", "50")
    missed = [stall for stall in stint_json("why")["stalls"] if stall["span"] == "load_settings"]
    assert [(stall["cause"], stall["culprit"]["name"]) for stall in missed] == [
        ("lock", "journal")] * 2
    assert counts_in(stint_json("report")) == {"load_settings": 50}
    stint("why", "--check", status=1)
