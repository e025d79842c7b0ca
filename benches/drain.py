"""The time to drain that `status` gives, against the time that the drain then takes."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from common import dataset, program
from common.report import Report
from local_mongodb import Server, background, free_port, replica_set, workspace

LIMIT_ERROR = 0.25
# Before, there is hardly a rate to go by. After, one second is much of what is left.
FIRST_SECONDS, LAST_SECONDS = 8, 10
# Each has its policy keys and its `count_limit`.
CASES = {
    "default settings": ("", 100_000),
    "max_rate, and a backlog too large to count": ("max_rate = 25000", 1_000),
}


def errors(server: Server, folder: Path, keys: str, count_limit: int) -> list[float]:
    """How far each forecast was off, as a share of the time that was really left."""
    events = dataset.copy(server.client.bench.template, "events")
    daemon = f'listen = "127.0.0.1:{free_port()}"\n[audit]\ncount_limit = {count_limit}'
    config = program.write_config(folder, server.uri, events.full_name, delete=True, daemon=daemon, keys=keys)
    forecasts = []
    with background(["retentiond", "run", "--config", str(config)], folder / "retentiond.log") as running:
        began = time.monotonic()

        def is_due() -> bool:
            return time.monotonic() > began + 2 * len(forecasts) or events.estimated_document_count() == 0

        while events.estimated_document_count() > 0:
            report = subprocess.check_output(["retentiond", "status", "--config", config, "--format", "json"])
            forecasts.append((time.monotonic(), json.loads(report)["collections"][0]["drain_seconds"]))
            running.wait_until("the next forecast is due", is_due)
        ended = time.monotonic()
    program.forget(server, folder)
    steady = [(ended - at, said) for at, said in forecasts if began + FIRST_SECONDS < at < ended - LAST_SECONDS]
    if not steady or any(said is None for _, said in steady):
        sys.exit(f"error: a forecast is missing, or the drain was too short to have one: {steady}")
    print(f"  {ended - began:.0f} s, {len(steady)} forecasts")
    return [abs(said - left) / left for left, said in steady]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench drain", description=__doc__)
    parser.add_argument("--documents", type=int, default=1_200_000, help="default: %(default)s")
    options, report = parser.parse_args(), Report()
    with workspace() as folder, replica_set(folder) as server:
        dataset.load(server.client.bench.template, dataset.events(options.documents, 150))
        for name, (keys, count_limit) in CASES.items():
            print(name, flush=True)
            found = errors(server, folder, keys, count_limit)
            report.figure("error of a forecast", found)
            report.figure("the largest", [max(found)], limit=LIMIT_ERROR)
    report.conclude()


if __name__ == "__main__":
    main()
