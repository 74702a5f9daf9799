#!/usr/bin/python3
"""Records the problems of problems.py in guests, and scores `stint why` against their own logs.

By hand, it keeps the recordings in a folder and makes only those that are missing there:

    tests/why/corpus.py FOLDER SETTING [PATTERN...]

The setting "given" is the system that KERNEL and ROOTFS give (see tests/systems/systems.py).
"""

import dataclasses
import fnmatch
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parent.parent / folder)
                for folder in (".", "boards", "systems")]
import guest  # noqa: E402
import problems  # noqa: E402
import systems  # noqa: E402
import unseen_problems  # noqa: E402
from support import ROOT, program, stint, stint_json  # noqa: E402

PROGRAMS = ROOT / "tests/why/programs"
DEADLINE = "40ms"  # every program logs only what is later than this
PORTABLE_PROGRAMS = ("daemon", "dawdlers", "rivals", "holders", "peers", "detours")


def installed(name, *more):
    """One of this machine's programs, with its libraries."""
    files = guest.host_program(shutil.which(name, path="/usr/bin:/bin"))
    for path in more:
        files.update(guest.host_program(path))
    return files


def built(source):
    return lambda: guest.host_program(program(PROGRAMS / source))


def python():
    library = next(Path("/usr/lib").glob("python3.*"))
    packages = ("encodings", "re", "collections", "asyncio", "concurrent", "futures", "importlib",
                "logging")
    parts = [path for path in library.rglob("*.py")
             if path.parent == library or path.parent.name in packages]
    parts += [path for name in ("_queue", "_asyncio", "_contextvars")
              for path in library.glob(f"lib-dynload/{name}*")]
    compiled = [cached for path in parts for cached in
                (path.parent / "__pycache__").glob(f"{path.stem}.*[0-9].pyc")]
    # glibc loads libgcc_s by itself, for a thread that is cancelled.
    parts += Path("/lib").glob("x86_64-*/libgcc_s.so.1")
    return {**installed("python3"), "service.py": PROGRAMS / "service.py",
            "gateway.py": PROGRAMS / "gateway.py",
            **{str(path): path for path in parts + compiled}}


def perl():
    modules = subprocess.run(
        ["/usr/bin/perl", "-MTime::HiRes=time", "-le",
         "print for values %INC, @DynaLoader::dl_shared_objects"],
        check=True, text=True, capture_output=True).stdout.split()
    return {**installed("perl"), "collector.pl": PROGRAMS / "collector.pl",
            **{path: path for path in modules}}


def go(name="ticker"):
    subprocess.run(["go", "build", "-o", name, PROGRAMS / f"{name}.go"], check=True)
    return {name: Path(name).resolve()}


def glib(source="frames.c"):
    flags = subprocess.run(["pkgconf", "--cflags", "--libs", "glib-2.0"], check=True, text=True,
                           capture_output=True).stdout.split()
    return guest.host_program(program(PROGRAMS / source, *flags))


# The files of each program for a PC. Any other is taken from this machine as it is.
BUILDERS = {
    **{name: built(f"{name}.c") for name in (*PORTABLE_PROGRAMS, "redis_client")},
    "pool": built("pool.cc"),
    "frames": glib,
    "python3": python,
    "ticker": go,
    "studio": built("studio.cc"),
    "kiosk": lambda: glib("kiosk.c"),
    "spooler": lambda: go("spooler"),
    "perl": perl,
    "node": lambda: {**installed("node"), "service.js": PROGRAMS / "service.js",
                     "login.js": PROGRAMS / "login.js"},
    "redis-server": lambda: {**installed("redis-check-rdb"),
                             "redis-server": "/usr/bin/redis-check-rdb"},
    "gst-launch-1.0": lambda: installed(
        "gst-launch-1.0", *Path("/usr/lib").glob("*/gstreamer-1.0/libgstcoreelements.so")),
}


@dataclasses.dataclass(frozen=True)
class Setting:
    """Where and how a problem is recorded."""
    board: guest.Board
    attaches: bool  # with -p, and so without the preload library
    options: tuple = ()

    def files(self, names):
        agent = self.board.agent()
        files = {"stint-agent": agent, "stint-preload.so": agent.with_name("stint-preload.so")}
        if self.board.arch != "x86_64":
            return {**files, **{name: self.board.build(PROGRAMS / f"{name}.c", flags=["-lrt"])
                                for name in names}}
        for name in names:
            files.update(BUILDERS.get(name, lambda: installed(name))())
        lines = (f"{number * 7919 % 100003} {number:x}\n" for number in range(100_000))
        return {**files, "data": "".join(lines).encode()}

    def commands(self, problem, first):
        """Its commands, of which the first will have the number `first`, and that of the log's."""
        record = ["stint-agent", "record", *self.options, "-o", f"{problem.name}.stint"]
        if problem.client:
            return [f"{problem.command} &", "sleep 1", [*record, "-p", "$!", "&"], "sleep 0.2",
                    problem.client, f"kill -2 ${first + 2}", f"wait ${first + 2}",
                    f"kill -9 ${first}", f"wait ${first}"], first + 4
        if self.attaches:
            return [f"{problem.command} &", "sleep 0.1", [*record, "-p", "$!"],
                    f"wait ${first}"], first
        return [[*record, "--", *shlex.split(problem.command)]], first

    def record(self, chosen, folder):
        """Leaves NAME.stint and NAME.log in the folder. Programs that go together share a boot."""
        for names in dict.fromkeys(tuple(problem.programs) for problem in chosen):
            commands, logs = [], {}
            for problem in (problem for problem in chosen if tuple(problem.programs) == names):
                more, logs[problem.name] = self.commands(problem, len(commands))
                commands += more
            files = self.files(names)
            run = self.board.run(commands, files, check=False, timeout=900)
            keep_root(files, folder / "root")
            for name, number in logs.items():
                assert f"{name}.stint" in run.files, list(run)
                assert self.options or run[number].status in (0, 128 + signal.SIGTERM), run[number]
                (folder / f"{name}.log").write_text(run[number].stdout + run[number].stderr)
                where = (self.board.names(*(files[each] for each in names))
                         if isinstance(self.board, systems.System)
                         else ["--sysroot", folder / "root"])
                stint("resolve", run.save(f"{name}.stint", folder), *where,
                      "-o", folder / f"{name}.stint")


