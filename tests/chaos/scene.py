"""What a fault has to work with."""

import random
import subprocess
import time
from dataclasses import dataclass, field

from cluster import Cluster
from daemons import LEASE_SECONDS, Daemon, Program
from outcome import Outcome
from policies import Names, Policies
from stores import Disk
from tripwire import Hit, Tripwire, Verdict
from workload import Workload

PAST_THE_LEASE = LEASE_SECONDS + 1


@dataclass
class Scene:
    cluster: Cluster
    disk: Disk
    tripwire: Tripwire
    names: Names
    policies: Policies
    daemons: list[Daemon]
    operator: Program
    workloads: list[Workload]
    outcome: Outcome
    sabotage: str | None
    one_offs: list[subprocess.Popen[bytes]] = field(default_factory=list)
    # Each person whose erasure was asked for, and whether that exited with 0.
    erased: dict[int, bool] = field(default_factory=dict)

    def tempt(self) -> None:
        """Gives whatever removes documents the time to take those that it must not."""
        if self.workloads[0].expiry == "ttl":
            # Two passes of the monitor.
            time.sleep(2)
            return
        time.sleep(0.7)
        # Other faults may be keeping the daemons from all work, so it takes deletes to show that they had the chance.
        deadline, goal = time.monotonic() + 5, self.deletes() + 3
        while self.deletes() < goal and time.monotonic() < deadline:
            time.sleep(0.05)

    def deletes(self) -> int:
        return self.tripwire.crossings["delete"] + self.tripwire.crossings["plain delete"]


@dataclass
class Strike:
    scene: Scene
    hit: Hit
    rng: random.Random

    @property
    def victim(self) -> Daemon:
        return self.scene.daemons[self.hit.daemon]

    def let_go(self, verdict: Verdict = Verdict.PASS) -> None:
        """Only the first verdict counts."""
        self.hit.verdict.put(verdict)

    def pause(self) -> None:
        """Long enough, half of the time, for the other daemon to take over."""
        time.sleep(self.rng.choice([0.3, PAST_THE_LEASE]))
