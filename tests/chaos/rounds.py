"""One round: a fresh database and archive, a workload under faults, calm, and then the verdict."""

import math
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import batches
import checker
import encryption
import sabotage
import safekeeping
from cluster import Cluster, patiently
from daemons import INCOMPLETE, Daemon, Program, Route
from families import FamilyWorkload
from faults import clear_fail_points
from local_mongodb import Document
from mongodb_proxy import MongodbProxy
from outcome import Outcome
from policies import IN_BUCKET, ON_DISK, SHIELDED, UNCOVERED, UNSHARDED, Names, first_policies
from pymongo import MongoClient
from scene import Scene
from schedule import Barrage, Plan
from shapes import Shape
from special_workloads import ShardedWorkload, migrate_all_along
from store_proxy import StoreProxy
from stores import Bucket, Disk
from tripwire import Tripwire
from workload import Workload

# In which a backlog that does not shrink counts as stuck.
DRAIN_SECONDS = 120
# For a late write that TTL has taken to reach the archive, or its gap to be recorded.
SETTLE_SECONDS = 15


@dataclass
class Stage:
    """What outlasts the rounds."""

    binary: Path
    folder: Path
    shape: Shape
    cluster: Cluster
    bucket: Bucket
    disk: Disk
    sabotage: str | None

    def __post_init__(self) -> None:
        cluster, self.tripwire, self.outcome = self.cluster, Tripwire(), Outcome()
        self.stores = {"disk": self.disk, "bucket": self.bucket, "mirror": Disk(self.disk.root / "mirror")}
        self.identity = encryption.make_keys(self.folder) if self.shape.has_keys else None
        self.direct = Route(cluster.uri(cluster.ports), self.bucket.port, self.disk.root, self.identity)
        self.client = MongoClient[Document](
            self.direct.uri, w="majority", journal=True, readConcernLevel=cluster.certain_read
        )
        self.proxied = [
            Route(
                cluster.uri(list(MongodbProxy(daemon, cluster.ports, self.tripwire).routes.values())),
                StoreProxy(daemon, self.bucket, self.tripwire).server_port,
                self.disk.root,
                self.identity,
            )
            for daemon in range(2)
        ]

    def play(self, names: Names, seed: str, plan: Plan, count: int) -> None:
        workloads, bystanders = self.populate(names, seed)
        policies = first_policies(names, workloads)

        def program(role: str, route: Route) -> Program:
            return Program(self.binary, self.folder / f"{names.round}-{role}.toml", route, names, policies)

        # Nothing is promised before the first look at a collection, and an edit needs a policy to be compared with.
        operator = program("operator", self.direct)
        operator.spawn("run", "--once").wait()
        daemons = [Daemon(program(f"daemon-{number}", route)) for number, route in enumerate(self.proxied)]
        scene = Scene(
            self.cluster,
            self.disk,
            self.tripwire,
            names,
            policies,
            daemons,
            operator,
            workloads,
            self.outcome,
            self.sabotage,
        )
        try:
            self.storm(scene, Barrage(scene, plan, count, seed), seed)
            self.calm(scene)
        finally:
            for process in [*scene.one_offs, *(daemon.process for daemon in daemons)]:
                process.kill()
                process.wait()
        self.judge(scene, bystanders)

    def populate(self, names: Names, seed: str) -> tuple[list[Workload], list[Workload]]:
        """The collections that are written to, and those that only lie there."""
        (self.disk.root / names.round).mkdir()
        (self.disk.root / "mirror" / names.round).mkdir(parents=True)
        # A rename into another database needs both on one shard. Deletes then span the control database's too.
        for name, shard in [(names.database, 0), (names.annex, 0), (names.control, 1)]:
            self.cluster.place(name, shard)
        database, kind = self.client[names.database], self.shape.workload
        is_managed = kind.expiry == "managed"
        workloads = [
            kind(database[ON_DISK], seed + ON_DISK, "disk", has_filter=is_managed),
            kind(database[IN_BUCKET], seed + IN_BUCKET, "bucket"),
        ]
        if kind is ShardedWorkload:
            # Only such a one can be renamed into another database.
            kind = Workload
            workloads.append(kind(database[UNSHARDED], seed + UNSHARDED, "disk"))
        kind = Workload if kind is FamilyWorkload else kind
        bystanders = [kind(database[name], seed + name, "disk") for name in (SHIELDED, UNCOVERED) if is_managed]
        for workload in [*workloads, *bystanders] if is_managed else []:
            workload.burst(100)
        return workloads, bystanders

    def storm(self, scene: Scene, barrage: Barrage, seed: str) -> None:
        over = threading.Event()
        sharded = [workload for workload in scene.workloads if isinstance(workload, ShardedWorkload)]
        work = [
            *(workload.run for workload in scene.workloads),
            partial(migrate_all_along, sharded, random.Random(seed)),
        ]
        with ThreadPoolExecutor(len(work)) as pool:
            actors = [pool.submit(run, over) for run in work]
            try:
                barrage.run()
            finally:
                over.set()
        for actor in actors:
            actor.result()
        self.outcome.migrations += sum(workload.migrations for workload in sharded)
        for workload in scene.workloads:
            certain = {key for key, expectation in workload.expected.items() if not expectation.may_be_absent}
            self.outcome.removed += len(certain - workload.live({}).keys())

    def calm(self, scene: Scene) -> None:
        clear_fail_points(self.cluster)
        self.outcome.violations += undrained(scene.workloads)
        if children := [child for workload in scene.workloads for child in workload.children]:
            # A daemon would look for late children only after two minutes.
            scene.operator.spawn("run", "--once").wait()
            self.outcome.violations += undrained(children)
        deadline = time.monotonic() + SETTLE_SECONDS
        for workload in (workload for workload in scene.workloads if workload.expiry == "ttl"):
            while time.monotonic() < deadline:
                live, gaps = workload.live({}), self.gaps(scene.names)
                copies = batches.current_copies(self.files(scene.names, workload.archive, workload.namespaces))
                if not checker.judge(workload, live, copies, gaps).violations:
                    break
                time.sleep(1)
        self.outcome.violations += [death for daemon in scene.daemons for death in daemon.deaths()]

    def gaps(self, names: Names) -> list[checker.Gap]:
        (recorded,) = patiently("the gaps can be read", lambda: [list(self.client[names.control].gaps.find())])
        return [checker.Gap.recorded_as(gap) for gap in recorded]

    def files(self, names: Names, archive: str, namespaces: set[str]) -> dict[str, bytes]:
        folders = (f"{names.round}/{namespace.replace('.', '/', 1)}" for namespace in namespaces)
        files = {path: content for folder in folders for path, content in self.stores[archive].files(folder).items()}
        return encryption.in_plain(self.identity, files) if self.identity and archive != "disk" else files

    def judge(self, scene: Scene, bystanders: list[Workload]) -> None:
        outcome, names, gaps = self.outcome, scene.names, self.gaps(scene.names)
        idle_gaps = set(gaps)
        if self.identity:
            namespaces = safekeeping.in_bucket(scene).namespaces
            outcome.violations += safekeeping.verdict(scene, lambda archive: self.files(names, archive, namespaces))
        for workload in (member for parents in scene.workloads for member in [parents, *parents.children]):
            if self.sabotage == "archive":
                sabotage.lose_batches(
                    self.stores[workload.archive], self.files(names, workload.archive, {workload.home})
                )
            files = self.files(names, workload.archive, workload.namespaces)
            copies = batches.current_copies(files)
            findings = checker.judge(workload, workload.live({}), copies, gaps)
            found = [*findings.violations, *checker.doubles(copies), *self.search(scene, workload, copies, files)]
            found += workload.violations
            outcome.violations += [f"{workload.home}: {violation}" for violation in found]
            outcome.writes += workload.acknowledged
            outcome.archived += len(copies)
            outcome.in_gaps += findings.in_gaps
            outcome.excused += findings.excused
            idle_gaps -= findings.gaps_with_losses
        outcome.gaps += len(gaps)
        outcome.idle_gaps += len(idle_gaps)
        for bystander in bystanders:
            gone = bystander.expected.keys() - bystander.live({}).keys()
            outcome.violations += [f"{bystander.home}: {key} is gone, though nobody approved that" for key in gone]
        outcome.violations += [f"a panic in {log.name}" for log in self.logs(names) if "panicked" in log.read_text()]

    def search(
        self, scene: Scene, workload: Workload, copies: list[batches.Copy], files: dict[str, bytes]
    ) -> Iterator[str]:
        def is_torn(namespaces: set[str]) -> bool:
            return batches.has_torn_manifest(self.files(scene.names, workload.archive, namespaces))

        history = batches.all_copies(files)
        for namespace in sorted({workload.home} | {copy.namespace for copy in copies}):
            scope = ["--archive", workload.archive, "--collection", namespace]
            find = scene.operator.command("archive", "find", *scope, "--output", "bson")
            # A manifest that the store tore is damage, which `find` must report while it gives the rest.
            # One under another name of the collection may have a newer version, if `find` has to look there.
            expected = (
                {INCOMPLETE} if is_torn({namespace}) else {0, INCOMPLETE} if is_torn(workload.namespaces) else {0}
            )
            if find.returncode not in expected:
                yield f"find in {namespace} exits with {find.returncode}: {find.stderr.decode()[-500:]}"
            is_unclear = b"cannot tell whether" in find.stderr
            yield from checker.misreadings(find.stdout, copies, history, namespace, is_unclear=is_unclear)

    def logs(self, names: Names) -> list[Path]:
        return sorted(self.folder.glob(f"{names.round}-*.log"))

    def clear(self, names: Names) -> None:
        self.disk.clear(names.round)
        self.disk.clear(f"mirror/{names.round}")
        for database in (names.database, names.annex, names.control):
            patiently("it is dropped", lambda database=database: [self.client.drop_database(database)])


def undrained(workloads: list[Workload]) -> list[str]:
    least, deadline = math.inf, math.inf
    while time.monotonic() < deadline:
        due = {workload.home: count for workload in workloads if (count := workload.backlog())}
        if not due:
            break
        if sum(due.values()) < least:
            least, deadline = sum(due.values()), time.monotonic() + DRAIN_SECONDS
        time.sleep(0.3)
    return [f"{namespace}: {count} documents are still due" for namespace, count in due.items()]
