"""What an application feels: the latency of its writes while a backlog drains, beside what it feels of native TTL."""

import argparse
import gc
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from common import dataset, program
from common.dataset import RETAIN, TIME_FIELD
from common.report import Report
from local_mongodb import Document, Server, replica_set, workspace
from pymongo.collection import Collection

type Collections = list[Collection[Document]]

WRITES_PER_SECOND = 200
WRITERS = 16
SATURATING_WRITERS, SATURATING_BATCH = 4, 100
ADAPTIVE, FULL, TTL = "retentiond", 'retentiond, pace = "full"', "native TTL"
# For the steady load.
LIMIT_LATENCY, LIMIT_DRAIN = 1.5, 3


@dataclass(frozen=True)
class Load:
    collections: int = 1
    saturates: bool = False


LOADS = {"steady": Load(), "twenty": Load(collections=20), "saturating": Load(saturates=True)}


def event() -> Document:
    return {TIME_FIELD: datetime.now(UTC), "text": "x" * 450}


def latencies_during(targets: Collections, load: Load, work: Callable[[], object]) -> list[float]:
    """In milliseconds from when each write was due, so that a stall counts for every write that it holds up."""

    def write(due: float, number: int) -> float:
        targets[number % len(targets)].insert_one(event())
        return (time.monotonic() - due) * 1000

    def saturate() -> None:
        while not working.done():
            targets[0].database.other.insert_many([event() for _ in range(SATURATING_BATCH)])

    admin = targets[0].database.client.admin
    with ThreadPoolExecutor(WRITERS + SATURATING_WRITERS + 1) as pool:
        # An application has its threads and connections already, and no old garbage to collect.
        list(pool.map(lambda _: admin.command("sleep", millis=200, lock="none"), range(WRITERS)))
        gc.collect()
        gc.freeze()
        working, due, writes = pool.submit(work), time.monotonic(), []
        others = [pool.submit(saturate) for _ in range(SATURATING_WRITERS * load.saturates)]
        while not working.done():
            due += 1 / WRITES_PER_SECOND
            time.sleep(max(0, due - time.monotonic()))
            writes.append(pool.submit(write, due, len(writes)))
        for task in (working, *others):
            task.result()
        return [write.result() for write in writes]


def backlog_remains(events: Collection[Document]) -> bool:
    # Newest first: the other end of the index is full of deleted keys.
    return events.find_one({TIME_FIELD: {"$lt": datetime.now(UTC) - RETAIN}}, sort={TIME_FIELD: -1}) is not None


def retentiond(server: Server, folder: Path, daemon: str, _targets: Collections) -> None:
    program.run_once(server, program.write_config(folder, server.uri, "bench.events_*", delete=True, daemon=daemon))


def native_ttl(targets: Collections) -> None:
    index = {"keyPattern": {TIME_FIELD: 1}, "expireAfterSeconds": int(RETAIN.total_seconds())}
    for events in targets:
        events.database.command("collMod", events.name, index=index)
    for events in targets:
        while backlog_remains(events):
            time.sleep(0.05)


def compare(report: Report, name: str, documents: int, rounds: int) -> None:
    load, figures = LOADS[name], defaultdict(list)
    with (
        workspace() as folder,
        replica_set(folder, "--setParameter=ttlMonitorSleepSecs=1", "--setParameter=enableTestCommands=1") as server,
    ):
        bench = server.client.bench
        dataset.load(bench.template, dataset.events(documents // load.collections, 500))
        removers = {
            ADAPTIVE: partial(retentiond, server, folder, ""),
            FULL: partial(retentiond, server, folder, 'pace = "full"'),
            TTL: native_ttl,
        }
        for _ in range(rounds):
            for remover, remove in removers.items():
                bench.other.drop()
                targets = [dataset.copy(bench.template, f"events_{number}") for number in range(load.collections)]
                latencies = latencies_during(targets, load, partial(remove, targets))
                if sum(events.count_documents({}) for events in targets) != len(latencies):
                    sys.exit(f"error: {remover} did not remove exactly the backlog")
                percentiles = statistics.quantiles(latencies, n=100)
                figures[remover, "95th percentile, ms"].append(percentiles[94])
                figures[remover, "99th percentile, ms"].append(percentiles[98])
                figures[remover, "time to drain, s"].append(len(latencies) / WRITES_PER_SECOND)
                if (folder / "archive").exists():
                    program.forget(server, folder)
    limits = {"95th percentile, ms": LIMIT_LATENCY, "time to drain, s": LIMIT_DRAIN} if name == "steady" else {}
    for (remover, figure), values in figures.items():
        report.figure(f"{remover}: {figure}", values, digits=1)
        if remover != TTL:
            limit = limits.get(figure) if remover == ADAPTIVE else None
            report.ratio(f"  against {TTL}", values, figures[TTL, figure], limit=limit)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench latency", description=__doc__)
    parser.add_argument("--documents", type=int, default=200_000, help="default: %(default)s")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS), help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options, report = parser.parse_args(), Report()
    for name in options.loads:
        print(name, flush=True)
        compare(report, name, options.documents, options.rounds)
    report.conclude()


if __name__ == "__main__":
    main()
