"""The kinds of deployment, with the steps that a daemon takes on each and the faults that can strike there."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cluster import Cluster, ReplicaSet, Shards, Standalone
from faults import Fault, all_faults
from special_workloads import SeriesWorkload, ShardedWorkload, TtlWorkload
from tripwire import FOLLOW_CHANGES, UNPACK
from workload import Workload

READING = ["lease", "read holds", "read", "checkpoint"]
FENCING = ["revoke fences", "raise fence"]
IN_TRANSACTION = ["pass fence", "read again", "delete", "receipt", "commit"]


@dataclass(frozen=True)
class Shape:
    cluster: Callable[[Path], Cluster]
    workload: type[Workload]
    steps: list[str]
    impossible: tuple[str, ...] = ()

    @property
    def faults(self) -> list[Fault]:
        return [fault for fault in all_faults(self.steps) if fault.name not in self.impossible]


SHAPES = {
    "replica-set": Shape(ReplicaSet, Workload, [*READING, "read more", *FENCING, *IN_TRANSACTION]),
    "ttl": Shape(
        ReplicaSet,
        TtlWorkload,
        [*READING, FOLLOW_CHANGES, "note the margin", "record the brake", "change the TTL"],
        # The index deletes, with no transaction and whatever a policy covers.
        ("lost commit reply", "wider filter", "second policy", "end of a shield", "policy pointed elsewhere"),
    ),
    "time-series": Shape(
        ReplicaSet,
        SeriesWorkload,
        [*READING, UNPACK, *FENCING, *IN_TRANSACTION],
        # MongoDB cannot rename a time series.
        ("rename", "rename under a hold", "move under a hold"),
    ),
    "standalone": Shape(
        Standalone,
        Workload,
        [*READING, "read more", *FENCING, "plain receipt", "plain delete"],
        ("step-down", "lost commit reply"),
    ),
    "sharded": Shape(Shards, ShardedWorkload, [*READING, "read more", *FENCING, *IN_TRANSACTION]),
}
