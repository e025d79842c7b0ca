"""`retain_by` and `keep_last` against a plain policy that deletes as many documents, and what they cost at rest."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from common import dataset, program
from common.report import Report
from local_mongodb import Document, Server, background, free_port, replica_set, workspace

DELETED, KEPT = 100_000, 20_000
LIMIT_TIME, LIMIT_COMMANDS, LIMIT_EXAMINED = 1.5, 10, 10_000
INTERVAL_SECONDS, IDLE_CYCLES = 1, 20
LOOKUP = 'field = "group", collection = "bench.tenants", value = "plan", values = { free = "30d", pro = "1y" }'


def events(groups: int) -> Iterator[Document]:
    """The groups take turns, and a sixth of them keep their documents for a year."""
    for number, event in enumerate(dataset.events(DELETED + KEPT, 500)):
        yield event | {"group": number % groups}


def rules(groups: int) -> dict[str, str]:
    return {
        "plain": "",
        "retain_by": f"retain_by = {{ {LOOKUP} }}",
        "keep_last": f'keep_last = {{ count = {KEPT // groups}, per = ["group"] }}',
    }


def drain(server: Server, folder: Path, keys: str) -> tuple[float, Path]:
    collection = dataset.copy(server.client.bench.template, "events")
    collection.create_index(["group", dataset.TIME_FIELD])
    if not keys:
        # The plain policy keeps as many, by their age.
        last = collection.find().sort(dataset.TIME_FIELD).skip(DELETED).limit(1)[0][dataset.TIME_FIELD]
        collection.update_many({dataset.TIME_FIELD: {"$gte": last}}, {"$currentDate": {dataset.TIME_FIELD: True}})
    server.client.admin.command("fsync")
    daemon = f'interval = "{INTERVAL_SECONDS}s"\nlisten = "127.0.0.1:{free_port()}"'
    config = program.write_config(folder, server.uri, "bench.events", delete=True, daemon=daemon, keys=keys)
    seconds = program.run_once(server, config).wall_seconds
    if abs(collection.count_documents({}) - KEPT) > KEPT / 100:
        sys.exit("error: the wrong number of documents is left")
    return seconds, config


def at_rest(server: Server, folder: Path, config: Path) -> tuple[float, float]:
    """The commands on the collection, and the documents examined, in the mean cycle."""

    def examined() -> int:
        return server.client.admin.command("serverStatus")["metrics"]["queryExecutor"]["scannedObjects"]

    bench = server.client.bench
    bench.system.profile.drop()
    bench.create_collection("system.profile", capped=True, size=100 << 20)
    with background(["retentiond", "run", "--config", str(config)], folder / "retentiond.log"):
        time.sleep(8 * INTERVAL_SECONDS)
        before = examined()
        bench.command("profile", 2)
        time.sleep(IDLE_CYCLES * INTERVAL_SECONDS)
        bench.command("profile", 0)
        documents = examined() - before
    return bench.system.profile.count_documents({"ns": "bench.events"}) / IDLE_CYCLES, documents / IDLE_CYCLES


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench groups", description=__doc__)
    parser.add_argument("--groups", type=int, default=1_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options, report = parser.parse_args(), Report()
    with workspace() as folder, replica_set(folder) as server:
        bench, seconds = server.client.bench, {name: [] for name in rules(options.groups)}
        dataset.load(bench.template, events(options.groups))
        bench.tenants.insert_many({"_id": n, "plan": "free" if n % 6 else "pro"} for n in range(options.groups))
        for number in range(options.rounds):
            for name, keys in rules(options.groups).items():
                took, config = drain(server, folder, keys)
                seconds[name].append(took)
                if keys and number == 0:
                    commands, examined = at_rest(server, folder, config)
                    report.figure(f"{name}: commands in an idle cycle", [commands], limit=LIMIT_COMMANDS, digits=1)
                    report.figure(f"{name}: documents examined in it", [examined], limit=LIMIT_EXAMINED, digits=0)
                program.forget(server, folder)
        report.figure("a plain cycle, s", seconds["plain"], digits=1)
        for name in ("retain_by", "keep_last"):
            report.ratio(f"{name} / plain", seconds[name], seconds["plain"], limit=LIMIT_TIME)
    report.conclude()


if __name__ == "__main__":
    main()
