"""Peak resident memory of `retentiond run --once` while it exports, verifies and deletes a backlog."""

import argparse
import sys

from common import dataset, program
from local_mongodb import replica_set, workspace

LIMIT_MB = 150


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench memory", description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--size", type=int, default=500, help="bytes of BSON in each; default: %(default)s")
    options = parser.parse_args()

    with workspace() as folder, replica_set(folder) as server:
        events = server.client.bench.events
        version = server.client.server_info()["version"]
        print(f"Loading {options.documents:,} documents of {options.size} bytes into MongoDB {version}", flush=True)
        dataset.load(events, options.documents, options.size)
        config = program.write_config(folder, server.uri, events.full_name, delete=True)

        run = program.measure(["retentiond", "run", "--once", "--config", str(config)])

        left, archived = events.count_documents({}), program.verified_documents(config)
        if (left, archived) != (0, options.documents):
            sys.exit(f"error: the work was not done: {left:,} documents are left and {archived:,} are archived")
        archive_bytes = sum(file.stat().st_size for file in folder.glob("archive/**/*.bson.zst"))

    peak_mb = run.peak_rss_bytes / 1e6
    print(f"peak memory  {peak_mb:.1f} MB (limit {LIMIT_MB} MB)")
    print(f"wall time    {run.wall_seconds:.1f} s")
    print(f"archive      {archive_bytes / 1e6:.1f} MB from {options.documents * options.size / 1e6:.1f} MB of BSON")
    if peak_mb >= LIMIT_MB:
        sys.exit("error: over the memory limit")


if __name__ == "__main__":
    main()
