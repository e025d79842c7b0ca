"""A safe cycle (export, verify, guarded delete) against the unsafe ways: `mongodump`, then `deleteMany`."""

import argparse
import gzip
import shutil
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from bson import json_util
from common import dataset, program
from common.program import Measurement
from common.report import Report, spread
from local_mongodb import Document, Server, replica_set, standalone, workspace
from pymongo.collection import Collection


@dataclass(frozen=True)
class Shape:
    documents: int
    size_bytes: int = 500
    text_ids: bool = False
    indexes: tuple[str, ...] = ()
    is_standalone: bool = False
    # Of a cycle against a plain dump and delete.
    limit: float | None = None


SHAPES = {
    "main": Shape(1_000_000, limit=1.0),
    "tenth": Shape(100_000),
    "small": Shape(100_000, size_bytes=100),
    "large": Shape(2_000, size_bytes=50_000, limit=2.5),
    "text-ids": Shape(100_000, text_ids=True),
    "indexes": Shape(100_000, indexes=("user", "request", "path")),
    "standalone": Shape(100_000, is_standalone=True, limit=1.8),
}
CYCLE, EXPORT = "cycle", "export only"
DUMP, GZIP, DELETE = "mongodump", "mongodump --gzip", "deleteMany"
DUMP_DELETE, GZIP_DELETE = f"{DUMP}, {DELETE}", f"{GZIP}, {DELETE}"
# The limits hold for the main shape.
RATIOS = [(CYCLE, GZIP_DELETE, 0.6), (CYCLE, DELETE, 1.4), (EXPORT, DUMP, 1.0)]
LIMIT_SIZE, LIMIT_MB, LIMIT_TENFOLD_TIME, LIMIT_TENFOLD_MEMORY = 1.0, 150, 11, 1.1


def require(is_done: bool, who: str) -> None:
    if not is_done:
        sys.exit(f"error: {who} did not do all of the work")


@dataclass
class Contest:
    server: Server
    folder: Path
    shape: Shape
    template: Collection[Document]
    runs: dict[str, list[Measurement]] = field(default_factory=lambda: defaultdict(list))
    sizes: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    def load(self) -> None:
        shape = self.shape
        dataset.load(self.template, dataset.events(shape.documents, shape.size_bytes, text_ids=shape.text_ids))

    def fresh_events(self) -> Collection[Document]:
        return dataset.copy(self.template, "events", self.shape.indexes)

    def retentiond(self, name: str, events: Collection[Document]) -> None:
        config = program.write_config(self.folder, self.server.uri, events.full_name, delete=name == CYCLE)
        self.runs[name].append(program.run_once(self.server, config))
        left = 0 if name == CYCLE else self.shape.documents
        require(program.verified_documents(config) == self.shape.documents, name)
        require(events.count_documents({}) == left, name)
        self.sizes[name].append(sum(file.stat().st_size for file in self.folder.glob("archive/**/*.*")))
        program.forget(self.server, self.folder)

    def dump(self, name: str, events: Collection[Document], due: Document) -> None:
        out = self.folder / "dump"
        source = [f"--uri={self.server.uri}", f"--db={events.database.name}", f"--collection={events.name}"]
        command = [*name.split(), *source, f"--query={json_util.dumps(due)}", f"--out={out}"]
        self.runs[name].append(program.measure(self.server, command))
        (file,) = out.glob("*/*.bson*")
        with gzip.open(file) if name == GZIP else file.open("rb") as dumped:
            require(dumped.seek(0, 2) == self.shape.documents * self.shape.size_bytes, name)
        self.sizes[name].append(file.stat().st_size)
        shutil.rmtree(out)

    def cycle(self) -> None:
        self.retentiond(CYCLE, self.fresh_events())

    def peers(self) -> None:
        """Whatever only reads shares one copy with the delete that follows it."""
        events, due = self.fresh_events(), {dataset.TIME_FIELD: {"$lt": datetime.now(UTC) - dataset.RETAIN}}
        self.dump(GZIP, events, due)
        self.dump(DUMP, events, due)
        self.retentiond(EXPORT, events)
        delete = program.measure_call(self.server, lambda: events.delete_many(due))
        require(events.count_documents({}) == 0, DELETE)
        self.runs[DELETE].append(delete)
        self.runs[DUMP_DELETE].append(self.runs[DUMP][-1].then(delete))
        self.runs[GZIP_DELETE].append(self.runs[GZIP][-1].then(delete))

    def walls(self, name: str) -> list[float]:
        return [run.wall_seconds for run in self.runs[name]]

    def megabytes(self, name: str) -> list[float]:
        return [run.peak_rss_bytes / 1e6 for run in self.runs[name]]


def hold_contests(shapes: dict[str, Shape], rounds: int) -> dict[str, Contest]:
    """The shapes take turns on one server, so that a slow spell of the machine hits them all."""
    start = standalone if any(shape.is_standalone for shape in shapes.values()) else replica_set
    with workspace() as folder, start(folder) as server:
        print(f"{', '.join(shapes)}: MongoDB {server.client.server_info()['version']}, {rounds} rounds", flush=True)
        contests = {name: Contest(server, folder, shape, server.client.bench[name]) for name, shape in shapes.items()}
        for contest in contests.values():
            contest.load()
        sides = [side for contest in contests.values() for side in (contest.peers, contest.cycle)]
        for _ in range(rounds):
            for side in sides:
                side()
            sides.reverse()
        return contests


def publish(report: Report, contest: Contest, is_main: bool) -> None:
    print(f"  {'':18} {'wall, s':24} {'server CPU, s':>13} {'own CPU, s':>11} {'peak, MB':>9}")
    for name in (CYCLE, EXPORT, GZIP, DUMP, DELETE):
        server = statistics.median(run.server_cpu_seconds for run in contest.runs[name])
        own = statistics.median(run.cpu_seconds for run in contest.runs[name])
        peak = statistics.median(contest.megabytes(name))
        print(f"  {name:18} {spread(contest.walls(name), 1):24} {server:13.1f} {own:11.1f} {peak:9.0f}")
    report.ratio(
        f"{CYCLE} / {DUMP_DELETE}", contest.walls(CYCLE), contest.walls(DUMP_DELETE), limit=contest.shape.limit
    )
    for ours, theirs, limit in RATIOS:
        report.ratio(f"{ours} / {theirs}", contest.walls(ours), contest.walls(theirs), limit=limit if is_main else None)
    report.ratio(f"size / {GZIP}", contest.sizes[CYCLE], contest.sizes[GZIP], limit=LIMIT_SIZE if is_main else None)
    report.figure("peak memory of a cycle, MB", contest.megabytes(CYCLE), limit=LIMIT_MB, digits=0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench cycle", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options = parser.parse_args()

    report, contests = Report(), {}
    compared = [name for name in ("main", "tenth") if name in options.shapes]
    for names in filter(None, [compared, *([name] for name in options.shapes if name not in compared)]):
        contests |= hold_contests({name: SHAPES[name] for name in names}, options.rounds)
        for name in names:
            print(f"{name}: {SHAPES[name].documents:,} documents of {SHAPES[name].size_bytes:,} bytes")
            publish(report, contests[name], is_main=name == "main")
    if (large := contests.get("main")) and (small := contests.get("tenth")):
        print("ten times the documents")
        report.ratio("time", large.walls(CYCLE), small.walls(CYCLE), limit=LIMIT_TENFOLD_TIME)
        report.ratio("memory", large.megabytes(CYCLE), small.megabytes(CYCLE), limit=LIMIT_TENFOLD_MEMORY)
    report.conclude()


if __name__ == "__main__":
    main()
