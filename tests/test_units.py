"""Runs each cmocka program in unit/."""

import subprocess

import pytest
from support import ROOT, tool


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("tests/unit/test_*.c")))
def test_unit(name):
    done = subprocess.run([tool(name)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          errors="replace")
    assert done.returncode == 0 and "PASSED" in done.stdout, done.stdout
