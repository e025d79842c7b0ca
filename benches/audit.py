"""How the cost of `retentiond audit` grows with the number of collections, and with the size of a healthy one."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

from local_mongodb import Document, Server, replica_set, workspace
from pymongo.collection import Collection

TTL = timedelta(days=30)
RUNS = 5
LIMIT_SECONDS_FOR_2000 = 10
LIMIT_COST_FOR_EACH_RATIO = 1.5
LIMIT_SIZE_RATIO = 2
HEALTHY = {"count": 0, "exact": True}


def fill(collection: Collection[Document], count: int) -> None:
    """A TTL index, and documents that are all well inside it."""
    now, step = datetime.now(UTC), TTL / 2 / count
    collection.create_index("at", expireAfterSeconds=int(TTL.total_seconds()))
    for start in range(0, count, 50_000):
        numbers = range(start, min(start + 50_000, count))
        collection.insert_many({"_id": n, "at": now - step * (count - n)} for n in numbers)


def audit_seconds(server: Server, collections: int) -> float:
    """The median of several audits, each of which must find that many healthy collections."""
    server.client.admin.command("fsync")
    times = []
    for _ in range(RUNS):
        started = time.monotonic()
        output = subprocess.check_output(["retentiond", "audit", "--uri", server.uri, "--format", "json"])
        times.append(time.monotonic() - started)
        reports = json.loads(output)["collections"]
        healthy = sum(report["overdue"] == report["never_expiring"] == HEALTHY for report in reports)
        if healthy != collections:
            sys.exit(f"error: {healthy} of {collections} collections have exact counts of zero")
    return statistics.median(times)


def by_size(server: Server, documents: int) -> list[str]:
    times = []
    for count in (max(1, documents // 100), documents):
        fill(server.client.sized.events, count)
        times.append(audit_seconds(server, 1))
        print(f"{count:>9,} documents    {times[-1]:.3f} s", flush=True)
        server.client.drop_database("sized")
    ratio = times[1] / times[0]
    print(f"100 times the documents take {ratio:.2f} times as long (limit {LIMIT_SIZE_RATIO})")
    return ["the cost grows with the size of a collection"] if ratio > LIMIT_SIZE_RATIO else []


def by_number(server: Server, collections: int, documents_each: int) -> list[str]:
    made, seconds_each = 0, []
    for count in (max(1, collections // 4), collections):
        for number in range(made, count):
            fill(server.client[f"tenant_{number // 100}"][f"events_{number}"], documents_each)
        made, seconds = count, audit_seconds(server, count)
        seconds_each.append(seconds / count)
        print(f"{count:>9,} collections  {seconds:.3f} s", flush=True)
    ratio, for_2000 = seconds_each[1] / seconds_each[0], seconds_each[1] * 2000
    print(f"with 4 times as many, each costs {ratio:.2f} times as much (limit {LIMIT_COST_FOR_EACH_RATIO})")
    print(f"at that rate 2,000 take {for_2000:.1f} s (limit {LIMIT_SECONDS_FOR_2000} s)")
    checks = {
        "the cost is not linear in the number of collections": ratio > LIMIT_COST_FOR_EACH_RATIO,
        "2,000 collections take too long": for_2000 > LIMIT_SECONDS_FOR_2000,
    }
    return [problem for problem, applies in checks.items() if applies]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench audit", description=__doc__)
    parser.add_argument("--documents", type=int, default=5_000_000, help="in the large one; default: %(default)s")
    parser.add_argument("--collections", type=int, default=2_000, help="default: %(default)s")
    parser.add_argument(
        "--documents-each", type=int, default=300, help="above 200 they are read by index; default: %(default)s"
    )
    options = parser.parse_args()

    with workspace() as folder, replica_set(folder) as server:
        print(f"MongoDB {server.client.server_info()['version']}, median of {RUNS} runs", flush=True)
        problems = by_size(server, options.documents) + by_number(server, options.collections, options.documents_each)
    if problems:
        sys.exit(f"error: {'; '.join(problems)}")


if __name__ == "__main__":
    main()
