"""Stops a daemon at a chosen step of its pipeline, from outside: the proxies ask here about each request."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum

# What a request to MongoDB is, by its command, its collection and whether it is in a transaction.
MONGODB_STEPS = {
    ("findAndModify", "leases", False): "lease",
    ("update", "fences", False): "revoke fences",
    ("findAndModify", "fences", False): "raise fence",
    ("find", "holds", False): "read holds",
    ("find", "events", False): "read",
    ("getMore", "events", False): "read more",
    ("update", "fences", True): "pass fence",
    ("find", "events", True): "read again",
    ("delete", "events", True): "delete",
    ("update", "receipts", True): "receipt",
    ("commitTransaction", "", True): "commit",
    ("update", "progress", False): "checkpoint",
    ("delete", "events", False): "plain delete",
    ("update", "receipts", False): "plain receipt",
    ("find", "items", False): "read children",
    ("find", "items", True): "read children again",
    ("delete", "items", True): "delete children",
    ("delete", "items", False): "plain delete of children",
    ("delete", "uploads", False): "plain delete of a file",
    ("insert", "intents", True): "record an intent",
    ("insert", "intents", False): "plain intent",
    ("find", "intents", False): "read intents",
    ("update", "watches", False): "note the margin",
    ("update", "brakes", False): "record the brake",
    ("collMod", "events", False): "change the TTL",
}
FOLLOW_CHANGES, UNPACK = "follow changes", "unpack"
# The same for the store, by the method and a part of the path.
STORE_STEPS = {
    # No step, but not to be taken for manifests.
    ("PUT", "/_holds/"): None,
    ("GET", "/_holds/"): None,
    ("PUT", "/_pending/"): "mark upload",
    ("PUT", ".bson.zst"): "put data",
    ("GET", ".bson.zst"): "read data back",
    ("PUT", ".json"): "put manifest",
    ("GET", ".json"): "read manifest back",
    ("PUT", "/_head"): "put head",
    ("GET", "/_owner"): "check owner",
}
POLL_SECONDS = 0.25


class Verdict(Enum):
    PASS = "pass"
    CUT = "cut"
    # The rest are for the store alone.
    FAIL = "fail"
    TEAR = "tear"


@dataclass(frozen=True)
class Point:
    step: str
    is_after: bool

    def __str__(self) -> str:
        return f"{'after' if self.is_after else 'before'} {self.step}"


@dataclass
class Hit:
    """A request, or its reply, that a proxy holds until it gets a verdict."""

    daemon: int
    verdict: queue.Queue[Verdict] = field(default_factory=queue.Queue)


@dataclass(eq=False)
class Trap:
    point: Point
    # What the fault needs to itself. It lets requests by while another fault has one of these.
    claims: frozenset[str]
    hits: queue.Queue[Hit] = field(default_factory=queue.Queue)


class Tripwire:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.traps: list[Trap] = []
        self.claimed: set[str] = set()
        self.crossings: Counter[str] = Counter()

    def cross(self, daemon: int, step: str | None, *, is_after: bool) -> Verdict:
        if step is None:
            return Verdict.PASS
        point = Point(step, is_after)
        with self.lock:
            self.crossings[step] += not is_after
            trap = next((trap for trap in self.traps if trap.point == point and not trap.claims & self.claimed), None)
            if trap is None:
                return Verdict.PASS
            self.traps.remove(trap)
            self.claimed |= trap.claims
            trap.hits.put(hit := Hit(daemon))
        return hit.verdict.get()

    @contextmanager
    def catch(self, trap: Trap, lure: Callable[[], None], seconds: float) -> Iterator[Hit | None]:
        """`None` if no daemon gets there in time. Time in which the trap cannot spring does not count."""
        with self.lock:
            self.traps.append(trap)
        lure()
        hit = None
        while hit is None and seconds > 0:
            with suppress(queue.Empty):
                hit = trap.hits.get(timeout=POLL_SECONDS)
            seconds -= 0 if trap.claims & self.claimed else POLL_SECONDS
        with self.lock:
            if trap in self.traps:
                self.traps.remove(trap)
            else:
                hit = hit or trap.hits.get()
        try:
            yield hit
        finally:
            if hit:
                with self.lock:
                    self.claimed -= trap.claims