def keep_root(files, root):
    for name, source in files.items():
        link = root / (Path("/work") / name).relative_to("/")
        if not isinstance(source, bytes):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(Path(source).resolve())


FLIGHT = ("--until-stall", DEADLINE, "--last", "1s")
# Node.js needs the memory, and stint still takes it for a small board.
PC = dataclasses.replace(guest.BOARDS["pc-ftrace"],
                         machine=guest.MACHINES["x86_64"]._replace(ram_mb=640))
SETTINGS = {
    "pc": Setting(PC, attaches=False),
    "pc-attached": Setting(PC, attaches=True),
    "pc-flight": Setting(PC, attaches=False, options=FLIGHT),
    "ppc-attached": Setting(guest.BOARDS["ppc-bare"], attaches=True),
    "ppc-flight": Setting(guest.BOARDS["ppc-bare"], attaches=True, options=FLIGHT),
}


def setting_named(name):
    return Setting(systems.from_environment(), attaches=True) if name == "given" else SETTINGS[name]


def shared_ns(stall, late):
    return min(late[1], stall["begin_ns"] + stall["duration_ns"]) - max(late[0], stall["begin_ns"])


def sentences(stall):
    return " / ".join([stall["text"], *(text for link in stall["chain"]
                                        for text in (link["text"], link["other_text"]) if text)])


def verdict_on(problem, stall):
    if not stall:
        return "missed"
    if not (stall["cause"] == problem.cause
            and fnmatch.fnmatchcase(stall["culprit"]["name"], problem.culprit)):
        return "confidently wrong" if stall["confident"] else "wrong"
    words = re.findall(r"[\w.:<>]+", sentences(stall))
    return "right" if fnmatch.filter(words, problem.function or "*") else "no function"


def score(problem, folder):
    """The verdict on its worst-explained miss, and what `why` said of that."""
    trace, log = folder / f"{problem.name}.stint", (folder / f"{problem.name}.log").read_text()
    lates = [tuple(map(int, found)) for found in re.findall(r"^late (\d+) (\d+)$", log, re.M)]
    stalls = stint_json("why", trace)["stalls"]
    if not problem.cause:
        sure = [stall for stall in stalls if stall["confident"]]
        return "confidently wrong" if sure else "right", "; ".join(map(sentences, sure or stalls))
    if not lates:
        return "never late", log
    if stint("why", trace, "--deadline", DEADLINE, "--check", status=None).returncode == 0:
        return "passed by --check", ""
    # The log is the victim's, and the culprit's long job may be a stall of its own at that time.
    if problem.cause in ("preempted", "lock", "peer"):
        stalls = [stall for stall in stalls if stall["culprit"] != stall["thread"]
                  or not fnmatch.fnmatchcase(stall["thread"]["name"], problem.culprit)]
    found = [max((stall for stall in stalls if shared_ns(stall, late) > 0),
                 key=lambda stall: shared_ns(stall, late), default=None) for late in lates]
    order = ["confidently wrong", "wrong", "missed", "no function", "right"]
    worst = min(found, key=lambda stall: order.index(verdict_on(problem, stall)))
    return verdict_on(problem, worst), sentences(worst) if worst else ""


def score_flight(problem, folder):
    """A trigger must come if and only if `why`, by the same deadline, then finds a stall. The
    program's log is not asked, since the trigger may have ended it before it could write."""
    result = stint_json("why", folder / f"{problem.name}.stint", "--deadline", DEADLINE)
    said = f"{result['trigger']}; " + "; ".join(map(sentences, result["stalls"][:1]))
    if bool(result["trigger"]) != bool(result["stalls"]):
        return "they disagree", said
    verdicts = [verdict_on(problem, stall) for stall in result["stalls"] if problem.cause]
    return "right" if not problem.cause or "right" in verdicts else [*verdicts, "missed"][0], said


def scores(setting, chosen, folder):
    """Yields each problem's name, verdict and sentences."""
    setting.record([problem for problem in chosen
                    if not (folder / f"{problem.name}.stint").exists()], folder)
    for problem in chosen:
        yield problem.name, *(score_flight if setting.options == FLIGHT else score)(problem, folder)


def problems_of(setting):
    on_pc = setting.board == PC and not setting.attaches
    only_on_pc = problems.ON_RUN_TIMES + unseen_problems.ON_RUN_TIMES + problems.HEALTHY
    portable = problems.PORTABLE + unseen_problems.PORTABLE + problems.DETOURS
    return portable + (only_on_pc if on_pc else [])


def main(folder, name, *patterns):
    setting, folder = setting_named(name), Path(folder).resolve() / name
    chosen = [problem for problem in problems_of(setting)
              if any(fnmatch.fnmatch(problem.name, pattern) for pattern in patterns or ["*"])]
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)  # Go's programs are built there
    for found in scores(setting, chosen, folder):
        print(*found, sep=": ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
