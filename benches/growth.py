"""Work that must not grow with the square: documents that share one time, and many collections beside many holds."""

import argparse
import sys
import uuid
from collections import defaultdict
from datetime import UTC, datetime

from common import dataset, program
from common.dataset import RETAIN, TIME_FIELD
from common.report import Report
from local_mongodb import replica_set, workspace

TIMES = 4
# The square would give 16.
LIMIT = 6
LIMIT_HOLDS = 2
IDLE_CYCLES, COLLECTIONS, HOLDS, IDS_IN_A_HOLD = 10, 200, 100, 3_000


def on_one_time(documents: int) -> dict[str, float]:
    """Seconds of retentiond's own CPU. The identifiers are random, so that no batch can be ruled out by their range."""
    with workspace() as folder, replica_set(folder) as server:
        events, at = server.client.bench.events, datetime.now(UTC) - 2 * RETAIN
        dataset.load(events, ({"_id": uuid.uuid4().hex, TIME_FIELD: at} for _ in range(documents)))
        config = program.write_config(folder, server.uri, "bench.events", delete=False)
        seconds = {"export": program.run_once(server, config).cpu_seconds}
        idle = [program.run_once(server, config).cpu_seconds for _ in range(IDLE_CYCLES)]
        seconds |= {"the dearest idle cycle": max(idle), "the mean idle cycle": sum(idle) / len(idle)}
        find = ["retentiond", "archive", "find", "--collection=bench.events", "--output=bson", f"--config={config}"]
        seconds["archive find"] = program.measure(server, find).cpu_seconds
        program.write_config(folder, server.uri, "bench.events", delete=True)
        seconds["delete"] = program.run_once(server, config).cpu_seconds
        if (program.verified_documents(config), events.count_documents({})) != (documents, 0):
            sys.exit("error: the documents were not archived once and deleted")
        return seconds


def beside_holds(report: Report, rounds: int) -> None:
    print(f"an idle cycle over {COLLECTIONS} collections, with {HOLDS} holds of {IDS_IN_A_HOLD:,} _ids on another")
    with workspace() as folder, replica_set(folder) as server:
        for name in ["held", *(f"events_{number}" for number in range(COLLECTIONS))]:
            dataset.load(server.client.bench[name], [{"_id": 0, TIME_FIELD: datetime.now(UTC)}])
        config = program.write_config(folder, server.uri, "bench.*", delete=True)
        without = [program.run_once(server, config).wall_seconds for _ in range(rounds + 1)][1:]
        for number in range(HOLDS):
            where = f"--where={{_id: {{$in: {[*range(IDS_IN_A_HOLD)]}}}}}"
            hold = ["hold", "add", f"case-{number}", "--collection=bench.held", where, "--reason=bench"]
            program.measure(server, ["retentiond", *hold, f"--config={config}"])
        held = [program.run_once(server, config).wall_seconds for _ in range(rounds + 1)][1:]
        report.figure("with them, s", held)
        report.ratio("against none", held, without, limit=LIMIT_HOLDS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench growth", description=__doc__)
    parser.add_argument("--documents", type=int, default=500_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options, report, figures = parser.parse_args(), Report(), defaultdict(list)
    print(f"{options.documents:,} documents on one time, against {options.documents // TIMES:,}", flush=True)
    for _ in range(options.rounds):
        many, few = on_one_time(options.documents), on_one_time(options.documents // TIMES)
        for work in many:
            figures[work].append((many[work], few[work]))
    for work, pairs in figures.items():
        report.figure(f"{work}, s of CPU", (many for many, _ in pairs))
        report.ratio("  against fewer", *zip(*pairs, strict=True), limit=LIMIT)
    beside_holds(report, options.rounds)
    report.conclude()


if __name__ == "__main__":
    main()
