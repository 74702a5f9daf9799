"""Root can run stint in a folder that all can write to: it follows nothing that was planted there,
and makes no file whose name another user could have taken first."""

import os
import re
import subprocess
from pathlib import Path

import cross
import pytest
from support import ROOT, STINT, needs_root, stint

NOBODY = 65534
TRACE = ROOT / "tests/stored/exact.stint"
RAW = ROOT / "tests/stored/exact-raw.stint"
WRITERS = {
    "record": ["record", "-o", "out", "--", "true"],
    "agent": ["record", "-o", "out", "--", "true"],
    "resolve": ["resolve", RAW, "-o", "out"],
    "import": ["import", ROOT / "tests/fuzz/seeds/import/switches.txt", "-o", "out"],
    "view": ["view", TRACE, "--no-open", "-o", "out"],
    "export": ["export", TRACE, "--format", "chrome", "-o", "out"],
}
OTHERS = {
    "folder": ["export", TRACE, "--format", "tables", "-o", "out"],
    "report": ["report", RAW],
    "link": ["record", "-o", "out", "--via", "sh", "--", "true"],
    "flight": ["record", "-o", "out", "--last", "1s", "--", "true"],
}

pytestmark = needs_root


@pytest.fixture(autouse=True)
def in_shared_folder(in_scratch_folder):
    """Not sticky, so that the kernel's own protection of links is not what passes the tests."""
    os.chmod(".", 0o777)


def command(name):
    agent = cross.agent("x86_64")  # which a link needs too
    return list(map(str, [agent if name == "agent" else STINT, *{**WRITERS, **OTHERS}[name]]))


def plant_link(target, name):
    os.symlink(target, name)
    os.lchown(name, NOBODY, NOBODY)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("plant", ["link", "dangling link", "link to a pipe", "pipe"])
def test_a_planted_file_is_replaced_and_not_written_through(name, plant):
    Path("precious").write_text("kept")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    plant_link("precious", "out.old")
    if plant == "pipe":
        os.chown("pipe", NOBODY, NOBODY)
        os.rename("pipe", "out")
    else:
        plant_link({"link": "precious", "dangling link": "absent"}.get(plant, "pipe"), "out")
    subprocess.run(command(name), check=True, timeout=60)
    assert Path("out").is_file() and not Path("out").is_symlink() and Path("out").owner() == "root"
    assert Path("precious").read_text() == "kept" and not Path("absent").exists()
    assert os.read(reader, 1) == b""
    os.close(reader)


@pytest.mark.parametrize("given", ["link", "link/", "theirs"])
def test_an_export_refuses_a_planted_folder(given):
    for folder in "precious", "theirs":
        os.mkdir(folder)
    os.chown("theirs", NOBODY, NOBODY)
    plant_link("precious", "link")
    refused = stint("export", TRACE, "--format", "tables", "-o", given, status=1).stderr
    assert "another user's" in refused and not os.listdir("precious") + os.listdir("theirs")


def made_by(name):
    """The names that a run makes outside folders of its own, each checked for being made anew."""
    subprocess.run(["strace", "-f", "--seccomp-bpf", "-qq", "-z", "-o", "calls", "-e",
                    "trace=open,openat,creat,mkdir,mkdirat,mknod,mknodat", *command(name)],
                   check=True, env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"})
    made = []
    for call, path, rest in re.findall(r'(\w+)\([^"\n]*"(.*)"(.*)', Path("calls").read_text()):
        is_within = any(path.startswith(f"{folder}/") for folder in made)
        if (call.startswith("open") and "O_CREAT" not in rest) or is_within or path == "/dev/null":
            continue
        assert call.startswith("mkdir") or "O_EXCL" in rest, (call, path, rest)
        made.append(path)
    return set(made)


@pytest.mark.parametrize("name", [*WRITERS, *OTHERS])
def test_temporary_files_are_new_have_random_names_and_are_removed(name):
    first, second = made_by(name), made_by(name)
    assert first and first & second <= {"out"}
    assert not [path for path in (first | second) - {"out"} if os.path.lexists(path)]
    assert all(re.search(r"[-.](\w{6}|[0-9a-f]{8})$", path) for path in first - {"out"}), first
