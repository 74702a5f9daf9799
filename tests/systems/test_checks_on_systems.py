"""The checkers' cases on systems that others made, with the verdicts that they have on x86-64."""

import pytest

import systems
from checks_support import SOURCES, cases_in, differences, events_for, rebuilt, verdicts
from support import named, stint_json

pytestmark = pytest.mark.other_cpus


@pytest.mark.parametrize("system", systems.systems(), ids=str)
def test_cases(system, tmp_path):
    compiler, *flags = system.compiler()
    built = [rebuilt(source, "-funwind-tables", *flags, compiler=compiler)
             for source in (*SOURCES[:2], "loads.c")]
    run = system.run([*(f"stint-agent record -e {name} -o {name}.stint -- {name} all"
                        for name in map(events_for, SOURCES[:2])),
                      "races", "accesses", "stint-agent record -e cache -o cache.stint -- loads"],
                     [*system.stint_files(checks=True), *built], timeout=800)
    names = system.names(*built)
    for source, listing in zip(SOURCES, run[2:4]):
        cases = cases_in(listing.stdout)
        raw = run.save(f"{events_for(source)}.stint", tmp_path)
        assert differences(cases, verdicts(source, raw, cases, *names)) == {}
    cache = stint_json("cache", run.save("cache.stint", tmp_path), *names)
    assert named(cache["functions"], "fill_by_rows")["misses"] == pytest.approx(
        90000 * 4 / cache["caches"]["data"]["line_bytes"], abs=1)
