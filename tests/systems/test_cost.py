"""What stacks add to stint's share of the CPU, on a system with exact sources."""

import pytest

import systems
from support import stint_json

pytestmark = [pytest.mark.other_cpus, pytest.mark.wide]


@pytest.mark.parametrize("system", systems.systems(), ids=str)
def test_many_sleeping_processes_cost_little(system):
    """The kernel's accounting of CPU time is the judge, in a guest that does not feel the host."""
    program = system.build("tests/programs/sleepers.c")
    run = system.run(["stint-agent record -e -stacks -o without -- sleepers 70 7 60",
                      "stint-agent record -o with -- sleepers 70 7 60"],
                     [*system.stint_files(), program])
    assert run[1].cpu_us - run[0].cpu_us < 0.07 * run[1].elapsed_us
    assert run[1].elapsed_us - run[0].elapsed_us < 0.1 * run[0].elapsed_us
    report = stint_json("report", run.save("with", "."), *system.names(program))
    assert report["functions"][0]["name"] == "compute"
    assert "[kernel]" not in [row["module"] for row in report["unnamed_modules"]]
