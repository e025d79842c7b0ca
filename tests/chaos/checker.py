"""Judges what is left after a round. It reads the archive by its documented format, with no code of retentiond's."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import bson
import zstandard
from bson.raw_bson import RawBSONDocument
from local_mongodb import Document
from workload import RAW, RETAIN, Expectation, Key, key_of

# An edit of the time makes another document in the archive.
type Identity = tuple[Key, object]


def identity_of(document: RawBSONDocument) -> Identity:
    return key_of(document), document["at"]


def manifests(files: dict[str, bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each with its data file."""
    for path, content in files.items():
        folder, _, name = path.rpartition("/")
        if name.startswith("_") and name.endswith(".json"):
            yield content, files.get(f"{folder}/{name[1:-5]}.bson.zst", b"")


def parsed(manifest: bytes) -> Document | None:
    try:
        return json.loads(manifest)
    except ValueError:
        return None


def has_torn_manifest(files: dict[str, bytes]) -> bool:
    return any(parsed(content) is None for content, _ in manifests(files))


def newest_archived(files: dict[str, bytes]) -> dict[Identity, bytes]:
    """Only a batch with a whole manifest, and the data file that it describes, counts."""
    batches = [
        (manifest["batch"]["epoch"], manifest["batch"]["sequence"], data)
        for content, data in manifests(files)
        if (manifest := parsed(content)) and hashlib.sha256(data).hexdigest() == manifest["sha256"]
    ]
    documents = (bson.decode_all(zstandard.decompress(data), RAW) for _, _, data in sorted(batches))
    return {identity_of(document): bytes(document.raw) for batch in documents for document in batch}


def is_due(document: Document) -> bool:
    return isinstance(document["at"], datetime) and document["at"] < datetime.now(UTC) - RETAIN


def losses(expected: dict[Key, Expectation], live: dict[Key, bytes], archived: dict[Identity, bytes]) -> Iterator[str]:
    for key, expectation in expected.items():
        versions = [(version, RawBSONDocument(bson.encode(version))) for version in expectation.versions]
        if key in live:
            if live[key] not in [raw.raw for _, raw in versions]:
                yield f"{key} is live in a version that was replaced"
        elif expectation.may_be_absent:
            continue
        elif not any(is_due(version) for version, _ in versions):
            yield f"{key} is young or undated, and gone"
        elif not any(is_due(version) and archived.get(identity_of(raw)) == raw.raw for version, raw in versions):
            yield f"{key} is gone, and its last version is not the newest in the archive"


def misreadings(output: bytes, archived: dict[Identity, bytes]) -> Iterator[str]:
    """`output` is what `archive find` printed."""
    found, expected = Counter(bytes(document.raw) for document in bson.decode_all(output, RAW)), archived.values()
    for document in found - Counter(expected):
        yield f"find gives {key_of(RawBSONDocument(document))} twice, or in an old version"
    for document in Counter(expected) - found:
        yield f"find leaves out {key_of(RawBSONDocument(document))}"
