"""docs/architecture.md against the code."""

import re

import pytest
from support import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()


def first_column(heading):
    section = PAGE.split(f"# {heading}\n")[1].split("\n#")[0]
    return [name for cell in re.findall(r"^\| (`.*?) \|", section, re.M)
            for name in re.findall(r"`(.*?)`", cell)]


@pytest.mark.parametrize("heading, path", [("Sources", "src/recorder/source.c"),
                                           ("Stages", "src/resolve/resolver.c")])
def test_the_page_has_them_in_order(heading, path):
    assert first_column(heading) == re.findall(r"\bS\((\w+)\)", (ROOT / path).read_text())


def test_a_folder_uses_only_those_above_it():
    folders = [name.split("/")[1] for name in first_column("Folders")]
    assert sorted(folders) == sorted(path.name for path in (ROOT / "src").iterdir())
    for place, folder in enumerate(folders):
        for path in (ROOT / "src" / folder).rglob("*.[ch]"):
            used = set(re.findall(r'#include "(\w+)/', path.read_text()))
            assert not used & set(folders[place + 1:]), path
