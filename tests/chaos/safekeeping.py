"""An operator who mirrors the bucket and erases people while the faults strike, and is killed now and then."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator

import batches
import bson
import zstandard
from scene import Scene, Strike
from workload import Workload, key_of

COPY = ("archive", "copy", "--archive", "bucket", "--into", "mirror")
FIRST_PERSON = 100
TRIES = 5


def in_bucket(scene: Scene) -> Workload:
    return next(workload for workload in scene.workloads if workload.archive == "bucket")


def erasure_of(person: int) -> tuple[str, ...]:
    return "subject", "erase", "customer", str(person), "--yes", "--format", "json"


def has_finished(result: subprocess.CompletedProcess) -> bool:
    """Each process reaches the bucket through a relay of its own, which an erase takes for a further archive."""
    if result.returncode != 3 or "erase" not in result.args or not result.stdout:
        return result.returncode == 0
    expected = ("backups have", "the oplog has", " at http://127.0.0.1:")
    return all(any(text in rest for text in expected) for rest in json.loads(result.stdout)["remains"])


def interrupt(strike: Strike, arguments: tuple[str, ...]) -> None:
    scene = strike.scene
    scene.one_offs.append(process := scene.operator.spawn(*arguments))
    time.sleep(strike.rng.uniform(0.05, 1.5))
    process.kill()


def copy(strike: Strike) -> None:
    strike.let_go()
    interrupt(strike, COPY)
    if strike.rng.random() < 0.5:
        strike.scene.operator.command(*COPY)


def erase(strike: Strike) -> None:
    """The person has old documents, which a daemon may have in hand, and young ones."""
    strike.let_go()
    scene, workload = strike.scene, in_bucket(strike.scene)
    with workload.lock:
        person, before = FIRST_PERSON + len(scene.erased), workload.acknowledged
        scene.erased[person] = False
        workload.insert(documents := [workload.new_document() | {"customer": person} for _ in range(30)])
        is_written = workload.acknowledged > before
        for document in documents:
            workload.expected[key_of(document)].may_be_absent = True
    time.sleep(strike.rng.uniform(0, 1.5))
    interrupt(strike, erasure_of(person))
    scene.erased[person] = has_finished(scene.operator.command(*erasure_of(person))) and is_written


def verdict(scene: Scene, files: Callable[[str], dict[str, bytes]]) -> Iterator[str]:
    """An erase that finished is not run again, so it must have left nothing."""
    unfinished = [erasure_of(person) for person, is_erased in scene.erased.items() if not is_erased]
    for arguments in [COPY, *unfinished, COPY, ("archive", "verify"), ("archive", "evidence")]:
        attempts = (scene.operator.command(*arguments) for _ in range(TRIES))
        if not any(has_finished(last := attempt) for attempt in attempts):
            yield f"{' '.join(arguments)} exits with {last.returncode}: {(last.stdout + last.stderr).decode()[-800:]}"
    if live := in_bucket(scene).live({"customer": {"$gte": FIRST_PERSON}}):
        yield f"{len(live)} documents of erased people are live"
    for archive in ("bucket", "mirror"):
        for path, content in files(archive).items():
            documents = bson.decode_all(zstandard.decompress(content)) if path.endswith(".zst") and content else []
            if any(document["customer"] >= FIRST_PERSON for document in documents):
                yield f"{path} in {archive} has a document of an erased person"
    original, mirrored = (batches.current_copies(files(archive)) for archive in ("bucket", "mirror"))
    if {bytes(one.document.raw) for one in original} != {bytes(one.document.raw) for one in mirrored}:
        yield "the mirror has other documents than the bucket"
