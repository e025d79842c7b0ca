"""An application that writes to one collection, and remembers what it was told."""

import itertools
import random
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import bson
from bson.raw_bson import RawBSONDocument
from cluster import patiently
from local_mongodb import Document
from pymongo.collection import Collection
from pymongo.errors import PyMongoError

# Those that a filter takes. One more, the outsider, has a few documents too.
CUSTOMERS = range(7)
OUTSIDER = 7
TICK_SECONDS = 0.1
RAW = bson.CodecOptions(RawBSONDocument)

# The collection's generation, which rises when it is dropped, and the `_id`.
type Key = tuple[int, int]


@dataclass
class Expectation:
    """A document's last acknowledged version, and any later one whose write got no clear answer."""

    versions: list[Document]
    # Its insert got no clear answer, or the application dropped it.
    may_be_absent: bool = False
    earlier: list[Document] = field(default_factory=list)


def key_of(document: Document | RawBSONDocument) -> Key:
    return document["generation"], document["_id"]


class Workload:
    retain = timedelta(days=30)
    expiry = "managed"
    can_change_database = True

    def __init__(self, collection: Collection[Document], seed: str, archive: str, *, has_filter: bool = False) -> None:
        self.collection, self.rng = collection, random.Random(seed)
        self.archive, self.has_filter = archive, has_filter
        self.home, self.namespaces = collection.full_name, {collection.full_name}
        # Held for each write, and by whoever needs the collection to stand still.
        self.lock = threading.Lock()
        self.expected: dict[Key, Expectation] = {}
        self.editable: list[Key] = []
        self.children: list[Workload] = []
        # What the application itself saw go wrong.
        self.violations: list[str] = []
        self.generation, self.ids, self.acknowledged = 0, itertools.count(), 0
        self.frontier = datetime.now(UTC) - self.retain - timedelta(days=20)
        self.create()

    def create(self) -> None:
        patiently("the index exists", lambda: self.collection.create_index("at"))

    def policy_keys(self) -> Document:
        """What its policy has beyond the usual."""
        return {}

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(TICK_SECONDS):
            with self.lock:
                self.insert([self.new_document() for _ in range(6)])
                for _ in range(3):
                    self.edit()

    def may_go(self, document: Document) -> bool:
        is_due = isinstance(document["at"], datetime) and document["at"] < datetime.now(UTC) - self.retain
        return is_due and not (self.has_filter and document["customer"] == OUTSIDER)

    def backlog(self) -> int:
        query = {"at": {"$lt": self.drained_through()}} | ({"customer": {"$ne": OUTSIDER}} if self.has_filter else {})
        return patiently("it can be counted", lambda: [self.collection.count_documents(query)])[0]

    def drained_through(self) -> datetime:
        return datetime.now(UTC) - self.retain

    def young(self) -> datetime:
        """Close enough to retention that a wrong clock would take it."""
        return datetime.now(UTC) - self.retain + timedelta(hours=self.rng.uniform(2, 20))

    def new_time(self) -> datetime | str:
        self.frontier += timedelta(milliseconds=self.rng.choice([0, 0, 1, 1000]))
        backdated = self.frontier - timedelta(days=self.rng.uniform(0, 20))
        return self.rng.choices([self.frontier, backdated, self.young(), "yesterday"], [90, 3, 5, 2])[0]

    def new_document(self) -> Document:
        identity = {"_id": next(self.ids), "generation": self.generation, "at": self.new_time()}
        customer = OUTSIDER if self.rng.random() < 0.02 else self.rng.choice(CUSTOMERS)
        return identity | {"customer": customer, "amount": 1, "note": self.rng.randbytes(8)}

    def insert(self, documents: list[Document]) -> None:
        try:
            self.collection.insert_many(documents)
        except PyMongoError:
            self.expected |= {key_of(document): Expectation([document], may_be_absent=True) for document in documents}
        else:
            self.expected |= {key_of(document): Expectation([document]) for document in documents}
            self.editable += [key_of(document) for document in documents if isinstance(document["at"], datetime)]
            self.acknowledged += len(documents)

    def burst(self, count: int = 4_500) -> None:
        """By default, more than one reply holds."""
        with self.lock:
            self.insert([self.new_document() for _ in range(count)])

    def take_editable(self) -> Key | None:
        """One that a daemon is likely to have in hand."""
        return self.editable.pop(-self.rng.randint(1, min(40, len(self.editable)))) if self.editable else None

    def edited_time(self) -> datetime:
        return self.young()

    def edit(self) -> None:
        if (key := self.take_editable()) is None:
            return
        expectation = self.expected[key]
        (old,) = expectation.versions
        other_type = 1.0 if isinstance(old["amount"], int) else 1
        edits = [{"note": self.rng.randbytes(8)}, {"amount": other_type}, {"at": self.edited_time()}]
        (edit,) = self.rng.choices([*edits, (expectation.earlier or [old])[-1]], [10, 4, 1, 5])
        new, selector = old | edit, {"_id": old["_id"], "customer": old["customer"]}
        try:
            # A change stream carries a replacement whole, but only the difference of an update.
            if len(edit) == 1 and self.rng.random() < 0.5:
                result = self.collection.update_one(selector, {"$set": edit})
            else:
                result = self.collection.replace_one(selector, new)
        except PyMongoError:
            # It may yet be applied, so nothing more is written to this document.
            expectation.versions.append(new)
            return
        if result.matched_count == 1:
            expectation.versions, expectation.earlier = [new], [old]
            self.acknowledged += 1
            if new["at"] == old["at"]:
                self.editable.append(key)

    def form_of(self, raw: bytes) -> bytes:
        """What must be equal for two documents to be the same version."""
        return raw

    def live(self, query: Document) -> dict[Key, bytes]:
        raw = self.collection.with_options(codec_options=RAW)

        def read() -> list[list[RawBSONDocument]]:
            return [list(raw.find(query, batch_size=1_000_000, max_time_ms=20_000))]

        return {key_of(document): bytes(document.raw) for document in patiently("it can be read", read)[0]}

    def drop_and_create(self) -> None:
        """The new collection gets the same identifiers and times, which a delete in flight would match."""
        with self.lock:
            lost = self.live({})
            patiently("it is dropped", lambda: [self.collection.drop()])
            self.create()
            for key in lost:
                self.expected[key].may_be_absent = True
            self.generation, self.editable = self.generation + 1, []
            if recent := sorted(lost)[-200:]:
                self.insert([self.expected[key].versions[0] | {"generation": self.generation} for key in recent])

    def rename(self, namespace: str) -> None:
        """The caller has the lock. Writes follow the collection."""
        old, client = self.collection, self.collection.database.client

        def attempt() -> object:
            is_done = old.name not in old.database.list_collection_names()
            return is_done or client.admin.command(
                "renameCollection", old.full_name, to=namespace, writeConcern={"w": "majority"}
            )

        patiently("it is renamed", attempt)
        database, _, name = namespace.partition(".")
        self.collection = client[database][name]
        self.namespaces.add(namespace)
