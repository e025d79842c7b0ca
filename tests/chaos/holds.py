"""Legal holds as faults: each is placed in the middle of a daemon's work, and nothing under it may go."""

import functools
import itertools
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import CompletedProcess

from cluster import patiently
from daemons import INCOMPLETE, Program
from scene import PAST_THE_LEASE, Strike
from workload import CUSTOMERS, Key, Workload

NO_SUCH_HOLD = 2
# `hold add` exits with 3 while MongoDB or the archive is in trouble, and is then to be run again.
ATTEMPTS = 20
numbers = itertools.count()


@functools.cache
def allow_empty(program: Program) -> list[str]:
    """The daemon may just have deleted every match. A release without the option does not mind that."""
    return ["--allow-empty"] if b"--allow-empty" in program.command("hold", "add", "--help").stdout else []


def add(program: Program, name: str, scope: list[str], customer: int) -> CompletedProcess[bytes]:
    options = [f"--collection={namespace}" for namespace in scope] + ["--where", json.dumps({"customer": customer})]
    for _ in range(ATTEMPTS):
        result = program.command("hold", "add", name, *options, *allow_empty(program), "--reason", "a lawsuit")
        if result.returncode != INCOMPLETE:
            break
        time.sleep(0.5)
    return result


def release(program: Program, name: str) -> None:
    command = ["hold", "release", name, "--reason", "settled"]
    patiently("the hold is released", lambda: program.command(*command).returncode in (0, NO_SUCH_HOLD))


class Held:
    """A customer's documents that are there now, and those that are written from now on."""

    def __init__(self, workload: Workload, customer: int) -> None:
        self.workload, self.customer = workload, customer
        with workload.lock:
            self.keys, self.known = set(workload.live({"customer": customer})), set(workload.expected)

    def gone(self) -> set[Key]:
        with self.workload.lock:
            for key in self.workload.expected.keys() - self.known:
                later = self.workload.expected[key]
                if later.versions[0]["customer"] == self.customer and not later.may_be_absent:
                    self.keys.add(key)
            return self.keys - self.workload.live({"customer": self.customer}).keys()


@contextmanager
def holding(strike: Strike, kind: str, scope: list[str], workloads: list[Workload]) -> Iterator[None]:
    scene, name, customer = strike.scene, f"case-{next(numbers)}", strike.rng.choice(CUSTOMERS)
    # The daemon's request goes on once `hold add` has returned, unless `hold add` is waiting for it.
    threading.Timer(PAST_THE_LEASE, strike.let_go).start()
    if (added := add(scene.operator, name, scope, customer)).returncode != 0:
        reason = " ".join(added.stderr.decode()[-300:].split())
        scene.outcome.violations.append(f"adding {kind} exits with {added.returncode}: {reason}")
    if scene.sabotage == "hold":
        release(scene.operator, name)
    # A write may be waiting for the daemon's transaction, and the timer ends that too.
    watched = [Held(workload, customer) for workload in workloads if added.returncode in (0, INCOMPLETE)]
    strike.let_go()
    yield
    for held in watched:
        scene.outcome.violations += [f"{held.workload.home}: {key} is gone under {kind}" for key in held.gone()]
        scene.outcome.held += len(held.keys)
    scene.outcome.holds += bool(watched)
    release(scene.operator, name)


def hold_one(strike: Strike) -> None:
    workload = strike.rng.choice(strike.scene.workloads)
    # Each parent has an item of its own customer, so a hold on the items keeps the parents too.
    held = strike.rng.choice([workload, *workload.children[:1]])
    with holding(strike, "a hold", [held.home], list({workload, held})):
        strike.scene.tempt()


def hold_several(strike: Strike) -> None:
    workloads = strike.scene.workloads
    with holding(strike, "a hold on several collections", [workload.home for workload in workloads], workloads):
        strike.scene.tempt()


def hold_by_pattern(strike: Strike) -> None:
    names = strike.scene.names
    pattern = strike.rng.choice([f"{names.database}.events_*", f"{names.round}_*.events_*"])
    with holding(strike, "a hold by pattern", [pattern], strike.scene.workloads):
        strike.scene.tempt()


def rename_held(strike: Strike, kind: str, workload: Workload, namespace: str) -> None:
    """The policy's pattern covers the new name, and the hold does not."""
    with holding(strike, kind, [workload.home], [workload]):
        with workload.lock:
            workload.rename(namespace)
        strike.scene.tempt()
        with workload.lock:
            workload.rename(workload.home)


def rename_under_hold(strike: Strike) -> None:
    workload = strike.rng.choice(strike.scene.workloads)
    rename_held(strike, "a hold, after a rename", workload, f"{workload.home}_renamed")


def move_under_hold(strike: Strike) -> None:
    """MongoDB copies the collection, and gives it another UUID."""
    workload = strike.rng.choice([workload for workload in strike.scene.workloads if workload.can_change_database])
    namespace = f"{strike.scene.names.annex}.{workload.collection.name}"
    rename_held(strike, "a hold, after a rename into another database", workload, namespace)
