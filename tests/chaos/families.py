"""An application whose documents have items in a second collection, and some of them a GridFS file."""

import itertools
from contextlib import suppress
from datetime import UTC, datetime

from cluster import patiently
from local_mongodb import Document
from pymongo.collection import Collection
from pymongo.errors import PyMongoError
from workload import Key, Workload

# A child has no time of its own. The checker wants one to tell documents apart.
NO_TIME = datetime(2000, 1, 1, tzinfo=UTC)
CHUNK_BYTES, CHUNKS = 16, 3
# More than one transaction takes.
MANY_ITEMS = 2_100


def parent_of(child: Document) -> Key:
    return child["generation"], child["parent"]


class Children(Workload):
    """One collection below the parents."""

    def __init__(self, parents: Workload, name: str, index: list[str]) -> None:
        self.parents, self.index = parents, index
        self.live_parents: set[Key] = set()
        super().__init__(parents.collection.database[name], name, parents.archive)
        self.lock = parents.lock

    def create(self) -> None:
        patiently("the index exists", lambda: self.collection.create_index(self.index))

    def new_child(self, parent: Document) -> Document:
        shared = {name: parent[name] for name in ("generation", "customer")}
        return {"_id": next(self.ids), "parent": parent["_id"], "at": NO_TIME, "amount": 1} | shared

    def edited_time(self) -> datetime:
        return NO_TIME

    def live(self, query: Document) -> dict[Key, bytes]:
        """The parents are read second, so that a family that goes meanwhile does not look torn."""
        children = super().live(query)
        self.live_parents = set(self.parents.live({}))
        return children

    def may_go(self, document: Document) -> bool:
        return parent_of(document) not in self.live_parents

    def backlog(self) -> int:
        """Those that a deleted parent has left. A parent that never came, or was dropped, leaves none to us."""
        parents = [parent_of(self.expected[key].versions[0]) for key in self.live({})]
        certain = (key for key in parents if key in self.parents.expected and key[0] == self.parents.generation)
        return sum(key not in self.live_parents and not self.parents.expected[key].may_be_absent for key in certain)


class FamilyWorkload(Workload):
    def __init__(self, collection: Collection[Document], seed: str, archive: str, *, has_filter: bool = False) -> None:
        super().__init__(collection, seed, archive, has_filter=has_filter)
        self.bucket = f"uploads_{collection.name}"
        self.items = Children(self, f"items_{collection.name}", ["parent"])
        self.files = Children(self, f"{self.bucket}.files", ["parent"])
        self.chunks = Children(self, f"{self.bucket}.chunks", ["files_id", "n"])
        self.children = [self.items, self.files, self.chunks]

    def create(self) -> None:
        super().create()
        patiently("the index exists", lambda: self.collection.create_index("file"))

    def policy_keys(self) -> Document:
        bucket = f"{self.collection.database.name}.{self.bucket}"
        children = [{"collection": self.items.home, "field": "parent"}, {"gridfs": bucket, "key": "file"}]
        return {"collections": [self.home], "children": children}

    def insert(self, documents: list[Document]) -> None:
        """From the bottom up, as a GridFS driver does, and no further than the answers are clear."""
        documents = [{name: value for name, value in one.items() if name != "file"} for one in documents]
        counts = self.rng.choices([1, 2, MANY_ITEMS if len(documents) < 10 else 3], [600, 400, 1], k=len(documents))
        owners = itertools.chain.from_iterable(map(itertools.repeat, documents, counts))
        items, files = [self.items.new_child(parent) for parent in owners], []
        for parent in documents[::3]:
            files.append(self.files.new_child(parent) | {"length": CHUNKS * CHUNK_BYTES, "chunkSize": CHUNK_BYTES})
            parent["file"] = files[-1]["_id"]
        chunks = [
            self.chunks.new_child(parent)
            | {"files_id": parent["file"], "n": n, "data": self.rng.randbytes(CHUNK_BYTES)}
            for parent in documents[::3]
            for n in range(CHUNKS)
        ]
        for member, children in [(self.chunks, chunks), (self.files, files), (self.items, items)]:
            before = member.acknowledged
            member.insert(children)
            if member.acknowledged == before:
                return
        super().insert(documents)

    def burst(self, count: int = 2_200) -> None:
        super().burst(count)

    def edit(self) -> None:
        self.rng.choices([super().edit, self.items.edit, self.add_item, self.open_file], [3, 3, 1, 1])[0]()

    def recent_parent(self) -> Document | None:
        """One that is still there, and that a daemon is likely to have in hand."""
        recent = [self.expected[key].versions[0]["_id"] for key in self.editable[-40:]]
        with suppress(PyMongoError):
            return self.collection.find_one({"_id": {"$in": recent}, "file": {"$exists": True}})
        return None

    def add_item(self) -> None:
        """Nothing stops the parent from going between the look and the insert."""
        if parent := self.recent_parent():
            self.items.insert([self.items.new_child(parent)])

    def open_file(self) -> None:
        """A file that is listed after its chunks were counted had them all."""
        with suppress(PyMongoError):
            if (parent := self.recent_parent()) is None:
                return
            count = self.chunks.collection.count_documents({"files_id": parent["file"]})
            if count != CHUNKS and self.files.collection.find_one({"_id": parent["file"]}):
                self.violations.append(f"file {parent['file']} was listed with {count} of its {CHUNKS} chunks")
