"""Reads an archive by its documented format, with no code of retentiond's."""

import hashlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass

import bson
import zstandard
from bson.raw_bson import RawBSONDocument
from local_mongodb import Document
from workload import RAW, key_of


@dataclass(frozen=True)
class Copy:
    namespace: str
    uuid: str
    document: RawBSONDocument


def paths(files: dict[str, bytes]) -> Iterator[tuple[str, str]]:
    """Of each manifest, and of its data file."""
    for path in files:
        folder, _, name = path.rpartition("/")
        if "/month=" in folder and name.startswith("_") and name.endswith(".json"):
            yield path, f"{folder}/{name[1:-5]}.bson.zst"


def parsed(manifest: bytes) -> Document | None:
    try:
        return json.loads(manifest)
    except ValueError:
        return None


def has_torn_manifest(files: dict[str, bytes]) -> bool:
    return any(parsed(files[manifest]) is None for manifest, _ in paths(files))


def whole(files: dict[str, bytes]) -> list[tuple[Document, bytes]]:
    """Only a batch with a whole manifest, and the data file that it describes, counts. The oldest comes first."""
    found = [
        (manifest, files[data])
        for path, data in paths(files)
        if (manifest := parsed(files[path])) and hashlib.sha256(files.get(data, b"")).hexdigest() == manifest["sha256"]
    ]
    return sorted(found, key=lambda batch: (batch[0]["batch"]["epoch"], batch[0]["batch"]["sequence"]))


def units(manifest: Document, data: bytes) -> Iterator[tuple[object, list[RawBSONDocument]]]:
    """What a newer batch replaces as one: a bucket, or else a document at one time."""
    documents = iter(bson.decode_all(zstandard.decompress(data), RAW))
    for bucket in manifest.get("buckets") or []:
        identifier, _, _, count = bucket.split()
        yield identifier, list(itertools.islice(documents, int(count)))
    for document in documents:
        yield (key_of(document), document["at"]), [document]


def history(files: dict[str, bytes]) -> Iterator[tuple[object, list[Copy]]]:
    """Every version, with the name, UUID and unit that it has. The oldest comes first."""
    for manifest, data in whole(files):
        name, uuid = manifest["namespace"], manifest["collection_uuid"]
        for unit, documents in units(manifest, data):
            yield (name, uuid, unit), [Copy(name, uuid, document) for document in documents]


def all_copies(files: dict[str, bytes]) -> list[Copy]:
    return [copy for _, copies in history(files) for copy in copies]


def current_copies(files: dict[str, bytes]) -> list[Copy]:
    """The newest version under each name and UUID that the collection has had. The oldest comes first."""
    newest: dict[object, list[Copy]] = {}
    for identity, copies in history(files):
        newest.pop(identity, None)
        newest[identity] = copies
    return [copy for copies in newest.values() for copy in copies]
