"""Traffic like an application's: each contestant runs all the patterns in one process, and they take turns."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from runners import run

Work = tuple[str, int]  # a pattern and its size
Times = dict[Work, list[float]]


@dataclass
class Contest:
    """The ratio is the best other's time over ours."""
    name: str
    ours: str
    others: list[str]
    target: float  # for each row
    mean_target: float | None = None


@dataclass
class Result:
    contest: str
    cores: str
    work: str
    size: int
    ferry_ns: float
    against: str
    other_ns: float
    ratio: float
    met: bool


def name_of(size: int) -> str:
    return next((f"{size // unit} {name}" for unit, name in ((1 << 20, "MiB"), (1024, "KiB"))
                 if size and size % unit == 0), f"{size} B")


def collect(commands: dict[str, list[str]], rounds: int) -> dict[str, dict[str, Times]]:
    """The times by placement and contestant. The floor beside each sample says how near the cores were."""
    samples = [(who, (row["work"], row["size"]), time, floor)
               for _ in range(rounds) for who, command in commands.items()
               for row in map(json.loads, run(command).splitlines())
               for time, floor in zip(row["times_ns"], row["floors_ns"]) if floor]
    found: dict[str, dict[str, Times]] = {}
    least = len(samples) // 50
    while len(samples) > least:
        # The commonest floor that is left, and those within a factor of 1.5.
        usual = 1.2 ** statistics.mode(round(math.log(floor, 1.2)) for *_, floor in samples)
        alike = [sample for sample in samples if usual / 1.5 < sample[-1] < usual * 1.5]
        samples = [sample for sample in samples if not usual / 1.5 < sample[-1] < usual * 1.5]
        times: dict[str, Times] = {who: defaultdict(list) for who in commands}
        for who, work, time, _ in alike:
            times[who][work].append(time)
        found[f"floor {statistics.median(floor for *_, floor in alike):.0f} ns"] = times
    return found


def judge(contest: Contest, cores: str, times: dict[str, Times], show: Callable[[float], str]) -> list[Result]:
    """A row needs three samples from each side."""
    results = []
    for work, ours in times[contest.ours].items():
        others = {who: times[who].get(work, []) for who in contest.others}
        if min(map(len, [ours, *others.values()])) >= 3:
            best, against = min((statistics.median(each), who) for who, each in others.items())
            ratio = best / statistics.median(ours)
            results.append(Result(contest.name, cores, *work, statistics.median(ours), against, best, ratio,
                                  ratio >= contest.target))
    if results:
        print(f"\n{contest.name}; {cores}; each row at least {contest.target:.3g} times as fast")
        for one in sorted(results, key=lambda each: (each.work, each.size)):
            print(f"{one.work + ', ' + name_of(one.size):<26}{show(one.ferry_ns):>11}  {one.against:<26}"
                  f"{show(one.other_ns):>11}{one.ratio:>7.2f}  {'met' if one.met else 'missed'}")
        aim = f", of at least {contest.mean_target}" if contest.mean_target else ""
        print(f"geometric mean {statistics.geometric_mean(one.ratio for one in results):.2f}{aim}", flush=True)
    return results
