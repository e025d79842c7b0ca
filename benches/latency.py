"""What an application feels: the latency of its writes to a collection while that collection's backlog drains."""

import argparse
import gc
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from common import dataset, program
from common.dataset import RETAIN, TIME_FIELD
from common.report import Report
from local_mongodb import Document, Server, replica_set, workspace
from pymongo.collection import Collection

WRITES_PER_SECOND = 200
WRITERS = 16
QUIET, QUIET_SECONDS = "no backlog at work", 5


def latencies_during(events: Collection[Document], work: Callable[[], object]) -> list[float]:
    """In milliseconds from when each write was due, so that a stall counts for every write that it holds up."""

    def write(due: float) -> float:
        events.insert_one({TIME_FIELD: datetime.now(UTC), "text": "x" * 450})
        return (time.monotonic() - due) * 1000

    with ThreadPoolExecutor(WRITERS + 1) as pool:
        # An application has its threads and connections already, and no old garbage to collect.
        list(pool.map(lambda _: events.database.client.admin.command("sleep", millis=200, lock="none"), range(WRITERS)))
        gc.collect()
        gc.freeze()
        working, due, writes = pool.submit(work), time.monotonic(), []
        while not working.done():
            due += 1 / WRITES_PER_SECOND
            time.sleep(max(0, due - time.monotonic()))
            writes.append(pool.submit(write, due))
        working.result()
        return [write.result() for write in writes]


def backlog_remains(events: Collection[Document]) -> bool:
    # Newest first: the other end of the index is full of deleted keys.
    return events.find_one({TIME_FIELD: {"$lt": datetime.now(UTC) - RETAIN}}, sort={TIME_FIELD: -1}) is not None


def retentiond(server: Server, folder: Path, keys: str, events: Collection[Document]) -> None:
    program.run_once(server, program.write_config(folder, server.uri, events.full_name, delete=True, keys=keys))


def ttl_storm(events: Collection[Document]) -> None:
    index = {"keyPattern": {TIME_FIELD: 1}, "expireAfterSeconds": int(RETAIN.total_seconds())}
    events.database.command("collMod", events.name, index=index)
    while backlog_remains(events):
        time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench latency", description=__doc__)
    parser.add_argument("--documents", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--max-rate", type=int, default=10_000, help="documents a second; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options, report = parser.parse_args(), Report()

    slow, seconds = defaultdict(list), defaultdict(list)
    with (
        workspace() as folder,
        replica_set(folder, "--setParameter=ttlMonitorSleepSecs=1", "--setParameter=enableTestCommands=1") as server,
    ):
        dataset.load(server.client.bench.template, dataset.events(options.documents, 500))
        removers = {
            QUIET: lambda _events: time.sleep(QUIET_SECONDS),
            "retentiond": partial(retentiond, server, folder, ""),
            f"retentiond, max_rate = {options.max_rate}": partial(
                retentiond, server, folder, f"max_rate = {options.max_rate}"
            ),
            "a TTL storm": ttl_storm,
        }
        for _ in range(options.rounds):
            for name, remove in removers.items():
                events = dataset.copy(server.client.bench.template, "events")
                latencies = latencies_during(events, partial(remove, events))
                if name != QUIET and events.count_documents({}) != len(latencies):
                    sys.exit(f"error: {name} did not remove exactly the backlog")
                slow[name].append(statistics.quantiles(latencies, n=100)[98])
                seconds[name].append(len(latencies) / WRITES_PER_SECOND)
                if (folder / "archive").exists():
                    program.forget(server, folder)
    for name in removers:
        print(name)
        report.figure("99th percentile, ms", slow[name], digits=1)
        if name != QUIET:
            report.ratio(f"against {QUIET}", slow[name], slow[QUIET])
            report.figure("time to drain, s", seconds[name], digits=1)


if __name__ == "__main__":
    main()
