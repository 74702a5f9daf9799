"""`stint why` on the problems of tests/why/, against each program's own log."""

import sys
from pathlib import Path

import pytest

from support import ROOT

sys.path.insert(0, str(ROOT / "tests/why"))
import corpus  # noqa: E402

NEVER = ("confidently wrong", "passed by --check", "they disagree")


def scored(setting, names=None):
    chosen = [problem for problem in corpus.problems_of(setting)
              if not names or problem.name in names]
    scores = list(corpus.scores(setting, chosen, Path.cwd()))
    print(*(": ".join(score) for score in scores), sep="\n")
    assert [score for score in scores if score[1] in NEVER] == []
    return sum(score[1] == "right" for score in scores) / len(names or scores)


@pytest.mark.parametrize("setting, names", [
    ("pc", ["healthy", "timeout", "sem-sleep", "rpc-sleep", "serve-sleep", "frames-spawn",
            "unseen-straggler"]),
    ("ppc-attached", ["healthy", "sleep", "mutex-sleep", "serve-work", "rpc", "flock"]),
    ("pc-flight", ["healthy", "sleep", "serve-work", "unseen-key-child", "detours-child-output"]),
    ("ppc-flight", ["healthy", "work"])])
def test_some_problems(setting, names):
    assert scored(corpus.SETTINGS[setting], names) == 1


@pytest.mark.wide
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name",
                         ["given"] if corpus.systems.from_environment() else corpus.SETTINGS)
def test_all_problems(name):
    setting = corpus.setting_named(name)
    assert scored(setting) >= (0.95 if setting.board.kind == "ftrace" else 0.9)
