"""stint itself, with BPF and perf events, on Debian's stock x86-64 kernel.

In a guest nothing disturbs the workload, and no hypervisor's agent is kept out of the trace.
"""

import pytest

import guest
import support
import systems
from truth import truth

pytestmark = pytest.mark.other_cpus
RUNS = [(source, seed) for source in ("bpf", "perf") for seed in (9001, 9002)]


def test_time_goes_to_the_right_thread():
    system = systems.DEBIAN["amd64"]
    run = system.run([f"stint record --source {source} -e switches,wakeups,irqs "
                      f"-o {source}-{seed}.stint -- workload {seed} 500 {source}-{seed}.log"
                      for source, seed in RUNS],
                     {**guest.host_program(support.STINT), "workload": system.build(truth.SOURCE)},
                     timeout=800)
    for source, seed in RUNS:
        trace, log = (run.save(f"{source}-{seed}.{kind}", ".") for kind in ("stint", "log"))
        report = support.stint_json("report", trace)
        assert (report["source"], report["exact"], report["lost"]) == (source, True, 0)
        score = truth.score(trace, log)
        assert score.time_right >= 0.995, score
