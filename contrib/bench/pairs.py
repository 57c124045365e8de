"""A row of the table: ferry and another, run in turns."""

import statistics
from dataclasses import dataclass, field

from runners import MIB, Measure, Sample

HEADING = f"{'work':<38}{'ferry':>11}  {'against':<22}{'':>11}{'ratio':>7} (quartiles){'floor':>7}  target"


@dataclass
class Row:
    """The ratio is ferry's time over the other's, or with `as_rate` ferry's speed over the other's."""
    work: str
    ours: Measure
    others: dict[str, Measure]  # the fastest of these counts; with none, the floor does
    target: float
    as_rate: bool = False


@dataclass
class Outcome:
    work: str
    against: str
    ferry_ns: float
    other_ns: float
    floor_ns: float | None
    ratio: float
    quartiles: tuple[float, float]
    target: float
    met: bool
    ratios: list[float] = field(default_factory=list)
    trials_ns: dict[str, float] = field(default_factory=dict)  # by which the fastest was chosen


def name_of(size: int) -> str:
    return next((f"{size // unit} {name}" for unit, name in ((MIB, "MiB"), (1024, "KiB"))
                 if size and size % unit == 0), f"{size} B")


def show_time(nanoseconds: float) -> str:
    return f"{nanoseconds:.1f} ns" if nanoseconds < 1e4 else f"{nanoseconds / 1e3:.1f} us"


def interleave(ours: Measure, other: Measure | None, rounds: int) -> list[tuple[Sample, Sample]]:
    """Pairs that are close in time, each side going first in turn. A pair is dropped if the floors on both sides of the
    other's run say that the cores were moved meanwhile, unless that leaves too few."""
    steady: list[tuple[Sample, Sample]] = []
    moved: list[tuple[Sample, Sample]] = []
    before = ours()
    while len(steady) < rounds and len(moved) < 2 * rounds:
        theirs = other() if other else None
        after = ours()
        mine = before if len(steady) % 2 else after
        floors = [sample.floor for sample in (before, theirs, after) if sample and sample.floor]
        pair = (mine, theirs or Sample(mine.floor or 0))
        (steady if not floors or max(floors) < 1.3 * min(floors) else moved).append(pair)
        before = after
    return (steady + moved)[:rounds]


def compare(row: Row, rounds: int) -> Outcome:
    trials = {name: measure().time for name, measure in row.others.items()} if len(row.others) > 1 else {}
    # One run is noisy, so those that come close get two more.
    close = [name for name in trials if trials[name] < 1.25 * min(trials.values())]
    for name in close if len(close) > 1 else []:
        trials[name] = statistics.median([trials[name], row.others[name]().time, row.others[name]().time])
    against = min(trials, key=lambda name: trials[name]) if trials else next(iter(row.others), "the floor")
    pairs = interleave(row.ours, row.others.get(against), rounds)
    ratios = sorted((theirs.time / mine.time) ** (1 if row.as_rate else -1) for mine, theirs in pairs)
    ratio, low, high = statistics.median(ratios), ratios[len(ratios) // 4], ratios[-1 - len(ratios) // 4]
    ours, theirs = (statistics.median(pair[side].time for pair in pairs) for side in (0, 1))
    floor = statistics.median(mine.floor or 0 for mine, _ in pairs) or None
    met = ratio >= row.target if row.as_rate else ratio <= row.target

    def show(nanoseconds: float) -> str:
        return f"{1e3 / nanoseconds:.3g} M/s" if row.as_rate else show_time(nanoseconds)
    print(f"{row.work:<38}{show(ours):>11}  {against:<22}{show(theirs):>11}{ratio:>7.2f} ({low:.2f}-{high:.2f})"
          f"{round(floor) if floor else '-':>7}  {'>=' if row.as_rate else '<='} {row.target:<6.3g}"
          f"{'met' if met else 'missed'}", flush=True)
    return Outcome(row.work, against, ours, theirs, floor, ratio, (low, high), row.target, met, ratios, trials)
