"""Traffic like an application's: each contestant runs all the patterns in one process, and they take turns."""

import json
import math
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pairs import name_of, show_time
from runners import Ferry, Mpich, OpenMpi, run

Work = tuple[str, int]  # a pattern and its size
Times = dict[str, dict[Work, list[float]]]  # by contestant
Commands = dict[str, list[str]]

# Contestants that are derived from ferry's own run.
FLOOR = "the floor"
HEAP = "ferry's heap"
TRIP = "an active message's trip"


@dataclass
class Contest:
    """The ratio is the best other's time over ours."""
    name: str
    ours: str
    others: list[str]
    target: float  # for each row
    mean_target: float | None = None
    works: str = ""  # a pattern for the rows that count


@dataclass
class Result:
    contest: str
    floor_ns: int
    work: str
    size: int
    ferry_ns: float
    against: str
    other_ns: float
    ratio: float
    met: bool


def mpi_contests(ferry: Ferry, mpis: list[OpenMpi], mpichs: list[Mpich]) -> tuple[list[Contest], Commands]:
    commands = {f"{mpi.name} {way}": mpi.traffic(way) for mpi in mpis for way in [*mpi.ways, "ferry"]}
    commands |= {f"{mpi.name} {way}": mpi.traffic(way) for mpi in mpichs for way in mpi.ways}
    commands |= {f"{mpi.name} ferry": ferry.under("mpich") + mpi.traffic(None) for mpi in mpichs}
    ways = {mpi.name: mpi.ways for mpi in mpis} | {mpi.name: list(mpi.ways) for mpi in mpichs}
    return [Contest(f"traffic, {name} on ferry", f"{name} ferry", [f"{name} {way}" for way in own], 1, 1.3)
            for name, own in ways.items()], commands


def all_contests(ferry: Ferry, mpis: list[OpenMpi], mpichs: list[Mpich],
                 scratch: Path) -> tuple[list[Contest], Commands]:
    system, newest = mpis[0], mpis[-1]
    on_ferry, commands = mpi_contests(ferry, mpis, mpichs)
    peers = [f"{newest.name} {way}" for way in newest.ways]
    forced = {protocol: ferry.traffic(f"--mca btl_base_protocol {protocol}")
              for protocol in ("eager", "streamed", "rendezvous-read", "rendezvous-write")}
    commands |= forced | {
        "ferry": ferry.traffic(),
        "ferry with ofi": ferry.traffic("--mca btl self,smcuda,ofi"),
        "provider": ferry.provider_traffic(scratch),
        "BTL": system.traffic("ob1"),
        "cm": newest.traffic("cm"),
        "BTL on ofi": ["env", "FERRY_MCA_btl=self,ofi"] + system.traffic("ob1"),
        "PML on ofi": ["env", "FERRY_MCA_btl=self,ofi"] + system.traffic("ferry"),
        "tcp": ["env", "OMPI_MCA_btl_tcp_if_include=lo"] + system.traffic("tcp")}
    return [
        Contest("traffic, API", "ferry", peers, 1.1, 1.5),
        Contest("traffic, active message", "ferry", [FLOOR], 1 / 1.25),
        Contest("traffic, barrier", "ferry", [TRIP], 1 / 2),
        Contest("traffic, strided put", "ferry", [HEAP], 1 / 3),
        Contest("traffic, forced protocols", "ferry", list(forced), 1 / 1.1, works="trip|swap"),
        Contest("traffic, unused network", "ferry with ofi", ["ferry"], 1 / 2, works="probe|active"),
        Contest("traffic, the provider", "provider", ["ferry"], 1 / 1.1),
        *on_ferry,
        Contest("traffic, ob1 on the BTL", "BTL", [f"{system.name} vader"], 1, 1.3),
        *([Contest("traffic, cm on ferry", "cm", peers, 1, 1.3)] if newest is not system else []),
        Contest("traffic, ob1 over TCP", "BTL on ofi", ["tcp"], 1),
        Contest("traffic, the PML over TCP", "PML on ofi", ["tcp"], 1),
    ], commands


def collect(commands: Commands, rounds: int) -> dict[int, Times]:
    """The times by the floor beside them, which says how near the cores were."""
    samples = [(who, (row["work"], row["size"]), time, floor)
               for _ in range(rounds) for who, command in commands.items()
               for row in map(json.loads, run(command).splitlines())
               for time, floor in zip(row["times_ns"], row["floors_ns"]) if floor]
    found: dict[int, Times] = {}
    least = len(samples) // 50
    while len(samples) > least:
        # The commonest floor that is left, and those within a factor of 1.5.
        usual = 1.2 ** statistics.mode(round(math.log(floor, 1.2)) for *_, floor in samples)
        alike = [sample for sample in samples if usual / 1.5 < sample[-1] < usual * 1.5]
        samples = [sample for sample in samples if not usual / 1.5 < sample[-1] < usual * 1.5]
        times: Times = defaultdict(lambda: defaultdict(list))
        for who, (name, size), time, floor in alike:
            times[who][name, size].append(time)
            if who == "ferry" and name == "active":
                times[FLOOR][name, size].append(2 * floor)
                times[TRIP]["barrier", 0].append(time)
            elif who == "ferry" and name == "strided-put-heap":
                times[HEAP]["strided-put", size].append(time)
        found[round(statistics.median(floor for *_, floor in alike))] = times
    return found


def judge(contest: Contest, floor: int, times: Times) -> list[Result]:
    """A row needs three samples from each side."""
    results = []
    for work, ours in sorted(times[contest.ours].items()):
        others = {who: times[who].get(work, []) for who in contest.others}
        if re.match(contest.works, work[0]) and min(map(len, [ours, *others.values()])) >= 3:
            best, against = min((statistics.median(each), who) for who, each in others.items())
            ratio = best / statistics.median(ours)
            results.append(Result(contest.name, floor, *work, statistics.median(ours), against, best, ratio,
                                  ratio >= contest.target))
    if results:
        print(f"\n{contest.name}; floor {floor} ns; each row at least {contest.target:.3g} times as fast")
        for one in results:
            print(f"{one.work + ', ' + name_of(one.size):<26}{show_time(one.ferry_ns):>11}  {one.against:<26}"
                  f"{show_time(one.other_ns):>11}{one.ratio:>7.2f}  {'met' if one.met else 'missed'}")
        aim = f", of at least {contest.mean_target}" if contest.mean_target else ""
        print(f"geometric mean {statistics.geometric_mean(one.ratio for one in results):.2f}{aim}", flush=True)
    return results


def hold(contests: list[Contest], commands: Commands, rounds: int) -> list[Result]:
    needed = {who for contest in contests for who in [contest.ours, *contest.others]}
    placements = collect({who: command for who, command in commands.items() if who in needed}, rounds)
    return [result for contest in contests for floor in sorted(placements)
            for result in judge(contest, floor, placements[floor])]
