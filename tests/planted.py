"""Scores `stint why` against the stalls that tests/programs/plant.c says it planted."""

import dataclasses
import fnmatch
import random

from support import stint_json

SOURCE = "tests/programs/plant.c"
LEAST_NS = 5_000_000  # a scene that went off too late to hold its victim up this long is left out
CAUSES = {
    "hog": "preempted", "stranger": "preempted",
    "busy-holder": "lock", "sleeping-holder": "lock", "far-holder": "lock", "writer": "lock",
    "inversion": "priority-inversion", "long-inversion": "priority-inversion",
    "missed-deadline": "priority-inversion", "deadlock": "deadlock", "overrun": "overrun",
    "faults": "page-fault", "paging": "page-fault",
    "disk": "io", "driver-wait": "io", "driver-sleep": "io",
    "threaded-irq": "irq", "hard-irq": "irq", "timer-storm": "irq",
    "rt-limit": "throttled", "quota": "throttled",
}
ANYWHERE = ["hog", "stranger", "busy-holder", "sleeping-holder", "writer", "inversion",
            "long-inversion", "missed-deadline", "deadlock", "overrun", "faults"]


def arguments(seed, least_ms, most_ms, kinds):
    """plant's arguments, with the kinds in an order that comes from the seed."""
    return [seed, least_ms, most_ms, *random.Random(seed).sample(kinds, len(kinds))]


@dataclasses.dataclass
class Planted:
    kind: str
    victim: str
    culprit: str
    begin_ns: int
    end_ns: int
    found: dict = None  # the victim's stall that overlaps it most

    def shared_ns(self, stall):
        return (min(self.end_ns, stall["begin_ns"] + stall["duration_ns"])
                - max(self.begin_ns, stall["begin_ns"]))

    @property
    def names_culprit(self):
        return fnmatch.fnmatchcase(self.found["culprit"]["name"], self.culprit)

    @property
    def verdict(self):
        if not self.found:
            return "missed"
        if self.found["cause"] == CAUSES[self.kind] and self.names_culprit:
            return "right"
        if self.found["cause"] == "unknown":
            return "unknown"
        blames_innocent = self.found["culprit"]["tid"] > 0 and not self.names_culprit
        return "unjust" if blames_innocent and self.found["confident"] else "unsure"

    def __str__(self):
        said = " / ".join([self.found["text"], self.found["culprit"]["name"],
                           *(link["text"] for link in self.found["chain"])]) if self.found else ""
        return (f"{self.verdict}: {self.kind} of {(self.end_ns - self.begin_ns) / 1e6:.1f} ms, "
                f"{self.victim} by {self.culprit}: {said}")


@dataclasses.dataclass
class Score:
    planted: list
    extra: list  # the victims' stalls at other times

    def count(self, verdict):
        return sum(one.verdict == verdict for one in self.planted)

    @property
    def right(self):
        return self.count("right") / len(self.planted)

    def of(self, kind):
        return [one for one in self.planted if one.kind == kind]

    def __add__(self, other):
        return Score(self.planted + other.planted, self.extra + other.extra)

    def __str__(self):
        return "\n".join([f"{self.count('right')} of {len(self.planted)} right",
                          *(str(one) for one in self.planted if one.verdict != "right"),
                          *(f"extra: {stall['text']}" for stall in self.extra)])


def score(trace, printed, *options):
    """`printed` is plant's output."""
    stalls = stint_json("why", trace, *options)["stalls"]
    planted = [Planted(kind, victim, culprit, int(begin_ns), int(end_ns))
               for kind, victim, culprit, begin_ns, end_ns in map(str.split, printed.splitlines())
               if kind != "healthy" and int(end_ns) - int(begin_ns) > LEAST_NS]
    extra = [stall for stall in stalls if stall["thread"]["name"].startswith("victim")]
    for one in planted:
        own = [stall for stall in extra
               if stall["thread"]["name"] == one.victim and one.shared_ns(stall) > 0]
        one.found = max(own, key=one.shared_ns, default=None)
        extra = [stall for stall in extra if stall not in own]
    return Score(planted, extra)
