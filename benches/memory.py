"""The peak memory of a cycle over data that is large in unusual ways."""

import argparse
import base64
import random
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from common import program
from common.dataset import RETAIN, TIME_FIELD
from common.report import Report
from local_mongodb import Document, replica_set, workspace
from pymongo.database import Database

OLD = datetime.now(UTC).replace(minute=0) - 2 * RETAIN


def text(size: int) -> str:
    """It hardly compresses."""
    return base64.b64encode(random.randbytes(size * 3 // 4)).decode()


def large_metadata(bench: Database[Document]) -> int:
    series = bench.create_collection("readings", timeseries={"timeField": TIME_FIELD, "metaField": "source"})
    for _ in range(20):
        source = {"description": text(20_000)}
        series.insert_many({TIME_FIELD: OLD + timedelta(seconds=n), "source": source, "value": n} for n in range(1000))
    return 20 * 1000


def large_documents(bench: Database[Document]) -> int:
    for collection in (bench[f"files_{number}"] for number in range(4)):
        collection.create_index(TIME_FIELD)
        for number in range(10):
            collection.insert_one({TIME_FIELD: OLD + timedelta(seconds=number), "content": text(10_000_000)})
    return 4 * 10


# How to load it, the archive's format, and the limit in MB.
SHAPES: dict[str, tuple[Callable[[Database[Document]], int], str, int | None]] = {
    "20 KB of metadata": (large_metadata, "bson", 150),
    "four collections of 10 MB documents": (large_documents, "bson", 200),
    "the same as Parquet": (large_documents, "parquet", None),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench memory", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options, report = parser.parse_args(), Report()
    with workspace() as folder, replica_set(folder) as server:
        for name, (load, archive_format, limit) in SHAPES.items():
            peaks = []
            for _ in range(options.rounds):
                count = load(server.client.bench)
                config = program.write_config(folder, server.uri, "bench.*", delete=True)
                config.write_text(config.read_text().replace('"archive"', f'"archive"\nformat = "{archive_format}"'))
                peaks.append(program.run_once(server, config).peak_rss_bytes / 1e6)
                if program.verified_documents(config) != count:
                    sys.exit(f"error: not all of {name} was archived")
                program.forget(server, folder)
                server.client.drop_database("bench")
            report.figure(f"{name}, MB", peaks, limit=limit, digits=0)
    report.conclude()


if __name__ == "__main__":
    main()
