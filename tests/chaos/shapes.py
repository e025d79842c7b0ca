"""The kinds of deployment, with the steps that a daemon takes on each and the faults that can strike there."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cluster import Cluster, ReplicaSet, Shards, Standalone
from families import FamilyWorkload
from faults import Fault, all_faults
from special_workloads import SeriesWorkload, ShardedWorkload, TtlWorkload
from tripwire import FOLLOW_CHANGES, UNPACK
from workload import Workload

READING = ["lease", "read holds", "read", "checkpoint"]
FENCING = ["revoke fences", "raise fence"]
IN_TRANSACTION = ["pass fence", "read again", "delete", "receipt", "commit"]
WITH_CHILDREN = [*READING, *FENCING, "read children", "read intents"]
# A policy with children has no wildcard, which these need.
BY_PATTERN = ("rename under a hold", "move under a hold", "end of a shield")


@dataclass(frozen=True)
class Shape:
    cluster: Callable[[Path], Cluster]
    workload: type[Workload]
    steps: list[str]
    impossible: tuple[str, ...] = ()
    # The bucket is encrypted, signed and mirrored.
    has_keys: bool = False

    @property
    def faults(self) -> list[Fault]:
        impossible = self.impossible + (() if self.has_keys else ("interrupted copy", "interrupted erasure"))
        return [fault for fault in all_faults(self.steps) if fault.name not in impossible]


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
    "encrypted": Shape(
        ReplicaSet,
        Workload,
        [*READING, "read more", *FENCING, *IN_TRANSACTION],
        # A subject names its collection in full, and past a torn manifest no erasure may call itself finished.
        ("rename", "rename under a hold", "move under a hold", "torn object"),
        has_keys=True,
    ),
    "families": Shape(
        ReplicaSet,
        FamilyWorkload,
        [*WITH_CHILDREN, *IN_TRANSACTION, "read children again", "record an intent", "delete children"],
        BY_PATTERN,
    ),
    "standalone-families": Shape(
        Standalone,
        FamilyWorkload,
        [*WITH_CHILDREN, "plain intent", "plain delete", "plain delete of children", "plain delete of a file"],
        ("step-down", "lost commit reply", *BY_PATTERN),
    ),
}
