"""One round: a fresh database and archive, a workload under faults, calm, and then the verdict."""

import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import checker
from cluster import Cluster, patiently, uri
from daemons import Daemon, Program, Route
from faults import Fault, Scene, Strike, clear_fail_points
from holds import Counsel
from local_mongodb import Document
from mongodb_proxy import MongodbProxy
from pymongo import MongoClient
from store_proxy import StoreProxy
from stores import Bucket, Disk
from tripwire import Point, Tripwire
from workload import IN_BUCKET, ON_DISK, RETAIN, Workload

STEP_SECONDS = 20
DRAIN_SECONDS = 120
INCOMPLETE = 3


@dataclass
class Outcome:
    struck: Counter[tuple[str, Point]] = field(default_factory=Counter)
    # Faults whose step no daemon reached in time.
    missed: int = 0
    writes: int = 0
    archived: int = 0
    holds: int = 0
    violations: list[str] = field(default_factory=list)


class Stage:
    """What outlasts the rounds."""

    def __init__(self, binary: str, folder: Path, cluster: Cluster, bucket: Bucket, disk: Disk) -> None:
        self.binary, self.folder, self.cluster, self.bucket, self.disk = binary, folder, cluster, bucket, disk
        self.tripwire, self.outcome = Tripwire(), Outcome()
        self.client = MongoClient[Document](uri(cluster.ports), w="majority")
        self.direct = Route(cluster.ports, bucket.port, disk.root)
        self.proxied = [
            Route(
                list(MongodbProxy(daemon, cluster.ports, self.tripwire).routes.values()),
                StoreProxy(daemon, bucket, self.tripwire).server_port,
                disk.root,
            )
            for daemon in range(2)
        ]

    def play(self, name: str, seed: str, plan: Iterator[tuple[Fault, Point]], count: int) -> None:
        def program(role: str, route: Route) -> Program:
            return Program(self.binary, self.folder / f"{name}-{role}.toml", route, name)

        workloads = [Workload(self.client[name], collection, seed + collection) for collection in (ON_DISK, IN_BUCKET)]
        daemons = [Daemon(program(f"daemon-{number}", route)) for number, route in enumerate(self.proxied)]
        scene = Scene(self.cluster, self.disk, daemons, program("operator", self.direct), workloads)
        counsel, calm = Counsel(scene.operator, workloads, seed), threading.Event()
        try:
            with ThreadPoolExecutor() as pool:
                actors = [pool.submit(actor.run, calm) for actor in [*workloads, counsel]]
                try:
                    self.inflict(scene, plan, count, random.Random(seed))
                finally:
                    calm.set()
            for actor in actors:
                actor.result()
            clear_fail_points(self.cluster)
            self.outcome.violations += [*counsel.violations, *undrained(workloads), *deaths(scene)]
        finally:
            for process in [*scene.one_offs, *(daemon.process for daemon in daemons)]:
                process.kill()
                process.wait()
        self.outcome.holds += counsel.holds_checked
        for workload, store in zip(workloads, (self.disk, self.bucket), strict=True):
            found = self.judge(scene.operator, workload, store.files(name))
            self.outcome.violations += [f"{workload.collection.full_name}: {violation}" for violation in found]
        self.outcome.violations += [
            f"a panic in {log.name}" for log in self.logs(name) if "panicked" in log.read_text()
        ]

    def logs(self, name: str) -> list[Path]:
        return sorted(self.folder.glob(f"{name}-*.log"))

    def inflict(self, scene: Scene, plan: Iterator[tuple[Fault, Point]], count: int, rng: random.Random) -> None:
        goal, give_up_at = self.outcome.struck.total() + count, self.outcome.missed + 10
        while self.outcome.struck.total() < goal and not self.outcome.violations:
            fault, point = next(plan)
            lure = rng.choice(scene.workloads).burst if point.step == "read more" else lambda: None
            if hit := self.tripwire.catch(point, lure, STEP_SECONDS):
                fault.inflict(Strike(scene, hit, rng))
                self.outcome.struck[fault.name, point] += 1
            elif (missed := self.outcome.missed + 1) < give_up_at:
                self.outcome.missed = missed
            else:
                self.outcome.violations.append(f"the daemons have stopped working, at last {point}")
            self.outcome.violations += deaths(scene)

    def judge(self, operator: Program, workload: Workload, files: dict[str, bytes]) -> Iterator[str]:
        archived = checker.newest_archived(files)
        self.outcome.writes += workload.acknowledged
        self.outcome.archived += len(archived)
        yield from checker.losses(workload.expected, workload.live({}), archived)
        find = operator.command("archive", "find", "--collection", workload.collection.full_name, "--output", "bson")
        # A manifest that the store tore is damage, which `find` must report while it gives the rest.
        if find.returncode != (INCOMPLETE if checker.has_torn_manifest(files) else 0):
            yield f"find exits with {find.returncode}: {find.stderr.decode()[-500:]}"
        yield from checker.misreadings(find.stdout, archived)

    def clear(self, name: str) -> None:
        self.disk.clear(name)
        for database in (name, f"{name}_control"):
            patiently("it is dropped", lambda database=database: [self.client.drop_database(database)])


def undrained(workloads: list[Workload]) -> Iterator[str]:
    deadline = time.monotonic() + DRAIN_SECONDS
    for workload in workloads:
        while due := workload.live({"at": {"$lt": datetime.now(UTC) - RETAIN}}):
            if time.monotonic() > deadline:
                yield f"{workload.collection.full_name}: {len(due)} documents are still due"
                break
            time.sleep(0.2)


def deaths(scene: Scene) -> Iterator[str]:
    for daemon in scene.daemons:
        if (status := daemon.process.poll()) is not None:
            yield f"a daemon ended by itself, with status {status}"
