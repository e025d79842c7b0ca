"""Which fault comes next, and at which step. Several lie in wait at once, since most of a fault's time is waiting."""

import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from faults import Fault
from scene import Scene, Strike
from tripwire import Point, Trap

type Plan = Iterator[tuple[Fault, Point]]

LANES = 10
STEP_SECONDS = 10
SILENCE_SECONDS = 90


def dealt[T](deck: list[T], rng: random.Random) -> Iterator[T]:
    """Everything comes once before anything comes again."""
    while True:
        yield from rng.sample(deck, len(deck))


def plan(faults: list[Fault], seed: int) -> Plan:
    """It opens with each kind of fault, so that a short campaign has them all."""
    rng = random.Random(seed)
    points = {fault.name: dealt(fault.points, rng) for fault in faults}
    for deck in (rng.sample(faults, len(faults)), dealt([one for one in faults for _ in range(one.weight)], rng)):
        yield from ((fault, next(points[fault.name])) for fault in deck)


class Barrage:
    """One round's faults."""

    def __init__(self, scene: Scene, planned: Plan, count: int, seed: str) -> None:
        self.scene, self.tripwire, self.planned, self.left, self.seed = scene, scene.tripwire, planned, count, seed
        self.lock, self.last_hit = threading.Lock(), time.monotonic()

    def run(self) -> None:
        with ThreadPoolExecutor(LANES) as pool:
            try:
                for lane in as_completed([pool.submit(self.lane) for _ in range(LANES)]):
                    lane.result()
            finally:
                self.left = 0

    def lane(self) -> None:
        while True:
            with self.lock:
                if self.left <= 0:
                    return
                self.left -= 1
                (fault, point), rng = next(self.planned), random.Random(f"{self.seed}-{self.left}")
            # A fault whose step does not come strikes at another.
            while not self.strike(fault, point, rng) and not self.gives_up(point):
                point = rng.choice([one for one in fault.points if one.step in self.tripwire.crossings] or [point])

    def strike(self, fault: Fault, point: Point, rng: random.Random) -> bool:
        lure = rng.choice(self.scene.workloads).burst if point.step == "read more" else lambda: None
        with self.tripwire.catch(Trap(point, fault.claims), lure, STEP_SECONDS) as hit:
            with self.lock:
                if not hit:
                    self.scene.outcome.missed[point.step] += 1
                    return False
                self.scene.outcome.struck[fault.name, point] += 1
                self.last_hit = time.monotonic()
            strike = Strike(self.scene, hit, rng)
            try:
                fault.inflict(strike)
            finally:
                strike.let_go()
        return True

    def gives_up(self, point: Point) -> bool:
        if time.monotonic() - self.last_hit < SILENCE_SECONDS:
            return False
        self.left = 0
        self.scene.outcome.violations.append(f"the daemons have stopped working: none came to {point.step}")
        return True
