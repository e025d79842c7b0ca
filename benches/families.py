"""Parents with their children against `mongodump` and `deleteMany` on both, and the memory for one huge GridFS file."""

import argparse
import itertools
import random
import shutil
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import gridfs
from bson import ObjectId, json_util
from common import dataset, program
from common.program import Measurement
from common.report import Report
from local_mongodb import Document, Server, replica_set, workspace
from pymongo.collection import Collection

ITEMS_EACH = 5
LIMIT_TIME, LIMIT_MB = 1.5, 150


def items_of(orders: Collection[Document]) -> Iterator[Document]:
    """Each has its order's time, so that the peers can select them as cheaply as the orders."""
    rng = random.Random(1)
    for order in orders.find({}, [dataset.TIME_FIELD]):
        for line in range(ITEMS_EACH):
            own = {"line": line, "sku": rng.randbytes(6).hex(), "cents": rng.randrange(20_000), "quantity": 1}
            yield {"_id": ObjectId(), "orderId": order["_id"], dataset.TIME_FIELD: order[dataset.TIME_FIELD]} | own


def fresh_families(server: Server) -> list[Collection[Document]]:
    bench = server.client.bench
    return [dataset.copy(bench.all_orders, "orders"), dataset.copy(bench.all_items, "items", ["orderId"])]


def require_gone(collections: list[Collection[Document]]) -> None:
    if any(collection.count_documents({}) for collection in collections):
        sys.exit("error: not all was deleted")


def cycle(server: Server, folder: Path, collections: list[Collection[Document]], keys: str) -> Measurement:
    count = sum(collection.estimated_document_count() for collection in collections)
    config = program.write_config(folder, server.uri, collections[0].full_name, delete=True, keys=keys)
    measured = program.run_once(server, config)
    require_gone(collections)
    if program.verified_documents(config) != count:
        sys.exit("error: not all was archived")
    program.forget(server, folder)
    return measured


def dump_and_delete(server: Server, folder: Path) -> float:
    collections, seconds = fresh_families(server), 0.0
    due = {dataset.TIME_FIELD: {"$lt": datetime.now(UTC) - dataset.RETAIN}}
    for collection in collections:
        source = [f"--uri={server.uri}", "--db=bench", f"--collection={collection.name}"]
        dump = ["mongodump", *source, f"--query={json_util.dumps(due)}", f"--out={folder / 'dump'}"]
        seconds += program.measure(server, dump).wall_seconds
        seconds += program.measure_call(server, lambda one=collection: one.delete_many(due)).wall_seconds
    require_gone(collections)
    shutil.rmtree(folder / "dump")
    return seconds


def orders_with_items(server: Server, folder: Path, report: Report, orders: int, rounds: int) -> None:
    bench, ours, theirs = server.client.bench, [], []
    dataset.load(bench.all_orders, dataset.events(orders, 500))
    dataset.load(bench.all_items, items_of(bench.all_orders))
    children = 'children = [{ collection = "bench.items", field = "orderId" }]'
    for _ in range(rounds):
        theirs.append(dump_and_delete(server, folder))
        ours.append(cycle(server, folder, fresh_families(server), children))
    print(f"{orders:,} orders with {ITEMS_EACH} items each")
    report.figure("cycle, s", [run.wall_seconds for run in ours], digits=1)
    report.figure("its server CPU, s", [run.server_cpu_seconds for run in ours], digits=1)
    report.figure("its own CPU, s", [run.cpu_seconds for run in ours], digits=1)
    report.figure("its peak memory, MB", [run.peak_rss_bytes / 1e6 for run in ours], digits=0)
    report.figure("mongodump and deleteMany, s", theirs, digits=1)
    report.ratio("cycle / mongodump and deleteMany", [run.wall_seconds for run in ours], theirs, limit=LIMIT_TIME)


def one_file(server: Server, folder: Path, report: Report, megabytes: int) -> None:
    bench = server.client.bench
    with gridfs.GridFSBucket(bench).open_upload_stream("film") as upload:
        for size in itertools.repeat(1_000_000, megabytes):
            upload.write(random.randbytes(size))
    bench.fs.files.update_many({}, {"$set": {dataset.TIME_FIELD: datetime.now(UTC) - 2 * dataset.RETAIN}})
    bench.fs.files.create_index(dataset.TIME_FIELD)
    measured = cycle(server, folder, [bench.fs.files, bench.fs.chunks], "")
    print(f"a file of {megabytes:,} MB that does not compress")
    report.figure("cycle, s", [measured.wall_seconds], digits=1)
    report.figure("its peak memory, MB", [measured.peak_rss_bytes / 1e6], limit=LIMIT_MB, digits=0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench families", description=__doc__)
    parser.add_argument("--orders", type=int, default=100_000, help="0 for none; default: %(default)s")
    parser.add_argument("--megabytes", type=int, default=1_000, help="of the file, 0 for none; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options, report = parser.parse_args(), Report()
    with workspace() as folder, replica_set(folder) as server:
        if options.orders:
            orders_with_items(server, folder, report, options.orders, options.rounds)
        if options.megabytes:
            one_file(server, folder, report, options.megabytes)
    report.conclude()


if __name__ == "__main__":
    main()
