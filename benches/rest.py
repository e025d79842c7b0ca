"""What a daemon costs while nothing is due, and how long due work waits behind idle collections."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from common import dataset, program
from common.dataset import RETAIN, TIME_FIELD
from common.report import Report
from local_mongodb import Background, Server, background, free_port, replica_set, workspace
from pymongo.collection import Collection

INTERVAL_SECONDS, CYCLES = 2, 5
LIMIT_COMMANDS, LIMIT_WAIT, LIMIT_EXAMINED = 10, 2, 10_000
KEPT = 95_000
KEEPERS = {
    "a filter": """filter = '{"kind": "closed"}'""",
    "a hold": "",
    "a reference": "keep_if_referenced = [{ collection = 'other.notes', field = 'event' }]",
}


@contextmanager
def daemon(server: Server, folder: Path, keys: str = "", *before: str) -> Iterator[Background]:
    """`before` is a command to run first. Slow rounds come as seldom as under the default interval."""
    settings = f'listen = "127.0.0.1:{free_port()}"\ninterval = "{INTERVAL_SECONDS}s"'
    keys += '\nbatch_age = "10min"'
    config = [
        "--config",
        str(program.write_config(folder, server.uri, "bench.*", delete=True, daemon=settings, keys=keys)),
    ]
    if before:
        program.measure(server, ["retentiond", *before, *config])
    with background(["retentiond", "run", *config], folder / "retentiond.log") as running:
        yield running


def wait_for_first_turns(server: Server, running: Background, count: int) -> None:
    leases = server.client.retentiond.leases
    while leases.count_documents({"last_turn_at": {"$exists": True}}) < count:
        running.wait_until("the daemon runs", lambda: running.process.poll() is None)
        time.sleep(0.5)
    time.sleep(3 * INTERVAL_SECONDS)


def in_each_cycle(server: Server) -> tuple[float, float, float]:
    """Commands, replicated writes and documents examined."""

    def totals() -> tuple[int, int, int]:
        status = server.client.admin.command("serverStatus")
        commands = sum(status["opLatencies"][kind]["ops"] for kind in ("reads", "writes", "commands"))
        return commands, sum(status["opcounters"][kind] for kind in ("insert", "update", "delete")), examined(status)

    def examined(status: dict) -> int:
        return status["metrics"]["queryExecutor"]["scannedObjects"]

    before = totals()
    time.sleep(CYCLES * INTERVAL_SECONDS)
    commands, writes, documents = ((after - earlier) / CYCLES for earlier, after in zip(before, totals(), strict=True))
    return commands, writes, documents


def seconds_until_gone(running: Background, events: Collection) -> float:
    """Enough to be worth a batch at once."""
    events.insert_many({TIME_FIELD: datetime.now(UTC) - 2 * RETAIN} for _ in range(5_000))
    started = time.monotonic()
    running.wait_until("the old documents are gone", lambda: events.estimated_document_count() <= 1)
    return time.monotonic() - started


def idle(report: Report, count: int, rounds: int) -> list[float]:
    with workspace() as folder, replica_set(folder) as server:
        for number in range(count + 1):
            events = server.client.bench[f"events_{number:05}"]
            events.create_index(TIME_FIELD)
            events.insert_one({TIME_FIELD: datetime.now(UTC)})
        # Neither order of the names favours it.
        events = server.client.bench[f"events_{count // 2:05}"]
        print(f"{count:,} idle collections", flush=True)
        with daemon(server, folder) as running:
            report.figure("due work at the first start, s", [seconds_until_gone(running, events)], digits=1)
            wait_for_first_turns(server, running, count + 1)
            commands, writes, _ = in_each_cycle(server)
            report.figure("commands for each, in a cycle", [commands / count], limit=LIMIT_COMMANDS, digits=1)
            report.figure("writes for each, in a cycle", [writes / count], limit=0)
            waits = [seconds_until_gone(running, events) for _ in range(rounds)]
            report.figure("due work later, s", waits, digits=1)
            return waits


def kept(report: Report) -> None:
    print(f"documents examined in a cycle, with {KEPT:,} kept", flush=True)
    with workspace() as folder, replica_set(folder) as server:
        events, notes = server.client.bench.events, server.client.other.notes
        dataset.load(events, dataset.events(KEPT, 200))
        notes.create_index("event")
        notes.insert_many({"event": one["_id"]} for one in events.find({}, ["_id"]))
        for name, keys in KEEPERS.items():
            hold = ["hold", "add", "case", "--collection=bench.events", "--where={user: {$gte: 0}}", "--reason=bench"]
            with daemon(server, folder, keys, *([] if keys else hold)) as running:
                wait_for_first_turns(server, running, 1)
                report.figure(f"by {name}", [in_each_cycle(server)[2]], limit=LIMIT_EXAMINED, digits=0)
            if events.estimated_document_count() != KEPT:
                sys.exit(f"error: {name} did not keep them")
            program.forget(server, folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench rest", description=__doc__)
    parser.add_argument("--collections", type=int, default=1_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options, report = parser.parse_args(), Report()
    kept(report)
    few, many = (idle(report, count, options.rounds) for count in (options.collections // 10, options.collections))
    report.ratio("due work later, behind ten times as many", many, few, limit=LIMIT_WAIT)
    report.conclude()


if __name__ == "__main__":
    main()
