"""Runs the commands of each guide. Its "board" is this machine, behind a real ssh server."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import cross
import pytest
from far_end import ssh_server
from support import BUILD, ROOT

MUST_SHOW = {
    "old-product": ["TIME (s)", "CPU TIME"],
    "missed-deadline": ["encoder", "config_lock"],
    "firmware": ["samples", "CPU TIME"],
    "debug-stub": ["samples", "burn"],
    "races-and-overruns": ["on words_seen", "Overrun", "2 blocks lost", "sum_pairs"],
    "threads": ["config_lock", "peak"],
}


@pytest.mark.parametrize("guide", sorted(ROOT.glob("docs/guides/*.md")), ids=lambda path: path.stem)
def test_guide(guide):
    cross.agent("x86_64")
    shutil.copy(BUILD / "examples/video", ".")
    lines = "".join(re.findall(r"```sh\n(.*?)```", guide.read_text(), re.S)).splitlines()
    for number, line in enumerate(lines):
        home = f"home{number}"
        with ssh_server(home) if "--ssh" in line else contextlib.nullcontext(os.environ) as given:
            if "--ssh" in line:
                shutil.copy("video", home)
            with open("shown", "a") as output:
                done = subprocess.run(line, shell=True, stdout=output, stderr=subprocess.PIPE,
                                      text=True, env={**given, "PATH": f"{BUILD}:{given['PATH']}",
                                                      "CHECKOUT": str(ROOT)})
        # Whether a deadline is met depends on the machine's load, and on being root.
        assert done.returncode == 0 or "check failed" in done.stderr, (line, done.stderr)
    shown = Path("shown").read_text()
    assert all(words in shown for words in MUST_SHOW[guide.stem]), shown


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
